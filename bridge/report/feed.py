"""Delivers a running turn's steps to its watchers, on any replica.

A watcher leaves a short-lived mark in the store. Each replica with running turns looks for marks twice a
second, and stores the steps of only the watched turns. The steps of a finished turn are read from its log.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

import anyio
import msgspec

from ..errors import StoreError
from ..jsonio import Json, dumps
from ..store.base import SHARED, Store, find_entry
from . import turn_log
from .turn_log import TurnLog

POLL_SECONDS = 0.5
_READ_SECONDS = 0.1
# Marks and live entries are renewed this often, and last three times as long.
_RENEW_SECONDS = 4.0
# How long to wait for another replica to publish a turn.
_FIND_SECONDS = 4 * POLL_SECONDS
_MARK, _LIVE, _EVERY_TURN = "watch:", "live:", "*"

# Whether the watcher may see this turn, which belongs to that owner in the store.
MaySee = Callable[[str, TurnLog], bool]


class _Turn(msgspec.Struct):
    owner: str
    log: TurnLog
    has_ended: bool = False
    published_steps: int = 0
    published_at: float = 0


class Feed:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._running: dict[str, _Turn] = {}
        self._polling: asyncio.Task[None] | None = None
        self._marked_at: dict[str, float] = {}

    def begin(self, owner: str, log: TurnLog) -> None:
        self._running[log.id] = _Turn(owner, log)
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())

    def end(self, log: TurnLog) -> None:
        if log.activity:
            self._running[log.id].has_ended = True  # Someone may be watching every turn.
        else:
            del self._running[log.id]

    async def close(self) -> None:
        if self._polling:
            self._polling.cancel()
            await asyncio.wait([self._polling])

    async def find(self, turn_id: str, may_see: MaySee) -> str | None:
        """The owner of a running or finished turn. None if there is none that this watcher may see."""
        with anyio.move_on_after(_FIND_SECONDS):
            while turn_id.isascii() and turn_id.isalnum():
                found = (
                    self._running.get(turn_id)
                    or await self._scan(_LIVE + turn_id)
                    or await self._scan(turn_log.KIND + turn_id)
                )
                if found and may_see(found.owner, found.log):
                    return found.owner
                # Another caller's turn takes as long to refuse as one that does not exist.
                await self._mark(turn_id)
                await anyio.sleep(_READ_SECONDS)
        return None

    async def follow(self, owner: str, turn_id: str) -> AsyncIterator[list[Json]]:
        """A turn's steps from the first, and then its end. An empty list is given while nothing happens."""
        told, heard_at = 0, time.monotonic()
        while True:
            if log := await self._read(owner, turn_id):
                yield _events(log, told)
                told, heard_at = max(told, len(log.activity)), time.monotonic()
                if log.outcome:
                    return
            elif time.monotonic() - heard_at > _FIND_SECONDS:
                yield [{"type": "end", "turn": turn_id, "outcome": "lost"}]
                return
            await anyio.sleep(_READ_SECONDS)

    async def follow_all(self) -> AsyncIterator[list[Json]]:
        """The steps of every turn, from now on."""
        await self._mark(_EVERY_TURN)
        seen: dict[str, tuple[int, str]] = {}
        is_first = True
        while True:
            logs = [turn_log.decode(entry.value) for entry in reversed(await self._store.scan(_LIVE))]
            events = []
            for log in logs:
                told, outcome = seen.get(log.id, (0, log.outcome if is_first else ""))
                events += [] if outcome else _events(log, told)
            seen, is_first = {log.id: (len(log.activity), log.outcome) for log in logs}, False
            yield events
            await anyio.sleep(POLL_SECONDS / 2)
            await self._mark(_EVERY_TURN)

    async def _read(self, owner: str, turn_id: str) -> TurnLog | None:
        if running := self._running.get(turn_id):
            return running.log
        await self._mark(turn_id)
        finished, live = await self._store.get(owner, [turn_log.KIND + turn_id, _LIVE + turn_id])
        return turn_log.decode(stored) if (stored := finished or live) else None

    async def _scan(self, key: str) -> _Turn | None:
        entry = await find_entry(self._store, key)
        return _Turn(entry.owner, turn_log.decode(entry.value)) if entry else None

    async def _mark(self, turn_id: str) -> None:
        now = time.monotonic()
        self._marked_at = {key: at for key, at in self._marked_at.items() if now - at < _RENEW_SECONDS}
        if turn_id not in self._marked_at:
            await self._store.put(SHARED, {_MARK + turn_id: b"yes"}, 3 * _RENEW_SECONDS)
            self._marked_at[turn_id] = now

    async def _poll(self) -> None:
        while self._running:
            await asyncio.sleep(POLL_SECONDS)
            turns = list(self._running.values())
            ended = [turn for turn in turns if turn.has_ended]
            with suppress(StoreError):
                await self._publish(turns)
            for turn in ended:
                del self._running[turn.log.id]

    async def _publish(self, turns: list[_Turn]) -> None:
        if not turns:
            return
        names = [_EVERY_TURN, *(turn.log.id for turn in turns)]
        every, *marks = await self._store.get(SHARED, [_MARK + name for name in names])
        for turn, mark in zip(turns, marks, strict=True):
            steps, now = len(turn.log.activity), time.monotonic()
            has_news = steps > turn.published_steps or now - turn.published_at > _RENEW_SECONDS
            if (mark or (every and steps)) and (has_news or turn.has_ended):
                live = {_LIVE + turn.log.id: dumps(_brief(turn.log))}
                await self._store.put(turn.owner, live, 3 * _RENEW_SECONDS)
                turn.published_steps, turn.published_at = steps, now


def _brief(log: TurnLog) -> TurnLog:
    return msgspec.structs.replace(log, rounds=[], passes=[], scripts=[], calls=[], catalog_tokens={})


def _events(log: TurnLog, told: int) -> list[Json]:
    whose = {"turn": log.id, "agent": log.agent, "user": log.user}
    events = [{"type": "step", **whose, **msgspec.structs.asdict(step)} for step in log.activity[told:]]
    return [*events, {"type": "end", **whose, "outcome": log.outcome}] if log.outcome else events
