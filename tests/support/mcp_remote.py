"""A handshake-era MCP server on loopback, in the test's own event loop, whose faults a test can set."""

import asyncio
import json
import secrets
from contextlib import asynccontextmanager

from aiohttp import web


class Remote:
    """Serves Streamable HTTP at `url`, and legacy SSE at `sse_url`.

    With `tokens`, it wants one of them as a bearer token, and acts as its own authorization server.
    """

    def __init__(self, *, tokens=None, stream=False):
        self.tokens = tokens
        self.stream = stream
        self.sessions = {}
        self.closed_sessions = []
        self.lost_status = 404
        self.hung = False
        self.endpoint = "/messages"
        # Each is used once, on the next call, in place of running it.
        self.refusals = []
        self.calls = []
        self.grants = []
        self.origin = self.url = self.sse_url = None

    @asynccontextmanager
    async def serving(self):
        app = web.Application(middlewares=[self.guard])
        app.add_routes(
            [
                web.post("/mcp", self.post),
                web.delete("/mcp", self.delete),
                web.get("/sse", self.events),
                web.post("/messages", self.message),
                web.get("/.well-known/oauth-protected-resource/mcp", self.resource_metadata),
                web.get("/.well-known/oauth-authorization-server", self.issuer_metadata),
                web.post("/oauth/register", self.register),
                web.get("/oauth/authorize", self.authorize),
                web.post("/oauth/token", self.token),
            ]
        )
        runner = web.AppRunner(app, shutdown_timeout=0.05, handler_cancellation=True, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.origin = f"http://127.0.0.1:{runner.addresses[0][1]}"
        self.url, self.sse_url = f"{self.origin}/mcp", f"{self.origin}/sse"
        self.stop = runner.cleanup
        try:
            yield self
        finally:
            await runner.cleanup()

    @web.middleware
    async def guard(self, request, handler):
        if self.hung:
            await asyncio.Event().wait()
        is_open = self.tokens is None or "oauth" in request.path
        if not is_open and bearer(request) not in self.tokens:
            return web.Response(status=401, headers={"www-authenticate": "Bearer"})
        return await handler(request)

    def answer(self, request, message, session):
        reply = {"jsonrpc": "2.0", "id": message["id"]}
        match message["method"]:
            case "initialize":
                info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "remote", "version": "1"}}
                return reply | {"result": {"protocolVersion": "2025-06-18", **info}}
            case "tools/list":
                names = [
                    "whoami",
                    "big",
                    "drop",
                    "leak",
                    *([f"only_{bearer(request)}"] if self.tokens else []),
                ]
                return reply | {"result": {"tools": [{"name": name, "inputSchema": {}} for name in names]}}
            case "tools/call":
                name = message["params"]["name"]
                self.calls.append(name)
                text = json.dumps({"token": bearer(request), "session": session})
                if name == "big":
                    text = "x" * message["params"]["arguments"]["size"]
                if name == "drop":
                    request.transport.abort()
                if name == "leak":
                    return reply | {"error": {"code": 1, "message": f"bad token {bearer(request)}"}}
                return reply | {"result": {"content": [{"type": "text", "text": text}]}}
        return reply | {"error": {"code": -32601, "message": "Method not found"}}

    def refusal(self, message, session):
        if session not in self.sessions:
            error = {"code": -32000, "message": "Bad Request: No valid session ID provided"}
            return web.json_response({"jsonrpc": "2.0", "id": None, "error": error}, status=self.lost_status)
        if message.get("method") == "tools/call" and self.refusals:
            return self.refusals.pop(0)
        return None if "id" in message else web.Response(status=202)

    async def post(self, request):
        message, session = await request.json(), request.headers.get("mcp-session-id")
        if message.get("method") == "initialize":
            self.sessions[session := secrets.token_hex(8)] = None
        if (refusal := self.refusal(message, session)) is not None:
            return refusal
        reply, headers = self.answer(request, message, session), {"mcp-session-id": session}
        if self.stream:
            return web.Response(body=event(reply), content_type="text/event-stream", headers=headers)
        response = web.json_response(reply, headers=headers)
        response.enable_compression()  # A size limit must count the decompressed bytes.
        return response

    async def delete(self, request):
        self.closed_sessions.append(request.headers["mcp-session-id"])
        return web.Response()

    async def events(self, request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        outbox = self.sessions[session := secrets.token_hex(8)] = asyncio.Queue()
        await response.write(f"event: endpoint\ndata: {self.endpoint}?session={session}\n\n".encode())
        while reply := await outbox.get():
            await response.write(event(reply))
        return response

    async def message(self, request):
        message, session = await request.json(), request.query["session"]
        if (refusal := self.refusal(message, session)) is not None:
            return refusal
        self.sessions[session].put_nowait(self.answer(request, message, session))
        return web.Response(status=202)

    async def resource_metadata(self, request):
        return web.json_response({"resource": self.url, "authorization_servers": [self.origin]})

    async def issuer_metadata(self, request):
        return web.json_response(
            {
                "issuer": self.origin,
                "authorization_endpoint": f"{self.origin}/oauth/authorize",
                "token_endpoint": f"{self.origin}/oauth/token",
                "registration_endpoint": f"{self.origin}/oauth/register",
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
            }
        )

    async def register(self, request):
        return web.json_response(await request.json() | {"client_id": "registered"}, status=201)

    async def authorize(self, request):
        raise web.HTTPFound(f"{request.query['redirect_uri']}?code=granted&state={request.query['state']}")

    async def token(self, request):
        self.grants.append((await request.post())["grant_type"])
        self.tokens.add(token := f"issued{len(self.grants)}")
        return web.json_response({"access_token": token, "token_type": "Bearer", "refresh_token": "again"})


def bearer(request):
    return request.headers.get("authorization", "").removeprefix("Bearer ")


def event(reply):
    return f"event: message\ndata: {json.dumps(reply)}\n\n".encode()
