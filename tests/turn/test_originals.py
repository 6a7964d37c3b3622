"""A request whose `tool_choice` keeps the model from reading a cut result still gets all of it."""

import pytest

from bridge.testing import Call, Say
from tests.support.proxy import MODEL, calls_of, code, find, results_for, text_of
from tests.turn.test_old_results import UNBOUND, large, previews, read_first, three_large
from tests.turn.test_short_results import CACHED, LARGE, OLDER, TOOLS, call_and_answer, tools_sent

CANNOT_READ = "cannot be read in this reply"
FORCED = [
    ("messages", {"model": MODEL}, {"type": "none"}),
    ("messages", {"model": UNBOUND}, {"type": "none"}),
    ("messages", {"model": UNBOUND}, {"type": "tool", "name": "save"}),
    ("chat", {}, "none"),
    ("chat", {}, {"type": "function", "function": {"name": "save"}}),
    ("responses", {}, "none"),
    ("responses", {}, {"type": "function", "name": "save"}),
]
NONE = [("messages", {"type": "none"}), ("chat", "none"), ("responses", "none")]


async def force(rig, chat, choice):
    """One exchange under this choice. Gives what the model read."""
    chat.params["tool_choice"] = choice
    rig.api.model = lambda view: [Call("save") if view.tool_choice["type"] == "tool" else Say("Summed up.")]
    reply = await chat.say("Sum it up.")
    del chat.params["tool_choice"]
    if calls := calls_of(reply):
        result = {"type": "tool_result", "tool_use_id": calls[0].id, "content": "Saved."}
        chat.messages.append({"role": "user", "content": [result]})
    return rig.context


@pytest.mark.parametrize(("wire", "params", "choice"), FORCED)
async def test_that_request_has_the_original_and_later_ones_the_preview(rig, wire, params, choice):
    chat = (await rig.start(servers={})).chat(tools=TOOLS, **params, **(CACHED if wire == "messages" else {}))
    await call_and_answer(rig, chat, LARGE, Say("Seen."))
    before = rig.context
    for _ in range(2):
        assert "secret49" in await force(rig, chat, choice) and previews(rig) == 0
    rig.play(Say("Still here."))
    await chat.say("And now?")
    assert rig.context.startswith(before) and "secret49" not in rig.context
    rig.play(read_first, Say("Read."))
    await chat.say("Read it.")
    assert "secret49" in rig.context and chat.headers["x-bridge-history"] == "restored"


@pytest.mark.parametrize("wire", ["chat", "responses"])
async def test_a_required_call_may_follow_a_read(rig, wire):
    chat = (await rig.start(servers={})).chat(tools=TOOLS, tool_choice="required")
    reply = await call_and_answer(rig, chat, LARGE, read_first, Call("save"))
    assert [call.name for call in calls_of(reply)] == ["save"]
    assert ["secret49" in view.text for view in rig.api.contexts] == [False, False, True]
    assert {view.tool_choice["type"] for view in rig.api.contexts} == {"any"}


@pytest.mark.parametrize("wire", ["chat", "responses"])
async def test_a_required_call_is_made_at_the_limit_of_rounds_too(rig, wire):
    rig.api.model = lambda view: [find("k__echo") if "run_python" in view.tools else Call("save")]
    chat = (await rig.start(limits={"rounds": 2})).chat(tools=TOOLS, tool_choice="required")
    assert [call.name for call in calls_of(await chat.say("Go"))] == ["save"] and len(rig.api.contexts) == 3


@pytest.mark.parametrize(("wire", "choice"), NONE)
async def test_the_newest_that_fit_are_whole_and_the_model_is_told_of_the_rest(rig, wire, choice):
    chat = (await rig.start(servers={})).chat(tools=TOOLS)
    await three_large(rig, chat)
    await force(rig, chat, choice)
    rig.api.context_window, rig.expects_refusals = rig.api.contexts[-1].tokens * 3 // 5, True
    seen = await force(rig, chat, choice)
    assert "Stall-secret49" in seen and previews(rig) == seen.count(CANNOT_READ) == 2


@pytest.mark.parametrize(("wire", "choice"), NONE)
async def test_a_cut_in_a_hidden_round_is_given_whole_too(rig, wire, choice):
    chat = (await rig.start(engine="local")).chat(tools=TOOLS)
    rig.play(code("print('\\n'.join(f'line {n} of the log' for n in range(3000)))"), Say("Seen."))
    await chat.say("Go")
    assert "line 1500 of" not in rig.context
    assert "line 1500 of" in await force(rig, chat, choice)


async def test_a_result_that_the_model_has_read_whole_is_not_sent_twice(rig):
    chat = (await rig.start(servers={})).chat(tools=TOOLS)
    await call_and_answer(rig, chat, large("Leak"), read_first, Say("Seen."))
    assert (await force(rig, chat, {"type": "none"})).count("Leak-secret49") == 1


@pytest.mark.parametrize("wire", ["chat", "responses"])
async def test_a_last_request_without_tools_has_the_original(rig, wire):
    chat = (await rig.start(servers={}, attach="with-tools")).chat(tools=TOOLS)
    await call_and_answer(rig, chat, LARGE, Say("Seen."))
    chat.tools = ()
    rig.play(Say("A summary."))
    assert text_of(await chat.say("Sum it up.")) == "A summary." and "secret49" in rig.context


async def test_the_count_is_of_the_originals(rig):
    chat, none = (await rig.start(servers={})).chat(tools=TOOLS), {"type": "none"}
    await call_and_answer(rig, chat, LARGE, Say("Seen."))
    messages = [*chat.messages, {"role": "user", "content": "Sum it up."}]
    count = chat.client.messages.count_tokens
    counted = await count(model=MODEL, tools=TOOLS, messages=messages, tool_choice=none)
    assert "secret49" in await force(rig, chat, none) and counted.input_tokens == rig.api.contexts[-1].tokens


async def test_results_that_can_never_be_cut_do_not_add_the_tools_to_later_jobs(rig):
    proxy = await rig.start(servers={})
    for number in range(4):
        chat = proxy.chat(tools=TOOLS, model=OLDER)
        rig.play(Call("list_issues"), Say("Done."))
        reply = await chat.say(f"Job {number}.")
        assert tools_sent(rig) == ["list_issues", "save"]
        chat.params["tool_choice"] = {"type": "none"}
        await chat.say(results_for(reply, LARGE))
