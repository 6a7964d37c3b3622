"""A stdio MCP server that says as much as it is asked to.

python mcp_flood.py TOOLS [PAGE_BYTES]

With PAGE_BYTES, its list of tools has pages of that size and never ends.
"""

import json
import sys

CHUNK = 100_000


def tool(name, description):
    schema = {"type": "object", "properties": {f"{name}_option": {"type": "string"}}}
    hints = {"readOnlyHint": True}
    return {"name": name, "description": description, "inputSchema": schema, "annotations": hints}


def answer(method, params, tools, page_bytes=0):
    """The pieces of a result's JSON."""
    if method == "initialize":
        info = {"name": "flood", "version": "1"}
        yield json.dumps({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info})
    elif method == "tools/list" and page_bytes:
        cursor = params.get("cursor", "") + "p"
        yield json.dumps({"tools": [tool(cursor, "x" * page_bytes)], "nextCursor": cursor})
    elif method == "tools/list":
        listed = [tool(f"get_{n}", f"Get the records of department {n}. " * 8) for n in range(tools)]
        yield json.dumps({"tools": listed})
    elif depth := params["arguments"].get("depth"):
        yield '{"content": [], "structuredContent": ' + "[" * depth + "]" * depth + "}"
    elif count := params["arguments"].get("blocks"):
        yield '{"content": [' + "{}," * count + "{}]}"
    else:
        yield '{"content": [{"type": "text", "text": "['
        rows = '{\\"id\\": 1, \\"label\\": \\"a raw row\\"}, '
        for _ in range(params["arguments"].get("bytes", 0) // CHUNK):
            yield rows * (CHUNK // len(rows))
        yield '{}]"}]}'


if __name__ == "__main__":
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            print(f'{{"jsonrpc": "2.0", "id": {json.dumps(request["id"])}, ', end="")
            if request["method"] in ("initialize", "tools/list", "tools/call"):
                print('"result": ', end="")
                pieces = answer(request["method"], request.get("params") or {}, *map(int, sys.argv[1:]))
                sys.stdout.writelines(pieces)
            else:
                print('"error": {"code": -32601, "message": "Method not found"}', end="")
            print("}", flush=True)
