"""Restoring a long conversation from the state that its last request left in memory.

A checkpoint is used only if the request starts with the same messages, and the store's record of the next
reply was made after the same records. The result is then what all the records would give.
"""

import time
from bisect import bisect_left
from typing import NamedTuple
from weakref import WeakKeyDictionary

from cachetools import TLRUCache

from ..caches import on_forget
from ..clients.profile import ClientProfile
from ..config.models import MB, Limits
from ..core.events import TurnStarted
from ..formats.base import WireFormat
from ..formats.request import ClientRequest, Hashed
from ..jsonio import digest, dumps, dumps_lines
from ..scope import Scope
from ..store.base import Store
from ..store.retention import RetentionLimits
from . import records
from .restore import Progress, Restored, advance, restore

# With fewer replies, reading every record costs no more than a checkpoint does.
MIN_REPLIES = 12
# A checkpoint ends before this many replies, as clients move their cache markers among the last messages.
LATEST_REPLIES = 3
# As JSON. Parsed, and encoded for upstream, messages take up to five times as much.
_KEPT_BYTES = 32 * MB


class _Checkpoint(NamedTuple):
    # The client's messages before `progress.reply`, as JSON lines. Parsed, 1 would equal true.
    messages: bytes
    hashed: Hashed
    progress: Progress
    size: int
    # Reading a record keeps it in the store, so from this time on all are read again.
    expires: float


class _Next(NamedTuple):
    """What is known of the checkpoint that this request will leave."""

    key: str
    hashed: Hashed
    expires: float


_checkpoints: WeakKeyDictionary[Store, TLRUCache[str, _Checkpoint]] = WeakKeyDictionary()
on_forget(_checkpoints.clear)


class History:
    """The stored part of one request's conversation."""

    def __init__(self, store: Store, scope: Scope, request: ClientRequest, profile: ClientProfile) -> None:
        self._store, self._scope, self._request, self._profile = store, scope, request, profile
        # The records that were read, and the indexes of the replies that are ambiguous.
        self.stored: records.Stored = {}
        self.ambiguous: set[int] = set()
        self._known: _Checkpoint | None = None
        self._next: _Next | None = None

    async def load(self, limits: Limits) -> None:
        request, messages = self._request, self._request.messages
        replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        if len(replies) >= MIN_REPLIES:
            kinds = type(request).__name__, type(self._profile).__name__
            key, end = digest(self._scope.id, kinds, request.system, messages[0]), replies[-LATEST_REPLIES]
            known = self._cache.get(key)
            if known and known.messages != dumps_lines(messages[: min(known.progress.reply, end)]):
                known = None
            hashed = request.hash_messages(end, known.hashed if known else None)
            if known and await self._read_after(known, replies):
                self._known, self._next = known, _Next(key, hashed, known.expires)
                return
            self._next = _Next(key, hashed, time.monotonic() + RetentionLimits(limits).refresh_seconds)
        await self._read(replies)

    def restore(self, tools: str, wire: WireFormat) -> Restored:
        start = self._leave_checkpoint(self._next, wire).copy() if self._next and self.stored else None
        return restore(self._request, self._profile, tools, self.stored, start)

    async def _read(self, replies: list[int]) -> None:
        if replies:
            self.stored, self.ambiguous = await records.load(
                self._store, self._scope.id, self._request, replies, self._scope.unclaimed_id
            )

    async def _read_after(self, known: _Checkpoint, replies: list[int]) -> bool:
        """Whether the records that it has read were made after the checkpoint's."""
        await self._read(replies[bisect_left(replies, known.progress.reply) :])
        record = self.stored.get(known.progress.reply)
        start = record[1][0] if record else None
        return isinstance(start, TurnStarted) and start.lineage == digest(known.progress.record_ids)

    def _leave_checkpoint(self, next: _Next, wire: WireFormat) -> Progress:
        known, end = self._known, len(next.hashed.digests) - 1
        start, messages, size = (
            (known.progress.copy(), known.messages, known.size) if known else (None, b"", 0)
        )
        added = dumps_lines(self._request.messages[start.reply if start else 0 : end])
        progress = advance(self._request, self._profile, self.stored, start, end)
        # All that the state holds, its plan included, came from a message or an event.
        events = [record for index, record in self.stored.items() if index < end]
        messages, size = messages + added, size + len(added) + len(dumps(events))
        if size <= _KEPT_BYTES:
            # Restoring may yet replace the last message, which would outdate a rebuilt copy of it.
            if not progress.state.is_just_rebuilt:
                wire.encode_ahead(progress.state.messages(), progress.state.memo)
            self._cache[next.key] = _Checkpoint(messages, next.hashed, progress, size, next.expires)
        return progress

    @property
    def _cache(self) -> TLRUCache[str, _Checkpoint]:
        if (cache := _checkpoints.get(self._store)) is None:
            cache = _checkpoints[self._store] = TLRUCache(
                _KEPT_BYTES, lambda _, kept, now: kept.expires, getsizeof=lambda kept: kept.size
            )
        return cache
