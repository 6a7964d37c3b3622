"""One connection to a server, from its handshake to its end. It is never reopened."""

import logging
import math
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib.metadata import version
from itertools import count
from typing import Any

import anyio
import httpx2
import mcp_types as types
import structlog
from mcp.client.oauth import OAuthError
from mcp.client.session import ClientRequestContext, IncomingMessage
from mcp.client.subscriptions import listen
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from ..config.models import Limits, Server
from ..jsonio import Json, dumps
from . import elicitation, error_messages, http
from .sdk_private import McpClientSession, TransportStreams, negotiate_auto
from .send_state import (
    LISTS,
    Elicit,
    Failure,
    JsonRpcError,
    NotSentError,
    OnProgress,
    Progress,
    SendState,
    current_send,
)
from .stdio import StdioProcess
from .tools import repair

log = structlog.get_logger()

# With no handler, Python prints the SDK's records, which quote servers and are not scrubbed.
for _name in ("client", "mcp.client", "mcp.shared"):
    logging.getLogger(_name).addHandler(logging.NullHandler())

CLIENT = types.Implementation(name="ptc-bridge", version=version("ptc-bridge"))
MAX_PAGES = 1000
# All of a list's pages may be as large as this many messages.
LIST_MESSAGES = 4
MAX_INPUT_ROUNDS = 10
RELISTEN_SECONDS = 5
ERROR_DATA_CHARS = 8000


class Connection:
    def __init__(
        self,
        name: str,
        server: Server,
        limits: Limits,
        *,
        auth: httpx2.Auth | None = None,
        legacy: bool = False,
        scrub: Callable[[str], str] = str,
        temporary_profile: bool = False,
    ) -> None:
        self._name, self._server, self._limits = name, server, limits
        self._auth, self._scrub, self._temporary_profile = auth, scrub, temporary_profile
        self._child: StdioProcess | None = None
        self._stream_error = ""
        self._in_flight: dict[SendState, str] = {}
        # Callbacks by progress token. Our tokens are strings, so they cannot collide with the SDK's numbers.
        self._on_progress: dict[str | int, OnProgress] = {}
        self._progress_tokens = (f"p{number}" for number in count())
        self._drained = anyio.Event()
        # Until this time, elicitation requests are declined: one may belong to a call that was abandoned.
        self._unsure_until = 0.0
        self._session: McpClientSession
        self.legacy = legacy or server.protocol == "legacy"
        self.tools: list[Json] = []
        self.tools_changed = anyio.Event()
        # Once this is set, the connection takes no new requests.
        self.ended = anyio.Event()

    @property
    def instructions(self) -> str | None:
        return self._session.instructions

    def exit_details(self) -> str:
        if self._child:
            return self._child.exit_details(self._scrub)
        return self._stream_error and f": {self._scrub(self._stream_error)}"

    def _on_stream_end(self, error: str) -> None:
        self._stream_error = error
        self.ended.set()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Connect and list the tools, or raise `Failure`. One task must both enter and leave."""
        timeout = self._server.connect_timeout
        try:
            with anyio.move_on_after(timeout) as deadline:
                async with await self._connect():
                    deadline.deadline = math.inf
                    yield
                    return
        except ExceptionGroup as group:  # The SDK's task groups wrap whatever passes through them.
            raise error_messages.first_of(group) from None
        raise Failure(f"it did not connect and list its tools within {timeout:g} s{self.exit_details()}")

    async def _connect(self) -> AsyncExitStack:
        sse = self._server.transport == "sse"
        first_reason = None
        while True:
            self.ended = anyio.Event()
            opening = SendState()
            current_send.set(opening)
            negotiated = False
            try:
                async with AsyncExitStack() as stack:
                    await self._handshake(stack, sse)
                    negotiated = True
                    self.legacy = not self._session.is_stateless
                    await self.list_tools()
                    return stack.pop_all()
            except Exception as group:
                error = error_messages.first_of(group)
                # Free the frames: they hold the whole tool list in a reference cycle.
                traceback.clear_frames(error.__traceback__)
            finally:
                current_send.set(None)
            if negotiated:
                raise Failure(f"listing its tools failed: {self._explain(error, SendState())}")
            if self._child and not self.legacy and isinstance(error, ConnectionClosedError):
                self.legacy = True  # Some old servers exit on anything that comes before `initialize`.
            elif not sse and self._server.transport == "auto" and error_messages.suggests_sse(error, opening):
                sse, first_reason = True, self._explain(error, opening)
            else:
                reason = self._explain(error, SendState() if sse else opening)
                raise Failure(f"{first_reason}; over SSE, {reason}" if first_reason else reason)

    async def _handshake(self, stack: AsyncExitStack, sse: bool) -> None:
        session = McpClientSession(
            *await self._open_transport(stack, sse),
            client_info=CLIENT,
            message_handler=self._on_message,
            list_roots_callback=self._on_list_roots if self._server.roots else None,
            elicitation_callback=self._on_elicitation,
            elicitation_capabilities=types.ElicitationCapability(form=types.FormElicitationCapability()),
        )
        self._session = await stack.enter_async_context(session)
        await (session.initialize() if self.legacy or sse else negotiate_auto(session))

    async def _open_transport(self, stack: AsyncExitStack, sse: bool) -> TransportStreams:
        server, limit = self._server, self._limits.result_bytes
        if not server.url:
            self._child = StdioProcess(server, limit, self.ended.set)
            await stack.enter_async_context(self._child.running(temporary_profile=self._temporary_profile))
            return self._child, self._child
        client = await stack.enter_async_context(http.open_client(server, self._auth, limit))
        if sse:
            return await stack.enter_async_context(
                http.legacy_sse(client, server.url, limit, self._on_stream_end)
            )
        return await stack.enter_async_context(http.streamable(client, server.url, limit, self.ended.set))

    async def drain(self) -> None:
        """Wait for the requests that were under way when the connection ended. Each has its deadline."""
        if self._in_flight:
            await self._drained.wait()

    async def request(self, method: str, params: Json, state: SendState) -> Json:
        """The result, with all its pages if it is a list. Raises `Failure`."""
        self._in_flight[state] = method
        token = current_send.set(state)
        progress_token = next(self._progress_tokens)
        if state.on_progress:
            self._on_progress[progress_token] = state.on_progress
            params = params | {"_meta": {"progressToken": progress_token}}
        try:
            if key := LISTS.get(method):
                return {key: await self._all_pages(method, params, state)}
            return await self._complete(method, params, state)
        except BaseException as error:
            if state.may_have_run and method not in LISTS and not isinstance(error, JsonRpcError):
                self._unsure_until = anyio.current_time() + self._server.timeout
            raise
        finally:
            current_send.reset(token)
            del self._in_flight[state]
            self._on_progress.pop(progress_token, None)
            # Timers keep a copy of this context, and with it the whole turn, long after they are cancelled.
            state.on_progress = None
            if self.ended.is_set() and not self._in_flight:
                self._drained.set()

    async def ping(self) -> str | None:
        """Return why the server cannot be reached, or None. A server that refuses the ping is reachable."""
        state, timeout = SendState(), self._server.connect_timeout
        token = current_send.set(state)
        try:
            with anyio.fail_after(timeout):
                await self._send("server/discover" if self._session.is_stateless else "ping", {}, state)
        except Failure as error:
            is_there = isinstance(error, JsonRpcError) or state.status in (400, 405, 429)
            return None if is_there else str(error)
        except TimeoutError:
            return f"it did not answer a ping within {timeout:g} s"
        finally:
            current_send.reset(token)
        return None

    async def _complete(self, method: str, params: Json, state: SendState) -> Json:
        extra: Json = {}
        for round_ in range(MAX_INPUT_ROUNDS):
            reply = await self._send(method, params | extra, state, relist=not state.begun)
            if reply.get("resultType") != "input_required":
                return reply
            state.begun = True
            extra = {} if reply.get("requestState") is None else {"requestState": reply["requestState"]}
            if asked := reply.get("inputRequests"):
                extra["inputResponses"] = await elicitation.answer_all(
                    state.elicit, asked, self._server.roots
                )
            else:
                await anyio.sleep(0.05 * (round_ + 1))
        raise Failure(f"it asked for input more than {MAX_INPUT_ROUNDS} times")

    async def _send(self, method: str, params: Json, state: SendState, *, relist: bool = False) -> Json:
        if self.ended.is_set():
            raise (Failure if state.begun else NotSentError)("the connection closed")
        state.mark_sent()
        try:
            return await self._session.send(method, params, self._child.request if self._child else None)
        except (MCPError, OAuthError, httpx2.HTTPError) as error:
            failure = self._classify(error, state)
            # A header mismatch means that the tool's schema has changed and nothing ran. List again, and
            # retry.
            mismatch = isinstance(error, MCPError) and error.code == types.HEADER_MISMATCH
            if not (mismatch and relist and method == "tools/call" and self._session.is_stateless):
                raise failure from None
        state.sent = False
        await self.list_tools()
        self.tools_changed.set()
        return await self._send(method, params, state)

    def _classify(self, error: Exception, state: SendState) -> Failure:
        # These errors mean that the request was not sent, unless the server had already accepted it: a stream
        # that broke and could not be resumed raises the same ones.
        if isinstance(error_messages.cause_of(error), error_messages.BEFORE_SENDING) and not state.accepted:
            state.sent = False
        if state.session_lost or state.status == 401:
            self.ended.set()  # The next connection has a new session, and any sign-in made since.
        elif error_messages.is_server_error(error, state):
            # Its data may hold the cause, or the address at which the user must sign in.
            data = error.data if isinstance(error, MCPError) else None
            details = self._scrub(dumps(data).decode()) if data else ""
            cut = " [cut]" * (len(details) > ERROR_DATA_CHARS)
            return JsonRpcError(f"{self._scrub(str(error))}\n{details[:ERROR_DATA_CHARS]}{cut}".rstrip())
        is_stale = self.ended.is_set() and not state.may_have_run and state.status != 401
        return (NotSentError if is_stale else Failure)(self._explain(error, state))

    def _explain(self, error: BaseException, state: SendState) -> str:
        reason = self._scrub(error_messages.explain(error, state, self._name, self._server))
        return reason + self.exit_details() if isinstance(error, ConnectionClosedError) else reason

    async def _all_pages(self, method: str, params: Json, state: SendState) -> list[Any]:
        capability = method.partition("/")[0]
        declared = getattr(self._session.server_capabilities, capability) is not None
        # Some servers have tools and forget to say so.
        if not declared and capability != "tools":
            return []
        items: list[Any] = []
        pages: set[bytes] = set()
        cursors: set[bytes] = set()
        size, limit = 0, LIST_MESSAGES * self._limits.result_bytes
        params = {key: value for key, value in params.items() if key != "cursor"}
        for _ in range(MAX_PAGES):
            try:
                reply = await self._send(method, params, state)
            except JsonRpcError:
                # Many servers with resources have no handler for templates.
                if not cursors and (not declared or "templates" in method):
                    return []
                raise
            page = reply.get(LISTS[method]) or []
            if not isinstance(page, list):
                raise Failure(f"its answer to {method} is not a list")
            if (encoded := dumps(page)) not in pages:
                pages.add(encoded)
                items += page
            if len(items) > self._limits.catalog_tools:
                raise Failure(f"it lists more than {self._limits.catalog_tools} items (limits.catalog_tools)")
            cursor = reply.get("nextCursor")
            if (size := size + len(encoded) + len(dumps(cursor))) > limit:
                raise Failure(
                    f"its list is larger than {limit} bytes ({LIST_MESSAGES} times limits.result_bytes)"
                )
            if cursor is None or dumps(cursor) in cursors:
                return items
            cursors.add(dumps(cursor))
            params = params | {"cursor": cursor}
        log.warning("list cut short", server=self._name, method=method, pages=MAX_PAGES)
        return items

    async def list_tools(self) -> None:
        tools = []
        for tool in (await self.request("tools/list", {}, SendState()))["tools"]:
            try:
                tool = repair(tool, self._limits.nesting)
                if fault := self._session.header_fault(tool):
                    raise ValueError(fault)
                tools.append(tool)
            except ValueError as error:
                name = self._scrub(str(tool.get("name")))[:200] if isinstance(tool, dict) else None
                log.warning("tool dropped", server=self._name, tool=name, reason=self._scrub(str(error)))
        self._session.mirror_headers(tools)
        self.tools = tools

    async def listen(self) -> None:
        """Subscribe to tool changes. A stateless server sends them only on this stream."""
        capabilities = self._session.server_capabilities
        if not (self._session.is_stateless and capabilities and capabilities.tools):
            return
        while capabilities.tools.list_changed:
            with suppress(MCPError, OAuthError, RuntimeError):
                async with listen(self._session, tools_list_changed=True) as changes:
                    self.tools_changed.set()
                    async for _ in changes:
                        self.tools_changed.set()
            await anyio.sleep(RELISTEN_SECONDS)

    async def _on_message(self, message: IncomingMessage) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.tools_changed.set()
        elif isinstance(message, types.ProgressNotification):
            report = message.params
            if on_progress := self._on_progress.get(report.progress_token):
                on_progress(Progress(report.progress, report.total, report.message))

    async def _on_list_roots(self, context: ClientRequestContext) -> types.ListRootsResult:
        return types.ListRootsResult.model_validate(elicitation.list_roots(self._server.roots))

    async def _on_elicitation(
        self, context: ClientRequestContext, params: types.ElicitRequestParams
    ) -> types.ElicitResult:
        question = params.model_dump(by_alias=True, mode="json", exclude_none=True)
        return types.ElicitResult.model_validate(await elicitation.ask(self._whom_to_ask(), question))

    def _whom_to_ask(self) -> Elicit | None:
        """The caller whose call raised this question, or None unless that is certain."""
        if (state := current_send.get()) in self._in_flight:
            return state.elicit if state else None  # The question came in that call's own HTTP response.
        callers = [state.elicit for state, method in self._in_flight.items() if method not in LISTS]
        is_sure = anyio.current_time() >= self._unsure_until and all(c == callers[0] for c in callers)
        return callers[0] if callers and is_sure else None
