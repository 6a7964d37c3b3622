"""Remote servers: Streamable HTTP, and the older SSE transport."""

import re
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache

import anyio
import httpx2
from mcp.client.oauth import Challenge, OAuthError
from mcp.client.streamable_http import MCP_SESSION_ID, StreamWriter
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCError, JSONRPCRequest, JSONRPCResponse, RequestId

from ..config.models import Server
from . import jsonrpc
from .sdk_private import (
    COURTESY_SECONDS,
    MESSAGE_KIND_EXTENSION,
    SERVER_URL_EXTENSION,
    HttpTransport,
    TransportStreams,
    cancelled_id,
    create_context_streams,
    message_kind,
    request_within_origin,
    sse_within_origin,
)
from .send_state import Failure, SendState, current_send

# Some servers report a lost session as 400, not 404. A 400 about anything else is a JSON-RPC error.
ABOUT_SESSION = re.compile(rb"session|not initialized", re.IGNORECASE)


class TooLarge(httpx2.RequestError):
    pass


@cache
def _tls() -> ssl.SSLContext:
    """Loading the trusted roots is most of the cost of a new client, and there is a client per user."""
    return httpx2.create_ssl_context()


def open_client(server: Server, auth: httpx2.Auth | None, limit: int) -> httpx2.AsyncClient:
    async def before(request: httpx2.Request) -> None:
        if request.method == "GET":  # An event stream may be silent for as long as it likes.
            request.extensions["timeout"] = request.extensions["timeout"] | {"read": None}
        elif state := _send_state_of(request):  # After a 401, it is sent again with a fresh token.
            state.mark_sent()

    async def after(response: httpx2.Response) -> None:
        is_json = response.headers.get("content-type", "").lower().startswith("application/json")
        if is_json or not response.is_success:
            await _read_capped(response, limit)
        _record(response)

    return httpx2.AsyncClient(
        headers=server.headers,
        auth=auth,
        verify=_tls(),
        timeout=httpx2.Timeout(server.connect_timeout, read=server.timeout + server.connect_timeout),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=server.max_concurrent_calls),
        event_hooks={"request": [before], "response": [after]},
    )


async def _read_capped(response: httpx2.Response, limit: int) -> None:
    """Read the body, as `aread` does, but stop once its decompressed size passes the limit."""
    source = httpx2.Response(200, headers=response.headers, stream=response.stream, request=response.request)
    body = bytearray()
    async for chunk in source.aiter_bytes():
        body += chunk
        if len(body) > limit:
            raise TooLarge(jsonrpc.too_large(limit))
    response.headers.pop("content-encoding", None)
    response.stream = httpx2.ByteStream(bytes(body))
    await response.aread()


def _send_state_of(request: httpx2.Request) -> SendState | None:
    return current_send.get() if request.extensions.get(MESSAGE_KIND_EXTENSION) == "request" else None


def _record(response: httpx2.Response) -> None:
    """Record the response's status and headers, since the SDK reports every HTTP error in the same words."""
    request = response.request
    if not (state := _send_state_of(request)):
        return
    state.accepted = response.is_success
    status = response.status_code
    state.status = None if response.is_success else status
    state.retry_after = response.headers.get("retry-after")
    challenge = Challenge.from_response(response, str(request.url)) if status == 403 else None
    state.missing_scopes = challenge.scopes if challenge else ()
    # Only a 4xx proves that the request did not run. A 5xx may come from a gateway, after the server ran it.
    state.sent = not response.is_client_error or status in (408, 499)
    in_session = MCP_SESSION_ID in request.headers or request.extensions.get("legacy_sse", False)
    state.session_lost = in_session and (
        status == 404
        or (
            status == 400
            and (b'"jsonrpc"' not in response.content or bool(ABOUT_SESSION.search(response.content)))
        )
    )


async def _deliver(data: bytes, inbox: StreamWriter, request_id: RequestId | None) -> bool:
    """Pass a message on, and say whether it was a reply."""
    item: SessionMessage | None
    try:
        item = await jsonrpc.read(jsonrpc.decode, data, len(data))
    except ValueError:
        if request_id is None:
            item = jsonrpc.salvage(data, data, jsonrpc.UNREADABLE)
        else:
            item = jsonrpc.failure(request_id, jsonrpc.UNREADABLE)
    if item is None:
        return False
    message = item.message
    if request_id is not None and isinstance(message, JSONRPCResponse | JSONRPCError):
        message.id = request_id
    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
        await inbox.send(item)
    return isinstance(message, JSONRPCResponse | JSONRPCError)


@asynccontextmanager
async def streamable(
    client: httpx2.AsyncClient, url: str, limit: int, on_end: Callable[[], None]
) -> AsyncIterator[TransportStreams]:
    inbox, incoming = create_context_streams[SessionMessage | Exception](0)
    outgoing, outbox = create_context_streams[SessionMessage](0)
    async with inbox, incoming, outgoing, outbox, anyio.create_task_group() as tasks:
        transport = HttpTransport(url, limit, tasks, _deliver)

        def open_get_stream() -> None:
            tasks.start_soon(transport.handle_get_stream, client, inbox)

        async def write() -> None:
            await transport.post_writer(client, outbox, inbox, outgoing, open_get_stream, tasks)
            on_end()

        tasks.start_soon(write)
        try:
            yield incoming, outgoing
        finally:
            with anyio.move_on_after(COURTESY_SECONDS, shield=True):
                await transport.terminate_session(client)
            tasks.cancel_scope.cancel()


class _Poster(jsonrpc.Stream):
    """Posts in the sender's own task, so that a refused message fails its own call and no other."""

    def __init__(self, client: httpx2.AsyncClient, url: str, endpoint: httpx2.URL) -> None:
        self._client, self._url, self._endpoint = client, url, endpoint

    async def send(self, item: SessionMessage, /) -> None:
        if isinstance(item.message, JSONRPCRequest):
            (await self._post(item)).raise_for_status()
            return
        patience = None if cancelled_id(item) is None else COURTESY_SECONDS
        with anyio.move_on_after(patience), suppress(httpx2.HTTPError, OAuthError):
            await self._post(item)

    async def _post(self, item: SessionMessage) -> httpx2.Response:
        return await request_within_origin(
            self._client,
            "POST",
            self._endpoint,
            content=jsonrpc.encode(item),
            headers={"content-type": "application/json"},
            extensions={
                SERVER_URL_EXTENSION: self._url,
                MESSAGE_KIND_EXTENSION: message_kind(item.message),
                "legacy_sse": True,
            },
        )


@asynccontextmanager
async def legacy_sse(
    client: httpx2.AsyncClient, url: str, limit: int, on_end: Callable[[str], None]
) -> AsyncIterator[TransportStreams]:
    async with sse_within_origin(client, url, max_event_size=limit) as source:
        source.response.raise_for_status()
        events = aiter(source)
        endpoint = await _endpoint(events, source.response.url)
        inbox, incoming = create_context_streams[SessionMessage | Exception](0)

        async def read() -> None:
            async with inbox:
                try:
                    async for event in events:
                        if event.event == "message":
                            await _deliver(event.data.encode(), inbox, None)
                    on_end("")
                except httpx2.HTTPError as error:
                    on_end(str(error))

        async with incoming, anyio.create_task_group() as tasks:
            tasks.start_soon(read)
            yield incoming, _Poster(client, url, endpoint)
            tasks.cancel_scope.cancel()


async def _endpoint(events: AsyncIterator[httpx2.ServerSentEvent], url: httpx2.URL) -> httpx2.URL:
    async for event in events:
        if event.event == "endpoint":
            endpoint = url.join(event.data)
            if (endpoint.scheme, endpoint.netloc) != (url.scheme, url.netloc):
                raise Failure("it named an endpoint on another origin, where its credentials must not go")
            return endpoint
    raise Failure("its event stream ended without naming an endpoint")
