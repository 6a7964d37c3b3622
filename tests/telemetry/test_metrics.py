import re
import shutil
import subprocess

import aiohttp
import anthropic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from bridge.errors import StoreError
from bridge.gate import operator_token
from bridge.report.turn_log import CallLog, Pass, RoundLog, TurnLog
from bridge.telemetry.metrics import MAX_CLIENT_TOOLS, MAX_MODELS, MAX_TOOLS, Quota
from bridge.testing import BUDGET_TASK, Call, Say, StandIn, TaskModel, steps
from tests.support.outside import ROOT
from tests.support.proxy import KEY, MODEL, hr, kitchen, proxy_for

AWKWARD = 'a "quoted"\\ name\nwith two lines, é'


async def get(proxy, **headers):
    async with aiohttp.request("GET", f"{proxy.url}/metrics", headers=headers) as response:
        return response.status, await response.text()


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [each for family in text_string_to_metric_families(text) for each in family.samples]

    def __call__(self, name, **labels):
        return sum(s.value for s in self.samples if s.name == name and labels.items() <= s.labels.items())

    def values(self, name, label):
        return {sample.labels[label] for sample in self.samples if sample.name == name}


async def scrape(proxy):
    status, text = await get(proxy)
    assert status == 200
    return Scrape(text)


def turn_of(model=MODEL, calls=(), *, answered=True):
    return TurnLog(
        *("id", "conversation", None, None, model, 0),
        engine="local",
        outcome="end_turn",
        rounds=[RoundLog(0, 0.1, "end_turn" if answered else "404")],
        passes=[Pass(1)] if answered else [],
        calls=[CallLog(tool, {}, None, "ok", server=server, seconds=0.1) for server, tool in calls],
    )


@pytest.mark.parametrize("engine", ["container", "local"])
async def test_a_turn_is_counted_as_the_client_and_the_api_saw_it(engine):
    with StandIn(TaskModel([BUDGET_TASK])) as api:
        async with proxy_for(api, servers={"hr": hr()}, engine=engine) as proxy:
            usage = (await proxy.chat().say(BUDGET_TASK.prompt)).usage
            metric = await scrape(proxy)
    sent = [request for request in api.requests if request.path == "/v1/messages"]
    assert metric("bridge_turns_total", engine=engine, outcome="end_turn") == 1
    assert metric("bridge_rounds_total", model=MODEL) == len(sent)
    assert metric("bridge_tokens_total", type="input") == usage.input_tokens
    assert metric("bridge_tokens_total", type="cache_read") == usage.cache_read_input_tokens
    assert metric("bridge_tokens_total", type="cache_write") == usage.cache_creation_input_tokens
    assert metric("bridge_tokens_total", type="output") == usage.output_tokens
    assert metric("bridge_containers_total") == api.containers_created
    # The model looks at one employee's expenses first, and then at all twenty.
    assert metric("bridge_tool_calls_total", server="hr", tool="hr__get_expenses", outcome="ok") == 21
    assert metric("bridge_tool_call_duration_seconds_count", tool="hr__get_expenses") == 21
    assert metric("bridge_scripts_total", outcome="ok") == 2
    assert metric("bridge_decisions_total", decision="allow") == 25
    assert metric("bridge_result_tokens_total", destination="kept_out") > 10_000
    assert metric("bridge_result_tokens_total", destination="context") < 100
    assert metric("bridge_server_state", server="hr", state="ready") == 1
    assert metric("bridge_server_state", server="hr") == 1


async def test_errors_and_decisions_are_told_apart():
    calls = [Call(f"kitchen__{name}", {"count": 9}) for name in ("fail", "rows", "write", "crash", "made_up")]
    rules = [
        {"effect": "deny", "tools": ["kitchen__rows"], "args": {"count": {"minimum": 5}}},
        {"effect": "ask", "tools": ["kitchen__write"]},
        {"effect": "deny", "tools": ["kitchen__crash"]},
    ]
    servers = {"kitchen": kitchen(), "gone": {"command": "no-such-program"}}
    with StandIn(steps(calls, [Say("Done.")])) as api:
        settings = {"rules": rules, "approvals": {"timeout": 0.1}, "engine": "direct", "search": "off"}
        async with proxy_for(api, servers=servers, **settings) as proxy:
            await proxy.chat().say("Go.")
            metric = await scrape(proxy)
    assert metric("bridge_tool_calls_total", tool="kitchen__fail", outcome="error") == 1
    assert metric("bridge_tool_calls_total", outcome="refused") == 2
    # A hidden tool goes by the name of one that does not exist, but policy has decided on it.
    assert metric("bridge_tool_calls_total", tool="unknown") == 2
    assert "made_up" not in metric.text
    assert [metric("bridge_decisions_total", decision=d) for d in ("allow", "deny", "expired")] == [1, 2, 1]
    assert metric("bridge_server_state", server="gone", state="failed") == 1


async def test_the_caller_cannot_tell_a_hidden_tool_by_its_decision():
    with StandIn(steps([Call("kitchen__write", {}), Call("kitchen__made_up", {})], [Say("Done.")])) as api:
        settings = {"rules": [{"effect": "deny", "tools": ["*write"]}], "engine": "direct", "search": "off"}
        async with proxy_for(api, servers={"kitchen": kitchen()}, **settings) as proxy:
            await (chat := proxy.chat()).say("Go.")
            url = f"{proxy.url}/turns/{chat.headers['x-bridge-turn']}"
            async with aiohttp.request("GET", url, headers={"x-api-key": KEY}) as response:
                calls = (await response.json())["calls"]
            assert (await scrape(proxy))("bridge_decisions_total", decision="deny") == 1
    assert [(call["server"], call["outcome"], call["decision"]) for call in calls] == [
        ("bridge", "unknown_tool", "")
    ] * 2


async def test_a_failed_turn_is_counted_with_the_status():
    with StandIn(steps([Say("Hi.")])) as api:
        async with proxy_for(api, servers={"kitchen": kitchen()}) as proxy:
            with pytest.raises(anthropic.BadRequestError):
                await proxy.chat(max_tokens=-1).say("Go.")
            metric = await scrape(proxy)
    assert metric("bridge_turns_total", outcome="error") == 1
    assert metric.values("bridge_rounds_total", "outcome") == {"400"}


async def test_invented_names_neither_grow_the_series_nor_crowd_out_real_ones():
    with StandIn(steps()) as api:
        async with proxy_for(api, servers={"kitchen": kitchen()}) as proxy:
            announce = proxy.bridge.announce
            for n in range(1000):
                announce(turn_of(f"refused-{n}", [("client", f"t{n}"), (f"s{n}", "t")], answered=False), {})
            announce(turn_of(MODEL, [("kitchen", "kitchen__echo")]), {})
            for n in range(1000):
                announce(turn_of(f"answered-{n}", [("kitchen", f"t{n}")]), {})
            metric = await scrape(proxy)
    models = metric.values("bridge_rounds_total", "model")
    assert len(models) == MAX_MODELS + 1
    assert metric("bridge_rounds_total", model=MODEL) == 1
    assert metric("bridge_tool_calls_total", tool="kitchen__echo") == 1
    series = [sample for sample in metric.samples if sample.name == "bridge_tool_calls_total"]
    assert len(series) == MAX_TOOLS + MAX_CLIENT_TOOLS + 2
    assert metric("bridge_tool_calls_total") == 3001


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
async def test_promtool_finds_nothing_wrong_before_or_after_traffic():
    with StandIn(TaskModel([BUDGET_TASK])) as api:
        async with proxy_for(api, servers={"hr": hr()}) as proxy:
            before = await scrape(proxy)
            await proxy.chat().say(BUDGET_TASK.prompt)
            proxy.bridge.announce(turn_of(AWKWARD, [(AWKWARD, "tool")]), {})
            after = await scrape(proxy)
    assert after("bridge_rounds_total", model=AWKWARD) == 1
    for text in (before.text, after.text):
        check = subprocess.run(["promtool", "check", "metrics"], input=text.encode(), capture_output=True)
        assert (check.returncode, check.stderr) == (0, b"")


async def test_an_agent_sees_only_its_own_counts_and_the_operator_all():
    tokens = {"finance": "agent-token-0123456789", "legal": "other-token-0123456789"}
    agents = {name: {"token": token} for name, token in tokens.items()}
    with StandIn(steps()) as api:
        async with proxy_for(api, agents=agents, servers={"payroll": hr()}) as proxy:
            for token in tokens.values():
                await proxy.chat(extra_headers={"x-bridge-token": token}).say("Hello")
            assert (await get(proxy))[0] == (await get(proxy, authorization="Bearer wrong"))[0] == 401
            operator = operator_token(proxy.bridge.config)
            for token, seen in [(tokens["finance"], ["finance"]), (operator, [*tokens, "payroll"])]:
                status, *_, text = await get(proxy, authorization=f"Bearer {token}")
                assert (status, [name for name in (*tokens, "payroll") if name in text]) == (200, seen)


async def test_a_wrong_method_is_the_callers_mistake():
    with StandIn(steps()) as api:
        async with proxy_for(api) as proxy, aiohttp.request("POST", f"{proxy.url}/metrics") as response:
            error = (await response.json())["error"]
    assert (response.status, error["type"]) == (405, "invalid_request_error")


async def test_it_answers_while_the_store_is_down(monkeypatch):
    async def fail(*_, **__):
        raise StoreError("down")

    with StandIn(steps()) as api:
        async with proxy_for(api) as proxy:
            assert "\nbridge_waiting_approvals 0" in (await scrape(proxy)).text
            monkeypatch.setattr(proxy.bridge.store, "scan", fail)
            text = (await scrape(proxy)).text
    assert "\nbridge_open_turns 0" in text
    assert "\nbridge_waiting_approvals" not in text


async def test_the_manual_lists_every_metric():
    with StandIn(steps()) as api:
        async with proxy_for(api) as proxy:
            served = re.findall(r"^# TYPE (bridge_\w+)", (await scrape(proxy)).text, re.MULTILINE)
    manual = (ROOT / "docs" / "observability.md").read_text()
    assert sorted(re.findall(r"^\| `(bridge_\w+)`", manual, re.MULTILINE)) == sorted(served)


@given(st.lists(st.integers(0, 10)), st.integers(0, 5))
def test_a_quota_keeps_admitting_its_first_values_and_no_others(values, size):
    quota, first = Quota(size), list(dict.fromkeys(values))[:size]
    assert [quota.admits(value) for value in values] == [value in first for value in values]
