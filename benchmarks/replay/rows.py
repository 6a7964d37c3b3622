"""One set of runs, played by a classic agent: straight to the API, or through one new bridge."""

from contextlib import AsyncExitStack
from functools import partial

import aiohttp

from benchmarks.replay import chat
from benchmarks.replay.runs import origin_of
from benchmarks.replay.servers import recorded_servers
from bridge.replay.agent import converse
from bridge.replay.meter import MeteredApi
from bridge.replay.model import RecordedModel
from bridge.report.prices import Cost
from tests.support.proxy import proxy_for

CLASSIC = "classic"
ROWS = {
    "url": "Only the base URL changed",
    "auto": "The bridge runs the servers, `auto`",
    "local": "The same, `local`",
}
CACHES = ("cold", "warm")
MODEL = "claude-sonnet-4-5"
READ, WRITE, OUTPUT = 0.1, 1.25, 5
PAST_THE_CACHE_SECONDS = 4000


async def replay(runs, row, cache, wire="messages", api=None):
    """The bill for all of `runs`. `api` is a stand-in that has not been started."""
    served = row in ("auto", "local")
    async with AsyncExitStack() as stack:
        api = stack.enter_context(api or (MeteredApi() if wire == "messages" else chat.MeteredChatApi()))
        http = await stack.enter_async_context(aiohttp.ClientSession())
        url, settings = api.url, {}
        if served:
            servers = await stack.enter_async_context(recorded_servers(runs, api))
            rules = [{"effect": "allow", "tools": ["*"]}]
            # One recorded job is one turn, and the longest has about a hundred passes.
            settings = {"servers": servers, "rules": rules, "engine": row, "limits": {"rounds": 500}}
        if row != CLASSIC:
            url = (await stack.enter_async_context(proxy_for(api, **settings))).url
            url += "" if wire == "messages" else "/openai"
        for run in runs:
            if cache == "cold":
                api.advance(PAST_THE_CACHE_SECONDS)
            api.model = RecordedModel(run, partial(origin_of, run)) if served else RecordedModel(run)
            tools = [tool for tool in run.tools if not (served and origin_of(run, tool["name"]))]
            if wire == "messages":
                await converse(http, url, MODEL, api.model, tools)
            else:
                await chat.converse(http, url, api.model, tools)
            api.finish_run()
        return api.bill


def parts_of(bill):
    """The bill in units of one uncached input token."""
    cost = Cost.of(bill.passes, None)
    return {
        "uncached": cost.input_tokens - cost.cache_read_tokens - cost.cache_write_tokens,
        "reads": cost.cache_read_tokens * READ,
        "writes": cost.cache_write_tokens * WRITE,
        "output": cost.output_tokens * OUTPUT,
    }


def total_of(bill):
    return sum(parts_of(bill).values())
