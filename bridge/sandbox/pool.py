"""The sandbox processes: how many there are, who gets one, and which give way."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

import anyio

from ..config.models import Limits
from ..errors import SandboxError
from .cache import Build
from .capacity import PROCESS_BYTES, capacity
from .recording import Recording
from .shares import Shares
from .worker import Forker, Worker

IDLE_SECONDS = 3600
SPARES = 2
# While scripts queue, the pool looks this often for one that only waits.
REVIEW_SECONDS = 0.1
# What the metrics count.
EVENTS = ("refused", "evicted", "out_of_memory", "restored", "replayed", "diverged")
EVICTED = "The script was dropped while it waited for tool results, to make room for others."
OUT_OF_MEMORY = "The script was stopped: the bridge's sandboxes ran out of memory, and it used the most."
SHUTTING_DOWN = "The bridge is shutting down."


@dataclass(slots=True, eq=False)
class Sandbox:
    worker: Worker
    owner: str
    # The id of the variables that its last finished script left, and whether the store has them all.
    variables_id: str = ""
    is_saved: bool = True
    # The ids of its latest saved variables that are large, oldest first.
    large_ids: list[str] = field(default_factory=list)
    # A hash of each attachment that it has, by name.
    attached: dict[str, int] = field(default_factory=dict)
    # The time after which its waiting script may lose the process, and be replayed later.
    spare_at: float = math.inf
    # Whether it holds a paused script, and that script's recording.
    paused: Recording | None = None
    # Tells its script why the pool took the process.
    dropped: Callable[[str], None] | None = None

    @property
    def memory_bytes(self) -> int:
        return PROCESS_BYTES + self.worker.grown_bytes

    @property
    def worth(self) -> int:
        """Ranks what ending this process would lose: nothing, some variables, or a paused script."""
        if self.paused and not self.paused.is_whole:
            return 3
        return 0 if self.is_saved else 2 if self.paused else 1


class Pool:
    """A script needs a place to have a process, and a CPU slot while it computes.

    An idle process, or that of a paused script, holds neither. It is only a cache of what the store has.
    """

    def __init__(self, limits: Limits) -> None:
        self.places, self.cpu_slots = Shares(0, self._has_room), Shares(0)
        self.recordings: WeakSet[Recording] = WeakSet()
        self.events = dict.fromkeys(EVENTS, 0)
        self._build = Build()
        self._forker: Forker | None = None
        self._spares: list[Worker] = []
        self._busy: set[Sandbox] = set()
        # By owner and key, least recently used first.
        self._idle: dict[tuple[str, str], Sandbox] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._review: asyncio.TimerHandle | None = None
        self._preparing = anyio.Lock(fast_acquire=True)
        self._closed = False
        self.use(limits)

    def use(self, limits: Limits) -> None:
        self.limits, self.capacity = limits, capacity(limits)
        self.places.size, self.cpu_slots.size = self.capacity.sandboxes, self.capacity.running_scripts
        self.places.admit()
        self.cpu_slots.admit()
        while self._spares:
            self._spares.pop().kill()

    @property
    def processes(self) -> int:
        return len(self._busy) + sum(sandbox.worker.alive for sandbox in self._idle.values())

    @property
    def memory_bytes(self) -> int:
        return self._busy_bytes() + sum(sandbox.memory_bytes for sandbox in self._idle.values())

    async def close(self) -> None:
        self._closed = True
        for sandbox in [*self._busy, *self._idle.values()]:
            self._drop(sandbox, SHUTTING_DOWN)
        self._idle.clear()
        while self._spares:
            self._spares.pop().kill()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await anyio.to_thread.run_sync(self._build.stop)
        if self._forker:
            await anyio.to_thread.run_sync(self._forker.close)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def prepare(self) -> Forker:
        """Build the sandbox if need be, and start the process that workers are forked from."""
        async with self._preparing:
            self._check_open()
            if not (self._forker and self._forker.alive):
                path = await anyio.to_thread.run_sync(self._build.wait, abandon_on_cancel=True)
                self._check_open()
                if self._forker:
                    self._forker.close()
                idle_seconds = math.ceil(min(IDLE_SECONDS, self.limits.retention_days * 86_400))
                self._forker = Forker(path, self.limits.script_memory_bytes, idle_seconds)
            await self._forker.started()
            return self._forker

    def add_spares(self) -> None:
        with suppress(SandboxError):  # The next script that needs a worker reports it.
            while self._forker and len(self._spares) < SPARES and not self._closed:
                self._spares.append(self._forker.fork(self.limits.script_memory_bytes))

    async def take_place(self, owner: str, since: float, deadline: float) -> None:
        if not self.places.try_take(owner):
            self._review_soon()
            await self.places.take(owner, since, deadline)

    async def open(self, owner: str) -> Sandbox:
        """A new process, for a script that has a place."""
        forker = await self.prepare()
        while self._idle and len(self._busy) + len(self._idle) >= self.capacity.sandboxes:
            self._evict()
        self._spares = [spare for spare in self._spares if spare.alive]
        worker = self._spares.pop(0) if self._spares else forker.fork(self.limits.script_memory_bytes)
        return self.adopt(worker, owner)

    def adopt(self, worker: Worker, owner: str) -> Sandbox:
        sandbox, worker.grown = Sandbox(worker, owner), self._relieve
        self._busy.add(sandbox)
        self._relieve()
        return sandbox

    def park(self, sandbox: Sandbox, key: str) -> None:
        """Keep a process for whoever claims this key, until the room is needed."""
        self._busy.discard(sandbox)
        self._idle[sandbox.owner, key] = sandbox

    def find(self, owner: str, key: str) -> Sandbox | None:
        """A parked process, which now counts as the most recently used."""
        if sandbox := self._idle.pop((owner, key), None):
            if sandbox.worker.alive:
                self._idle[owner, key] = sandbox
                return sandbox
            self._drop(sandbox, EVICTED)
        return None

    def claim(self, owner: str, key: str) -> Sandbox | None:
        if sandbox := self.find(owner, key):
            self._busy.add(self._idle.pop((owner, key)))
        return sandbox

    def forget(self, is_erased: Callable[[str], bool]) -> None:
        """End these owners' parked processes, and let go of those that have ended by themselves."""
        for key, sandbox in list(self._idle.items()):
            if is_erased(sandbox.owner) or not sandbox.worker.alive:
                self._drop(self._idle.pop(key), EVICTED)

    def discard(self, sandbox: Sandbox) -> None:
        """End a process that is not parked."""
        self._busy.discard(sandbox)
        sandbox.worker.kill()

    def _check_open(self) -> None:
        if self._closed:
            raise SandboxError(SHUTTING_DOWN)

    def _busy_bytes(self) -> int:
        recorded = sum(recording.size for recording in self.recordings)
        return recorded + sum(sandbox.memory_bytes for sandbox in self._busy)

    def _has_room(self) -> bool:
        """Whether another script may start. Half of the memory is kept for running scripts to grow into."""
        return self._busy_bytes() < self.capacity.memory_bytes / 2

    def _drop(self, sandbox: Sandbox, reason: str) -> None:
        self.discard(sandbox)
        if sandbox.dropped:
            sandbox.dropped(reason)

    def _evict(self) -> None:
        key = min(self._idle, key=lambda key: self._idle[key].worker.alive and self._idle[key].worth + 1)
        self.events["evicted"] += 1
        self._drop(self._idle.pop(key), EVICTED)

    def _relieve(self) -> None:
        """End processes until the rest fit in memory. A script that is alone has only its own limit."""
        while len(self._busy) + len(self._idle) > 1 and self.memory_bytes > self.capacity.memory_bytes:
            if self._idle:
                self._evict()
            elif waiting := [sandbox for sandbox in self._busy if sandbox.spare_at < math.inf]:
                self._drop(max(waiting, key=lambda sandbox: sandbox.memory_bytes), EVICTED)
            else:
                used: Counter[str] = Counter()
                for sandbox in self._busy:
                    used[sandbox.owner] += sandbox.memory_bytes
                self.events["out_of_memory"] += 1
                largest = max(self._busy, key=lambda sandbox: (used[sandbox.owner], sandbox.memory_bytes))
                self._drop(largest, OUT_OF_MEMORY)

    def _review_soon(self) -> None:
        self._review = self._review or asyncio.get_running_loop().call_later(REVIEW_SECONDS, self._spare)

    def _spare(self) -> None:
        """Give waiting scripts' places to queued ones, of the same scope or of one that holds fewer."""
        self._review, now, places = None, time.monotonic(), self.places
        places.admit()
        for sandbox in sorted(self._busy, key=lambda sandbox: sandbox.spare_at):
            if sandbox.spare_at > now:
                break
            if any(places.held[scope] <= places.held[sandbox.owner] for scope in places.queues):
                self.events["evicted"] += 1
                self._drop(sandbox, EVICTED)
        if places.queues:
            self._review_soon()
