"""A conversation outlives the context window, and the client is told its real size."""

import re

import anthropic
import pytest

from bridge.testing import Call, Say
from tests.support.ledger import THROUGH_PROXY, WITH_SCRIPTS, setups, use
from tests.support.proxy import MODEL, Chat, code, text_of, turns

WINDOW = 30_000
# The Models API does not know it, so only a 400 tells its window.
UNLISTED = "house-model"


def report(number, chars=19_000):
    return use("report", n=number, chars=chars)


async def read_reports(office, chat, numbers):
    for number in numbers:
        office.play(report(number), Say(f"Read {number}."))
        reply = await chat.say(f"Read report {number}")
        assert (text_of(reply), reply.stop_reason) == (f"Read {number}.", "end_turn")
        assert f"Finding {number} is" in office.context


def looks_for_the_first_finding(view):
    if "Finding 0 is" in view.text:
        return [Say("Found.")]
    tried = [result.input.get("id") for result in view.results]
    untried = [found for found in re.findall(r"res_\w+", view.text) if found not in tried]
    return [Call("read_result", {"id": untried[0]}) if untried else Say("It is lost.")]


def input_of(counts):
    return sum(counts.get(f"{kind}input_tokens") or 0 for kind in ("", "cache_creation_", "cache_read_"))


@pytest.mark.parametrize("model", [MODEL, UNLISTED])
async def test_the_oldest_rounds_are_shed_and_stay_readable(office, model):
    office.api.context_window, office.expects_refusals = WINDOW, model == UNLISTED
    chat = (await office.start()).chat(model=model, stream=True)
    await read_reports(office, chat, range(12))
    assert "Finding 0 is" not in office.context
    assert "read_result" in office.context
    assert all(f"Read report {n}" in office.context and f"Read {n}." in office.context for n in range(11))
    # Shedding loses the cache, so it must make room for more than one turn.
    assert len(office.api.cache_breaks) <= 4
    office.api.model = looks_for_the_first_finding
    chat.client = (await office.start()).client
    assert text_of(await chat.say("What was the first finding?")) == "Found."
    assert len(office.calls("report")) == 12


@setups("proxy-local")
async def test_fifty_turns_of_19_kb_fit_a_window_of_200_000(office):
    chat = (await office.start()).chat(model="claude-haiku-4-5")
    await read_reports(office, chat, range(25))
    assert ("Finding 0 is" in office.context, office.api.cache_breaks) == (True, [])
    await read_reports(office, chat, range(25, 50))


@pytest.mark.parametrize("model", [MODEL, UNLISTED])
async def test_one_turn_may_outgrow_the_window(office, model):
    def reader(view):
        done = len(office.calls("report"))
        if not office.paid:
            return use("pay", amount=5)(view)
        return report(done)(view) if done < 12 else [Say("All read.")]

    office.api.context_window, office.expects_refusals, office.api.model = WINDOW, True, reader
    chat = (await office.start()).chat(model=model)
    reply = await chat.say("Pay, and read all reports")
    assert (text_of(reply), reply.stop_reason, office.paid) == ("All read.", "end_turn", 1)
    assert "Pay, and read all reports" in office.context
    assert text_of(await chat.say("Thanks")) == "All read."


@THROUGH_PROXY
async def test_a_client_whose_own_history_is_too_long_gets_the_apis_error(office):
    office.api.context_window, office.expects_refusals = WINDOW, True
    chat = (await office.start()).chat()
    await read_reports(office, chat, [0])
    rounds = len(turns(office.api))
    with pytest.raises(
        anthropic.BadRequestError, match=f"prompt is too long: \\d+ tokens > {WINDOW} maximum"
    ):
        await chat.say("word" * WINDOW)
    assert len(turns(office.api)) - rounds <= 3


@pytest.mark.parametrize("server_tools", [True, False], ids=["counted", "refused"])
async def test_count_tokens_counts_what_would_be_sent(office, server_tools):
    office.api.count_server_tools, office.expects_refusals = server_tools, not server_tools
    chat = (await office.start()).chat(system="You read reports.")
    await read_reports(office, chat, range(3))
    passes, messages = len(office.api.contexts), [*chat.messages, {"role": "user", "content": "Thanks"}]
    counted = await chat.client.messages.count_tokens(
        model=MODEL, system="You read reports.", messages=messages
    )
    assert len(office.api.contexts) == passes
    await chat.say("Thanks")
    assert chat.headers["x-bridge-history"] == "restored"
    assert counted.input_tokens == pytest.approx(
        office.api.contexts[passes].tokens, rel=0.01 if server_tools else 0.15
    )


@setups("proxy-local", "sdk-local")
async def test_count_tokens_has_the_bridges_tools_and_survives_a_lost_store(office):
    office.play()
    chat = (await office.start()).chat()
    opening = await chat.client.messages.count_tokens(
        model=MODEL, messages=[{"role": "user", "content": "Hi"}]
    )
    await chat.say("Hi")
    assert opening.input_tokens == office.api.contexts[0].tokens
    office.expects_refusals = True
    forgetful = (await office.start(store="memory://")).client
    messages = [*chat.messages, {"role": "user", "content": "Thanks"}]
    assert (
        await forgetful.messages.count_tokens(model=MODEL, messages=messages)
    ).input_tokens > opening.input_tokens


def check_usage(office, reply):
    usage, contexts = reply.usage.to_dict(), office.api.contexts
    assert input_of(usage) == sum(view.tokens for view in contexts)
    assert len(usage["iterations"]) == len(contexts)
    assert input_of(usage["iterations"][-1]) == contexts[-1].tokens


@pytest.mark.parametrize("stream", [False, True])
async def test_usage_is_the_bill_and_its_last_iteration_is_the_context(office, stream):
    office.play(report(0), report(1), Say("Read."))
    check_usage(office, await Chat((await office.start()).client.beta, stream=stream).say("Read"))


@WITH_SCRIPTS
async def test_so_it_is_where_one_response_holds_two_passes(office):
    office.play(code("print('word ' * 999)"), Say("Printed."))
    check_usage(office, await (await office.start()).chat().say("Print"))
