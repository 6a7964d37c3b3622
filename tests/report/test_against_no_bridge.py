"""The report's classic estimate, beside what the same client is billed with no bridge."""

import pytest

from bridge.testing import Call, Say
from tests.support.proxy import Chat, results_for
from tests.turn.test_caching import SYSTEM, alone_and_bridged, bill
from tests.turn.test_old_results import large
from tests.turn.test_short_results import CACHED, LARGE, OLDER, TOOLS

PASSES = [Call("list_issues"), Say("Seen.")] * 2 + [Say("Done.")] * 4


def goes_on(chat):
    pass


def forbids_calls(chat):
    chat.params["tool_choice"] = {"type": "none"}


def clears_the_first(chat):
    chat.messages[2]["content"][0]["content"] = "(cleared)"


def clears_the_last(chat):
    chat.messages[6]["content"][0]["content"] = "(cleared)"


async def both_ways(change, **params):
    async def converse(client):
        chat = Chat(client, tools=TOOLS, model=OLDER, system=SYSTEM, **params)
        for result in (LARGE, large("Hang")):
            await chat.say(results_for(await chat.say("Go on."), result))
        change(chat)
        for _ in range(4):
            await chat.say("And then?")

    return await alone_and_bridged(PASSES, converse)


@pytest.mark.parametrize("params", [CACHED, {}], ids=["cached", "uncached"])
@pytest.mark.parametrize("change", [goes_on, forbids_calls])
async def test_a_cut_is_credited_only_while_the_prompt_has_it(change, params):
    alone, api, summary = await both_ways(change, **params)
    assert api.input_tokens < alone.input_tokens
    assert summary.classic.input_tokens == pytest.approx(alone.input_tokens, rel=0.04)


@pytest.mark.parametrize("change", [clears_the_first, clears_the_last])
async def test_a_result_that_the_client_has_cleared_earns_nothing_more(change):
    alone, _, summary = await both_ways(change)
    assert summary.classic.input_tokens < 1.04 * alone.input_tokens


@pytest.mark.parametrize("change", [goes_on, forbids_calls])
async def test_a_client_without_markers_is_compared_with_its_own_uncached_bill(change):
    alone, api, summary = await both_ways(change)
    assert summary.billed.dollars / summary.classic.dollars == pytest.approx(
        bill(api) / bill(alone), rel=0.04
    )
