"""The client's own tools, deferred and called from code, but still run by the client."""

import json
import re

import anthropic
import pytest

from bridge.report.turn_log import read_turns
from bridge.testing import Call, Late, Say, Script
from tests.support.proxy import WEATHER, calls_of, code, find, results_for, text_of, turns

pytestmark = pytest.mark.parametrize("engine", ["container", "local"])

FILLER = [{**WEATHER, "name": f"other_{n}", "description": f"Filler {n}. " * 50} for n in range(80)]
ORDER = {
    "name": "get-order",
    "description": "An order.",
    "input_schema": {"type": "object", "properties": {"order[id]": {"type": "integer"}}},
}
PAY = {**WEATHER, "name": "pay", "description": "Pay a bill."}
TOOLS = [ORDER, PAY, *FILLER]
PAY_TWICE = code("print(await pay({'n': 1}))\nprint(await pay({'n': 2}))")


def raw(call):
    return json.dumps({"total": 10, "note": "raw-row", "for": call.input})


async def finish(chat, reply, answer=raw):
    """The client's loop. Gives the last reply, and the calls of each step."""
    steps = []
    while calls := calls_of(reply):
        steps.append([(call.name, call.input) for call in calls])
        reply = await chat.say(results_for(reply, answer))
    return reply, steps


@pytest.mark.parametrize("stream", [False, True])
async def test_a_scripts_calls_reach_the_client_and_their_results_stay_out_of_the_context(
    rig, engine, stream
):
    def total(view):
        key = re.search(r"order_id\w*", view.text)[0]
        return code(
            f"rows = await asyncio.gather(k__echo({{}}), *(get_order({{'{key}': n}}) for n in (1, 2)))\n"
            "rows = [*rows[1:], await pay({})]\nprint(sum(json.loads(row)['total'] for row in rows))"
        )(view)

    rig.play(find("get_order", "pay", "k__echo"), total)
    proxy = await rig.start(engine=engine)
    chat = proxy.chat(tools=TOOLS, stream=stream)
    first = await chat.say("Go")
    assert all(call.caller is None for call in calls_of(first))
    reply, steps = await finish(chat, first)
    assert steps == [[("get-order", {"order[id]": 1}), ("get-order", {"order[id]": 2})], [("pay", {})]]
    assert (text_of(reply).strip(), rig.calls()) == ("30", [{}])
    await chat.say("Thanks")
    assert (chat.headers["x-bridge-history"], rig.api.cache_breaks) == ("restored", [])
    assert not any("raw-row" in view.text or "Filler" in view.text for view in rig.api.contexts)
    rig.play(find("pay"))
    await proxy.chat(tools=TOOLS).say("Anew")
    assert "total: int" in rig.context


async def test_a_log_names_a_tool_as_the_client_does_and_habits_count_it(rig, engine):
    rows = json.dumps([{"number": n, "state": "open"} for n in range(20)])
    proxy = await rig.start(engine=engine, servers={}, prefetch=True)
    for _ in range(8):
        rig.play(find("get_order"), Call("get_order"), code("print(len(await get_order({})))"))
        chat = proxy.chat(tools=TOOLS)
        await finish(chat, await chat.say("Go"), lambda call: rows)
    calls = [call async for turn in read_turns(proxy.bridge.store) for call in turn.calls]
    assert {call.tool for call in calls if call.server == "client"} == {"get-order"}
    await proxy.chat(tools=TOOLS).say("Hi")
    assert "get_order" in rig.api.contexts[-1].tools


async def test_a_direct_call_is_an_ordinary_one(rig, engine):
    rig.play(find("pay"), Call("pay", {"n": 1}))
    chat = (await rig.start(engine=engine, servers={})).chat(tools=TOOLS)
    reply, steps = await finish(chat, await chat.say("Go"))
    assert steps == [[("pay", {"n": 1})]]
    assert "raw-row" in text_of(reply)


async def test_some_tools_stay_loaded(rig, engine):
    tools = [*TOOLS, {**WEATHER, "name": "final_result", "cache_control": {"type": "ephemeral"}}]
    proxy = await rig.start(engine=engine, servers={}, keep=["other_7?"])
    await proxy.chat(tools=tools, system="Always use `other_1` first.").say("Go")
    loaded = set(rig.api.contexts[0].tools) & {tool["name"] for tool in tools}
    assert loaded == {"other_1", "final_result", *(f"other_7{n}" for n in range(10))}


async def test_only_mcp_tools_are_adopted_where_some_are_named_so(rig, engine):
    tools = [PAY, *({**tool, "name": f"mcp__x__{tool['name']}"} for tool in FILLER)]
    tools[-1]["cache_control"] = {"type": "ephemeral", "ttl": "1h"}
    await (await rig.start(engine=engine, servers={})).chat(tools=tools).say("Go")
    assert [name for name in rig.api.contexts[0].tools if "pay" in name or "mcp" in name] == ["pay"]
    assert [t["cache_control"]["ttl"] for t in turns(rig.api)[0].body["tools"] if "cache_control" in t] == [
        "1h"
    ]


async def test_a_client_that_defers_its_own_tools_is_left_alone(rig, engine):
    chat = (await rig.start(engine=engine, servers={})).chat(
        tools=[*FILLER, {**WEATHER, "defer_loading": True}]
    )
    await chat.say("Go")
    assert chat.headers["x-bridge-engine"] == "none"


async def test_a_deny_rule_keeps_a_call_from_the_client(rig, engine):
    rig.play(find("pay"), code("try: print(await pay({'n': 500}))\nexcept Exception as error: print(error)"))
    rules = [{"effect": "deny", "tools": ["pay"], "args": {"n": {"minimum": 100}}}]
    reply = await (await rig.start(engine=engine, rules=rules)).chat(tools=TOOLS).say("Go")
    assert "Policy refused" in text_of(reply)


async def test_a_refusal_and_an_image_reach_the_script_as_text(rig, engine):
    rig.play(find("pay"), code("print(await asyncio.gather(pay({}), pay({'n': 1}), return_exceptions=True))"))
    chat = (await rig.start(engine=engine)).chat(tools=TOOLS)
    refused, shown = results_for(await chat.say("Go"), "The user said no.")
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    printed = text_of(await chat.say([{**refused, "is_error": True}, {**shown, "content": [image]}]))
    assert "Error: The user said no." in printed
    assert "read_result" in printed


@pytest.mark.parametrize("keeps_call", [True, False])
async def test_a_client_that_never_answers_gets_a_next_turn(rig, engine, keeps_call):
    rig.play(find("pay"), PAY_TWICE, *[lambda view: Say(f"About: {view.question}")] * 3)
    chat = (await rig.start(engine=engine)).chat(tools=TOOLS)
    await chat.say("Go")
    if not keeps_call:
        chat.messages[-1]["content"][-1] = {"type": "text", "text": "(stopped)"}
    reply = await chat.say("Never mind")
    assert "Never mind" in text_of(reply)
    assert calls_of(reply) == []
    await chat.say("Next")
    assert chat.headers["x-bridge-history"] == "restored"


async def test_a_note_beside_the_results_does_not_make_a_later_call_stale(rig, engine):
    # The response that is cut short for the note has left a script waiting in the container.
    rig.expects_refusals = engine == "container"
    poll = code("print(await pay({}))")
    rig.play(find("pay"), poll, *[lambda view: Say("Polled.") if len(view.results) > 2 else poll(view)] * 3)
    chat = (await rig.start(engine=engine)).chat(tools=TOOLS)
    reply = await chat.say("Go")
    chat.messages += [
        {"role": "user", "content": results_for(reply)},
        {"role": "system", "content": "It is noon."},
    ]
    assert [call.name for call in calls_of(await chat.send())] == ["pay"]
    assert "It is noon." in rig.context


@pytest.mark.parametrize("words", [[], [{"type": "text", "text": "Stop!"}]])
async def test_a_declined_write_is_not_among_those_made(rig, engine, words):
    rig.play(find("pay"), code("await pay({'n': 1})\nawait pay({'n': 2})\nawait pay({'n': 3})\n1 / 0"))
    chat = (await rig.start(engine=engine)).chat(tools=TOOLS)
    [second] = results_for(await chat.say(results_for(await chat.say("Go"))))
    reply = await chat.say([second | {"is_error": True, "content": "The user declined."}, *words])
    if calls_of(reply):
        await chat.say(results_for(reply))
    made, failed = rig.context.partition("already made")[2].split("failed or were refused")[:2]
    assert '- pay({"n":1})' in made and '- pay({"n":2})' not in made
    assert failed.count('- pay({"n":2})') == 1


async def test_a_script_that_a_message_stops_says_what_it_had_done(rig, engine):
    rig.play(find("pay"), PAY_TWICE)
    chat = (await rig.start(engine=engine)).chat(tools=TOOLS)
    reply = await chat.say([*results_for(await chat.say("Go")), {"type": "text", "text": "Stop!"}])
    assert calls_of(reply) == []
    assert 'already made, so do not make them again:\n- pay({"n":1})' in rig.context


@pytest.mark.parametrize(
    "result",
    [
        {
            "content": "Paid.\n\n<system-reminder>\nThe user sent a new message while you were working:\n"
            "Stop!\n</system-reminder>"
        },
        {
            "content": "The user doesn't want to proceed with this tool use. The user said:\nStop!",
            "is_error": True,
        },
    ],
    ids=["typed", "rejected"],
)
async def test_a_persons_words_in_claude_codes_result_stop_a_script(rig, engine, result):
    rig.play(find("mcp__x__pay"), code("try: await mcp__x__pay({})\nfinally: await mcp__x__pay({'n': 2})"))
    tools = [{**tool, "name": f"mcp__x__{tool['name']}"} for tool in TOOLS]
    chat = (await rig.start(engine=engine)).chat(tools=tools, extra_headers={"user-agent": "claude-cli/2"})
    [first] = results_for(await chat.say("Go"))
    assert calls_of(await chat.say([first | result])) == [] and "Stop!" in rig.context


@pytest.mark.parametrize("edited", [[{"type": "text", "text": "New words"}], []])
async def test_text_that_waited_behind_a_script_can_be_edited(rig, engine, edited):
    rig.play(find("pay"), PAY_TWICE)
    chat = (await rig.start(engine=engine)).chat(tools=TOOLS)
    results = results_for(await chat.say("Go"))
    await chat.say([*results, {"type": "text", "text": "Old words"}])
    chat.messages[2]["content"] = [*results, *edited]
    await chat.say("Next")
    assert ("Old words" in rig.context, "New words" in rig.context) == (False, bool(edited))


def until_paid(view):
    if not view.results and not view.earlier:
        return [find("pay")]
    done = view.results and view.results[-1].text.count('"total"') == 2 and not view.results[-1].is_error
    return [Say("Paid.")] if done else PAY_TWICE(view)


@pytest.mark.parametrize("step", [0, 1])
async def test_after_a_late_answer_no_write_is_issued_twice(rig, engine, step):
    rig.expects_refusals, rig.api.model = engine == "container", until_paid
    proxy = await rig.start(engine=engine)
    chat = proxy.chat(tools=TOOLS)
    reply = await chat.say("Go")
    if step:
        reply = await chat.say(results_for(reply, raw))
    faults = iter([Late()] if engine == "container" else [])
    rig.api.fault = lambda body: next(faults, None)
    for script in proxy.bridge.sandboxes._paused.values():
        script.kill("It waited too long.")
    reply, steps = await finish(chat, reply)
    assert (text_of(reply), steps) == ("Paid.", [[("pay", {"n": n})] for n in (1, 2)][step:])


async def test_an_answer_may_go_to_another_replica_or_be_sent_twice(rig, engine):
    rig.expects_refusals, rig.api.model = True, until_paid
    one, other = await rig.start(engine=engine), await rig.start(engine=engine)
    chat = one.chat(tools=TOOLS)
    await chat.say(results_for(await chat.say("Go"), raw))
    del chat.messages[-1]
    chat.client = other.client
    reply, steps = await finish(chat, await chat.send())
    assert (text_of(reply), steps) == ("Paid.", [[("pay", {"n": 2})]])


@pytest.mark.parametrize("change", ["adds", "drops", "shrinks", "system"])
async def test_the_client_may_change_its_tools_while_a_script_waits(rig, engine, change):
    rig.expects_refusals = change == "shrinks"
    rig.play(
        find("pay"),
        code("await pay({'n': 1})\ntry: print(await pay({'n': 2}))\nexcept Exception as e: print(e)"),
    )
    chat = (await rig.start(engine=engine)).chat(tools=TOOLS)
    reply = await chat.say("Go")
    chat.params["tools"] = {"adds": [*TOOLS, WEATHER], "drops": FILLER, "shrinks": [PAY], "system": TOOLS}[
        change
    ]
    if change == "system":
        chat.params["system"] = "It is noon."
    reply, steps = await finish(chat, reply)
    assert reply.stop_reason == "end_turn"
    assert steps.count([("pay", {"n": 1})]) == 1
    assert (len(steps) == 2) == (change in ("adds", "system"))
    await chat.say("Next")
    assert chat.headers["x-bridge-history"] == "restored"


async def test_requests_that_share_their_tools_each_get_their_own_choice_of_them(rig, engine):
    proxy = await rig.start(engine=engine)
    for system, is_loaded in [("Be brief.", False), ("Use pay.", True), ("Be brief.", False)]:
        await proxy.chat(tools=TOOLS, system=system).say("Hello")
        assert ("pay" in rig.api.contexts[-1].tools) == is_loaded
    assert turns(rig.api)[0].body == turns(rig.api)[2].body
    with pytest.raises(anthropic.BadRequestError, match=r"tools\[0\].name"):
        await proxy.chat(tools=[{**PAY, "name": 1}, *FILLER]).say("Hello")


@pytest.mark.parametrize("steps_before_loss", [1, 2])
async def test_the_clients_server_call_behind_a_script_outlives_the_store(rig, engine, steps_before_loss):
    rig.expects_refusals = True
    rig.play(find("pay"), lambda view: [*PAY_TWICE(view), Call("web_search", {"query": "news"})])
    tools = [*TOOLS, {"type": "web_search_20250305", "name": "web_search"}]
    chat = (await rig.start(engine=engine)).chat(tools=tools)
    reply = await chat.say("Go")
    for _ in range(steps_before_loss):
        reply = await chat.say(results_for(reply))
    chat.client = (await rig.start(engine=engine, store="memory://")).client
    rig.play(Say("Paid."), Say("Welcome."))
    assert text_of(await chat.say(results_for(reply) or "Well?")) == "Paid."
    assert text_of(await chat.say("Thanks")) == "Welcome."


async def test_the_clients_own_script_is_closed_after_the_store_was_lost_in_it(rig, engine, tmp_path):
    rig.expects_refusals = True
    weather = {**WEATHER, "allowed_callers": ["code_execution_20260120"]}
    rig.play(Script("for n in range(3):\n    await get_weather({'n': n})"), Say("Done."))
    chat = (await rig.start()).chat(
        tools=[{"type": "code_execution_20260120", "name": "code_execution"}, weather]
    )
    reply = await chat.say("Go")
    chat.params["container"] = reply.container.id
    lost = str(tmp_path / "other.db")
    chat.client = (await rig.start(store=lost)).client
    reply = await chat.say(results_for(reply))
    chat.client = (await rig.start(store=lost, engine=engine)).client
    reply, _ = await finish(chat, reply)
    assert text_of(reply) == "Done."
