"""From a store's URL to the store."""

import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from pathlib import Path

from ..config.models import Config, Limits
from ..config.paths import SCHEME, state_dir
from ..errors import NoStoreError, StoreError
from .base import Store
from .encryption import EncryptedStore
from .memory import MemoryStore
from .retention import KEEP_ALL
from .sqlite import open_sqlite


@asynccontextmanager
async def open_store(
    url: str | None,
    limits: Limits = Limits(),  # noqa: B008
    *,
    create: bool = True,
) -> AsyncIterator[Store]:
    """None is SQLite in the user's state folder."""
    async with _opener(url or str(state_dir() / "store.db"), limits, create) as store:
        yield store


@asynccontextmanager
async def open_configured_store(
    config: Config, *, create: bool = True, may_add_key: bool = True
) -> AsyncIterator[EncryptedStore]:
    """The config's store, under its keys. It deletes nothing until `share_limits` is called."""
    async with open_store(config.store, KEEP_ALL, create=create) as inner:
        store = EncryptedStore(inner)
        store.keys = await store.prepare_keys(config.store_keys, may_add=may_add_key)
        yield store


def existing_store(config: Config) -> AbstractAsyncContextManager[EncryptedStore]:
    """Open the store without creating it: a new, empty one would hide a mistake in its name."""
    return open_configured_store(config, create=False, may_add_key=False)


def empty_store() -> AbstractAsyncContextManager[EncryptedStore]:
    return open_configured_store(Config(store="memory://"))


@asynccontextmanager
async def open_store_or_empty(config: Config) -> AsyncIterator[EncryptedStore]:
    """The default store is empty until a bridge has run. One that is named must exist."""
    async with AsyncExitStack() as stack:
        try:
            store = await stack.enter_async_context(existing_store(config))
        except NoStoreError:
            if config.store:
                raise
            store = await stack.enter_async_context(empty_store())
        yield store


def _opener(url: str, limits: Limits, create: bool) -> AbstractAsyncContextManager[Store]:
    if not (scheme := SCHEME.match(url)) or scheme[0] == "sqlite://":
        path = Path(url.removeprefix("sqlite://"))
        if not create and not os.path.exists(os.path.expanduser(path)):
            raise NoStoreError(f"There is no store at {path}. Give the bridge's own --config or --store.")
        return open_sqlite(path, limits)
    if scheme[0] == "memory://":
        return nullcontext(MemoryStore(limits))
    if scheme[0] in ("redis://", "rediss://", "unix://"):
        from .redis import open_redis

        return open_redis(url, limits)
    raise StoreError(
        f'A store cannot start with "{scheme[0]}". '
        "Use a path, sqlite:///path, memory://, redis://, rediss:// or unix://."
    )
