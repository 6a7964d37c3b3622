"""An attempt's services as MCP servers on loopback, for the bridge to run."""

import socket
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext

import anyio
import uvicorn
from mcp import types
from mcp.server.lowlevel import Server


@asynccontextmanager
async def serving(world):
    """Gives the bridge's `servers` setting."""
    async with AsyncExitStack() as stack:
        yield {
            name: {"url": await stack.enter_async_context(_listening(_server(world, name, tools)))}
            for name, tools in world.task.services.items()
        }


def _server(world, name, tools):
    async def list_tools(_context, _params):
        return types.ListToolsResult(tools=[types.Tool(**tool) for tool in tools])

    async def call_tool(_context, params):
        text = world.call(params.name, params.arguments or {})
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)])

    return Server(name, on_list_tools=list_tools, on_call_tool=call_tool)


@asynccontextmanager
async def _listening(server):
    app = server.streamable_http_app(stateless_http=True, json_response=True)
    http = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False))
    http.capture_signals = nullcontext  # Ctrl-C is for the whole run.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with anyio.create_task_group() as group:
            group.start_soon(http.serve, [listener])
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            finally:
                http.should_exit = True
