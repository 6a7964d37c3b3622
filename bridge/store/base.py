"""What every store does. Each method is atomic, also across processes, or raises `StoreError`."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from ..config.models import Limits
from .retention import StoredLimits

# The owner of entries that belong to no scope, such as approvals and rate counters.
SHARED = "shared"
# The ttl of an entry that neither age nor a full store may remove.
FOR_GOOD = 100 * 365 * 86_400


class Entry(NamedTuple):
    owner: str
    key: str
    value: bytes


class Store(Protocol):
    """Bytes by owner and key. A key is `<kind>:<rest>`.

    An entry with a `ttl` expires that many seconds after it was written, and is never evicted
    sooner. One without lasts until it has gone unread for the retention period, or is among the
    least recently used when the store is over its size limit.

    A call that has begun is not cancelled by an anyio scope, so a `finally` can release a lease.
    """

    async def get(self, owner: str, keys: Sequence[str]) -> list[bytes | None]: ...

    async def put(self, owner: str, items: Mapping[str, bytes], ttl: float | None = None) -> None: ...

    async def add(self, owner: str, items: Mapping[str, bytes]) -> dict[str, bytes]:
        """Write the keys that are free, and return what the others already hold."""

    async def swap(
        self, owner: str, key: str, old: bytes | None, new: bytes | None, ttl: float | None = None
    ) -> bool:
        """Write `new` only if the key holds `old`. None stands for absent."""

    async def increment(self, owner: str, key: str, ttl: float, by: int = 1) -> int:
        """Add `by`, which is not negative, and return the count. The first count starts the `ttl`."""

    async def scan(
        self, prefix: str, *, owner: str | None = None, before: str | None = None, limit: int = 1000
    ) -> list[Entry]:
        """Entries whose key has the prefix and sorts below `before`, highest key first.

        The prefix includes the kind. Without `owner`, every owner's. This does not count as use.
        """

    async def erase(self, owner: str) -> int:
        """Delete all of an owner's entries and return how many there were."""

    async def purge(self) -> list[str]:
        """Clear deleted and replaced values from the store's files. Returns a sentence for each copy left."""

    async def rewrite(self, change: Callable[[Entry], bytes | None]) -> int:
        """Give every entry the value that `change` returns, unless that is None, and return how many.

        An entry keeps its ttl and its time of last use. This is atomic for each entry, not as a whole.
        """

    async def share_limits(self, limits: Limits, *, serves: bool) -> StoredLimits:
        """Record a bridge's limits, as far as `settle` lets it, and from now on apply the store's own."""


async def pages(
    store: Store, prefix: str, size: int, *, before: str | None = None, first_size: int | None = None
) -> AsyncIterator[list[Entry]]:
    """Every owner's entries whose key has the prefix and sorts below `before`, highest key first."""
    limit = first_size or size
    while page := await store.scan(prefix, before=before, limit=limit):
        yield page
        before, limit = page[-1].key, size


async def find_entry(store: Store, key: str) -> Entry | None:
    """The entry with this key, whoever owns it. The key must not be the start of another."""
    return next((entry for entry in await store.scan(key, limit=1) if entry.key == key), None)
