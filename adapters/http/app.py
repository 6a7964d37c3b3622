"""Every path that the bridge serves, and who may use it."""

import re
from collections.abc import Mapping

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ...errors import Provider, RequestError, StoreError
from ...gate.identity import identify
from ...gate.provider_keys import refuse_misdirected, require_api_key
from ...runtime import Bridge
from ...upstream.api import Upstream
from ..mcp.endpoint import McpEndpoint
from ..mcp.sign_in import METADATA_PATH
from . import routes
from .activity import Streams
from .files import turn_file
from .metrics import metrics_route
from .origins import check_origin
from .proxy import AsgiClient, headers_of, proxy
from .ui import ui_routes

# The Vercel AI SDK expects `/v1` in the base URL, where Anthropic's own SDKs add it themselves.
_WITHOUT_VERSION = re.compile(r"/(messages|models|files|skills)(/|$)")
_OPENAI = "/openai"
_PROBES = ("/healthz", "/readyz")


class App:
    """`/v1/` is the hot path, so it does not go through the router."""

    def __init__(self, bridge: Bridge, upstreams: Mapping[Provider, Upstream]) -> None:
        self._bridge, self._upstreams = bridge, upstreams
        self.mcp = McpEndpoint(bridge)
        self.streams = Streams()
        self._router = Starlette(
            routes=[
                Route("/healthz", routes.health),
                Route("/readyz", routes.readiness),
                metrics_route(bridge),
                *ui_routes(),
                Route(METADATA_PATH, routes.protected_resource),
                Route(f"{METADATA_PATH}/mcp", routes.protected_resource),
                Route("/turns/{id}", routes.turn),
                Route("/turns/{id}/files/{name}", turn_file),
                *self.streams.routes,
                Route("/approvals", routes.waiting_approvals),
                Route("/approvals/{id}", routes.answer_approval, methods=["POST"]),
            ],
            exception_handlers=dict.fromkeys((RequestError, StoreError, HTTPException), routes.refusal),
        )
        self._router.state.bridge = bridge

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        config, client = self._bridge.config, AsgiClient(send)
        headers = headers_of(scope)
        if scope["raw_path"].startswith(f"{_OPENAI}/v1/".encode()):
            client.provider, start = "openai", len(_OPENAI)
            scope = {**scope, "path": scope["path"][start:], "raw_path": scope["raw_path"][start:]}
        elif _WITHOUT_VERSION.match(scope["path"]):
            scope = {**scope, "path": f"/v1{scope['path']}", "raw_path": b"/v1" + scope["raw_path"]}
        try:
            if scope["path"] not in _PROBES:
                check_origin(config, headers)
            if scope["path"].startswith("/v1/"):
                signed = await self._bridge.signed_user(headers)
                caller = identify(config, headers, signed, provider=client.provider)
                refuse_misdirected(config, caller, scope["path"])
                require_api_key(config, caller)
                upstream = self._bridge.limited(self._upstreams[caller.provider], caller.scope)
                await proxy(self._bridge, upstream, caller, scope, receive, client)
            elif scope["path"] in ("/mcp", "/mcp/"):
                await self.mcp.serve(headers, scope, receive, send)
            else:
                await self._router(scope, receive, send)
        except RequestError as error:
            # Once a response has begun, only cutting it short can tell the client.
            if not client.started:
                await client.fail(error)
