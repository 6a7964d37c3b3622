"""A fixed number of places, shared fairly between scopes."""

import asyncio
import bisect
import time
from collections import Counter
from collections.abc import Callable

import anyio


class Shares:
    """A scope gets one more place only while it holds fewer than are free.

    So one scope alone takes half, and a newcomer finds room. When scopes queue, the one that holds
    the fewest goes first, and within a scope the oldest script.
    """

    def __init__(self, size: int, has_room: Callable[[], bool] = lambda: True) -> None:
        self.size = size
        self.taken = 0
        self.held: Counter[str] = Counter()
        self.queues: dict[str, list[tuple[float, asyncio.Future[None]]]] = {}
        # A further condition. It is not asked while all places are free, so that work always goes on.
        self._has_room = has_room

    @property
    def queued(self) -> int:
        return sum(map(len, self.queues.values()))

    def try_take(self, scope: str) -> bool:
        if scope in self.queues or not self._admits(scope):
            return False
        self.force(scope)
        return True

    async def take(self, scope: str, since: float, deadline: float) -> None:
        """`since` orders the queue. Raises TimeoutError once `time.monotonic()` passes the deadline."""
        if self.try_take(scope):
            return
        granted = asyncio.get_running_loop().create_future()
        entry = (since, granted)
        bisect.insort(self.queues.setdefault(scope, []), entry, key=lambda queued: queued[0])
        try:
            with anyio.fail_after(deadline - time.monotonic()):
                await asyncio.shield(granted)
        except BaseException:
            if granted.done():
                self.give_back(scope)
            else:
                self._leave(scope, entry)
            raise

    def force(self, scope: str) -> None:
        """Take a place, free or not."""
        self.taken += 1
        self.held[scope] += 1

    def give_back(self, scope: str) -> None:
        self.taken -= 1
        self.held[scope] -= 1
        if not self.held[scope]:
            del self.held[scope]
        self.admit()

    def admit(self) -> None:
        while self.queues and self.taken < self.size:
            scope = min(self.queues, key=lambda scope: (self.held[scope], self.queues[scope][0][0]))
            if not self._admits(scope):
                return
            entry = self.queues[scope][0]
            self._leave(scope, entry)
            self.force(scope)
            entry[1].set_result(None)

    def _admits(self, scope: str) -> bool:
        return self.held[scope] < self.size - self.taken and (not self.taken or self._has_room())

    def _leave(self, scope: str, entry: tuple[float, asyncio.Future[None]]) -> None:
        self.queues[scope].remove(entry)
        if not self.queues[scope]:
            del self.queues[scope]
