"""The `/mcp` endpoint. It imports the `mcp` package, which is large, only at its first request."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup, TaskStatus
from starlette.types import Message, Receive, Scope, Send

from ...errors import RequestError
from ...gate.identity import USER_TOKEN, agent_of
from ...gate.operators import operator_of
from ...jsonio import MOST_ITEMS
from ...runtime import Bridge
from ...scope import Scope as CallerScope
from ..http.proxy import read_body
from .caller import McpCaller
from .sign_in import challenge

if TYPE_CHECKING:
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

OPERATOR_HEADER = "x-bridge-operator-token"


class McpEndpoint:
    _tasks: TaskGroup

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._manager: StreamableHTTPSessionManager | None = None
        self._starting = anyio.Lock(fast_acquire=True)
        self._streams: set[anyio.CancelScope] = set()
        self._is_closing = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with anyio.create_task_group() as self._tasks:
            yield
            self._tasks.cancel_scope.cancel()

    def end_streams(self) -> None:
        """A client's stream of notifications never ends by itself, and would hold up a shutdown."""
        self._is_closing = True
        for stream in self._streams:
            stream.cancel()

    async def serve(self, headers: Mapping[str, str], scope: Scope, receive: Receive, send: Send) -> None:
        owner_scope, approver = await self._identify(headers), self._approver(headers)
        caller = McpCaller(owner_scope, approver is not None, approver)
        if "transfer-encoding" in headers or int(headers.get("content-length") or 0) > MOST_ITEMS:
            # Check the body's size and item count first: the SDK would parse any number of items.
            body = await read_body(receive, headers, self._bridge.config.limits.request_bytes)
            receive = _starting_with(body, receive)
        async with self._starting:
            self._manager = self._manager or await self._tasks.start(self._run_manager)
        from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
        from mcp.server.auth.provider import AccessToken

        # The SDK lets a session be used only by the user that opened it.
        owner = AuthenticatedUser(AccessToken(token="", client_id=caller.scope.id, scopes=[]))
        scope = {**scope, "user": owner, "auth": caller}
        if scope["method"] == "GET":
            await self._stream(self._manager, scope, receive, send)
        else:
            await self._manager.handle_request(scope, receive, send)

    async def _identify(self, headers: Mapping[str, str]) -> CallerScope:
        """With an issuer, a bearer token that is no agent's is the user's. A 401 says where to sign in."""
        config = self._bridge.config
        if config.oidc is None:
            return (await self._bridge.identify(headers)).scope
        bearer = headers.get("authorization", "")
        if bearer and agent_of(config, {"authorization": bearer}) is None:
            headers = {USER_TOKEN: bearer} | {k: v for k, v in headers.items() if k != "authorization"}
        try:
            if not headers.get(USER_TOKEN) and agent_of(config, headers) is None:
                raise RequestError(401, "Sign in, or send an agent's token.")
            return (await self._bridge.identify(headers, needs_agent=False)).scope
        except RequestError as error:
            if error.status == 401:
                error.headers |= challenge(headers)
            raise

    def _approver(self, headers: Mapping[str, str]) -> str | None:
        if not (token := headers.get(OPERATOR_HEADER)):
            return None
        name, roles = operator_of(self._bridge.config, token) or (None, ())
        if "approve" not in roles:
            raise RequestError(401, f"{OPERATOR_HEADER} is not the token of an operator who may approve.")
        return name

    async def _run_manager(self, task_status: TaskStatus[Any]) -> None:
        await anyio.to_thread.run_sync(import_module, "mcp")
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

        from .server import McpServer

        front = McpServer(self._bridge, self._tasks, lambda request: request.request.auth)  # type: ignore[union-attr]
        limit = self._bridge.config.limits.request_bytes
        manager = StreamableHTTPSessionManager(front, max_request_body_size=limit)
        async with manager.run():
            task_status.started(manager)
            await anyio.sleep_forever()

    async def _stream(
        self, manager: "StreamableHTTPSessionManager", scope: Scope, receive: Receive, send: Send
    ) -> None:
        is_open = False

        async def watch(message: Message) -> None:
            nonlocal is_open
            is_open = message.get("more_body", message["type"] == "http.response.start")
            await send(message)

        if self._is_closing:
            raise RequestError(503, "The bridge is shutting down.")
        with anyio.CancelScope() as stream:
            self._streams.add(stream)
            try:
                await manager.handle_request(scope, receive, watch)
            finally:
                self._streams.remove(stream)
        if is_open:
            await send({"type": "http.response.body", "body": b""})


def _starting_with(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again
