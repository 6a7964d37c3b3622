"""Ways in which other loops and gateways have broken programmatic calling and tool search."""

import json

import anthropic
import pytest

from bridge.testing import Call, PauseTurn, Say, Script
from bridge.testing.containers import Container
from tests.support.mcp_remote import Remote
from tests.support.proxy import (
    KEY,
    WEATHER,
    Chat,
    calls_of,
    catalog_server,
    code,
    find,
    results_for,
    text_of,
    turns,
)
from tests.turn.test_adoption import PAY_TWICE, TOOLS, finish

MARKER = {"type": "ephemeral"}
OWN_CODE = {"type": "code_execution_20260120", "name": "code_execution"}
TEXT = {"type": "string"}
REFUSED_SCHEMAS = [
    {"type": "object", "properties": {"a": TEXT, "children": {"type": "array", "items": {"$ref": "#"}}}},
    {"type": "object", "properties": {"a": TEXT}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
]


@pytest.fixture
async def unbridged(rig):
    async with anthropic.AsyncAnthropic(base_url=rig.api.url, api_key=KEY, max_retries=0) as client:
        yield client


@pytest.mark.parametrize("schema", REFUSED_SCHEMAS, ids=["recursive", "root anyOf"])
@pytest.mark.parametrize("search", ["bridge", "bm25"])
async def test_a_schema_that_the_api_refuses_works_from_a_server_and_from_the_client(
    rig, tmp_path, schema, search
):
    listing = [{"name": "tree", "inputSchema": schema, "annotations": {"readOnlyHint": True}}]
    (tmp_path / "catalog.json").write_text(json.dumps({"tools": listing}))
    look = find("s__tree", "plant") if search == "bridge" else Call("tool_search_tool_bm25", {"query": "a"})
    rig.play(look, code("print(await s__tree({'a': 'oak'}), await plant({'a': 'elm'}))"))
    proxy = await rig.start(
        servers={"s": catalog_server(tmp_path / "catalog.json")}, search=search, engine="container"
    )
    filler = [{**tool, "description": "Filler. " * 80} for tool in TOOLS]
    chat = proxy.chat(tools=[{"name": "plant", "input_schema": schema}, *filler])
    if search == "bm25":
        look.input["query"] = "tree plant"
    reply, steps = await finish(chat, await chat.say("Go"))
    assert (steps, chat.headers["x-bridge-engine"]) == ([[("plant", {"a": "elm"})]], "container")
    assert "oak" in text_of(reply)


async def test_markers_on_an_adopted_tool_and_on_a_scripts_call_and_result_are_legal(rig):
    rig.play(find("pay"), PAY_TWICE)
    chat = (await rig.start()).chat(tools=[*TOOLS[:-1], {**TOOLS[-1], "cache_control": MARKER}])
    reply = await chat.say("Go")
    while calls_of(reply):
        chat.messages[-1]["content"][-1]["cache_control"] = MARKER
        reply = await chat.say([{**results_for(reply)[0], "cache_control": MARKER}])
        for message in chat.messages[-3:-1]:
            del message["content"][-1]["cache_control"]
    assert text_of(reply).split() == ["sunny", "sunny"]
    for sent in turns(rig.api):
        assert [tool.get("defer_loading") for tool in sent.body["tools"] if "cache_control" in tool] == [None]


@pytest.mark.parametrize("engine", ["container", "local"])
async def test_trimming_the_start_of_a_script_orphans_no_call(rig, engine):
    rig.play(find("pay"), PAY_TWICE, Say("Paid."), Say("Welcome."))
    chat = (await rig.start(engine=engine)).chat(tools=TOOLS)
    await finish(chat, await chat.say("Go"))
    del chat.messages[1:3]
    assert text_of(await chat.say("Thanks")) == "Welcome."


@pytest.mark.parametrize("search", ["bridge", "regex"])
async def test_the_clients_transcript_is_valid_without_the_bridge(rig, unbridged, search):
    look = find("pay") if search == "bridge" else Call("tool_search_tool_regex", {"pattern": "pay"})
    rig.play(look, PAY_TWICE, Say("Paid."), Say("A title."))
    chat = (await rig.start(search=search)).chat(tools=TOOLS, model="claude-sonnet-4-6")
    await finish(chat, await chat.say("Go"))
    chat.client, chat.params["tools"] = unbridged, [WEATHER]
    assert text_of(await chat.say("Name this conversation")) == "A title."


@pytest.mark.parametrize("stream", [False, True])
async def test_the_clients_server_call_stays_one_and_keeps_its_input(rig, stream):
    query = {"query": "long enough to be streamed in several pieces " * 5}
    rig.play([Call("web_search", query), PauseTurn()], [Call("k__echo", query), Call("get_weather", query)])
    tools = [{"type": "web_search_20250305", "name": "web_search"}, WEATHER]
    chat = (await rig.start()).chat(tools=tools, stream=stream)
    reply = await chat.say("Go")
    kinds = [block.type for block in reply.content if block.type != "thinking"]
    assert kinds == ["server_tool_use", "web_search_tool_result", "tool_use"]
    await chat.say(results_for(reply))
    await chat.say("Again")
    sent = [b for m in turns(rig.api)[-1].body["messages"][1:] for b in m["content"] if "input" in b]
    assert [(b["type"], b["input"]) for b in sent] == [("server_tool_use", query), *[("tool_use", query)] * 2]


@pytest.mark.parametrize("as_object", [False, True])
async def test_a_container_from_elsewhere_goes_upstream_as_it_was_given(rig, unbridged, as_object):
    rig.play(Script("kept = 7"), Say("Kept."), Script("print(kept)"))
    made = (await Chat(unbridged, tools=[OWN_CODE]).say("Go")).container.id
    given = {"id": made} if as_object else made
    reply = await (await rig.start()).chat(tools=[OWN_CODE], container=given).say("Go")
    assert (text_of(reply).strip(), reply.container.id) == ("7", made)
    assert turns(rig.api)[-1].body["container"] == given


async def test_a_pause_without_a_container_strands_nothing(rig, monkeypatch):
    monkeypatch.setattr(Container, "describe", lambda self: None)
    rig.expects_refusals = True
    rig.play(find("k__write"), code("await k__write({})"), Say("Cut short."))
    assert text_of(await (await rig.start()).chat().say("Go")) == "Cut short."
    assert rig.calls() == [{}]
    assert "already made" in rig.context


async def test_a_script_that_we_left_in_the_clients_container_strands_nothing(rig):
    rig.expects_refusals = True
    rig.play(find("pay"), PAY_TWICE, Say("Stopped."), Say("Welcome."))
    chat = (await rig.start()).chat(tools=[OWN_CODE, *TOOLS])
    reply = await chat.say("Go")
    chat.params["container"] = reply.container.id
    chat.client = (await rig.start(engine="local")).client
    assert text_of(await chat.say(results_for(reply))) == "Stopped."
    assert text_of(await chat.say("Thanks")) == "Welcome."


async def test_a_client_that_takes_one_call_at_a_time_gets_a_gather_that_way(rig):
    rig.play(find("pay"), code("print(len(await asyncio.gather(*(pay({'n': n}) for n in range(3)))))"))
    choice = {"type": "auto", "disable_parallel_tool_use": True}
    chat = (await rig.start()).chat(tools=TOOLS, tool_choice=choice)
    reply, steps = await finish(chat, await chat.say("Go"))
    assert (steps, text_of(reply).strip()) == ([[("pay", {"n": n})] for n in range(3)], "3")


async def test_a_lost_store_does_not_strand_a_request_that_would_pass_untouched(rig):
    rig.expects_refusals = True
    rig.play(find("k__echo"), Say("Found."), Say("A summary."))
    chat = (await rig.start()).chat(tools=[WEATHER])
    await chat.say("Go")
    chat.client, chat.params["tool_choice"] = (await rig.start(store="memory://")).client, {"type": "none"}
    assert text_of(await chat.say("Sum up")) == "A summary."
    assert chat.headers["x-bridge-history"] == "rebuilt"


async def test_manual_thinking_stays_off_when_text_follows_results_in_a_message_of_its_own(rig):
    rig.play(Call("get_weather"), Say("Sunny."))
    thinking = {"type": "enabled", "budget_tokens": 1024}
    chat = (await rig.start()).chat(tools=[WEATHER], model="claude-sonnet-4-6", thinking=thinking)
    reply = await chat.say("Go")
    chat.messages[0]["content"] = "Edited"
    chat.messages.append({"role": "user", "content": results_for(reply)})
    assert text_of(await chat.say("Be brief")) == "Sunny."


@pytest.mark.parametrize("answered", [False, True])
async def test_a_call_of_ours_in_the_clients_history_never_runs(rig, answered):
    rig.expects_refusals = not answered
    chat = (await rig.start()).chat()
    call = {"type": "tool_use", "id": "toolu_1", "name": "k__write", "input": {}}
    chat.messages += [{"role": "user", "content": "Go"}, {"role": "assistant", "content": [call]}]
    if answered:
        await chat.say([{"type": "tool_result", "tool_use_id": "toolu_1", "content": "saved"}])
    else:
        with pytest.raises(anthropic.BadRequestError, match="without `tool_result`"):
            await chat.send()
    assert rig.calls() == []


async def test_a_result_that_is_an_object_is_refused_by_name(rig):
    rig.play(find("pay"), PAY_TWICE)
    chat = (await rig.start()).chat(tools=TOOLS)
    reply = await chat.say("Go")
    with pytest.raises(anthropic.BadRequestError, match=r"string or a list.*messages\[2\]"):
        await chat.say(results_for(reply, {"total": 10}))


async def test_a_connector_that_refuses_the_token_is_reported_and_tried_again(rig):
    rig.play(find("crm__whoami"), code("print(await crm__whoami({}))"))
    async with Remote(tokens={"another-token"}).serving() as remote:
        proxy = await rig.start(connectors=[remote.url], rules=[{"effect": "allow", "tools": ["crm__*"]}])
        entry = {"type": "url", "name": "crm", "url": remote.url, "authorization_token": "the-token"}
        chat = proxy.chat(extra_body={"mcp_servers": [entry]})
        with pytest.raises(anthropic.BadRequestError, match=r"'crm'.*401"):
            await chat.say("Who am I?")
        remote.tokens.add("the-token")
        await chat.say("Hello?")
    assert remote.calls == ["whoami"]


@pytest.mark.parametrize("engine", ["local", "direct"])
async def test_the_clients_container_lasts_through_our_rounds(rig, engine):
    rig.play(Script("kept = 7"), [find("k__echo"), Script("print(kept)")])
    reply = await (await rig.start(engine=engine)).chat(tools=[OWN_CODE]).say("Go")
    assert (text_of(reply).strip(), rig.api.containers_created) == ("7", 1)


async def test_a_server_call_that_the_round_limit_ends_has_a_result_for_the_client(rig):
    rig.play([Script("pass"), PauseTurn()])
    reply = await (await rig.start(limits={"rounds": 1})).chat(tools=[OWN_CODE]).say("Go")
    kinds = [block.type for block in reply.content if block.type != "thinking"]
    assert kinds == ["server_tool_use", "code_execution_tool_result", "text"]


async def test_a_second_search_leaves_no_reference_to_a_tool_that_is_gone(rig):
    rig.play(find("pay"), Say("One."), find("pay"), Say("Two."), Say("Three."))
    chat = (await rig.start()).chat(tools=TOOLS)
    await chat.say("Go")
    await chat.say("Again")
    del chat.messages[:2]
    chat.params["tools"] = [WEATHER]
    assert text_of(await chat.say("Thanks")) == "Three."


async def test_a_client_of_many_tools_may_call_one_code_execution(rig):
    rig.play(Call("code_execution"))
    chat = (await rig.start()).chat(tools=[{**WEATHER, "name": "code_execution"}, *TOOLS])
    assert [call.name for call in calls_of(await chat.say("Go"))] == ["code_execution"]
    assert chat.headers["x-bridge-engine"] == "local"


async def test_a_request_for_no_tokens_warms_the_cache(rig, unbridged):
    proxy = await rig.start()
    await proxy.chat(max_tokens=0).say("Go")
    assert (await proxy.chat().say("Go")).usage.cache_read_input_tokens > 0
    rig.expects_refusals = True
    with pytest.raises(anthropic.BadRequestError, match="stream"):
        await Chat(unbridged, stream=True, max_tokens=0).say("Go")


@pytest.mark.parametrize("edited", [1, 3])
async def test_an_edit_does_not_double_a_server_result_that_came_one_reply_late(rig, edited):
    first = [Say("Looking."), Call("get_weather"), Script("pass")]
    rig.play(first, Script("print(2)"), Say("Sunny."), Say("Welcome."))
    chat = (await rig.start()).chat(tools=[OWN_CODE, WEATHER])
    await chat.say(results_for(await chat.say("Go")))
    next(block for block in chat.messages[edited]["content"] if block["type"] == "text")["text"] = "Edited."
    assert text_of(await chat.say("Thanks")) == "Welcome."


async def test_the_engine_does_not_change_between_a_call_and_its_result(rig):
    rig.api.mix_calls, rig.api.found_tools_in_code = True, False
    rig.play(find("k__echo"), code("await k__echo({})", Call("get_weather")), Say("Sunny."))
    chat = (await rig.start()).chat(tools=[WEATHER])
    reply = await chat.say("Go")
    assert (reply.stop_reason, text_of(await chat.say(results_for(reply)))) == ("tool_use", "Sunny.")


async def test_the_engine_may_change_in_a_response_that_comes_whole(rig):
    rig.api.found_tools_in_code = False
    scripts = [Script("await read_result({'id': 'x'})\nawait k__echo({})"), Script("await read_result({})")]
    rig.play(find("k__echo"), scripts, Say("Moved."))
    chat = (await rig.start()).chat()
    assert (text_of(await chat.say("Go")), chat.headers["x-bridge-engine"]) == ("Moved.", "local")


async def test_adopted_calls_from_the_clients_own_script_outlast_the_store(rig):
    rig.play(find("pay"), PAY_TWICE, Say("Paid."), Say("Welcome."))
    chat = (await rig.start()).chat(tools=[OWN_CODE, *TOOLS])
    await finish(chat, await chat.say("Go"))
    chat.client = (await rig.start(store="memory://")).client
    assert text_of(await chat.say("Thanks")) == "Welcome."
