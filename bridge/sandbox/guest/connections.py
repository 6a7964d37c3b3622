"""Saves and restores a SQLite connection and its cursors.

Saved variables refer to the classes and the `make_` and `set_` functions here by name.
"""

import contextlib
import functools
import itertools
import re
import sqlite3
from dataclasses import dataclass
from typing import Any

from . import databases
from .databases import c_connect, quote

ATTRIBUTES = ("row_factory", "text_factory", "isolation_level", "autocommit")
# These cannot be set inside a transaction.
EARLY_PRAGMAS = ("foreign_keys", "journal_mode", "synchronous")
LATE_PRAGMAS = (
    *("analysis_limit", "automatic_index", "busy_timeout", "cache_size", "count_changes"),
    *("defer_foreign_keys", "full_column_names", "ignore_check_constraints", "legacy_alter_table"),
    *("locking_mode", "query_only", "recursive_triggers", "reverse_unordered_selects", "secure_delete"),
    *("short_column_names", "trusted_schema"),
)
# An open transaction is redone row by row, which is too slow for a database larger than this.
TRANSACTION_BYTES = 16 * 2**20
CREATE = re.compile(r"CREATE (?:UNIQUE )?\w+ ")
OBJECTS = "sqlite_schema WHERE substr(name, 1, 7) != 'sqlite_'"

numbers = itertools.count()


@dataclass
class Saved:
    attributes: dict[str, Any]
    pragmas: dict[str, Any]
    registered: list[tuple[str, tuple[Any, ...], dict[str, Any]]]
    # last_insert_rowid(), changes() and total_changes().
    counters: tuple[int, int, int]
    schemas: dict[str, bytes]
    in_transaction: bool
    # What a rollback would leave of the schemas that the transaction changed. None if that is not known.
    committed: dict[str, bytes] | None


# The connections that have been unpickled, and wait for `finish`.
unfinished: list[tuple[Any, Saved]] = []


def ask(connection: sqlite3.Connection, query: str) -> Any:
    """The first value of a query, whatever the connection's `row_factory`."""
    rows = sqlite3.Cursor(connection).execute(query).fetchall()
    return rows[0][0] if rows else None


def all_contents(connection: sqlite3.Connection) -> dict[str, bytes]:
    return {name: databases.contents(connection, name) for name in databases.schema_names(connection)}


@functools.cache
def take(connection: Any) -> Saved:
    """Capture a connection's state.

    Cached, because this ends its transaction, and it may be pickled twice.
    """
    attributes = {name: getattr(connection, name) for name in ATTRIBUTES}
    connection.text_factory = str
    sqlite3.Connection.set_trace_callback(connection, None)
    sqlite3.Connection.set_authorizer(connection, None)
    pragmas = {name: ask(connection, f"PRAGMA {name}") for name in EARLY_PRAGMAS + LATE_PRAGMAS}
    pragmas["case_sensitive_like"] = ask(connection, "SELECT 'a' NOT LIKE 'A'")
    row_id, changes = (ask(connection, f"SELECT {name}()") for name in ("last_insert_rowid", "changes"))
    in_transaction, committed = connection.in_transaction, None
    if in_transaction and getattr(connection, "was_deserialized", False):
        # SQLite leaves uncommitted pages out when it serializes such a database.
        connection.execute("COMMIT")
    schemas = all_contents(connection)
    if connection.in_transaction and can_reopen(connection, schemas):
        connection.execute("ROLLBACK")
        # Temporary triggers go with the tables that they are on, so `temp` is always made again.
        before = all_contents(connection)
        committed = {name: data for name, data in before.items() if data != schemas[name] or name == "temp"}
    registered = list(getattr(connection, "registered", {}).values())
    counters = (row_id, changes, connection.total_changes)
    return Saved(attributes, pragmas, registered, counters, schemas, in_transaction, committed)


def can_reopen(connection: sqlite3.Connection, schemas: dict[str, bytes]) -> bool:
    if sum(map(len, schemas.values())) > TRANSACTION_BYTES or ask(connection, "PRAGMA journal_mode") == "off":
        return False
    # A reopened transaction would not know that its commit must fail for a deferred foreign key.
    checks = (ask(connection, f"PRAGMA {quote(name)}.foreign_key_check") for name in schemas)
    try:
        return not (ask(connection, "PRAGMA foreign_keys") and any(checks))
    except sqlite3.Error:
        return False


def reduce_connection(connection: sqlite3.Connection) -> tuple[Any, ...]:
    output = databases.open_outputs.get(connection)
    if output and connection.in_transaction:
        raise TypeError("changes that would reach the user's file without a commit")
    saved = take(connection)
    arguments = (saved.schemas, getattr(connection, "detect_types", 0), output)
    return make_connection, arguments, saved, None, None, set_connection


def make_connection(schemas: dict[str, bytes], detect_types: int, output: str | None) -> sqlite3.Connection:
    factory = databases.FileConnection if output else databases.Connection
    connection = sqlite3.connect(":memory:", detect_types=detect_types, factory=factory, uri=True)
    vars(connection)["number"] = next(numbers)
    if output:
        databases.open_outputs[connection] = output
    for name in schemas:
        if name not in ("main", "temp"):
            connection.execute("ATTACH ? AS ?", (attached_uri(connection, name), name))
    load(connection, schemas)
    return connection


def attached_uri(connection: Any, schema: str) -> str:
    """A backup can write only to a `main` schema, so a second connection must be able to open this one."""
    return f"file:/{connection.number}-{schema.encode().hex()}?vfs=memdb"


def set_connection(connection: sqlite3.Connection, saved: Saved) -> None:
    unfinished.append((connection, saved))


def load(connection: sqlite3.Connection, schemas: dict[str, bytes]) -> None:
    """Replace these schemas. A backup is used, so that a later transaction's pages can be serialized."""
    if "temp" in schemas:
        clear(connection, "temp")
    for name, data in schemas.items():
        if name == "temp":
            continue
        if not data:
            clear(connection, name)
        elif name == "main" and connection in databases.open_outputs:
            databases.load(connection, data)  # A backup would alter the file's header.
        elif name == "main":
            with opened(data) as source:
                source.backup(connection)
        else:
            uri = attached_uri(connection, name)
            with opened(data) as source, contextlib.closing(c_connect(uri, uri=True)) as target:
                source.backup(target)
    if "temp" in schemas:  # SQLite can neither deserialize nor back up into it.
        fill(connection, "temp", schemas["temp"])
    if connection.in_transaction:
        connection.execute("COMMIT")


def opened(data: bytes) -> contextlib.closing[sqlite3.Connection]:
    source = c_connect(":memory:")
    databases.load(source, data)
    # A temporary trigger on another schema's table would otherwise count as damage.
    source.execute("PRAGMA writable_schema = ON")
    return contextlib.closing(source)


def clear(connection: sqlite3.Connection, schema: str) -> None:
    query = f"SELECT type, name FROM {quote(schema)}.{OBJECTS} AND type != 'index'"
    for kind, name in connection.execute(query).fetchall():
        connection.execute(f"DROP {kind} IF EXISTS {quote(schema)}.{quote(name)}")


def fill(connection: sqlite3.Connection, schema: str, data: bytes) -> None:
    """Copy a database's tables, rows, indexes, views and triggers into an empty schema, using SQL."""
    prefix = f"{quote(schema)}."
    with opened(data) as source:
        # Tables are filled before a trigger could fire.
        query = f"SELECT type, name, sql FROM {OBJECTS} ORDER BY type != 'table', rowid"
        for kind, name, sql in source.execute(query).fetchall():
            connection.execute(CREATE.sub(lambda words: words[0] + prefix, sql, count=1))
            if kind == "table":
                copy_rows(source, connection, prefix, name)
        has_sequence = ask(source, "SELECT 1 FROM sqlite_schema WHERE name = 'sqlite_sequence'")
        if has_sequence and ask(source, "SELECT 1 FROM sqlite_sequence"):
            connection.execute(f"DELETE FROM {prefix}sqlite_sequence")
            copy_rows(source, connection, prefix, "sqlite_sequence")
        for name in ("user_version", "application_id"):
            connection.execute(f"PRAGMA {prefix}{name} = {ask(source, f'PRAGMA {name}')}")


def copy_rows(source: sqlite3.Connection, target: sqlite3.Connection, prefix: str, table: str) -> None:
    columns = [quote(row[1]) for row in source.execute(f"PRAGMA table_info({quote(table)})")]
    [(without_rowid,)] = source.execute("SELECT wr FROM pragma_table_list(?)", (table,))
    columns += [] if without_rowid else ["_rowid_"]
    names, marks = ",".join(columns), ",".join("?" * len(columns))
    rows = source.execute(f"SELECT {names} FROM {quote(table)}")
    target.executemany(f"INSERT OR ABORT INTO {prefix}{quote(table)} ({names}) VALUES ({marks})", rows)


def reopen(connection: sqlite3.Connection, saved: Saved) -> bool:
    """Go back to the last commit, and redo the changes in an open transaction. Returns whether it worked."""
    if saved.committed is None:
        return False
    changed = {name: saved.schemas[name] for name in sorted(saved.committed, key="temp".__eq__)}
    # Unlike the pragma, this works inside a transaction.
    enforce_keys = functools.partial(
        sqlite3.Connection.setconfig,  # type: ignore[attr-defined]
        connection,
        sqlite3.SQLITE_DBCONFIG_ENABLE_FKEY,  # type: ignore[attr-defined]
    )
    enforce_keys(False)
    try:
        load(connection, saved.committed)
        connection.execute("BEGIN")
        for name in reversed(changed):
            clear(connection, name)
        for name, data in changed.items():
            fill(connection, name, data)
    except sqlite3.Error:
        connection.rollback()
        load(connection, changed)
    enforce_keys(bool(saved.pragmas["foreign_keys"]))
    return connection.in_transaction


def restore_counters(connection: Any, row_id: int, changes: int, total: int) -> None:
    """SQLite's counters can only be set by writing, and a rollback leaves them as they are."""
    if not (total or connection.total_changes):
        return
    connection.execute("SAVEPOINT counters")
    connection.execute('CREATE TEMP TABLE " counters" (n)')
    connection.execute(
        'REPLACE INTO " counters" (rowid) WITH RECURSIVE c(n) AS '
        "(SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < ?) SELECT ? FROM c",
        (changes, row_id),
    )
    if not changes:
        connection.execute('DELETE FROM " counters" WHERE 0')
    # With the journal off, the rollback would not drop the table.
    connection.execute('DROP TABLE " counters"')
    connection.execute("ROLLBACK TO counters")
    connection.execute("RELEASE counters")
    connection.earlier_changes = total - connection.total_changes
    sqlite3.Connection.create_function(connection, "total_changes", 0, lambda: connection.total_changes)


def finish() -> list[sqlite3.Connection]:
    """Run once the variables are back, as a registered function may use them.

    Returns the connections whose open transaction is now committed.
    """
    committed = []
    for connection, saved in unfinished:
        for name in (*EARLY_PRAGMAS, "case_sensitive_like"):
            connection.execute(f"PRAGMA {name} = {saved.pragmas[name]}")
        for method, args, keywords in saved.registered:
            if method in databases.DEFINERS:
                getattr(connection, method)(*args, **keywords)
        # Set these first, as setting them may end a transaction. The other attributes are set last.
        connection.isolation_level = saved.attributes["isolation_level"]
        if saved.attributes["autocommit"] is True:
            connection.autocommit = True
        if saved.in_transaction and not reopen(connection, saved):
            committed.append(connection)
        restore_counters(connection, *saved.counters)
        for name in LATE_PRAGMAS:
            connection.execute(f"PRAGMA {name} = {saved.pragmas[name]}")
        for name, value in saved.attributes.items():
            if getattr(connection, name) != value:
                setattr(connection, name, value)
        for method, args, keywords in saved.registered:
            if method not in databases.DEFINERS:
                getattr(connection, method)(*args, **keywords)
    unfinished.clear()
    return committed


def last_result(name: str) -> Any:
    live = getattr(sqlite3.Cursor, name)
    return property(lambda self: self.saved[name] if name in self.saved else live.__get__(self))


class Cursor(sqlite3.Cursor):
    """A restored cursor.

    It reports its saved `description`, `lastrowid` and `rowcount` until it runs again.
    """

    saved: dict[str, Any]
    description, lastrowid, rowcount = map(last_result, ("description", "lastrowid", "rowcount"))

    def execute(self, *args: Any) -> Any:
        self.saved = {}
        return super().execute(*args)

    def executemany(self, *args: Any) -> Any:
        self.saved = {"lastrowid": self.lastrowid}
        return super().executemany(*args)


def cursor_attributes(cursor: sqlite3.Cursor) -> dict[str, Any]:
    saved = {name: getattr(cursor, name) for name in ("description", "lastrowid", "rowcount")}
    return {"saved": saved, "row_factory": cursor.row_factory, "arraysize": cursor.arraysize}
