"""Helpers for tests that talk to MCP servers."""

import json
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import anyio
import httpx2
import pytest

from bridge.config.models import Limits, Server
from bridge.errors import ServerError
from bridge.scope import Scope
from bridge.servers import Servers

HERE = Path(__file__).parent
ANYONE = Scope()


def awkward(settings=None, *, log=None, **config):
    config.setdefault("env", {"MESSAGE_LOG": str(log)} if log else {})
    args = ["-S", str(HERE / "mcp_awkward.py"), json.dumps(settings or {})]
    return Server(command=sys.executable, args=args, **config)


def received(log, method):
    messages = map(json.loads, log.read_text().splitlines() if log.exists() else [])
    return [message.get("params") for message in messages if message.get("method") == method]


class One:
    """A `Servers` whose only server is named "it"."""

    def __init__(self, servers):
        self.servers = servers

    @property
    def status(self):
        return self.servers.status()[0]

    async def call(self, tool, *, elicit=None, **arguments):
        return await self.servers.call(ANYONE, "it", tool, arguments, elicit=elicit)

    async def json(self, tool, **arguments):
        return json.loads((await self.call(tool, **arguments)).text)

    async def failure(self, tool, **arguments):
        with pytest.raises(ServerError) as caught:
            await self.call(tool, **arguments)
        return caught.value

    async def listing(self):
        [listing] = await self.servers.listings(ANYONE)
        return listing

    async def tools(self):
        return {tool["name"]: tool for tool in (await self.listing()).tools}


@asynccontextmanager
async def connected(server, cache_dir=None, *, scrub=str, **limits):
    async with Servers({"it": server}, Limits(**limits), cache_dir, scrub=scrub) as servers:
        await servers.ready()
        yield One(servers)


async def eventually(condition):
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.02)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def listening(command, port, env=None):
    process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        assert process.poll() is None
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


async def browse(url):
    """Stands in for a browser whose user agrees to everything."""
    async with httpx2.AsyncClient(follow_redirects=True, trust_env=False) as browser:
        await browser.get(url)
