"""Converts one SDK request for the engine, and the engine's requests and reply for the SDK."""

from dataclasses import replace
from typing import Any, TypeVar

import httpx2
from anthropic import APIRequest, APIResponse, AsyncAPIResponse, not_given, omit

from ...errors import RequestError
from ...gate import Caller, identify
from ...jsonio import dumps, loads
from ...runtime import Bridge
from ...turn import HANDLERS
from ...upstream.api import Request
from ...upstream.model_support import MODELS_API_SECONDS
from .clients import credential_name, platform_of
from .sdk_private import client_behind, raw_response_header, request_bytes
from .thread_messages import Post, SdkCaller, SdkUpstream

R = TypeVar("R", APIResponse[Any], AsyncAPIResponse[Any])


def is_turn(request: APIRequest) -> bool:
    return request.method.lower() == "post" and request.path in HANDLERS and request.json is not None


def without_bridge_headers(request: APIRequest) -> APIRequest:
    ours = {name: omit for name in request.headers if name.lower().startswith("x-bridge-")}
    return request.copy(headers={**request.headers, **ours}) if ours else request


class SdkRequest:
    def __init__(self, request: APIRequest, call_next: object) -> None:
        self._request = request
        self._client = client_behind(call_next)
        self._credential = credential_name(self._client)
        self._body = request_bytes(request.json)
        self._raw_header = raw_response_header()
        given = {name.lower(): value for name, value in request.headers.items()}
        given.pop(self._raw_header.lower(), None)
        given.setdefault("x-stainless-retry-count", str(request.retries_taken))
        self._headers = {name: value for name, value in given.items() if isinstance(value, str)}
        # The client would add its default headers again, unless it is told not to.
        self._omitted = dict.fromkeys(given, omit)
        self.streams = request.stream

    async def run(self, bridge: Bridge, post: Post) -> None:
        """The turn, in the engine's thread."""
        upstream = SdkUpstream(str(self._client.base_url), platform_of(self._client), post)
        client, limit = SdkCaller(post), bridge.config.limits.request_bytes
        try:
            caller = await self._caller(bridge)
            if len(self._body) > limit:
                raise RequestError(413, f"The request is larger than the limit of {limit:,} bytes.")
            request = Request("POST", self._request.url, caller.headers, self._body)
            limited = bridge.limited(upstream, caller.scope)
            await HANDLERS[self._request.path](bridge, caller, request, limited, client)
        except RequestError as error:
            if client.started:
                raise
            await client.start(error.status, {"content-type": "application/json", **error.headers})
            await client.send(dumps(error.body()), last=True)

    async def _caller(self, bridge: Bridge) -> Caller:
        config = bridge.config
        if config.upstream.api_key:
            own = config.upstream.model_copy(update={"api_key": None})
            config = config.model_copy(update={"upstream": own})
        headers = self._headers
        if is_signed_later := not (headers.get("authorization") or headers.get("x-api-key")):
            headers = {**headers, "authorization": self._credential}
        caller = identify(config, headers, await bridge.signed_user(headers))
        if is_signed_later:
            caller.headers.pop("authorization", None)
        # Unlike a proxy's cookies, these are meant for the upstream host.
        cookie = {"cookie": headers["cookie"]} if "cookie" in headers else {}
        return replace(caller, headers=caller.headers | cookie)

    def outgoing(self, http: Request) -> APIRequest:
        body = loads(http.body) if http.body else None
        # `copy` alone cannot turn streaming on, and would copy the whole history each round.
        blank = APIRequest(
            options=self._request.options.model_copy(update={"json_data": None}),
            cast_to=self._request.cast_to,
            stream=bool(body and body.get("stream")),
            stream_cls=self._request.stream_cls,
            retries_taken=self._request.retries_taken,
        )
        return blank.copy(
            method=http.method.lower(),
            url=http.target,
            headers={**self._omitted, **http.headers, self._raw_header: "stream"},
            body=body,
            # The turn's own deadline cannot interrupt the application's thread.
            timeout=MODELS_API_SECONDS if body is None else not_given,
        )

    def unsent(self) -> httpx2.Request:
        """For the response to a request that the bridge refused by itself."""
        return httpx2.Request("POST", self._client.base_url.join(self._request.url.lstrip("/")))

    def wrap(self, kind: type[R], response: httpx2.Response) -> R:
        request = self._request
        return kind(
            raw=response,
            cast_to=request.cast_to,
            client=self._client,
            stream=request.stream,
            stream_cls=request.stream_cls,
            options=request.options,
            retries_taken=request.retries_taken,
        )
