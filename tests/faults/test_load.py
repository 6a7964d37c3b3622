"""A real bridge process under load. `LOAD_TURNS=10000` makes it the long run."""

import json
import os
import re
from contextlib import suppress
from types import SimpleNamespace

import aiohttp
import anyio
import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from bridge.formats.anthropic.reply import Reply
from bridge.formats.anthropic.response import Response
from bridge.testing import Say, StandIn
from bridge.upstream import sse
from tests.support.commands import served, write_config
from tests.support.proxy import KEY, MODEL, code, find, kitchen, proxy_for

TURNS = int(os.environ.get("LOAD_TURNS", "2000"))
HEADERS = {"x-api-key": KEY, "anthropic-version": "2023-06-01"}
MB = 1024 * 1024


def parrot(view):
    """Passes its question through a tool, and then lists every question whose output it can see."""
    if "k__echo" not in view.tools and "async def k__echo" not in view.text:
        return [find("k__echo")]
    if not view.results or view.results[-1].name == "search_tools":
        return code(f"print('heard', json.loads(await k__echo({{'q': {view.question!r}}}))['q'])")(view)
    return [Say(" ".join(re.findall(r"heard (\d+\.\d)", view.text)))]


async def converse(http, url, number, turns):
    messages = []
    for turn in range(turns):
        messages.append({"role": "user", "content": f"{number}.{turn}"})
        body = {"model": MODEL, "max_tokens": 99, "stream": True, "messages": messages}
        reply = Response(Reply(MODEL, streams=False), lambda _: None, lambda _: False)
        async with http.post(f"{url}/v1/messages", json=body) as response:
            reply.feed(await response.read())
        assert (response.status, reply.error) == (200, None)
        assert reply.content[-1]["text"] == " ".join(f"{number}.{n}" for n in range(turn + 1))
        messages.append({"role": "assistant", "content": reply.content})


async def crowd(url, numbers, turns):
    connector = aiohttp.TCPConnector(limit=0)
    async with (
        aiohttp.ClientSession(headers=HEADERS, connector=connector) as http,
        anyio.create_task_group() as tasks,
    ):
        for number in numbers:
            tasks.start_soon(converse, http, url, number, turns)


@pytest.mark.parametrize("engine", ["container", "local"])
async def test_500_conversations_at_once_stay_apart(tmp_path, engine):
    config = write_config(tmp_path, {"k": kitchen()})
    with (
        StandIn(parrot, record=False) as api,
        served(tmp_path, api, "--config", config, "--engine", engine) as bridge,
    ):
        await crowd(bridge.url, range(500), 2)
        assert [line for line in bridge.log() if line["level"] == "error"] == []
    assert api.refusals == []


@pytest.mark.timeout(300 + TURNS // 20)
async def test_memory_is_flat(tmp_path):
    config, sizes = write_config(tmp_path, {"k": kitchen()}), []
    with StandIn(parrot, record=False) as api, served(tmp_path, api, "--config", config) as bridge:
        for first in range(0, TURNS // 2, 25):
            await crowd(bridge.url, range(first, first + 25), 2)
            api.expire_containers()
            sizes.append(psutil.Process(bridge.process.pid).memory_info().rss / MB)
    print(f"MB over {TURNS} turns: {[round(size) for size in sizes[:: len(sizes) // 10]]}")
    assert sizes[-1] - sizes[len(sizes) // 2] < 5


async def test_a_client_that_does_not_read_holds_the_upstream_back():
    sent = 0

    async def flood(request):
        nonlocal sent
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        start = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
        await response.write(sse.encode({"type": "message_start", "message": {}}) + sse.encode(start))
        delta = {"type": "text_delta", "text": "x" * 65536}
        with suppress(ConnectionError):
            while sent < 200 * MB:
                await response.write(sse.encode({"type": "content_block_delta", "index": 0, "delta": delta}))
                sent += 65536
        return response

    app = web.Application()
    app.router.add_post("/v1/messages", flood)
    body = json.dumps({"model": MODEL, "stream": True, "messages": [{"role": "user", "content": "Hi"}]})
    async with TestServer(app, host="127.0.0.1") as upstream:
        api = SimpleNamespace(url=str(upstream.make_url("")))
        async with (
            proxy_for(api, servers={"k": kitchen()}) as proxy,
            aiohttp.ClientSession() as http,
            http.post(f"{proxy.url}/v1/messages", data=body) as response,
        ):
            before = None
            while sent != before:
                before = sent
                await anyio.sleep(0.3)
            assert response.status == 200
            assert 0 < sent < 50 * MB
