"""Keeps habits in the store, for each scope apart."""

from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec
import structlog
from cachetools import TTLCache

from ..errors import StoreError
from ..jsonio import dumps
from ..store.base import Store

log = structlog.get_logger()

T = TypeVar("T", bound=msgspec.Struct)
# Another replica's changes are seen after this long.
_FRESH_SECONDS = 10
_MAX_CACHED = 4096
_ATTEMPTS = 3


class HabitStore(Generic[T]):
    """Habits in the store. They only lower the bill, so a store failure is logged and otherwise ignored."""

    def __init__(self, store: Store, kind: str, record: type[T]) -> None:
        self._store, self._kind, self._record = store, kind, record
        self._cached: TTLCache[tuple[str, str], T] = TTLCache(_MAX_CACHED, _FRESH_SECONDS)

    def forget(self) -> None:
        """Drop the copies in memory."""
        self._cached.clear()

    async def get(self, scope_id: str, name: str = "") -> T:
        try:
            return self._cached[scope_id, name]
        except KeyError:
            pass
        try:
            _, known = await self._read(scope_id, name)
        except StoreError as error:
            log.warning("habits not read", error=str(error))
            return self._record()
        self._cached[scope_id, name] = known
        return known

    async def update(self, scope_id: str, change: Callable[[T], T], name: str = "") -> None:
        try:
            for _ in range(_ATTEMPTS):
                stored, old = await self._read(scope_id, name)
                new = self._cached[scope_id, name] = change(old)
                if new == old or await self._store.swap(scope_id, f"{self._kind}:{name}", stored, dumps(new)):
                    return
        except StoreError as error:
            log.warning("habits not saved", error=str(error))

    async def _read(self, scope_id: str, name: str) -> tuple[bytes | None, T]:
        [stored] = await self._store.get(scope_id, [f"{self._kind}:{name}"])
        return stored, msgspec.json.decode(stored, type=self._record) if stored else self._record()
