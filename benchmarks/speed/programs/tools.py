"""The MCP server that the benchmarks call. It has no SDK, so that its own cost hides little.

python tools.py         on stdio
python tools.py PORT    over Streamable HTTP
"""

import json
import sys
import threading
from functools import cache

LOCAL = {
    "square": "Square the number `n`.",
    "slow_square": "Square the number `n`, taking 100 ms.",
    "inventory": "List inventory rows, about `n` bytes of them.",
}
REMOTE = {"cube": "Cube the number `n`."}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
SLOW_SECONDS = 0.1
ROW = '{"id": %d, "label": "part %d", "bin": "aisle seven", "in_stock": true, "cents": 1250}'


@cache
def inventory(size):
    return "[" + ", ".join(ROW % (n, n) for n in range(1_000_000, 1_000_000 + size // 100)) + "]"


def listing(tools):
    common = {"inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}}
    return [{"name": name, "description": text, **common} for name, text in tools.items()]


def answer(name, n):
    return inventory(n) if name == "inventory" else str(n ** (3 if name == "cube" else 2))


def reply(request, tools):
    params, message = request.get("params") or {}, {"jsonrpc": "2.0", "id": request["id"]}
    match request["method"]:
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "tools", "version": "1"}}
            result = {"protocolVersion": params["protocolVersion"], **about}
        case "tools/list":
            result = {"tools": listing(tools)}
        case "tools/call":
            result = {"content": [{"type": "text", "text": answer(params["name"], **params["arguments"])}]}
        case _:
            return message | {"error": {"code": -32601, "message": "Method not found"}}
    return message | {"result": result}


def serve_stdio():
    lock = threading.Lock()

    def send_reply(request):
        line = json.dumps(reply(request, LOCAL))
        with lock:
            print(line, flush=True)

    for request in map(json.loads, sys.stdin.buffer):
        if (request.get("params") or {}).get("name") == "slow_square":
            threading.Timer(SLOW_SECONDS, send_reply, [request]).start()
        elif "id" in request and "method" in request:
            send_reply(request)


def serve_http(port):
    from aiohttp import web

    async def handle(http):
        request = await http.json()
        return web.json_response(reply(request, REMOTE)) if "id" in request else web.Response(status=202)

    app = web.Application()
    app.router.add_post("/mcp", handle)
    web.run_app(app, host="127.0.0.1", port=port, access_log=None)


if __name__ == "__main__":
    serve_http(int(sys.argv[1])) if sys.argv[1:] else serve_stdio()
