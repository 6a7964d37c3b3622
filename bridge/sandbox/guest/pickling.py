"""Turns a session's variables into bytes and back. Both directions run only inside the sandbox.

Saved variables refer to the `get_`, `make_` and `set_` functions here by name, so those names must stay.
"""

import contextlib
import enum
import functools
import gc
import importlib.util
import io
import linecache
import marshal
import operator
import pickle
import sqlite3
import sys
import types
import zlib
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from . import connections, databases
from .channel import channel
from .clock import shared_random
from .loop import loop

FUNCTION_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")
VIEWS = {type(getattr({}, name)()): name for name in ("keys", "values", "items")}
CONNECTIONS = (sqlite3.Connection, databases.Connection, databases.FileConnection)
CachedFunction = type(functools.cache(len))


class TooLarge(Exception):
    pass


class Compressor:
    """A file that compresses what is written to it, and gives up at a size."""

    def __init__(self, limit: int) -> None:
        self.compressor, self.data, self.limit = zlib.compressobj(1), bytearray(), limit

    def write(self, data: bytes) -> None:
        self.add(self.compressor.compress(data))

    def add(self, compressed: bytes) -> None:
        self.data += compressed
        if len(self.data) > self.limit:
            raise TooLarge


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle would give each function a copy of the globals. Here they share the session's."""

    def __init__(self, file: Compressor, namespace: dict[str, Any]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.namespace = namespace
        # Whether the pickle holds something that may fail to unpickle, and so must be test-loaded.
        self.needs_check = False

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind.__module__ == "__main__" or isinstance(value, BaseException):
            self.needs_check = True
        if value is loop:
            return get_loop, ()
        if value is shared_random:
            return get_random, ()
        if kind in VIEWS:  # cloudpickle would detach it from its dict.
            return operator.methodcaller(VIEWS[kind]), tuple(gc.get_referents(value))
        if isinstance(value, type) and value.__module__ == "__main__":
            with contextlib.suppress(Exception):  # Annotations are lazy, and are saved only once evaluated.
                value.__annotations__  # noqa: B018
        if isinstance(value, enum.EnumType) and value.__module__ == "__main__":
            # cloudpickle would drop the attributes that `__init__` gave the members.
            make, arguments, state, *_, set_state = super().reducer_override(value)
            members = {
                name: {key: item for key, item in vars(member).items() if not key.endswith("_")}
                for name, member in vars(value)["_member_map_"].items()
            }
            return make, arguments, (set_state, state, members), None, None, set_enum
        if kind is types.FunctionType and (name := channel.tool_names.get(value)):
            return get_tool, (name,)
        if kind is types.FunctionType and value.__globals__ is self.namespace:
            self.needs_check = True
            return reduce_function(value)
        if kind is CachedFunction and value.__module__ == "__main__":
            return make_cached, (value.__wrapped__, value.cache_parameters())
        if kind in CONNECTIONS:
            reduced = connections.reduce_connection(value)
            self.needs_check |= bool(connections.take(value).schemas.get("temp"))
            return reduced
        if kind is sqlite3.Row:
            return make_row, (tuple(value.keys()), tuple(value))
        if kind in (sqlite3.Cursor, connections.Cursor) and not has_rows(value):
            attributes = connections.cursor_attributes(value)
            return connections.Cursor, (value.connection,), attributes, None, None, set_attributes
        if isinstance(value, BaseException) and kind.__module__ == "__main__":
            # Pickle would call its `__init__` with `args`, which need not fit.
            return make_exception, (kind, value.args), vars(value)
        if isinstance(value, io.IOBase) and kind not in (io.StringIO, io.BytesIO):
            if value.closed:  # Every `with open(...) as f` leaves a closed file in a variable.
                return make_closed_file, (getattr(value, "name", None),)
            raise TypeError("an open file")  # cloudpickle would replace it with a copy of its text.
        return super().reducer_override(value)


def get_loop() -> object:
    return loop


def get_random() -> object:
    return shared_random


def get_tool(name: str) -> object:
    return channel.tool(name)


def reduce_function(function: Any) -> tuple[Any, ...]:
    attributes = {name: getattr(function, name) for name in FUNCTION_ATTRIBUTES} | vars(function)
    with contextlib.suppress(Exception):  # Annotations may name what was never defined.
        attributes["__annotations__"] = function.__annotations__
    code = function.__code__
    source = linecache.cache.get(code.co_filename)
    arguments = (importlib.util.MAGIC_NUMBER, marshal.dumps(code), function.__closure__, source)
    return make_function, arguments, attributes, None, None, set_attributes


def make_function(version: bytes, bytecode: bytes, closure: Any, source: Any) -> Any:
    if version != importlib.util.MAGIC_NUMBER:
        raise ValueError("compiled by another version of Python")
    code = marshal.loads(bytecode)
    if source:
        linecache.cache[code.co_filename] = source
    return types.FunctionType(code, vars(sys.modules["__main__"]), closure=closure)


def set_attributes(target: object, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def set_enum(kind: Any, saved: tuple[Any, Any, dict[str, dict[str, Any]]]) -> None:
    set_state, state, members = saved
    set_state(kind, state)
    for name, attributes in members.items():
        vars(kind[name]).update(attributes)


def reduce_cell(cell: types.CellType) -> tuple[Any, ...]:
    """The contents are set afterwards, as they may be the function that holds the cell."""
    try:
        return make_cell, (), {"cell_contents": cell.cell_contents}, None, None, set_attributes
    except ValueError:
        return make_cell, ()


def make_cell() -> types.CellType:
    return types.CellType()


def make_cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def make_exception(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    return error


@functools.cache
def has_rows(cursor: sqlite3.Cursor) -> bool:
    """Whether the cursor has unread rows. Cached, because checking consumes a row."""
    return cursor.fetchone() is not None


def make_row(columns: tuple[str, ...], values: tuple[Any, ...]) -> sqlite3.Row:
    return sqlite3.Row(databases.cursor_with(columns), values)


def make_closed_file(name: str | None) -> io.StringIO:
    file = io.StringIO()
    file.name = name
    file.close()
    return file


def dump(values: object, namespace: dict[str, Any], limit: int, *, check: bool = True) -> bytearray | None:
    """None if the values cannot be restored later, or take more than `limit` bytes."""
    file = Compressor(limit)
    pickler = Pickler(file, namespace)
    try:
        pickler.dump(values)
        file.add(file.compressor.flush())
        if check and pickler.needs_check:
            # Otherwise cloudpickle overwrites the session's classes, which a later dump needs intact.
            cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()
            load(file.data)
    except Exception:
        return None
    return file.data


def load(data: bytes | bytearray) -> Any:
    return pickle.loads(zlib.decompress(data))


def dump_what_fits(
    values: dict[str, Any], namespace: dict[str, Any], limit: int
) -> tuple[bytearray, list[str]]:
    """Pickle as many values as fit, and return the pickle and the names left out.

    One pickle holds them all, so that shared references stay shared. This damages the session, so it runs in
    a fork of the process.
    """
    # Hide `__main__`, so that an object that pickle would save only by name fails now and not on restore.
    sys.modules["__main__"] = types.ModuleType("__main__")
    if data := dump(values, namespace, limit):
        return data, []
    sizes = {name: len(data) for name, value in values.items() if (data := dump(value, namespace, limit))}
    kept, room = set(), limit
    for name in sorted(sizes, key=sizes.__getitem__):
        if (room := room - sizes[name]) >= 0:
            kept.add(name)
    data = dump({name: value for name, value in values.items() if name in kept}, namespace, limit)
    return data or bytearray(), [name for name in values if not (data and name in kept)]


Pickler.dispatch_table = {**cloudpickle.Pickler.dispatch_table, types.CellType: reduce_cell}
