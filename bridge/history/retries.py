"""Telling a retry from a new job. The table in `docs/how-it-works.md` is `choose`."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

import msgspec

# How long a failed turn can be resumed, and how long a marked retry can repeat a delivered one.
RETRY_SECONDS = 3600
# How long a request with no retry mark may be the resend of one whose reply was lost.
RESEND_SECONDS = 120

Status = Literal["running", "failed", "refused", "delivered"]


class Attempt(msgspec.Struct, omit_defaults=True):
    """One request's try at a job, as other requests see it in the store."""

    id: str
    started: float
    # Digests of its request, and of the history in it.
    body: str
    prefix: str
    # When its job's first attempt started, and whether that one was marked as a first try.
    origin: float = 0
    began_as_first_try: bool = False
    status: Status = "running"
    updated: float = 0
    # When the job last made a write that its client may not know of. Zero if it has made none.
    wrote: float = 0
    # Its `max_tokens`, if its reply was cut off there.
    cut_at: int = 0
    # A digest of its client's tools and connectors.
    tools: str = ""


@dataclass(frozen=True, slots=True)
class Arrival:
    """A request that repeats earlier ones: it ends in the same user message, after the same reply."""

    body: str
    # `x-stainless-retry-count`: 0, above 0, or absent.
    mark: Literal["first try", "retry", "none"]
    now: float
    has_credit_token: bool = False
    max_tokens: int = 0


class Verdict(Enum):
    # Take the attempt over, and go on from its journal.
    GO_ON = auto()
    # It may be a new job or the same. The model is told of the writes, and decides.
    IN_DOUBT = auto()


def choose(attempts: Iterable[Attempt], arrival: Arrival) -> tuple[Verdict, Attempt] | None:
    """What to do about `attempts`, none of which has been taken over. None starts a new job."""
    recent = [a for a in attempts if a.status == "running" or arrival.now - a.updated < RETRY_SECONDS]
    recent.sort(key=lambda a: (a.body == arrival.body, a.started), reverse=True)
    for attempt in recent:
        is_redeemed = attempt.status == "refused" and arrival.has_credit_token
        if is_redeemed or (attempt.status in ("failed", "refused") and attempt.wrote):
            return Verdict.GO_ON, attempt
    same = [attempt for attempt in recent if attempt.body == arrival.body]
    # Sending it again with a higher limit is the usual answer to a reply that was cut off.
    if same and same[0].wrote and 0 < same[0].cut_at < arrival.max_tokens:
        return Verdict.IN_DOUBT, same[0]
    if arrival.mark == "first try":
        return None

    # If a first try failed before it wrote, retries belong to it until a later job starts.
    for attempt in same:
        if attempt.status == "failed" and attempt.began_as_first_try and same[0].started <= attempt.updated:
            return Verdict.GO_ON, attempt
    if running := next((attempt for attempt in same if attempt.status == "running"), None):
        return Verdict.GO_ON, running
    if delivered := next((attempt for attempt in same if attempt.status == "delivered"), None):
        window = RETRY_SECONDS if arrival.mark == "retry" else RESEND_SECONDS
        if arrival.now - delivered.wrote < window:
            return Verdict.IN_DOUBT, delivered
    return None


def is_resend_of(later: Attempt, earlier: Attempt) -> bool:
    """Whether two attempts are at one job, although neither was in the store when the other began."""
    return (
        later.body == earlier.body
        and (later.origin, later.started) > (earlier.origin, earlier.started)
        and (later.origin == earlier.origin or not later.began_as_first_try)
    )
