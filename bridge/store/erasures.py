"""Tells the running bridges of a store whose entries were erased, so that they drop their own copies."""

import os
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress

from ..errors import StoreError
from ..heartbeat import Heartbeat
from ..jsonio import digest
from .base import SHARED, Store

POLL_SECONDS = 5.0
# A bridge forgets this often in any case, so a notice need last no longer.
FORGET_SECONDS = 3600
_KIND = "erased:"

# Whether an owner has been erased.
IsErased = Callable[[str], bool]


async def announce_erasure(store: Store, owners: Iterable[str]) -> None:
    if digests := " ".join(map(digest, owners)):
        # A scan gives the highest keys first, and so the latest notices.
        name = f"{_KIND}{time.time_ns()}:{os.getpid()}"
        await store.put(SHARED, {name: digests.encode()}, FORGET_SECONDS)


@asynccontextmanager
async def forgetting(
    store: Store, forget: Callable[[IsErased], None], retention_seconds: Callable[[], float]
) -> AsyncIterator[None]:
    """Within this block, call `forget` after each erasure, and before anything that was in use can expire."""
    forgot_at = time.monotonic()
    seen = {notice.key for notice in await store.scan(_KIND, owner=SHARED)}

    async def poll() -> None:
        nonlocal forgot_at, seen
        erased: set[str] = set()
        with suppress(StoreError):
            notices = await store.scan(_KIND, owner=SHARED)
            erased = {each for n in notices if n.key not in seen for each in n.value.decode().split()}
            seen = {notice.key for notice in notices}
        if erased or time.monotonic() - forgot_at >= min(FORGET_SECONDS, retention_seconds()):
            forgot_at = time.monotonic()
            forget(lambda owner: digest(owner) in erased)

    heartbeat = Heartbeat(POLL_SECONDS, poll)
    try:
        yield
    finally:
        heartbeat.stop()
