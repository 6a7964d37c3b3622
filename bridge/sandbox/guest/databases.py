"""SQLite as it behaves on a machine with files and a time zone."""

import functools
import os
import sqlite3
from typing import Any

from .files import OUTPUTS, files, private_path

DATE_FUNCTIONS = ("date", "time", "datetime", "julianday", "unixepoch", "strftime")
ZONE_MODIFIERS = ("localtime", "utc")
# The methods that register callbacks, which cannot be read back from a connection.
DEFINERS = ("create_function", "create_aggregate", "create_window_function", "create_collation")
SETTERS = ("set_authorizer", "set_progress_handler", "set_trace_callback", "setconfig", "setlimit")

c_connect = sqlite3.connect
# The connections to databases in /outputs, each with its path.
open_outputs: dict[Any, str] = {}


class Connection(sqlite3.Connection):
    """A connection that records what is needed to save it, such as its registered functions."""

    was_deserialized = False
    # What a restore adds to SQLite's own count.
    earlier_changes = 0

    def __init__(
        self, database: Any, timeout: float = 5, detect_types: int = 0, *args: Any, **keywords: Any
    ) -> None:
        super().__init__(database, timeout, detect_types, *args, **keywords)
        self.detect_types = detect_types
        self.registered: dict[object, tuple[str, tuple[Any, ...], dict[str, Any]]] = {}

    @property
    def total_changes(self) -> int:
        return super().total_changes + self.earlier_changes

    def deserialize(self, *args: Any, **keywords: Any) -> None:
        super().deserialize(*args, **keywords)
        self.was_deserialized = True


def remembering(method: str) -> Any:
    def call(self: Connection, *args: Any, **keywords: Any) -> Any:
        result = getattr(sqlite3.Connection, method)(self, *args, **keywords)
        # Registering again under the same name and argument count replaces the earlier registration.
        key = (method, *(arg for arg in (*args, *keywords.values()) if isinstance(arg, str | int)))
        self.registered.pop(key, None)
        self.registered[key] = (method, args, keywords)
        return result

    return call


class FileConnection(Connection):
    """A database in /outputs. It is held in memory, and written out at a commit and at a script's end."""

    def write_out(self) -> None:
        if self in open_outputs and not self.in_transaction and (data := contents(self)):
            files.write(open_outputs[self], data)

    def commit(self) -> None:
        super().commit()
        self.write_out()

    def __exit__(self, *error: Any) -> Any:
        super().__exit__(*error)
        self.write_out()

    def close(self) -> None:
        if self in open_outputs:
            self.rollback()
            self.write_out()
            del open_outputs[self]
        super().close()


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def schema_names(connection: sqlite3.Connection) -> list[str]:
    """Read as bytes, so that the connection's `text_factory` does not apply."""
    rows = sqlite3.Cursor(connection).execute("SELECT CAST(name AS BLOB) FROM pragma_database_list")
    return [name.decode() for (name,) in rows]


def contents(connection: sqlite3.Connection, schema: str = "main") -> bytes:
    """SQLite refuses to serialize a database that has no pages yet."""
    [(pages,)] = sqlite3.Cursor(connection).execute(f"PRAGMA {quote(schema)}.page_count")
    return connection.serialize(name=schema) if pages else b""


def load(connection: sqlite3.Connection, data: bytes | bytearray, schema: str = "main") -> None:
    if data:
        # Bytes 18 and 19 may ask for a write-ahead log, which a database in memory cannot have.
        connection.deserialize(data[:18] + b"\x01\x01" + data[20:], name=schema)


@functools.cache
def calculator() -> sqlite3.Connection:
    return c_connect(":memory:")


@functools.cache
def cursor_with(columns: tuple[str, ...]) -> sqlite3.Cursor:
    """A `Row` takes its keys from a cursor."""
    return calculator().execute("SELECT " + ",".join(f"NULL AS {quote(name)}" for name in columns))


def date_function(name: str, *args: object) -> Any:
    """This build of SQLite gives NULL for `localtime` and `utc`. Local time is UTC, so they are dropped."""
    first = 2 if name == "strftime" else 1
    kept = [*args[:first], *(arg for arg in args[first:] if str(arg).lower() not in ZONE_MODIFIERS)]
    return calculator().execute(f"SELECT {name}({','.join('?' * len(kept))})", kept).fetchone()[0]


@functools.wraps(c_connect)
def connect(database: Any, *args: Any, **keywords: Any) -> Any:
    path = private_path(database)
    if is_output := path and path.startswith(OUTPUTS):
        keywords["factory"] = FileConnection
    elif len(args) < 5:  # `factory` is the fifth of the further positional arguments.
        keywords.setdefault("factory", Connection)
    connection = c_connect(":memory:" if path else database, *args, **keywords)
    if path:
        load(connection, files.create(path) if is_output else files.find(path))
        if is_output:
            open_outputs[connection] = path
    # A large sort or grouping would otherwise spill to a file.
    connection.execute("PRAGMA temp_store = MEMORY")
    define = functools.partial(sqlite3.Connection.create_function, connection)
    for name in DATE_FUNCTIONS:
        define(name, -1, functools.partial(date_function, name), deterministic=True)
    # SQLite would seed itself with the time in seconds, and give the same values in different sandboxes.
    define("random", 0, lambda: int.from_bytes(os.urandom(8), signed=True))
    define("randomblob", 1, lambda size: os.urandom(max(int(size or 1), 1)))
    return connection


def write_out() -> None:
    for connection in open_outputs:
        connection.write_out()


def install() -> None:
    for method in DEFINERS + SETTERS:
        setattr(Connection, method, remembering(method))
    vars(sqlite3)["connect"] = vars(sqlite3.dbapi2)["connect"] = connect
