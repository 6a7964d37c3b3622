"""The sessions: which have a process, and which give theirs up."""

import re
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import anyio

from ..config.models import Limits
from ..errors import SandboxError
from .cache import Build
from .frames import script_frame
from .script import Script
from .worker import Forker, Worker

IDLE_SECONDS = 3600
SPARES = 2
# When all are taken, a suspended script gives way once it has waited this long and no script has
# ended for as long, or once the newcomer has queued for `LONGEST_QUEUE_SECONDS`.
PATIENCE_SECONDS = 1.0
LONGEST_QUEUE_SECONDS = 10.0
EVICTED = "The script was dropped while it waited for tool results, to make room for others."

WORD = re.compile(r"\w+")
# With these, a script can reach a tool whose name it does not spell out.
INDIRECT = {"globals", "locals", "vars", "eval", "exec"}


@dataclass(slots=True)
class Session:
    worker: Worker
    script: Script | None = None
    tools: set[str] = field(default_factory=set)
    used_at: float = field(default_factory=time.monotonic)
    # Held while one script is swapped for the next.
    starting: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))

    @property
    def idle(self) -> bool:
        return not self.starting.locked() and (self.script is None or self.script.finished is not None)


class Sandboxes:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._build = Build()
        self._forker: Forker | None = None
        self._spares: list[Worker] = []
        self._sessions: dict[str, Session] = {}
        self._preparing = anyio.Lock(fast_acquire=True)
        self._queue = anyio.Lock(fast_acquire=True)
        self._changed: anyio.Event | None = None
        self._freed_at = 0.0
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self._closed = True
        for name in list(self._sessions):
            self._drop(name, "The bridge is shutting down.")
        while self._spares:
            self._spares.pop().kill()
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self._build.stop)
            if self._forker:
                await anyio.to_thread.run_sync(self._forker.close)

    async def prepare(self) -> None:
        """Build the sandbox if need be, and have a worker ready."""
        await self._ready_forker()
        self._add_spares()

    def has(self, session: str) -> bool:
        """Whether the session's variables are still here."""
        found = self._sessions.get(session)
        return found is not None and found.worker.alive

    async def start(self, session: str, code: str, tools: Collection[str]) -> Script:
        """Give the session a script, in place of any unfinished one. It begins when it is run."""
        had_variables = alive = self.has(session)
        while True:
            current = self._sessions[session] if alive else await self._open(session)
            async with current.starting:
                if previous := current.script:
                    previous.cancel()
                    await previous.unwind()
                    if not (alive := current.worker.alive):
                        continue
                words = set(WORD.findall(code)) | current.tools
                current.tools = set(tools) if words & INDIRECT else {word for word in words if word in tools}
                opening = script_frame(code, list(current.tools))
                current.script = Script(
                    current.worker, opening, current.tools, self._limits, lambda: self._notice(session)
                )
                if had_variables and not previous:
                    current.script.note_lost_variables()
                self._notice(session)
                return current.script

    async def _ready_forker(self) -> Forker:
        async with self._preparing:
            self._check_open()
            if not (self._forker and self._forker.alive):
                path = await anyio.to_thread.run_sync(self._build.wait, abandon_on_cancel=True)
                self._check_open()
                if self._forker:
                    self._forker.close()
                self._forker = Forker(path, self._limits, IDLE_SECONDS)
            await self._forker.started()
            return self._forker

    def _check_open(self) -> None:
        if self._closed:
            raise SandboxError("The bridge is shutting down.")

    async def _open(self, name: str) -> Session:
        arrived = time.monotonic()
        async with self._queue:
            while True:
                forker = await self._ready_forker()
                if self.has(name):
                    return self._sessions[name]
                if self._make_room(arrived):
                    break
                self._changed = anyio.Event()
                with anyio.move_on_after(PATIENCE_SECONDS / 4):
                    await self._changed.wait()
            self._spares = [spare for spare in self._spares if spare.alive]
            session = self._sessions[name] = Session(self._spares.pop(0) if self._spares else forker.fork())
            return session

    def _make_room(self, arrived: float) -> bool:
        for name in [name for name in self._sessions if not self.has(name)]:
            # Its script, if it has one, learns why from the worker.
            self._sessions.pop(name).worker.kill()
        if len(self._sessions) < self._limits.sandboxes:
            return True
        now = time.monotonic()
        victims = [(session.used_at, name) for name, session in self._sessions.items() if session.idle]
        if not victims and (now - self._freed_at > PATIENCE_SECONDS or now - arrived > LONGEST_QUEUE_SECONDS):
            victims = [
                (parked_at, name)
                for name, session in self._sessions.items()
                if session.script and (parked_at := session.script.parked_at)
                if now - parked_at > PATIENCE_SECONDS
            ]
        if victims:
            self._drop(min(victims)[1], EVICTED)
        return bool(victims)

    def _drop(self, name: str, reason: str) -> None:
        session = self._sessions.pop(name)
        if session.script:
            session.script.kill(reason)
        session.worker.kill()

    def _notice(self, name: str) -> None:
        """A session's script has started, ended or been suspended."""
        if session := self._sessions.get(name):
            session.used_at = time.monotonic()
            if session.script and session.script.finished:
                self._freed_at = session.used_at
                # Only now, so that warming a spare does not compete with the script.
                self._add_spares()
        if self._changed:
            self._changed.set()

    def _add_spares(self) -> None:
        with suppress(SandboxError):  # The next session that needs a worker reports it.
            while self._forker and len(self._spares) < SPARES and not self._closed:
                self._spares.append(self._forker.fork())
