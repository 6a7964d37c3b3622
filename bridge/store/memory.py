"""A store that lasts as long as the process. No method yields, which makes each one atomic."""

import time
from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from heapq import heappop, heappush

from ..config.models import Limits
from .base import Entry
from .common import ENTRY_OVERHEAD, next_count
from .retention import RetentionLimits, StoredLimits, settle

# A key and its owner, in the order in which a scan sorts them.
Name = tuple[str, str]


class MemoryStore:
    def __init__(self, limits: Limits) -> None:
        self._limits = RetentionLimits(limits)
        self._values: dict[Name, bytes] = {}
        self._bytes = 0
        # Sorted names: each owner's, and under None everyone's.
        self._indexes: dict[str | None, list[Name]] = {}
        # An entry is in one of these two. `_used` has the least recently used first.
        self._used: OrderedDict[Name, float] = OrderedDict()
        self._expires: dict[Name, float] = {}
        self._deadlines: list[tuple[float, Name]] = []

    async def get(self, owner: str, keys: Sequence[str]) -> list[bytes | None]:
        now = self._sweep()
        return [self._use((key, owner), now) for key in keys]

    async def put(self, owner: str, items: Mapping[str, bytes], ttl: float | None = None) -> None:
        self._limits.admit(items)
        now = self._sweep()
        for key, value in items.items():
            self._write((key, owner), value, now, ttl)

    async def add(self, owner: str, items: Mapping[str, bytes]) -> dict[str, bytes]:
        self._limits.admit(items)
        now = self._sweep()
        taken = {}
        for key, value in items.items():
            if (held := self._use((key, owner), now)) is None:
                self._write((key, owner), value, now, None)
            else:
                taken[key] = held
        return taken

    async def swap(
        self, owner: str, key: str, old: bytes | None, new: bytes | None, ttl: float | None = None
    ) -> bool:
        self._limits.admit({key: new})
        now = self._sweep()
        if self._values.get((key, owner)) != old:
            return False
        if new is not None:
            self._write((key, owner), new, now, ttl)
        elif old is not None:
            self._delete((key, owner))
        return True

    async def increment(self, owner: str, key: str, ttl: float, by: int = 1) -> int:
        now = self._sweep()
        held = self._values.get((key, owner))
        count = next_count(held, by)
        if held is None:
            self._write((key, owner), b"%d" % count, now, ttl)
        else:
            self._set((key, owner), b"%d" % count)
        return count

    async def scan(
        self, prefix: str, *, owner: str | None = None, before: str | None = None, limit: int = 1000
    ) -> list[Entry]:
        self._sweep()
        index = self._indexes.get(owner, [])
        start = bisect_left(index, (prefix, ""))
        end = bisect_left(index, True, start, key=lambda name: not name[0].startswith(prefix))
        if before is not None:
            end = min(end, bisect_left(index, (before, "")))
        names = index[max(start, end - limit) : end]
        return [Entry(holder, key, self._values[key, holder]) for key, holder in reversed(names)]

    async def erase(self, owner: str) -> int:
        self._sweep()
        names = self._indexes.get(owner, [])[::-1]
        for name in names:
            self._delete(name)
        return len(names)

    async def purge(self) -> list[str]:
        return []

    async def rewrite(self, change: Callable[[Entry], bytes | None]) -> int:
        self._sweep()
        changed = {name: change(Entry(name[1], name[0], value)) for name, value in self._values.items()}
        for name, value in changed.items():
            if value is not None:
                self._set(name, value)
        return sum(value is not None for value in changed.values())

    async def share_limits(self, limits: Limits, *, serves: bool) -> StoredLimits:
        stored = settle(None, limits, serves=serves, has_entries=False)
        self._limits.use(stored)
        return stored

    def _use(self, name: Name, now: float) -> bytes | None:
        if name in self._used:
            self._used[name] = now
            self._used.move_to_end(name)
        return self._values.get(name)

    def _write(self, name: Name, value: bytes, now: float, ttl: float | None) -> None:
        self._set(name, value)
        self._forget_times(name)
        if ttl is None:
            self._used[name] = now
        else:
            self._expires[name] = now + ttl
            heappush(self._deadlines, (now + ttl, name))

    def _set(self, name: Name, value: bytes) -> None:
        if name not in self._values:
            self._bytes += ENTRY_OVERHEAD
            for owner in (None, name[1]):
                insort(self._indexes.setdefault(owner, []), name)
        self._bytes += len(value) - len(self._values.get(name, b""))
        self._values[name] = value

    def _delete(self, name: Name) -> None:
        self._bytes -= len(self._values.pop(name)) + ENTRY_OVERHEAD
        self._forget_times(name)
        for owner in (None, name[1]):
            index = self._indexes[owner]
            del index[bisect_left(index, name)]
            if not index:
                del self._indexes[owner]

    def _forget_times(self, name: Name) -> None:
        self._used.pop(name, None)
        self._expires.pop(name, None)

    def _sweep(self) -> float:
        """Drop what is due, and return the time."""
        now = time.time()
        while self._deadlines and self._deadlines[0][0] <= now:
            deadline, name = heappop(self._deadlines)
            if self._expires.get(name) == deadline:
                self._delete(name)
        while self._used:
            name, used = next(iter(self._used.items()))
            if self._bytes <= self._limits.max_bytes and now - used < self._limits.idle_seconds:
                break
            self._delete(name)
        return now
