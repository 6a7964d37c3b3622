"""A running bridge: the parts that every front door shares."""

import gc
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
import structlog

from . import caches
from .catalog import Shapes, load_embedder
from .config import Config, Limits
from .config.paths import cache_dir
from .errors import RequestError, StoreError
from .gate import Caller, Gate, Scrubber, identify, operator_token
from .gate.budgets import Budgets
from .gate.identity import USER_TOKEN, bare_token
from .gate.limited_upstream import LimitedUpstream, has_limits
from .gate.oidc import Issuer, SignedUser
from .planning.cutting import ResultHabits
from .planning.habits import Habits
from .planning.store import HabitStore
from .reload import check_reload
from .report.feed import Feed
from .report.turn_log import TurnLog, entry
from .sandbox import Sandboxes
from .scope import Scope
from .servers import Servers
from .store import EncryptedStore, open_configured_store
from .store.erasures import IsErased, forgetting
from .store.retention import STORE_LIMITS, changed_limits
from .upstream.api import Upstream
from .upstream.model_support import ModelSupportCache

log = structlog.get_logger()

# Told of each finished turn, with the headers of its request.
Observer = Callable[[TurnLog, Mapping[str, str]], None]


class Bridge:
    def __init__(
        self, config: Config, store: EncryptedStore, servers: Servers, sandboxes: Sandboxes, scrub: Scrubber
    ) -> None:
        self._servers = servers
        self.store = store
        self.sandboxes = sandboxes
        self.gate = Gate(config, servers, store, scrub)
        self._reloading = anyio.Lock()
        self.budgets = Budgets(store)
        self.shapes = Shapes(store)
        self.feed = Feed(store)
        self.habits = HabitStore(store, "habits", Habits)
        self.result_habits = HabitStore(store, "cuts", ResultHabits)
        self.model_support = ModelSupportCache(store)
        self.observers: list[Observer] = []
        self._issuer: Issuer | None = None
        # The folder where Claude Code saves large results. It is set only under `ptc-bridge run`.
        self.client_folder: Path | None = None
        self.open_turns = 0
        # Counts every request, including those that pass untouched.
        self.requests_seen = 0

    @property
    def config(self) -> Config:
        return self.gate.config

    @property
    def is_ready(self) -> bool:
        return self._servers.is_ready

    async def reload(self, config: Config) -> None:
        """Apply all of a new config, or raise `BridgeError` and keep all of the old one."""
        async with self._reloading:
            old = self.config
            check_reload(old, config)
            self.gate.check(config)
            self._servers.check(config.servers)
            operator_token(config)
            # The store is asked only if its settings change, so a token can be revoked while it is down.
            keys = self.store.keys
            if config.store_keys != old.store_keys:
                keys = await self.store.prepare_keys(config.store_keys)
            if limits := changed_limits(old.limits, config.limits):
                await self.store.share_limits(limits, serves=True)
            # There is no `await` from here on, so no request sees half of the change.
            self.gate.reload(config)
            self._servers.update(config.servers, config.limits)
            self.sandboxes.use(config.limits)
            self.store.keys = keys
            if config.store_keys != old.store_keys:
                await self.store.announce_key()
        _warn_of_skipped_servers(config)

    def forget(self, is_erased: IsErased) -> None:
        """Empty every cache of users' content, and end the erased owners' sandboxes and sessions."""
        caches.forget_all()
        for part in (self.gate, self.shapes, self.habits, self.result_habits):
            part.forget()
        self.sandboxes.forget(is_erased)
        self._servers.forget(is_erased)
        gc.collect()  # A script and its runner refer to each other.

    async def identify(self, headers: Mapping[str, str], *, needs_agent: bool = True) -> Caller:
        """Authenticate a request's agent, and its end user if it has a signed one."""
        signed = await self.signed_user(headers)
        return identify(self.config, headers, signed, needs_agent=needs_agent or signed is None)

    async def signed_user(self, headers: Mapping[str, str]) -> SignedUser | None:
        if not (token := headers.get(USER_TOKEN)):
            return None
        if (settings := self.config.oidc) is None:
            raise RequestError(400, f"{USER_TOKEN} cannot be checked, as the bridge's config has no [oidc].")
        if self._issuer is None or self._issuer.settings != settings:
            self._issuer = Issuer(settings)
        return await self._issuer.verify(bare_token(token))

    def limited(self, upstream: Upstream, scope: Scope) -> Upstream:
        """The upstream for this caller's requests, which holds them to its models, budgets and rate."""
        if not has_limits(self.config, scope.agent):
            return upstream
        return LimitedUpstream(upstream, self.budgets, lambda: self.config, scope)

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


def _warn_of_skipped_servers(config: Config) -> None:
    for name, reason in config.skipped_servers.items():
        log.warning("a server is left out", server=name, reason=reason)


async def _share_limits(store: EncryptedStore, limits: Limits, *, serves: bool) -> None:
    stored = await store.share_limits(limits, serves=serves)
    for name in STORE_LIMITS:
        if getattr(stored, name) != getattr(limits, name):
            tell = log.warning if name in limits.model_fields_set else log.info
            tell("the store keeps its own limit", limit=name, value=getattr(stored, name))


@asynccontextmanager
async def open_bridge(
    config: Config,
    may_connect: anyio.Event | None = None,
    *,
    serves: bool = False,
    is_personal: bool = False,
    store: EncryptedStore | None = None,
) -> AsyncIterator[Bridge]:
    """Returns at once. The servers connect in the background, after `may_connect` if it is given.

    `serves` says that this is `serve`, whose limits a shared store follows. A `store` that the caller
    has opened is used as it is, in place of the config's. `is_personal` says that the bridge serves only
    the command or client of the person who started it.
    """
    _warn_of_skipped_servers(config)
    async with AsyncExitStack() as stack:
        if store is None:
            store = await stack.enter_async_context(open_configured_store(config))
            await _share_limits(store, config.limits, serves=serves)
            await stack.enter_async_context(store.writing())
        scrub = Scrubber(config)
        servers = Servers(
            config.servers,
            config.limits,
            cache_dir() / "listings",
            scrub=scrub,
            on_token=scrub.learn_token,
            may_connect=may_connect,
            is_personal=is_personal,
        )
        sandboxes = Sandboxes(config.limits, store)
        # The rules are compiled here, so a bad one is reported before any server is started.
        bridge = Bridge(config, store, servers, sandboxes, scrub)
        stack.push_async_callback(bridge.feed.close)
        await stack.enter_async_context(servers)
        await stack.enter_async_context(sandboxes)
        async with forgetting(store, bridge.forget, lambda: bridge.config.limits.retention_days * 86_400):
            yield bridge
