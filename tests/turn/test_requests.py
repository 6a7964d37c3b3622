"""What goes upstream for the requests that clients really send, and which engine they get."""

import anthropic
import httpx2
import pytest

from bridge.testing import Call, Say, Script
from tests.support.proxy import KEY, WEATHER, calls_of, code, find, results_for, text_of, turns

MARKER = {"type": "ephemeral"}
HEADERS = {"x-api-key": KEY, "anthropic-version": "2023-06-01", "content-type": "application/json"}
ECHO = (find("k__echo"), code("print(await k__echo({'count': 5}))"))
OWN_CODE = {"type": "code_execution_20260120", "name": "code_execution"}


def names(request):
    return [tool["name"] for tool in request.body["tools"]]


async def test_the_clients_fields_tools_and_markers_stay_as_they_were(rig):
    own_search = {**WEATHER, "name": "ToolSearch", "cache_control": MARKER, "future_field": 1}
    tools = [WEATHER, own_search, {**WEATHER, "name": "later", "defer_loading": True}]
    system = [{"type": "text", "text": "Be brief.", "cache_control": MARKER}]
    rig.play(*ECHO)
    proxy = await rig.start()
    extra = {"future": {"big": 2**70}, "resumption": {"type": "x"}}
    headers = {"anthropic-beta": "some-beta", "x-bridge-user": "u"}
    await proxy.chat(tools=tools, system=system, extra_body=extra, extra_headers=headers).say("Go")
    for sent in turns(rig.api):
        assert (sent.body["tools"][:3], sent.body["system"]) == (tools, system)
        assert (sent.body["future"], "resumption" in sent.body) == ({"big": 2**70}, False)
        assert sent.headers["anthropic-beta"] == "some-beta"
        assert not any(name.startswith("x-bridge") for name in sent.headers)


@pytest.mark.parametrize("ttl", ["5m", "1h"])
@pytest.mark.parametrize("top_level", [False, True])
@pytest.mark.parametrize("used", [0, 1, 3])
async def test_our_markers_fit_beside_any_of_the_clients(rig, used, top_level, ttl):
    marker = {**MARKER, "ttl": ttl}
    rig.play(*ECHO)
    proxy = await rig.start()
    chat = proxy.chat(**({"cache_control": marker} if top_level else {}))
    blocks = [{"type": "text", "text": "Go", "cache_control": marker}] * used
    assert "5" in text_of(await chat.say([*blocks, {"type": "text", "text": "on"}]))
    assert turns(rig.api)[-1].usage["cache_read_input_tokens"] > 0


@pytest.mark.parametrize(
    ("settings", "extra"),
    [
        ({"servers": {}}, '"tools": [{"name": "a",  "input_schema": {"type": "object"}}]'),
        ({"attach": "with-tools"}, '"tools": []'),
        ({}, '"tool_choice": {"type": "none"}'),
        (
            {},
            '"tools": [{"name": "a", "input_schema": {"type": "object"}}],'
            '"tool_choice": {"type": "tool", "name": "a"}',
        ),
    ],
)
async def test_a_request_with_nothing_to_add_goes_byte_for_byte(rig, settings, extra):
    rig.play(lambda view: Call("a") if view.tool_choice["type"] == "tool" else Say("Hi."))
    proxy = await rig.start(**settings)
    messages = '"messages":[{"role":"user","content":"h\\u0069"}]'
    body = f'{{ "model":"claude-opus-5","max_tokens":9, {extra},{messages}}}'
    async with httpx2.AsyncClient() as http:
        response = await http.post(f"{proxy.url}/v1/messages?beta=true", content=body, headers=HEADERS)
    assert (response.status_code, response.headers["x-bridge-engine"]) == (200, "none")
    assert [(request.raw, request.query) for request in rig.api.requests] == [(body.encode(), "beta=true")]


async def test_tool_choice_none_keeps_the_hidden_rounds_of_a_bridged_conversation(rig):
    rig.play(*ECHO)
    proxy = await rig.start()
    chat = proxy.chat()
    await chat.say("Go")
    chat.params["tool_choice"] = {"type": "none"}
    await chat.say("Sum up")
    assert "k__echo" in rig.context


@pytest.mark.parametrize("engine", ["container", "local", "direct"])
async def test_a_tool_of_ours_can_be_forced(rig, engine):
    rig.play(Call("k__echo", {"count": 3}))
    proxy = await rig.start(engine=engine)
    chat = proxy.chat(model="claude-opus-5", tool_choice={"type": "tool", "name": "k__echo"})
    assert text_of(await chat.say("Go")) == '{"count": 3}'


async def test_thread_is_refused_with_the_code_that_the_sdk_falls_back_on(rig):
    proxy = await rig.start()
    with pytest.raises(anthropic.BadRequestError) as caught:
        await proxy.chat(extra_body={"thread": {"type": "create"}}).say("Go")
    assert caught.value.body["error"]["details"] == {"error_code": "thread_unsupported_request"}


@pytest.mark.parametrize("engine", ["container", "local"])
async def test_our_names_give_way_to_the_clients(rig, engine):
    tools = [
        {**WEATHER, "name": name}
        for name in ("search_tools", "read_result", "run_python", "k__echo", "mcp__k__rows")
    ]
    rig.play(Call("bridge_search_tools", {"query": "k__echo k__rows k__fail"}), Call("search_tools"))
    proxy = await rig.start(engine=engine)
    assert [call.name for call in calls_of(await proxy.chat(tools=tools).say("Go"))] == ["search_tools"]
    found = rig.api.contexts[-1].results[0].text
    assert "k__fail" in found
    assert "Not among the tools that a search can find: k__echo, k__rows" in rig.context
    assert "k__rows" not in found.replace("k__echo, k__rows", "")


async def test_the_clients_own_code_execution_and_container_are_shared(rig):
    theirs = {**WEATHER, "allowed_callers": ["code_execution_20260120"]}
    rig.play(
        find("k__echo"),
        Script("kept = await k__echo({})\nprint(await get_weather({}))"),
        Say("A."),
        Script("print(kept)"),
    )
    proxy = await rig.start()
    chat = proxy.chat(tools=[OWN_CODE, theirs], stream=True)
    reply = await chat.say("Go")
    assert [call.caller.type for call in calls_of(reply)] == ["code_execution_20260120"]
    assert "server_tool_use" in [block.type for block in reply.content]
    # The client forgets the container, and marks a result that must have no marker.
    finished = await chat.say([{**results_for(reply)[0], "cache_control": MARKER}])
    assert finished.content[0].content.stdout == "sunny\n"
    chat.params["container"] = reply.container.id
    assert text_of(await chat.say("Again")).strip() == "{}"
    assert names(turns(rig.api)[-1]).count("code_execution") == 1
    assert (rig.api.containers_created, chat.headers["x-bridge-history"]) == (1, "restored")


async def test_the_clients_own_search_is_shared_and_shows_it_none_of_our_tools(rig):
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    rig.play(Call(search["name"], {"pattern": "k__echo|weather"}), code("print(await k__echo({}))"))
    proxy = await rig.start()
    chat = proxy.chat(tools=[search, {**WEATHER, "defer_loading": True}])
    reply = await chat.say("Go")
    [result] = [block for block in reply.content if block.type == "tool_search_tool_result"]
    assert [reference.tool_name for reference in result.content.tool_references] == ["get_weather"]
    assert "search_tools" not in names(turns(rig.api)[-1])
    await chat.say("Again")
    assert chat.headers["x-bridge-history"] == "restored"


@pytest.mark.parametrize(
    ("settings", "params", "reason"),
    [
        ({}, {"model": "claude-haiku-4-5"}, "model"),
        ({}, {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}, "parallel"),
        ({"engine": "container"}, {"tools": [{**WEATHER, "strict": True}]}, "strict"),
        ({}, {"tools": [{**WEATHER, "name": "code_execution"}]}, "own code_execution"),
        ({"zero_data_retention": True}, {}, "retention"),
        ({}, {"extra_headers": {"authorization": "Bearer sk-ant-oat01-made-up"}}, "OAuth"),
    ],
)
async def test_scripts_run_locally_where_the_container_cannot_work(rig, settings, params, reason):
    rig.play(*ECHO)
    proxy = await rig.start(**settings)
    chat = proxy.chat(**params)
    assert "5" in text_of(await chat.say("Go"))
    assert chat.headers["x-bridge-engine"] == "local"
    assert reason in chat.headers["x-bridge-engine-reason"]


def persistent(view):
    """A model that searches until it has the tool, and runs its script until that works."""
    if view.results and '"count": 5' in view.results[-1].text:
        return [Say("Five.")]
    knows = "k__echo" in view.tools or "async def k__echo" in view.text
    return ECHO[1](view) if knows else [ECHO[0]]


@pytest.mark.parametrize("prefetch", [False, True])
@pytest.mark.parametrize(
    "switch",
    [
        {"found_tools_in_code": False},
        {"refuse_deferred_callers": 400},
        {"refuse_deferred_callers": 403},
        {"refuse_code_execution": 403},
    ],
)
async def test_auto_heals_itself_and_remembers(rig, switch, prefetch):
    rig.expects_refusals, rig.api.model = True, persistent
    vars(rig.api).update(switch)
    async with rig.open(prefetch=prefetch) as proxy:
        chat = proxy.chat(stream=True)
        assert text_of(await chat.say("Use echo to repeat the arguments")) == "Five."
        refused = len(rig.api.refusals)
        await chat.say("Again")
        assert (chat.headers["x-bridge-engine"], chat.headers["x-bridge-history"]) == ("local", "restored")
    async with rig.open() as restarted:
        same, other = restarted.chat(), restarted.chat(model="claude-opus-5", max_tokens=9)
        await same.say("Go")
        assert (same.headers["x-bridge-engine"], len(rig.api.refusals)) == ("local", refused)
        rig.play(Say("Hi."))
        rig.api.refuse_code_execution = None
        await other.say("Hi")
        assert other.headers["x-bridge-engine"] == "container"


async def test_the_clients_own_mistake_is_reported_and_changes_no_engine(rig):
    rig.expects_refusals = True
    proxy = await rig.start()
    with pytest.raises(anthropic.BadRequestError, match="unique"):
        await proxy.chat(tools=[WEATHER, WEATHER]).say("Go")
    chat = proxy.chat()
    await chat.say("Go")
    assert chat.headers["x-bridge-engine"] == "container"


@pytest.mark.parametrize(
    ("question", "params", "loads"),
    [
        ("Take a photograph with the picture tool", {}, True),
        ("Thanks, have a nice day!", {}, False),
        (
            "Take a photograph with the picture tool",
            {"model": "claude-opus-5", "thinking": {"type": "enabled", "budget_tokens": 1024}},
            False,
        ),
    ],
)
async def test_prefetch_loads_what_the_message_calls_for(rig, question, params, loads):
    proxy = await rig.start(prefetch=True)
    chat = proxy.chat(**params)
    chat.messages = [{"role": "user", "content": question}, {"role": "system", "content": "Be brief."}]
    await chat.send()
    assert ("k__picture" in rig.api.contexts[0].tools) == loads
    await chat.say("Thanks")
    assert chat.headers["x-bridge-history"] == "restored"


async def test_a_refused_prefetch_is_dropped_and_not_tried_again(rig):
    rig.expects_refusals = rig.api.refuse_written_search = True
    proxy = await rig.start(prefetch=True)
    chat = proxy.chat()
    for _ in range(2):
        await chat.say("Take a photograph with the picture tool")
    assert (len(rig.api.refusals), chat.headers["x-bridge-engine"]) == (1, "container")


async def test_a_tiny_catalog_is_offered_whole(rig):
    rig.play(ECHO[1])
    proxy = await rig.start(
        rules=[{"effect": "deny", "tools": ["k__filler*"]}], tools={"k__rows": {"direct": True}}
    )
    assert "5" in text_of(await proxy.chat().say("Go"))
    tools = {tool["name"]: tool for tool in turns(rig.api)[0].body["tools"]}
    assert "search_tools" not in tools
    assert "allowed_callers" not in tools["k__rows"]
