"""All the servers of one bridge, as each scope sees them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import anyio
import structlog

from ..config.models import Limits, Server
from ..errors import ConfigError, RequestError, ServerError
from ..jsonio import Json, digest
from ..listing import Listing
from ..result import Result
from ..scope import Scope
from .cache import ListingCache, fingerprint
from .delivery import LISTS, Elicit
from .pool import Pool
from .supervisor import ServerStatus, Supervisor

if TYPE_CHECKING:
    from .functions import Functions

log = structlog.get_logger()

# After this, requests go on with the servers that are there. A slower one joins when it has connected.
START_PATIENCE_SECONDS = 15

# `tools/call` is not here: it has only one way in.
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
        may_connect: anyio.Event | None = None,
    ) -> None:
        self._may_connect = may_connect
        self._configs, self._limits, self._scrub = dict(configs), limits, scrub
        self._functions: dict[str, Functions] = {}
        self._shared: dict[str, Supervisor] = {}
        # One bound for each per-user server, over the sessions of all its users.
        self._user_slots: dict[str, anyio.Semaphore] = {}
        for name, server in configs.items():
            if not server.per_user:
                cache = ListingCache(cache_dir, server) if cache_dir else None
                self._shared[name] = Supervisor(name, server, limits, scrub=scrub, cache=cache)
            elif server.url:
                self._user_slots[name] = anyio.Semaphore(server.max_concurrent_calls, fast_acquire=True)
            else:
                raise ConfigError(f"Server {name!r} is per_user, which needs a url to send the token to.")
        self._pool: Pool | None = None

    async def __aenter__(self) -> Self:
        self._tasks = await anyio.create_task_group().__aenter__()
        self._patience_ends = anyio.current_time() + START_PATIENCE_SECONDS
        self._pool = Pool(self._limits.user_sessions, self._tasks)
        self._tasks.start_soon(self._pool.expire)
        self._tasks.start_soon(self._connect)
        return self

    async def _connect(self) -> None:
        if self._may_connect:
            await self._may_connect.wait()
        for supervisor in self._shared.values():
            self._tasks.start_soon(supervisor.run)
            # Starting a process blocks the event loop, so let it serve between one and the next.
            await anyio.lowlevel.checkpoint()

    async def __aexit__(self, *_: object) -> None:
        self._pool = None
        self._tasks.cancel_scope.cancel()
        # The group is not told of the body's error, which it would wrap in an `ExceptionGroup`.
        await self._tasks.__aexit__(None, None, None)

    async def listed(self) -> None:
        """Wait until every server has a listing, cached or live, has failed once, or is too slow."""
        for supervisor in self._shared.values():
            if not supervisor.listed.is_set():
                with anyio.CancelScope(deadline=self._patience_ends):
                    await supervisor.listed.wait()

    async def ready(self) -> None:
        """Wait until every server has connected or failed once."""
        for supervisor in self._shared.values():
            await supervisor.settled.wait()

    @property
    def is_ready(self) -> bool:
        return all(supervisor.settled.is_set() for supervisor in self._shared.values())

    def status(self) -> list[ServerStatus]:
        return [
            self._shared[name].status() if name in self._shared else ServerStatus(name, "per-user")
            for name in self._configs
        ] + [ServerStatus(name, "ready", len(f.offer.wrappers)) for name, f in self._functions.items()]

    def add_function(self, fn: Callable[..., Any], *, server: str = "app", read_only: bool = False) -> None:
        """Offer a sync or async function as a tool, with a schema made from its signature."""
        from .functions import Functions

        if server in self._configs:
            raise ConfigError(f"{server!r} is already the name of an MCP server. Give the function another.")
        functions = self._functions.get(server) or Functions(server)
        functions.add(fn, read_only)
        self._functions[server] = functions

    async def listings(self, scope: Scope) -> tuple[Listing, ...]:
        """What is known now. It waits only for the first connection of the scope's own sessions."""
        offers = {name: source.offer for name, source in (self._shared | self._functions).items()}
        if own := dict.fromkeys(
            [*(n for n in self._user_slots if scope.credentials.get(n)), *scope.connectors]
        ):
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
                    # Only the caller can mend this, as by a new token, so it must hear of it.
                    if name in scope.connectors and (cause := await session.why_unlisted()):
                        raise RequestError(400, f"mcp_servers: ptc-bridge cannot use {name!r}: {cause}")
                    offers[name] = session.offer
        return tuple(offer.listing for offer in offers.values() if offer)

    async def call(
        self, scope: Scope, server: str, tool: str, arguments: Json, *, elicit: Elicit | None = None
    ) -> Result:
        """An error that the server reports is a `Result`. With no answer, this raises `ServerError`.

        The gate has checked that the arguments are plain JSON.
        """
        if server in self._functions and server not in scope.connectors:
            return await self._functions[server].call(tool, arguments)
        with self._session(scope, server) as session:
            return await session.call(tool, arguments, elicit)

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
        with self._session(scope, server) as session:
            return await session.request(method, params or {})

    def _session(self, scope: Scope, name: str) -> AbstractContextManager[Supervisor]:
        if self._pool is None:
            raise ServerError(f"Server {name!r}: the bridge is not running")
        if server := scope.connectors.get(name):
            if not server.url:
                raise ServerError(f"Server {name!r}: a server that a request brings must have a url")
            credential, slots, identity = None, None, fingerprint(server)
            secrets = [
                value.removeprefix("Bearer ")
                for header, value in server.headers.items()
                if header.lower() == "authorization" and value
            ]
        elif name in self._shared:
            return nullcontext(self._shared[name])
        elif name not in self._user_slots:
            raise ServerError(f"There is no server named {name!r}.")
        elif credential := scope.credentials.get(name):
            server, slots, identity = self._configs[name], self._user_slots[name], digest(credential)
            secrets = [credential]
        else:
            raise ServerError(f"Server {name!r} is per-user, and this request has no credential for it.")

        def scrub(text: str) -> str:
            for secret in secrets:
                text = text.replace(secret, "[redacted]")
            return self._scrub(text)

        return self._pool.lease(
            (scope.id, name, identity),
            lambda: Supervisor(
                name,
                server,
                self._limits,
                scrub=scrub,
                slots=slots,
                credential=credential,
                shared=False,
                user=scope.user,
            ),
        )
