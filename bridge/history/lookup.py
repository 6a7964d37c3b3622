"""Finding the earlier attempt that a request resends, or goes on from."""

import time
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import islice

import anyio
import msgspec

from ..core.blocks import blocks_of
from ..errors import RequestError
from ..formats.request import ClientRequest
from ..jsonio import digest
from ..scope import Scope
from .attempts import LEASE_SECONDS, POLL_SECONDS, Attempts, Earlier, unseal
from .retries import RETRY_SECONDS, Arrival, Attempt, Verdict, choose

KEY_HEADER = "idempotency-key"
KEY_SECONDS = 24 * 3600
# How many of the request's last messages and blocks may have been added since the attempt that failed.
_LOOK_BACK = 12


class Job:
    """The names under which one request's attempts are kept."""

    def __init__(self, request: ClientRequest, tools: str, scope: Scope) -> None:
        self.request = request
        # Otherwise many people may share the scope, as those of an application with one API key do.
        self.is_one_person = bool(scope.user or scope.claimed_user or scope.credentials)
        # A connector's token is then all that tells two of them apart.
        has_tokens = request.connectors and not self.is_one_person
        self.tools = digest(tools, request.connectors) if has_tokens else tools
        headers = request.http.headers
        self.repeat_key = request.repeat_key(len(request.messages))
        self.idempotency_key = digest(KEY_HEADER, headers[KEY_HEADER]) if headers.get(KEY_HEADER) else None
        limit = request.body.get("max_tokens")
        self.max_tokens = limit if isinstance(limit, int) else 0
        self._retry_count = headers.get("x-stainless-retry-count")

    @cached_property
    def body(self) -> str:
        """A client may resend without streaming, or with other limits, and it is the same request."""
        return digest(self.request.prefixes[-1], self.tools, self.request.model)

    @property
    def arrival(self) -> Arrival:
        is_first = self._retry_count == "0" or self.idempotency_key
        return Arrival(
            self.body,
            "first try" if is_first else "retry" if self._retry_count else "none",
            time.time(),
            bool(self.request.body.get("fallback_credit_token")),
            self.max_tokens,
        )


class Past(msgspec.Struct):
    """What the store knows of a request."""

    earlier: Earlier | None = None
    # Whether `earlier` ended in the same message. If not, the client has added to the conversation since.
    repeats: bool = True
    # The attempts that were there when it arrived. If there are any, it must record itself at once.
    seen: Collection[str] = ()
    # The stored reply for its idempotency key.
    answer: bytes | None = None
    # The store could not be asked, so the question is put again before the first write.
    is_unknown: bool = False


class _End(msgspec.Struct, frozen=True):
    """A request that may have come before this one: the first `count` messages of `request`."""

    request: ClientRequest
    count: int
    key: str
    # The role of what the client has added to it. None if that may be the whole reply, or is nothing.
    added: str | None

    @property
    def prefix(self) -> str:
        return self.request.prefixes[self.count]

    def may_see(self, job: Job, attempt: Attempt) -> bool:
        """Whether the attempt is the same person's, or had nothing to go on that this request lacks.

        A shared call id proves nothing, as an example in many people's prompts may hold a real one.
        """
        return job.is_one_person or (attempt.prefix == self.prefix and attempt.tools in ("", job.tools))


async def look_up(attempts: Attempts, job: Job, turn: str, after: int, ambiguous: Collection[int]) -> Past:
    """`after` is the index of the last reply that has a record, and `ambiguous` those that have two."""
    if job.idempotency_key:
        return await _by_key(attempts, job, job.idempotency_key, turn)
    request, total = job.request, len(job.request.messages)
    ends = list(islice(_ends(job, after, ambiguous), _LOOK_BACK))
    counts = [end.count for end in ends if end.request is request]
    names = [*(f"jobs:{end.key}" for end in ends), *(f"journal:{request.key(count)}" for count in counts)]
    values = await attempts.store.get(attempts.owner, names) if names else []
    if names and (old_owner := attempts.format_1_owner) and old_owner != attempts.owner:
        values[len(ends) :] = await attempts.store.get(old_owner, names[len(ends) :])
    if not any(values):
        return Past()
    old_heads = dict(zip(counts, values[len(ends) :], strict=True))
    # Another conversation may end in the same words, so attempts with this very history come first.
    is_exact = False
    for end, has_jobs in zip(ends, values, strict=False):
        if has_jobs and not is_exact:
            is_exact = any(a.wrote and a.prefix == end.prefix for a in await attempts.under(end.key))
    past = Past()
    for end, has_jobs in zip(ends, values, strict=False):
        repeats = end.request is request and end.count == total
        if has_jobs and repeats:
            past = await _repeated(attempts, job, end, turn, is_exact=is_exact)
        elif has_jobs:
            past.earlier = await _continued(attempts, job, end, turn, is_exact=is_exact)
        old_head = old_heads[end.count] if end.request is request else None
        if old_head and not past.earlier and (old := await attempts.of_format_1(old_head)):
            is_resent = repeats and job.arrival.mark == "retry"
            past.earlier = old if old.is_taken or end.added == "assistant" or is_resent else None
        if past.earlier:
            past.repeats = repeats
            break
    return past


def _ends(job: Job, after: int, ambiguous: Collection[int]) -> Iterator[_End]:
    """Where an earlier request may have ended, latest first."""
    request, messages = job.request, job.request.messages
    for count in range(len(messages), max(after + 1, len(messages) - _LOOK_BACK), -1):
        if messages[count - 1]["role"] == "assistant":
            continue
        if count == len(messages):
            yield _End(request, count, job.repeat_key, None)
        else:
            added = None if count in ambiguous or count <= request.summary_at else messages[count]["role"]
            yield _End(request, count, request.repeat_key(count), added)
        # Many clients join the user's next message to one that got no reply.
        blocks = blocks_of(messages[count - 1]) if messages[count - 1]["role"] == "user" else []
        for kept in range(len(blocks) - 1, 0, -1):
            if blocks[kept]["type"] == "tool_result":
                break
            shorter = request.cut_to(count, kept)
            yield _End(shorter, count, shorter.repeat_key(count), "user")


async def act_on(attempts: Attempts, verdict: Verdict, attempt: Attempt, turn: str) -> Earlier | None:
    """None if another request has taken the attempt over in the meantime."""
    return await (attempts.take_over(attempt, turn) if verdict is Verdict.GO_ON else attempts.read(attempt))


async def _act_for(
    job: Job, end: _End, attempts: Attempts, verdict: Verdict, attempt: Attempt, turn: str
) -> Earlier | None:
    """An attempt that may be another conversation's is only read, and stays for its own retry to find."""
    may_see = end.may_see(job, attempt)
    may_take = attempt.prefix == end.prefix and (may_see or attempt.status == "running")
    if earlier := await act_on(attempts, verdict if may_take else Verdict.IN_DOUBT, attempt, turn):
        earlier.may_be_anothers = not may_see
    return earlier


async def _repeated(attempts: Attempts, job: Job, end: _End, turn: str, *, is_exact: bool) -> Past:
    prefix = end.prefix

    def choose_among(found: list[Attempt]) -> tuple[Verdict, Attempt] | None:
        return choose((a for a in found if a.prefix == prefix or not is_exact), job.arrival)

    while True:
        found = await attempts.under(job.repeat_key)
        if not choose_among(found):
            # One that seems to run may have just lost its client or its process.
            found = await attempts.confirmed(job.repeat_key)
        seen = {attempt.id for attempt in found}
        if (choice := choose_among(found)) is None:
            return Past(seen=seen)
        if earlier := await _act_for(job, end, attempts, *choice, turn):
            return Past(earlier, seen=seen)


async def _continued(attempts: Attempts, job: Job, end: _End, turn: str, *, is_exact: bool) -> Earlier | None:
    """The attempt that was made before the client added a further message, or its part of the reply."""
    prefix = end.prefix
    while True:
        every = await attempts.under(end.key)
        latest = max(every, key=lambda a: a.started, default=None)
        found = [
            attempt
            for attempt in every
            if attempt.wrote and time.time() - attempt.updated < RETRY_SECONDS
            if attempt.prefix == prefix or not is_exact
            if attempt.status in ("failed", "refused")
            # A reply that was sent whole may not have arrived whole, and an empty one cannot be sent back.
            or (attempt.prefix == prefix and (end.added == "assistant" or attempt.status == "running"))
            or (attempt.prefix == prefix and attempt is latest and end.added == "user")
        ]
        if not found:
            return None
        attempt = max(
            found, key=lambda a: (a.prefix == prefix, end.may_see(job, a), a.status != "delivered", a.started)
        )
        verdict = Verdict.IN_DOUBT if attempt.status == "delivered" else Verdict.GO_ON
        if earlier := await _act_for(job, end, attempts, verdict, attempt, turn):
            return earlier


async def _by_key(attempts: Attempts, job: Job, key: str, turn: str) -> Past:
    store, owner, body = attempts.store, attempts.owner, digest(job.request.body).encode()
    if await store.swap(owner, f"idempotency:{key}", None, body, KEY_SECONDS):
        return Past()
    patience = time.monotonic() + LEASE_SECONDS
    while True:
        # In this order, an attempt that is seen to have ended has its answer stored.
        found = await attempts.under(key)
        held, answer = await store.get(owner, [f"idempotency:{key}", f"answer:{key}"])
        if held not in (None, body):
            raise RequestError(400, "This Idempotency-Key was used in the last 24 hours, with another body.")
        if answer and unseal(answer):
            return Past(answer=unseal(answer))
        latest = max(found, key=lambda attempt: attempt.started, default=None)
        if latest is None:
            # The first request is about to record itself, unless its process has died.
            if time.monotonic() > patience:
                return Past()
        elif (latest.status != "running" or await attempts.is_stalled(latest)) and (
            earlier := await attempts.take_over(latest, turn)
        ):
            return Past(earlier)
        await anyio.sleep(POLL_SECONDS)
