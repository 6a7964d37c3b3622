"""`count_tokens`: the size of the first round that a request would really send."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from ..errors import RequestError
from ..formats.anthropic import MESSAGES
from ..formats.anthropic.upstream_body import count_body
from ..formats.base import Cause, RoundRequest, WireFormat
from ..formats.request import TOO_DEEP
from ..gate import Caller
from ..jsonio import BAD_JSON, Json, dumps, loads
from ..report.baseline import CODE_EXECUTION_TOKENS
from ..runtime import Bridge
from ..tools.admission import Admission
from ..upstream.api import Client, Request, Upstream
from . import context_window
from .client_results import shorten_results
from .entry import open_exchange, open_turn
from .inline_tools import with_beta
from .originals import Originals
from .prefetch import prefetch
from .prepare import close_scripts, deliver_notes, offer_tools, rebuild_history, shorten_all
from .round_request import repeat_instructions, round_request
from .turn import Turn

# From a format's request and a round, the body that its counting endpoint takes.
CountBody = Callable[[Any, RoundRequest], Json]


async def count_tokens(
    bridge: Bridge,
    caller: Caller,
    http: Request,
    upstream: Upstream,
    client: Client,
    wire: WireFormat = MESSAGES,
    body_of: CountBody = count_body,
) -> None:
    """It runs no tool and stores no turn."""
    with Admission(bridge):
        try:
            exchange = open_exchange(bridge, caller, http, upstream, client, wire)
            exchange.only_counts = True
            if opened := await open_turn(exchange, learns=False):
                await _count(opened[0], body_of)
        except RecursionError:
            raise RequestError(400, TOO_DEEP) from None


async def _count(turn: Turn, body_of: CountBody) -> None:
    await offer_tools(turn)
    await shorten_results(turn)
    if turn.state.is_open or turn.state.calls:
        await close_scripts(turn, "")  # Only a running script could give the rest of that round.
    await prefetch(turn)
    without_server_tools = False
    while True:
        deliver_notes(turn)
        repeat_instructions(turn)
        body = body_of(turn.request, await Originals(turn).put_in(round_request(turn)))
        added = _take_out_server_tools(body, turn.offer.plan.tools) if without_server_tools else 0
        http, plan = turn.request.http, turn.offer.plan
        asking = replace(http, headers=with_beta(http.headers, plan), body=dumps(body))
        async with turn.upstream.send(asking) as response:
            status, headers, data = response.status, response.headers, await response.read()
        cause = turn.wire.upstream_error(status, headers, data).cause
        if Cause.SIGNATURE in cause and not turn.state.is_just_rebuilt:
            await rebuild_history(turn)
            await shorten_all(turn)
        elif plan.inline_at and status == 400:
            await rebuild_history(turn)
        elif Cause.ADDITIONS in cause and turn.request.has_server_tools and not without_server_tools:
            without_server_tools = True
            await rebuild_history(turn)
        elif status != 200 or not (counted := _counted(data)):
            break
        elif not await context_window.make_room(turn, counted["input_tokens"] + added):
            data = dumps({**counted, "input_tokens": counted["input_tokens"] + added})
            break
    await turn.output.client.start(status, {**headers, **turn.output.headers})
    await turn.output.client.send(data, last=True)


def _counted(data: bytes) -> Json | None:
    try:
        counted: Json = loads(data)
        return counted if type(counted["input_tokens"]) is int else None
    except (KeyError, TypeError, *BAD_JSON):
        return None


def _take_out_server_tools(body: Json, ours: list[Json]) -> int:
    """The endpoint has been known to refuse them. Gives the tokens that they would have added."""
    names = {tool["name"] for tool in ours if "type" in tool}
    body["tools"] = [
        {key: value for key, value in tool.items() if key != "allowed_callers"}
        for tool in body["tools"]
        if tool.get("name") not in names
    ]
    return CODE_EXECUTION_TOKENS * ("code_execution" in names)
