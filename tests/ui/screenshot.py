"""Makes `docs/images/ui.png`: `python -m tests.ui.screenshot`.

The turns are real ones against the stand-in. Copies of their logs are dated back and given
other owners, to fill the chart and the tables.
"""

import os
import secrets

import anyio
from msgspec.structs import replace

from bridge.report import turn_log
from bridge.testing import BUDGET_TASK, StandIn, TaskModel
from tests.support.browser import chromium, sign_in
from tests.support.outside import ROOT
from tests.support.proxy import KEY, hr, kitchen, proxy_for

TURNS_BY_DAYS_AGO = [17, 21, 19, 16, 18, 5, 4, 14, 15, 11, 12, 8, 2, 3]
PEOPLE = [("finance", "u-1042")] * 3 + [("finance", "u-2210")] * 2 + [("support", "u-3307")]
LABEL = """
const label = Object.assign(document.createElement("span"), {className: "badge warn"});
label.textContent = "Stand-in traffic";
document.querySelector("nav").after(label);
scrollTo(0, 0);
"""


async def fill(proxy):
    logs = []
    proxy.bridge.observers.append(lambda turn, _: logs.append(turn))
    for _ in range(3):
        await proxy.chat(extra_headers={"x-bridge-user": "u-1042"}).say(BUDGET_TASK.prompt)
    for days, count in enumerate(TURNS_BY_DAYS_AGO):
        for number in range(1, count + 1):
            started = logs[0].started - days * 86_400 - number * 60
            name = f"{int(started * 1e6):013x}{number:016x}"
            agent, user = PEOPLE[(days + number) % len(PEOPLE)]
            copy = replace(logs[1], id=name, conversation=name, started=started, agent=agent, user=user)
            await proxy.bridge.store.put("demo", turn_log.entry(copy))


async def main():
    settings = {"servers": {"hr": hr(), "kitchen": kitchen()}, "operator_token": secrets.token_hex()}
    settings |= {"agents": {"finance": {"token": KEY}}, "upstream": {"api_key": secrets.token_hex()}}
    with StandIn(TaskModel([BUDGET_TASK])) as api:
        async with proxy_for(api, engine="local", **settings) as proxy, chromium() as browser:
            await fill(proxy)
            page = await browser.new_page(viewport={"width": 1280, "height": 800}, device_scale_factor=1.25)
            await sign_in(page, proxy)
            await page.locator(".plot").wait_for()
            await page.locator(".step.script summary").click()
            await page.locator(".output").wait_for()
            await page.mouse.move(0, 0)
            await page.evaluate(LABEL)
            await page.screenshot(path=ROOT / "docs" / "images" / "ui.png", full_page=True)


if __name__ == "__main__":
    os.environ["BRIDGE_SEMANTIC_MODEL"] = "off"
    anyio.run(main)
