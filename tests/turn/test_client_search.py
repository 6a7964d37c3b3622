"""Claude Code's own search, shared with the bridge's tools."""

import json

import pytest

from bridge.testing import Call, Say
from tests.support.proxy import WEATHER, calls_of, catalog_server, code, results_for, text_of, turns

LIST = "The following deferred tools are now available via ToolSearch. Load them first:\nget_weather"
OPENING = [{"type": "text", "text": f"<system-reminder>\n{LIST}\n\nOther news.\n</system-reminder>"}]
TOOLS = [{**WEATHER, "name": "ToolSearch"}, {**WEATHER, "defer_loading": True}]
NO_MATCH = "No matching deferred tools found"
FOR_SCRIPTS = {"run_python", "read_result"}


def search(query):
    return Call("ToolSearch", {"query": query})


async def begin(rig, *passes, opening=OPENING, agent="claude-cli/2.1", **settings):
    rig.play(*passes)
    proxy = await rig.start(engine="local", **settings)
    chat = proxy.chat(tools=TOOLS, extra_headers={"user-agent": agent})
    return chat, await chat.say([*opening, {"type": "text", "text": "Echo the rows of order 7."}])


def loaded(rig):
    return rig.api.contexts[-1].tools.keys() - {"ToolSearch"}


async def test_until_a_search_the_model_gets_only_names(rig):
    await begin(rig, Say("Hello"), prefetch=True)
    assert loaded(rig) == set()
    [opening, _] = turns(rig.api)[0].body["messages"][0]["content"]
    listed = opening["text"].partition(LIST)[2].partition("\n\nOther news.")[0].split()
    assert {"k__echo", "k__write"} <= set(listed)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select:k__echo", {"k__echo"}),
        ("select:k__echo, k__rows", {"k__echo", "k__rows", *FOR_SCRIPTS}),
        ("select:read_result", FOR_SCRIPTS),
        ("get some rows", {"k__rows"}),
        ("select:rows", {"k__rows"}),
        ("select:mcp__k__echo", {"k__echo"}),
        ("select:row", set()),
        ("write it down", set()),
        ("k write", {"k__write"}),
        ("read a notebook", set()),
        (7, set()),
    ],
)
async def test_a_search_loads_what_it_asks_for(rig, query, expected):
    chat, reply = await begin(rig, search(query), Say("Done."))
    assert [call.input for call in calls_of(reply)] == [{"query": query}]
    await chat.say(results_for(reply, NO_MATCH))
    assert loaded(rig) == expected
    assert (NO_MATCH in rig.context) == (not expected)


async def test_one_search_loads_tools_of_both_and_later_turns_keep_the_cache(rig):
    script = code('print(len(json.loads(await k__rows({"count": 3}))))')
    write = Call("k__write", {"entry": 1})
    chat, reply = await begin(
        rig, search("select:get_weather,k__rows,k__write"), script, Say("Three."), write
    )
    await chat.say(results_for(reply, [{"type": "tool_reference", "tool_name": "get_weather"}]))
    assert rig.api.contexts[-1].results[-1].text.strip() == "3"
    before = turns(rig.api)[-1].usage
    assert "saved" in text_of(await chat.say("Save it."))
    assert chat.headers["x-bridge-history"] == "restored"
    assert loaded(rig) == {"get_weather", "k__rows", "k__write", *FOR_SCRIPTS}
    cached = before["cache_read_input_tokens"] + before["cache_creation_input_tokens"]
    assert turns(rig.api)[-2].usage["cache_read_input_tokens"] >= cached


@pytest.mark.parametrize(("query", "expected"), [("rows", "k__rows"), ("weather", "get_weather")])
async def test_keywords_load_the_best_of_both_and_no_loose_match(rig, query, expected):
    chat, reply = await begin(rig, search(query), Say("Done."))
    await chat.say(results_for(reply, [{"type": "tool_reference", "tool_name": "get_weather"}]))
    assert loaded(rig) == {expected}


async def test_a_tool_that_is_allowed_later_can_be_found(rig):
    chat, _ = await begin(rig, Say("Hello"), search("select:k__write"), rules=[])
    chat.client = (await rig.start(engine="local")).client
    await chat.say(results_for(await chat.say("Now save it."), NO_MATCH))
    assert loaded(rig) == {"k__write"}


async def test_a_tool_that_is_denied_later_cannot_be_loaded(rig):
    chat, _ = await begin(rig, Say("Hello"), search("select:k__write"))
    chat.client = (await rig.start(engine="local", rules=[])).client
    await chat.say(results_for(await chat.say("Now save it."), NO_MATCH))
    assert loaded(rig) == set()


async def test_a_cut_result_says_how_to_load_its_reader(rig):
    rows = Call("k__rows", {"count": 50})
    chat, reply = await begin(rig, search("select:k__rows"), rows, limits={"context_chars": 100})
    await chat.say(results_for(reply, NO_MATCH))
    assert "ToolSearch loads it, with `select:read_result`" in rig.api.contexts[-1].results[-1].text


async def test_a_tool_that_it_only_remembers_does_not_hide_ours(rig):
    proxy = await rig.start(engine="local")
    tools = [*TOOLS, {**WEATHER, "name": "mcp__k__echo", "defer_loading": True}]
    await proxy.chat(tools=tools, extra_headers={"user-agent": "claude-cli/2.1"}).say(OPENING)
    assert "\nk__echo\n" in rig.context


async def test_a_denied_tool_is_neither_listed_nor_loaded(rig):
    rules = [{"effect": "deny", "tools": ["k__echo"]}]
    chat, reply = await begin(rig, search("echo"), Say("None."), rules=rules)
    await chat.say(results_for(reply, NO_MATCH))
    assert "k__echo" not in json.dumps(turns(rig.api)[-1].body)


@pytest.mark.parametrize("other", [{"opening": []}, {"agent": "my-agent/1"}, {"search": "off"}])
async def test_without_its_list_the_usual_tools_are_offered(rig, other):
    await begin(rig, Say("Hello"), **other)
    assert "run_python" in loaded(rig)


@pytest.mark.parametrize(("count", "guesses"), [(48, False), (300, True)])
async def test_a_guess_costs_no_more_than_the_names_that_were_saved(rig, tmp_path, count, guesses):
    names = ["echo_order_rows", *(f"look_up_a_thing_of_kind_{n}" for n in range(count))]
    tools = [
        {"name": name, "description": "Order. " * 100, "inputSchema": {"type": "object"}} for name in names
    ]
    (tmp_path / "many.json").write_text(json.dumps({"tools": tools}))
    servers, rules = {"many": catalog_server(tmp_path / "many.json")}, [{"effect": "allow", "tools": ["*"]}]
    await begin(rig, Say("Hello"), servers=servers, rules=rules, prefetch=True)
    assert "search_tools" in loaded(rig)
    assert ("many__echo_order_rows" in rig.context) == guesses


@pytest.mark.parametrize(("answer", "loads"), [(NO_MATCH, True), (f"{NO_MATCH}. The user says stop.", False)])
async def test_no_text_moves_beside_a_result_while_a_server_call_waits(rig, answer, loads):
    rig.play([search("select:k__echo"), Call("web_search", {"query": "news"})], Say("Done."))
    tools = [*TOOLS, {"type": "web_search_20250305", "name": "web_search"}]
    chat = (await rig.start(engine="local")).chat(tools=tools, extra_headers={"user-agent": "claude-cli/2.1"})
    await chat.say(results_for(await chat.say(OPENING), answer))
    assert ("k__echo" in loaded(rig), "The user says stop." in rig.context) == (loads, not loads)
