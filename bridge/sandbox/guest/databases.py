"""SQLite as it behaves on a machine with files and a time zone."""

import contextlib
import functools
import os
import sqlite3
from typing import Any

from .files import OUTPUTS, files, private_path

DATE_FUNCTIONS = ("date", "time", "datetime", "julianday", "unixepoch", "strftime")
ZONE_MODIFIERS = ("localtime", "utc")

c_connect = sqlite3.connect
# The connections to databases in /outputs, each with its path.
open_outputs: dict[Any, str] = {}


class Connection(sqlite3.Connection):
    """Remembers its `detect_types`, which cannot be read back from a plain connection."""

    def __init__(
        self, database: Any, timeout: float = 5, detect_types: int = 0, *args: Any, **keywords: Any
    ) -> None:
        super().__init__(database, timeout, detect_types, *args, **keywords)
        self.detect_types = detect_types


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


def load_temporary(connection: sqlite3.Connection, data: bytes) -> None:
    """SQLite cannot deserialize into `temp`, so its tables, indexes, views and triggers are made again."""
    with contextlib.closing(c_connect(":memory:")) as source:
        load(source, data)
        # Tables are filled before a trigger could fire.
        query = "SELECT type, name, sql FROM sqlite_schema WHERE sql NOT NULL ORDER BY type != 'table', rowid"
        for kind, name, sql in source.execute(query).fetchall():
            connection.execute(sql if kind == "index" else sql.replace("CREATE", "CREATE TEMP", 1))
            if kind == "table":
                columns = [quote(row[1]) for row in source.execute(f"PRAGMA table_info({quote(name)})")]
                [(without_rowid,)] = source.execute("SELECT wr FROM pragma_table_list(?)", (name,))
                columns += [] if without_rowid else ["_rowid_"]
                names, marks = ",".join(columns), ",".join("?" * len(columns))
                rows = source.execute(f"SELECT {names} FROM {quote(name)}")
                connection.executemany(f"INSERT INTO temp.{quote(name)} ({names}) VALUES ({marks})", rows)
    connection.commit()


@functools.cache
def calculator() -> sqlite3.Connection:
    return c_connect(":memory:")


@functools.cache
def cursor_with(columns: tuple[str, ...]) -> sqlite3.Cursor:
    """A `Row` takes its keys from a cursor."""
    return calculator().execute("SELECT " + ",".join(f"NULL AS {quote(name)}" for name in columns))


def date_function(name: str, *args: object) -> object:
    """This build of SQLite gives NULL for `localtime` and `utc`. Local time is UTC, so they are dropped."""
    first = 2 if name == "strftime" else 1
    kept = [*args[:first], *(arg for arg in args[first:] if str(arg).lower() not in ZONE_MODIFIERS)]
    return calculator().execute(f"SELECT {name}({','.join('?' * len(kept))})", kept).fetchone()[0]


@functools.wraps(c_connect)
def connect(database: Any, *args: Any, **keywords: Any) -> Any:
    path = private_path(database)
    if is_output := path and path.startswith(OUTPUTS):
        keywords["factory"] = FileConnection
    elif keywords.get("detect_types") or any(args[1:2]):
        keywords.setdefault("factory", Connection)
    connection = c_connect(":memory:" if path else database, *args, **keywords)
    if path:
        load(connection, files.create(path) if is_output else files.find(path))
        if is_output:
            open_outputs[connection] = path
    # A large sort or grouping would otherwise spill to a file.
    connection.execute("PRAGMA temp_store = MEMORY")
    for name in DATE_FUNCTIONS:
        connection.create_function(name, -1, functools.partial(date_function, name), deterministic=True)
    # SQLite would seed itself with the time in seconds, and give the same values in different sandboxes.
    connection.create_function("random", 0, lambda: int.from_bytes(os.urandom(8), signed=True))
    connection.create_function("randomblob", 1, lambda size: os.urandom(max(int(size or 1), 1)))
    return connection


def write_out() -> None:
    for connection in open_outputs:
        connection.write_out()


def install() -> None:
    vars(sqlite3)["connect"] = vars(sqlite3.dbapi2)["connect"] = connect
