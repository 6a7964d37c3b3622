"""Every private name of the MCP SDK that the bridge uses, where the SDK has no public one.

pyproject.toml holds the SDK to one minor version for their sake. Before raising that bound, run
tests/servers/test_sdk_private.py, which names whatever has gone or changed.
"""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

import anyio
import httpx2
from anyio.abc import TaskGroup
from mcp.client._message_kind import MESSAGE_KIND_EXTENSION, message_kind
from mcp.client._probe import negotiate_auto
from mcp.client._transport import TransportStreams
from mcp.client.oauth import OAuthError
from mcp.client.session import ClientSession
from mcp.client.streamable_http import RequestContext, StreamableHTTPTransport, StreamWriter
from mcp.shared._context_streams import create_context_streams
from mcp.shared._error_metadata import ErrorMetadata
from mcp.shared._httpx_utils import SERVER_URL_EXTENSION, request_within_origin, sse_within_origin
from mcp.shared._otel import SendSpan
from mcp.shared.dispatcher import CallOptions
from mcp.shared.inbound import find_invalid_x_mcp_header, x_mcp_header_map
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCNotification, RequestId
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from opentelemetry.trace import INVALID_SPAN

from ..jsonio import Json

__all__ = [
    "MESSAGE_KIND_EXTENSION",
    "SERVER_URL_EXTENSION",
    "ErrorMetadata",
    "HttpTransport",
    "McpClientSession",
    "TransportStreams",
    "create_context_streams",
    "message_kind",
    "negotiate_auto",
    "request_within_origin",
    "sse_within_origin",
]

SendRequest = Callable[[str, Json], Awaitable[Json]]
# Parses a message and passes it to the session. Returns whether it was a reply.
Deliver = Callable[[bytes, StreamWriter, RequestId | None], Awaitable[bool]]

# The longest wait for a server to accept a cancellation, or the end of a session.
COURTESY_SECONDS = 1


class McpClientSession(ClientSession):
    """Sends plain JSON. The SDK's typed methods parse a result twice, and refuse it for one odd part."""

    @property
    def is_stateless(self) -> bool:
        return self.protocol_version in MODERN_PROTOCOL_VERSIONS

    async def send(self, method: str, params: Json, send_directly: SendRequest | None) -> Json:
        request: Json = {"method": method, "params": params | {"_meta": dict(params.get("_meta") or {})}}
        # Our spans are made from the turn's log. The SDK's own would quote errors before they are scrubbed.
        options: CallOptions = {"_span": SendSpan(INVALID_SPAN)}
        self._stamp(request, options)
        if send_directly:
            if not request["params"]["_meta"]:
                del request["params"]["_meta"]
            return await send_directly(method, request["params"])
        options["headers"] |= self._headers_for_params(request, params, None)
        return await self._dispatcher.send_raw_request(method, request["params"], options)

    def header_fault(self, tool: Json) -> str | None:
        """Why the tool's `x-mcp-header` marks cannot be honoured, if they cannot."""
        return find_invalid_x_mcp_header(tool["inputSchema"]) if self.is_stateless else None

    def mirror_headers(self, tools: Iterable[Json]) -> None:
        """From now on, copy the arguments that these tools mark into HTTP headers."""
        if self.is_stateless:
            self._x_mcp_header_maps = {tool["name"]: x_mcp_header_map(tool["inputSchema"]) for tool in tools}


class HttpTransport(StreamableHTTPTransport):
    """The SDK's transport with our parser, which is lenient and many times faster on large results."""

    def __init__(self, url: str, limit: int, tasks: TaskGroup, deliver: Deliver) -> None:
        super().__init__(url, max_sse_event_size=limit, keep_open_on_network_error=True)
        self._tasks, self._deliver = tasks, deliver

    async def _handle_post_request(self, ctx: RequestContext) -> None:
        if (request_id := cancelled_id(ctx.session_message)) is None:
            await super()._handle_post_request(ctx)
        else:  # The SDK would hold every other message until a server that may have hung takes this one.
            self._tasks.start_soon(self._cancel, ctx, request_id)

    async def _cancel(self, ctx: RequestContext, request_id: RequestId) -> None:
        with anyio.move_on_after(COURTESY_SECONDS), suppress(httpx2.HTTPError, OAuthError):
            await super()._handle_post_request(ctx)
        if post := self._in_flight_posts.get(request_id):
            post.scope.cancel()

    async def _handle_json_response(
        self, response: httpx2.Response, read_stream_writer: StreamWriter, *, request_id: RequestId
    ) -> None:
        await self._deliver(response.content, read_stream_writer, request_id)

    async def _handle_sse_event(
        self,
        sse: httpx2.ServerSentEvent,
        read_stream_writer: StreamWriter,
        original_request_id: RequestId | None = None,
        resumption_callback: Callable[[str], Awaitable[None]] | None = None,
    ) -> bool:
        if sse.event != "message" or not sse.data:
            return False
        return await self._deliver(sse.data.encode(), read_stream_writer, original_request_id)


def cancelled_id(item: SessionMessage) -> RequestId | None:
    """The request that this message takes back, if it is a cancellation."""
    match item.message:
        case JSONRPCNotification(method="notifications/cancelled", params={"requestId": int(request_id)}):
            return request_id
    return None
