"""Constants and helpers that all three stores share."""

from ..errors import StoreError

# Format 2 has the layout of format 1. `history/format_1.py` reads the older records and journals.
FORMAT = 2

# How long an operation waits for a lock or an answer.
WAIT_SECONDS = 5.0

# Roughly what an entry costs beside its value: its names, times and places in the indexes.
ENTRY_OVERHEAD = 400


def next_count(value: bytes | None, by: int) -> int:
    if value is not None and not value.isdigit():
        raise StoreError("Cannot count on an entry that is not a counter.")
    return int(value or 0) + by


def wrong_format(place: str, found: object) -> StoreError:
    return StoreError(
        f"The store at {place} has format {found}, and this ptc-bridge reads format {FORMAT}. "
        "Upgrade ptc-bridge, or name another store (--store, or store= in Python)."
    )


def key_range(prefix: str, before: str | None) -> tuple[bytes, bytes]:
    """A scan's keys, in UTF-8, are from the first of these up to but not including the second."""
    past_prefix = prefix.encode() + b"\xff"
    return prefix.encode(), past_prefix if before is None else min(past_prefix, before.encode())
