"""A running bridge: the parts that every front door shares."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import anyio
import structlog
from cachetools import LRUCache

from .catalog import Shapes, load_embedder
from .config import Config
from .config.paths import cache_dir
from .errors import RequestError, StoreError
from .gate import Caller, Gate, Scrubber, identify
from .gate.identity import USER_TOKEN, bare_token
from .gate.oidc import Issuer
from .report.ledger import TurnLog, entry
from .sandbox import Sandboxes, Script
from .scope import Scope
from .servers import Servers
from .store import Store, open_store
from .upstream.capabilities import Capabilities

log = structlog.get_logger()

# Told of each finished turn, with the headers of its request.
Observer = Callable[[TurnLog, Mapping[str, str]], None]


class Bridge:
    def __init__(self, config: Config, store: Store, servers: Servers, sandboxes: Sandboxes) -> None:
        self._servers = servers
        self.store = store
        self.sandboxes = sandboxes
        self.gate = Gate(config, servers, store)
        self.shapes = Shapes(store)
        self.capabilities = Capabilities(store)
        self.observers: list[Observer] = []
        self._issuer: Issuer | None = None
        self.open_turns = 0
        # Those that passed untouched too, of which observers hear nothing.
        self.requests_seen = 0
        # Local scripts that wait for a client, with the script's own id for each call that it was given.
        self.suspended: LRUCache[str, tuple[Script, dict[str, str]]] = LRUCache(
            config.limits.concurrent_turns
        )

    @property
    def config(self) -> Config:
        return self.gate.config

    @property
    def is_ready(self) -> bool:
        return self._servers.is_ready

    async def identify(self, headers: Mapping[str, str], *, needs_agent: bool = True) -> Caller:
        """Authenticate a request's agent, and its end user if it has a signed one."""
        config = self.config
        if not (token := headers.get(USER_TOKEN)):
            return identify(config, headers)
        if config.oidc is None:
            identify(config, headers)
            raise RequestError(400, f"{USER_TOKEN} cannot be checked, as the bridge's config has no [oidc].")
        if self._issuer is None or self._issuer.settings != config.oidc:
            self._issuer = Issuer(config.oidc)
        signed = await self._issuer.verify(bare_token(token))
        return identify(config, headers, signed, needs_agent=needs_agent)

    async def ready(self) -> None:
        """Wait until every server has connected or failed once."""
        await self._servers.ready()

    def add_function(self, fn: Callable[..., Any], *, server: str = "app", read_only: bool = False) -> None:
        self._servers.add_function(fn, server=server, read_only=read_only)

    async def load_search_model(self) -> None:
        """Until this returns, and without the `semantic` extra, search goes by words alone."""
        if embedder := await anyio.to_thread.run_sync(load_embedder, cache_dir(), abandon_on_cancel=True):
            self.gate.embedder = embedder

    async def save_log(self, scope: Scope, turn: TurnLog) -> None:
        try:
            await self.store.put(scope.id, entry(turn))
        except StoreError as error:
            log.warning("the turn is missing from reports", turn=turn.id, error=str(error))

    def announce(self, turn: TurnLog, headers: Mapping[str, str]) -> None:
        for observer in self.observers:
            observer(turn, headers)


@asynccontextmanager
async def open_bridge(config: Config, may_connect: anyio.Event | None = None) -> AsyncIterator[Bridge]:
    """Returns at once. The servers connect in the background, after `may_connect` if it is given."""
    for name, reason in config.skipped_servers.items():
        log.warning("a server is left out", server=name, reason=reason)
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(open_store(config.store, config.limits))
        listings, scrub = cache_dir() / "listings", Scrubber(config)
        servers = Servers(config.servers, config.limits, listings, scrub=scrub, may_connect=may_connect)
        sandboxes = Sandboxes(config.limits)
        # The rules are compiled here, so a bad one is reported before any server is started.
        bridge = Bridge(config, store, servers, sandboxes)
        await stack.enter_async_context(servers)
        await stack.enter_async_context(sandboxes)
        yield bridge
