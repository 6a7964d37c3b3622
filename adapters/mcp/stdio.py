"""The front on standard input and output, for one client, whose user is the operator."""

import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import structlog
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp_types import CLIENT_INFO_META_KEY

from ...config import Config
from ...jsonio import BAD_JSON, loads
from ...runtime import Bridge, open_bridge
from ...scope import Scope
from .. import gc_settings
from .caller import NAME, McpCaller, is_bridge
from .server import McpServer

log = structlog.get_logger()


class _Input(anyio.AsyncFile[str]):
    """Unlike the SDK's reader, it can look ahead, and a signal need not wait for the next line."""

    _ahead = ""

    async def peek(self) -> str:
        self._ahead = await self.readline()
        return self._ahead

    async def readline(self) -> str:
        line, self._ahead = self._ahead, ""
        return line or await anyio.to_thread.run_sync(self.wrapped.readline, abandon_on_cancel=True)


async def serve_stdio(config: Config | None, scope: Scope) -> None:
    """Until the input ends or a signal comes. With no config, as under another bridge, serve nothing."""
    lines = _Input(open(sys.stdin.fileno(), encoding="utf-8", errors="replace", closefd=False))  # noqa: SIM115
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_stop_on_signal, signals, tasks.cancel_scope)
                # A wrapper may have cleared the variable that marks a bridge's child, so no server is
                # started until the client has named itself.
                is_nested = is_bridge(_client_name(await lines.peek()))
                async with (
                    _server(None if is_nested else config, scope) as server,
                    stdio_server(lines) as (reader, writer),
                ):
                    await server.run(reader, writer, server.create_initialization_options())
                tasks.cancel_scope.cancel()
        except* BrokenPipeError:
            log.info("the client has gone")


@asynccontextmanager
async def _server(config: Config | None, scope: Scope) -> AsyncIterator[Server[Any]]:
    if config is None:
        log.warning("started by a bridge, so serving no tools")
        yield Server(NAME)
        return
    caller = McpCaller(scope, is_operator=True)
    gc_settings.starting()
    async with open_bridge(config, is_personal=True) as bridge, anyio.create_task_group() as tasks:
        tasks.start_soon(bridge.load_search_model)
        tasks.start_soon(_warm_up, bridge)
        yield McpServer(bridge, tasks, lambda request: caller)
        tasks.cancel_scope.cancel()


async def _warm_up(bridge: Bridge) -> None:
    if not bridge.config.servers:
        log.warning("no servers are configured; name a file with --config")
    for warning in await bridge.gate.warnings():
        log.warning(warning)
    gc_settings.started()


async def _stop_on_signal(signals: AsyncIterator[signal.Signals], scope: anyio.CancelScope) -> None:
    await anext(signals)
    scope.cancel()


def _client_name(opening: str) -> object:
    with suppress(*BAD_JSON, LookupError, TypeError, AttributeError):
        params = loads(opening)["params"]
        return (params.get("clientInfo") or params["_meta"][CLIENT_INFO_META_KEY])["name"]
    return None
