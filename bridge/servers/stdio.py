"""A server as a child process. Unlike the SDK's transport, this caps lines and leaves nothing running."""

import asyncio
import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import Process
from mcp.client.stdio import get_default_environment
from mcp.shared.dispatcher import coerce_request_id
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage
from mcp_types import CONNECTION_CLOSED, JSONRPCError, JSONRPCRequest, JSONRPCResponse, RequestId

from ..config.models import Server
from ..jsonio import Json, dumps
from . import jsonrpc
from .browser_profiles import with_temporary_profile
from .sdk_private import cancelled_id
from .send_state import Failure, SendState, current_send

GRACE_SECONDS = 1
STDERR_BYTES = 4096
MAX_QUEUED_NOTICES = 1000
# Far above the ids that the SDK uses for the handshake.
FIRST_REQUEST_ID = 1_000_000
STDIN, STDOUT, STDERR = range(3)

# Beyond the SDK's few, a child needs these to reach the network and to read text as the user does.
INHERITED = re.compile(
    r"LANG|LC_\w+|TZ|TMPDIR|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|REQUESTS_CA_BUNDLE"
)
MESSAGE_START = re.compile(rb'\{\s*"(?:jsonrpc|id|result|error|method)"\s*:')

# Kills the server's process group and removes its temporary profile, if the bridge dies without cleaning up,
# which closes this input.
WATCHDOG = (
    f'read -r _; kill -s TERM -- "-$1" && sleep {GRACE_SECONDS} && kill -s KILL -- "-$1"; '
    '[ -z "$2" ] || rm -rf -- "$2"'
)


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
        with suppress(ValueError):
            return jsonrpc.decode(line)
        # A banner without a newline runs into the message after it.
        if (start := MESSAGE_START.search(line)) and start.start():
            with suppress(ValueError):
                return jsonrpc.decode(line[start.start() :])
        return jsonrpc.salvage(line, line, jsonrpc.UNREADABLE)


class StdioProcess(jsonrpc.Stream, asyncio.SubprocessProtocol):
    """Both of the SDK's message streams, over one process, and a shorter way for our own requests."""

    def __init__(self, server: Server, limit: int, on_end: Callable[[], None]) -> None:
        self._server = server
        self._on_end = on_end
        self._lines = Lines(limit)
        self._inbox: deque[SessionMessage] = deque()
        # By request id, so that a request cancelled before it is written can be taken back.
        self._outbox: dict[object, tuple[bytes, SendState | None]] = {}
        self._request_ids = itertools.count(FIRST_REQUEST_ID)
        # None stands for the reply once nothing more will be read.
        self._replies: dict[RequestId, asyncio.Future[SessionMessage | None]] = {}
        self._is_closed = self._is_stdin_full = False
        self._stdout = asyncio.StreamReader()
        self._stderr = b""
        self._stderr_is_cut = False
        self._stderr_ended = anyio.Event()
        self._exit_code: int | None = None
        self._exited = anyio.Event()
        self._process: asyncio.SubprocessTransport
        self._stdin: asyncio.WriteTransport

    @asynccontextmanager
    async def running(self, *, temporary_profile: bool = False) -> AsyncIterator["StdioProcess"]:
        """With `temporary_profile`, a browser that it starts has a new profile, which goes when it ends."""
        async with AsyncExitStack() as stack:
            server, folder = self._server, ""
            if temporary_profile:
                server, folder = await stack.enter_async_context(_in_temporary_home(server))
            await stack.enter_async_context(self._started(server, folder))
            yield self

    @asynccontextmanager
    async def _started(self, server: Server, temporary_folder: str) -> AsyncIterator[None]:
        # Shielded, as a child that is abandoned half started would have nobody to end it.
        with anyio.CancelScope(shield=True):
            await _spawn(server, self)
        watchdog = None
        try:
            with anyio.CancelScope(shield=True):
                watchdog = await _start_watchdog(self._process.get_pid(), temporary_folder)
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await self._stop(watchdog)

    def exit_details(self, scrub: Callable[[str], str]) -> str:
        """The exit code and the end of stderr, which is often the only account of a failed start."""
        text = scrub(self._stderr.decode(errors="replace"))
        if self._stderr_is_cut:
            # The cut may have split a secret, whose remainder `scrub` would not know.
            text = text[len(text) // 2 :]
        code = "" if self._exit_code is None else f" (exit code {self._exit_code})"
        return code + (f". Its stderr ended with:\n{text.strip()}" if text.strip() else "")

    async def request(self, method: str, params: Json) -> Json:
        """As the SDK's `send_raw_request`, whose stream and cancel scope add a tenth to a script's call."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        reply = None if self._is_closed else await self._exchange(method, params)
        if reply is None:
            raise ConnectionClosedError(code=CONNECTION_CLOSED, message="Connection closed")
        return jsonrpc.result_of(reply)

    async def _exchange(self, method: str, params: Json) -> SessionMessage | None:
        request_id = next(self._request_ids)
        request = {"jsonrpc": "2.0", "id": request_id, "method": method}
        self._replies[request_id] = asyncio.get_running_loop().create_future()
        try:
            self._send_request(request_id, dumps(request | {"params": params} if params else request))
            return await self._replies[request_id]
        except asyncio.CancelledError:
            await self.send(jsonrpc.cancellation(request_id))
            raise
        finally:
            del self._replies[request_id]

    async def __aexit__(self, *_: object) -> None:
        """The SDK has stopped reading."""
        self._is_closed = True
        for reply in self._replies.values():
            if not reply.done():
                reply.set_result(None)

    async def send(self, item: SessionMessage, /) -> None:
        """Never waits, so a child that has stopped reading cannot hold a call past its deadline."""
        if isinstance(item.message, JSONRPCRequest):
            self._send_request(item.message.id, jsonrpc.encode(item))
        elif (request_id := cancelled_id(item)) in self._outbox:
            del self._outbox[request_id]
        elif len(self._outbox) < self._server.max_concurrent_calls + MAX_QUEUED_NOTICES:
            self._outbox[object()] = (jsonrpc.encode(item), None)
            self._write()

    def _send_request(self, request_id: RequestId, data: bytes) -> None:
        if state := current_send.get():
            state.sent = False
        self._outbox[request_id] = (data, state)
        self._write()

    async def receive(self) -> SessionMessage:
        """The next message that is for the SDK. No variable here keeps a user's result while it waits."""
        while True:
            while not self._inbox:
                await self._read()
            if not self._answers_own_request(self._inbox[0]):
                return self._inbox.popleft()
            self._inbox.popleft()

    def _answers_own_request(self, item: SessionMessage) -> bool:
        """If so, that request gets it."""
        message = item.message
        if not isinstance(message, JSONRPCResponse | JSONRPCError) or message.id is None:
            return False
        reply = self._replies.get(coerce_request_id(message.id))
        if reply is None or reply.done():
            return False
        reply.set_result(item)
        return True

    async def _read(self) -> None:
        if not (chunk := await self._stdout.read(1 << 20)):
            self._end()
            await self._learn_how_it_ended()
            raise anyio.ClosedResourceError
        self._inbox += await jsonrpc.read(self._lines.feed, chunk, self._lines.ready_bytes(chunk))

    __anext__ = receive

    def __aiter__(self) -> "StdioProcess":
        return self

    def connection_made(self, transport: Any) -> None:
        self._process, self._stdin = transport, transport.get_pipe_transport(STDIN)
        self._stdout.set_transport(transport.get_pipe_transport(STDOUT))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == STDOUT:
            self._stdout.feed_data(data)
        else:
            self._stderr_is_cut |= len(self._stderr) + len(data) > STDERR_BYTES
            self._stderr = (self._stderr + data)[-STDERR_BYTES:]

    def pipe_connection_lost(self, fd: int, error: Exception | None) -> None:
        if fd == STDOUT:
            self._stdout.feed_eof()
        elif fd == STDERR:
            self._stderr_ended.set()
        elif error:
            self._give_up()

    def pause_writing(self) -> None:
        self._is_stdin_full = True

    def resume_writing(self) -> None:
        self._is_stdin_full = False
        self._write()

    def process_exited(self) -> None:
        """A grandchild may hold the pipes open, so they are closed once the last output has been read."""
        self._exit_code = self._process.get_returncode()
        self._exited.set()
        self._end()
        self._signal(kill=True)
        asyncio.get_running_loop().call_later(GRACE_SECONDS, self._process.close)

    async def _learn_how_it_ended(self) -> None:
        """Wait briefly for the exit code and the end of stderr, which the failed calls will report."""
        with anyio.move_on_after(GRACE_SECONDS):
            await self._exited.wait()
            await self._stderr_ended.wait()

    def _end(self) -> None:
        self._outbox.clear()
        self._on_end()

    def _give_up(self) -> None:
        """The child has closed its input, and so can take no more calls."""
        self._signal(kill=False)
        self._end()

    def _write(self) -> None:
        while self._outbox and not self._is_stdin_full:
            if _has_exited(self._process.get_pid()):
                self._end()
            elif self._stdin.is_closing():
                self._give_up()
            else:
                data, state = self._outbox.pop(next(iter(self._outbox)))
                if state:
                    state.sent = True
                self._stdin.write(data + b"\n")

    async def _stop(self, watchdog: Process | None) -> None:
        self._outbox.clear()
        self._stdin.close()
        with anyio.move_on_after(GRACE_SECONDS):
            await self._exited.wait()
        self._signal(kill=False)
        with anyio.move_on_after(GRACE_SECONDS):
            await self._exited.wait()
        self._signal(kill=True)
        await self._exited.wait()
        self._process.close()
        if watchdog:
            with suppress(ProcessLookupError):
                watchdog.kill()
            await watchdog.aclose()

    def _signal(self, *, kill: bool) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.get_pid(), signal.SIGKILL if kill else signal.SIGTERM)


def _has_exited(pid: int) -> bool:
    """Ask the OS whether the process has exited.

    The event loop learns of that a little late, and a call written in the meantime would count as having run.
    """
    try:
        return hasattr(os, "waitid") and bool(os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))
    except ChildProcessError:
        return True


@asynccontextmanager
async def _in_temporary_home(server: Server) -> AsyncIterator[tuple[Server, str]]:
    async with AsyncExitStack() as stack:
        try:
            folder = tempfile.mkdtemp(prefix="ptc-bridge-profile-")
            stack.push_async_callback(_remove, folder)
            env = _environment(server)
            server = await anyio.to_thread.run_sync(with_temporary_profile, server, env, Path(folder))
        except OSError as error:
            raise Failure(f"cannot make a temporary browser profile: {error}") from None
        yield server, folder


async def _remove(folder: str) -> None:
    with anyio.CancelScope(shield=True):
        await anyio.to_thread.run_sync(partial(shutil.rmtree, folder, ignore_errors=True))


def _environment(server: Server) -> dict[str, str]:
    # A proxy's URL can hold a password, which is not the child's to see unless the config says so.
    inherited = {name: value for name, value in os.environ.items() if INHERITED.fullmatch(name)}
    inherited = {name: value for name, value in inherited.items() if not re.search(r":.*@", value)}
    return (
        get_default_environment() | inherited | server.inherited() | server.env | {"PTC_BRIDGE_PARENT": "1"}
    )


async def _spawn(server: Server, protocol: asyncio.SubprocessProtocol) -> None:
    assert server.command
    env = _environment(server)
    # Windows does not find `npx.cmd` by the name `npx`.
    command = (sys.platform == "win32" and shutil.which(server.command)) or server.command
    try:
        await asyncio.get_running_loop().subprocess_exec(
            lambda: protocol, command, *server.args, env=env, cwd=server.cwd, start_new_session=True
        )
    except (OSError, ValueError) as error:
        place = f" in {server.cwd}" if server.cwd else ""
        raise Failure(f"cannot run {server.command!r}{place}: {getattr(error, 'strerror', error)}") from None


async def _start_watchdog(group: int, temporary_folder: str) -> Process | None:
    if not os.path.exists("/bin/sh"):
        return None
    return await anyio.open_process(
        ["/bin/sh", "-c", WATCHDOG, "ptc-bridge-watchdog", str(group), temporary_folder],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath},
        start_new_session=True,
    )
