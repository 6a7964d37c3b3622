"""Budgets, limits on requests, and an agent's models."""

import asyncio
import re
import time
from datetime import UTC, datetime

import anthropic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.config import load_config
from bridge.errors import ConfigError
from bridge.gate.budgets import period_of
from bridge.scope import Scope
from bridge.testing import Call, Say
from tests.support.in_process import CLIENTS, in_process
from tests.support.proxy import KEY, MODEL, kitchen, turns
from tests.support.redis import RedisServer

OTHER = "other-agent-0123456789"
HELLO = {
    "model": MODEL,
    "max_tokens": 100_000,
    "messages": [{"role": "user", "content": "Hello"}],
    "timeout": 60,
}
# A dollar for each output token, and nothing else.
PRICES = {MODEL: {"input": 0, "cache_read": 0, "output": 1_000_000}}
ECHO = [Call("k__echo", {"count": 1})]


async def start(rig, models=None, **settings):
    agents = {"app": {"token": KEY, "models": models}, "other": {"token": OTHER}}
    defaults = {"upstream": {"api_key": "bridge-key-0123456789"}, "engine": "direct", "search": "off"}
    return await rig.start(**{"agents": agents, "prices": PRICES, **defaults, **settings})


def budget(dollars, **rest):
    return {"dollars": dollars, "period": "day", **rest}


def billed(api):
    return [request.usage["output_tokens"] for request in turns(api) if request.usage]


async def spent(proxy, user=None):
    config = proxy.bridge.config
    return await proxy.bridge.budgets.spent(config, config.budgets[0], Scope("app", user))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("attach", ["always", "with-tools"])
async def test_a_spent_budget_refuses_once_and_says_until_when(rig, stream, attach):
    rig.play([Say("Hello to you too.")])
    proxy = await start(rig, budgets=[budget(1, agents=["app"])], attach=attach)
    await proxy.chat(stream=stream).say("Hello")
    assert await spent(proxy) == sum(billed(rig.api)) > 0
    seen = proxy.bridge.requests_seen
    with pytest.raises(anthropic.APIStatusError, match="a day for agent 'app' is used up") as refused:
        await proxy.client.with_options(max_retries=3).messages.create(**HELLO, stream=stream)
    midnight, response = (time.time() // 86_400 + 1) * 86_400, refused.value.response
    assert (response.status_code, response.json()["error"]["type"]) == (402, "billing_error")
    assert f"{datetime.fromtimestamp(midnight, UTC):%Y-%m-%d}T00:00:00Z" in response.text
    assert int(response.headers["retry-after"]) == pytest.approx(midnight - time.time(), abs=10)
    assert (proxy.bridge.requests_seen - seen, len(turns(rig.api))) == (1, 1)
    await proxy.client.with_options(api_key=OTHER).messages.create(**HELLO)
    await proxy.client.messages.count_tokens(model=MODEL, messages=HELLO["messages"])


@pytest.mark.parametrize("stream", [False, True])
async def test_a_turn_stops_between_rounds_and_goes_on_when_the_budget_is_raised(rig, stream):
    rig.play([Say("Writing."), Call("k__write", {"count": 1})], [Say("Done.")])
    proxy = await start(rig, budgets=[budget(1)])
    chat = proxy.chat(stream=stream)
    with pytest.raises(anthropic.APIStatusError, match="is used up"):
        await chat.say("Write")
    assert len(turns(rig.api)) == 1
    raised = await start(rig, budgets=[budget(1000)])
    chat.client = raised.client
    await chat.send()
    assert (rig.calls("write"), await spent(raised)) == ([{"count": 1}], sum(billed(rig.api)))


async def test_each_user_has_one_budget_across_agents_and_the_nameless_share_one(rig):
    rig.play([Say("Hello.")])
    proxy = await start(rig, budgets=[budget(1, per="user"), budget(1000, period="month")], servers={})
    answers = []
    for token, user in [(KEY, "ann"), (KEY, "bob"), (KEY, ""), (OTHER, "ann"), (OTHER, "")]:
        client = proxy.client.with_options(api_key=token, default_headers={"x-bridge-user": user})
        try:
            answers.append((await client.messages.create(**HELLO)).type)
        except anthropic.APIStatusError as error:
            answers.append(re.search("for (.*) is used", error.body["error"]["message"])[1])
    assert answers == ["message", "message", "message", "user 'ann'", "requests with no user"]


async def test_a_stream_that_is_dropped_before_its_counts_is_still_charged(rig):
    rig.play([Say("word " * 2000)])
    proxy = await start(rig, budgets=[budget(1)], servers={})
    rig.api.event_delay = 0.1
    text = ""
    async with await proxy.client.messages.create(**HELLO, stream=True) as stream:
        async for event in stream:
            text += getattr(getattr(event, "delta", None), "text", "")
            if len(text) > 4000:
                break
    while proxy.bridge.open_turns:
        await asyncio.sleep(0.01)
    assert await spent(proxy) == pytest.approx(len(text) / 4, rel=0.5)


async def test_only_an_agents_own_models_run_and_under_a_budget_only_those_with_a_price(rig):
    rig.play([Say("Hello.")])
    proxy = await start(rig, ["claude-opus-*"], budgets=[budget(1000)])
    advisor = {"type": "advisor_20260301", "name": "advisor", "model": "claude-fable-5"}
    for extra, cause in [
        ({"model": "claude-fable-5"}, "may not use 'claude-fable-5'"),
        ({"fallbacks": [{"model": "claude-fable-5"}]}, "may not use"),
        ({"fallbacks": "default"}, "name each of the fallbacks"),
        ({"tools": [advisor]}, "may not use"),
        ({"model": "claude-opus-99"}, "has no price"),
        ({"fallbacks": [{"model": "claude-opus-99"}]}, "has no price"),
    ]:
        for choice in ({}, {"tool_choice": {"type": "none"}}):
            with pytest.raises(anthropic.PermissionDeniedError, match=cause):
                await proxy.client.messages.create(**HELLO, extra_body=extra | choice)
    assert rig.api.requests == []
    await proxy.client.messages.create(**HELLO)


@pytest.mark.parametrize("kind", CLIENTS)
async def test_a_budget_holds_inside_a_python_program_too(rig, kind):
    rig.play(ECHO, [Say("Done.")])
    settings = {"servers": {"k": kitchen()}, "engine": "direct", "search": "off", "prices": PRICES}
    async with in_process(rig.api, kind, budgets=[budget(1)], **settings) as door:
        with pytest.raises(anthropic.APIStatusError, match="is used up"):
            await door.chat().say("Echo")
    assert len(turns(rig.api)) == 1


async def test_a_batch_cannot_go_around_a_budget(rig):
    proxy = await rig.start(budgets=[budget(1)], servers={})
    with pytest.raises(anthropic.PermissionDeniedError, match="cannot be counted"):
        await proxy.client.messages.batches.create(requests=[{"custom_id": "a", "params": HELLO}])
    assert rig.api.requests == []


async def test_a_rate_limit_counts_rounds_and_untouched_requests(rig):
    rig.play(ECHO, [Say("Done.")])
    limits = [{"requests": 4, "seconds": 10**9}, {"requests": 3, "seconds": 10**9, "per": "user"}]
    proxy = await start(rig, rate_limits=limits)
    ann, bob = (proxy.client.with_options(max_retries=3, default_headers={"x-bridge-user": u}) for u in "ab")
    await ann.messages.create(**HELLO)
    rig.play([Say("Hello.")])
    await ann.messages.create(**HELLO, tool_choice={"type": "none"})
    for _ in range(3):
        with pytest.raises(anthropic.RateLimitError, match=r"3 requests .* user 'a' .* again at 20"):
            await ann.messages.create(**HELLO)
    await bob.messages.create(**HELLO)
    with pytest.raises(anthropic.RateLimitError, match="agent 'app'"):
        await bob.messages.create(**HELLO)
    assert (len(turns(rig.api)), proxy.bridge.requests_seen) == (4, 7)


async def test_two_replicas_under_200_users_overshoot_by_no_more_than_the_rounds_in_flight(rig):
    async def work(number):
        client = replicas[number % 2].client.with_options(default_headers={"x-bridge-user": f"user-{number}"})
        # A third of the users' requests pass untouched.
        choice = {"type": "auto" if number % 3 else "none"}
        with pytest.raises(anthropic.APIStatusError, match="is used up"):
            while True:
                await client.messages.create(**HELLO, tool_choice=choice)

    rig.api.model = lambda view: (
        ECHO if view.tool_choice.get("type") != "none" and not view.results else [Say("word " * 20)]
    )
    with RedisServer() as redis:
        replicas = [await start(rig, budgets=[budget(10_000)], store=redis.url) for _ in range(2)]
        await asyncio.gather(*map(work, range(200)))
        rounds = billed(rig.api)
        assert await spent(replicas[0]) == await spent(replicas[1]) == sum(rounds)
    assert len(rounds) > 400
    # Without each user's last round, the budget was not yet spent.
    assert 10_000 <= sum(rounds) < 10_000 + 200 * max(rounds)


async def test_while_the_store_is_down_nothing_runs_and_no_charge_is_lost(rig):
    def stop_the_store(view):
        redis.stop()
        return [Say("Hello.")]

    with RedisServer() as redis:
        proxy = await start(rig, budgets=[budget(1)], store=redis.url, attach="with-tools")
        rig.play(stop_the_store)
        await proxy.client.messages.create(**HELLO)
        with pytest.raises(anthropic.APIStatusError, match="limits cannot be checked"):
            await proxy.client.messages.create(**HELLO)
        redis.start()
        with pytest.raises(anthropic.APIStatusError, match="is used up"):
            await proxy.client.messages.create(**HELLO)


@given(now=st.integers(0, 2**32), period=st.sampled_from(["day", "month"]))
def test_periods_follow_each_other_with_no_gap(now, period):
    start, end = period_of(period, now)
    assert start.timestamp() <= now < end.timestamp()
    assert period_of(period, end.timestamp() - 1) == (start, end)
    assert period_of(period, end.timestamp())[0] == end


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('budgets = [{ dollars = 1, period = "week" }]', "period"),
        ('budgets = [{ dollars = 1, period = "day", agents = ["a"] }]', "no agent is named"),
        ("rate_limits = [{ seconds = 1 }]", "needs either calls or requests"),
        ('rate_limits = [{ requests = 1, tools = ["a"] }]', "has no effect"),
    ],
)
def test_a_mistake_stops_start_up(tmp_path, text, cause):
    (path := tmp_path / "bridge.toml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        load_config(path)
