"""What the log says was billed, for requests through the real proxy."""

import anthropic
import anyio
import pytest

from bridge.report.summary import summarise
from bridge.report.turn_log import read_turns
from bridge.testing import Call, Cut, Fail, Refuse, Say, StandIn, steps
from tests.support.proxy import code, kitchen, proxy_for, results_for

FABLE, OPUS = "claude-fable-5", "claude-opus-4-8"


async def logs_of(proxy, count):
    """An untouched request is logged after its reply has ended."""
    with anyio.fail_after(10):
        while len(logs := [log async for log in read_turns(proxy.bridge.store)]) < count:
            await anyio.sleep(0.01)
    return logs


async def test_untouched_requests_are_billed_and_leave_no_content():
    with StandIn(steps(Say("secret reply"), Say("secret reply " * 20_000))) as api:
        async with proxy_for(api) as proxy:
            for stream in (False, True):
                await proxy.chat(stream=stream, max_tokens=100_000 if stream else 100).say("secret question")
            logs = await logs_of(proxy, 2)
    summary = summarise(logs, {})
    assert (summary.untouched_turns, summary.saved_dollars) == (2, 0)
    assert summary.billed_input_tokens == api.input_tokens
    assert summary.billed.output_tokens == sum(request.usage["output_tokens"] for request in api.requests)
    assert [log.outcome for log in logs] == ["end_turn"] * 2 and "secret" not in repr(logs)


async def test_an_untouched_stream_that_breaks_is_billed_and_an_error_is_not():
    with StandIn(steps(Say("word " * 500))) as api:
        async with proxy_for(api) as proxy:
            faults = iter([Fail(529), Cut(4)])
            api.fault = lambda _: next(faults)
            with pytest.raises(anthropic.APIStatusError):
                await proxy.chat().say("Hello")
            with pytest.raises(Exception, match=r"incomplete|closed"):
                await proxy.chat(stream=True).say("Hello")
            [log] = await logs_of(proxy, 1)
    assert (log.outcome, log.passes[0].input_tokens) == ("error", api.input_tokens)


@pytest.mark.parametrize("servers", [{}, {"kitchen": kitchen()}], ids=["untouched", "bridged"])
async def test_each_attempt_of_a_fallback_is_billed_at_its_own_model(servers):
    fallback = {
        "extra_body": {"fallbacks": [{"model": OPUS}]},
        "extra_headers": {"anthropic-beta": "server-side-fallback-2026-06-01"},
    }
    with StandIn(steps([Say("Well"), Refuse()], Say("Yes"))) as api:
        async with proxy_for(api, servers=servers) as proxy:
            await proxy.chat(model=FABLE, stream=True, **fallback).say("Hello")
            summary = summarise(await logs_of(proxy, 1), {})
    attempts = api.requests[-1].usage["iterations"]
    for model, dollars_per_million, used in zip((FABLE, OPUS), (10, 5), attempts, strict=True):
        weighed = (
            used["input_tokens"] + 1.25 * used["cache_creation_input_tokens"] + 5 * used["output_tokens"]
        )
        assert summary.by_model[model].billed.dollars == pytest.approx(weighed * dollars_per_million / 1e6)


@pytest.mark.parametrize("engine", ["container", "local", "direct"])
async def test_calls_beside_a_clients_share_its_pass_in_the_classic_way(engine):
    weather = {"name": "get_weather", "input_schema": {"type": "object"}}
    source = "await k__echo({'count': 1})\nawait k__echo({'count': 2})"
    mixed = (
        [Call("k__echo"), Call("get_weather")] if engine == "direct" else code(source, Call("get_weather"))
    )
    with StandIn(steps(mixed, Say("Both."))) as api:
        async with proxy_for(api, servers={"k": kitchen()}, engine=engine, search="off") as proxy:
            chat = proxy.chat(tools=[weather])
            await chat.say(results_for(await chat.say("Go")))
            logs = await logs_of(proxy, 2)
    assert any(call.server == "k" and not call.failed for log in logs for call in log.calls)
    assert summarise(logs, {}).classic.passes == 2
