"""A stdio MCP server without the SDK, so it starts at once. It logs each call to the file in CALL_LOG."""

import json
import os
import sys
import threading
import time

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
TOOLS = {
    "echo": "Repeat the arguments.",
    "sleep": "Wait for `seconds`.",
    "meet": "Wait until `count` calls are here at once.",
    "rows": "List `count` inventory rows.",
    "picture": "Take a photograph.",
    "fail": "Always go wrong.",
    "environment": "Show the process environment.",
    "write": "Save a ledger entry, after `seconds`.",
    "crash": "Save a ledger entry and exit.",
}
WRITES = {"write", "crash"}
# They bring it over 10,000 tokens, so that by default it is searched and gets the container.
FILLER = {
    f"filler_{n}": f"Unrelated bookkeeping number {n}, which no test asks for. " * 30 for n in range(25)
}
lock = threading.Lock()
barriers = {}


def listing():
    return [
        {
            "name": name,
            "description": description,
            "inputSchema": {"type": "object", "properties": {"count": {"type": "integer"}}},
            "annotations": {"readOnlyHint": name not in WRITES},
        }
        for name, description in (TOOLS | FILLER).items()
    ]


def call(name, arguments):
    if path := os.environ.get("CALL_LOG"):
        with lock, open(path, "a") as log:
            log.write(json.dumps({"tool": name, "arguments": arguments}) + "\n")
    time.sleep(arguments.get("seconds", 0))
    value = arguments
    if name == "crash":
        os._exit(1)
    elif name == "meet":
        barriers.setdefault(arguments["count"], threading.Barrier(arguments["count"])).wait(20)
    elif name == "rows":
        value = [{"id": n, "label": f"raw-row-{n}"} for n in range(arguments["count"])]
    elif name == "picture":
        return {"content": [{"type": "image", "mimeType": "image/png", "data": PIXEL}]}
    elif name == "environment":
        value = dict(os.environ)
    elif name == "write":
        value = {"saved": arguments}
    return {"content": [{"type": "text", "text": json.dumps(value)}], "isError": name == "fail"}


def serve(request):
    params, reply = request.get("params") or {}, {"jsonrpc": "2.0", "id": request["id"]}
    if request["method"] == "initialize":
        info = {"name": "kitchen", "version": "1"}
        reply["result"] = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    elif request["method"] == "tools/list":
        reply["result"] = {"tools": listing()}
    elif request["method"] == "tools/call":
        reply["result"] = call(params["name"], params.get("arguments") or {})
    else:
        reply["error"] = {"code": -32601, "message": "Method not found"}
    with lock:
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    for line in sys.stdin:
        if "id" in (request := json.loads(line)) and "method" in request:
            threading.Thread(target=serve, args=(request,), daemon=True).start()
