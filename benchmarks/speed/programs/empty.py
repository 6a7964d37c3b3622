"""The floor for a server on the MCP SDK: its one tool does nothing."""

import sys

import mcp_types as types
import uvicorn
from mcp.server.lowlevel import Server


async def list_tools(request, params):
    return {
        "tools": [{"name": "nothing", "inputSchema": {"type": "object"}}],
        "resultType": "complete",
        "ttlMs": 0,
        "cacheScope": "private",
    }


async def call_tool(request, params):
    return {"content": [{"type": "text", "text": "done"}], "resultType": "complete"}


if __name__ == "__main__":
    server = Server("empty", get_tool_input_schema=lambda name: None)
    server.middleware.clear()
    server.add_request_handler("tools/list", types.PaginatedRequestParams, list_tools)
    server.add_request_handler("tools/call", types.CallToolRequestParams, call_tool)
    uvicorn.run(server.streamable_http_app(json_response=True), port=int(sys.argv[1]), log_level="warning")
