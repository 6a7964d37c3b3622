import time

import aiohttp
import pytest

from bridge.adapters.http.ui import ui_routes
from bridge.gate import operator_token
from bridge.report import turn_log
from bridge.report.summary import summarise
from bridge.testing import Call, StandIn, steps
from tests.support.proxy import KEY, MODEL, kitchen, proxy_for
from tests.ui.logs import company_logs, store_logs

AGENT, OPERATOR = "agent-token-0123456789", "operator-token-0123456789"
AGENTS = {"finance": {"token": AGENT}, "intern": {"token": "intern-token-0123456789"}}


@pytest.fixture
def api():
    with StandIn(steps()) as api:
        yield api


async def get(proxy, path, headers=None):
    if headers is None:
        headers = {"authorization": f"Bearer {operator_token(proxy.bridge.config)}"}
    async with aiohttp.request("GET", proxy.url + path, headers=headers) as response:
        await response.read()
        return response


async def data(proxy, path):
    response = await get(proxy, path)
    assert (response.status, response.headers["cache-control"]) == (200, "no-store")
    return await response.json()


async def store_turns(proxy, ages):
    logs = []
    for age in ages:
        started = time.time() - age
        name = f"{int(started * 1e6):013x}"
        logs.append(turn_log.TurnLog(name, name, None, None, MODEL, started, passes=[turn_log.Pass(2000)]))
        await proxy.bridge.store.put(f"scope-{age % 3}", turn_log.entry(logs[-1]))
    return logs


@pytest.mark.parametrize("agents", [{}, AGENTS])
async def test_no_route_gives_anything_without_the_operators_token(api, agents):
    async with proxy_for(
        api, servers={"kitchen": kitchen()}, agents=agents, operator_token=OPERATOR
    ) as proxy:
        [log] = await store_turns(proxy, [0])
        for path in (route.path.format(id=log.id) for route in ui_routes()):
            assert (await get(proxy, path)).status == 200
            for headers in [
                {},
                {"authorization": f"Bearer {AGENT}"},
                {"x-bridge-token": AGENT},
                {"x-api-key": KEY},
                {"cookie": f"token={OPERATOR}"},
            ]:
                response = await get(proxy, f"{path}?token={OPERATOR}", headers)
                assert response.status == 401
                text = await response.text()
                assert not any(word in text for word in ("kitchen", "finance", log.id, OPERATOR))


async def test_the_sign_in_form_says_where_the_token_is(api, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("bridge.gate.operators.state_dir", lambda: tmp_path / "<state>")
    async with proxy_for(api) as proxy:
        response = await get(proxy, "/ui", {})
    text, policy = await response.text(), response.headers["content-security-policy"]
    assert response.status == 401
    assert "<form" in text
    assert "~/&lt;state&gt;/operator-token" in text
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


async def test_turns_of_every_scope_are_paged_without_gaps(api):
    async with proxy_for(api) as proxy:
        logs = await store_turns(proxy, range(50))
        first = await data(proxy, "/ui/turns")
        second = await data(proxy, f"/ui/turns?before={first['turns'][-1]['id']}")
        assert (await get(proxy, f"/ui/turns/{logs[0].id[:-1]}")).status == 404
    assert [turn["id"] for turn in first["turns"] + second["turns"]] == [log.id for log in logs]
    assert (first["next"], second["next"]) == (logs[24].id, None)


@pytest.mark.parametrize("seconds", [0, 60])
async def test_a_search_finds_each_match_once_however_often_it_is_cut_short(api, monkeypatch, seconds):
    monkeypatch.setattr("bridge.adapters.http.ui.turns.SEARCH_SECONDS", seconds)
    logs = company_logs(1000)
    async with proxy_for(api) as proxy:
        await store_logs(proxy.bridge.store, logs)
        for query, wanted in [
            ("user=user-1", logs[1::200]),
            ("agent=sales&q=GET-EXPENSES", logs[2::5]),
            (f"since={int(logs[700].started)}&until={int(logs[650].started)}", logs[651:701]),
            ("outcome=problem", []),
        ]:
            found, answer = [], {"next": ""}
            while answer["next"] is not None:
                answer = await data(proxy, f"/ui/turns?{query}&before={answer['next']}")
                found += [turn["id"] for turn in answer["turns"]]
            assert found == [log.id for log in wanted]


async def test_a_turns_failed_calls_are_among_its_calls(api):
    api.model = steps(Call("kitchen__no_such_tool"), Call("read_result", {"id": "none"}))
    async with proxy_for(api, servers={"kitchen": kitchen()}) as proxy:
        await proxy.chat().say("Go.")
        [turn] = (await data(proxy, "/ui/turns"))["turns"]
    assert (turn["calls"], turn["failed_calls"]) == (1, 1)


async def test_savings_cover_the_period_and_say_when_they_are_cut_short(api, monkeypatch):
    async with proxy_for(api) as proxy:
        logs = await store_turns(proxy, [*range(150), *range(200_000, 200_100)])
        day, week = await data(proxy, "/ui/savings?days=1"), await data(proxy, "/ui/savings?days=7")
        monkeypatch.setattr("bridge.adapters.http.ui.savings.MAX_BYTES", 1000)
        cut = await data(proxy, "/ui/savings?days=30")
    assert [(each["summary"]["turns"], each["partial"]) for each in (day, week, cut)] == [
        (150, False),
        (250, False),
        (100, True),
    ]
    assert week["summary"]["billed"]["dollars"] == pytest.approx(summarise(logs, {}).billed.dollars)


async def test_the_catalog_is_shown_as_each_agent_has_it(api):
    rules = [{"effect": "allow", "tools": ["kitchen__write"], "agents": ["finance"]}]
    async with proxy_for(api, servers={"kitchen": kitchen()}, agents=AGENTS, rules=rules) as proxy:
        for agent, denied in [("finance", ["crash"]), ("intern", ["crash", "write"])]:
            found = await data(proxy, f"/ui/tools?agent={agent}&effect=deny&q=LEDGER+save")
            assert [tool["name"] for tool in found["tools"]] == [f"kitchen__{name}" for name in denied]
        costs = [tool["tokens"] for tool in (await data(proxy, "/ui/tools?order=tokens"))["tools"]]
        assert costs == sorted(costs, reverse=True)


async def test_bad_parameters_are_refused_by_name(api):
    async with proxy_for(api) as proxy:
        for path, status, word in [
            ("/ui/tools?offset=-1", 400, "offset"),
            ("/ui/tools?agent=nobody", 404, "agent"),
            ("/ui/savings?days=many", 400, "days"),
            (f"/ui/savings?days={'9' * 5000}", 400, "days"),
            ("/ui/turns/%00%ff", 404, "turn"),
        ]:
            response = await get(proxy, path)
            assert response.status == status
            assert word in (await response.json())["error"]["message"]
