"""Listening for HTTP for the length of an `async with`."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio
import uvicorn

from ...config import Config
from ...config.checks import is_loopback
from ...errors import ConfigError
from ...runtime import Bridge
from ...telemetry import exporting_spans
from ...upstream.http import HttpUpstream
from .app import App

_BACKLOG = 2048
_UNWIND_SECONDS = 3


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The command that runs the bridge decides what a signal means.

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        """Serve. At the end, wait for cancelled turns to save their journals while the store is open."""
        logging.getLogger("uvicorn.error").addFilter(_is_not_cancellation)
        try:
            await super().serve(sockets)
        finally:
            # If it was cancelled, uvicorn has left the listener registered with the event loop.
            for listening in getattr(self, "servers", ()):
                listening.close()
            if requests := set(self.server_state.tasks):
                for request in requests:
                    if not request.cancelling():
                        request.cancel()
                with anyio.CancelScope(shield=True):
                    await asyncio.wait(requests, timeout=_UNWIND_SECONDS)


def _is_not_cancellation(record: logging.LogRecord) -> bool:
    return not (record.exc_info and record.exc_info[0] is asyncio.CancelledError)


def listen(config: Config) -> socket.socket:
    """Open the listening socket.

    Call this first, so that a taken port is reported before any server starts.
    """
    if not (is_loopback(config.host) or config.agents):
        raise ConfigError(
            f"Listening on {config.host} would let anyone who can reach it use your tools. "
            "Set BRIDGE_TOKEN or add [agents], or keep to 127.0.0.1."
        )
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        listener = socket.create_server((config.host, config.port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {config.host}:{config.port}: {error.strerror}") from error
    # Connections inherit this. uvloop sets it itself, but plain asyncio does not for such a socket, and
    # each reply on a reused connection then waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@asynccontextmanager
async def serving(bridge: Bridge, listener: socket.socket) -> AsyncIterator[None]:
    """On the way out, running turns get `drain_seconds` to finish."""
    async with (
        exporting_spans(bridge),
        HttpUpstream(bridge.config.upstream.url) as upstream,
        HttpUpstream(bridge.config.upstream.openai_url) as openai,
        (app := App(bridge, {"anthropic": upstream, "openai": openai})).mcp.running(),
        anyio.create_task_group() as tasks,
    ):
        server = _Server(
            uvicorn.Config(
                app,
                interface="asgi3",
                lifespan="off",
                ws="none",
                log_config=None,
                log_level="warning",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                backlog=_BACKLOG,
                # Longer than clients keep an idle connection, so that they are the ones to close it.
                timeout_keep_alive=75,
            )
        )
        tasks.start_soon(server.serve, [listener])
        try:
            yield
        finally:
            server.config.timeout_graceful_shutdown = bridge.config.drain_seconds
            server.should_exit = True
            app.mcp.end_streams()
            app.streams.end()
