"""A connected MCP client for each of the bridge's MCP doors."""

import json
from contextlib import asynccontextmanager

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from bridge.adapters.http.server import listen, serving, url_of
from bridge.config import Config
from bridge.config.paths import cache_dir
from bridge.runtime import open_bridge
from tests.support.commands import COMMAND

# "auto" settles on the stateless era, and "legacy" on the handshake.
DOORS = [(transport, mode) for transport in ("stdio", "http") for mode in ("auto", "legacy")]


def write_config(folder, **settings):
    path = folder / "bridge.toml"
    path.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in settings.items()))
    return str(path)


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def variables(folder):
    """For a bridge that is started as a command, and keeps its state in `folder`."""
    return {
        "BRIDGE_CACHE_DIR": str(cache_dir()),
        "BRIDGE_SEMANTIC_MODEL": "off",
        "XDG_CONFIG_HOME": str(folder / "config"),
        "XDG_STATE_HOME": str(folder / "state"),
    }


def stdio_client(folder, settings, *flags, **options):
    """`ptc-bridge mcp` as a process. `options` are the SDK client's, such as `elicitation_callback`."""
    args = [*COMMAND[1:], "mcp", "--config", write_config(folder, **settings), *flags]
    return Client(StdioServerParameters(command=COMMAND[0], args=args, env=variables(folder)), **options)


@asynccontextmanager
async def http_bridge(**settings):
    """A bridge in this process, and the URL of its `/mcp`."""
    config = Config.model_validate(
        {"store": "memory://", "port": 0, "upstream": {"url": "http://127.0.0.1:9"}, **settings}
    )
    with listen(config) as listener:
        url = f"{url_of(listener)}/mcp"
        async with open_bridge(config) as bridge, serving(bridge, listener):
            yield bridge, url


@asynccontextmanager
async def http_client(url, headers=None, **options):
    async with (
        httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


@asynccontextmanager
async def front(transport, folder, settings, *, headers=None, **options):
    """A client of a new bridge, over "stdio" or "http"."""
    if transport == "stdio":
        async with stdio_client(folder, settings, **options) as client:
            yield client
    else:
        async with http_bridge(**settings) as (_, url), http_client(url, headers, **options) as client:
            yield client


def text_of(result):
    return "".join(block.text for block in result.content if block.type == "text")


async def run_python(client, code):
    return text_of(await client.call_tool("run_python", {"code": code}))
