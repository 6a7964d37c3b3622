"""Sessions that belong to one scope: an end user's, or those of a server that a request brings."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import anyio
from anyio.abc import TaskGroup

from ..errors import ServerError
from .supervisor import Supervisor

IDLE_SECONDS = 900


@dataclass(slots=True)
class _Entry:
    supervisor: Supervisor
    users: int = 0
    used_at: float = 0


class Pool:
    def __init__(self, size: int, tasks: TaskGroup) -> None:
        self._size, self._tasks = size, tasks
        # The least recently used comes first.
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()

    @contextmanager
    def lease(self, key: Hashable, create: Callable[[], Supervisor]) -> Iterator[Supervisor]:
        """A session that is leased is never closed to make room."""
        if key not in self._entries:
            self._make_room()
            self._entries[key] = _Entry(create())
            self._tasks.start_soon(self._entries[key].supervisor.run)
        self._entries.move_to_end(key)
        entry = self._entries[key]
        entry.users += 1
        try:
            yield entry.supervisor
        finally:
            entry.users -= 1
            entry.used_at = anyio.current_time()

    async def expire(self) -> None:
        """A session holds its user's credential in memory, so it does not stay for long unused."""
        while True:
            await anyio.sleep(IDLE_SECONDS / 10)
            for key, entry in list(self._entries.items()):
                if not entry.users and anyio.current_time() - entry.used_at > IDLE_SECONDS:
                    self._entries.pop(key).supervisor.stop()

    def _make_room(self) -> None:
        if len(self._entries) < self._size:
            return
        for key, entry in self._entries.items():
            if not entry.users:
                self._entries.pop(key).supervisor.stop()
                return
        raise ServerError(f"All {self._size} per-user sessions are busy (limits.user_sessions). Try again.")
