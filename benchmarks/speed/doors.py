"""A fresh bridge behind each front door, with a steady second stream through the same process."""

from collections.abc import Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from string import Template
from time import perf_counter

import anyio
import psutil
from mcp import Client, StdioServerParameters, stdio_client
from msgspec import json

from .clients import HEADERS, Chat, call, check
from .lab import BRIDGE, READY
from .peers import MODEL
from .processes import Failed, Meter, environment
from .programs import tools
from .programs.serving import TICK_SECONDS
from .tasks import Job


class Gaps:
    def __init__(self):
        self._last, self._longest = perf_counter(), 0.0

    def tick(self):
        now = perf_counter()
        self._last, self._longest = now, max(self._longest, now - self._last)

    def take(self):
        """The longest silence since the last time that this was asked."""
        self.tick()
        longest, self._longest = self._longest, 0.0
        return longest


@dataclass
class Door:
    # Begins a conversation. What it returns takes one more turn, and gives its seconds less the stand-in's.
    converse: Callable[[], Callable[[Job], Awaitable[float]]]
    meter: Meter
    gaps: Gaps


@asynccontextmanager
async def watching(listen, *arguments):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(listen, gaps := Gaps(), *arguments)
        yield gaps
        tasks.cancel_scope.cancel()


async def listen_to_stream(gaps, lab, url):
    async with lab.http.get(f"{url}/v1/steady", headers=HEADERS) as response:
        async for _ in response.content.iter_any():
            gaps.tick()
    raise Failed(f"The steady stream ended, with status {response.status}.")


async def _listen_to_pings(gaps, client):
    while True:
        await client.session.send_ping()
        gaps.tick()
        await anyio.sleep(TICK_SECONDS)


def _by_messages(lab, url):
    return _asking(Chat(lab, url, stream=True))


def _asking(chat):
    async def ask(job):
        seconds, busy = await chat.ask(job, remember=True)
        return seconds - busy

    return ask


def _result(use):
    text = tools.answer(use["name"].removeprefix("work__"), **use["input"])
    return {"type": "tool_result", "tool_use_id": use["id"], "content": text}


def _as_agent(lab, url, definitions):
    """The classic loop, which sends its own tools and runs them."""
    messages = []
    request = {"model": MODEL, "max_tokens": 4000, "tools": definitions, "messages": messages}

    async def ask(job):
        content, seconds, busy = job.question(next(lab.numbers)), 0, await lab.standin_seconds()
        while content:
            messages.append({"role": "user", "content": content})
            body, started = json.encode(request), perf_counter()
            async with lab.http.post(f"{url}/v1/messages", data=body, headers=HEADERS) as response:
                raw = await response.read()
            seconds += perf_counter() - started
            if response.status != 200:
                raise Failed(f"Status {response.status}: {raw[:1000].decode(errors='replace')}")
            blocks = json.decode(raw)["content"]
            messages.append({"role": "assistant", "content": blocks})
            content = [_result(block) for block in blocks if block["type"] == "tool_use"]
        check("".join(block.get("text", "") for block in blocks), job.answer)
        return seconds - (await lab.standin_seconds() - busy)

    return ask


def _script(job):
    return Template(job.task.script).substitute({tool: f"work__{tool}" for tool in job.task.tools})


def _check_found(stubs, job):
    if missing := [tool for tool in job.task.tools if f"def work__{tool}(" not in stubs]:
        raise Failed(f"The search did not find {missing}: {stubs[:1000]}")


def _by_mcp(client):
    async def ask(job):
        if not job.task.tools:  # Small talk never reaches an MCP server.
            return 0
        started = perf_counter()
        _check_found(await call(client, "search_tools", query=job.task.prompt), job)
        check(await call(client, "run_python", code=_script(job)), job.answer)
        return perf_counter() - started

    return ask


@asynccontextmanager
async def _served(lab, launching):
    with launching as program:
        await program.ready(lab.http, "/healthz")
        async with watching(listen_to_stream, lab, program.url) as gaps:
            await program.ready(lab.http, READY["bridge"])
            try:
                yield program.url, program.meter, gaps
            except Failed as error:
                raise Failed(f"{error}\n{program.last_words()}") from None


@asynccontextmanager
async def _serve_command(lab, servers, *flags):
    async with _served(lab, lab.new_bridge((await lab.pacer()).url, servers, *flags)) as served:
        yield served


@asynccontextmanager
async def proxy(lab, servers, *flags):
    async with _serve_command(lab, servers, *flags) as (url, meter, gaps):
        yield Door(partial(_by_messages, lab, url), meter, gaps)


@asynccontextmanager
async def openai(lab, servers, client):
    async with _serve_command(lab, servers) as (url, meter, gaps):
        yield Door(lambda: _asking(client(lab, f"{url}/openai")), meter, gaps)


@asynccontextmanager
async def adopting(lab, definitions):
    async with _serve_command(lab, {}) as (url, meter, gaps):
        yield Door(partial(_as_agent, lab, url, definitions), meter, gaps)


@asynccontextmanager
async def proxy_on_redis(lab, servers):
    def command(port):
        return ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]

    with lab.launch("redis", command) as redis:
        with anyio.fail_after(10):
            while "Ready to accept" not in redis.log.read_text():
                await anyio.sleep(0.02)
        async with proxy(lab, servers, "--store", redis.url.replace("http", "redis")) as door:
            yield door


@asynccontextmanager
async def in_process(lab, servers):
    """The second stream is the application's own."""
    upstream, config = (await lab.pacer()).url, lab.servers_file(servers)
    async with _served(lab, lab.program("application", upstream, config, **lab.bridge_settings())) as served:
        url, meter, gaps = served
        yield Door(partial(_by_messages, lab, url), meter, gaps)


@asynccontextmanager
async def mcp_http(lab, servers):
    async with (
        _serve_command(lab, servers) as (url, meter, gaps),
        Client(f"{url}/mcp") as client,
    ):
        yield Door(partial(_by_mcp, client), meter, gaps)


@asynccontextmanager
async def mcp_stdio(lab, servers):
    """It has no second stream, so pings take that part."""
    flags = lab.bridge_flags(servers)
    env = environment(lab.folder, **lab.bridge_settings())
    command = StdioServerParameters(command=str(BRIDGE), args=["mcp", *flags], env=env)
    others = psutil.Process().children()
    with lab.path("mcp.log").open("w") as log:
        async with (
            Client(stdio_client(command, log), mode="legacy") as client,
            watching(_listen_to_pings, client) as gaps,
        ):
            [process] = set(psutil.Process().children()) - set(others)
            yield Door(partial(_by_mcp, client), Meter(process.pid), gaps)


async def _command(lab, servers, *words):
    """Its output, its seconds, and its peak memory as last seen."""
    command, peak = [BRIDGE, *words, *lab.bridge_flags(servers)], 0
    with lab.launch(words[0], lambda _: command, **lab.bridge_settings()) as program:
        while program.process.poll() is None:
            peak = max([peak, *Meter(program.process.pid, helpers=False).memory("VmHWM")])
            await anyio.sleep(TICK_SECONDS)
        return program.log.read_text(), perf_counter() - program.started, peak


async def search_command(lab, servers, job):
    output, seconds, peak = await _command(lab, servers, "search", job.task.prompt)
    _check_found(output, job)
    return seconds, peak


async def exec_command(lab, servers, job):
    (script := lab.path("script.py")).write_text(_script(job))
    output, seconds, peak = await _command(lab, servers, "exec", script)
    # The output begins with any warnings about the catalog.
    check(output.rstrip().rpartition("\n")[2], job.answer)
    return seconds, peak
