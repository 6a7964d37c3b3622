"""All the servers of one bridge, as each scope sees them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import anyio
import structlog
from anyio.abc import TaskGroup

from ..config.browsers import needs_temporary_profile
from ..config.isolation import BROWSER, kept_state
from ..config.models import Limits, Server
from ..errors import ConfigError, RequestError, ServerError
from ..jsonio import Json, digest
from ..listing import Listing
from ..redaction_mark import REDACTED
from ..result import Result
from ..scope import Scope
from .browser_profiles import owns_profile
from .listing_cache import ListingCache, fingerprint
from .pool import Pool, SessionKey
from .send_state import LISTS, Elicit, OnProgress
from .supervisor import ServerStatus, Supervisor

if TYPE_CHECKING:
    from .functions import Functions

log = structlog.get_logger()

# After this, requests go on with the servers that are there. A slower one joins when it has connected.
START_PATIENCE_SECONDS = 15
# A session holds its user's credential in memory, so it does not stay for long unused.
USER_IDLE_SECONDS = 900
# A connection is opened with these, so changing one restarts every server.
CONNECTION_LIMITS = ("result_bytes", "catalog_tools", "nesting")
STATE_LOST = (
    "Your earlier session with server {!r} has ended, and this call ran in a new one. "
    "What the old one held, such as an open page, is gone."
)

# `tools/call` is left out, so that every tool call goes through `call`.
METHODS = {"resources/list", "resources/templates/list", "resources/read", "prompts/list", "prompts/get"}


class Servers:
    """An async context manager. Entering returns at once, and connects in the background."""

    def __init__(
        self,
        configs: Mapping[str, Server],
        limits: Limits,
        cache_dir: Path | None = None,
        *,
        scrub: Callable[[str], str] = str,
        on_token: Callable[[str, str], None] = lambda server, token: None,
        may_connect: anyio.Event | None = None,
        is_personal: bool = False,
    ) -> None:
        """`on_token` hears of each OAuth token that the bridge gets, with its server's name.

        `is_personal` says that callers who name no end user are all the person who started the bridge.
        """
        self._cache_dir, self._scrub, self._on_token = cache_dir, scrub, on_token
        self._may_connect, self._is_personal = may_connect, is_personal
        self._configs: dict[str, Server] = {}
        self._limits = limits
        self._functions: dict[str, Functions] = {}
        self._shared: dict[str, Supervisor] = {}
        # For each per-user server: the limit on concurrent calls across all of its sessions.
        self._slots: dict[str, anyio.Semaphore] = {}
        self._user_sessions = Pool(limits.user_sessions, USER_IDLE_SECONDS, "limits.user_sessions")
        self._isolated: dict[str, Pool] = {}
        # For each server, the scope whose state is in the session that lists the tools.
        self._first_users: dict[str, str] = {}
        # What state a server keeps, with the listing that this was read from.
        self._kept_states: dict[str, tuple[Listing, str | None]] = {}
        self._tasks: TaskGroup | None = None
        self.update(configs)
        # Requests wait only for these servers, so one that a reload adds delays no request.
        self._first = list(self._shared.values())
        self._has_waited = False

    async def __aenter__(self) -> Self:
        self._tasks = await anyio.create_task_group().__aenter__()
        self._patience_ends = anyio.current_time() + START_PATIENCE_SECONDS
        self._tasks.start_soon(self._connect, self._tasks)
        return self

    async def _connect(self, tasks: TaskGroup) -> None:
        if self._may_connect:
            await self._may_connect.wait()
        for supervisor in self._first:
            tasks.start_soon(supervisor.run)
            # Starting a process blocks the event loop, so let it serve between one and the next.
            await anyio.lowlevel.checkpoint()

    async def __aexit__(self, *_: object) -> None:
        assert self._tasks
        tasks, self._tasks = self._tasks, None
        tasks.cancel_scope.cancel()
        # The group is not told of the body's error, which it would wrap in an `ExceptionGroup`.
        await tasks.__aexit__(None, None, None)

    def check(self, configs: Mapping[str, Server]) -> None:
        for name, server in configs.items():
            if server.per_user and not server.url:
                raise ConfigError(f"Server {name!r} is per_user, which needs a url to send the token to.")
            if name in self._functions:
                raise ConfigError(f"{name!r} is already the name of a server of Python functions.")

    def update(self, configs: Mapping[str, Server], limits: Limits | None = None) -> None:
        """Add, remove and restart servers, all at once. Calls under way end on their old connection."""
        self.check(configs)
        limits = limits or self._limits
        same_limits = all(getattr(limits, name) == getattr(self._limits, name) for name in CONNECTION_LIMITS)
        changed = {
            name
            for name in self._configs | dict(configs)
            if not same_limits or self._configs.get(name) != configs.get(name)
        }
        self._configs, self._limits = dict(configs), limits
        self._user_sessions.size = limits.user_sessions
        self._user_sessions.retire(lambda key: key.server in changed or not same_limits)
        for name in sorted(changed):
            self._renew_sessions(name)
            self._renew_shared(name, may_adapt=same_limits)
        self._shared = {name: self._shared[name] for name in configs if name in self._shared}

    def _renew_sessions(self, name: str) -> None:
        server = self._configs.get(name)
        self._slots.pop(name, None)
        if pool := self._isolated.pop(name, None):
            pool.retire(lambda key: True)
        if server and server.per_user:
            self._slots[name] = anyio.Semaphore(server.max_concurrent_calls, fast_acquire=True)
        # A per-user server has a session for each user already.
        if server and (server.isolate == "conversation" if server.per_user else server.isolate != "none"):
            setting = f"max_sessions of server {name!r}"
            self._isolated[name] = Pool(server.max_sessions, server.idle_timeout, setting, pool)

    def _renew_shared(self, name: str, *, may_adapt: bool) -> None:
        server, old = self._configs.get(name), self._shared.get(name)
        if server and old and may_adapt and old.adapt(server):
            return
        if old:
            self._shared.pop(name).retire()
        if not server or server.per_user:
            return
        cache = ListingCache(self._cache_dir, server) if self._cache_dir else None
        new = self._shared[name] = Supervisor(
            name, server, self._limits, scrub=self._scrub, cache=cache, on_token=partial(self._on_token, name)
        )
        if old:
            new.inherit(old)
        if self._tasks:
            self._tasks.start_soon(partial(new.take_over, old) if old else new.run)

    def forget(self, is_erased: Callable[[str], bool]) -> None:
        """End the sessions that hold these scopes' state."""
        for pool in (self._user_sessions, *self._isolated.values()):
            pool.retire(lambda key: is_erased(key.scope))
        for name, user in self._first_users.items():
            if is_erased(user) and name in self._isolated and self._kept_state(name):
                self._renew_shared(name, may_adapt=False)

    async def listed(self) -> None:
        """Wait until every server has a listing, cached or live, has failed once, or is too slow."""
        if not self._has_waited:
            with anyio.CancelScope(deadline=self._patience_ends):
                for supervisor in self._first:
                    await supervisor.listed.wait()
            self._has_waited = True

    async def ready(self) -> None:
        """Wait until every server has connected or failed once."""
        while waiting := next((each for each in self._shared.values() if not each.settled.is_set()), None):
            await waiting.settled.wait()

    @property
    def is_ready(self) -> bool:
        return all(supervisor.settled.is_set() for supervisor in self._first)

    def status(self) -> list[ServerStatus]:
        return [
            self._shared[name].status() if name in self._shared else ServerStatus(name, "per-user")
            for name in self._configs
        ] + [ServerStatus(name, "ready", len(f.offer.wrappers)) for name, f in self._functions.items()]

    def unlisted(self) -> list[str]:
        """The shared servers that have never given their tools."""
        return [name for name, supervisor in self._shared.items() if supervisor.offer is None]

    def add_function(self, fn: Callable[..., Any], *, server: str = "app", read_only: bool = False) -> None:
        """Offer a sync or async function as a tool, with a schema made from its signature."""
        from .functions import Functions

        if server in self._configs:
            raise ConfigError(f"{server!r} is already the name of an MCP server. Give the function another.")
        functions = self._functions.get(server) or Functions(server)
        functions.add(fn, read_only)
        self._functions[server] = functions

    async def listings(self, scope: Scope) -> tuple[Listing, ...]:
        """The current tool lists. Waits only for the first connection of the scope's own sessions."""
        offers = {name: source.offer for name, source in (self._shared | self._functions).items()}
        signed_in = [name for name, token in scope.credentials.items() if token and self._is_per_user(name)]
        if own := dict.fromkeys([*sorted(signed_in), *scope.connectors]):
            with ExitStack() as leases:
                sessions = {}
                for name in own:
                    offers.pop(name, None)
                    try:
                        sessions[name] = leases.enter_context(self._session(scope, name))
                    except ServerError as error:
                        log.warning("server not listed", server=name, error=str(error))
                for name, session in sessions.items():
                    session.retry_if_due()
                    await session.settled.wait()
                    # Tell the caller, since only they can fix this, for example with a new token.
                    if name in scope.connectors and (cause := await session.why_unlisted()):
                        raise RequestError(400, f"mcp_servers: ptc-bridge cannot use {name!r}: {cause}")
                    offers[name] = session.offer
        return tuple([offer.listing for offer in offers.values() if offer])

    async def call(
        self,
        scope: Scope,
        server: str,
        tool: str,
        arguments: Json,
        *,
        elicit: Elicit | None = None,
        progress: OnProgress | None = None,
    ) -> Result:
        """An error that the server reports is a `Result`. With no answer, this raises `ServerError`.

        The gate has checked that the arguments are plain JSON.
        """
        if server in self._functions and server not in scope.connectors:
            return await self._functions[server].call(tool, arguments)
        pool = self._isolating(scope, server, is_call=True)
        with self._session(scope, server, pool) as session:
            result = await session.call(tool, arguments, elicit, progress)
            return result.noting(STATE_LOST.format(server)) if pool and pool.take_loss(session) else result

    async def request(self, scope: Scope, server: str, method: str, params: Json | None = None) -> Json:
        """Resources and prompts. A list comes whole, and is empty for a server that has no such things."""
        if method not in METHODS:
            raise ServerError(
                f"{method!r} is not passed on to servers. These are: {', '.join(sorted(METHODS))}."
            )
        if server in self._functions and server not in scope.connectors:
            if method in LISTS:
                return {LISTS[method]: []}
            raise ServerError(f"Server {server!r} has only tools.")
        with self._session(scope, server, self._isolating(scope, server)) as session:
            return await session.request(method, params or {})

    def _is_per_user(self, name: str) -> bool:
        return name in self._configs and self._configs[name].per_user

    def _isolating(self, scope: Scope, name: str, *, is_call: bool = False) -> Pool | None:
        """The pool with this scope's session. None if it uses the session that lists the tools."""
        if name in scope.connectors or not (pool := self._isolated.get(name)):
            return None
        server, state = self._configs[name], self._kept_state(name)
        # A local browser's profile outlasts the bridge, so who came first since it started decides nothing.
        if state == BROWSER and server.command and server.isolate != "conversation":
            if not owns_profile(scope, is_personal=self._is_personal, claims=is_call):
                return pool
            self._first_users[name] = scope.id
            return None
        if server.isolate:
            return pool
        is_first_user = self._first_users.setdefault(name, scope.id) == scope.id
        return pool if not is_first_user and state else None

    def _kept_state(self, name: str) -> str | None:
        """What a server seems to keep between calls. The tools that its settings exclude count too."""
        if not (name in self._shared and (offer := self._shared[name].offer)):
            return None
        if (known := self._kept_states.get(name)) is None or known[0] is not offer.listing:
            state = kept_state([*offer.wrappers, *dict(offer.listing.excluded)])
            known = self._kept_states[name] = offer.listing, state
        return known[1]

    def _session(
        self, scope: Scope, name: str, isolating: Pool | None = None
    ) -> AbstractContextManager[Supervisor]:
        """The scope's session with a server.

        `isolating` is the server's pool of isolated sessions. Without it, this gives the session that lists
        its tools.
        """
        if self._tasks is None:
            raise ServerError(f"Server {name!r}: the bridge is not running")
        credential, slots, secrets, identity = None, self._slots.get(name), [], ""
        if server := scope.connectors.get(name):
            if not server.url:
                raise ServerError(f"Server {name!r}: a server that a request brings must have a url")
            slots, identity = None, fingerprint(server)
            secrets = [
                value.removeprefix("Bearer ")
                for header, value in server.headers.items()
                if header.lower() == "authorization" and value
            ]
        elif not (server := self._configs.get(name)):
            raise ServerError(f"There is no server named {name!r}.")
        elif server.per_user:
            if not (credential := scope.credentials.get(name)):
                raise ServerError(f"Server {name!r} is per-user, and this request has no credential for it.")
            secrets, identity = [credential], digest(credential)
        elif not isolating:
            return nullcontext(self._shared[name])
        elif self._kept_state(name) == BROWSER:
            # A session that began before the tools were known has no temporary profile, and is not reused.
            identity = BROWSER

        def scrub(text: str) -> str:
            for secret in secrets:
                text = text.replace(secret, REDACTED)
            return self._scrub(text)

        def create() -> Supervisor:
            # Only an isolated session of a shared server may use the operator's sign-in.
            shared = self._shared.get(name) if isolating else None
            session = Supervisor(
                name,
                server,
                self._limits,
                scrub=scrub,
                slots=shared.slots if shared else slots,
                credential=credential,
                shared=False,
                user=scope.user,
                on_token=partial(self._on_token, name) if shared else None,
                temporary_profile=identity == BROWSER and needs_temporary_profile(server),
            )
            if shared:
                session.inherit(shared)
            return session

        conversation = scope.conversation if isolating and server.isolate == "conversation" else ""
        key = SessionKey(name, scope.id, conversation, identity)
        return (isolating or self._user_sessions).lease(key, create, self._tasks)
