import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import anyio
import pytest

from bridge.config import Limits
from bridge.config.paths import state_dir
from bridge.errors import StoreError
from bridge.store import open_store, sqlite

MB = 1024 * 1024


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


def start(path, body):
    script = f"""
import anyio, os
from bridge.store import open_store
async def main():
    async with open_store({str(path)!r}) as store:
        {body}
anyio.run(main)
"""
    return subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)


def query(path, sql):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(sql).fetchall()


async def test_the_default_store_is_private_even_in_a_folder_that_was_not():
    state_dir().mkdir(mode=0o755, parents=True)
    async with open_store(None) as store:
        await store.put("a", {"k:1": b"1"})
        modes = {file.name: file.stat().st_mode & 0o777 for file in (state_dir(), *state_dir().iterdir())}
    assert modes == {"ptc-bridge": 0o700, "store.db": 0o600, "store.db-wal": 0o600, "store.db-shm": 0o600}


async def test_a_folder_of_the_users_own_keeps_its_mode(path):
    path.parent.chmod(0o755)
    path.touch(0o644)
    async with open_store(str(path)):
        assert (path.parent.stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (0o755, 0o600)


async def test_each_spelling_of_a_path_is_the_same_store(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    monkeypatch.setenv("HOME", str(path.parent))
    spellings = [str(path), f"sqlite://{path}", f"sqlite:///{path}", "store.db", "~/store.db"]
    for count, url in enumerate(spellings, 1):
        async with open_store(url) as store:
            assert await store.increment("a", "n:1", 60) == count


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("PRAGMA user_version = 3", "has format 3"),
        ("CREATE TABLE invoices (id)", "another program's"),
        (None, "not a database"),
    ],
)
async def test_a_file_that_is_not_ours_is_refused_and_left_alone(path, sql, cause):
    path.write_text("" if sql else "A letter. " * 100)
    if sql:
        query(path, sql)
    before = path.read_bytes(), path.stat().st_mode, os.listdir(path.parent)
    with pytest.raises(StoreError, match=cause):
        async with open_store(str(path)):
            pass
    assert (path.read_bytes(), path.stat().st_mode, os.listdir(path.parent)) == before


async def test_a_path_that_cannot_be_a_file_is_named(path):
    path.touch()
    for url in (path / "below", path.parent):
        with pytest.raises(StoreError, match=str(url)):
            async with open_store(str(url)):
                pass


def test_processes_that_start_together_share_one_file(path):
    body = "print(*[await store.increment('a', 'n:1', 600) for _ in range(300)])"
    processes = [start(path, body) for _ in range(4)]
    counts = [int(count) for process in processes for count in process.communicate()[0].split()]
    assert sorted(counts) == list(range(1, 1201))


async def test_a_write_outlives_a_kill(path):
    with start(path, "await store.add('a', {'k:1': b'kept'}); os.kill(os.getpid(), 9)") as process:
        assert process.wait() == -9
    async with open_store(str(path)) as store:
        assert await store.get("a", ["k:1"]) == [b"kept"]


async def test_a_lock_holds_up_only_writers(path, monkeypatch):
    async with open_store(str(path)) as store:
        await store.put("a", {"k:1": b"old"})
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            with monkeypatch.context() as patch, pytest.raises(StoreError, match="locked"):
                patch.setattr(sqlite, "WAIT_SECONDS", 0.05)
                await store.put("a", {"k:1": b"lost"})
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(store.put, "a", {"k:1": b"new"})
                await anyio.sleep(0.05)
                assert await store.get("a", ["k:1"]) == [b"old"]
                assert len(await store.scan("k:")) == 1
                other.execute("ROLLBACK")
        assert await store.get("a", ["k:1"]) == [b"new"]


@pytest.fixture
def statements(monkeypatch):
    """The SQL that the store's operations run, each with whether it ran on the event loop."""
    seen, loop, connect = [], threading.current_thread(), sqlite.connect

    def traced(*args, **kwargs):
        db = connect(*args, **kwargs)
        db.set_trace_callback(lambda sql: seen.append((sql[:500], threading.current_thread() is loop)))
        return db

    monkeypatch.setattr(sqlite, "connect", traced)
    return seen


async def test_a_read_writes_nothing_and_a_large_value_stays_off_the_loop(path, statements):
    def verbs(on_loop):
        return {sql.split()[0] for sql, was_on_loop in statements if was_on_loop == on_loop}

    async with open_store(str(path)) as store:
        await store.put("a", {"k:large": bytes(10 * MB), "k:small": b"1"})
        assert verbs(on_loop=True) == set()
        statements.clear()
        await store.get("a", ["k:small"])
        assert (verbs(on_loop=True), verbs(on_loop=False)) == ({"SELECT"}, set())
        await store.get("a", ["k:large"])
        assert "SELECT" in verbs(on_loop=False)
        await store.put("a", {"k:large": b""})
        assert "INSERT" not in verbs(on_loop=True)


async def test_no_operation_walks_the_table(path, statements):
    async with open_store(str(path)) as store:
        await store.get("a", ["k:1", "k:2"])
        await store.scan("k:")
        await store.scan("k:", owner="a", before="k:5")
        await store.erase("a")
    searches = [sql for sql, _ in statements if sql.startswith(("SELECT", "DELETE"))]
    plans = [[step[-1] for step in query(path, f"EXPLAIN QUERY PLAN {sql}")] for sql in searches]
    assert [plan[0].partition("INDEX ")[2] for plan in plans if len(plan) == 1] == [
        "by_key (key=? AND owner=?)",
        "by_key (key>? AND key<?)",
        "by_key (key>? AND key<?)",
        "by_owner (owner=?)",
        "by_owner (owner=?)",
    ]


async def test_erased_data_leaves_the_disk(path):
    async with open_store(str(path)) as store:
        await store.put("a", {"k:1": b"a-private-result" * 1000, "k:2": b"a-private-result"})
        await store.put("b", {"k:1": b"another's"})
        await store.erase("a")
        on_disk = b"".join(file.read_bytes() for file in path.parent.iterdir())
    assert b"another's" in on_disk
    assert b"a-private-result" not in on_disk


async def test_an_erasure_that_leaves_copies_in_the_log_says_so(path, monkeypatch):
    for module in ("sqlite", "sqlite_file"):
        monkeypatch.setattr(f"bridge.store.{module}.WAIT_SECONDS", 1)
    async with open_store(str(path)) as store:
        await store.put("a", {"k:1": b"a-private-result"})
        with closing(sqlite3.connect(path, isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM entries").fetchall()
            with pytest.raises(StoreError, match="Erase again"):
                await store.erase("a")
        await store.erase("a")
        assert b"a-private-result" not in b"".join(file.read_bytes() for file in path.parent.iterdir())


async def test_even_a_short_run_deletes_what_is_due(path):
    async with open_store(str(path)) as store:
        await store.put("a", {"k:old": b"1", "k:new": b"2"})
    query(path, "UPDATE entries SET used = used - 31 * 86400 WHERE key = 'k:old'")
    async with open_store(str(path)):
        pass
    assert query(path, "SELECT key FROM entries") == [("k:new",)]


async def test_the_files_stay_bounded_under_steady_writes(path):
    async with open_store(str(path), Limits(store_bytes=4 * MB)) as store:
        for n in range(1500):
            await store.add("a", {f"k:{n}": bytes(100_000)})
        assert sum(file.stat().st_size for file in path.parent.iterdir()) < 25 * MB
        assert await store.get("a", ["k:0", "k:1499"]) == [None, bytes(100_000)]
