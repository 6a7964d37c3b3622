"""Finding the earlier attempt that a request resends, or goes on from."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import anyio

from ..errors import RequestError
from ..formats.request import ClientRequest
from ..jsonio import digest
from .attempts import LEASE_SECONDS, POLL_SECONDS, Attempts, Earlier, unseal
from .retries import RETRY_SECONDS, Arrival, Attempt, Verdict, choose

KEY_HEADER = "idempotency-key"
KEY_SECONDS = 24 * 3600
# How many of the request's last messages may have been added since the attempt that failed.
_LOOK_BACK = 12


class Job:
    """The names under which one request's attempts are kept."""

    def __init__(self, request: ClientRequest, tools: str) -> None:
        self.request, self._tools = request, tools
        headers = request.http.headers
        self.repeat_key = request.repeat_key(len(request.messages))
        self.idempotency_key = digest(KEY_HEADER, headers[KEY_HEADER]) if headers.get(KEY_HEADER) else None
        self._retry_count = headers.get("x-stainless-retry-count")

    @cached_property
    def body(self) -> str:
        """A client may resend without streaming, or with other limits, and it is the same request."""
        return digest(self.request.prefixes[-1], self._tools, self.request.model)

    @property
    def arrival(self) -> Arrival:
        is_first = self._retry_count == "0" or self.idempotency_key
        return Arrival(
            self.body,
            "first try" if is_first else "retry" if self._retry_count else "none",
            time.time(),
            bool(self.request.body.get("fallback_credit_token")),
        )


@dataclass(slots=True)
class Past:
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


async def look_up(attempts: Attempts, job: Job, turn: str, after: int, ambiguous: Collection[int]) -> Past:
    """`after` is the index of the last reply that has a record, and `ambiguous` those that have two."""
    if job.idempotency_key:
        return await _by_key(attempts, job, job.idempotency_key, turn)
    request, total = job.request, len(job.request.messages)
    counts = [
        count
        for count in range(total, max(after + 1, total - _LOOK_BACK), -1)
        if request.messages[count - 1]["role"] != "assistant"
    ]
    keys = [job.repeat_key if count == total else request.repeat_key(count) for count in counts]
    names = [*(f"jobs:{key}" for key in keys), *(f"journal:{request.key(count)}" for count in counts)]
    values = await attempts.store.get(attempts.owner, names) if names else []
    if names and (old_owner := attempts.format_1_owner) and old_owner != attempts.owner:
        values[len(keys) :] = await attempts.store.get(old_owner, names[len(keys) :])
    # Another conversation may end in the same words, so attempts with this very history come first.
    is_exact = False
    for count, key, has_jobs in zip(counts, keys, values, strict=False):
        if has_jobs and not is_exact:
            is_exact = any(a.wrote and a.prefix == request.prefixes[count] for a in await attempts.under(key))
    past = Past()
    for count, key, has_jobs, old_head in zip(counts, keys, values, values[len(keys) :], strict=False):
        # A reply that was sent whole may still not have arrived whole.
        is_partial = (
            count < total and request.messages[count]["role"] == "assistant" and count not in ambiguous
        )
        if has_jobs and count == total:
            past = await _repeated(attempts, job, turn, is_exact=is_exact)
        elif has_jobs:
            prefix = request.prefixes[count]
            past.earlier = await _continued(attempts, key, prefix, turn, is_partial, is_exact=is_exact)
        if old_head and not past.earlier and (old := await attempts.of_format_1(old_head)):
            is_resent = count == total and job.arrival.mark == "retry"
            past.earlier = old if old.is_taken or is_partial or is_resent else None
        if past.earlier:
            past.repeats = count == total
            break
    return past


async def act_on(attempts: Attempts, verdict: Verdict, attempt: Attempt, turn: str) -> Earlier | None:
    """None if another request has taken the attempt over in the meantime."""
    return await (attempts.take_over(attempt, turn) if verdict is Verdict.GO_ON else attempts.read(attempt))


async def _act_for(
    prefix: str, attempts: Attempts, verdict: Verdict, attempt: Attempt, turn: str
) -> Earlier | None:
    """An attempt with another history is only read, and stays for its own client's retry to find."""
    return await act_on(attempts, verdict if attempt.prefix == prefix else Verdict.IN_DOUBT, attempt, turn)


async def _repeated(attempts: Attempts, job: Job, turn: str, *, is_exact: bool) -> Past:
    prefix = job.request.prefixes[-1]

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
        if earlier := await _act_for(prefix, attempts, *choice, turn):
            return Past(earlier, seen=seen)


async def _continued(
    attempts: Attempts, key: str, prefix: str, turn: str, is_partial: bool, *, is_exact: bool
) -> Earlier | None:
    """The attempt that was made before the client added a further message, or its part of the reply."""
    while True:
        found = [
            attempt
            for attempt in await attempts.under(key)
            if attempt.wrote and time.time() - attempt.updated < RETRY_SECONDS
            if attempt.prefix == prefix or not is_exact
            if attempt.status in ("failed", "refused")
            or (attempt.prefix == prefix and (is_partial or attempt.status == "running"))
        ]
        if not found:
            return None
        attempt = max(found, key=lambda a: (a.prefix == prefix, a.status != "delivered", a.started))
        verdict = Verdict.IN_DOUBT if attempt.status == "delivered" else Verdict.GO_ON
        if earlier := await _act_for(prefix, attempts, verdict, attempt, turn):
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
