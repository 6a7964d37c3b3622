"""The SQLite file itself: creating it, connecting to it and keeping it within its limits."""

import sqlite3
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import structlog

from ..config.paths import state_dir
from ..errors import StoreError
from .common import FORMAT, WAIT_SECONDS, wrong_format
from .retention import RetentionLimits, StoredLimits, decode_limits

log = structlog.get_logger()

APPLICATION_ID = int.from_bytes(b"ptcb")
SWEEP_SECONDS = 60
SWEEP_BATCH = 1000
# The janitor is woken when about this much has gone into the write-ahead log.
LOG_BYTES = 16 * 1024 * 1024
BATCHES_BEHIND = 4

# An entry has `expires` if it was given a ttl, and `used` if not. `value` comes last, so that the
# other columns can be read without it. `by_owner` has no key in it, so a write touches one of its pages.
SCHEMA = f"""
CREATE TABLE entries (owner TEXT NOT NULL, key TEXT NOT NULL, used REAL, expires REAL, value BLOB NOT NULL);
CREATE UNIQUE INDEX by_key ON entries (key, owner);
CREATE INDEX by_owner ON entries (owner);
CREATE INDEX by_use ON entries (used) WHERE used IS NOT NULL;
CREATE INDEX by_expiry ON entries (expires) WHERE expires IS NOT NULL;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT}
"""


def connect(path: Path, wait: float = WAIT_SECONDS) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        # A commit reaches the operating system, so it outlives the process. Only the janitor's
        # checkpoints wait for the disk.
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA wal_autocheckpoint = 0")
        db.execute(f"PRAGMA journal_size_limit = {2 * LOG_BYTES}")
        db.execute("PRAGMA secure_delete = ON")
        set_wait(db, wait)
    except sqlite3.Error:
        db.close()
        raise
    return db


def set_wait(db: sqlite3.Connection, seconds: float) -> None:
    db.execute(f"PRAGMA busy_timeout = {max(0, round(seconds * 1000))}")


def is_busy(error: sqlite3.OperationalError) -> bool:
    return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY


def writing(db: sqlite3.Connection) -> sqlite3.Connection:
    """Begins a transaction, which a `with` on the result ends."""
    db.execute("BEGIN IMMEDIATE")
    return db


def empty_log(db: sqlite3.Connection) -> bool:
    # SQLite waits for readers, but not for another checkpoint.
    deadline = time.monotonic() + WAIT_SECONDS
    while db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def read_limits(db: sqlite3.Connection) -> StoredLimits | None:
    row = db.execute("SELECT value FROM settings WHERE name = 'limits'").fetchone()
    return decode_limits(row and row[0])


def prepare(path: Path) -> None:
    """Create the file, or check that it is ours. One that is refused is left as it was."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Exclusive, as closing a descriptor of an open database would drop this process's locks on it.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
    with closing(connect(path)) as db:
        is_new = _is_new(db, path)
        for suffix in ("", "-wal", "-shm"):
            _make_private(Path(f"{path}{suffix}"))
        if path.parent == state_dir().resolve():
            _make_private(path.parent)
        _use_write_ahead_log(db)
        if is_new:
            with writing(db):
                if _is_new(db, path):
                    for statement in SCHEMA.split(";"):
                        db.execute(statement)
        elif db.execute("PRAGMA user_version").fetchone()[0] < FORMAT:
            with writing(db):
                db.execute(f"PRAGMA user_version = {FORMAT}")


def _is_new(db: sqlite3.Connection, path: Path) -> bool:
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if version > FORMAT:
        raise wrong_format(str(path), version)
    if tables and application != APPLICATION_ID:
        raise StoreError(
            f"{path} is another program's database. Name another store (--store, or store= in Python)."
        )
    return not tables


def _make_private(path: Path) -> None:
    # What belongs to another user, such as a mounted volume, is theirs to set.
    with suppress(FileNotFoundError, PermissionError):
        if (mode := path.stat().st_mode) & 0o077:
            path.chmod(mode & 0o700)


def _use_write_ahead_log(db: sqlite3.Connection) -> None:
    # SQLite does not wait for this lock, and processes that start together all want it.
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


class Janitor:
    """A thread that deletes what is due and moves the log into the file, so that no request has to."""

    def __init__(self, path: Path, limits: RetentionLimits) -> None:
        self._path = path
        self._limits = limits
        # SQLite's own lock has no queue, so steady writers would keep the janitor out for good.
        # This process's writers stand back while it holds this one.
        self._turn = threading.Lock()
        # Bytes written since the last pass. While a slow disk holds a pass up, writers may add only so much.
        self._written = 0
        self._follows_store = False
        self._caught_up = threading.Event()
        self._caught_up.set()
        self._stopping = False
        self._wake = threading.Event()
        self._db = connect(path, wait=0.25)
        self._thread = threading.Thread(target=self._work, name="store-janitor", daemon=True)
        self._thread.start()

    def note_write(self, size: int) -> None:
        self._written += size
        batch = min(LOG_BYTES, self._limits.max_bytes // 16)
        # Read once: the janitor may reset it in between, and must be woken if writers are to wait.
        if (written := self._written) >= batch:
            if written >= BATCHES_BEHIND * batch:
                self._caught_up.clear()
            self._wake.set()

    def follow_store(self) -> None:
        """From now on, apply the limits that the store records. Another process may change them."""
        self._follows_store = True
        self._wake.set()

    def is_writing(self) -> bool:
        return self._turn.locked() or not self._caught_up.is_set()

    def give_way(self) -> None:
        self._caught_up.wait(WAIT_SECONDS / 2)
        with self._turn:
            pass

    def close(self) -> None:
        self._stopping = True
        self._wake.set()
        self._thread.join()
        self._db.close()

    def _work(self) -> None:
        # The first sweep comes at once, as some processes live for less than the interval.
        while True:
            try:
                more = True
                while more:
                    more = self._sweep() and not self._stopping
                    self._checkpoint()
                    self._catch_up()
            except sqlite3.Error as error:
                if not (isinstance(error, sqlite3.OperationalError) and is_busy(error)):
                    log.warning("store sweep failed", path=str(self._path), cause=str(error))
                self._catch_up()
            self._wake.wait(min(SWEEP_SECONDS, self._limits.idle_seconds))
            self._wake.clear()
            if self._stopping:
                return

    def _catch_up(self) -> None:
        self._written = 0
        self._caught_up.set()

    def _sweep(self) -> bool:
        """Delete one batch, and say whether there may be more."""
        now = time.time()
        with self._turn, writing(self._db):
            if self._follows_store and (stored := read_limits(self._db)):
                self._limits.use(stored)
            rows = self._db.execute(
                "SELECT rowid FROM entries WHERE expires <= ? UNION ALL "
                "SELECT rowid FROM entries WHERE used <= ? LIMIT ?",
                (now, now - self._limits.idle_seconds, SWEEP_BATCH),
            ).fetchall()
            rows = rows or self._least_used()
            self._db.executemany("DELETE FROM entries WHERE rowid = ?", rows)
        return bool(rows)

    def _least_used(self) -> list[tuple[int]]:
        (size,) = self._db.execute(
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        ).fetchone()
        excess = min(size - self._limits.max_bytes, LOG_BYTES)
        if excess <= 0:
            return []
        rows = []
        for rowid, length in self._db.execute(
            "SELECT rowid, length(value) + 3 * length(owner || key) FROM entries "
            "WHERE used IS NOT NULL ORDER BY used LIMIT ?",
            (SWEEP_BATCH,),
        ).fetchall():
            if excess > 0:
                rows.append((rowid,))
                excess -= length
        return rows

    def _checkpoint(self) -> None:
        # The first pass copies most of the log while writers go on. The second stops them for the
        # rest, or a steady load would keep the log from ever starting over.
        _, pages, _ = self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        if pages <= 1:
            return
        with self._turn:
            self._db.execute("PRAGMA wal_checkpoint(RESTART)")
            # The first write to a fresh log waits for the disk. Let it be this one, which changes nothing.
            self._db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
