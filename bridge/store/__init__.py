"""Where conversations, journals and counters are kept: SQLite, Redis or memory."""

from .base import SHARED, Entry, Store
from .opening import open_store
from .terms import KEEP_ALL

__all__ = ["KEEP_ALL", "SHARED", "Entry", "Store", "open_store"]
