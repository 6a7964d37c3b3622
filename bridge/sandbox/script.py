"""One script: its calls, its limits and how it ends."""

import math
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

import anyio
from anyio.abc import TaskGroup

from ..config.models import Limits
from ..jsonio import BAD_JSON, Json, loads
from ..result import Result
from .frames import Frame, reply_frame
from .runtime import CPU_LIMIT, IDLE_LIMIT
from .worker import Worker, WorkerEnded

Caller = Callable[[str, Json], Awaitable[Result]]

# How long a script that is told to stop may take to unwind, before it is killed with its variables.
UNWIND_SECONDS = 1.0
# It also gets this many times as long as it has computed: tasks take longer to cancel than to start.
UNWIND_FACTOR = 3
CANCELLED = "The script was cancelled."
VARIABLES_LOST = "Variables from this and earlier scripts are gone."


@dataclass(frozen=True, slots=True)
class Call:
    id: str
    name: str
    arguments: Json


@dataclass(frozen=True, slots=True)
class Suspended:
    calls: list[Call]


@dataclass(frozen=True, slots=True)
class Finished:
    output: str
    failed: bool = False
    # The session's variables are gone. The output says so too.
    lost: bool = False


class Script:
    def __init__(
        self,
        worker: Worker,
        opening: bytes,
        tools: Collection[str],
        limits: Limits,
        changed: Callable[[], None],
    ) -> None:
        self._worker = worker
        self._opening: bytes | None = opening
        self._tools = tools
        self._limits = limits
        self._changed = changed
        self._output = bytearray()
        self._seconds_left = limits.script_wall_seconds
        self._unwind_seconds = UNWIND_SECONDS
        self._calls_left = limits.script_calls
        self._held_bytes = 0
        self._sizes: dict[int, int] = {}
        self._running: dict[int, anyio.CancelScope] = {}
        self._external: dict[str, Call] = {}
        self._answers: dict[int, Result] = {}
        self._answered: anyio.Event | None = None
        self._scope: anyio.CancelScope | None = None
        self._stop_reason = ""
        # The guest is blocked, and it is our turn to speak.
        self._blocked = False
        self.finished: Finished | None = None
        # Since when nobody has been running this unfinished script.
        self.parked_at: float | None = time.monotonic()

    async def run(
        self, call: Caller, *, external: Callable[[str], bool] = lambda name: False
    ) -> Finished | Suspended:
        """Go on until the script ends, or can do nothing more without answers to external calls."""
        if self.finished:
            return self.finished
        if self.parked_at is None:
            raise RuntimeError("this script is already being run")
        suspended_seconds, self.parked_at = time.monotonic() - self.parked_at, None
        message, self._opening = self._opening or self._reply(suspended_seconds), None
        try:
            with anyio.CancelScope() as self._scope:
                await self._converse(await self._exchange(message), call, external)
        except BaseException as error:
            self.cancel()
            if isinstance(error, BaseExceptionGroup):
                raise error.exceptions[0] from error.exceptions[0].__cause__
            raise
        finally:
            self._scope = None
        if self.finished:
            return self.finished
        self.parked_at = time.monotonic()
        self._changed()
        return Suspended(list(self._external.values()))

    def note_lost_variables(self) -> None:
        self._print("Note: the previous script had to be killed, so earlier variables are gone.\n")

    def answer(self, call_id: str, result: Result) -> None:
        """An answer to a call that the script no longer waits for is dropped."""
        if self._external.pop(call_id, None):
            self._deliver(int(call_id), result)

    def cancel(self) -> None:
        """End the script and its calls. The session keeps its variables unless the script was computing."""
        if self._blocked or self._opening:
            self._finish(CANCELLED, failed=True)
            self._interrupt()
        else:
            self.kill(CANCELLED)

    def kill(self, reason: str) -> None:
        if not self.finished:
            self._worker.kill()
            self._finish(f"{self._stop_reason or reason} {VARIABLES_LOST}", failed=True, lost=True)
            self._interrupt()

    async def unwind(self) -> None:
        """Make the guest of a cancelled script ready for another, or kill it."""
        if not self._blocked:
            return
        deadline = time.monotonic() + self._unwind_seconds
        try:
            with suppress(WorkerEnded, TimeoutError):
                state = "waiting"
                while state in ("waiting", "running"):
                    if state == "waiting":
                        await self._worker.send(reply_frame({}, stop=True), deadline)
                    state = (await self._worker.receive(deadline)).state
                self._blocked = False
        finally:
            if self._blocked:
                self._blocked = False
                self._worker.kill()

    def _finish(self, note: str, *, failed: bool, lost: bool = False) -> None:
        if self.finished:
            return
        output = self._output.decode(errors="ignore")
        if note:
            output = "\n".join(filter(None, [output.removesuffix("\n"), f"Error: {note}\n"]))
        self.finished = Finished(output, failed, lost)
        self.parked_at = None
        self._output.clear()
        self._external.clear()
        self._answers.clear()
        self._changed()

    def _interrupt(self) -> None:
        if self._scope:
            self._scope.cancel()

    def _explain(self, last_words: str) -> str:
        if last_words == CPU_LIMIT:
            return (
                f"The script was stopped at its limit of {self._limits.script_cpu_seconds:g} s of CPU time."
            )
        if last_words == IDLE_LIMIT:
            return "The script was dropped: it waited too long for tool results."
        return (
            f"The sandbox crashed ({last_words or 'its process ended'}). The usual causes are very deep "
            f"recursion and using more than {self._limits.script_memory_bytes // 2**20} MB of memory."
        )

    def _out_of_time(self) -> str:
        return (
            f"The script was stopped: it may run or sleep for {self._limits.script_wall_seconds:g} s "
            "in all, not counting waits for tools."
        )

    def _stop(self, reason: str) -> None:
        if not self._stop_reason:
            self._stop_reason = reason
            for scope in self._running.values():
                scope.cancel()

    async def _converse(
        self,
        frame: Frame | None,
        call: Caller,
        external: Callable[[str], bool],
        tasks: TaskGroup | None = None,
    ) -> None:
        """Answer the guest until it ends or is suspended. Most scripts never need a task group."""
        while frame:
            is_lone_call = (
                len(frame.calls) == 1 and frame.timeout is None and not (self._running or self._answers)
            )
            if frame.calls and not (is_lone_call or tasks):
                async with anyio.create_task_group() as tasks:
                    await self._converse(frame, call, external, tasks)
                    tasks.cancel_scope.cancel()
                return
            for call_id, name, arguments in self._admit(frame, external):
                if tasks and not is_lone_call:
                    scope = self._running[call_id] = anyio.CancelScope()
                    tasks.start_soon(self._call, call, call_id, name, arguments, scope)
                else:  # Nothing else can happen until this call ends.
                    self._deliver(call_id, await call(name, arguments))
            if not (self._answers or self._stop_reason or frame.timeout == 0):
                if self._external and not self._running:
                    return
                await self._wait(math.inf if frame.timeout is None else frame.timeout)
            if self.finished:
                return
            frame = await self._exchange(self._reply())

    def _reply(self, suspended_seconds: float = 0) -> bytes:
        answers, self._answers = self._answers, {}
        if self._stop_reason:
            self._seconds_left = min(self._seconds_left, self._unwind_seconds)
        return reply_frame(answers, suspended_seconds, stop=bool(self._stop_reason))

    async def _exchange(self, message: bytes) -> Frame | None:
        """Let the guest run until it blocks. None means that the script has ended."""
        self._blocked = False
        started = time.monotonic()
        try:
            await self._worker.send(message, started + self._seconds_left)
            while True:
                frame = await self._worker.receive(started + self._seconds_left)
                if frame.output:
                    self._print(frame.output)
                if frame.state != "running":
                    break
        except TimeoutError:
            self.kill(self._out_of_time())
            return None
        except WorkerEnded as end:
            self.kill(self._explain(str(end)))
            return None
        seconds = time.monotonic() - started
        self._seconds_left -= seconds
        if not self._stop_reason:
            self._unwind_seconds += UNWIND_FACTOR * seconds
        if self.finished:
            return None
        if frame.state == "waiting":
            self._blocked = True
            return frame
        if frame.state == "exhausted":
            self.kill("The script's variables filled the sandbox's memory.")
        else:
            self._finish(self._stop_reason, failed=frame.state == "failed" or bool(self._stop_reason))
        return None

    def _print(self, text: str) -> None:
        limit = self._limits.script_output_bytes
        self._output += text.encode()
        if len(self._output) > limit:
            del self._output[limit:]
            self._stop(f"The script was stopped at its limit of {limit:,} bytes of output. Print less.")

    def _admit(self, frame: Frame, external: Callable[[str], bool]) -> list[tuple[int, str, Json]]:
        """Apply a frame's cancellations, set aside its external calls, and return those to run."""
        self._calls_left -= len(frame.calls)
        for call_id, _, raw in frame.calls:
            self._sizes[call_id] = len(raw)
            self._held_bytes += len(raw)
        cancelled = set(frame.cancels)
        for call_id in cancelled:
            self._held_bytes -= self._sizes.pop(call_id, 0)
            self._external.pop(str(call_id), None)
            if scope := self._running.pop(call_id, None):
                scope.cancel()
        if self._calls_left < 0:
            self._stop(
                f"The script was stopped: it may make at most {self._limits.script_calls:,} tool calls."
            )
        elif self._held_bytes > self._limits.script_memory_bytes:
            self._stop("The script was stopped: its unanswered calls have too much data in their arguments.")
        if self._stop_reason:
            return []
        calls = []
        for call_id, name, raw in frame.calls:
            if call_id in cancelled:
                continue
            try:
                arguments = loads(raw)
            except BAD_JSON:
                arguments = None
            if name not in self._tools:
                self._deliver(call_id, Result.error(f"There is no tool named {name}."))
            elif not isinstance(arguments, dict):
                self._deliver(call_id, Result.error(f"The arguments of {name} cannot be read as JSON."))
            elif external(name):
                self._external[str(call_id)] = Call(str(call_id), name, arguments)
            else:
                calls.append((call_id, name, arguments))
        return calls

    async def _call(
        self, call: Caller, call_id: int, name: str, arguments: Json, scope: anyio.CancelScope
    ) -> None:
        with scope:
            if not (scope.cancel_called or self.finished):
                result = await call(name, arguments)
                if self._running.pop(call_id, None):
                    self._deliver(call_id, result)

    def _deliver(self, call_id: int, result: Result) -> None:
        self._held_bytes -= self._sizes.pop(call_id, 0)
        self._answers[call_id] = result
        if self._answered:
            self._answered.set()

    async def _wait(self, seconds: float) -> None:
        if self._running:
            self._answered = anyio.Event()
            with anyio.move_on_after(seconds):
                await self._answered.wait()
        elif seconds >= self._seconds_left:
            # Nothing can wake it sooner, so there is no need to sit the time out.
            self._stop(self._out_of_time())
        else:
            self._seconds_left -= seconds
            await anyio.sleep(seconds)
