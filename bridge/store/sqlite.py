"""A store in one SQLite file, which several processes may share.

Handing work to a thread costs more than a small query does. So an operation is first tried on the
event loop, on a connection that never waits. If it meets a lock or turns out to be large, it is
rolled back and done in a thread.
"""

import os
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio
import anyio.to_thread
import msgspec

from ..config.models import MB, Limits
from ..errors import StoreError
from ..jsonio import dumps
from .base import Entry
from .common import WAIT_SECONDS, key_range, next_count
from .retention import RetentionLimits, StoredLimits, settle
from .sqlite_file import Janitor, connect, empty_log, is_busy, prepare, read_limits, set_wait, writing

T = TypeVar("T")

# Operations up to this size run on the event loop, and take a few milliseconds at most.
KEYS_PER_QUERY = 2048
LOOP_READ_BYTES = 2 * MB
LOOP_WRITE_BYTES = MB // 2
# What writing one entry adds to the log beside its value: a page of the index of keys, or two.
LOGGED_PER_ENTRY = 6144
REWRITE_ROWS = 200
REWRITE_BYTES = 8 * MB
_FAILURES = (sqlite3.Error, OSError, ValueError)

# The plus signs keep SQLite from choosing the indexes on these columns.
ALIVE = "(+expires > ? OR +used > ?)"
_WRITE = (
    "INSERT INTO entries VALUES (?, ?, ?, ?, ?) ON CONFLICT (owner, key) DO UPDATE "
    "SET used = excluded.used, expires = excluded.expires, value = excluded.value"
)
_ADD = f"{_WRITE} WHERE {ALIVE} IS NOT 1"


class TooLarge(Exception):
    """The operation does not belong on the event loop."""


class Row(msgspec.Struct, gc=False):
    used: float | None
    expires: float | None
    value: bytes


class Table:
    """The queries, on one connection."""

    def __init__(self, db: sqlite3.Connection, limits: RetentionLimits, *, on_loop: bool) -> None:
        self.db = db
        self._limits = limits
        self._on_loop = on_loop

    def read(self, owner: str, keys: Sequence[str], budget: int = LOOP_WRITE_BYTES) -> dict[str, Row]:
        # SQLite knows a blob's length without loading it.
        value = f"CASE WHEN length(value) <= {budget} THEN value END" if self._on_loop else "value"
        rows = {}
        for start in range(0, len(keys), KEYS_PER_QUERY):
            batch = keys[start : start + KEYS_PER_QUERY]
            # Padded to a power of two, so that a dozen prepared statements serve every length.
            slots = 1 << (len(batch) - 1).bit_length()
            cursor = self.db.execute(
                f"SELECT key, used, expires, {value} FROM entries INDEXED BY by_key "
                f"WHERE {ALIVE} AND owner = ? AND key IN (?{',?' * (slots - 1)})",
                (*self._alive(), owner, *batch, *[None] * (slots - len(batch))),
            )
            for key, used, expires, held in cursor:
                if self._on_loop and (held is None or (budget := budget - len(held)) < 0):
                    cursor.close()
                    raise TooLarge
                rows[key] = Row(used, expires, held)
        return rows

    def write(self, owner: str, items: Mapping[str, bytes], ttl: float | None) -> None:
        now = time.time()
        used, expires = (now, None) if ttl is None else (None, now + ttl)
        self.db.executemany(_WRITE, [(owner, key, used, expires, value) for key, value in items.items()])

    def add(self, owner: str, items: Mapping[str, bytes]) -> dict[str, Row]:
        """Write those whose keys are free, and give the rows of the others."""
        now, idle = self._alive()
        taken = [
            key
            for key, value in items.items()
            if not self.db.execute(_ADD, (owner, key, now, None, value, now, idle)).rowcount
        ]
        return self.read(owner, taken) if taken else {}

    def touch(self, owner: str, keys: Sequence[str]) -> None:
        now = time.time()
        self.db.executemany(
            "UPDATE entries SET used = ? WHERE owner = ? AND key = ? AND used IS NOT NULL",
            [(now, owner, key) for key in keys],
        )

    def scan(self, low: bytes, high: bytes, owner: str | None, limit: int) -> list[Entry]:
        owners = () if owner is None else (owner,)
        cursor = self.db.execute(
            f"SELECT owner, key, value FROM entries INDEXED BY by_key WHERE {ALIVE} "
            f"AND key >= CAST(? AS TEXT) AND key < CAST(? AS TEXT) {'AND owner = ?' * len(owners)} "
            "ORDER BY key DESC, owner DESC LIMIT ?",
            (*self._alive(), low, high, *owners, limit),
        )
        return [Entry(*row) for row in cursor]

    def erase(self, owner: str) -> int:
        alive = self.db.execute(
            f"DELETE FROM entries WHERE {ALIVE} AND owner = ?", (*self._alive(), owner)
        ).rowcount
        self.db.execute("DELETE FROM entries WHERE owner = ?", (owner,))
        return alive

    def rewrite(self, change: Callable[[Entry], bytes | None], after: int) -> tuple[int, int | None]:
        """One batch, from the row after `after`. Returns how many changed, and the last row, if any."""
        changed, last, size = [], None, 0
        query = "SELECT rowid, owner, key, value FROM entries WHERE rowid > ? ORDER BY rowid LIMIT ?"
        with closing(self.db.execute(query, (after, REWRITE_ROWS))) as rows:
            for last, owner, key, value in rows:
                if (new := change(Entry(owner, key, value))) is not None:
                    changed.append((new, last))
                if (size := size + len(value)) > REWRITE_BYTES:
                    break
        self.db.executemany("UPDATE entries SET value = ? WHERE rowid = ?", changed)
        return len(changed), last

    def share_limits(self, limits: Limits, serves: bool) -> StoredLimits:
        self.db.execute("CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value BLOB NOT NULL)")
        has_entries = self.db.execute("SELECT 1 FROM entries WHERE used IS NOT NULL LIMIT 1").fetchone()
        stored = settle(read_limits(self.db), limits, serves=serves, has_entries=bool(has_entries))
        self.db.execute("INSERT OR REPLACE INTO settings VALUES ('limits', ?)", (dumps(stored),))
        return stored

    def _alive(self) -> tuple[float, float]:
        now = time.time()
        return now, now - self._limits.idle_seconds


class Worker:
    """A connection that one thread at a time uses."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._in_use = threading.Lock()
        self._done: anyio.Event | None = None
        # A limiter of its own, so that the store never waits for a thread behind other work.
        self._thread = anyio.CapacityLimiter(1)

    async def idle(self) -> None:
        """Wait until the thread is free.

        This uses an event, as a lock would wake only one waiter per loop pass.
        """
        while self._done:
            with anyio.CancelScope(shield=True):
                await self._done.wait()

    async def run(self, work: Callable[[Table], T], deadline: float) -> T:
        def in_thread() -> T:
            set_wait(self._table.db, deadline - time.monotonic())
            return work(self._table)

        await self.idle()
        self._done = done = anyio.Event()
        try:
            with anyio.CancelScope(shield=True):
                return await anyio.to_thread.run_sync(self._alone, in_thread, limiter=self._thread)
        finally:
            self._done = None
            done.set()
        raise AssertionError("Nothing cancels this scope.")

    def close(self) -> None:
        self._alone(self._table.db.close)

    def _alone(self, work: Callable[[], T]) -> T:
        # asyncio's own cancellation passes the shield, and leaves the thread running.
        with self._in_use:
            return work()


class SqliteStore:
    def __init__(self, path: Path, limits: RetentionLimits, stack: ExitStack) -> None:
        def table(*, on_loop: bool) -> Table:
            return Table(stack.enter_context(closing(connect(path, wait=0))), limits, on_loop=on_loop)

        prepare(path)
        self._path = path
        self._limits = limits
        self._table = table(on_loop=True)
        # Separate connections, so that a read never queues behind a write that waits for a lock.
        self._reader = stack.enter_context(closing(Worker(table(on_loop=False))))
        self._writer = stack.enter_context(closing(Worker(table(on_loop=False))))
        self._janitor = stack.enter_context(closing(Janitor(path, limits)))

    async def get(self, owner: str, keys: Sequence[str]) -> list[bytes | None]:
        def read(table: Table) -> dict[str, Row]:
            if len(keys) <= KEYS_PER_QUERY:
                return table.read(owner, keys, LOOP_READ_BYTES)
            table.db.execute("BEGIN")
            with table.db:
                return table.read(owner, keys)

        rows = await self._run(read, self._reader, small=len(keys) <= KEYS_PER_QUERY)
        if not rows:
            return [None] * len(keys)
        await self._refresh(owner, rows)
        return [rows[key].value if key in rows else None for key in keys]

    async def put(self, owner: str, items: Mapping[str, bytes], ttl: float | None = None) -> None:
        def put(table: Table) -> None:
            if table is self._table:
                # Replacing a large value is as slow as writing one, and this finds it.
                table.read(owner, list(items))
            table.write(owner, items, ttl)

        await self._write(put, self._cost(items))

    async def add(self, owner: str, items: Mapping[str, bytes]) -> dict[str, bytes]:
        rows = await self._write(lambda table: table.add(owner, items), self._cost(items))
        if not rows:
            return {}
        await self._refresh(owner, rows)
        return {key: row.value for key, row in rows.items()}

    async def swap(
        self, owner: str, key: str, old: bytes | None, new: bytes | None, ttl: float | None = None
    ) -> bool:
        def swap(table: Table) -> bool:
            row = table.read(owner, [key]).get(key)
            if (row.value if row else None) != old:
                return False
            if new is None:
                table.db.execute("DELETE FROM entries WHERE owner = ? AND key = ?", (owner, key))
            else:
                table.write(owner, {key: new}, ttl)
            return True

        return await self._write(swap, self._cost({key: new}))

    async def increment(self, owner: str, key: str, ttl: float, by: int = 1) -> int:
        def increment(table: Table) -> int:
            row = table.read(owner, [key]).get(key)
            count = next_count(row.value if row else None, by)
            if row:
                table.db.execute(
                    "UPDATE entries SET value = ? WHERE owner = ? AND key = ?", (b"%d" % count, owner, key)
                )
            else:
                table.write(owner, {key: b"%d" % count}, ttl)
            return count

        return await self._write(increment, LOGGED_PER_ENTRY)

    async def scan(
        self, prefix: str, *, owner: str | None = None, before: str | None = None, limit: int = 1000
    ) -> list[Entry]:
        low, high = key_range(prefix, before)
        return await self._run(lambda table: table.scan(low, high, owner, limit), self._reader, small=False)

    async def erase(self, owner: str) -> int:
        count = await self._write(lambda table: table.erase(owner), REWRITE_BYTES)
        if await self.purge():
            raise StoreError(
                f"The entries are deleted, but a long read of {self._path} keeps copies in its log. "
                "Erase again once it has ended."
            )
        return count

    async def purge(self) -> list[str]:
        if await self._run(lambda table: empty_log(table.db), self._writer, small=False):
            return []
        return [f"A long read of {self._path} keeps copies in its log. Run this again once it has ended."]

    async def rewrite(self, change: Callable[[Entry], bytes | None]) -> int:
        total = after = 0
        while True:
            count, last = await self._write(partial(Table.rewrite, change=change, after=after), REWRITE_BYTES)
            if last is None:
                return total
            total, after = total + count, last

    async def share_limits(self, limits: Limits, *, serves: bool) -> StoredLimits:
        stored = await self._write(lambda table: table.share_limits(limits, serves), LOGGED_PER_ENTRY)
        self._limits.use(stored)
        self._janitor.follow_store()
        return stored

    def _cost(self, items: Mapping[str, bytes | None]) -> int:
        return self._limits.admit(items) + LOGGED_PER_ENTRY * len(items)

    async def _refresh(self, owner: str, rows: Mapping[str, Row]) -> None:
        due = time.time() - self._limits.refresh_seconds
        if stale := {key: row.value for key, row in rows.items() if row.used and row.used < due}:
            cost = sum(map(len, stale.values())) + LOGGED_PER_ENTRY * len(stale)
            # Failing to record the read, as on a full disk, must not fail the read itself.
            with suppress(StoreError):
                await self._write(lambda table: table.touch(owner, list(stale)), cost)

    async def _write(self, work: Callable[[Table], T], cost: int) -> T:
        def transaction(table: Table) -> T:
            if table is not self._table:
                self._janitor.give_way()
            with writing(table.db):
                return work(table)

        result = await self._run(transaction, self._writer, small=cost <= LOOP_WRITE_BYTES)
        self._janitor.note_write(cost + LOGGED_PER_ENTRY)
        return result

    async def _run(self, work: Callable[[Table], T], worker: Worker, *, small: bool) -> T:
        # The deadline includes time in the queue, so that callers' waits for a lock do not add up.
        deadline = time.monotonic() + WAIT_SECONDS
        if worker is self._writer:
            # Writes on the loop would otherwise take the lock from under the thread, time after time.
            await worker.idle()
            small = small and not self._janitor.is_writing()
        try:
            if small:
                try:
                    return work(self._table)
                except TooLarge:
                    pass
                except sqlite3.OperationalError as error:
                    if not is_busy(error):
                        raise
            return await worker.run(work, deadline)
        except _FAILURES as error:
            raise _unusable(self._path, error) from error


def _unusable(path: Path, error: Exception) -> StoreError:
    return StoreError(f"Cannot use the store at {path}: {error}")


@asynccontextmanager
async def open_sqlite(path: Path, limits: Limits) -> AsyncIterator[SqliteStore]:
    stack = ExitStack()
    try:
        try:
            real = Path(os.path.realpath(os.path.expanduser(path)))
            store = await anyio.to_thread.run_sync(SqliteStore, real, RetentionLimits(limits), stack)
        except _FAILURES as error:
            raise _unusable(path, error) from error
        yield store
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(stack.close)
