"""A turn's activity as a live stream: for its own caller, and for the operator."""

import time
from collections.abc import AsyncIterator
from dataclasses import replace

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from ...errors import RequestError, StoreError
from ...gate import operator_of
from ...gate.identity import bare_token
from ...jsonio import Json
from ...report.feed import MaySee
from ...report.turn_log import TurnLog
from ...scope import Scope
from ...upstream import sse
from .proxy import headers_of
from .routes import bridge_of, require_operator

_PING_SECONDS = 10
_STREAM_HEADERS = {"cache-control": "no-store", "x-accel-buffering": "no"}


class Streams:
    def __init__(self) -> None:
        self._is_stopping = False
        self.routes = [Route("/events", self._of_every_turn), Route("/turns/{id}/events", self._of_one_turn)]

    def end(self) -> None:
        """End the streams that follow every turn.

        They never end by themselves, and would hold up a shutdown.
        """
        self._is_stopping = True

    async def _of_one_turn(self, request: Request) -> Response:
        feed, turn_id = bridge_of(request).feed, request.path_params["id"]
        if not (owner := await feed.find(turn_id, await _watcher(request))):
            raise RequestError(404, "You have no turn with that id.")
        return self._stream(feed.follow(owner, turn_id), is_endless=False)

    async def _of_every_turn(self, request: Request) -> Response:
        require_operator(request, "view")
        return self._stream(bridge_of(request).feed.follow_all(), is_endless=True)

    def _stream(self, batches: AsyncIterator[list[Json]], *, is_endless: bool) -> Response:
        async def body() -> AsyncIterator[bytes]:
            sent_at = -float("inf")
            try:
                async for events in batches:
                    if events or time.monotonic() - sent_at > _PING_SECONDS:
                        sent_at = time.monotonic()
                        yield b"".join(map(sse.encode, events)) or b": ping\n\n"
                    if is_endless and self._is_stopping:
                        return
            except StoreError as error:
                yield sse.encode(RequestError(503, str(error)).body())

        return StreamingResponse(body(), headers=_STREAM_HEADERS, media_type="text/event-stream")


async def _watcher(request: Request) -> MaySee:
    bridge, headers = bridge_of(request), headers_of(request.scope)
    if operator_of(
        bridge.config, headers.get("x-bridge-token") or bare_token(headers.get("authorization", ""))
    ):
        require_operator(request, "view")
        return lambda owner, log: True
    return is_callers((await bridge.identify(headers, needs_agent=False)).scope)


def is_callers(scope: Scope) -> MaySee:
    """A test of whether a turn is this caller's.

    That includes turns whose user only the request's body named.
    """

    def may_see(owner: str, log: TurnLog) -> bool:
        return owner == scope.id or (not scope.user and owner == replace(scope, claimed_user=log.user).id)

    return may_see
