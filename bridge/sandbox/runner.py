"""A script's process: got when it is needed, given up while the script waits, and rebuilt by replay."""

import math
import secrets
import time
from collections.abc import Callable, Mapping

from .. import prompts
from .files import fitting
from .frames import Frame, command_frame
from .keeper import Keeper
from .pool import EVICTED, Pool, Sandbox
from .recording import Recording, Step, digest_of
from .stored import Program, Variables
from .worker import WorkerEnded

# A waiting script keeps its process for this long, and for some times as long as a replay would take.
PATIENCE_SECONDS = 1.0
PATIENCE_FACTOR = 2
MOST_NAMES, NAME_CHARS = 1000, 300
DIVERGED = (
    "The script was stopped: its sandbox was lost while it waited, and when it was run again on the same "
    "results it asked for other calls. None of those was made."
)


class Interrupted(Exception):
    """The script cannot go on. The message tells the model why."""


class Runner:
    def __init__(
        self,
        pool: Pool,
        keeper: Keeper,
        owner: str,
        program: Program,
        inputs: Mapping[str, bytes],
        recording: Recording,
    ) -> None:
        self.pool, self.keeper, self.owner, self.limits = pool, keeper, owner, pool.limits
        self.program, self.recording = program, recording
        # The variables that the script began with, less those that the notes name.
        self.after = program.after
        # What the model is told ahead of the script's output.
        self.notes: list[str] = []
        # Called when the pool takes the process.
        self.dropped: Callable[[str], None] = lambda reason: None
        self.has_begun = bool(recording.steps)
        # Whether the guest waits for the next message.
        self.is_blocked = False
        # How long the guest took over the last message, and over all so far.
        self.last_seconds = self.computed_seconds = 0.0
        self._inputs = fitting(inputs, self.limits.script_file_bytes)
        if left_out := [name for name in inputs if name not in self._inputs]:
            self.note(prompts.inputs_left_out(left_out))
        self._sandbox: Sandbox | None = None
        self._has_place = False
        self._key = secrets.token_hex(8)
        self._since = time.monotonic()
        pool.recordings.add(recording)

    @property
    def is_loaded(self) -> bool:
        return self._has_place and self._sandbox is not None

    @property
    def has_process(self) -> bool:
        return self._sandbox is not None

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    async def load(self, output: bytearray, printed: Callable[[str], None]) -> None:
        """Get a place, and a process that is where the script is. A replay prints the output anew."""
        await self.pool.prepare()
        try:
            await self.pool.take_place(self.owner, self._since, self._queue_deadline())
        except TimeoutError:
            raise self._refusal() from None
        self._has_place = True
        if self._sandbox and (sandbox := self.pool.claim(self.owner, self._key)):
            sandbox.paused = None
            return
        if not self.recording.is_whole:
            raise Interrupted(EVICTED)
        await self._restore()
        if self.has_begun:
            self.pool.events["replayed"] += 1
            output.clear()
            try:
                await self._replay(printed)
            except BaseException:
                output.clear()  # It may be that of another path.
                raise

    async def exchange(self, message: bytes, seconds: float, printed: Callable[[str], None]) -> Frame:
        """Let the guest run until it blocks or ends. The first message is empty, and begins the script."""
        frame = await self._compute(message, seconds, printed)
        if frame.state == "waiting":
            self.recording.add(Step(message, digest_of(frame), frame.clock_runs))
        return frame

    def wait(self) -> None:
        """The script waits for a call or a timer. If nothing would be lost, it may lose its process."""
        if (sandbox := self._sandbox) and sandbox.is_saved and self.recording.is_whole:
            sandbox.spare_at = time.monotonic() + PATIENCE_SECONDS + PATIENCE_FACTOR * self.computed_seconds

    def pause(self) -> None:
        """The script waits for the client, perhaps for ever."""
        if sandbox := self._sandbox:
            sandbox.paused, sandbox.spare_at = self.recording, math.inf
            self.pool.park(sandbox, self._key)
        self._leave_place()

    def wake(self) -> None:
        """Take a paused script's process back without queueing, to end the script."""
        if not self._has_place and (sandbox := self.pool.claim(self.owner, self._key)):
            sandbox.paused = None
            self.pool.places.force(self.owner)
            self._has_place = True

    def finish(self, frame: Frame) -> Variables:
        """The script has ended, and its process holds the variables that this last frame names."""
        assert self._sandbox
        names = [name[:NAME_CHARS] for name in frame.names[:MOST_NAMES]]
        variables = Variables(secrets.token_hex(16), tuple(names), self.program.tool_words, time.time())
        if self.program.keeps_variables:
            sandbox, self._sandbox = self._sandbox, None
            sandbox.dropped = None
            self.keeper.keep(sandbox, variables, frame.data)
        self.close()
        # Only now, so that warming a spare does not compete with the script.
        self.pool.add_spares()
        return variables

    def close(self) -> None:
        self.wake()
        self.recording.abandon()
        self._inputs = {}
        if (sandbox := self._sandbox) and sandbox.variables_id and not self.has_begun:
            # The script never reached it, so it still has the last one's variables.
            self._sandbox = sandbox.dropped = None
            self.pool.park(sandbox, sandbox.variables_id)
        if self._sandbox:
            self.pool.discard(self._sandbox)
        self._sandbox, self.is_blocked = None, False
        self._leave_place()

    def _leave_place(self) -> None:
        if self._has_place:
            self._has_place = False
            self.pool.places.give_back(self.owner)

    def _hold(self, sandbox: Sandbox) -> Sandbox:
        def dropped(reason: str) -> None:
            self._sandbox, self.is_blocked = None, False
            if not sandbox.paused:  # A paused script's place, if it has one, is for its next process.
                self._leave_place()
            self.dropped(reason)

        self._sandbox, sandbox.dropped = sandbox, dropped
        return sandbox

    def _queue_deadline(self) -> float:
        return time.monotonic() + self.limits.script_queue_seconds

    def _refusal(self) -> Interrupted:
        self.pool.events["refused"] += 1
        outcome = "It was stopped" if self.has_begun else "None of it has run, so it can be sent again"
        return Interrupted(
            f"The bridge is busy: the script waited {self.limits.script_queue_seconds:g} s for a sandbox. "
            f"{outcome}."
        )

    async def _restore(self) -> None:
        """Get a process with the variables that the script follows, and name those that it lacks."""
        after = self.after
        if after and (live := self.pool.claim(self.owner, after.id)):
            self._hold(live)
            return
        saved = await self.keeper.load(self.owner, after) if after and after.names else None
        sandbox = self._hold(await self.pool.open(self.owner))
        if not (after and saved):
            return
        lost = saved.lacks(after)
        if saved.data:
            command = command_frame("restore", self.limits.script_cpu_seconds, data=saved.data)
            notes: list[str] = []
            try:
                frame = await self._compute(command, self.limits.script_wall_seconds, notes.append)
            except (WorkerEnded, TimeoutError):
                frame = None
            if frame and frame.state == "done":
                self.pool.events["restored"] += 1
                sandbox.large_ids = saved.large_ids
                for note in "".join(notes).splitlines():
                    self.note(note)
            else:
                self.pool.discard(sandbox)
                self._hold(await self.pool.open(self.owner))
                lost = list(after.names)
        if lost:
            self.note(prompts.variables_lost(lost))
            self.after = after.without(lost)

    def _opening(self, sandbox: Sandbox) -> bytes:
        attached, program = sandbox.attached, self.program
        inputs = {name: data for name, data in self._inputs.items() if attached.get(name) != hash(data)}
        attached |= {name: hash(data) for name, data in inputs.items()}
        saves = program.keeps_variables and self.keeper.saves(self.owner)
        return command_frame(
            "run",
            self.limits.script_cpu_seconds,
            code=program.code,
            tools=program.tools,
            seed=self.recording.seed,
            clock_runs=[run for step in self.recording.steps for run in step.clock_runs],
            inputs=inputs,
            file_bytes=self.limits.script_file_bytes,
            echo=program.echo,
            search_tool=program.search_tool,
            save_bytes=self.keeper.most_bytes if saves else 0,
        )

    async def _replay(self, printed: Callable[[str], None]) -> None:
        self.computed_seconds = 0
        for step in self.recording.steps:
            seconds = self.limits.script_wall_seconds - self.computed_seconds
            if digest_of(await self._compute(step.message, seconds, printed)) != step.digest:
                self.pool.events["diverged"] += 1
                raise Interrupted(DIVERGED)

    async def _compute(self, message: bytes, seconds: float, printed: Callable[[str], None]) -> Frame:
        sandbox, slots = self._sandbox, self.pool.cpu_slots
        assert sandbox
        sandbox.spare_at, self.is_blocked = math.inf, False
        if not slots.try_take(self.owner):
            try:
                await slots.take(self.owner, self._since, self._queue_deadline())
            except TimeoutError:
                raise self._refusal() from None
        started = time.monotonic()
        try:
            if not message:
                message, self.has_begun = self._opening(sandbox), True
            frame = await sandbox.worker.exchange(message, started + seconds, printed)
        finally:
            slots.give_back(self.owner)
        self.last_seconds = time.monotonic() - started
        self.computed_seconds += self.last_seconds
        self.is_blocked = frame.state == "waiting"
        return frame
