"""Finding the config file, and merging it with variables and flags."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from ..jsonio import Json
from . import overrides
from .checks import check_config
from .clients import Imported, import_servers, is_client_file
from .files import names, parse, read_text, resolve, table
from .models import Config, Server
from .paths import SCHEME, config_dir
from .problems import Keys, SourceLocation, report, validate
from .programs import as_typed
from .variables import Variables, names_in


def config_path(path: Path | str | None = None) -> Path | None:
    """The file in use. The working directory is never searched: a config names programs to run."""
    if named := path or os.environ.get("BRIDGE_CONFIG"):
        return Path(os.path.expanduser(named))
    found = (config_dir() / name for name in ("bridge.toml", "mcp.json"))
    return next(filter(os.path.lexists, found), None)


def load_config(path: Path | str | None = None, *, allow: Sequence[str] = (), **flags: Any) -> Config:
    """`flags` are top-level settings, with None for one that was not given. `upstream` is the URL."""
    return load_settings(path, allow, flags, lambda name: "--" + name.replace("_", "-"))


def load_settings(
    path: Path | str | None, allow: Sequence[str], flags: Json, spell: Callable[[str], str]
) -> Config:
    """As `load_config`. `spell` gives the name that errors use for a setting, such as its flag."""
    path = config_path(path)
    top = SourceLocation(str(path or "settings"))
    given = overrides.collect(flags, spell)
    imported = Imported()
    data = _read(path, top, given, imported) if path else {}
    places: dict[Keys, SourceLocation] = {override.keys: override.place for override in given}

    def locate(keys: Keys) -> SourceLocation:
        known = next((keys[:end] for end in range(len(keys), 0, -1) if keys[:end] in places), None)
        return places[known].at(*keys[len(known) :]) if known else top.at(*keys)

    for override in given:
        _parent(data, override.keys, top)[override.keys[-1]] = override.value
    globs = list(allow) or overrides.split(os.environ.get("BRIDGE_ALLOW", ""))
    if globs and isinstance(rules := data.setdefault("rules", []), list):
        places["rules", len(rules)] = SourceLocation(spell("allow") if allow else "BRIDGE_ALLOW")
        rules.append({"effect": "allow", "tools": globs})

    config = validate(Config, data, locate)
    report(check_config(config), locate)
    for name, server in config.servers.items():
        imported.add(name, server, locate(("servers", name)))
    if imported.servers:
        servers = ready_to_start(imported, is_shared=bool(config.agents))
        config = config.model_copy(update={"servers": servers})
    for name, reason in imported.skipped.items():
        if name not in config.servers:
            config.skipped_servers[name] = reason
    return config


def ready_to_start(imported: Imported, *, is_shared: bool) -> dict[str, Server]:
    """The imported servers, with their commands expanded and their environment set.

    A shared bridge, which is one with agents, does not pass its own environment on to them.
    """
    inheriting = set() if is_shared else imported.inheriting
    return {
        name: as_typed(with_environment(server, imported.own_variables) if name in inheriting else server)
        for name, server in imported.servers.items()
    }


def with_environment(server: Server, withheld: Iterable[str]) -> Server:
    """The server with all of the bridge's variables, except these and the bridge's own settings and keys."""
    withheld = ["ANTHROPIC_*", "BRIDGE_*", *withheld]
    return server.model_copy(update={"inherit_env": ["*", *(f"!{name}" for name in withheld)]})


def _read(path: Path, top: SourceLocation, given: list[overrides.Override], imported: Imported) -> Json:
    text = read_text(path, top)
    data = parse(path, text)
    if is_client_file(path, text, data):
        import_servers(path, text, data, imported)
        return {}
    imported.own_variables = names_in(text)
    if isinstance(data.get("upstream"), str):
        data["upstream"] = {"url": data["upstream"]}
    # Drop overridden settings before expanding variables, so that an unset variable in one is no error.
    for override in given:
        _parent(data, override.keys, top).pop(override.keys[-1], None)
    folder = path.absolute().parent
    data = dict(Variables(folder).expand(data, top))
    imports = data.pop("import", [])
    for index, item in enumerate(imports if isinstance(imports, list) else [imports]):
        _import(item, folder, top.at("import", index), imported)
    _anchor_paths(data, folder, top)
    _amend_imported(table(data.get("servers"), top.at("servers")), imported, top.at("servers"))
    return data


def _amend_imported(servers: Json, imported: Imported, top: SourceLocation) -> None:
    """A table with no command or url sets fields of the imported server of its name."""
    for name in [name for name in servers if name in imported.seen]:
        fields = table(servers[name], top.at(name))
        if fields.keys() & {"command", "url"}:
            continue
        if not (server := imported.servers.pop(name, None)):
            del servers[name]
            continue
        servers[name] = server.model_dump(exclude_unset=True) | fields
        for field in ("exclude_tools", "ask_tools", "env", "headers"):
            theirs, ours = getattr(server, field), fields.get(field, ())
            if type(ours) is type(theirs):
                servers[name][field] = theirs | ours if isinstance(theirs, dict) else theirs + ours
        if "inherit_env" in fields:
            imported.inheriting.discard(name)


def _import(item: Any, folder: Path, place: SourceLocation, imported: Imported) -> None:
    item = item if isinstance(item, dict) else {"file": item}
    if not isinstance(item.get("file"), str) or item.keys() - {"file", "servers"}:
        raise place.error('should be a path in quotes, or { file = "…", servers = ["…"] }')
    file = resolve(item["file"], folder)
    data = parse(file, text := read_text(file, place))
    if not is_client_file(file, text, data):
        raise place.error("should be an MCP client's file")
    only = names(item["servers"], place.at("servers")) if "servers" in item else None
    import_servers(file, text, data, imported, only)


def _parent(data: Json, keys: tuple[str, ...], place: SourceLocation) -> Json:
    """The table that holds a setting, made if it is not there."""
    for key in keys[:-1]:
        place = place.at(key)
        data[key] = table(data.get(key), place)
        data = data[key]
    return data


def _anchor_paths(data: Json, folder: Path, top: SourceLocation) -> None:
    """Resolve relative paths against the config file's folder, and not the working directory."""
    servers = table(data.get("servers"), top.at("servers")).values()
    for section, key in (
        *((data, key) for key in ("store", "audit_log", "scripts")),
        *((server, "cwd") for server in servers),
    ):
        value = section.get(key) if isinstance(section, dict) else None
        if value and isinstance(value, str) and not SCHEME.match(value):
            section[key] = str(resolve(value, folder))
    for server in servers:
        if isinstance(server, dict) and isinstance(roots := server.get("roots"), list):
            server["roots"] = [resolve(root, folder) if isinstance(root, str) else root for root in roots]
