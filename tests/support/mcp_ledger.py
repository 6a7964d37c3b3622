"""A stdio MCP server whose writes can be counted. It logs each call to the file in CALL_LOG.

It does without the SDK, so it starts at once. The log is also its state, so replicas share that.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

READS = {
    "read_file": "Read the file at `path`.",
    "report": "The text of report number `n`, about `chars` characters long.",
    "wait": "Wait for `seconds`.",
}
UNHINTED = {
    "pay": "Pay an `amount`, which takes `seconds`.",
    "count": "Count the payments.",
    "write_file": "Write `content` to the file at `path`.",
    "crash": "Make a payment and exit.",
}
LOG = Path(os.environ["CALL_LOG"])
lock = threading.Lock()


def payments():
    return sum(json.loads(line)["tool"] == "pay" for line in LOG.read_text().splitlines())


def call(name, arguments):
    with lock, LOG.open("a") as log:
        log.write(json.dumps({"tool": name, "arguments": arguments}) + "\n")
    time.sleep(arguments.get("seconds", 0))
    match name:
        case "crash":
            os._exit(1)
        case "pay":
            return f"receipt-{payments()}"
        case "count":
            return f"payments-{payments()}"
        case "read_file":
            return Path(arguments["path"]).read_text()
        case "write_file":
            Path(arguments["path"]).write_text(arguments["content"])
        case "report":
            filler = "Nothing of note here. " * (arguments["chars"] // 44)
            return f"{filler}Finding {arguments['n']} is here. {filler}"
    return "ok"


def answer(method, params):
    if method == "initialize":
        info = {"name": "ledger", "version": "1"}
        return {
            "result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
        }
    if method == "tools/list":
        tools = [
            {"name": name, "description": description, "inputSchema": {"type": "object"}}
            | ({"annotations": {"readOnlyHint": True}} if name in READS else {})
            for name, description in (READS | UNHINTED).items()
        ]
        return {"result": {"tools": tools}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "Method not found"}}
    try:
        text, failed = call(params["name"], params.get("arguments") or {}), False
    except (KeyError, TypeError) as error:
        text, failed = f"Bad arguments: {error}", True
    except FileNotFoundError as error:
        text, failed = f"ENOENT: no such file or directory, open '{error.filename}'", True
    return {"result": {"content": [{"type": "text", "text": text}], "isError": failed}}


def serve(request):
    reply = {"jsonrpc": "2.0", "id": request["id"], **answer(request["method"], request.get("params"))}
    with lock:
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    for line in sys.stdin:
        if "id" in (request := json.loads(line)) and "method" in request:
            threading.Thread(target=serve, args=(request,), daemon=True).start()
