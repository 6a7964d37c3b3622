"""Where conversations, journals and counters are kept: SQLite, Redis or memory."""

from .base import SHARED, Entry, Store
from .encryption import EncryptedStore
from .factory import open_configured_store, open_store
from .retention import KEEP_ALL

__all__ = ["KEEP_ALL", "SHARED", "EncryptedStore", "Entry", "Store", "open_configured_store", "open_store"]
