"""An SDK server whose tool takes its time. It serves HTTP on the port that is its argument, or else stdio."""

import sys

import anyio
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("slow", log_level="ERROR")


@server.tool()
async def work(steps: int, context: Context, silent: bool = False, what: str = "step") -> str:
    for step in range(steps):
        if not silent:
            await context.report_progress(step, steps, f"{what} {step}")
        await anyio.sleep(0.1)
    return "done"


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
