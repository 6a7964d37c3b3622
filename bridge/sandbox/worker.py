"""The bridge's handles on sandbox processes."""

import asyncio
import math
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio

from ..errors import SandboxError
from ..jsonio import BAD_JSON
from .cache import launch
from .frames import Frame, read_frame
from .runtime import HEADER, MEMORY_LIMIT

READ_BYTES = 65_536
NOTED_GROWTH_BYTES = 2**20


class WorkerEnded(Exception):
    """The process has ended or is unusable. The message is its last error output, if any."""


class Worker:
    """One session's process. Closing the lifeline ends it, whatever it is doing.

    This talks to asyncio directly: anyio would register a reader and a timer anew for every tool
    call, which costs as much as all the rest of the bridge's side of it.
    """

    def __init__(self, channel: socket.socket, lifeline: socket.socket, buffer_bytes: int) -> None:
        channel.setblocking(False)
        lifeline.setblocking(False)
        self._channel, self._lifeline = channel, lifeline
        self._buffer_bytes = buffer_bytes
        self._buffer = bytearray()
        self._last_words: str | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = math.inf
        # The memory that it has taken since its warm-up, and whom to tell when that rises.
        self.grown_bytes = 0
        self.grown: Callable[[], None] = lambda: None
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(channel.fileno(), self._read)

    @property
    def alive(self) -> bool:
        try:
            self._lifeline.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def kill(self, last_words: str = "") -> None:
        if self._last_words is not None:
            return
        with suppress(OSError):
            last_words = last_words or self._lifeline.recv(READ_BYTES).decode(errors="replace")
        self._last_words = last_words
        self._loop.remove_reader(self._channel.fileno())
        self._loop.remove_writer(self._channel.fileno())
        self._channel.close()
        self._lifeline.close()
        self._clear_alarm()

    def copy(self, buffer_bytes: int) -> "Worker":
        """Have the process fork itself as it is now. It must be waiting for a command."""
        copy = fork(self._channel, HEADER.pack(0, 0), buffer_bytes)
        copy.grown_bytes = self.grown_bytes
        return copy

    async def exchange(
        self, message: bytes, deadline: float, printed: Callable[[str], None] = lambda text: None
    ) -> Frame:
        """Let the guest run until it blocks. Raises TimeoutError at the deadline, in `time.monotonic()`."""
        await self._send(message, deadline)
        while True:
            frame = await self._receive(deadline)
            if frame and frame.output:
                printed(frame.output)
            if frame and frame.state != "running":
                return frame

    async def _send(self, frame: bytes, deadline: float) -> None:
        rest = memoryview(frame)
        while rest:
            try:
                rest = rest[self._channel.send(rest) :]
            except BlockingIOError:
                self._loop.add_writer(self._channel.fileno(), self._writable)
                await self._wait(deadline)
            except OSError:
                self.kill()
                raise WorkerEnded(self._last_words) from None

    async def _receive(self, deadline: float) -> Frame | None:
        """None for a frame that only reports memory."""
        buffer = self._buffer
        while len(buffer) < HEADER.size or len(buffer) < (end := HEADER.size + HEADER.unpack_from(buffer)[0]):
            await self._wait(deadline)
        body, grown_bytes = buffer[HEADER.size : end], HEADER.unpack_from(buffer)[1] * 1024
        del buffer[:end]
        if grown_bytes > self.grown_bytes + NOTED_GROWTH_BYTES:
            self.grown_bytes = grown_bytes
            self.grown()
            if self._last_words is not None:
                raise WorkerEnded(self._last_words)
        try:
            return read_frame(body) if body else None
        except BAD_JSON:
            raise WorkerEnded("it sent the bridge a malformed message") from None

    async def _wait(self, deadline: float) -> None:
        if self._last_words is not None:
            raise WorkerEnded(self._last_words)
        if (seconds := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        # Keep an earlier timer: if it fires too soon we just wait again, so one timer serves many waits.
        if deadline < self._alarm_at:
            self._clear_alarm()
            self._alarm, self._alarm_at = self._loop.call_later(seconds, self._clear_alarm), deadline
        self._waiter = self._loop.create_future()
        await self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _clear_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm, self._alarm_at = None, math.inf
        self._wake()

    def _writable(self) -> None:
        self._loop.remove_writer(self._channel.fileno())
        self._wake()

    def _read(self) -> None:
        try:
            data = self._channel.recv(READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._buffer += data
        if not data:
            self.kill()
        elif len(self._buffer) > self._buffer_bytes:
            self._buffer.clear()
            self.kill("it sent too much at once")
        self._wake()


def fork(parent: socket.socket, request: bytes, buffer_bytes: int) -> Worker:
    """Ask a process to fork. The worker can be written to at once: it reads when it is up."""
    try:
        channel, their_channel = socket.socketpair()
        lifeline, their_lifeline = socket.socketpair()
        with their_channel, their_lifeline:
            socket.send_fds(parent, [request], [their_channel.fileno(), their_lifeline.fileno()])
    except OSError as error:
        raise SandboxError(f"A sandbox process did not start: {error.strerror}.") from error
    return Worker(channel, lifeline, buffer_bytes)


class Forker:
    """A process that holds a fresh instance of the sandbox, and forks a worker for each session."""

    def __init__(self, build: Path, memory_bytes: int, idle_seconds: int) -> None:
        self._control, theirs = socket.socketpair()
        options = {"path": str(build), "memory_bytes": memory_bytes, "idle_seconds": idle_seconds}
        with theirs:
            self._process = launch(
                "fork", options, stdin=theirs, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
            )
        self._errors = self._process.stderr
        self._build = build

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    async def started(self) -> None:
        if self._errors is None:
            return
        await anyio.wait_readable(self._control)
        errors, self._errors = self._errors, None
        with errors:
            if not self._control.recv(1):
                cause = errors.read().decode(errors="replace").rpartition("Error: ")[2]
                self.close()
                raise SandboxError(
                    f"The sandbox did not start: {' '.join(cause.split())}. "
                    f"Check limits.script_memory_bytes, or delete {self._build} to have it built again."
                )

    def fork(self, memory_bytes: int) -> Worker:
        return fork(self._control, MEMORY_LIMIT.pack(memory_bytes), memory_bytes)

    def close(self) -> None:
        """Returns once the workers, which must have been killed, are gone too."""
        self._control.close()
        if self._errors:
            self._errors.close()
        try:
            self._process.wait(2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
