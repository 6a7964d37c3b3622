"""The standard library. The sandbox has no files, so only what is loaded at build time exists."""

import ast
import contextlib
import importlib
import io
import pkgutil
import sys
import warnings
from collections.abc import Iterable, Iterator
from importlib import resources

# Programs, tools for developers, and modules that act when imported.
LEFT_OUT = {
    *("__main__", "__hello__", "__phello__", "_pyrepl", "antigravity", "this", "test", "tests"),
    *("curses", "ensurepip", "idlelib", "pydoc_data", "tkinter", "turtle", "turtledemo", "venv"),
}
CATCHES_IMPORT_ERROR = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}


def load(names: Iterable[str]) -> None:
    for name in names:
        if name.rpartition(".")[2] in LEFT_OUT:
            continue
        # Many modules are for other platforms, or need a C library that this build lacks.
        with contextlib.suppress(Exception):
            module = importlib.import_module(name)
            load(found.name for found in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."))


def load_time_zones() -> None:
    import zoneinfo
    from zoneinfo import _common

    data = resources.files("tzdata")
    zones = {key: (data / "zoneinfo" / key).read_bytes() for key in (data / "zones").read_text().split()}

    def open_zone(key: str) -> io.BytesIO:
        if key not in zones:
            raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}")
        return io.BytesIO(zones[key])

    zoneinfo.reset_tzpath([])
    vars(_common)["load_tzdata"] = open_zone
    vars(zoneinfo)["available_timezones"] = lambda: set(zones)


def install() -> None:
    with warnings.catch_warnings(action="ignore"):
        load(sorted(sys.stdlib_module_names))
        load(found.name for found in pkgutil.iter_modules() if found.name.startswith("_sysconfig"))
    load_time_zones()
    # The model writes code for older Python versions too, and deprecation warnings only cost it tokens.
    warnings.simplefilter("ignore", DeprecationWarning)


def catches_import_error(node: ast.AST | None) -> bool:
    return node is None or any(getattr(part, "id", "") in CATCHES_IMPORT_ERROR for part in ast.walk(node))


def unguarded_imports(block: Iterable[ast.AST]) -> Iterator[tuple[str, int]]:
    """The name and line of each import that is not guarded by a `try`."""
    for node in block:
        guarded = False
        match node:
            case ast.Import(names=names):
                yield from ((alias.name, node.lineno) for alias in names)
            case ast.ImportFrom(module=str(name), level=0):
                yield name, node.lineno
            case ast.Try(handlers=handlers) | ast.TryStar(handlers=handlers):
                if any(catches_import_error(handler.type) for handler in handlers):
                    # The handlers and `else` hold the alternatives, of which only one runs.
                    yield from unguarded_imports(node.finalbody)
                    continue
            case ast.With(items=items):
                guarded = any(catches_import_error(item) for item in items)
            case ast.If(test=test):
                guarded = any(word in ast.unparse(test) for word in ("TYPE_CHECKING", "find_spec", "sys."))
        if not guarded:
            for field in ("body", "handlers", "orelse", "finalbody", "cases"):
                yield from unguarded_imports(getattr(node, field, ()))


def imports_loaded_modules(line: str) -> bool:
    match line.replace(",", " ").split():
        case ["import", *names]:
            return all(name in sys.modules for name in names)
        case ["from", name, "import", *_]:
            return name in sys.modules and ";" not in line
    return False


def check_imports(source: str) -> None:
    # Most scripts import only loaded modules, and so need not be parsed a second time.
    if all(imports_loaded_modules(line) for line in source.splitlines() if "import" in line):
        return
    with warnings.catch_warnings(action="ignore"):  # Compiling the script has already shown its warnings.
        tree = ast.parse(source)
    for name, line in unguarded_imports(tree.body):
        try:
            importlib.import_module(name)
        except ImportError:
            raise ModuleNotFoundError(
                f"No module named {name!r} (line {line}). The sandbox has only Python's standard library, "
                "less the modules that need an operating system, and nothing can be installed. "
                "None of the script has run: rewrite it without this module."
            ) from None
