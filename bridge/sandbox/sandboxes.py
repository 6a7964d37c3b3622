"""Where scripts are begun and resumed."""

import re
import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Self

import anyio
from cachetools import LRUCache

from ..config.models import Limits
from ..store import Store
from .keeper import Keeper
from .pool import Pool
from .recording import Recording
from .runner import Runner
from .script import Script
from .stored import Program, Variables

MOST_SESSIONS = 100_000
PREVIOUS_UNDONE = "The previous script had to be killed, so its changes to variables are gone."

WORD = re.compile(r"\w+")
# With these, a script can reach a tool whose name it does not spell out.
INDIRECT = {"globals", "locals", "vars", "eval", "exec"}


@dataclass(frozen=True)
class Job:
    code: str
    tools: Collection[str]
    # The scope's id: whose share of the pool it uses, and who owns what is stored. Without one, nothing is.
    owner: str = ""
    # The files under /inputs, by name.
    inputs: Mapping[str, bytes] = field(default_factory=dict)
    # Whether the value of a last expression is printed.
    echo: bool = False
    # The tool that the error for an unknown tool points to.
    search_tool: str | None = None
    # False if no script will follow it. Its process then ends with it, and nothing is saved.
    keeps_variables: bool = True


@dataclass(slots=True)
class _Session:
    variables: Variables | None = None
    script: Script | None = None
    # Whether the last script was cancelled and lost its changes. Nobody has read the output that says so.
    was_undone: bool = False


class Sandboxes:
    def __init__(self, limits: Limits, store: Store | None = None) -> None:
        self.pool = Pool(limits)
        self._keeper = Keeper(self.pool, store)
        self._sessions: LRUCache[str, _Session] = LRUCache(MOST_SESSIONS)
        # The paused scripts that have a process, by owner and the id of the pause.
        self._paused: dict[tuple[str, str], Script] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._keeper.finish()
            await self.pool.close()

    def use(self, limits: Limits) -> None:
        """New scripts get these limits. A process that exists keeps its memory limit."""
        self.pool.use(limits)

    async def prepare(self) -> None:
        """Build the sandbox if need be, and have a worker ready."""
        await self.pool.prepare()
        self.pool.add_spares()

    def begin(self, job: Job, after: Variables | None) -> Script:
        """A script that starts from exactly these variables, when it is run."""
        words = {*WORD.findall(job.code), *(after.tool_words if after else ())}
        words = {word for word in words if word in INDIRECT or word in job.tools}
        tools = list(job.tools) if words & INDIRECT else sorted(words)
        code = job.code.encode(errors="backslashreplace").decode()
        program = Program(
            code, after, tools, tuple(sorted(words)), job.echo, job.search_tool, job.keeps_variables
        )
        recording = Recording(self.pool.limits.script_state_bytes)
        return Script(Runner(self.pool, self._keeper, job.owner, program, job.inputs, recording))

    async def lost(self, owner: str, variables: Variables | None) -> list[str]:
        """The names that a script would lack if it began from these variables now."""
        return await self._keeper.lost(owner, variables)

    async def pause(self, script: Script) -> str:
        """Keep a suspended script, and return the id by which any replica can resume it."""
        runner, pause_id = script.runner, secrets.token_hex(16)
        self._drop_pauses_without_process()
        self._paused[runner.owner, pause_id] = script
        if (pause := script.snapshot()) and await self._keeper.save_pause(runner.owner, pause_id, pause):
            script.mark_saved(pause_id)
        return pause_id

    def forget(self, is_erased: Callable[[str], bool]) -> None:
        """Drop these owners' variables and paused scripts, and those whose process has ended."""
        self.pool.forget(is_erased)
        self._drop_pauses_without_process()

    def _drop_pauses_without_process(self) -> None:
        self._paused = {key: kept for key, kept in self._paused.items() if kept.runner.has_process}

    async def resume(self, owner: str, pause_id: str, inputs: Mapping[str, bytes] = {}) -> Script | None:
        """The script as it was at that pause, to be answered and run. None if it is gone."""
        if script := self._paused.pop((owner, pause_id), None):
            return script
        if not (pauses := await self._keeper.load_pauses(owner, pause_id)):
            return None
        last = pauses[-1]
        for earlier_id in last.earlier_ids:  # It has moved on elsewhere since it paused here.
            if stale := self._paused.pop((owner, earlier_id), None):
                stale.runner.close()
        recording = Recording(self.pool.limits.script_state_bytes, last.seed)
        for pause in pauses:
            for step in pause.steps:
                recording.add(step)
        runner = Runner(self.pool, self._keeper, owner, last.program, inputs, recording)
        return Script.from_snapshot(runner, pause_id, last) if recording.is_whole else None

    async def start(self, session: str, job: Job) -> Script:
        """Begin a script after the session's last one, which is cancelled if it is unfinished."""
        current = self._sessions.setdefault(session, _Session())
        while previous := current.script:
            previous.cancel()
            await previous.settled.wait()
        script = current.script = self.begin(job, current.variables)
        if current.was_undone:
            script.runner.note(PREVIOUS_UNDONE)

        def settle(variables: Variables | None, was_undone: bool) -> None:
            current.variables, current.script, current.was_undone = variables, None, was_undone

        script.on_settled = settle
        return script
