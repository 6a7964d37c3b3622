"""The stand-in's HTTP server."""

import asyncio
import socket
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import dataclass, field
from threading import Thread
from typing import Any, Self

from aiohttp import web

from ..errors import RequestError
from ..jsonio import BAD_JSON, Json, dumps, loads
from .blocks import invalid, new_id
from .models import KNOWN, describe, undated
from .service import Service
from .switches import Cut, ErrorEvent, Fail, Late, Stall
from .view import Model
from .wire import Reply, frame

MAX_REQUEST_BYTES = 32 * 1024 * 1024
RATE_LIMITS = {
    f"anthropic-ratelimit-{resource}-{name}": value
    for resource in ("requests", "tokens", "input-tokens", "output-tokens")
    for name, value in (("limit", "1000000"), ("remaining", "999999"), ("reset", "2100-01-01T00:00:00Z"))
}


@dataclass
class Record:
    """One request. Header names are in lower case, and `path` has no query."""

    path: str
    query: str
    headers: dict[str, str]
    raw: bytes = field(default=b"", repr=False)
    body: Json = field(default_factory=dict)
    status: int = 200
    usage: Json | None = None
    # The whole reply, even if a fault kept it from the client.
    response: Json | None = field(default=None, repr=False)


class StandIn(Service):
    """A Messages API on a free loopback port, for the length of a `with` block.

    The keyword arguments are the fields of `Switches`, and can be changed while it serves.
    If the model raises, the client gets a 500 and the `with` block raises that error at its end.
    """

    json_paths: tuple[str, ...] = ("/v1/messages",)

    def __init__(self, model: Model, **switches: Any) -> None:
        super().__init__(model, **switches)
        self.url = ""
        self.requests: list[Record] = []
        # The message of every 400 for a broken rule.
        self.refusals: list[str] = []
        self._crash: Exception | None = None

    def __enter__(self) -> Self:
        listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._stop: Future[None] = Future()
        self._thread = Thread(target=asyncio.run, args=(self._serve(listener),), name="stand-in", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set_result(None)
        self._thread.join()
        self.expire_containers()
        if self._crash:
            raise self._crash

    async def _serve(self, listener: socket.socket) -> None:
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05, max_field_size=65536)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=2048).start()
        await asyncio.wrap_future(self._stop)
        await runner.cleanup()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        headers = {name.lower(): ", ".join(request.headers.getall(name)) for name in request.headers}
        record = Record(request.path, request.query_string, headers)
        reply_headers = self._reply_headers()
        try:
            await self._receive(request, record)
            return await self._route(request, record, reply_headers)
        except RequestError as error:
            failure = error
        except ConnectionError:
            return web.Response(status=499)
        except Exception as error:
            self._crash = self._crash or error
            failure = RequestError(500, f"The stand-in or its model raised {error!r}")
            reply_headers["x-should-retry"] = "false"
        record.status = failure.status
        if failure.status == 400 and not isinstance(failure, Staged):
            self.refusals.append(str(failure))
        return json_response(self._error_body(failure, reply_headers), reply_headers, failure.status)

    def _reply_headers(self) -> dict[str, str]:
        return {"request-id": new_id("req"), **RATE_LIMITS}

    def _error_body(self, error: RequestError, headers: dict[str, str]) -> Json:
        return error.body() | {"request_id": headers["request-id"]}

    async def _receive(self, request: web.Request, record: Record) -> None:
        try:
            record.raw = await request.read()
            if record.path.startswith(self.json_paths) and record.raw:
                record.body = loads(record.raw)
        except web.HTTPRequestEntityTooLarge:
            raise RequestError(413, "Request exceeds the maximum allowed number of bytes.") from None
        except BAD_JSON as error:
            raise invalid(f"The request body is not valid JSON: {error}") from None
        finally:
            if self.record:
                self.requests.append(record)
        if not isinstance(record.body, dict):
            raise invalid("The request body must be a JSON object.")
        self._check_key(record)

    def _check_key(self, record: Record) -> None:
        key = record.headers.get("x-api-key") or record.headers.get("authorization", "").removeprefix(
            "Bearer "
        )
        if not key or self.api_key not in (None, key):
            raise RequestError(401, "invalid x-api-key" if key else "x-api-key header is required")

    async def _route(
        self, request: web.Request, record: Record, headers: dict[str, str]
    ) -> web.StreamResponse:
        match request.method, record.path.split("/")[1:]:
            case "POST", ["v1", "messages"]:
                return await self._messages(request, record, headers)
            case "POST", ["v1", "messages", "count_tokens"]:
                return json_response(
                    {"input_tokens": self.count_tokens(record.body, record.headers)}, headers
                )
            case "GET", ["v1", "files", file_id, *rest] if file_id in self._containers.files:
                name, content = self._containers.files[file_id]
                about = {"id": file_id, "type": "file", "filename": name, "size_bytes": len(content)}
                return web.Response(body=content) if rest == ["content"] else json_response(about, headers)
            case "GET", ["v1", "models"] if self.models_api:
                data = [self._describe(model) for model in KNOWN]
                page = {"data": data, "has_more": False, "first_id": KNOWN[0], "last_id": KNOWN[-1]}
                return json_response(page, headers)
            case "GET", ["v1", "models", model] if self.models_api and undated(model) in KNOWN:
                return json_response(self._describe(model), headers)
        raise RequestError(404, f"Not found: {record.path}")

    def _describe(self, model: str) -> Json:
        return describe(model, programmatic=self.has_ptc(model), window=self.window(model))

    async def _messages(
        self, request: web.Request, record: Record, headers: dict[str, str]
    ) -> web.StreamResponse:
        body = record.body
        fault = self.fault(body) if self.fault else None
        if isinstance(fault, Fail):
            headers.update(fault.headers)
            raise Staged(fault.status, "Overloaded" if fault.status == 529 else "A staged failure.")
        if body.get("thread"):
            raise Staged(400, "thread: Threads are not supported.", code="thread_unsupported_request")
        reply = await self.respond(body, record.headers, late=isinstance(fault, Late))
        record.response = reply.message()
        record.usage = record.response["usage"]
        broken = fault if isinstance(fault, Cut | ErrorEvent | Stall) else None
        if body.get("stream"):
            return await self._stream(request, reply, headers, broken)
        if isinstance(broken, ErrorEvent):
            raise Staged(529, "Overloaded")
        return await self._send_whole(request, record.response, headers, broken)

    async def _send_whole(
        self, request: web.Request, reply: Json, headers: dict[str, str], fault: Cut | Stall | None
    ) -> web.StreamResponse:
        if isinstance(fault, Stall):
            await _until_closed(request)
        if fault:
            _hang_up(request)
        return json_response(reply, headers)

    async def _stream(
        self,
        request: web.Request,
        reply: Reply,
        headers: dict[str, str],
        fault: Cut | ErrorEvent | Stall | None,
    ) -> web.StreamResponse:
        events = list(reply.events())
        if fault:
            events = events[:-1][: fault.after_events]
        if isinstance(fault, ErrorEvent):
            events.append(RequestError(529, "Overloaded").body())
        sent = self.rewrite_events(deepcopy(events)) if self.rewrite_events else events
        frames = [each if isinstance(each, bytes) else frame(each, crlf=reply.repeat_pause) for each in sent]
        return await self._send_frames(request, frames, headers, fault)

    async def _send_frames(
        self,
        request: web.Request,
        frames: list[bytes],
        headers: dict[str, str],
        fault: Cut | ErrorEvent | Stall | None,
    ) -> web.StreamResponse:
        streaming = {"content-type": "text/event-stream; charset=utf-8", "cache-control": "no-cache"}
        response = web.StreamResponse(headers=headers | streaming)
        await response.prepare(request)
        for chunk in frames if self.event_delay else [b"".join(frames)]:
            await asyncio.sleep(self.event_delay)
            await response.write(chunk)
        if isinstance(fault, Cut):
            _hang_up(request)
        if isinstance(fault, Stall):
            await _until_closed(request)
        return response


class Staged(RequestError):
    """An error that is not the client's fault."""


def json_response(body: Json, headers: dict[str, str], status: int = 200) -> web.Response:
    return web.Response(body=dumps(body), status=status, headers=headers, content_type="application/json")


async def _until_closed(request: web.Request) -> None:
    while request.transport and not request.transport.is_closing():
        await asyncio.sleep(0.02)


def _hang_up(request: web.Request) -> None:
    if request.transport:
        request.transport.close()
