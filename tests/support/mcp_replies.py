"""A stdio MCP server with one tool for each key of a JSON file, whose value is the tool's result."""

import json
import sys
from pathlib import Path

REPLIES = json.loads(Path(sys.argv[1]).read_bytes())
SCHEMA = {"type": "object", "properties": {"count": {"type": "integer"}}}
TOOLS = [{"name": name, "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}} for name in REPLIES]
HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "replies", "version": "1"},
    "instructions": "Ask the replies server.",
}

for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        name = (request.get("params") or {}).get("name")
        results = {"initialize": HELLO, "tools/list": {"tools": TOOLS}, "tools/call": REPLIES.get(name)}
        result = results.get(request["method"])
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
