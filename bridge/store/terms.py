"""The terms on which all three stores keep entries."""

import math
import sys
from collections.abc import Mapping

from ..config.models import Limits
from ..errors import StoreError

FORMAT = 1

# How long an operation waits for a lock or an answer.
WAIT_SECONDS = 5.0

# Roughly what an entry costs beside its value: its names, times and places in the indexes.
ENTRY_OVERHEAD = 400

# A store deletes what is past its limits. A command that only looks in may not know the bridge's.
KEEP_ALL = Limits().model_copy(update={"retention_days": math.inf, "store_bytes": sys.maxsize})


class Terms:
    def __init__(self, limits: Limits) -> None:
        retention = limits.retention_days * 86_400
        self.max_bytes = limits.store_bytes
        # A read is recorded only if the last record is this old, so that most reads write nothing.
        self.refresh_seconds = min(300.0, retention / 10)
        # Longer than the retention by the most that a record can lag, so that nothing goes early.
        self.idle_seconds = retention + self.refresh_seconds

    def admit(self, items: Mapping[str, bytes | None]) -> int:
        """The size of a write. One that would push out everything, itself included, is refused."""
        size = sum(len(value) for value in items.values() if value)
        if size > self.max_bytes:
            raise StoreError(f"Cannot store {size:,} bytes: limits.store_bytes is {self.max_bytes:,}.")
        return size


def next_count(value: bytes | None, by: int) -> int:
    if value is not None and not value.isdigit():
        raise StoreError("Cannot count on an entry that is not a counter.")
    return int(value or 0) + by


def wrong_format(place: str, found: object) -> StoreError:
    return StoreError(
        f"The store at {place} has format {found}, and this ptc-bridge reads format {FORMAT}. "
        "Upgrade ptc-bridge, or name another store with --store."
    )


def key_range(prefix: str, before: str | None) -> tuple[bytes, bytes]:
    """A scan's keys, in UTF-8, are from the first of these up to but not including the second."""
    past_prefix = prefix.encode() + b"\xff"
    return prefix.encode(), past_prefix if before is None else min(past_prefix, before.encode())
