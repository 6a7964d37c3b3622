"""Sessions that belong to one scope: an end user's, an isolated server's, or a request's own server's."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup
from cachetools import LRUCache

from ..errors import ServerError
from .supervisor import Supervisor

_CLOSED_KEPT = 20_000


class SessionKey(NamedTuple):
    server: str
    scope: str
    conversation: str
    # A digest of the credential or the settings that the request brought.
    identity: str


@dataclass(slots=True)
class _Entry:
    supervisor: Supervisor
    users: int = 0
    used_at: float = 0
    closed: anyio.Event = field(default_factory=anyio.Event)
    # How many earlier sessions the owner has been told ended. -1: one was closed and not yet reported.
    restarts_told: int = 0


class Pool:
    def __init__(self, size: int, idle_seconds: float, setting: str, earlier: "Pool | None" = None) -> None:
        """`setting` names the size in errors. `earlier` is the pool that this one replaces."""
        self.size, self._idle_seconds, self._setting = size, idle_seconds, setting
        # The least recently used comes first.
        self._entries: OrderedDict[SessionKey, _Entry] = OrderedDict()
        self._closed: LRUCache[SessionKey, bool] = earlier._closed if earlier else LRUCache(_CLOSED_KEPT)

    @contextmanager
    def lease(
        self, key: SessionKey, create: Callable[[], Supervisor], tasks: TaskGroup
    ) -> Iterator[Supervisor]:
        """A session that is leased is never closed to make room."""
        if key not in self._entries:
            self._make_room()
            entry = self._entries[key] = _Entry(create(), restarts_told=-self._closed.pop(key, False))
            tasks.start_soon(entry.supervisor.run)
            tasks.start_soon(self._expire, key, entry)
        self._entries.move_to_end(key)
        entry = self._entries[key]
        entry.users += 1
        try:
            yield entry.supervisor
        finally:
            entry.users -= 1
            entry.used_at = anyio.current_time()

    def take_loss(self, supervisor: Supervisor) -> bool:
        """Whether this session replaces one that was closed or that died.

        True only the first time it is asked.
        """
        for entry in reversed(self._entries.values()):
            if entry.supervisor is supervisor:
                told, entry.restarts_told = entry.restarts_told, supervisor.status().restarts
                return told < entry.restarts_told
        return False

    def retire(self, chosen: Callable[[SessionKey], bool]) -> None:
        for key in list(filter(chosen, self._entries)):
            self._close(key)

    async def _expire(self, key: SessionKey, entry: _Entry) -> None:
        while not entry.closed.is_set():
            left = self._idle_seconds - (0 if entry.users else anyio.current_time() - entry.used_at)
            if left <= 0:
                self._close(key)
            with anyio.move_on_after(left):
                await entry.closed.wait()

    def _make_room(self) -> None:
        while len(self._entries) >= self.size:
            if not (idle := next((key for key, entry in self._entries.items() if not entry.users), None)):
                raise ServerError(f"All {self.size} sessions are busy ({self._setting}). Try again.")
            self._close(idle)

    def _close(self, key: SessionKey) -> None:
        entry = self._entries.pop(key)
        entry.closed.set()
        entry.supervisor.retire()
        self._closed[key] = True
