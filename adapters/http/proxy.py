"""`/v1/` and `/openai/v1/`: a request to a model becomes a turn, and other paths are passed on."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from functools import partial
from operator import methodcaller
from urllib.parse import unquote

import anyio
from starlette.types import Message, Receive, Scope, Send

from ...errors import Provider, RequestError
from ...gate import Caller
from ...jsonio import TOO_MANY_ITEMS, dumps, has_too_many_items
from ...report.turn_log import UNTOUCHED
from ...runtime import Bridge
from ...turn import handler_for
from ...turn.container_owners import keep_containers_apart
from ...upstream import sse
from ...upstream.api import Client, Request, Upstream, relay

# All that an agent may do with the bridge's own key, besides what `handler_for` answers.
_WITH_OWN_KEY = re.compile(r"GET /v1/models(/[\w.:@-]+)?")
_STOPPING = RequestError(529, "ptc-bridge is shutting down. Send the request again.")
# The server adds its own.
_SERVER_HEADERS = ("date", "server")
_SLASH = re.compile(r"[/\\]")
_as_sent = methodcaller("encode", "utf-8", "surrogateescape")


def headers_of(scope: Scope) -> dict[str, str]:
    """Read as UTF-8. Other bytes are kept as escapes, so that two users' names never become one."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode(), raw_value.decode(errors="backslashreplace")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


class AsgiClient:
    def __init__(self, send: Send) -> None:
        self._send = send
        self.provider: Provider = "anthropic"
        self.started = self.ended = self._is_event_stream = False

    async def start(self, status: int, headers: Mapping[str, str]) -> None:
        self.started = True
        self._is_event_stream = headers.get("content-type", "").startswith("text/event-stream")
        own = dict(headers)
        for name in _SERVER_HEADERS:
            own.pop(name, None)
        encoded = list(zip(map(str.encode, own), map(_as_sent, own.values()), strict=True))
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    async def send(self, data: bytes, *, last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})
        self.ended = last

    async def fail(self, error: RequestError) -> None:
        body = error.body(self.provider)
        if not self.started:
            data = dumps(body)
            headers = {"content-type": "application/json", "content-length": str(len(data)), **error.headers}
            await self.start(error.status, headers)
            await self.send(data, last=True)
        elif self._is_event_stream and not self.ended:
            await self.send(sse.encode({"type": "error", **body}), last=True)


async def proxy(
    bridge: Bridge, upstream: Upstream, caller: Caller, scope: Scope, receive: Receive, client: AsgiClient
) -> None:
    try:
        await _exchange(bridge, upstream, caller, scope, receive, client)
    except asyncio.CancelledError:
        # We get here only when a shutdown's grace period ends. A client's hang-up cancels an inner scope.
        with anyio.move_on_after(1, shield=True):
            await client.fail(_STOPPING)
        raise


async def _exchange(
    bridge: Bridge, upstream: Upstream, caller: Caller, scope: Scope, receive: Receive, client: AsgiClient
) -> None:
    method, path, query = scope["method"], scope["raw_path"].decode(), scope["query_string"].decode()
    target, headers = f"{path}?{query}" if query else path, caller.headers
    if ".." in _SLASH.split(unquote(path)):
        raise RequestError(404, "There is no such path.")
    if caller.provider == "openai" and headers.get("upgrade", "").lower() == "websocket":
        # On this status alone, Codex turns to HTTP at once.
        raise RequestError(426, "ptc-bridge has no WebSockets. Send the request over HTTP.")
    handler = handler_for(caller.provider, method, scope["path"])
    added: dict[str, str] = {}
    if handler and caller.provider == "openai" and headers.get("content-encoding", "identity") != "identity":
        handler, added = (
            None,
            {"x-bridge-engine": UNTOUCHED, "x-bridge-engine-reason": "the body is compressed"},
        )
    if caller.own_key and not (handler or _WITH_OWN_KEY.fullmatch(f"{method} {path}")):
        served = "chat completions, responses" if caller.provider == "openai" else "messages"
        raise RequestError(
            403, f"With the bridge's own API key, only {served}, models and token counts are served."
        )
    request = partial(Request, method, target, headers, provider=caller.provider)
    with anyio.CancelScope() as exchange:

        def watch_for_hang_up() -> None:
            # This ends by itself once the response has, so it needs no task group, which costs far more.
            hung_up = asyncio.ensure_future(receive())
            hung_up.add_done_callback(lambda _: None if client.ended else exchange.cancel())

        async def upload() -> AsyncIterator[bytes]:
            more = True
            while more:
                chunk, more = _body_part(await receive())
                yield chunk
            watch_for_hang_up()

        if not handler and _has_body(headers):
            await relay(request(upload=upload()), upstream, client, added)
            return
        body = await read_body(receive, headers, bridge.config.limits.request_bytes)
        watch_for_hang_up()
        if handler:
            to: Client = client
            if caller.own_key:
                to = await keep_containers_apart(bridge.store, caller, body, client)
            await handler(bridge, caller, request(body), upstream, to)
        else:
            await relay(request(), upstream, client, {})


def _has_body(headers: Mapping[str, str]) -> bool:
    return "transfer-encoding" in headers or headers.get("content-length", "0") != "0"


async def read_body(receive: Receive, headers: Mapping[str, str], limit: int) -> bytes:
    chunks, size, more = [], 0, True
    if int(headers.get("content-length") or 0) <= limit:
        while more and size <= limit:
            chunk, more = _body_part(await receive())
            chunks.append(chunk)
            size += len(chunk)
        if size <= limit:
            if has_too_many_items(body := b"".join(chunks)):
                raise RequestError(413, f"The request has {TOO_MANY_ITEMS}.")
            return body
    raise RequestError(413, f"The request is larger than the limit of {limit:,} bytes.")


def _body_part(message: Message) -> tuple[bytes, bool]:
    """Its bytes, and whether more follow."""
    if message["type"] == "http.disconnect":
        raise RequestError(400, "The request ended before its body did.")
    return message.get("body", b""), message.get("more_body", False)
