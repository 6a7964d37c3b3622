"""Local scripts in real bridges, under load and kills. `CONVERSATIONS=1000` makes it the long run."""

import os
import re
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from random import Random

import aiohttp
import anyio
import psutil
import pytest

from benchmarks.speed.processes import free_port
from bridge.testing import Say, StandIn
from tests.support.commands import served, write_config
from tests.support.nginx import running_nginx
from tests.support.proxy import KEY, MODEL, WEATHER, code, find, kitchen
from tests.support.redis import redis_server  # noqa: F401

CONVERSATIONS = int(os.environ.get("CONVERSATIONS", "60"))
MB = 1024 * 1024
STEPS = 10
# So many that the bridge adopts them.
TOOLS = [{**WEATHER, "name": f"tool_{n}", "description": f"Filler {n}. " * 50} for n in range(80)]

FIRST = """
from dataclasses import dataclass
@dataclass
class Heard:
    question: str
heard, rows = [], json.loads(await k__rows({"count": 200}))
async def hear(question):
    heard.append(Heard(json.loads(await k__echo({"q": question}))["q"]))
    print(len(rows), *(each.question for each in heard))
"""
TEN_STEPS = """
import time, uuid
total = 0
for step in range({steps}):
    total += int(await tool_0({{"job": {job}, "step": step, "at": time.time(), "key": str(uuid.uuid4())}}))
print("total", total)
"""
ROUND_ROBIN = """
upstream replicas {{ server 127.0.0.1:{} max_fails=0; server 127.0.0.1:{} max_fails=0; }}
server {{
    listen 127.0.0.1:{};
    location / {{ proxy_pass http://replicas; proxy_set_header Host $http_host; proxy_read_timeout 600s; }}
}}
"""

pytestmark = pytest.mark.timeout(300 + CONVERSATIONS)


def client():
    return aiohttp.ClientSession(
        headers={"x-api-key": KEY, "anthropic-version": "2023-06-01"},
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(),
    )


def memory_of(pid):
    """With each shared page counted once."""
    process, total = psutil.Process(pid), 0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total


def rememberer(view):
    if "async def k__echo" not in view.text:
        return [find("k__echo", "k__rows")]
    if view.results and view.results[-1].name == "run_python":
        return [Say(view.results[-1].text)]
    return code(f"{FIRST * view.question.endswith('.0')}await hear({view.question!r})")(view)


@pytest.mark.skipif(sys.platform != "linux", reason="reads proportional set sizes")
async def test_conversations_at_once_keep_their_own_variables_within_1_gib(tmp_path):
    peak, started = 0, time.monotonic()

    async def converse(number):
        messages = []
        for turn in range(5):
            messages.append({"role": "user", "content": f"{number}.{turn}"})
            body = {"model": MODEL, "max_tokens": 999, "messages": messages}
            async with http.post(f"{bridge.url}/v1/messages", json=body) as response:
                reply = await response.json()
            assert response.status == 200, reply
            assert reply["content"][-1]["text"].split() == [
                "200",
                *(f"{number}.{n}" for n in range(turn + 1)),
            ]
            messages.append({"role": "assistant", "content": reply["content"]})

    async def watch():
        nonlocal peak
        while True:
            peak = max(peak, await anyio.to_thread.run_sync(memory_of, bridge.process.pid))
            await anyio.sleep(0.5)

    config = write_config(tmp_path, {"k": kitchen()})
    with (
        StandIn(rememberer, record=False) as api,
        served(tmp_path, api, "--config", config, "--engine", "local") as bridge,
    ):
        async with client() as http, anyio.create_task_group() as watching:
            watching.start_soon(watch)
            async with anyio.create_task_group() as tasks:
                for number in range(CONVERSATIONS):
                    tasks.start_soon(converse, number)
            watching.cancel_scope.cancel()
        events = dict(
            re.findall(r'bridge_sandbox_events_total{event="(\w+)"} (\d+)', bridge.get("/metrics").text)
        )
    seconds = time.monotonic() - started
    print(
        f"{CONVERSATIONS} conversations of 5 turns: {seconds:.0f} s, a peak of {peak / MB:.0f} MB, {events}"
    )
    assert peak < 1024 * MB
    assert int(events["restored"]) > 0


async def test_paused_scripts_go_on_across_replicas_and_kills(tmp_path, redis_server):  # noqa: F811
    jobs, started = CONVERSATIONS // 2, time.monotonic()
    calls, passes, retried, ports = Counter(), Counter(), Counter(), [free_port(), free_port()]

    def model(view):
        job = int(view.question)
        if "async def tool_0" not in view.text:
            stage, step = "first", [find("tool_0")]
        elif view.results and view.results[-1].name == "run_python":
            stage, step = "last", [Say(view.results[-1].text)]
        else:
            stage, step = "script", code(TEN_STEPS.format(job=job, steps=STEPS))(view)
        passes[job, stage] += 1
        return step

    async def send(job, step, messages):
        body = {"model": MODEL, "max_tokens": 999, "tools": TOOLS, "messages": messages}
        for attempt in range(100):
            with suppress(aiohttp.ClientError):
                headers = {"x-stainless-retry-count": str(attempt)}
                async with http.post(f"{url}/v1/messages", json=body, headers=headers) as response:
                    if response.status != 502:
                        assert response.status == 200, await response.text()
                        return (await response.json())["content"]
            retried[job, step] += 1
            await anyio.sleep(0.2)
        pytest.fail("no replica answers")

    async def work(job):
        messages = [{"role": "user", "content": str(job)}]
        for step in range(STEPS):
            content = await send(job, step, messages)
            [call] = [block for block in content if block["type"] == "tool_use"]
            calls[call["input"]["job"], call["input"]["step"]] += 1
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": str(job + step)}
            messages += [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]
        *_, reply = await send(job, STEPS, messages)
        assert reply["text"].split() == ["total", str(sum(range(job, job + STEPS)))]

    def start(index):
        (folder := tmp_path / f"replica-{len(replicas)}").mkdir()
        flags = ("--engine", "local", "--store", redis_server.url, "--port", ports[index])
        replicas.append(stack.enter_context(served(folder, api, *flags)))

    async def sabotage():
        random = Random(1)
        for kill in range(kills):
            while calls.total() < jobs * STEPS * (kill + 1) // (kills + 1):
                await anyio.sleep(0.01)
            await anyio.sleep(random.random() / 10)
            replicas[kill].process.kill()
            await anyio.to_thread.run_sync(start, kill % 2)

    url = f"http://127.0.0.1:{(front := free_port())}"
    replicas, kills = [], 2 + jobs // 125
    with StandIn(model, record=False) as api, ExitStack() as stack:
        stack.enter_context(running_nginx(tmp_path / "nginx", ROUND_ROBIN.format(*ports, front)))
        start(0)
        start(1)
        async with client() as http, anyio.create_task_group() as tasks:
            tasks.start_soon(sabotage)
            for job in range(jobs):
                tasks.start_soon(work, job)
    again = {key: count - 1 for key, count in passes.items() if count > 1}
    print(
        f"{jobs} scripts of {STEPS} steps: {time.monotonic() - started:.0f} s, {kills} kills, "
        f"{retried.total()} requests sent again, {sum(again.values())} passes that died with their replica"
    )
    assert calls == {(job, step): 1 for job in range(jobs) for step in range(STEPS)}
    assert any(0 < step < STEPS for _, step in retried)
    # A pass is made again only if the request that made it, the first or the last, never got its reply.
    assert all(
        count <= retried[job, STEPS if stage == "last" else 0] for (job, stage), count in again.items()
    )
