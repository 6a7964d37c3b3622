"""A request that the bridge only passes on. Its bill is logged, and nothing of its content."""

import time
from collections.abc import Coroutine, Mapping

import anyio

from ..errors import Provider
from ..formats.base import Cause
from ..report.openai_usage import OpenAIMeter
from ..report.turn_log import UNTOUCHED, RoundLog, TurnLog
from ..report.usage import AnyMeter, meter_for
from ..upstream.api import Client, relay
from . import untouched_calls
from .result_needs import all_results
from .turn import Exchange

_HISTORY = "untouched"
_HEADERS = {"x-bridge-engine": UNTOUCHED, "x-bridge-history": _HISTORY}


async def pass_through(
    exchange: Exchange, *, may_miss_rounds: bool = False, may_shorten: bool = False
) -> bool:
    """Relay the request.

    Returns False, with nothing sent, if the API refuses it for missing hidden rounds, or as too long
    while it has results that `may_shorten` allows to be shortened.
    """

    def can_be_mended(refusal: bytes) -> bool:
        cause = exchange.wire.upstream_error(400, {}, refusal).cause
        if may_shorten and Cause.CONTEXT_WINDOW in cause:
            return bool(all_results(exchange))
        return may_miss_rounds and bool(cause & (Cause.SIGNATURE | Cause.SCRIPT_LEFT_OPEN))

    started, client = time.time(), _MeteredClient(exchange.output.client, exchange.caller.provider)
    headers = exchange.output.headers | _HEADERS
    unless = can_be_mended if may_miss_rounds or may_shorten else None
    request = exchange.request
    if reason := request.untouched_because or request.adds_nothing_because or request.left_whole_because:
        headers["x-bridge-engine-reason"] = reason
    unfinished = "error"
    try:
        return await relay(request.http, exchange.upstream, client, headers, unless)
    except anyio.get_cancelled_exc_class():
        unfinished = "cancelled"
        raise
    finally:
        if client.meter and not exchange.only_counts:
            if isinstance(client.meter, OpenAIMeter):
                untouched_calls.remember(exchange, client.meter)
            await _log(exchange, client.meter, started, unfinished)


async def _log(exchange: Exchange, meter: AnyMeter, started: float, unfinished: str) -> None:
    """`unfinished` is the outcome of a response that has no stop reason."""
    request, scope, seconds = exchange.request, exchange.caller.scope, time.time() - started
    passes, stop_reason = meter.read(request.model)
    outcome = stop_reason or unfinished
    log = TurnLog(
        id=exchange.turn_id,
        conversation=exchange.turn_id,
        agent=scope.agent,
        user=scope.logged_user,
        model=request.model,
        provider=exchange.caller.provider,
        started=started,
        engine=UNTOUCHED,
        history=_HISTORY,
        seconds=seconds,
        outcome=outcome,
        rounds=[RoundLog(started, seconds, outcome, len(passes))],
        passes=passes,
    )
    exchange.bridge.announce(log, request.http.headers)
    with anyio.CancelScope(shield=True):
        await exchange.bridge.save_log(scope, log)


class _MeteredClient:
    def __init__(self, client: Client, provider: Provider) -> None:
        self._client, self._provider = client, provider
        # None unless the API has begun a response that it bills.
        self.meter: AnyMeter | None = None

    async def start(self, status: int, headers: Mapping[str, str]) -> None:
        if status == 200:
            self.meter = meter_for(self._provider, headers.get("content-type", ""))
        await self._client.start(status, headers)

    # Not `async`, which would cost each chunk of a stream one more frame.
    def send(self, data: bytes, *, last: bool = False) -> Coroutine[object, object, None]:
        if self.meter:
            self.meter.feed(data)
        return self._client.send(data, last=last)
