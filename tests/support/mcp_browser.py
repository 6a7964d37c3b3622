"""A stdio MCP server that keeps state, as a browser does: the page that was last opened."""

import json
import os
import sys
import time

# Without a tool named `navigate`, the bridge does not take it for a browser.
OPENS = os.environ.get("OPENS", "navigate")
TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    for name in (OPENS, "page", "quit")
]
state = {
    "url": None,
    "pid": os.getpid(),
    "profile": os.environ.get("PROFILE"),
    "home": os.environ.get("HOME"),
}

for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    if request["method"] == "initialize":
        info = {"name": "browser", "version": "1"}
        reply = {
            "result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
        }
    elif request["method"] == "tools/list":
        reply = {"result": {"tools": TOOLS}}
    elif request["method"] == "tools/call":
        arguments = request["params"]["arguments"]
        if request["params"]["name"] == "quit":
            sys.exit()
        time.sleep(arguments.get("seconds", 0))
        state["url"] = arguments.get("url", state["url"])
        reply = {"result": {"content": [{"type": "text", "text": json.dumps(state)}]}}
    else:
        reply = {"error": {"code": -32601, "message": "Method not found"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
