import asyncio
import json
import time

import anyio
import pytest
from playwright.async_api import expect

from bridge.config import Rule
from bridge.gate import CallContext, operator_token
from bridge.report import turn_log
from bridge.scope import Scope
from bridge.testing import BUDGET_TASK, Call, Say, Script, StandIn, TaskModel, budget_answer, steps
from tests.support.browser import overflows, sign_in
from tests.support.proxy import MODEL, catalog_server, hr, kitchen, logged_calls, proxy_for
from tests.ui.logs import made_log, store_logs

MARKUP = "<img src=x onerror=\"document.title='run'\"></script><b>bold</b>"


def server_of(folder, tools):
    listed = [
        {
            "name": name,
            "description": text,
            "inputSchema": {"type": "object"},
            "annotations": {"readOnlyHint": True},
        }
        for name, text in tools.items()
    ]
    (folder / "catalog.json").write_text(json.dumps({"tools": listed}))
    return catalog_server(folder / "catalog.json")


async def test_signing_in_and_out_leaves_the_token_in_no_url_or_cookie(page):
    urls, agent = [], "agent-token-0123456789"
    page.on("request", lambda request: urls.append(request.url))
    with StandIn(steps()) as api:
        async with proxy_for(api, agents={"finance": {"token": agent}}) as proxy:
            assert (await page.goto(f"{proxy.url}/ui")).status == 401
            await page.get_by_label("Operator token").fill(agent)
            await page.keyboard.press("Enter")
            await expect(page.get_by_text("That is not an operator's token")).to_be_visible()
            await expect(page.get_by_role("navigation")).to_be_hidden()

            await sign_in(page, proxy)
            await page.reload()
            for nothing in ("No servers", "No turns yet", "No turns in this period"):
                await expect(page.get_by_text(nothing, exact=True)).to_be_visible()

            await page.get_by_role("button", name="Sign out").click()
            await expect(page.locator("#view")).to_be_empty()
            await page.reload()
            await expect(page.get_by_label("Operator token")).to_be_focused()
            token = operator_token(proxy.bridge.config)
    assert all(url.startswith((proxy.url, "data:")) and token not in url for url in urls)
    assert await page.context.cookies() == []


async def test_a_header_from_a_proxy_in_front_signs_in_and_a_stopped_bridge_is_noticed(page):
    with StandIn(steps()) as api:
        async with proxy_for(api) as proxy:
            await page.set_extra_http_headers(
                {"authorization": f"Bearer {operator_token(proxy.bridge.config)}"}
            )
            assert (await page.goto(f"{proxy.url}/ui#tools")).status == 200
            await expect(page.get_by_text("No tools", exact=True)).to_be_visible()
    await expect(page.get_by_text("The bridge does not answer")).to_be_visible()


async def test_a_turn_shows_its_savings_script_and_calls_by_keyboard_on_a_narrow_window(page):
    await page.set_viewport_size({"width": 360, "height": 740})
    servers = {"hr": hr(), "gone": {"command": "no-such-program"}}
    with StandIn(TaskModel([BUDGET_TASK])) as api:
        async with proxy_for(api, servers=servers) as proxy:
            await proxy.chat().say(BUDGET_TASK.prompt)
            await sign_in(page, proxy)
            await expect(page.locator(".tile").first).to_contain_text("Input tokens saved")
            await expect(page.locator(".servers li")).to_contain_text(["no-such-program", "ready"])
            await page.locator(".plot").press("ArrowLeft")
            await expect(page.locator(".readout")).to_contain_text("1 turn")
            billed, classic = [
                await page.locator(f".current .{side}").bounding_box() for side in ("billed", "classic")
            ]
            assert 0 < billed["height"] < classic["height"] / 2
            assert not await overflows(page)

            await page.get_by_role("link", name="Turns", exact=True).press("Enter")
            await page.locator(".when a").press("Enter")
            await page.locator(".script summary").last.press("Enter")
            await expect(page.locator(".output")).to_have_text(budget_answer())
            await expect(page.locator("pre").first).to_contain_text("asyncio.gather")
            await page.locator("summary", has_text="hr__get_expenses").last.press("Enter")
            await expect(page.locator(".calls li")).to_have_count(20)
            assert not await overflows(page)

            await page.get_by_role("link", name="Tools").press("Enter")
            await expect(page.locator("tr", has_text="hr__refund")).to_contain_text("deny")
            assert not await overflows(page)


async def test_a_loss_is_called_a_loss(page):
    log = turn_log.TurnLog("1", "1", None, None, MODEL, time.time(), passes=[turn_log.Pass(900)] * 3)
    with StandIn(steps()) as api:
        async with proxy_for(api) as proxy:
            await proxy.bridge.store.put("scope", turn_log.entry(log))
            await sign_in(page, proxy)
            await expect(page.locator(".tile")).to_contain_text(
                ["Input tokens lost1.8K200% more", "Money lost"]
            )


@pytest.mark.parametrize(("button", "outcome"), [("Approve", "approved"), ("Refuse", "refused")])
async def test_a_waiting_call_is_shown_exactly_and_answered(page, tmp_path, button, outcome):
    arguments = {"count": 2**63 + 1, "to": "pay\u202eme", "note": MARKUP}
    settings = {"rules": [{"effect": "ask", "tools": ["*write"]}], "engine": "direct", "search": "off"}
    with StandIn(steps(Call("kitchen__write", arguments))) as api:
        async with proxy_for(api, servers={"kitchen": kitchen(tmp_path / "calls")}, **settings) as proxy:
            await sign_in(page, proxy, "approvals")
            await expect(page.get_by_text("No call is waiting")).to_be_visible()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(proxy.chat().say, "Go.")
                await expect(page).to_have_title("(1) ptc-bridge")
                for shown in ("9223372036854775809", "pay\\u{202e}me", "<b>bold</b>"):
                    await expect(page.locator(".approval pre")).to_contain_text(shown)
                await page.get_by_role("button", name=button).press("Enter")
                await expect(page.locator(".approval .badge")).to_have_text(outcome)
    ran = [call["arguments"] for call in logged_calls(tmp_path / "calls")]
    assert ran == ([arguments] if outcome == "approved" else [])


async def test_text_from_tools_models_and_clients_stays_text(page, tmp_path):
    code = f"print(await odd__look({{'text': {MARKUP!r}}}))"
    with StandIn(steps(Script(code), Say("Done."))) as api:
        async with proxy_for(
            api, servers={"odd": server_of(tmp_path, {"look": MARKUP})}, search="off", engine="container"
        ) as proxy:
            await proxy.chat(extra_headers={"x-bridge-user": MARKUP}).say("Go.")
            await sign_in(page, proxy)
            await expect(page.locator(".facts")).to_contain_text(MARKUP)
            for row in await page.locator("summary").all():
                await row.click()
            for place in (".script pre >> nth=0", ".output", ".calls"):
                await expect(page.locator(place)).to_contain_text("<b>bold</b>")
            assert await page.locator("img, b").count() == 0
            await page.get_by_role("link", name="Tools").click()
            await expect(page.locator(".tool p")).to_have_text(MARKUP)
            assert await page.locator("img, b").count() == 0


async def test_ten_thousand_tools_are_paged_and_searched(page, tmp_path):
    tools = {f"tool_{n:04}": f"Look at {'zebras' if n == 7777 else 'things'}." for n in range(10_000)}
    with StandIn(steps()) as api:
        async with proxy_for(api, servers={"big": server_of(tmp_path, tools)}) as proxy:
            await sign_in(page, proxy, "tools")
            await expect(page.get_by_role("status")).to_contain_text("50 of 10,000 tools")
            await expect(page.locator("tbody tr")).to_have_count(50)
            await page.get_by_role("button", name="Next").press("Enter")
            await expect(page.locator(".tool code").first).to_have_text("big__tool_0050")
            await expect(page.get_by_role("button", name="Next")).to_be_focused()
            await page.get_by_label("Search tools").fill("Zebra")
            await expect(page.locator(".tool code")).to_have_text(["big__tool_7777"])
            await page.get_by_label("Policy").select_option("deny")
            await expect(page.get_by_text("No tool matches")).to_be_visible()


async def test_tools_are_found_as_their_server_spells_them_and_follow_a_reload(page, tmp_path):
    server = server_of(tmp_path, {"get-user": "", "drop-table": ""}) | {"exclude_tools": ["drop-*"]}
    with StandIn(steps()) as api:
        async with proxy_for(api, servers={"my-hr": server}) as proxy:
            await sign_in(page, proxy, "tools?q=drop-table")
            await expect(page.locator(".policy")).to_have_text("excludedexclude_tools matches it")
            await page.get_by_label("Search tools").fill("my-hr__get-user")
            await expect(page.locator(".policy .badge")).to_have_text("allow")
            rules = [Rule(effect="deny", tools=["*"])]
            await proxy.bridge.reload(proxy.bridge.config.model_copy(update={"rules": rules}))
            await expect(page.locator(".policy .badge")).to_have_text("deny", timeout=15_000)


async def test_each_waiting_call_says_how_it_ended(page):
    operators = {name: {"token": f"{name}-0123456789", "roles": ["approve"]} for name in ("ann", "bob")}
    settings = {"servers": {"k": kitchen()}, "default": "ask", "operators": operators}
    with StandIn(steps()) as api:
        async with proxy_for(api, **settings) as proxy:
            gate, cards = proxy.bridge.gate, page.locator(".approval")
            await sign_in(page, proxy, token="ann-0123456789")
            await expect(page.get_by_role("navigation").get_by_role("link")).to_have_count(1)
            calls = []
            for count in range(1, 4):
                call = gate.call(CallContext(Scope()), "k__write", {"count": count})
                calls.append(asyncio.ensure_future(call))
                while len(await gate.approvals.pending()) < count:
                    await anyio.sleep(0.01)
            await expect(cards).to_have_count(3)
            await gate.approvals.answer((await gate.approvals.pending())[1].id, True, "bob")
            await cards.first.get_by_role("button", name="Approve").dblclick()
            calls[2].cancel()
            await asyncio.wait(calls)
            await expect(cards).to_contain_text(
                ["approved by ann", "approved by bob", "Its turn ended first"]
            )
            await expect(page.locator("#problem")).to_be_hidden()


async def test_a_viewer_cannot_answer_and_sees_a_call_expire(page):
    operators = {"ann": {"token": "ann-0123456789", "roles": ["view"]}}
    settings = {"servers": {"k": kitchen()}, "default": "ask", "approvals": {"timeout": 4}}
    with StandIn(steps()) as api:
        async with proxy_for(api, operators=operators, **settings) as proxy:
            await sign_in(page, proxy, "approvals", token="ann-0123456789")
            await proxy.bridge.gate.call(CallContext(Scope()), "k__write", {})
            await expect(page.locator(".approval")).to_contain_text("Nobody answered in time")
            await expect(page.locator(".approval button")).to_have_count(0)


async def test_a_hung_bridge_is_noticed_and_so_is_its_recovery(page, monkeypatch):
    with StandIn(steps()) as api:
        async with proxy_for(api) as proxy:
            await sign_in(page, proxy, "tools")
            recovered, scan = anyio.Event(), proxy.bridge.store.scan

            async def hang(*args, **options):
                await recovered.wait()
                return await scan(*args, **options)

            monkeypatch.setattr(proxy.bridge.store, "scan", hang)
            await expect(page.get_by_text("The bridge has stopped answering")).to_be_visible()
            recovered.set()
            await expect(page.locator("#problem")).to_be_hidden()


async def test_a_long_turn_shows_its_one_failure_first_and_its_pauses_as_one_row(page):
    log = made_log(time.time(), calls=900, engine="container")
    log.calls[800].outcome, log.calls[800].error = "error", "Error: no such employee"
    log.rounds[1:1] = [turn_log.RoundLog(log.started + 1, 0.01, "tool_use")] * 40
    with StandIn(steps()) as api:
        async with proxy_for(api) as proxy:
            await store_logs(proxy.bridge.store, [log])
            await sign_in(page, proxy, f"turns/{log.id}")
            await expect(page.locator(".pause .name")).to_have_text("Script resumes \u00d740")
            await page.locator(".call summary").click()
            await expect(page.locator(".calls li").first).to_contain_text("no such employee")
            await page.locator(".call").get_by_role("button", name="Show more (700)").click()
            await expect(page.locator(".calls li")).to_have_count(400)
