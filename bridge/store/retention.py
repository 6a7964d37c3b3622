"""How long a store keeps entries, and how many bytes. A store records this for all who share it."""

import math
import sys
import time
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from ..config.models import Limits
from ..errors import StoreError
from ..jsonio import BAD_JSON

# For a process that deletes nothing: it only looks in, or has not read the store's own limits yet.
KEEP_ALL = Limits().model_copy(update={"retention_days": math.inf, "store_bytes": sys.maxsize})

STORE_LIMITS = ("retention_days", "store_bytes")

_DAY = 86_400


class StoredLimits(msgspec.Struct, frozen=True):
    retention_days: float = Limits().retention_days
    store_bytes: int = Limits().store_bytes
    # They are from the config of `serve`, so no other command may change them.
    from_serve: bool = False
    # Nothing is deleted before this time, in seconds since the epoch.
    starts: float = 0


def decode_limits(data: bytes | None) -> StoredLimits | None:
    try:
        return msgspec.json.decode(data or b"", type=StoredLimits)
    except BAD_JSON:
        return None


def settle(stored: StoredLimits | None, limits: Limits, *, serves: bool, has_entries: bool) -> StoredLimits:
    """The limits that a store records after a bridge opens it.

    Only those that its config sets can change them.
    """
    given = {name: getattr(limits, name) for name in STORE_LIMITS if name in limits.model_fields_set}
    if stored is None:
        # A store from an older release records no retention, so delay deleting its entries.
        stored = StoredLimits(starts=time.time() + Limits().retention_days * _DAY if has_entries else 0)
    if serves:
        return replace(stored, **given, from_serve=stored.from_serve or bool(given), starts=0)
    return replace(stored, **given, starts=0) if given and not stored.from_serve else stored


def changed_limits(old: Limits, new: Limits) -> Limits | None:
    """The store's limits that a reload changes, spelled out even where they are back at their default."""
    changed = {name: getattr(new, name) for name in STORE_LIMITS if getattr(new, name) != getattr(old, name)}
    return Limits(**changed) if changed else None


class RetentionLimits:
    """The limits that one process applies now."""

    def __init__(self, limits: Limits | StoredLimits) -> None:
        self.use(StoredLimits(limits.retention_days, limits.store_bytes))

    def use(self, stored: StoredLimits) -> None:
        limits = stored if time.time() >= stored.starts else KEEP_ALL
        retention = limits.retention_days * _DAY
        self.max_bytes = limits.store_bytes
        # A read is recorded only if the last record is this old, so that most reads write nothing.
        self.refresh_seconds = min(300.0, retention / 10)
        # Longer than the retention by the most that a record can lag, so that nothing goes early. A long
        # conversation's checkpoint can put a read off by one more such interval.
        self.idle_seconds = retention + 2 * self.refresh_seconds

    def admit(self, items: Mapping[str, bytes | None]) -> int:
        """The size of a write. One that would push out everything, itself included, is refused."""
        size = sum(map(len, filter(None, items.values())))
        if size > self.max_bytes:
            raise StoreError(f"Cannot store {size:,} bytes: limits.store_bytes is {self.max_bytes:,}.")
        return size
