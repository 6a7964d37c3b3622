"""One script: its calls, its limits and how it ends."""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import anyio
import msgspec
from anyio.abc import TaskGroup

from .. import prompts
from ..config.models import MB
from ..errors import SandboxError
from ..jsonio import BAD_JSON, Json, dumps, loads
from ..result import Result
from .files import MOST_OUTPUTS, file_name, fitting
from .frames import Frame, reply_frame
from .pool import EVICTED
from .runner import Interrupted, Runner
from .runtime import CPU_LIMIT, IDLE_LIMIT
from .stored import SavedPause, Variables
from .worker import WorkerEnded

Caller = Callable[[str, Json], Awaitable[Result]]

# How long a script that is told to stop may take to unwind, before it is killed.
UNWIND_SECONDS = 1.0
# It also gets this many times as long as it has computed: tasks take longer to cancel than to start.
UNWIND_FACTOR = 3
# Further results wait for the next reply, as a reply is copied several times on its way.
REPLY_CHARS = 4 * MB
CANCELLED = "The script was cancelled."
VARIABLES_LOST = "Variables from this and earlier scripts are gone."


@dataclass(frozen=True, slots=True)
class ScriptCall:
    id: str
    name: str
    arguments: Json


@dataclass(frozen=True, slots=True)
class Suspended:
    calls: list[ScriptCall]


@dataclass(frozen=True, slots=True)
class Finished:
    output: str
    failed: bool = False
    # What the script did to the variables is gone. The output says so too.
    lost: bool = False
    # What it made or changed under /outputs, by name.
    files: dict[str, bytes] = field(default_factory=dict)
    # What the next script starts from.
    variables: Variables | None = field(default=None, compare=False)


class Script:
    def __init__(self, runner: Runner) -> None:
        self.runner, runner.dropped = runner, self._dropped
        self._limits = limits = runner.limits
        self._tools = set(runner.program.tools)
        self._output = bytearray()
        self._seconds_left = limits.script_wall_seconds
        self._calls_left = limits.script_calls
        self._file_bytes_left = limits.script_file_bytes
        # The size of each unanswered call's arguments, and of each answer that the guest has not got.
        self._sizes: dict[int, int] = {}
        self._held_bytes = 0
        self._running: dict[int, anyio.CancelScope] = {}
        self._external: dict[str, ScriptCall] = {}
        self._answers: dict[int, Result] = {}
        self._inputs: dict[str, bytes] = {}
        self._answered: anyio.Event | None = None
        self._scope: anyio.CancelScope | None = None
        self._stop_reason = ""
        # Its pauses that the store has, and how many steps of the recording they hold.
        self._pause_ids: list[str] = []
        self._saved_steps = 0
        # Since when it has been suspended, in seconds since 1970.
        self._suspended_at: float | None = None
        self.finished: Finished | None = None
        # Set once its variables are final. For a cancelled script, that is after it has finished.
        self.settled = anyio.Event()
        # Given those variables, and whether a cancellation undid the script's changes.
        self.on_settled: Callable[[Variables | None, bool], None] = lambda variables, was_undone: None

    @classmethod
    def from_snapshot(cls, runner: Runner, pause_id: str, pause: SavedPause) -> Self:
        script = cls(runner)
        script._external = {call.id: call for call in msgspec.json.decode(pause.calls, type=list[ScriptCall])}
        script._answers = {call_id: Result(*answer) for call_id, answer in pause.answers.items()}
        script._inputs, script._file_bytes_left, runner.notes = (
            pause.inputs,
            pause.file_bytes_left,
            pause.notes,
        )
        script._seconds_left, script._calls_left = pause.seconds_left, pause.calls_left
        script._suspended_at, script._pause_ids = pause.at, pause.earlier_ids
        script.mark_saved(pause_id)
        return script

    def snapshot(self) -> SavedPause | None:
        """A suspended script, for the store. None if it was given too much to be replayed."""
        runner, recording = self.runner, self.runner.recording
        if not recording.is_whole:
            return None
        return SavedPause(
            program=msgspec.structs.replace(runner.program, after=runner.after),
            seed=recording.seed,
            earlier_ids=self._pause_ids,
            steps=recording.steps[self._saved_steps :],
            calls=dumps(list(self._external.values())),
            answers={call_id: (answer.text, answer.is_error) for call_id, answer in self._answers.items()},
            inputs=self._inputs,
            notes=runner.notes,
            seconds_left=self._seconds_left,
            calls_left=self._calls_left,
            file_bytes_left=self._file_bytes_left,
            at=self._suspended_at or time.time(),
        )

    def mark_saved(self, pause_id: str) -> None:
        self._pause_ids, self._saved_steps = [*self._pause_ids, pause_id], len(self.runner.recording.steps)

    async def run(
        self, call: Caller, *, external: Callable[[str], bool] = lambda name: False
    ) -> Finished | Suspended:
        """Go on until the script ends, or can do nothing more without answers to external calls."""
        if self.finished:
            return self.finished
        if self._scope:
            raise RuntimeError("this script is already being run")
        try:
            with anyio.CancelScope() as self._scope:
                await self._serve_calls(await self._advance(), call, external)
        except BaseException as error:
            self.cancel()
            if isinstance(error, BaseExceptionGroup):
                raise error.exceptions[0] from error.exceptions[0].__cause__
            raise
        finally:
            self._scope = None
        if self.finished:
            return self.finished
        self._suspended_at = time.time()
        self.runner.pause()
        return Suspended(list(self._external.values()))

    def answer(self, call_id: str, result: Result) -> None:
        """An answer to a call that the script no longer waits for is dropped."""
        if self._external.pop(call_id, None):
            self._deliver(int(call_id), result)

    def add_input(self, name: str, data: bytes) -> None:
        """Put a file under /inputs. The script has it by the time that it gets its next answer."""
        if len(data) > self._file_bytes_left:
            raise SandboxError(
                f"A script can be given at most {self._limits.script_file_bytes:,} bytes of files."
            )
        self._file_bytes_left -= len(data)
        self._inputs[name] = data

    def cancel(self) -> None:
        """End the script and its calls. Its changes to variables stay, unless it was computing."""
        if self.finished:
            return
        self.runner.wake()
        if self.runner.is_blocked and self.runner.is_loaded:
            self._finish(CANCELLED, failed=True)
            self.runner.pool.spawn(self._unwind())
        else:
            self.kill(CANCELLED)

    async def _unwind(self) -> None:
        """Let the guest of a cancelled script stop, so that its variables can be kept."""
        runner, variables = self.runner, None
        deadline = time.monotonic() + self._unwind_seconds
        try:
            with suppress(WorkerEnded, TimeoutError, Interrupted):
                while runner.is_blocked:
                    stop = reply_frame({}, {}, stop=True)
                    frame = await runner.exchange(stop, deadline - time.monotonic(), lambda text: None)
                    if frame.state in ("done", "failed"):
                        variables = runner.finish(frame)
        finally:
            runner.close()
            self._settle(variables or runner.after, was_undone=not variables)

    @property
    def _unwind_seconds(self) -> float:
        return UNWIND_SECONDS + UNWIND_FACTOR * self.runner.computed_seconds

    def _dropped(self, reason: str) -> None:
        if reason != EVICTED or not self.runner.recording.is_whole:
            self.kill(reason)

    def kill(self, reason: str) -> None:
        if self.finished:
            return
        runner, note = self.runner, self._stop_reason or reason
        if runner.has_begun and runner.program.keeps_variables:
            note += f" {prompts.CHANGES_UNDONE if runner.keeper.saves(runner.owner) else VARIABLES_LOST}"
        runner.close()
        self._finish(note, failed=True, lost=runner.has_begun, variables=runner.after)
        self._settle(runner.after, was_undone=runner.has_begun and reason == CANCELLED)

    def _end(self, frame: Frame) -> None:
        files = {file_name(name): data for name, data in list(frame.files.items())[:MOST_OUTPUTS]}
        variables = self.runner.finish(frame)
        self._finish(
            self._stop_reason,
            failed=frame.state == "failed" or bool(self._stop_reason),
            files=fitting(files, self._limits.script_file_bytes),
            variables=variables,
        )
        self._settle(variables, was_undone=False)

    def _finish(
        self,
        note: str,
        *,
        failed: bool,
        lost: bool = False,
        files: dict[str, bytes] | None = None,
        variables: Variables | None = None,
    ) -> None:
        output = "".join(f"({line})\n" for line in self.runner.notes) + self._output.decode(errors="ignore")
        if note:
            output = "\n".join(filter(None, [output.removesuffix("\n"), f"Error: {note}\n"]))
        self.finished = Finished(output, failed, lost, files or {}, variables)
        for held in (self._output, self._external, self._answers, self._inputs):
            held.clear()
        if self._scope and note:
            self._scope.cancel()

    def _settle(self, variables: Variables | None, *, was_undone: bool) -> None:
        self.on_settled(variables, was_undone)
        self.settled.set()

    def _explain(self, exit_message: str) -> str:
        if exit_message == CPU_LIMIT:
            return (
                f"The script was stopped at its limit of {self._limits.script_cpu_seconds:g} s of CPU time."
            )
        if exit_message == IDLE_LIMIT:
            return "The script was dropped: it waited too long for tool results."
        return (
            f"The sandbox crashed ({exit_message or 'its process ended'}). The usual causes are very deep "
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
            self._seconds_left = min(self._seconds_left, self._unwind_seconds)
            self._answers.clear()
            for scope in self._running.values():
                scope.cancel()

    async def _serve_calls(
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
                    await self._serve_calls(frame, call, external, tasks)
                    tasks.cancel_scope.cancel()
                return
            for call_id, name, arguments in self._admit(frame, external):
                if tasks and not is_lone_call:
                    scope = self._running[call_id] = anyio.CancelScope()
                    tasks.start_soon(self._call, call, call_id, name, arguments, scope)
                else:  # Nothing else can happen until this call ends.
                    self.runner.wait()
                    self._deliver(call_id, await call(name, arguments))
            if not (self._answers or self._stop_reason or frame.timeout == 0):
                if self._external and not self._running:
                    return
                await self._wait(math.inf if frame.timeout is None else frame.timeout)
            if self.finished:
                return
            frame = await self._advance()

    def _reply(self) -> bytes:
        answers, chars = {}, 0
        for call_id, result in self._answers.items():
            answers[call_id] = result
            self._held_bytes -= self._sizes.pop(call_id, 0)
            if (chars := chars + len(result.text)) > REPLY_CHARS:
                break
        for call_id in answers:
            del self._answers[call_id]
        inputs, self._inputs = self._inputs, {}
        since, self._suspended_at = self._suspended_at, None
        seconds = 0 if since is None else max(time.time() - since, 0)
        return reply_frame(answers, inputs, seconds, stop=bool(self._stop_reason))

    async def _advance(self) -> Frame | None:
        """Let the guest run until it blocks. None means that the script has ended."""
        runner = self.runner
        try:
            if not runner.is_loaded:
                if runner.has_begun:  # Its timers stand still while it has no process.
                    self._suspended_at = self._suspended_at or time.time()
                await runner.load(self._output, self._print)
            message = self._reply() if runner.has_begun else b""
            frame = await runner.exchange(message, self._seconds_left, self._print)
        except TimeoutError:
            self.kill(self._out_of_time())
        except WorkerEnded as end:
            self.kill(self._explain(str(end)))
        except Interrupted as interruption:
            self.kill(str(interruption))
        else:
            self._seconds_left -= runner.last_seconds
            if self.finished:
                return None
            if frame.state == "waiting":
                return frame
            if frame.state == "exhausted":
                self.kill("The script's variables filled the sandbox's memory.")
            else:
                self._end(frame)
        finally:
            if self.settled.is_set():  # It may have got a place just as it was killed.
                runner.close()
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
                self._external[str(call_id)] = ScriptCall(str(call_id), name, arguments)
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
        self._held_bytes += len(result.text) - self._sizes.get(call_id, 0)
        self._sizes[call_id], self._answers[call_id] = len(result.text), result
        if self._held_bytes > self._limits.script_memory_bytes:
            self._stop("The script was stopped: its calls' results are larger than the sandbox's memory.")
        if self._answered:
            self._answered.set()

    async def _wait(self, seconds: float) -> None:
        self.runner.wait()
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
