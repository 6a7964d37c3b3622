"""Starting, sharing, cancelling and ending."""

import asyncio
import os
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import anthropic
import anyio
import psutil
import pytest

from bridge.adapters.sdk import BridgeError, ConfigError, attach
from bridge.testing import BUDGET_TASK, Call, Say, StandIn, TaskModel, budget_answer, steps
from tests.support.in_process import CLIENTS, bridge_for, client_for, finish, in_process
from tests.support.proxy import KEY, KITCHEN_SERVER, MODEL, text_of, turns

ROOT = Path(__file__).parents[2]
DIRECT = {"engine": "direct", "search": "off"}


def asking(text):
    return {"model": MODEL, "max_tokens": 100, "messages": [{"role": "user", "content": text}]}


def echo(text: str) -> str:
    return text


def echoing(view):
    return [Say(view.results[-1].text) if view.results else Call("app__echo", {"text": view.question})]


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def bridge_threads():
    return [thread for thread in threading.enumerate() if thread.name == "bridge"]


def run_python(api, *arguments):
    env = os.environ | {"ANTHROPIC_BASE_URL": api.url, "ANTHROPIC_API_KEY": KEY}
    done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"config": "missing.json"}, "missing.json"),
        ({"engin": "local"}, '^the keyword engin: unknown key .did you mean "engine"'),
        ({"engine": "x", "drain_seconds": 0}, "(?m)^the keyword drain_seconds: .*\n^the keyword engine: "),
        ({"limits": {"round": 1}}, "^the keyword limits: round: unknown key"),
        ({"allow": [1]}, "^the keyword allow: "),
        ({"rules": [{"effect": "allow", "tools": ["*"], "args": {"n": {"maximum": "x"}}}]}, "rule"),
        ({"tools": [echo]}, "app__echo"),
        ({"read_only_tools": echo}, "list of functions"),
        ({"config": {"mcpServers": {}}}, "path of a file"),
    ],
)
def test_a_bad_config_is_raised_by_the_line_that_attaches(settings, cause):
    before = bridge_threads()
    with StandIn(steps()) as api, pytest.raises(ConfigError, match=cause):
        attach(client_for(api), **settings)
    eventually(lambda: set(bridge_threads()) <= set(before))


def test_advice_about_the_store_names_the_keyword(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE theirs (id)")
    with pytest.raises(BridgeError, match=r"another store .*store= in Python"):
        bridge_for(store=str(path))


@pytest.mark.parametrize("mistake", [anthropic.Anthropic, "mcp.json"])
def test_only_a_client_can_be_attached(mistake):
    with bridge_for() as bridge, pytest.raises(ConfigError, match="takes a client"):
        bridge.attach(mistake)


def test_one_bridge_serves_threads_and_successive_event_loops():
    with StandIn(echoing) as api, bridge_for(read_only_tools=[echo], **DIRECT) as bridge:
        client = bridge.attach(bridge.attach(client_for(api)))
        assert client.middleware == (bridge,)

        async def ask_async(text):
            async with bridge.attach(client_for(api, anthropic.AsyncAnthropic)) as client:
                return await client.messages.create(**asking(text))

        def ask(number):
            text = f"question {number}"
            return asyncio.run(ask_async(text)) if number % 2 else client.messages.create(**asking(text))

        with ThreadPoolExecutor(4) as pool:
            assert list(map(text_of, pool.map(ask, range(16)))) == [f"question {n}" for n in range(16)]


@pytest.mark.parametrize("kind", CLIENTS)
@pytest.mark.parametrize("how", ["closed", "dropped"])
async def test_a_stream_that_is_given_up_cancels_its_turn(kind, how):
    started, cancelled = threading.Event(), threading.Event()

    async def wait() -> str:
        started.set()
        try:
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    def read_until_started(stream):
        # Reading is what carries the turn on, and a ping is all that follows the text.
        for _ in stream.response.iter_bytes():
            if started.wait(0.1):
                return

    async def aread_until_started(stream):
        async for _ in stream.response.aiter_bytes():
            if await finish(started.wait, 0.1):
                return

    with StandIn(steps([Say("Wait."), Call("app__wait")])) as api, pytest.MonkeyPatch.context() as patch:
        patch.setattr("bridge.turn.output.PING_SECONDS", 0.05)
        async with in_process(api, kind, read_only_tools=[wait], **DIRECT) as door:
            stream = await finish(door.client.messages.create, **asking("Go"), stream=True)
            if kind is anthropic.Anthropic:
                await anyio.to_thread.run_sync(read_until_started, stream)
            else:
                await aread_until_started(stream)
            if how == "closed":
                await finish(stream.close)
            else:
                del stream
            assert await finish(cancelled.wait, 10)
    assert len(turns(api)) == 1


def test_a_stream_that_is_dropped_unread_frees_its_turn():
    with (
        StandIn(lambda view: [Say(view.question)], event_delay=0.02) as api,
        bridge_for(read_only_tools=[echo], limits={"concurrent_turns": 1}) as bridge,
    ):
        client = bridge.attach(client_for(api))
        unread = client.messages.create(**asking("One"), stream=True)
        with pytest.raises(anthropic.APIStatusError, match="concurrent turns"):
            client.messages.create(**asking("Two"))
        del unread
        assert text_of(client.with_options(max_retries=3).messages.create(**asking("Three"))) == "Three"


async def test_cancelling_the_task_cancels_the_turn():
    cancelled = anyio.Event()

    async def wait() -> str:
        request.cancel()
        try:
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    with StandIn(steps(Call("app__wait"))) as api:
        async with in_process(api, read_only_tools=[wait], **DIRECT) as door:
            with anyio.CancelScope() as request:
                await door.client.messages.create(**asking("Go"))
            with anyio.fail_after(10):
                await cancelled.wait()


def test_closing_ends_the_requests_that_wait_and_refuses_later_ones():
    started, release = threading.Event(), threading.Event()

    def hang() -> str:
        started.set()
        return str(release.wait(60))

    with StandIn(steps(Call("app__hang"))) as api, ThreadPoolExecutor(1) as pool:
        with bridge_for(read_only_tools=[hang], **DIRECT) as bridge:
            client = bridge.attach(client_for(api))
            waiting = pool.submit(client.messages.create, **asking("Go"))
            assert started.wait(20)
        with pytest.raises(BridgeError, match="closed"):
            waiting.result(10)
        with pytest.raises(BridgeError, match="closed"):
            client.messages.create(**asking("Again"))
    release.set()


def test_a_bridge_that_is_dropped_stops():
    before = bridge_threads()
    bridge = bridge_for()
    (thread,) = set(bridge_threads()) - set(before)
    del bridge
    thread.join(20)
    assert not thread.is_alive()


CARELESS = """
import logging, os, psutil, sys, structlog
from anthropic import Anthropic
from bridge.adapters.sdk import BridgeError, attach

servers = {"kitchen": {"command": sys.executable, "args": [sys.argv[1]]}}
client = attach(Anthropic(), servers=servers, engine="local")
ask = dict(model="claude-opus-5-5", max_tokens=100, messages=[{"role": "user", "content": "Go"}])
assert "raw-row-0" in client.messages.create(**ask).content[-1].text
left_open = client.messages.create(**ask, stream=True)
assert not structlog.is_configured() and not logging.getLogger().handlers
print(*(child.pid for child in psutil.Process().children(recursive=True)), flush=True)
if os.fork() == 0:
    try:
        client.messages.create(**ask)
    except BridgeError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
structlog.get_logger().info("the application's own")
"""


def test_a_program_that_closes_nothing_ends_cleanly_and_keeps_its_logging():
    script = Call("run_python", {"code": "print(await kitchen__rows({'count': 1}))"})
    with StandIn(steps(script)) as api:
        done = run_python(api, "-W", "ignore::DeprecationWarning", "-c", CARELESS, KITCHEN_SERVER)
    children, forked, own = done.stdout.splitlines()
    assert len(children.split()) >= 3
    assert "fork" in forked
    assert "the application's own" in own
    (warning,) = done.stderr.splitlines()
    assert "2 tools are left out" in warning
    assert warning.endswith("allow=['kitchen__*']")

    def runs(pid):
        try:
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    eventually(lambda: not any(map(runs, children.split())))


def test_the_example():
    with StandIn(TaskModel([BUDGET_TASK])) as api:
        done = run_python(api, ROOT / "examples" / "in_process.py")
    assert (done.stdout.strip(), done.stderr) == (budget_answer(), "")
