"""The SDK's session, with requests and results as plain JSON."""

from collections.abc import Iterable

from mcp.client.session import ClientSession
from mcp.shared._otel import SendSpan
from mcp.shared.dispatcher import CallOptions
from mcp.shared.inbound import find_invalid_x_mcp_header, x_mcp_header_map
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from opentelemetry.trace import INVALID_SPAN

from ..jsonio import Json
from .stdio import StdioProcess


class McpClientSession(ClientSession):
    """The SDK's typed methods parse a result twice, and refuse all of it for one odd part."""

    @property
    def is_stateless(self) -> bool:
        return self.protocol_version in MODERN_PROTOCOL_VERSIONS

    async def send(self, method: str, params: Json, child: StdioProcess | None) -> Json:
        request: Json = {"method": method, "params": params | {"_meta": dict(params.get("_meta") or {})}}
        # Our spans are made from the turn's log. The SDK's own would quote errors before they are scrubbed.
        options: CallOptions = {"_span": SendSpan(INVALID_SPAN)}
        self._stamp(request, options)
        if child:
            if not request["params"]["_meta"]:
                del request["params"]["_meta"]
            return await child.request(method, request["params"])
        options["headers"] |= self._headers_for_params(request, params, None)
        return await self._dispatcher.send_raw_request(method, request["params"], options)

    def header_fault(self, tool: Json) -> str | None:
        """Why the tool's `x-mcp-header` marks cannot be honoured, if they cannot."""
        return find_invalid_x_mcp_header(tool["inputSchema"]) if self.is_stateless else None

    def mirror_headers(self, tools: Iterable[Json]) -> None:
        """From now on, copy the arguments that these tools mark into HTTP headers."""
        if self.is_stateless:
            self._x_mcp_header_maps = {tool["name"]: x_mcp_header_map(tool["inputSchema"]) for tool in tools}
