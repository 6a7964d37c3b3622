"""The upstream for a caller that has limits.

Every round and every untouched request goes through `send`. It checks the models, the budgets and the rate
first, and charges for the request afterwards.
"""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from urllib.parse import unquote

import anyio
import msgspec
import structlog

from ..config.globs import matches
from ..config.models import Config
from ..errors import Provider, RequestError
from ..jsonio import BAD_JSON, dumps, why_unreadable
from ..report.fees import Fees, container_session
from ..report.prices import context_window, dollars_for, rates_for
from ..report.turn_log import Pass
from ..report.usage import AnyMeter, meter_for
from ..scope import Scope
from ..upstream.api import Request, Response, Upstream
from .budgets import Budgets, budgets_for

log = structlog.get_logger()

# What may be posted without running a model.
_FREE = re.compile(
    r"/v1/(messages/count_tokens|responses/input_tokens|(files|skills|conversations)(/[\w/-]*)?)/?"
)
_BYTES_PER_TOKEN = 4
# What surrounds the text in an event of a stream.
_EVENT_BYTES = 115
# OpenAI's events have about a token each, in a wrapping of any size.
_OPENAI_TOKEN_MARK = b'"delta":'


class _Named(msgspec.Struct):
    model: str | None = None


class _Body(msgspec.Struct):
    model: str
    fallbacks: list[_Named] | str | None = None
    # An advisor is a tool with a model.
    tools: list[_Named] | None = None
    background: bool | None = None


_decode = msgspec.json.Decoder(_Body).decode


def has_limits(config: Config, agent: str | None) -> bool:
    return (
        _allowed_models(config, agent) is not None
        or bool(config.budgets and budgets_for(config, agent))
        or any(each.requests and (each.agents is None or agent in each.agents) for each in config.rate_limits)
    )


class LimitedUpstream:
    def __init__(
        self, upstream: Upstream, budgets: Budgets, config: Callable[[], Config], scope: Scope
    ) -> None:
        self._upstream, self._budgets, self._config, self._scope = upstream, budgets, config, scope
        self.url, self.platform = upstream.url, upstream.platform

    @asynccontextmanager
    async def send(self, request: Request) -> AsyncIterator[Response]:
        config, path = self._config(), unquote(request.target.partition("?")[0])
        if request.method in ("GET", "HEAD", "DELETE") or _FREE.fullmatch(path):
            async with self._upstream.send(request) as response:
                yield response
            return
        try:
            bill = _Bill(self._check_models(config, request, path), len(request.body), request.provider)
            await self._budgets.admit(config, self._scope)
        except RequestError as error:
            log.warning("request refused", agent=self._scope.agent, user=self._scope.user, error=str(error))
            yield _as_response(error, request.provider)
            return
        try:
            async with self._upstream.send(request) as response:
                yield bill.watch(response)
        except anyio.get_cancelled_exc_class():
            bill.was_abandoned = True
            raise
        finally:
            with anyio.CancelScope(shield=True):
                if budgets_for(config, self._scope.agent):
                    await self._charge(config, request, bill)

    async def _charge(self, config: Config, request: Request, bill: "_Bill") -> None:
        fees = bill.fees()
        dollars = bill.dollars(config) * fees.factor + fees.search_dollars
        for container in fees.containers:
            seconds, price = container_session(request.provider, request.body)
            dollars += price * await self._budgets.starts_session(container, seconds)
        await self._budgets.charge(config, self._scope, dollars)

    def _check_models(self, config: Config, request: Request, path: str) -> str:
        """Returns the model that is asked for, if it and every other that the request names may run."""
        if not request.body:
            message = "cannot be counted, so it is not served to a caller with a budget, a rate or `models`."
            raise RequestError(403, f"{request.method} {path[:100]} {message}")
        try:
            asked = _decode(request.body)
        except BAD_JSON as error:
            why = why_unreadable(request.body, error)
            raise RequestError(400, f"The request's models cannot be read: {why}") from None
        agent = self._scope.agent
        globs, has_budget = _allowed_models(config, agent), bool(budgets_for(config, agent))
        if asked.background and has_budget:
            raise RequestError(403, "A background response cannot be counted, and this caller has a budget.")
        if isinstance(asked.fallbacks, str) and globs is not None:
            raise RequestError(
                403, f"Agent {agent!r} may use only some models, so name each of the fallbacks."
            )
        others = [*(asked.tools or ()), *(asked.fallbacks if isinstance(asked.fallbacks, list) else ())]
        for model in (asked.model, *(other.model for other in others if other.model)):
            if globs is not None and not any(matches(model, glob) for glob in globs):
                message = f"Agent {agent!r} may not use {model[:100]!r}. Its models are: {', '.join(globs)}."
                raise RequestError(403, message, code="model_not_allowed")
            if has_budget and rates_for(model, config.prices) is None:
                message = f"{model[:100]!r} has no price, so no budget could count it. Add it to [prices]."
                raise RequestError(403, message, code="model_has_no_price")
        return asked.model


class _Bill:
    """What one request cost: by the API's own counts, or by an estimate where it ended before those came."""

    def __init__(self, model: str, request_bytes: int, provider: Provider) -> None:
        self._model, self._request_bytes, self._provider = model, request_bytes, provider
        self._meter: AnyMeter | None = None
        self._is_refused = self.was_abandoned = False
        self._text_bytes = 0

    def watch(self, response: Response) -> Response:
        if response.status != 200:
            self._is_refused = True
            return response
        meter = self._meter = meter_for(self._provider, response.headers.get("content-type", ""))

        async def chunks() -> AsyncIterator[bytes]:
            async for chunk in response.chunks:
                meter.feed(chunk)
                if self._provider == "openai" and (pieces := chunk.count(_OPENAI_TOKEN_MARK)):
                    self._text_bytes += pieces * _BYTES_PER_TOKEN
                else:
                    self._text_bytes += len(chunk) - _EVENT_BYTES * chunk.count(b"data:")
                yield chunk

        return Response(response.status, response.headers, chunks())

    def fees(self) -> Fees:
        return self._meter.fees() if self._meter else Fees()

    def dollars(self, config: Config) -> float:
        if self._is_refused or not (self._meter or self.was_abandoned):
            return 0
        passes, stop_reason = self._meter.read(self._model) if self._meter else ([], None)
        # A Chat stream has no counts unless its client asked for them.
        if stop_reason is None or (self._provider == "openai" and not passes and stop_reason != "error"):
            prompt = min(self._request_bytes // _BYTES_PER_TOKEN, context_window(self._model))
            passes = passes or [Pass(prompt)]
            passes[-1].output_tokens = max(passes[-1].output_tokens, self._text_bytes // _BYTES_PER_TOKEN)
        for one in passes:
            # A model that the API chose, and that has no price, counts as the one that was asked for.
            if rates_for(one.model, config.prices) is None:
                one.model = self._model
        return dollars_for(passes, config.prices) or 0


def _as_response(error: RequestError, provider: Provider) -> Response:
    """A refusal in the form of the API's own, so that it takes the same way to the client."""

    async def body() -> AsyncIterator[bytes]:
        yield dumps(error.body(provider))

    return Response(error.status, {"content-type": "application/json", **error.headers}, body())


def _allowed_models(config: Config, agent: str | None) -> list[str] | None:
    return config.agents[agent].models if agent in config.agents else None
