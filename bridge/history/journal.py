"""The journal: a turn's events, stored before each write, so that a retry can go on from them."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile

import anyio
import msgspec
from msgspec.structs import replace

from .. import prompts
from ..core import events as e
from ..core.accounts import Report
from ..core.calls import RUNNING
from ..core.log import EventLog
from ..errors import BridgeError, StoreError
from ..heartbeat import Heartbeat
from ..jsonio import BAD_JSON, Json, digest
from .attempts import BEAT_SECONDS, GONE, LEASE_SECONDS, STALLED, Attempts, Earlier, seal, unseal
from .lookup import KEY_SECONDS, Job, Past, act_on
from .records import worth_storing
from .retries import RETRY_SECONDS, Attempt, Status, choose, is_resend_of

# After this long without a byte from the API, or to the client, a request with the same key takes over.
STALL_SECONDS = 10.0
RETRY_UNKNOWN = "the store was down when this request came. If it is a retry, the call may have run before."


class Journal:
    """One turn's journal. Most turns make no write, and then nothing is stored."""

    def __init__(self, attempts: Attempts, job: Job, turn: str, started: float, events: EventLog) -> None:
        self._attempts, self._job, self._turn, self._started, self._events = (
            attempts,
            job,
            turn,
            started,
            events,
        )
        self._store, self._owner = attempts.store, attempts.owner
        self._past = Past()
        # The attempts whose writes this one has inherited.
        self._earlier: list[Earlier] = []
        self._heartbeat: Heartbeat | None = None
        self._lock = asyncio.Lock()
        # How many events, in how many parts, the store has.
        self._saved = self._parts = self._beats = 0
        # The keys of the writes that have been looked up.
        self._looked_up: set[str] = set()
        self._failed: dict[str, list[Attempt]] = {}
        self._has_claimed = self._is_taken_over = False
        self._closed_as: Status | None = None
        # The turn runs inside this, and is cancelled once a retry has taken it over.
        self.scope = anyio.CancelScope()
        # When it began to wait for the API or the client. None while its own calls run.
        self.waiting_since: float | None = None

    @property
    def is_open(self) -> bool:
        return self._heartbeat is not None

    async def open(self, past: Past) -> None:
        """Record this attempt at once, where a retry could otherwise mistake it for an earlier one."""
        self._past, self._earlier = past, [past.earlier] if past.earlier else []
        if past.earlier or past.seen or (self._job.idempotency_key and not past.is_unknown):
            # If this fails, so does the next write.
            with suppress(StoreError):
                await self.save()

    async def claim(self) -> None:
        """Before the first write, look for an attempt at the same request that began at about this time."""
        if self._past.is_unknown:
            raise StoreError(RETRY_UNKNOWN)
        if self._has_claimed or self._job.idempotency_key:
            return
        async with self._lock:
            if self._has_claimed:
                return
            await self._save("running")
            while not self._has_claimed:
                self._has_claimed = await self._settle_with_rivals()

    async def doubt_if_unreported(self, name: str, arguments: Json) -> None:
        """Put a write in doubt if a failed job made it at this place, as when the user rewords the message.

        That job may be another person's, so the model learns only the time.
        """
        key = self._write_key(name, arguments)
        if self._job.idempotency_key or key in self._looked_up:
            return
        [stored] = await self._store.get(self._owner, [key])
        with suppress(*BAD_JSON):
            job_key, at = msgspec.json.decode(unseal(stored or b""), type=tuple[str, float])
            failed = await self._failed_attempts(job_key)
            if time.time() - at < RETRY_SECONDS and any(a.origin <= at <= a.updated for a in failed):
                self._events.add(e.WritesInherited(in_doubt=[e.Write(name, arguments, at)]))
        self._looked_up.add(key)

    async def _failed_attempts(self, job_key: str) -> list[Attempt]:
        """Those with another history than this request's, which it has not inherited."""
        if job_key not in self._failed:
            known, prefix = {earlier.attempt.id for earlier in self._earlier}, self._job.request.prefixes[-1]
            self._failed[job_key] = [
                attempt
                for attempt in await self._attempts.under(job_key)
                if attempt.status in ("failed", "refused")
                and attempt.id not in known
                and attempt.prefix != prefix
            ]
        return self._failed[job_key]

    def _write_key(self, name: str, arguments: Json) -> str:
        return f"write:{digest(self._job.request.place, name, arguments)}"

    async def save(self, *, before_write: bool = False) -> None:
        async with self._lock:
            await self._save("running")
        # A retry first marks this attempt and then reads its journal, so one of the two sees the other.
        if before_write or self._is_taken_over:
            await self._check_taken_over()
            if before_write and self._is_taken_over:
                self._give_way(writes_unsent=1)
                raise BridgeError(prompts.TAKEN_OVER)

    async def checkpoint(self) -> None:
        """Store the rounds since the last write, so that a retry need not repeat them."""
        if self.is_open and len(self._events.events) > self._saved:
            with suppress(StoreError):
                await self.save()

    async def keep_answer(self, answer: object) -> None:
        with suppress(StoreError):
            await self._store.put(
                self._owner, {f"answer:{self._job.idempotency_key}": seal(answer)}, KEY_SECONDS
            )

    async def close(self, status: Status) -> None:
        """Record how the attempt ended.

        It may be called again, with another status or after the store failed.
        """
        if status == self._closed_as:
            return
        with suppress(StoreError):
            try:
                await self._save(status)
                self._closed_as = status
            finally:
                if self._heartbeat:
                    self._heartbeat.stop()
            name = f"alive:{self._turn}"
            if self._heartbeat and (beat := (await self._store.get(self._owner, [name]))[0]):
                await self._store.swap(self._owner, name, beat, None)

    def _attempt(self, status: Status) -> Attempt:
        job, now = self._job, time.time()
        attempt = Attempt(
            self._turn, self._started, job.body, job.request.prefixes[-1], status=status, updated=now
        )
        attempt.tools = job.tools
        attempt.origin, attempt.began_as_first_try = min(
            [(earlier.attempt.origin, earlier.attempt.began_as_first_try) for earlier in self._earlier]
            or [(self._started, job.arrival.mark == "first try")]
        )
        response = self._events.state.response
        if status == "delivered" and response and response.stop_reason == "max_tokens":
            attempt.cut_at = job.max_tokens
        # A delivered job's writes grow older, however many requests have been in doubt about them.
        if self._events.state.writes or any(each.is_taken and each.attempt.wrote for each in self._earlier):
            attempt.wrote = now
        else:
            attempt.wrote = max((earlier.attempt.wrote for earlier in self._earlier), default=0)
        return attempt

    async def _save(self, status: Status) -> None:
        job, attempt, count = self._job, self._attempt(status), len(self._events.events)
        items: dict[str, bytes] = {}
        for key in filter(None, [job.repeat_key, job.idempotency_key]):
            items |= {f"jobs:{key}": b"1", f"job:{key}:{self._turn}": seal(attempt)}
        events = self._events.events[self._saved : count]
        for event in events:
            if isinstance(event, e.WriteStarted):
                items[self._write_key(event.name, event.arguments)] = seal((job.repeat_key, event.at))
        if status != "running":
            events = _without_last_response(events)
        # Without a write, only a client's credit for a refusal gains by going on from the same point.
        # A write that was journalled and then held back counts, or a retry would think that it may have run.
        if has_part := events and (attempt.wrote or self._parts or status == "refused"):
            items[f"attempt:{self._turn}:{self._parts:08}"] = seal(worth_storing(events))
        for earlier in self._earlier:
            items[f"{'taken' if earlier.is_taken else 'read'}:{earlier.attempt.id}"] = GONE
        if self._heartbeat is None and status == "running":
            await self._beat()
            self._heartbeat = Heartbeat(BEAT_SECONDS, self._keep_alive)
        await self._store.put(self._owner, items, KEY_SECONDS if job.idempotency_key else RETRY_SECONDS)
        if has_part:
            self._saved, self._parts = count, self._parts + 1

    async def _settle_with_rivals(self) -> bool:
        """Give way to a later copy of this request, or take over from an earlier one. True when done."""
        mine, past = self._attempt("running"), self._past
        known = {self._turn, *(earlier.attempt.id for earlier in self._earlier)}
        rivals = [
            attempt
            for attempt in await self._attempts.under(self._job.repeat_key)
            if attempt.id not in known and (attempt.status == "running" or attempt.wrote)
            if attempt.status != "delivered" or attempt.id not in past.seen
        ]
        if any(is_resend_of(rival, mine) and rival.id not in past.seen for rival in rivals):
            self._is_taken_over = True
            return True
        before = [rival for rival in rivals if is_resend_of(mine, rival)]
        if (choice := choose(before, self._job.arrival)) is None:
            return True
        if earlier := await act_on(self._attempts, *choice, self._turn):
            self._earlier.append(earlier)
            if writes := writes_in(earlier.events):
                report = Report([prompts.CUT_SHORT])
                report.add_writes(prompts.ALREADY_MADE, writes, dated=True)
                self._events.add(e.WritesInherited(in_doubt=writes))
                self._events.add(e.NoteQueued(report.text))
            await self._save("running")
        return False

    async def _beat(self) -> None:
        self._beats += 1
        is_stalled = self.waiting_since is not None and time.monotonic() - self.waiting_since > STALL_SECONDS
        value = b"%b%d" % (STALLED * is_stalled, self._beats)
        await self._store.put(self._owner, {f"alive:{self._turn}": value}, LEASE_SECONDS)

    async def _keep_alive(self) -> None:
        with suppress(StoreError):
            await self._beat()
            await self._check_taken_over()

    async def _check_taken_over(self) -> None:
        if not self._is_taken_over:
            [taker] = await self._store.get(self._owner, [f"taken:{self._turn}"])
            self._is_taken_over = taker is not None
        if self._is_taken_over:
            self._give_way()

    def _give_way(self, writes_unsent: int = 0) -> None:
        """End the turn, but not while a write is under way: the retry waits to learn its outcome."""
        calls = self._events.state.calls.values()
        if sum(call.state is RUNNING and call.write is not None for call in calls) <= writes_unsent:
            self.scope.cancel()


def writes_in(events: Iterable[e.Event]) -> list[e.Write]:
    """The writes of an attempt, and the recent ones that it had inherited. It reads any part of a journal."""
    inherited: list[e.Write] = []
    own: dict[str, e.Write] = {}
    for event in events:
        if isinstance(event, e.WritesInherited):
            inherited += [w for w in event.in_doubt if not w.at or time.time() - w.at < RETRY_SECONDS]
        elif isinstance(event, e.WriteStarted):
            own[event.id] = e.Write(event.name, event.arguments, event.at)
        elif isinstance(event, e.WriteFinished) and event.id in own:
            own[event.id].result = event.result
            if not event.was_sent:
                del own[event.id]
    return [*inherited, *own.values()]


def _without_last_response(events: Sequence[e.Event]) -> list[e.Event]:
    """A retry asks the model again for what came after the last checkpoint, such as a refusal."""
    for index in reversed(range(len(events))):
        if isinstance(events[index], e.WriteStarted | e.WriteFinished):
            break
        if isinstance(response := events[index], e.ModelResponded):
            return [*events[:index], *_until_script_result(response, events[index + 1 :])]
    return list(events)


def _until_script_result(response: e.ModelResponded, later: Sequence[e.Event]) -> list[e.Event]:
    """The container gives a script's result only once, so that much of the response stays."""
    content = list(takewhile(lambda block: block["type"] != "tool_use", response.content))
    while content and content[-1]["type"] != "code_execution_tool_result":
        content.pop()
    kept = (event for event in later if isinstance(event, e.ScriptEnded | e.NoteQueued | e.WorkspaceChanged))
    return [replace(response, content=content, for_client=[], cut_short=True), *kept] if content else []
