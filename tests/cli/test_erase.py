import json
import sqlite3
from contextlib import closing

import pytest

from bridge.commands.erasure import EraseFilter, erase_owners, find_owners
from bridge.config import Config
from bridge.report.turn_log import TurnLog, entry, new_turn_id
from bridge.scope import Scope
from bridge.store import open_store
from bridge.testing import Say, Script, StandIn
from tests.support.commands import cli, on_terminal
from tests.support.proxy import KEY, kitchen, proxy_for

SCOPES = {
    "a": Scope("a"),
    "a/ann": Scope("a", "ann"),
    "a/bob": Scope("a", "bob"),
    "former/ann": Scope("former", "ann"),
    "key/ann": Scope(None, "ann", "digest"),
    "key": Scope(None, None, "digest"),
    "b/zoë": Scope("b", "zoë"),
    "anonymous": Scope(),
    "b/ann, no log": Scope("b", "ann"),
}


@pytest.fixture
async def config():
    config = Config(agents={name: {"token": f"{name}-token-0123456789"} for name in "ab"})
    async with open_store(None) as store:
        for label, scope in SCOPES.items():
            await store.put(scope.id, {"result:1": b"private"})
            if "no log" not in label:
                await store.put(scope.id, entry(TurnLog(label, "", scope.agent, scope.user, "", 0)))
        # More than one page of turns.
        for _ in range(250):
            await store.put("other", entry(TurnLog(f"z{new_turn_id()}", "", "other", None, "", 0)))
    return config


async def gone():
    async with open_store(None) as store:
        return {label for label, scope in SCOPES.items() if await store.get(scope.id, ["result:1"]) == [None]}


@pytest.mark.parametrize(
    ("whose", "expected"),
    [
        (EraseFilter(user="ann"), {"a/ann", "former/ann", "key/ann", "b/ann, no log"}),
        (EraseFilter(agent="a"), {"a", "a/ann", "a/bob"}),
        (EraseFilter(agent="a", user="ann"), {"a/ann"}),
        (EraseFilter(user="zoë"), {"b/zoë"}),
        (EraseFilter(turn="key"), {"key"}),
        (EraseFilter(), {"anonymous"}),
        (EraseFilter(user="nobody"), set()),
        (EraseFilter(turn="none"), set()),
        (EraseFilter(api_key="unknown"), set()),
    ],
)
async def test_exactly_the_chosen_scopes_are_erased(config, whose, expected):
    await erase_owners(config, await find_owners(config, whose))
    assert await gone() == expected


async def test_nothing_is_erased_unless_it_is_meant(config):
    assert "Say whose data" in cli("erase", status=2).stderr
    assert "cannot be empty" in cli("erase", "--agent", "a", "--user", "", status=2).stderr
    assert "bob" in cli("erase", "--agent", "a", "--dry-run").stdout
    with on_terminal("erase", "--agent", "a") as terminal:
        terminal.expect("Erase 3 turns")
        terminal.type("\n")
        terminal.expect("Aborted")
    assert await gone() == set()


async def test_a_key_erases_all_that_its_turns_left(tmp_path):
    def model(view):
        return (
            [Say("Done.")] if view.results else [Script(f"print(await k__echo({{'a': {view.question!r}}}))")]
        )

    path = tmp_path / "store.db"
    with StandIn(model) as api:
        async with proxy_for(api, servers={"k": kitchen()}, store=str(path), search="off") as proxy:
            await proxy.chat().say("mine-alone")
            await proxy.chat(extra_headers={"x-bridge-user": "ann"}).say("mine-too")
            proxy.client.api_key = "another-key-0123456789"
            await proxy.chat().say("theirs")
    owners = json.loads(cli("erase", "--key", "--store", path, "--json", input=f"{KEY}\n".encode()).stdout)
    assert {(owner["user"], owner["turns"]) for owner in owners} == {(None, 1), ("ann", 1)}
    on_disk = b"".join(file.read_bytes() for file in tmp_path.glob("store.db*"))
    assert b"theirs" in on_disk and b"mine-" not in on_disk
    with closing(sqlite3.connect(path)) as database:
        assert not any(owner["scope"] in line for line in database.iterdump() for owner in owners)
