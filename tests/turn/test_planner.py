"""The engine and the definitions that a request gets under the defaults."""

import json

import pytest

from bridge.testing import Call, Say
from tests.activity.test_files import IMAGE, document
from tests.support.proxy import catalog_server, code, find, turns

CODE = "code_execution_20260120"


@pytest.fixture
def start(rig, tmp_path):
    def start(count, **settings):
        tools = [
            {
                "name": f"tool_{n}",
                "description": "It does one thing, and does it well. " * 20,
                "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}},
                "annotations": {"readOnlyHint": True},
            }
            for n in range(count)
        ]
        (path := tmp_path / f"{count}.json").write_text(json.dumps({"tools": tools}))
        return rig.start(**{"servers": {"s": catalog_server(path)}, "prefetch": True} | settings)

    return start


def loaded(rig):
    return json.dumps([tool for tool in turns(rig.api)[-1].body["tools"] if not tool.get("defer_loading")])


async def use(rig, proxy, *names, **params):
    rig.play(find(*names), [Call(name) for name in names], Say("Done."))
    await (chat := proxy.chat(**params)).say("Go.")
    return chat


@pytest.mark.parametrize(
    ("count", "engine", "reason"),
    [
        (4, "local", "all 4 tools are loaded"),
        (40, "local", "40 tools are searched"),
        (80, "container", "10,000"),
    ],
)
async def test_the_choice_and_its_reason(rig, start, count, engine, reason):
    await (chat := (await start(count)).chat()).say("Hi.")
    assert chat.headers["x-bridge-engine"] == engine and reason in chat.headers["x-bridge-engine-reason"]


@pytest.mark.parametrize(
    ("model", "count", "engine", "reason"),
    [
        ("claude-haiku-5-5", 80, "local", "a container costs more than it saves"),
        ("claude-haiku-5-5", 400, "container", "10,000"),
        ("claude-opus-5-5", 80, "container", "10,000"),
    ],
)
async def test_the_container_must_save_more_than_its_minimum_charge(start, model, count, engine, reason):
    await (chat := (await start(count)).chat(model=model)).say("Hi.")
    assert chat.headers["x-bridge-engine"] == engine and reason in chat.headers["x-bridge-engine-reason"]


async def test_short_conversations_leave_the_container_once_they_are_the_habit(start):
    proxy, engines = await start(80), []
    for number in range(10):
        await (chat := proxy.chat()).say(f"Hi, {number}.")
        engines.append(chat.headers["x-bridge-engine"])
    assert engines[0] == "container" and engines[-1] == "local" and engines == sorted(engines)


async def test_a_conversation_that_opens_with_a_text_document_gets_scripts_that_can_read_it(start):
    source = {"type": "text", "media_type": "text/plain", "data": "region,total\nnorth,1\n"}
    chat = (await start(80)).chat()
    await chat.say([{"type": "document", "source": source}, {"type": "text", "text": "Total it."}])
    assert chat.headers["x-bridge-engine"] == "local"


async def test_a_later_text_document_moves_the_conversation_out_of_the_container_once(rig, start):
    script = code("print(open('/inputs/a.csv').read()[::-1])")
    rig.play(Say("Hi."), Say("Seen."), script, Say("Ok."), Say("Bye."))
    chat, ask, seen = (await start(80)).chat(), {"type": "text", "text": "Look."}, []
    for message in ("Hi.", [IMAGE, ask], [document("a.csv", "id,amount"), ask], "Bye."):
        await chat.say(message)
        seen.append((chat.headers["x-bridge-engine"], chat.headers["x-bridge-history"]))
    assert seen[1:] == [("container", "restored"), ("local", "rebuilt"), ("local", "restored")]
    assert "tnuoma,di" in rig.context


async def test_often_used_tools_are_loaded_for_that_caller_alone_and_the_prefix_holds(rig, start):
    proxy, prefixes = await start(80), []
    for n in range(8):
        await use(rig, proxy, "s__tool_1", f"s__tool_{10 + n}")
        prefixes.append(loaded(rig))
    assert len(set(prefixes)) == 2 and '"s__tool_1"' in prefixes[-1] and "s__tool_12" not in prefixes[-1]
    await proxy.chat(extra_headers={"x-api-key": "another-key"}).say("Hi.")
    assert loaded(rig) == prefixes[0] and "s__tool_1" not in rig.context

    denied = await start(80, rules=[{"effect": "deny", "tools": ["s__tool_1"]}])
    await denied.chat().say("Hi.")
    assert "s__tool_1" not in rig.context


async def test_a_search_also_loads_the_tools_that_go_with_its_result(rig, start):
    proxy = await start(80)
    for n in list(range(10)) * 3:
        await use(rig, proxy, f"s__tool_{n}", f"s__tool_{50 + n}")
    await use(rig, proxy, "s__tool_3")
    assert "s__tool_53" in rig.api.contexts[-1].tools and "s__tool_54" not in rig.api.contexts[-1].tools


async def test_under_auto_the_model_may_call_directly_until_code_proves_the_usual_caller(rig, start):
    proxy = await start(80)
    for _ in range(4):
        rig.play(find("s__tool_1"), code("print(len(await s__tool_1({})))"))
        await proxy.chat().say("Go.")
    first, last = (rig.api.contexts[n].tools["s__tool_1"] for n in (1, -1))
    assert first["allowed_callers"] == ["direct", CODE] and last["allowed_callers"] == [CODE]


async def test_hidden_rounds_are_cached_when_the_client_uses_every_marker(rig, start):
    marked = [
        {"type": "text", "text": f"Part {n}.", "cache_control": {"type": "ephemeral"}} for n in range(4)
    ]
    rig.play(*(Call("s__tool_1", {"text": f"{n} " * 3000}) for n in range(6)), Say("Done."))
    await (await start(4)).chat(system=marked[:3]).say(marked[3:])
    assert turns(rig.api)[-1].usage["input_tokens"] == 0
