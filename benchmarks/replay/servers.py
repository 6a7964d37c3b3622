"""MCP servers over HTTP that list a set's tools, and answer each call as the recording did."""

import socket
from contextlib import asynccontextmanager

from aiohttp import web

from benchmarks.replay.runs import origin_of


@asynccontextmanager
async def recorded_servers(runs, api):
    """Gives the `servers` setting. The bridge has the tools of all the runs from the start."""
    listings = {}
    for run in runs:
        for tool in run.tools:
            if origin := origin_of(run, tool["name"]):
                server, name = origin
                entry = {
                    "name": name,
                    "description": tool["description"],
                    "inputSchema": tool["input_schema"],
                }
                known = listings.setdefault(server, {}).setdefault(name, entry)
                # Definitions that were made from one run's calls each know only some of the arguments.
                if known["inputSchema"] != entry["inputSchema"]:
                    both = known["inputSchema"]["properties"] | entry["inputSchema"]["properties"]
                    known["inputSchema"] = {"type": "object", "properties": both}

    def answer(server, method, params):
        match method:
            case "initialize":
                return {
                    "protocolVersion": params["protocolVersion"],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": server, "version": "1"},
                }
            case "tools/list":
                return {"tools": list(listings[server].values())}
            case "tools/call":
                text = api.model.result_for(params["name"], params.get("arguments", {}))
                return {"content": [{"type": "text", "text": text}]}
        return {}

    async def handle(request):
        message = await request.json()
        if "id" not in message:
            return web.Response(status=202)
        result = answer(request.match_info["server"], message["method"], message.get("params"))
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})

    app = web.Application()
    app.router.add_post("/{server}", handle)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        await web.SockSite(runner, listener).start()
        try:
            yield {name: {"url": f"{url}/{name}", "protocol": "legacy"} for name in listings}
        finally:
            await runner.cleanup()
