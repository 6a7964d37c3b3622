"""A bridge's store, for the commands that only look into it or take from it."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from ...config import Config
from ...errors import NoStoreError
from ...store import EncryptedStore, open_configured_store


def existing_store(config: Config) -> AbstractAsyncContextManager[EncryptedStore]:
    """A new, empty store would pass for the one that was meant."""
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
