"""Large jobs cost in proportion, and input past a limit is refused, in a process with capped memory."""

import gc
import io
import json
import sys
import tracemalloc
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import anthropic
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from bridge.config.models import Server
from bridge.testing import Say
from bridge.upstream import sse
from tests.support import commands
from tests.support.mcp_front import http_bridge, http_client, run_python
from tests.support.mcp_kit import connected
from tests.support.proxy import KEY, Chat, code, find, text_of

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory cap"),
    pytest.mark.timeout(600),
]

SUPPORT = Path(commands.__file__).parent
MB = 1024 * 1024
CAP = 768 * MB
# Work that grew with the square of the size would make this 100.
GROWTH = 15
# How much two runs of the same job may differ.
NOISE = {"calls": 100_000, "memory": 20 * MB, "sent": 0}


def flood(*args):
    return {"command": sys.executable, "args": [str(SUPPORT / "mcp_flood.py"), *map(str, args)]}


@pytest.fixture
def metered(rig, tmp_path, monkeypatch):
    """Serves on the rig's store. What the process used is added to `runs` when it ends."""
    meter = tmp_path / "meter"
    monkeypatch.setattr(commands, "COMMAND", [sys.executable, SUPPORT / "metered.py", meter, str(CAP)])

    @asynccontextmanager
    async def serve(*flags, **servers):
        config = commands.write_config(tmp_path, servers, 'store = "store.db"\nprefetch = false')
        rig.api.requests.clear()
        with commands.served(tmp_path, rig.api, "--config", config, *flags) as bridge:
            bridge.event("ready")
            async with anthropic.AsyncAnthropic(base_url=bridge.url, api_key=KEY, max_retries=0) as client:
                yield bridge, Chat(client)
            bridge.process.terminate()
            assert bridge.process.wait() == 0
        sent = sum(len(request.raw) for request in rig.api.requests)
        serve.runs.append(json.loads(meter.read_text()) | {"sent": sent})

    serve.runs = []
    return serve


def assert_in_proportion(least, tenth, whole):
    """What even the least job takes is left out, as it would hide the growth."""
    for measure, noise in NOISE.items():
        allowed = GROWTH * max(tenth[measure] - least[measure], 0) + noise
        assert whole[measure] - least[measure] <= allowed, (measure, least, tenth, whole)


async def test_10000_tools(rig, metered):
    for count in (30, 1000, 10_000):
        name = f"f__get_{count - 1}"
        rig.play(find(name), code(f"print(await {name}({{}}))"))
        async with metered(f=flood(count)) as (_, chat):
            assert text_of(await chat.say(f"Ask the last of {count}")) == "[{}]\n"
    assert_in_proportion(*metered.runs)
    assert metered.runs[2]["sent"] < 1.1 * metered.runs[1]["sent"]


async def test_a_10_mb_result(rig, metered):
    for size in (0, MB, 10 * MB):
        rig.play(find("f__get_0"), code(f"print(len(json.loads(await f__get_0({{'bytes': {size}}}))))"))
        async with metered(f=flood(30)) as (_, chat):
            assert int(text_of(await chat.say(f"Count {size}"))) > size // 50
        assert "a raw row" not in rig.context
    assert_in_proportion(*metered.runs)


async def search_then_answer(request):
    """An API that checks nothing: the stand-in is slow to check 500 growing histories."""
    turn, answers = divmod(len((await request.json())["messages"]) // 2, 2)
    search = {"name": "search_tools", "input": {"query": f"f__get_{turn % 5} hidden-{turn}."}}
    block = {"type": "text", "text": "Done."} if answers else {"type": "tool_use", "id": f"t{turn}", **search}
    events = [
        {"type": "message_start", "message": {"type": "message", "role": "assistant"}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn" if answers else "tool_use"}},
        {"type": "message_stop"},
    ]
    return web.Response(body=b"".join(map(sse.encode, events)), content_type="text/event-stream")


async def test_a_500_turn_conversation(rig, metered):
    """Each request holds the whole history, so it is one turn's cost that may grow with the length."""
    app = web.Application()
    app.router.add_post("/v1/messages", search_then_answer)
    async with (
        TestServer(app, host="127.0.0.1") as quick,
        rig.open(servers={"f": flood(30)}, upstream={"url": str(quick.make_url(""))}) as proxy,
    ):
        messages = []
        # As `extra_body`, which the SDK does not walk through.
        short = proxy.chat(extra_body={"messages": messages})
        for turn in range(500):
            messages.append({"role": "user", "content": f"Question {turn}"})
            await short.send()
            messages.append(short.messages.pop())
    for turns in (1, 50, 500):
        rig.play(Say("The end."))
        async with metered(f=flood(30)) as (_, chat):
            chat.messages = messages[: 2 * turns]
            await chat.say("And now?")
        assert chat.headers["x-bridge-history"] == "restored"
        assert all(f"hidden-{turn}." in rig.context for turn in range(turns))
    assert_in_proportion(*metered.runs)


async def test_input_past_a_limit_is_refused_and_the_bridge_goes_on(rig, metered):
    async def upload():
        for _ in range(CAP // MB + 1):
            yield b" " * MB

    async with metered(f=flood(30), many=flood(20_001), pages=flood(0, 8 * MB)) as (bridge, chat):
        failed = {line["server"]: line["error"] for line in bridge.log() if line["event"] == "server failed"}
        assert "limits.catalog_tools" in failed["many"]
        assert "limits.result_bytes" in failed["pages"]

        async with aiohttp.ClientSession(headers={"x-api-key": KEY}) as http:
            for body, status in ((upload(), 413), (b'{"messages":' + b"[" * MB, 400)):
                async with http.post(f"{bridge.url}/v1/messages", data=body) as response:
                    assert response.status == status
            for path in ("/v1/messages", "/mcp"):
                async with http.post(
                    bridge.url + path, data=io.BytesIO(b"[" + b"{}," * 10 * MB + b"{}]")
                ) as response:
                    assert (response.status, "keys and values" in await response.text()) == (413, True)
        assert rig.api.requests == []

        for arguments, cause in (
            ({"bytes": CAP + MB}, "limits.result_bytes"),
            ({"depth": MB}, "nested too deeply"),
            ({"blocks": 10 * MB}, "keys and values"),
            ({"deep": json.loads("[" * 101 + "]" * 101)}, "more than 100 deep"),
            ({}, "[{}]"),
        ):
            rig.play(find("f__get_0"), code(f"print(await f__get_0({arguments}))"))
            assert cause in text_of(await chat.say("Go"))


async def test_a_list_that_is_refused_again_and_again_is_not_piled_up():
    """The collector is off, as it may not come round for a long time in a quiet bridge."""
    gc.disable()
    tracemalloc.start()
    try:
        async with connected(Server(**flood(0, MB)), result_bytes=2 * MB) as it:
            before = tracemalloc.get_traced_memory()[0]
            for _ in range(4):
                assert "limits.result_bytes" in str(await it.failure("any"))
            assert tracemalloc.get_traced_memory()[0] - before < 16 * MB
    finally:
        tracemalloc.stop()
        gc.enable()


async def test_results_too_large_for_the_api_are_not_piled_up(rig, metered, tmp_path):
    rig.play(find("f__get_0"), *[code(f"await f__get_0({{'bytes': {31 * MB}}})")] * 2, Say("Too much."))
    async with metered("--engine", "container", f=flood(30)) as (_, chat):
        assert text_of(await chat.say("Go")) == "Too much."
        assert rig.context.count("too large to send") == 2
        rig.play(Say("Still here."))
        await chat.say("Again")
        assert chat.headers["x-bridge-history"] == "restored"
    assert sum(file.stat().st_size for file in tmp_path.glob("store.db*")) < MB


async def test_a_pause_with_more_results_than_a_request_can_hold_stops_early(rig, metered):
    script = f"await asyncio.gather(*(f__get_0({{'bytes': {5 * MB}}}) for _ in range(100)))"
    rig.play(find("f__get_0"), code(script), Say("Too much."))
    async with metered("--engine", "container", f=flood(30)) as (_, chat):
        assert text_of(await chat.say("Go")) == "Too much."
        assert chat.headers["x-bridge-engine"] == "container"
        assert "too large to send" in rig.context
    print(f"A peak of {metered.runs[0]['memory'] // MB} MB")
    assert metered.runs[0]["memory"] < 400 * MB


async def test_a_large_message_reaches_the_mcp_front():
    async with http_bridge() as (_, url), http_client(url) as client:
        assert await run_python(client, f"len('{',' * 4 * MB}')") == f"{4 * MB}\n"
