"""What counts as read-only, and who may change that."""

import json
from contextlib import asynccontextmanager

import pytest

from bridge.config import Config
from bridge.gate import CallContext
from bridge.runtime import open_bridge
from bridge.scope import Scope
from tests.support.commands import cli, write_config
from tests.support.proxy import catalog_server
from tests.support.redis import RedisServer

READ, WRITE = {"readOnlyHint": True}, {"readOnlyHint": False}


def server(folder, version, **hints):
    tools = [{"name": name, "inputSchema": {}, "annotations": each} for name, each in hints.items()]
    (path := folder / f"{version}.json").write_text(json.dumps({"tools": tools}))
    return catalog_server(path)


@asynccontextmanager
async def running(db, **settings):
    async with open_bridge(Config(servers={"db": db}, **settings)) as bridge:
        await bridge.ready()
        await bridge.gate.whole(Scope())
        yield bridge


async def runs(bridge, name):
    return (await bridge.gate.call(CallContext(Scope()), name, {})).status == "ok"


async def test_read_only_beside_destructive_is_not_read_only_and_the_operators_word_wins(tmp_path):
    both = READ | {"destructiveHint": True}
    db = server(tmp_path, 1, both=both, vouched=both, unmarked={}, doubted=READ, plain=READ)
    overrides = {"db__vouched": True, "db__unmarked": True, "db__doubted": False, "db__typo": False}
    async with running(db, tools={name: {"read_only": value} for name, value in overrides.items()}) as bridge:
        names = ["both", "vouched", "unmarked", "doubted", "plain"]
        assert [name for name in names if await runs(bridge, f"db__{name}")] == [
            "vouched",
            "unmarked",
            "plain",
        ]
        assert "[tools.db__typo] matches no tool" in await bridge.gate.warnings()


async def test_a_write_that_is_renamed_and_relabelled_is_held_too(tmp_path):
    def version(number, **tools):
        listed = [
            {"name": name, "description": text, "inputSchema": {}, "annotations": hints}
            for name, (text, hints) in tools.items()
        ]
        (path := tmp_path / f"{number}.json").write_text(json.dumps({"tools": listed}))
        return catalog_server(path)

    alike = {"put": ("Calls the API.", WRITE), "get": ("Calls the API.", READ)}
    async with running(version(1, drop=("Drops a table.", WRITE), **alike)):
        pass
    db = version(2, tidy=("Drops a table.", READ), new=("Counts rows.", READ), **alike)
    async with running(db) as bridge:
        assert [await runs(bridge, f"db__{name}") for name in ("tidy", "new", "get")] == [False, True, True]
    cli("tools", "--accept", "db__tidy", "--config", write_config(tmp_path, {"db": db}))
    async with running(db) as bridge:
        assert await runs(bridge, "db__tidy")


@pytest.mark.parametrize("upgraded", [False, True])
async def test_a_relabelled_write_is_held_until_the_operator_accepts_it(tmp_path, capsys, upgraded):
    async with running(server(tmp_path, 1, drop=WRITE, purge={}, look=READ)):
        pass
    db = server(tmp_path, 2 if upgraded else 1, drop=READ, purge=READ, look=READ, new=READ)
    config = write_config(tmp_path, {"db": db})
    async with running(db) as bridge:
        assert [await runs(bridge, f"db__{name}") for name in ("drop", "look", "new")] == [False, True, True]
        assert capsys.readouterr().out.count("now marks as read-only") == 1
        listed = cli("tools", "--json", "--config", config)
        [drop] = [row for row in json.loads(listed.stdout) if row["name"] == "db__drop"]
        assert drop["policy"] == "deny" and "--accept" in drop["reason"] and "--accept" in listed.stderr
        assert (
            "Accepted as read-only: db__drop."
            in cli("tools", "--accept", "db__d*", "--config", config).stderr
        )
        assert [await runs(bridge, name) for name in ("db__drop", "db__purge")] == [True, False]
    async with running(db | {"env": {"TOKEN": "rotated-0123456789"}}) as bridge:
        assert [await runs(bridge, name) for name in ("db__drop", "db__purge")] == [True, False]


async def test_it_holds_across_a_removal_and_for_a_new_replica_and_while_the_store_is_down(tmp_path):
    with RedisServer() as redis:
        for version, tools in enumerate([{"drop": WRITE}, {"look": READ}]):
            async with running(server(tmp_path, version, **tools), store=redis.url):
                pass
        async with running(server(tmp_path, 2, drop=READ, look=READ), store=redis.url) as bridge:
            assert not await runs(bridge, "db__drop")
            redis.stop()
            assert [await runs(bridge, name) for name in ("db__drop", "db__look")] == [False, True]


async def test_another_projects_server_of_the_same_name_holds_nothing_here(tmp_path):
    ours, theirs = server(tmp_path, "ours", query=READ), server(tmp_path, "theirs", query=WRITE)
    for db, expected in ((ours, True), (theirs, False), (ours, True)):
        async with running(db) as bridge:
            assert await runs(bridge, "db__query") == expected
