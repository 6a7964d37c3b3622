"""Keeps one server connected, and its listing current."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, Literal

import anyio
import structlog
from anyio.abc import TaskGroup, TaskStatus

from ..config.models import Limits, Server
from ..errors import ServerError
from ..jsonio import Json, canonical
from ..result import Result
from .listing_cache import CachedListing, ListingCache
from .results import to_result
from .send_state import Elicit, Failure, JsonRpcError, NotSentError, OnProgress, Progress, SendState
from .tools import ServerTools, Wrapper, make_offer, repair

if TYPE_CHECKING:
    from .connection import Connection

log = structlog.get_logger()

FIRST_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 60
# Tool lists are also polled, since change notifications get lost and many servers send none.
REFRESH_SECONDS = 300
MIN_REFRESH_SECONDS = 0.25
# A remote server is pinged when its status is read, if it has not answered for this long.
TRUSTED_SECONDS = 5
# How long a program waits for the one that it replaces, which may hold a port or a lock.
HANDOVER_SECONDS = 3

# These change only what is offered of a server, so a reload applies them without a restart.
OFFER_SETTINGS = ("include_tools", "exclude_tools", "ask_tools", "trust_hints")

TEMPORARY_PROFILE = (
    "Server {!r} has a new, temporary browser profile for you, with no saved logins. "
    'The machine\'s own profile is kept to its owner, unless the operator sets isolate = "none".'
)

State = Literal["connecting", "ready", "failed"]


@dataclass(frozen=True, slots=True)
class ServerStatus:
    name: str
    state: State | Literal["per-user"]
    tools: int = 0
    error: str | None = None
    restarts: int = 0


class Supervisor:
    def __init__(
        self,
        name: str,
        server: Server,
        limits: Limits,
        *,
        scrub: Callable[[str], str],
        slots: anyio.Semaphore | None = None,
        cache: ListingCache | None = None,
        credential: str | None = None,
        shared: bool = True,
        user: str | None = None,
        on_token: Callable[[str], None] | None = None,
        temporary_profile: bool = False,
    ) -> None:
        """A session that is not `shared` belongs to one scope, and reconnects only when it is needed.

        With `on_token` it may use the operator's sign-in, and reports the tokens that it gets.
        """
        self._on_token, self._temporary_profile = on_token, temporary_profile
        self._name, self._server, self._limits = name, server, limits
        self._scrub, self._cache, self._credential, self._shared = scrub, cache, credential, shared
        self.slots = slots or anyio.Semaphore(server.max_concurrent_calls, fast_acquire=True)
        self._label = {"server": name} | ({"user": scrub(user)} if user else {})
        self._connection: Connection | None = None
        self._state: State = "connecting"
        self._error: str | None = None
        self._connections = 0
        self._first_note = TEMPORARY_PROFILE.format(name) if temporary_profile else ""
        self._legacy = False
        self._retry_at = 0.0
        self._wanted = anyio.Event()
        self._attempted = anyio.Event()
        self._stopped = anyio.Event()
        self._finished = anyio.Event()
        self._suspected = anyio.Event()
        self._answered_at = 0.0
        self._exchanges = 0
        self._is_retired = False
        self._unfiltered: tuple[list[Json], str | None] | None = None
        self.offer: ServerTools | None = None
        self.listed = anyio.Event()
        self.settled = anyio.Event()
        if cache and (remembered := cache.load()):
            with suppress(ValueError):
                self._publish(
                    [repair(tool, limits.nesting) for tool in remembered.tools], remembered.instructions
                )
                self._legacy = remembered.legacy

    def status(self) -> ServerStatus:
        """The current status.

        Reading it also pings a quiet remote server, so only watched ones are pinged.
        """
        if self._connection and monotonic() - self._answered_at > TRUSTED_SECONDS:
            self._suspected.set()
        tools = len(self.offer.listing.tools) if self.offer else 0
        return ServerStatus(self._name, self._state, tools, self._error, max(self._connections - 1, 0))

    def retire(self) -> None:
        """Stop once the calls that are under way have ended."""
        self._is_retired = True
        if not self._exchanges:
            self._stopped.set()

    def adapt(self, server: Server) -> bool:
        """Take new settings without a restart. False if they need one."""
        if self._server.model_copy(update={name: getattr(server, name) for name in OFFER_SETTINGS}) != server:
            return False
        self._server = server
        if self._unfiltered:
            self._publish(*self._unfiltered)
        return True

    def inherit(self, other: Supervisor) -> None:
        """Start from what another session of this server has learned, until the live listing arrives."""
        if other._unfiltered and not self._unfiltered:
            self._publish(*other._unfiltered)
            self._legacy = other._legacy and other._server == self._server

    async def take_over(self, other: Supervisor) -> None:
        """Run in place of a supervisor that a reload has retired."""
        if self._server.command:
            with anyio.move_on_after(HANDOVER_SECONDS):
                await other._finished.wait()
        await self.run()

    def retry_if_due(self) -> None:
        if self._state != "ready" and anyio.current_time() >= self._retry_at:
            self._wanted.set()

    async def why_unlisted(self) -> str | None:
        """If the server has never listed its tools, try to connect once more, and return the error."""
        try:
            if self.offer is None:
                await self._connected()
        except Failure as error:
            return str(error)
        return None

    async def call(
        self, tool: str, arguments: Json, elicit: Elicit | None, progress: OnProgress | None
    ) -> Result:
        try:
            reply, wrapper = await self._exchange(
                "tools/call", {"name": tool, "arguments": arguments}, elicit, progress
            )
        except JsonRpcError as error:
            return Result.error(str(error))
        note, self._first_note = self._first_note, ""
        return to_result(reply, wrapper).noting(note)

    async def request(self, method: str, params: Json) -> Json:
        try:
            return (await self._exchange(method, params))[0]
        except JsonRpcError as error:
            raise ServerError(f"Server {self._name!r} refused {method}: {error}") from None

    async def _exchange(
        self, method: str, params: Json, elicit: Elicit | None = None, progress: OnProgress | None = None
    ) -> tuple[Json, Wrapper | None]:
        timeout, longest = self._server.timeout, max(self._server.timeout, self._server.max_timeout)
        started = anyio.current_time()
        last_moment = started + longest
        reason = f"it did not answer within {timeout:g} s"

        def on_progress(report: Progress) -> None:
            nonlocal reason
            scope.deadline = min(anyio.current_time() + timeout, last_moment)
            if scope.deadline == last_moment:
                reason = f"it reported progress, but did not finish within {longest:g} s (max_timeout)"
            else:
                reason = f"it did not answer within {timeout:g} s of its last report of progress"
            if progress:
                progress(report)

        state = SendState(elicit, on_progress if method == "tools/call" else None)
        self._exchanges += 1
        try:
            with anyio.CancelScope(deadline=started + timeout) as scope:
                async with self.slots:
                    with suppress(NotSentError):
                        return await self._attempt(method, params, state)
                    return await self._attempt(method, params, state)
            raise TimeoutError
        except JsonRpcError:
            raise
        except Failure as error:
            reason = str(error)
            self._suspected.set()
        except TimeoutError:
            if self._connection:  # A fresh listing shows whether it is slow or has hung.
                self._connection.tools_changed.set()
        finally:
            self._exchanges -= 1
            if self._is_retired:
                self.retire()
        raise ServerError(f"Server {self._name!r}: {reason}", may_have_run=state.may_have_run)

    async def _attempt(self, method: str, params: Json, state: SendState) -> tuple[Json, Wrapper | None]:
        connection = await self._connected()
        wrapper = self._wrapper(params["name"]) if method == "tools/call" else None
        reply = await connection.request(method, params, state)
        self._note_health(connection, None)
        return reply, wrapper

    def _wrapper(self, tool: str) -> Wrapper | None:
        if self.offer is None or tool not in self.offer.wrappers:
            raise Failure(f"it has no tool named {tool!r}")
        return self.offer.wrappers[tool]

    async def _connected(self) -> Connection:
        if self._connection is None or self._connection.ended.is_set():
            if not self._stopped.is_set():
                self._wanted.set()
                await self._attempted.wait()
            if self._stopped.is_set():
                raise Failure("the bridge is shutting down")
            if self._connection is None:
                raise Failure(self._error or "the connection closed")
        return self._connection

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as owners:
                owners.start_soon(self._reconnect, owners)
                await self._stopped.wait()
                owners.cancel_scope.cancel()
        finally:
            self._stopped.set()
            self._connection = None
            self._settle()
            self._finished.set()

    async def _reconnect(self, owners: TaskGroup) -> None:
        backoff = FIRST_BACKOFF_SECONDS
        while True:
            began = anyio.current_time()
            connection = await owners.start(self._own)
            self._wanted = anyio.Event()
            self._settle()
            if connection:
                await connection.ended.wait()
                self._connection, self._state = None, "connecting"
                if anyio.current_time() - began > MAX_BACKOFF_SECONDS:
                    backoff = FIRST_BACKOFF_SECONDS
            self._retry_at = anyio.current_time() + backoff
            # Always wait a little, so that waiting calls cannot restart a broken server in a loop.
            if not connection:
                await anyio.sleep(FIRST_BACKOFF_SECONDS)
            with anyio.CancelScope(deadline=self._retry_at if self._shared else math.inf):
                await self._wanted.wait()
            backoff = min(backoff * 2, MAX_BACKOFF_SECONDS)

    def _settle(self) -> None:
        for event in (self._attempted, self.listed, self.settled):
            event.set()
        self._attempted = anyio.Event()

    async def _own(self, task_status: TaskStatus[Connection | None]) -> None:
        """Enter and leave one connection, as the SDK needs both done in one task."""
        import mcp  # noqa: F401  A thread may be importing it, and to begin with a submodule could deadlock.

        from .connection import Connection
        from .oauth import authenticate

        connection, started = None, False
        try:
            auth = await authenticate(self._server, self._credential, self._on_token)
            connection = Connection(
                self._name,
                self._server,
                self._limits,
                auth=auth,
                legacy=self._legacy,
                scrub=self._scrub,
                temporary_profile=self._temporary_profile,
            )
            async with connection.opened(), anyio.create_task_group() as tasks:
                self._legacy = connection.legacy
                self._update(connection)
                self._connection, self._state, self._error = connection, "ready", None
                self._connections += 1
                self._answered_at = monotonic()
                log.info("server connected", **self._label, tools=self.status().tools)
                task_status.started(connection)
                started = True
                tasks.start_soon(connection.listen)
                tasks.start_soon(self._follow, connection)
                if self._server.url and self._shared:
                    tasks.start_soon(self._check_health, connection)
                await connection.ended.wait()
                await connection.drain()
                tasks.cancel_scope.cancel()
            reason = f"the connection closed{connection.exit_details()}"
        except Exception as error:  # Whatever one server causes, the others go on.
            reason = str(error) if isinstance(error, Failure) else self._scrub(repr(error))
        finally:
            if connection:
                connection.ended.set()
        if reason != self._error:
            log.warning("server lost" if started else "server failed", **self._label, error=reason)
        if self._connection in (None, connection):
            self._error = reason
        if not started:
            # The cached protocol version may be out of date, or the probe may have crashed the server.
            self._legacy = not self._legacy and self._server.command is not None
            self._state = "failed"
            task_status.started(None)

    async def _follow(self, connection: Connection) -> None:
        while True:
            with anyio.move_on_after(REFRESH_SECONDS):
                await connection.tools_changed.wait()
            connection.tools_changed = anyio.Event()
            try:
                with anyio.fail_after(max(self._server.connect_timeout, self._server.timeout)):
                    await connection.list_tools()
                if not connection.ended.is_set():
                    self._update(connection)
            except Failure as error:
                log.warning("tool list not refreshed", **self._label, error=str(error))
                self._suspected.set()
            except TimeoutError:
                log.warning("server hung", **self._label)
                connection.ended.set()
            await anyio.sleep(MIN_REFRESH_SECONDS)

    async def _check_health(self, connection: Connection) -> None:
        """Ping a remote server, whose death closes no connection. Keep its session: it may recover."""
        while True:
            await self._suspected.wait()
            self._suspected = anyio.Event()
            self._note_health(connection, await connection.ping())
            await anyio.sleep(FIRST_BACKOFF_SECONDS)

    def _note_health(self, connection: Connection, fault: str | None) -> None:
        if connection is not self._connection or connection.ended.is_set():
            return
        if fault and not self._error:
            log.warning("server failed", **self._label, error=fault)
        elif self._error and not fault:
            log.info("server connected", **self._label)
        self._state, self._error = "failed" if fault else "ready", fault
        self._answered_at = monotonic()

    def _update(self, connection: Connection) -> None:
        self._publish(connection.tools, connection.instructions)
        if self._cache:
            self._cache.save(CachedListing(connection.tools, connection.instructions, connection.legacy))

    def _publish(self, tools: list[Json], instructions: str | None) -> None:
        """Make these the server's tools. An unchanged listing keeps its identity, which callers cache on."""
        self._unfiltered = tools, instructions
        offer = make_offer(self._name, self._server, tools, instructions)
        self.listed.set()
        if self.offer and canonical(offer.listing) == canonical(self.offer.listing):
            offer = ServerTools(self.offer.listing, offer.wrappers)
        self.offer = offer
