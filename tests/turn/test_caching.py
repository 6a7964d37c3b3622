"""What a client that does not cache its messages pays, beside what it pays with no bridge."""

from itertools import count

import anthropic
import pytest

from bridge.report.summary import summarise
from bridge.testing import Call, Say, StandIn, steps
from tests.report.test_metering import logs_of
from tests.support.proxy import KEY, Chat, calls_of, proxy_for, results_for, turns
from tests.turn.test_short_results import CACHED, LARGE, OLDER, SMALL, TOOLS, call_and_answer, tool

SYSTEM = "Work with care. " * 1500


def bill(api):
    used = [request.usage for request in turns(api)]
    return sum(
        each["input_tokens"]
        + 1.25 * each["cache_creation_input_tokens"]
        + 0.1 * each["cache_read_input_tokens"]
        + 5 * each["output_tokens"]
        for each in used
    )


async def alone_and_bridged(passes, work):
    """Does `work(client)` twice. Gives the API without the bridge, the API with it, and the report."""
    with StandIn(steps(*passes)) as alone:
        async with anthropic.AsyncAnthropic(base_url=alone.url, api_key=KEY) as client:
            await work(client)
    with StandIn(steps(*passes)) as api:
        async with proxy_for(api) as proxy:
            await work(proxy.client)
            return alone, api, summarise(await logs_of(proxy, len(passes)), {})


async def converse(client, conversations, calls, has_clock):
    clock = count()
    for number in range(conversations):
        chat, content = Chat(client, tools=TOOLS, model=OLDER), f"Job {number}."
        while content:
            chat.params["system"] = f"It is {next(clock) * has_clock}. {SYSTEM}"
            reply = await chat.say(content)
            content = results_for(reply, SMALL) if calls_of(reply) else None
        assert len(chat.messages) == 2 * calls + 2


@pytest.mark.parametrize(
    ("conversations", "calls", "has_clock", "most"),
    [(4, 1, False, 1), (1, 6, True, 1), (4, 2, False, 0.85), (1, 8, False, 0.5)],
    ids=["one call each", "a clock in the system prompt", "two calls each", "a long conversation"],
)
async def test_the_cache_is_written_only_where_it_is_likely_to_be_read(conversations, calls, has_clock, most):
    passes = ([Call("list_issues")] * calls + [Say("Done.")]) * conversations
    alone, api, summary = await alone_and_bridged(
        passes, lambda client: converse(client, conversations, calls, has_clock)
    )
    share = bill(api) / bill(alone)
    assert share < most
    # The report may understate the saving, but not overstate it.
    assert share - 0.005 < summary.billed.dollars / summary.classic.dollars


# With nothing cached, it shows that the report counts these definitions about 5% above the stand-in.
@pytest.mark.parametrize(("marks_system", "margin"), [(False, 0.02), (True, 0.005)])
async def test_long_messages_are_no_longer_cached_for_a_caller_whose_jobs_take_one_pass(marks_system, margin):
    many = [tool(f"tool_{n}") | {"description": f"It does job {n}. " * 50} for n in range(60)]
    system = [{"type": "text", "text": SYSTEM, **(CACHED if marks_system else {})}]

    async def summarise_texts(client):
        for number in range(8):
            await Chat(client, tools=many, system=system).say(f"Shorten text {number}: {'word ' * 20_000}")

    alone, api, summary = await alone_and_bridged([Say("Done.")] * 8, summarise_texts)
    written = [request.usage["cache_creation_input_tokens"] > 20_000 for request in turns(api)]
    assert written == [True] * 2 + [False] * 6
    share = bill(api) / bill(alone)
    assert share < 1 and share - margin < summary.billed.dollars / summary.classic.dollars


@pytest.mark.parametrize("choice", [{"type": "none"}, {"type": "tool", "name": "save"}])
async def test_messages_are_not_cached_under_a_choice_that_ends_the_job(rig, choice):
    chat = (await rig.start(servers={})).chat(tools=TOOLS, system=SYSTEM, model=OLDER)
    await call_and_answer(rig, chat, SMALL, Say("Seen."))
    await call_and_answer(rig, chat, SMALL, Say("Seen."))
    rig.play(Call("list_issues"), Call("save") if "name" in choice else Say("Done."))
    reply = await chat.say("Once more.")
    chat.params["tool_choice"] = choice
    await chat.say(results_for(reply, LARGE))
    usage = turns(rig.api)[-1].usage
    assert usage["cache_creation_input_tokens"] == 0 and usage["cache_read_input_tokens"] >= len(SYSTEM) // 4
