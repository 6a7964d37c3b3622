"""A stdio MCP server that misbehaves on request.

    python mcp_awkward.py [SETTINGS_AS_JSON]

Settings: `tools`, `pages` (by cursor, with "first" for none), `probe` ("exit" or "ignore"), `delay`
before it starts, `sleeper` (a file for the id of a grandchild) and `stubborn` (it outlives its input
and SIGTERM). Every message that it receives is appended to the file in MESSAGE_LOG.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from itertools import count
from pathlib import Path

SETTINGS = json.loads(sys.argv[1]) if sys.argv[1:] else {}
NAMES = "echo raw rows pid env sleep crash noisy deaf grow ask overlap".split()  # noqa: SIM905
TOOLS = SETTINGS.get("tools", [{"name": name, "inputSchema": {"type": "object"}} for name in NAMES])

output = threading.Lock()
answers = queue.Queue()
running = []
numbers = count()


def write(data):
    with output:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def text(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def start_sleeper(path):
    Path(path).write_text(str(subprocess.Popen(["sleep", "120"]).pid))


def ask():
    schema = {"type": "object", "properties": {"colour": {"type": "string", "default": "red"}}}
    question = {"message": "Colour?", "requestedSchema": schema}
    send(id=f"ask-{next(numbers)}", method="elicitation/create", params=question)
    return answers.get()


def call(request_id, name, arguments):
    if "reply" in arguments:
        return send(id=request_id, **arguments["reply"])
    result = text(arguments)
    match name:
        case "raw":  # Latin-1 carries any byte.
            line = (
                arguments["line"].replace("ID", str(request_id)).replace("PAD", "x" * arguments.get("pad", 0))
            )
            return write(line.encode("latin-1") + b"\n")
        case "rows":
            rows = [{"id": n, "name": f"row {n}"} for n in range(arguments["count"])]
            result = {"content": [], "structuredContent": {"rows": rows}}
        case "pid":
            result = text(os.getpid())
        case "env":
            result = text(dict(os.environ))
        case "sleep":
            time.sleep(arguments["seconds"])
        case "crash":
            if "sleeper" in arguments:
                start_sleeper(arguments["sleeper"])
            os._exit(7)
        case "noisy":
            print("x" * 256 * 1024, file=sys.stderr, flush=True)
        case "grow":
            TOOLS.extend(arguments["tools"])
            send(method="notifications/tools/list_changed")
        case "ask":
            time.sleep(arguments.get("seconds", 0))
            result = text(ask())
        case "overlap":
            running.append(request_id)
            time.sleep(0.1)
            result = text(len(running))
            running.remove(request_id)
    return send(id=request_id, result=result)


def handle(message):
    request_id, params = message.get("id"), message.get("params", {})
    match message.get("method"):
        case None:
            answers.put(message.get("result"))
        case "server/discover" if SETTINGS.get("probe") == "exit":
            os._exit(1)
        case "server/discover" if SETTINGS.get("probe") == "ignore":
            pass
        case "initialize":
            info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "awkward", "version": "1"}}
            send(id=request_id, result={"protocolVersion": "2025-06-18", **info})
        case "tools/list" if SETTINGS.get("pages") == "endless":
            send(id=request_id, result={"tools": TOOLS, "nextCursor": str(next(numbers))})
        case "tools/list" if "pages" in SETTINGS:
            send(id=request_id, result=SETTINGS["pages"][params.get("cursor", "first")])
        case "tools/list":
            send(id=request_id, result={"tools": TOOLS})
        case "tools/call":
            job = (request_id, params["name"], params["arguments"])
            if params["arguments"].get("close_input"):
                os.close(0)
            threading.Thread(target=call, args=job, daemon=True).start()
            if params["name"] == "deaf":
                time.sleep(120)
        case _ if request_id is not None:
            send(id=request_id, error={"code": -32601, "message": "Method not found"})


def main():
    time.sleep(SETTINGS.get("delay", 0))
    if "sleeper" in SETTINGS:
        start_sleeper(SETTINGS["sleeper"])
    if SETTINGS.get("stubborn"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for line in sys.stdin.buffer:
        if log := os.environ.get("MESSAGE_LOG"):
            with open(log, "ab") as file:
                file.write(line)
        handle(json.loads(line))
    if SETTINGS.get("stubborn"):
        time.sleep(120)


if __name__ == "__main__":
    main()
