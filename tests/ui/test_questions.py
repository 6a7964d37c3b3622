"""What an operator comes to the page to learn, at a desktop's width and at a small phone's."""

import asyncio
import time
from datetime import datetime

import anthropic
import pytest
from playwright.async_api import expect

from bridge.report.summary import one_line, summarise
from bridge.report.turn_log import Pass
from bridge.testing import Call, Say, StandIn, steps
from tests.support.browser import overflows, sign_in
from tests.support.proxy import code, kitchen, proxy_for
from tests.ui.logs import company_logs, made_log, store_logs

FAILING_SCRIPT = """
await asyncio.gather(
    k__fail({"note": "x" * 5000, "count": 7}),
    k__write({"count": 500}),
    k__write({"count": 5}),
    return_exceptions=True,
)
print("line\\n" * 2000)
{}["total"]
"""


@pytest.fixture(params=[1280, 320])
async def page(page, request):
    await page.set_viewport_size({"width": request.param, "height": 720})
    return page


@pytest.fixture(scope="module")
async def crowded(tmp_path_factory):
    """A bridge with 10,000 turns, of which an old one is unlike the rest."""
    logs = company_logs(10_000)
    needle = logs[9000] = made_log(logs[9000].started, "legal", "zoë@example.com", "my_crm__close_account")
    needle.scripts[0].failed = True
    with StandIn(steps()) as api:
        async with proxy_for(api, store=str(tmp_path_factory.mktemp("ui") / "store.db")) as proxy:
            await store_logs(proxy.bridge.store, logs)
            yield proxy, logs, needle


async def test_who_spends_and_saves_in_a_period_that_a_reload_keeps(page, crowded):
    proxy, logs, _ = crowded
    await sign_in(page, proxy, "overview?days=1")
    await page.get_by_label("Measure").select_option("dollars")
    await page.reload()
    await expect(page.get_by_label("Measure")).to_have_value("dollars")
    await expect(page.locator(".tile .period")).to_have_text(["Last 24 hours"] * 4)
    day = summarise(logs[:1400], {})
    await expect(page.locator(".by-agent tbody tr")).to_have_count(5)
    await page.get_by_label("Find user").fill("user-137")
    user = day.by_user["user-137"]
    spent, saved = user.billed.dollars, user.classic.dollars - user.billed.dollars
    row = page.locator(".by-user tbody tr")
    await expect(row.locator("td")).to_contain_text(["user-137", "7", f"${spent:.2f}", f"${saved:.2f}"])
    assert not await overflows(page)
    await row.get_by_role("link").click()
    await expect(page.locator(".turns .user")).to_have_text(["user-137"] * 25)


@pytest.mark.parametrize(("catalog", "percent"), [(9_700, 91), (900_000, 99)])
async def test_the_share_saved_is_the_one_that_report_gives(page, catalog, percent):
    passes = [Pass(1000, output_tokens=1)]
    log = made_log(time.time() - 5, calls=0, passes=passes, scripts=[], catalog_tokens={"hr": catalog})
    assert f" {percent}% fewer" in one_line([log], {})
    with StandIn(steps()) as api:
        async with proxy_for(api) as proxy:
            await store_logs(proxy.bridge.store, [log])
            await sign_in(page, proxy)
            await expect(page.locator(".tile .badge").first).to_have_text(f"{percent}% less")


async def test_whose_budget_is_used_up(page):
    budgets = [{"dollars": 0.0001, "per": "user"}, {"dollars": 500, "period": "month"}]
    with StandIn(steps(Say("Hello."))) as api:
        async with proxy_for(api, servers={"k": kitchen()}, budgets=budgets) as proxy:
            await proxy.chat(extra_headers={"x-bridge-user": "ann"}).say("Hello")
            await sign_in(page, proxy)
            rows = page.locator(".budgets tbody tr")
            await expect(rows).to_contain_text(["user ann", "of $500.00 a month"])
            await expect(rows.first.locator(".badge")).to_have_text("used up")
            assert not await overflows(page)
            with pytest.raises(anthropic.APIStatusError):
                await proxy.chat(extra_headers={"x-bridge-user": "ann"}).say("Again")
            await expect(page.get_by_label("What went wrong")).to_contain_text("for user 'ann' is used up")


async def test_one_turn_is_found_among_ten_thousand(page, crowded):
    proxy, logs, needle = crowded
    await sign_in(page, proxy, "turns")
    links = page.locator(".turns .when a")
    minute = datetime.fromtimestamp(needle.started).strftime("%Y-%m-%dT%H:%M")
    for fields in [
        {"Search turns": needle.id},
        {"Search turns": needle.id[-8:]},
        {"Search turns": "ZOË"},
        {"Search turns": "my-crm__close-account"},
        {"User": needle.user},
        {"From": minute, "Until": minute},
    ]:
        await expect(links).to_have_count(25)
        for label, text in fields.items():
            await page.get_by_label(label, exact=True).fill(text)
        await expect(links).to_have_count(1)
        await expect(links).to_have_attribute("href", f"#turns/{needle.id}")
        for label in fields:
            await page.get_by_label(label, exact=True).clear()

    await expect(page).to_have_url(f"{proxy.url}/ui#turns")
    await page.get_by_role("button", name="Next").click()
    await page.locator(f'[data-key="{logs[30].id}"]').click()
    await expect(page.locator(".facts")).to_contain_text(logs[30].user)
    await page.go_back()
    await expect(page.get_by_role("status")).to_have_text("Page 2")
    assert not await overflows(page)
    await page.get_by_label("Outcome").select_option("problem")
    await expect(page.locator(".turns .badge.bad")).to_have_text(["script failed"])


@pytest.mark.parametrize("engine", ["local", "container"])
async def test_exactly_why_each_call_failed(page, engine):
    script = code(FAILING_SCRIPT)
    rules = [
        {"effect": "ask", "tools": ["k__write"], "args": {"count": {"maximum": 10}}},
        {"effect": "deny", "tools": ["k__echo"]},
    ]
    with StandIn(steps(Call("k__echo"), script, Say("It failed."))) as api:
        async with proxy_for(
            api, servers={"k": kitchen()}, rules=rules, engine=engine, search="off"
        ) as proxy:
            chat, approvals = proxy.chat(), proxy.bridge.gate.approvals
            turn = asyncio.ensure_future(chat.say("Go."))
            while not (waiting := await approvals.pending()):
                assert not turn.done(), turn.result()
                await asyncio.sleep(0.02)
            await approvals.answer(waiting[0].id, False, "ann")
            await turn
            await sign_in(page, proxy, "turns?outcome=call_failed")
            await page.locator(".when a").click()
            entries = page.get_by_label("What went wrong").get_by_role("listitem")
            for words in [
                ("k__fail", '"count": 7', '"note": "xxx', 'Error: {"note": "xxx', "characters left out"),
                ('"count": 500', "by default only read-only tools run"),
                ('"count": 5}', "rule 1 asks a person", "refused by ann"),
                ("k__echo", "rule 2 denies it"),
                ("Script", "KeyError: 'total'"),
            ]:
                entry = entries
                for word in words:
                    entry = entry.filter(has_text=word)
                await expect(entry).to_be_visible(timeout=5000)
            assert not await overflows(page)
            own = await proxy.client.get(f"/turns/{chat.headers['x-bridge-turn']}", cast_to=object)
            assert {(call["rule"], call["approver"]) for call in own["calls"]} == {("", "")}


async def test_a_server_that_is_down_is_seen_at_once_in_every_section(page):
    servers = {f"fine{n}": {"url": "http://127.0.0.1:9/mcp", "per_user": True} for n in range(6)}
    servers |= {"payroll": {"command": "no-such-program"}, "k": kitchen()}
    with StandIn(steps()) as api:
        async with proxy_for(api, servers=servers) as proxy:
            await sign_in(page, proxy)
            await expect(page.locator(".servers li").first).to_contain_text("no-such-program")
            for section in ("Overview", "Turns", "Tools", "Approvals"):
                await page.get_by_role("navigation").get_by_role("link", name=section).click()
                await expect(page.get_by_text("A server is down: payroll.")).to_be_in_viewport()
                assert not await overflows(page)
            await expect(page).to_have_title("A server is down · ptc-bridge")
