"""An upstream that answers with the bytes that a test gives it, and a real bridge in front of it."""

import base64
import json
import secrets
from collections import deque
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import openai
from aiohttp import web
from mcp.server.mcpserver import Image

from bridge.adapters.http.server import listen, serving, url_of
from bridge.config import Config
from bridge.runtime import open_bridge

KEY = "test-openai-key-0123456789"
MODEL = "gpt-5.5"
# Real APIs and gateways send some headers more than once, so every answer here does.
REPEATED = [("Set-Cookie", "a=1"), ("Vary", "Origin"), ("set-cookie", "b=2"), ("X-Request-Id", "req_1")]
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    body: dict | None


@dataclass
class Playback:
    # Each is a stream's bytes, a JSON body, or a status and a JSON body.
    answers: deque = field(default_factory=deque)
    seen: list = field(default_factory=list)
    # The arguments of each call to the tool that writes.
    notes: list = field(default_factory=list)
    bridge = client = url = None

    def will(self, *answers):
        self.answers.extend(answers)

    @property
    def bodies(self):
        return [each.body for each in self.seen]

    async def serve(self, request):
        data = await request.read()
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.seen.append(Seen(request.method, request.path, headers, json.loads(data) if data else None))
        answer = self.answers.popleft() if self.answers else (418, error("The test gave no answer for this."))
        if isinstance(answer, bytes):
            return web.Response(body=answer, content_type="text/event-stream", headers=REPEATED)
        status, body = answer if isinstance(answer, tuple) else (200, answer)
        return web.json_response(body, status=status, headers=REPEATED)


@asynccontextmanager
async def playback(*, tools=True, **settings):
    """With `tools`, it serves `app__stock` and `app__photo`, which read, and `app__note`, which writes."""
    api = Playback()

    def stock(item: str) -> str:
        """How many of an item are in stock."""
        return f"7 of {item}"

    def note(text: str, tags: list | None = None) -> str:
        """Write a note."""
        api.notes.append(text)
        return "noted"

    def photo():
        """Take a photograph."""
        return Image(data=PIXEL, format="png")

    runner = web.ServerRunner(web.Server(api.serve))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    upstream = {"url": f"{url}/anthropic", "openai_url": url, **settings.pop("upstream", {})}
    defaults = {
        "store": "memory://",
        "port": 0,
        "prefetch": False,
        "rules": [{"effect": "allow", "tools": ["*"]}],
    }
    config = Config.model_validate({**defaults, "upstream": upstream, **settings})
    try:
        with listen(config) as listener:
            api.url = url_of(listener)
            async with (
                open_bridge(config) as api.bridge,
                serving(api.bridge, listener),
                openai.AsyncOpenAI(base_url=f"{api.url}/openai/v1", api_key=KEY, max_retries=0) as api.client,
            ):
                if tools:
                    api.bridge.add_function(stock, read_only=True)
                    api.bridge.add_function(note)
                    api.bridge.add_function(photo, read_only=True)
                await api.bridge.ready()
                yield api
    finally:
        await runner.cleanup()


def error(message, code=None, param=None):
    return {"error": {"message": message, "type": "invalid_request_error", "param": param, "code": code}}


def events(*values):
    return b"".join(b"data: %b\n\n" % json.dumps(value).encode() for value in values)


def unique(prefix):
    return f"{prefix}_{secrets.token_hex(12)}"


# Chat Completions


def chunk(delta=None, finish=None, **fields):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": MODEL}
    return {**head, "choices": choices, **fields}


def chat_usage(prompt=100, output=10, **details):
    counts = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    return {**counts, "prompt_tokens_details": details}


def chat_call(name, arguments, **fields):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": unique("call"), "type": "function", "function": {"name": name, "arguments": text}, **fields}


def chat_stream(*deltas, finish="stop", usage=None):
    chunks = [*map(chunk, deltas), chunk({}, finish), chunk(usage=usage or chat_usage())]
    return events(*chunks) + b"data: [DONE]\n\n"


def chat_round(stream, text=None, *calls, usage=None, **fields):
    """One completion, in either form."""
    finish = "tool_calls" if calls else "stop"
    message = {"role": "assistant", "content": text, **fields}
    if stream:
        deltas = ({"tool_calls": [{"index": n, **call}]} for n, call in enumerate(calls))
        return chat_stream(message, *deltas, finish=finish, usage=usage)
    choice = {
        "index": 0,
        "message": message | ({"tool_calls": calls} if calls else {}),
        "finish_reason": finish,
    }
    return {**chunk(usage=usage or chat_usage()), "object": "chat.completion", "choices": [choice]}


# Responses


def reasoning():
    return {"type": "reasoning", "id": unique("rs"), "summary": [], "encrypted_content": unique("secret")}


def said(text, phase="final_answer"):
    part = {"type": "output_text", "text": text, "annotations": []}
    message = {"type": "message", "id": unique("msg"), "role": "assistant", "status": "completed"}
    return {**message, "phase": phase, "content": [part]}


def called(name, arguments, **fields):
    call = {"type": "function_call", "id": unique("fc"), "call_id": unique("call"), "status": "completed"}
    return {**call, "name": name, "arguments": json.dumps(arguments), **fields}


def response(*output, **fields):
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    head = {
        "id": unique("resp"),
        "object": "response",
        "created_at": 1,
        "model": MODEL,
        "status": "completed",
    }
    return {**head, "output": list(output), "usage": usage, "tools": [], **fields}


def streamed(body):
    """A response's events. Like OpenAI's, its encrypted reasoning is different each time that it is sent."""

    def again(item):
        return {**item, "encrypted_content": unique("other")} if "encrypted_content" in item else item

    stream = [{"type": "response.created", "response": {**body, "status": "in_progress", "output": []}}]
    for index, item in enumerate(body["output"]):
        place = {"output_index": index, "item_id": item.get("id")}
        blank = {key: type(item[key])() for key in ("content", "arguments") if key in item}
        stream.append({"type": "response.output_item.added", **place, "item": again(item) | blank})
        for part in item["content"] if item["type"] == "message" else ():
            place["content_index"] = 0
            stream.append({"type": "response.content_part.added", **place, "part": {**part, "text": ""}})
            stream.append(
                {"type": "response.output_text.delta", **place, "delta": part["text"], "logprobs": []}
            )
        stream.append({"type": "response.output_item.done", **place, "item": item})
    last = {**body, "output": [again(item) for item in body["output"]]}
    stream.append({"type": f"response.{body['status']}", "response": last})
    return events(*({**event, "sequence_number": n} for n, event in enumerate(stream)))
