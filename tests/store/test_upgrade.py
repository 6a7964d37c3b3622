"""A full store of format 1, as release 0.1.0 wrote it, opens in SQLite and Redis, and everything goes on."""

import json
import re
import sqlite3
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from bridge.report.turn_log import read_turns
from bridge.scope import Scope
from bridge.testing import Call, Say
from tests.support.commands import cli
from tests.support.proxy import WEATHER, calls_of, code, text_of

FILES = Path(__file__).with_name("format_1_full")
CLIENTS = json.loads((FILES / "clients.json").read_text())
ENGINES = pytest.mark.parametrize("engine", ["container", "local"])
SAVED = '{"saved": {"count": 1}}'
CAREFUL = "try: print(await {}({{'count': 1}}))\nexcept Exception as error: print(error)"


def load_sqlite(path, age):
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript((FILES / "sqlite.sql").read_text())
        database.execute("UPDATE entries SET used = used + ?, expires = expires + ?", (age, age))


def load_redis(redis, age):
    redis.flushall()
    for key, kind, ttl, contents in map(json.loads, (FILES / "redis.jsonl").read_text().splitlines()):
        if kind == "string":
            redis.set(key, contents, px=ttl if ttl > 0 else None)
        elif kind == "hash":
            redis.hset(key, mapping=contents)
        else:
            redis.zadd(key, {name: score and score + age * 1000 for name, score in contents.items()})


class OldStore:
    """The store, as if it had been written a moment ago."""

    def __init__(self, rig, url):
        self._rig, self.url = rig, url

    async def start(self, engine):
        return await self._rig.start(store=self.url, engine=engine)

    async def chat(self, engine, name, **params):
        chat = (await self.start(engine)).chat(**params)
        chat.messages = list(CLIENTS["chats"][engine][name])
        return chat


@pytest.fixture(params=["sqlite", "redis"])
def old(request, rig, tmp_path):
    # The containers of those conversations are gone.
    rig.expects_refusals = True
    age = time.time() - CLIENTS["written_at"]
    if request.param == "sqlite":
        load_sqlite(tmp_path / "old.db", age)
        yield OldStore(rig, str(tmp_path / "old.db"))
    else:
        server = request.getfixturevalue("shared_redis")
        with server.client() as redis:
            load_redis(redis, age)
        yield OldStore(rig, server.url)
    assert [refusal for refusal in rig.api.refusals if "has expired" not in refusal] == []


def answer(chat, text):
    calls = [block for block in chat.messages[-1]["content"] if block["type"] == "tool_use"]
    return chat.say([{"type": "tool_result", "tool_use_id": call["id"], "content": text} for call in calls])


async def check_it_goes_on(rig, old, chat, engine, remembered):
    """What the new version stored after the old records is restored too, by another process."""
    rig.play(Say("Welcome."))
    chat.client = (await old.start(engine)).client
    await chat.say("Thanks")
    assert chat.headers["x-bridge-history"] == "restored"
    assert remembered in rig.context


async def test_logs_and_shapes_are_whole(old):
    bridge = (await old.start("local")).bridge
    logs = [turn async for turn in read_turns(bridge.store)]
    assert Counter(turn.outcome for turn in logs) == {"end_turn": 10, "tool_use": 4, "error": 4}
    assert Counter(call.tool for turn in logs for call in turn.calls)["k__write"] == 6
    assert sum("stored-output" in script.output for turn in logs for script in turn.scripts) == 4
    assert all(turn.passes and turn.rounds for turn in logs)
    shapes = await bridge.shapes.latest((await bridge.gate.catalog(Scope())).tools.values())
    assert "label" in str(shapes["k__rows"])


@ENGINES
@pytest.mark.parametrize("name", ["plain", "rebuilt"])
async def test_a_conversation_is_restored_with_its_thinking_and_found_tools(rig, old, engine, name):
    rig.play(code("print(await k__echo({'count': 2}))"))
    chat = await old.chat(engine, name)
    assert '"count": 2' in text_of(await chat.say("Again"))
    assert chat.headers["x-bridge-history"] == "restored"
    assert any(
        block["type"] == "thinking" for turn in rig.api.contexts[0].messages for block in turn["content"]
    )
    await check_it_goes_on(rig, old, chat, engine, "stored-output")


@ENGINES
async def test_a_kept_result_can_be_read(rig, old, engine):
    def read(view):
        kept = re.findall(r"res_[0-9a-f]+", view.text)[0]
        return code(f"print(json.loads(await read_result({{'id': '{kept}'}}))[-1]['label'])")(view)

    rig.play(read)
    assert "raw-row-699" in text_of(await (await old.chat(engine, "plain")).say("The last row?"))


@ENGINES
async def test_a_turn_that_waits_for_the_client_gets_its_held_result(rig, old, engine):
    chat = await old.chat(engine, "paused", tools=[WEATHER])
    await answer(chat, "sunny")
    assert chat.headers["x-bridge-history"] == "restored"
    assert [result.text for result in rig.api.contexts[-1].results[1:]] == [
        '{"note": "held-result"}',
        "sunny",
    ]
    assert rig.calls() == []
    await check_it_goes_on(rig, old, chat, engine, "held-result")


@ENGINES
async def test_an_adopted_script_that_is_run_again_repeats_nothing(rig, old, engine):
    rig.play(code(CAREFUL.format("k__write") + "\nprint(await pay({}))"))
    chat = await old.chat(engine, "adopted", tools=CLIENTS["many_tools"])
    reply = await answer(chat, "paid-by-client")
    assert (rig.calls(), calls_of(reply)) == ([], [])
    await check_it_goes_on(rig, old, chat, engine, "paid-by-client")


@ENGINES
@pytest.mark.parametrize(
    ("name", "tool", "told"), [("failed", "k__write", SAVED), ("unknown", "k__crash", "may have run")]
)
async def test_an_open_journals_write_is_not_repeated(rig, old, engine, name, tool, told):
    def unless_answered(view):
        return Say("Done.") if told in view.text else code(CAREFUL.format(tool))(view)

    rig.play(unless_answered)
    chat = await old.chat(engine, name)
    await chat.send()
    assert (rig.calls(), chat.headers["x-bridge-history"]) == ([], "resumed")
    await check_it_goes_on(rig, old, chat, engine, told)


@ENGINES
async def test_a_marked_retry_of_a_delivered_turn_does_not_write_again(rig, old, engine):
    rig.play(lambda view: Say("Done.") if SAVED in view.text else Call("k__write", {"count": 1}))
    chat = await old.chat(engine, "delivered", extra_headers={"x-stainless-retry-count": "1"})
    chat.messages.pop()
    await chat.send()
    assert rig.calls() == []
    assert SAVED in rig.context


@ENGINES
async def test_a_conversation_follows_its_user_into_the_scope_of_a_metadata_id(rig, old, engine):
    def read(view):
        kept = re.findall(r"res_[0-9a-f]+", view.text)[0]
        return code(f"print(json.loads(await read_result({{'id': '{kept}'}}))[-1]['label'])")(view)

    rig.play(read)
    chat = await old.chat(engine, "plain", metadata={"user_id": "ann"})
    assert "raw-row-699" in text_of(await chat.say("The last row?"))
    assert chat.headers["x-bridge-history"] == "restored"
    await check_it_goes_on(rig, old, chat, engine, "stored-output")


async def test_erasing_a_metadata_id_says_what_is_left_of_it_and_how_to_erase_that(rig, old):
    rig.play(Say("Yes."), Say("Hi."))
    await (await old.chat("local", "plain", metadata={"user_id": "ann"})).say("Still there?")
    [turn] = re.findall(r"--turn\s+(\w+)", cli("erase", "--user", "ann", "--store", old.url).stderr)
    cli("erase", "--turn", turn, "--store", old.url)
    proxy = await old.start("local")
    assert await proxy.bridge.store.scan("record:") == []
    await proxy.chat().say("A new conversation with no user")
    assert "--turn" not in cli("erase", "--user", "ann", "--store", old.url).stderr
