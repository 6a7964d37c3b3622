"""The model is told when a reply's hidden rounds, and the variables that they set, cannot be put back."""

import pytest

from bridge.prompts import VARIABLES_LOST, WORK_MISSING
from bridge.testing import Call, Say
from tests.support.proxy import code, results_for
from tests.turn.test_old_results import lose_store, new_key, new_system, strip_thinking, trim
from tests.turn.test_short_results import LARGE, TOOLS, call_and_answer

SCRIPT = code("rows = [1, 2]; print('FOUND', 6 * 7)")
every_wire = pytest.mark.parametrize("wire", ["messages", "chat", "responses"])


async def after_a_script(rig, **settings):
    chat = (await rig.start(**settings)).chat(tools=TOOLS)
    await call_and_answer(rig, chat, "sunny", Say("Sunny."))
    await call_and_answer(rig, chat, LARGE, SCRIPT, Say("I found it."))
    assert "FOUND 42" in rig.context and WORK_MISSING not in rig.context
    return chat


@every_wire
@pytest.mark.parametrize("change", [new_system, trim, new_key, lose_store])
async def test_it_is_told_once_and_before_it_writes(rig, change):
    chat = await after_a_script(rig, servers={})
    await change(rig, chat)
    strip_thinking(chat)
    rig.play(Say("Still here."))
    for question in ("What was it?", "And now?"):
        await chat.say(question)
        assert "FOUND 42" not in rig.context
        assert rig.context.count(WORK_MISSING) == rig.context.count(VARIABLES_LOST) == 1


@pytest.mark.parametrize(("wire", "engine"), [("chat", "local"), ("messages", "container")])
async def test_it_is_told_beside_the_bridges_own_servers(rig, engine):
    chat = await after_a_script(rig, engine=engine)
    await new_key(rig, chat)
    strip_thinking(chat)
    rig.play(Say("Still here."))
    await chat.say("What was it?")
    assert WORK_MISSING in rig.context and VARIABLES_LOST in rig.context


async def test_it_is_told_when_only_the_api_shows_that_the_records_are_lost(rig):
    chat, rig.expects_refusals = await after_a_script(rig, servers={}), True
    await lose_store(rig, chat)
    rig.play(Say("Still here."))
    await chat.say("What was it?")
    assert rig.api.refusals and rig.context.count(VARIABLES_LOST) == 1


@pytest.mark.parametrize("wire", ["chat"])
async def test_a_clock_that_ticks_in_a_tool_loop_does_not_repeat_the_note(rig):
    chat = await after_a_script(rig, servers={})
    await new_system(rig, chat)
    rig.play(Call("save"), Call("save"), Say("Saved."))
    reply = await chat.say("Save it twice.")
    for minute in range(2):
        chat.messages[0]["content"] = f"It is 12:0{minute}."
        reply = await chat.say(results_for(reply))
    assert rig.context.count(WORK_MISSING) == 1


@pytest.mark.parametrize("wire", ["messages", "responses"])
async def test_variables_that_remain_are_not_said_to_be_gone(rig):
    chat = await after_a_script(rig, servers={})
    await new_system(rig, chat)
    rig.play(code("print('LEFT', len(rows))"), Say("Two."))
    await chat.say("How many?")
    assert "FOUND 42" in rig.context and "LEFT 2" in rig.context and VARIABLES_LOST not in rig.context
