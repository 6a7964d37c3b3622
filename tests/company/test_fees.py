"""What a budget counts besides tokens at the standard rate."""

import anyio
import pytest

from bridge.scope import Scope
from bridge.testing import Say, wire
from tests.support import playback as played
from tests.support.proxy import MODEL, code, find

BUDGETS = [{"dollars": 100, "period": "day"}]
STREAMS = pytest.mark.parametrize("stream", [False, True])


async def comes_to(bridge, dollars):
    """A request is charged just after its client has the reply."""
    for _ in range(100):
        spent = await bridge.budgets.spent(bridge.config, bridge.config.budgets[0], Scope())
        if spent >= dollars - 1e-4:
            break
        await anyio.sleep(0.05)
    assert spent == pytest.approx(dollars, abs=1e-4)


@STREAMS
async def test_anthropics_searches_and_a_container_that_many_rounds_share(rig, stream, monkeypatch):
    free = {MODEL: {"input": 0, "cache_read": 0, "output": 0}}
    proxy = await rig.start(engine="container", budgets=BUDGETS, prices=free)
    rig.play(find("k__echo"), code("await k__echo({'a': 1})\nawait k__echo({'a': 2})"), Say("Done."))
    await proxy.chat(stream=stream).say("Echo twice")
    container = 0.05 * 5 / 60
    await comes_to(proxy.bridge, container)
    monkeypatch.setitem(wire.SERVER_TOOL_USE, "server_tool_use", {"web_search_requests": 3})
    rig.play(Say("Found."))
    await proxy.chat(stream=stream).say("Search the web")
    await comes_to(proxy.bridge, container + 0.03)


@STREAMS
@pytest.mark.parametrize("tools", [False, True], ids=["untouched", "bridged"])
async def test_openais_searches_containers_and_tiers(stream, tools):
    def item(kind, **fields):
        return {"type": f"{kind}_call", "id": played.unique("x"), "status": "completed", **fields}

    ran = item("code_interpreter", container_id="cntr_1")
    searches = [item("web_search", action={"type": kind}) for kind in ("search", "search", "open_page")]
    interpreter = {"type": "code_interpreter", "container": {"type": "auto", "memory_limit": "4g"}}
    # A dollar for the ten output tokens of each response.
    prices = {played.MODEL: {"input": 0, "cache_read": 0, "output": 100_000}}
    async with played.playback(tools=tools, budgets=BUDGETS, prices=prices) as api:
        total = 0
        for output, tier, dollars in [
            ([*searches, item("file_search")], "default", 1.0225),
            ([ran], "default", 1.12),
            ([ran], "priority", 2),
            ([], "flex", 0.5),
        ]:
            body = played.response(*output, played.said("Hi"), service_tier=tier)
            api.will(played.streamed(body) if stream else body)
            request = {"model": played.MODEL, "input": "Go", "tools": [interpreter], "stream": stream}
            async with api.client.responses.with_streaming_response.create(**request) as reply:
                await reply.read()
            await comes_to(api.bridge, total := total + dollars)
