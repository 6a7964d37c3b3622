"""Commands that only read or erase neither make a store nor apply limits to one."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from bridge.store import open_store
from tests.support.commands import cli, write_config
from tests.support.proxy import kitchen
from tests.support.redis import RedisServer

ERASE = ("erase", "--user", "ann")


def stores_made(tmp_path):
    return [*tmp_path.rglob("*.db"), *Path(os.environ["XDG_STATE_HOME"]).rglob("*.db")]


@pytest.mark.parametrize("command", [("report",), ("approve",), ERASE])
def test_a_mistyped_store_is_an_error(tmp_path, command):
    assert "There is no store at" in cli(*command, "--store", tmp_path / "typo.db", status=1).stderr
    assert stores_made(tmp_path) == []


def test_the_default_store_before_any_bridge_has_run(tmp_path):
    assert "There are no turns to report" in cli("report").stdout
    assert cli("approve").stdout == "No call is waiting.\n"
    assert "There is no store at" in cli(*ERASE, status=1).stderr
    assert stores_made(tmp_path) == []


def test_tools_are_listed_without_the_store(tmp_path):
    config = write_config(tmp_path, {"k": kitchen()}, 'store = "later.db"')
    done = cli("tools", "--json", "--config", config)
    assert "k__echo" in [tool["name"] for tool in json.loads(done.stdout)]
    assert "There is no store at" in done.stderr
    assert stores_made(tmp_path) == []


@pytest.mark.parametrize("command", [("report",), ("approve",), ("tools",), ("doctor",), ERASE])
async def test_what_a_bridge_keeps_for_longer_than_the_default_stays(tmp_path, command):
    path = tmp_path / "store.db"
    async with open_store(str(path)) as store:
        await store.put("owner", {"result:1": b"kept for a year"})
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("UPDATE entries SET used = used - 100 * 86400")
        cli(*command, "--store", path)
        assert (b"kept for a year",) in database.execute("SELECT value FROM entries").fetchall()


def test_redis_takes_the_same_commands():
    with RedisServer() as redis:
        assert json.loads(cli("report", "--json", "--store", redis.url).stdout)["turns"] == 0
        assert "No call waits" in cli("approve", "absent", "--store", redis.url, status=1).stderr
        assert "Nothing matches" in cli(*ERASE, "--store", redis.url).stdout
