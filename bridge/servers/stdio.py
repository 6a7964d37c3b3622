"""A server as a child process. Unlike the SDK's transport, this caps lines and leaves nothing running."""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import Process
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCRequest

from ..config.models import Server
from . import jsonrpc
from .sdk_private import cancelled_id
from .send_state import Failure, SendState, current_send

GRACE_SECONDS = 1
STDERR_BYTES = 4096
MAX_QUEUED_NOTICES = 1000

# Beyond the SDK's few, a child needs these to reach the network and to read text as the user does.
INHERITED = re.compile(
    r"LANG|LC_\w+|TZ|TMPDIR|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|REQUESTS_CA_BUNDLE"
)
MESSAGE_START = re.compile(rb'\{\s*"(?:jsonrpc|id|result|error|method)"\s*:')

# Kills the server's process group if the bridge dies without cleaning up, which closes this input.
WATCHDOG = f'read -r _; kill -s TERM -- "-$1" && sleep {GRACE_SECONDS} && kill -s KILL -- "-$1"'

PIPE_ERRORS = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class Lines:
    """Splits a child's output into messages, in memory bounded by `limit`."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line = bytearray()
        self._oversized_head: bytes | None = None

    def feed(self, chunk: bytes) -> list[SessionMessage]:
        *complete, rest = chunk.split(b"\n")
        messages = []
        for part in complete:
            self._add(part)
            if message := self._finish():
                messages.append(message)
        self._add(rest)
        return messages

    def ready_bytes(self, chunk: bytes) -> int:
        """About how much there is to parse once this chunk is fed."""
        return len(self._line) + len(chunk) if b"\n" in chunk else 0

    def _add(self, part: bytes) -> None:
        self._line += part
        if self._oversized_head is None and len(self._line) > self._limit:
            self._oversized_head = bytes(self._line[: jsonrpc.EDGE])
        if self._oversized_head is not None:
            del self._line[: -jsonrpc.EDGE]

    def _finish(self) -> SessionMessage | None:
        line, head = self._line, self._oversized_head
        self._line, self._oversized_head = bytearray(), None
        if head is not None:
            return jsonrpc.salvage(head, line, jsonrpc.too_large(self._limit))
        # A banner without a newline runs into the message after it.
        start = MESSAGE_START.search(line)
        for candidate in (line, line[start.start() :]) if start and start.start() else (line,):
            with suppress(ValueError):
                return jsonrpc.decode(candidate)
        return jsonrpc.salvage(line, line, jsonrpc.UNREADABLE)


class StdioProcess(jsonrpc.Stream):
    """Both of the SDK's message streams, over one process."""

    def __init__(self, server: Server, limit: int, on_end: Callable[[], None]) -> None:
        self._server = server
        self._on_end = on_end
        self._lines = Lines(limit)
        self._inbox: deque[SessionMessage] = deque()
        # By request id, so that a request cancelled before it is written can be taken back.
        self._outbox: dict[object, tuple[bytes, SendState | None]] = {}
        self._has_mail = anyio.Event()
        self._stderr = b""
        self._stderr_is_cut = False
        self._stderr_ended = anyio.Event()
        self._exit_code: int | None = None
        self._process: Process

    @asynccontextmanager
    async def running(self) -> AsyncIterator["StdioProcess"]:
        # Shielded, as a child that is abandoned half started would have nobody to end it.
        with anyio.CancelScope(shield=True):
            self._process = await _spawn(self._server)
        watchdog = None
        async with anyio.create_task_group() as tasks:
            try:
                tasks.start_soon(self._drain_stderr)
                tasks.start_soon(self._write)
                tasks.start_soon(self._watch_exit)
                with anyio.CancelScope(shield=True):
                    watchdog = await _start_watchdog(self._process.pid)
                yield self
            finally:
                with anyio.CancelScope(shield=True):
                    await self._stop(watchdog)
                tasks.cancel_scope.cancel()

    def exit_details(self, scrub: Callable[[str], str]) -> str:
        """The exit code and the end of stderr, which is often the only account of a failed start."""
        text = scrub(self._stderr.decode(errors="replace"))
        if self._stderr_is_cut:
            # The cut may have split a secret, whose remainder `scrub` would not know.
            text = text[len(text) // 2 :]
        code = "" if self._exit_code is None else f" (exit code {self._exit_code})"
        return code + (f". Its stderr ended with:\n{text.strip()}" if text.strip() else "")

    async def send(self, item: SessionMessage, /) -> None:
        """Never waits, so a child that has stopped reading cannot hold a call past its deadline."""
        if isinstance(item.message, JSONRPCRequest):
            if state := current_send.get():
                state.sent = False
            self._outbox[item.message.id] = (jsonrpc.encode(item), state)
        elif (request_id := cancelled_id(item)) in self._outbox:
            del self._outbox[request_id]
        elif len(self._outbox) < self._server.max_concurrent_calls + MAX_QUEUED_NOTICES:
            self._outbox[object()] = (jsonrpc.encode(item), None)
        self._has_mail.set()

    async def receive(self) -> SessionMessage:
        assert self._process.stdout
        while not self._inbox:
            try:
                chunk = await self._process.stdout.receive(1 << 20)
            except PIPE_ERRORS:
                self._end()
                await self._learn_how_it_ended()
                raise anyio.ClosedResourceError from None
            self._inbox += await jsonrpc.read(self._lines.feed, chunk, self._lines.ready_bytes(chunk))
        return self._inbox.popleft()

    __anext__ = receive

    def __aiter__(self) -> "StdioProcess":
        return self

    async def _learn_how_it_ended(self) -> None:
        """Calls fail when this returns, and they report the exit code and the end of stderr."""
        with anyio.move_on_after(GRACE_SECONDS):
            self._exit_code = await self._process.wait()
            await self._stderr_ended.wait()

    def _end(self) -> None:
        self._outbox.clear()
        self._on_end()

    async def _write(self) -> None:
        assert self._process.stdin
        while True:
            await self._has_mail.wait()
            self._has_mail = anyio.Event()
            while self._outbox:
                if _has_exited(self._process.pid):
                    return self._end()
                data, state = self._outbox.pop(next(iter(self._outbox)))
                if state:
                    state.sent = True
                try:
                    await self._process.stdin.send(data + b"\n")
                except PIPE_ERRORS:
                    self._signal(kill=False)
                    return self._end()

    async def _drain_stderr(self) -> None:
        assert self._process.stderr
        with anyio.CancelScope(shield=True), suppress(*PIPE_ERRORS):
            async for chunk in self._process.stderr:
                self._stderr_is_cut |= len(self._stderr) + len(chunk) > STDERR_BYTES
                self._stderr = (self._stderr + chunk)[-STDERR_BYTES:]
        self._stderr_ended.set()

    async def _watch_exit(self) -> None:
        """A grandchild may hold the pipes open, so their end is not enough to go by."""
        await self._process.wait()
        self._end()
        self._signal(kill=True)
        await anyio.sleep(GRACE_SECONDS)  # Time to read what the child wrote last.
        assert self._process.stdout
        await self._process.stdout.aclose()

    async def _stop(self, watchdog: Process | None) -> None:
        process = self._process
        assert process.stdin
        self._outbox.clear()
        with anyio.move_on_after(GRACE_SECONDS):
            with suppress(*PIPE_ERRORS):
                await process.stdin.aclose()
            self._exit_code = await process.wait()
        self._signal(kill=False)
        with anyio.move_on_after(GRACE_SECONDS):
            await process.wait()
        self._signal(kill=True)
        await process.aclose()
        if watchdog:
            with suppress(ProcessLookupError):
                watchdog.kill()
            await watchdog.aclose()

    def _signal(self, *, kill: bool) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL if kill else signal.SIGTERM)


def _has_exited(pid: int) -> bool:
    """The event loop learns of a death a little late, and a call written until then would count as run."""
    try:
        return hasattr(os, "waitid") and bool(os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))
    except ChildProcessError:
        return True


async def _spawn(server: Server) -> Process:
    assert server.command
    # A proxy's URL can hold a password, which is not the child's to see unless the config says so.
    inherited = {name: value for name, value in os.environ.items() if INHERITED.fullmatch(name)}
    inherited = {name: value for name, value in inherited.items() if not re.search(r":.*@", value)}
    env = get_default_environment() | inherited | server.inherited() | server.env | {"PTC_BRIDGE_PARENT": "1"}
    # Windows does not find `npx.cmd` by the name `npx`.
    command = (sys.platform == "win32" and shutil.which(server.command)) or server.command
    try:
        return await anyio.open_process(
            [command, *server.args], env=env, cwd=server.cwd, start_new_session=True
        )
    except (OSError, ValueError) as error:
        place = f" in {server.cwd}" if server.cwd else ""
        raise Failure(f"cannot run {server.command!r}{place}: {getattr(error, 'strerror', error)}") from None


async def _start_watchdog(group: int) -> Process | None:
    if not os.path.exists("/bin/sh"):
        return None
    return await anyio.open_process(
        ["/bin/sh", "-c", WATCHDOG, "ptc-bridge-watchdog", str(group)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath},
        start_new_session=True,
    )
