"""What scripts have changed inside the standard library: the settings that are saved, and what is not."""

import calendar
import csv
import logging
import mimetypes
import os
import sqlite3
import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any
from xml.etree import ElementTree

from .channel import Output

DIALECT_FIELDS = (
    *("delimiter", "doublequote", "escapechar", "lineterminator"),
    *("quotechar", "quoting", "skipinitialspace", "strict"),
)


def get_dialects() -> dict[str, dict[str, Any]]:
    return {
        name: {field: getattr(csv.get_dialect(name), field) for field in DIALECT_FIELDS}
        for name in csv.list_dialects()
    }


def set_dialects(dialects: dict[str, dict[str, Any]]) -> None:
    for name, fields in dialects.items():
        csv.register_dialect(name, **fields)


def set_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()
    vars(warnings)["filters"] += filters


def set_adapters(adapters: dict[Any, Any]) -> None:
    for (kind, _), adapter in adapters.items():
        sqlite3.register_adapter(kind, adapter)


def set_media_types(saved: dict[bool, dict[str, str]]) -> None:
    for is_strict, types in saved.items():
        for extension, kind in types.items():
            mimetypes.add_type(kind, extension, is_strict)


def set_level_names(names: dict[str, int]) -> None:
    for name, level in names.items():
        if name not in defaults["logging's level names"]:
            logging.addLevelName(level, name)


def describe_handler(handler: Any) -> Any:
    """A handler that prints is saved as its fields. Any other stays as it is, and fails to pickle."""
    if type(handler) is logging.StreamHandler and isinstance(handler.stream, Output):
        return {name: getattr(handler, name) for name in ("level", "formatter", "filters")}
    return handler


def get_logging() -> tuple[int, dict[str, Any]]:
    loggers = {
        name: (log.level, log.propagate, log.disabled, log.filters[:], [*map(describe_handler, log.handlers)])
        for name, log in {"": logging.root, **logging.root.manager.loggerDict}.items()
        if isinstance(log, logging.Logger)
    }
    return logging.root.manager.disable, loggers


def set_logging(saved: tuple[int, dict[str, Any]]) -> None:
    disabled_level, loggers = saved
    for name, fields in loggers.items():
        log = logging.getLogger(name)
        log.level, log.propagate, log.disabled, log.filters, handlers = fields
        log.handlers = []
        for handler in handlers:
            log.addHandler(logging.StreamHandler(Output()) if isinstance(handler, dict) else handler)
            if isinstance(handler, dict):
                vars(log.handlers[-1]).update(handler)
    logging.disable(disabled_level)


def mapping(target: Any) -> tuple[Callable[[], Any], Callable[[Any], object]]:
    return lambda: dict(target), target.update


# How to read and write each setting, by the name that the model is given if it cannot be saved.
SAVED: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
    "os.environ": mapping(os.environ),
    "the recursion limit": (sys.getrecursionlimit, sys.setrecursionlimit),
    "the limit on an int's digits": (sys.get_int_max_str_digits, sys.set_int_max_str_digits),
    "csv's field size limit": (csv.field_size_limit, csv.field_size_limit),
    "csv's dialects": (get_dialects, set_dialects),
    "calendar's first weekday": (calendar.firstweekday, calendar.setfirstweekday),
    "warnings' filters": (lambda: list(warnings.filters), set_filters),
    "logging's configuration": (get_logging, set_logging),
    "logging's level names": (logging.getLevelNamesMapping, set_level_names),
    "mimetypes' types": (
        lambda: {True: dict(mimetypes.types_map), False: dict(mimetypes.common_types)},
        set_media_types,
    ),
    "sqlite3's adapters": (lambda: dict(sqlite3.adapters), set_adapters),
    "sqlite3's converters": mapping(sqlite3.converters),
    "ElementTree's namespaces": mapping(vars(ElementTree)["_namespace_map"]),
}

defaults: dict[str, Any] = {}
# The attributes of each module and of its classes as they were built, by the id of their holder.
originals: dict[int, dict[str, Any]] = {}


def record_defaults() -> None:
    mimetypes.init()
    defaults.update({name: get() for name, (get, _) in SAVED.items()} | {"os.environ": {}})
    for module in list(sys.modules.values()):
        for holder in (module, *vars(module).values()):
            if issubclass(type(holder), ModuleType | type) and id(holder) not in originals:
                originals[id(holder)] = dict(vars(holder))


def changed() -> dict[str, Any]:
    return {name: value for name, (get, _) in SAVED.items() if (value := get()) != defaults[name]}


def restore(name: str, value: Any) -> None:
    SAVED[name][1](value)


def patched(variables: dict[str, Any], words: set[str]) -> list[str]:
    """The attributes of the library's modules and classes that scripts have set or deleted.

    Only the words that scripts mention count, since modules also set attributes of their own.
    """
    # The standard streams and `__main__` are replaced for each script, so they do not count.
    words = words - {"stdout", "stderr", "__stdout__", "__stderr__", "__main__"}
    holders: list[Any] = [*variables.values(), *(sys.modules[word] for word in sys.modules.keys() & words)]
    seen, names = set(), []
    while holders:
        holder = holders.pop()
        if id(holder) in seen or (original := originals.get(id(holder))) is None:
            continue
        seen.add(id(holder))
        now = vars(holder)
        built = original.keys() & words
        mentioned = built | (now.keys() & words)
        names += [f"{holder.__name__}.{key}" for key in mentioned if now.get(key) is not original.get(key)]
        holders += [original[word] for word in built]
    return sorted(names)
