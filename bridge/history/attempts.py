"""Attempts and their journals in the store.

| Key | Holds |
| `jobs:<key>` | Nothing. It spares most requests a scan |
| `job:<key>:<attempt>` | The `Attempt`, under each key by which a retry may look for it |
| `attempt:<attempt>:<n>` | The next part of its events, after a checksum |
| `write:<digest>` | The job that last made this call at this place in a conversation, and when |
| `read:<attempt>` | Nothing. A request with another history has read it, and may have finished its job |
| `alive:<attempt>` | A value that changes every second while its process runs it |
| `taken:<attempt>` | The attempt that is taking it over, and then `GONE` |
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from zlib import crc32

import anyio
import msgspec

from ..core.events import Event, WriteFinished, WriteStarted
from ..jsonio import BAD_JSON, dumps
from ..store.base import Store
from . import format_1
from .records import decode_events
from .retries import Attempt

BEAT_SECONDS = 1.0
LEASE_SECONDS = 10.0
POLL_SECONDS = 0.05
# In `alive:`: it runs, but has long heard nothing from the API or its client.
STALLED = b"stalled"
GONE = b"gone"
# How long a retry waits to learn the outcome of a write that the attempt before it is still making.
_SETTLE_SECONDS = 30.0
_MAX_ENTRIES = 1_000_000


class Earlier(msgspec.Struct):
    """An earlier attempt, with all that its journal holds."""

    attempt: Attempt
    events: list[Event] = []
    # Whether a part of the journal is missing or damaged.
    has_gaps: bool = False
    # Whether it is this request's alone, and so may be resumed.
    is_taken: bool = False
    # Whether a request with another history has read it. If that was its retry, this one is a new job.
    was_read: bool = False
    # Whether another person of the same scope may have made it. Its work is then not shown.
    may_be_anothers: bool = False


def seal(value: object) -> bytes:
    data = dumps(value)
    return b"%08x%b" % (crc32(data), data)


def unseal(sealed: bytes) -> bytes:
    """Empty, which is not JSON, if it is damaged."""
    return sealed[8:] if sealed[:8] == b"%08x" % crc32(sealed[8:]) else b""


class Attempts(msgspec.Struct, frozen=True):
    store: Store
    owner: str
    # Where the journals of format 1 are, if not under `owner`.
    format_1_owner: str | None = None

    async def under(self, key: str) -> list[Attempt]:
        """The attempts under this key that nothing has taken over.

        One whose process has died counts as failed.
        """
        while True:
            attempts = []
            for entry in await self.store.scan(f"job:{key}:", owner=self.owner):
                with suppress(*BAD_JSON):
                    attempts.append(msgspec.json.decode(unseal(entry.value), type=Attempt))
            if not attempts:
                return []
            names = [f"{kind}:{attempt.id}" for attempt in attempts for kind in ("taken", "alive")]
            values = await self.store.get(self.owner, names)
            takers, beats = values[::2], values[1::2]
            if all(taker in (None, GONE) for taker in takers):
                break
            await anyio.sleep(POLL_SECONDS)  # Its successor is about to appear.
        for attempt, beat in zip(attempts, beats, strict=True):
            if attempt.status == "running" and beat is None:
                attempt.status = "failed"
        return [attempt for attempt, taker in zip(attempts, takers, strict=True) if taker is None]

    async def confirmed(self, key: str) -> list[Attempt]:
        """Like `under`, but waits until each running attempt with writes sends a heartbeat or ends."""
        first: dict[str, bytes | None] = {}
        attempts = await self.under(key)
        unsure = {attempt.id for attempt in attempts if attempt.status == "running" and attempt.wrote}
        while unsure:
            ids = list(unsure)
            for id, beat in zip(
                ids, await self.store.get(self.owner, [f"alive:{id}" for id in ids]), strict=True
            ):
                if beat is None or first.setdefault(id, beat) != beat:
                    unsure.remove(id)
            if not unsure:
                return await self.under(key)
            await anyio.sleep(POLL_SECONDS)
        return attempts

    async def is_stalled(self, attempt: Attempt) -> bool:
        [beat] = await self.store.get(self.owner, [f"alive:{attempt.id}"])
        return bool(beat and beat.startswith(STALLED))

    async def take_over(self, attempt: Attempt, taker: str) -> Earlier | None:
        """Stop it from writing, and read its journal. None if another request was quicker."""
        name, held, deadline = f"taken:{attempt.id}", None, time.monotonic() + _SETTLE_SECONDS
        while await self.store.swap(self.owner, name, held, taker.encode(), LEASE_SECONDS):
            held = taker.encode()
            beat, read = await self.store.get(self.owner, [f"alive:{attempt.id}", f"read:{attempt.id}"])
            earlier = await self.read(attempt)
            if beat is None or not _is_writing(earlier.events) or time.monotonic() > deadline:
                earlier.is_taken, earlier.was_read = True, read is not None
                return earlier
            await anyio.sleep(2 * POLL_SECONDS)
        return None

    async def read(self, attempt: Attempt) -> Earlier:
        earlier = Earlier(attempt)
        entries = (await self.store.scan(f"attempt:{attempt.id}:", owner=self.owner, limit=_MAX_ENTRIES))[
            ::-1
        ]
        for number, entry in enumerate(entries):
            try:
                earlier.events += decode_events(unseal(entry.value))
            except BAD_JSON:
                earlier.has_gaps = True
            earlier.has_gaps |= not entry.key.endswith(f":{number:08}")
        earlier.has_gaps |= bool(attempt.wrote and not entries)
        return earlier

    async def of_format_1(self, head: bytes) -> Earlier | None:
        with suppress(*BAD_JSON):
            old = msgspec.json.decode(head, type=format_1.Head)
            owner, taken = self.format_1_owner or self.owner, [f"taken:{old.attempt}"]
            if not any([(await self.store.get(each, taken))[0] is not None for each in {owner, self.owner}]):
                entries = await self.store.scan(f"attempt:{old.attempt}:", owner=owner, limit=_MAX_ENTRIES)
                now = time.time()
                attempt = Attempt(old.attempt, now, "", "", now, True, updated=now, wrote=now)
                attempt.status = "delivered" if old.delivered else "failed"
                return Earlier(attempt, format_1.journal(entries[::-1]), is_taken=not old.delivered)
        return None


def _is_writing(events: Sequence[Event]) -> bool:
    return sum(isinstance(event, WriteStarted) for event in events) > sum(
        isinstance(event, WriteFinished) for event in events
    )
