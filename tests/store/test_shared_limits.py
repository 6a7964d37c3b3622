"""A store keeps to its own limits, whichever command opens it."""

import sqlite3
import time
from contextlib import closing

import anyio
import pytest

from bridge.config import Config, Limits
from bridge.runtime import open_bridge
from bridge.store import KEEP_ALL, open_store
from bridge.store.retention import StoredLimits, settle
from tests.support.commands import cli, eventually

SECOND = 1 / 86_400


async def filled(path, ages):
    async with open_store(str(path), KEEP_ALL) as store:
        await store.put("owner", {f"result:{days}": b"kept" for days in ages})
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("UPDATE entries SET used = used - substr(key, 8) * 86400")


def ages(path):
    with closing(sqlite3.connect(path)) as database:
        rows = database.execute("SELECT substr(key, 8) FROM entries WHERE owner = 'owner'")
        return sorted(int(age) for (age,) in rows)


@pytest.mark.parametrize(
    "env", [{}, {"BRIDGE_LIMITS_RETENTION_DAYS": "7", "BRIDGE_LIMITS_STORE_BYTES": "1000"}]
)
async def test_exec_beside_a_bridge_that_keeps_a_year(tmp_path, env):
    path = tmp_path / "store.db"
    async with open_bridge(Config(store=str(path), limits={"retention_days": 365}), serves=True):
        pass
    await filled(path, [100, 400])
    cli("exec", "--store", path, "-", input=b"print(1)", env=env)
    assert ages(path) == [100]


async def test_a_store_of_an_older_release_loses_nothing_before_its_bridge_has_spoken(tmp_path):
    await filled(path := tmp_path / "store.db", [10, 100])
    cli("exec", "--store", path, "-", input=b"print(1)")
    assert ages(path) == [10, 100]
    async with open_bridge(Config(store=str(path)), serves=True):
        eventually(lambda: ages(path) == [10])


async def test_without_serve_the_default_still_applies(tmp_path):
    async with open_bridge(Config(store=str(path := tmp_path / "store.db"))):
        pass
    await filled(path, [10, 100])
    async with open_bridge(Config(store=str(path))):
        eventually(lambda: ages(path) == [10])


async def test_a_running_process_follows_a_change(url):
    if url == "memory://":
        pytest.skip("no other process can share it")
    async with open_store(url, KEEP_ALL) as guest, open_store(url, KEEP_ALL) as bridge:
        await guest.share_limits(Limits(retention_days=SECOND), serves=False)
        await bridge.share_limits(Limits(retention_days=365), serves=True)
        await guest.put("owner", {"result:1": b"kept"})
        await anyio.sleep(1.5)
        await guest.put("owner", {"result:2": b"sweeps"})
        assert await bridge.get("owner", ["result:1"]) == [b"kept"]


async def test_shared_limits_are_applied(url):
    async with open_store(url, KEEP_ALL) as store:
        await store.share_limits(Limits(retention_days=SECOND / 5), serves=False)
        await store.put("owner", {"result:1": b"gone"})
        await anyio.sleep(0.4)
        assert await store.get("owner", ["result:1"]) == [None]


def test_who_may_change_the_limits():
    def days(stored, serves, **given):
        return settle(stored, Limits(**given), serves=serves, has_entries=True).retention_days

    by_serve, by_run = StoredLimits(365, from_serve=True), StoredLimits(365)
    assert [days(stored, serves) for stored in (by_serve, by_run) for serves in (True, False)] == [365] * 4
    assert [days(by_serve, serves, retention_days=7) for serves in (True, False)] == [7, 365]
    assert days(by_run, False, retention_days=7) == 7
    assert settle(None, Limits(), serves=False, has_entries=True).starts > time.time() + 29 * 86_400
