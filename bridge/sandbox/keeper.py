"""Saves variables and paused scripts to the store, and finds them again on any replica."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

import anyio
import structlog
from cachetools import TTLCache

from ..config.models import MB
from ..errors import SandboxError, StoreError
from ..store import Store
from .frames import command_frame
from .pool import Pool, Sandbox
from .stored import SavedPause, SavedVariables, Variables, pack, unpack
from .worker import WorkerEnded

log = structlog.get_logger()

# For this long after a script has ended, another replica may still be saving its variables.
SAVING_SECONDS = 10.0
POLL_SECONDS = 0.05
# Of a conversation's saved variables that are larger than this, only the latest few are kept.
LARGE_BYTES = MB // 4
LARGE_KEPT = 2
STORE_SHARE = 16
# The saving of a process that has grown by more is given up when its next script ends.
SLOW_TO_SAVE_BYTES = 32 * MB


class Keeper:
    def __init__(self, pool: Pool, store: Store | None) -> None:
        self._pool, self._store = pool, store
        # The saves under way, each with any copy of the process, by the id of the variables.
        self._saving: dict[str, tuple[asyncio.Task[None], Sandbox | None]] = {}
        # The variables that this replica made lately, and so need not wait for another to save.
        self._ours: TTLCache[str, None] = TTLCache(100_000, SAVING_SECONDS)

    @property
    def most_bytes(self) -> int:
        """One conversation's variables must not push the histories out of the store."""
        limits = self._pool.limits
        return min(limits.script_state_bytes, limits.store_bytes // STORE_SHARE)

    def saves(self, owner: str) -> bool:
        """Whether this owner's variables are stored.

        Those without an owner are not: they could not be erased.
        """
        return bool(self._store and owner)

    def keep(self, sandbox: Sandbox, variables: Variables, data: bytes) -> None:
        """Park a process whose script has ended, and save its variables in the background.

        `data` is their pickle, if the process has made it. Otherwise a copy of the process does.
        """
        pool, owner = self._pool, sandbox.owner
        _, earlier_copy = self._saving.get(sandbox.variables_id, (None, None))
        if earlier_copy and earlier_copy.memory_bytes > SLOW_TO_SAVE_BYTES:
            earlier_copy.worker.kill()
        sandbox.variables_id, sandbox.is_saved = variables.id, not variables.names
        self._ours[variables.id] = None
        pool.park(sandbox, variables.id)
        if not (variables.names and self.saves(owner)):
            return
        copy = None
        if not 0 < len(data) <= self.most_bytes:
            if 2 * sandbox.memory_bytes >= pool.capacity.memory_bytes:
                return
            try:
                copy = pool.adopt(sandbox.worker.copy(2 * pool.limits.script_state_bytes + MB), owner)
            except SandboxError:
                return
        # The save takes a place, so that a scope cannot start scripts faster than they are saved.
        pool.places.force(owner)
        self._saving[variables.id] = pool.spawn(self._save(copy, data, sandbox, variables)), copy

    async def finish(self) -> None:
        """Wait for the saves that are under way, up to `SAVING_SECONDS`."""
        if self._saving:
            await asyncio.wait([task for task, _ in self._saving.values()], timeout=SAVING_SECONDS)

    async def lost(self, owner: str, variables: Variables | None) -> list[str]:
        if not (variables and variables.names) or self._pool.find(owner, variables.id):
            return []
        return (await self.load(owner, variables)).lacks(variables)

    async def load(self, owner: str, variables: Variables) -> SavedVariables:
        await self._saved(variables)
        give_up_at = min(variables.at, time.time()) + SAVING_SECONDS
        with suppress(StoreError):
            while self._store and owner:
                [stored] = await self._store.get(owner, [f"variables:{variables.id}"])
                if stored is not None or variables.id in self._ours or time.time() > give_up_at:
                    return unpack(stored, SavedVariables) or SavedVariables()
                await anyio.sleep(POLL_SECONDS)
        return SavedVariables()

    async def save_pause(self, owner: str, pause_id: str, pause: SavedPause) -> bool:
        if not (self._store and owner):
            return False
        try:
            await self._store.put(owner, {f"pause:{pause_id}": pack(pause)})
        except StoreError as error:
            log.warning("a paused script can go on only in this process", error=str(error))
            return False
        return True

    async def load_pauses(self, owner: str, pause_id: str) -> list[SavedPause] | None:
        """A script's pauses up to this one, unless one is missing or damaged."""
        if not (last := await self._pauses(owner, [pause_id])):
            return None
        earlier = await self._pauses(owner, last[0].earlier_ids) if last[0].earlier_ids else []
        return None if earlier is None else earlier + last

    async def _pauses(self, owner: str, ids: Sequence[str]) -> list[SavedPause] | None:
        if not (self._store and owner):
            return None
        try:
            stored = await self._store.get(owner, [f"pause:{pause_id}" for pause_id in ids])
        except StoreError:
            return None
        pauses = [pause for data in stored if (pause := unpack(data, SavedPause))]
        return pauses if len(pauses) == len(ids) else None

    async def _saved(self, variables: Variables) -> None:
        if saving := self._saving.get(variables.id):
            await asyncio.wait([saving[0]])

    async def _save(self, copy: Sandbox | None, data: bytes, sandbox: Sandbox, variables: Variables) -> None:
        assert self._store
        try:
            saved, stale = await self._pickle(copy) if copy else SavedVariables(data), []
            if len(saved.data) > LARGE_BYTES:
                ids = [*sandbox.large_ids, variables.id]
                stale, sandbox.large_ids = ids[:-LARGE_KEPT], ids[-LARGE_KEPT:]
            saved.large_ids = sandbox.large_ids
            await self._store.put(sandbox.owner, {f"variables:{variables.id}": pack(saved)})
            if sandbox.variables_id == variables.id:
                sandbox.is_saved = not saved.lacks(variables)
            if stale:
                await self._store.put(sandbox.owner, {f"variables:{old}": b"" for old in stale}, ttl=1)
        except StoreError as error:
            log.warning("a script's variables last only as long as its process", error=str(error))
        finally:
            del self._saving[variables.id]
            self._pool.places.give_back(sandbox.owner)

    async def _pickle(self, copy: Sandbox) -> SavedVariables:
        limits, most = self._pool.limits, self.most_bytes
        deadline = time.monotonic() + limits.script_wall_seconds
        command = command_frame("save", limits.script_cpu_seconds, limit=most)
        try:
            frame = await copy.worker.exchange(command, deadline)
            if frame.state == "done" and len(frame.data) <= most:
                return SavedVariables(frame.data, frame.names)
        except (WorkerEnded, TimeoutError):
            pass
        finally:
            self._pool.discard(copy)
        return SavedVariables()
