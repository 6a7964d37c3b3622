"""One set of runs, played by a classic agent: straight to the API, or through one new bridge."""

from contextlib import AsyncExitStack

import aiohttp

from benchmarks.replay.meter import MeteredApi
from benchmarks.replay.model import RecordedModel
from benchmarks.replay.servers import recorded_servers
from bridge.jsonio import dumps, loads
from tests.support.proxy import KEY, proxy_for

CLASSIC = "classic"
ROWS = {
    "url": "Only the base URL changed",
    "auto": "The bridge runs the servers, `auto`",
    "local": "The same, `local`",
}
CACHES = ("cold", "warm")
MODEL = "claude-sonnet-4-5"
MARKER = {"cache_control": {"type": "ephemeral"}}
HEADERS = {"x-api-key": KEY, "anthropic-version": "2023-06-01", "content-type": "application/json"}
PAST_THE_CACHE_SECONDS = 4000


async def replay(runs, row, cache):
    """The bill for all of `runs`."""
    served = row in ("auto", "local")
    async with AsyncExitStack() as stack:
        api = stack.enter_context(MeteredApi())
        http = await stack.enter_async_context(aiohttp.ClientSession(headers=HEADERS))
        url, settings = api.url, {}
        if served:
            servers = await stack.enter_async_context(recorded_servers(runs, api))
            rules = [{"effect": "allow", "tools": ["*"]}]
            # One recorded job is one turn, and the longest has about a hundred passes.
            settings = {"servers": servers, "rules": rules, "engine": row, "limits": {"rounds": 500}}
        if row != CLASSIC:
            url = (await stack.enter_async_context(proxy_for(api, **settings))).url
        for run in runs:
            if cache == "cold":
                api.advance(PAST_THE_CACHE_SECONDS)
            api.model = RecordedModel(run, served)
            tools = [tool for tool in run.tools if not (served and run.origin(tool["name"]))]
            await _converse(http, url, api.model, tools)
            api.finish_run()
        return api.bill


async def _converse(http, url, model, tools):
    """The agent's loop. It marks its tools, its system prompt and its last message for the cache."""
    run = model.run
    params = {"model": MODEL, "max_tokens": 32_000}
    if tools:
        params["tools"] = _marked(tools)
    if run.system:
        params["system"] = _marked([{"type": "text", "text": run.system}])
    history, content = [], run.question
    while True:
        body = params | {"messages": [*history, {"role": "user", "content": _marked(content)}]}
        async with http.post(f"{url}/v1/messages", data=dumps(body)) as response:
            if response.status != 200:
                raise RuntimeError(f"In {run.id}: {response.status} {await response.text()}")
            reply = loads(await response.read())["content"]
        history += [{"role": "user", "content": content}, {"role": "assistant", "content": reply}]
        content = [
            {
                "type": "tool_result",
                "tool_use_id": call["id"],
                "content": model.result_for(call["name"], call["input"]),
            }
            for call in reply
            if call["type"] == "tool_use"
        ]
        if not content and model.done == len(run.steps):
            return
        content = content or model.step.reply or [{"type": "text", "text": "Go on."}]


def _marked(blocks):
    return [*blocks[:-1], blocks[-1] | MARKER]
