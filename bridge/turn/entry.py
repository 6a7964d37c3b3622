"""A client's request: passed through untouched, or made into a turn."""

from dataclasses import replace
from functools import partial
from urllib.parse import quote
from weakref import WeakKeyDictionary

import structlog

from ..catalog import Catalog
from ..clients import profile_for
from ..clients.adoption import ClientTools
from ..clients.claude_code import is_restricted_subagent
from ..clients.end_user import with_claimed_user
from ..core.calls import IllegalMoveError
from ..errors import RequestError, StoreError
from ..formats.anthropic import MESSAGES, connectors
from ..formats.base import WireFormat
from ..formats.request import TOO_DEEP
from ..gate import Caller
from ..history.attempts import Attempts
from ..history.checkpoints import History
from ..history.lookup import Past, look_up
from ..history.restore import restore
from ..report.turn_log import new_turn_id
from ..result import Result
from ..runtime import Bridge
from ..tools.admission import Admission
from ..upstream.api import Client, Request, Upstream
from . import driver, inline_tools, old_results
from .output import Output
from .pass_through import pass_through
from .result_needs import Need, all_results, need_of, take_need
from .turn import Exchange, Turn

log = structlog.get_logger()

# For each catalog, its latest view without the tools that a client has too.
_views: WeakKeyDictionary[Catalog, tuple[set[str], Catalog]] = WeakKeyDictionary()


async def respond(
    bridge: Bridge,
    caller: Caller,
    http: Request,
    upstream: Upstream,
    client: Client,
    wire: WireFormat = MESSAGES,
) -> None:
    """Answer one request. `http` has the caller's headers for upstream.

    A `RequestError` is raised before anything is sent, unless the connection of an untouched request breaks.
    """
    with Admission(bridge):
        bridge.requests_seen += 1
        try:
            exchange = open_exchange(bridge, caller, http, upstream, client, wire)
            if opened := await open_turn(exchange):
                turn, last_known, ambiguous = opened
                past = await _look_up(turn, last_known, ambiguous)
                try:
                    await driver.run(turn, past)
                finally:
                    turn.output.stop_pings()
        except RecursionError:
            raise RequestError(400, TOO_DEEP) from None


def open_exchange(
    bridge: Bridge, caller: Caller, http: Request, upstream: Upstream, client: Client, wire: WireFormat
) -> Exchange:
    request, turn_id = wire.parse_request(http), new_turn_id()
    if (scope := with_claimed_user(caller.scope, request.body)) is not caller.scope:
        caller = replace(caller, scope=scope)
    output = Output(client, wire.reply_writer(request), {"x-bridge-turn": turn_id})
    return Exchange(bridge, caller, wire, request, profile_for(http.headers), upstream, output, turn_id)


async def open_turn(exchange: Exchange, *, learns: bool = True) -> tuple[Turn, int, set[int]] | None:
    """The turn, the index of the last reply that has a record, and those of ambiguous replies.

    None if there was nothing to add and nothing to put back, so that the request has been passed on.
    Without `learns`, it leaves no trace in the caller's habits.
    """
    bridge, request = exchange.bridge, exchange.request
    if request.untouched_because:
        # Its copy of a reply may have the thinking that led to a hidden call.
        if not await pass_through(exchange, may_miss_rounds=request.has_replies):
            request.drop_thinking()
            await pass_through(exchange)
        return None
    if _should_pass_through(exchange) and not (
        request.has_replies and request.add_nothing("it is a side request")
    ):
        await pass_through(exchange)
        return None
    has_connectors = _take_over_connectors(exchange)
    scope, tools = exchange.caller.scope, ClientTools(request, exchange.profile, bridge.config.keep)
    served = await bridge.gate.catalog(scope)
    catalog = await _offered_catalog(exchange, tools, served)
    choice = request.tool_choice
    is_forced_elsewhere = choice.get("type") == "tool" and choice.get("name") not in catalog.tools
    # Tools that are all held back, or that a connector may yet list, still need ours beside them.
    has_more = has_connectors or catalog.held_back is not None
    is_wanted = (catalog.tools or has_more) and choice.get("type") != "none" and not is_forced_elsewhere
    history = History(bridge.store, scope, request, exchange.profile)
    try:
        await history.load(bridge.config.limits)
    except StoreError as error:
        log.warning("going on without the hidden rounds", error=str(error))
        history = History(bridge.store, scope, request, exchange.profile)
    stored = history.stored
    need = Need.NOTHING
    if not (catalog.tools or stored):
        need = await need_of(exchange, None, learns=learns, with_old=old_results.may_shorten(request, None))
    if not (is_wanted or stored or need):
        # Its thinking or its open script may be bound to hidden rounds or tables that the store has lost.
        may_miss_rounds = bool(catalog.tools or (tools.names and request.has_replies))
        if await pass_through(exchange, may_miss_rounds=may_miss_rounds, may_shorten=True):
            return None
    if request.body.get("thread"):
        message = "ptc-bridge needs the whole history with each request, so it cannot use `thread`."
        raise RequestError(400, message, code="thread_unsupported_request")
    try:
        restored = history.restore(tools.digest, exchange.wire)
    except IllegalMoveError as error:
        log.error("going on without the hidden rounds, which do not fit together", error=str(error))
        restored = restore(request, exchange.profile, tools.digest, {})
    plan = restored.state.plan
    with_old = bool(stored or catalog.tools) and old_results.may_shorten(request, restored)
    if stored and not (catalog.tools or (plan and plan.can_read_results)):
        need = await need_of(exchange, restored.state, learns=learns, with_old=with_old)
    elif with_old and plan and plan.inline_at and not catalog.tools:
        need = Need.READER | Need.INLINE if await inline_tools.is_available(exchange) else Need.READER
    turn = Turn(exchange, tools, catalog, served, restored)
    turn.learns, turn.needs_reader, turn.shortens_old = learns, has_more, with_old
    take_need(turn, need & ~Need.INLINE if has_more else need)
    turn.session.current_catalog = partial(_offered_catalog, exchange, tools, None)
    turn.session.results.find_sent = partial(_sent_result, exchange)
    return turn, max(stored, default=-1), history.ambiguous


def _sent_result(exchange: Exchange, result_id: str) -> Result | None:
    return next((each.result for each in all_results(exchange) if each.result.id == result_id), None)


async def _offered_catalog(exchange: Exchange, tools: ClientTools, served: Catalog | None) -> Catalog:
    """The servers' tools, with those of the client's that the bridge adopts."""
    gate, scope = exchange.bridge.gate, exchange.caller.scope
    if served is None:
        served = await gate.catalog(scope)
    if tools.searched and not served.tools and exchange.bridge.config.engine != "direct":
        return await gate.catalog(scope, tools.searched)
    both = await gate.catalog(scope, tools.adopted, tools.adopted_key) if tools.adopted else served
    return _without_duplicates(both, tools)


def _should_pass_through(exchange: Exchange) -> bool:
    """Whether this is one of an agent's side requests, which have no use for tools of ours."""
    request = exchange.request
    has_tools = request.body.get("tools") or request.body.get("mcp_servers")
    if exchange.bridge.config.attach == "with-tools" and not has_tools:
        return True
    return is_restricted_subagent(request) or exchange.profile.should_pass_through(request)


def _take_over_connectors(exchange: Exchange) -> bool:
    taken, passed = connectors.take_over(exchange.request.body, exchange.bridge.config.connectors)
    if passed:
        exchange.output.headers["x-bridge-connectors-passed"] = ", ".join(map(quote, passed))[:1000]
    if taken:
        exchange.caller = replace(exchange.caller, scope=replace(exchange.caller.scope, connectors=taken))
    return bool(taken)


async def _look_up(turn: Turn, last_known: int, ambiguous: set[int]) -> Past:
    try:
        attempts = Attempts(turn.bridge.store, turn.scope.id, turn.scope.unclaimed_id)
        return await look_up(attempts, turn.job, turn.log.id, last_known, ambiguous)
    except StoreError as error:
        log.warning("cannot tell whether this is a retry", turn=turn.log.id, error=str(error))
        return Past(is_unknown=True)


def _without_duplicates(catalog: Catalog, tools: ClientTools) -> Catalog:
    """Where the client has a tool too, its own wins."""
    held = catalog.held_back
    names = {*catalog.duplicates(tools.usable), *(held.duplicates(tools.usable) if held else ())}
    if not names:
        return catalog
    if (cached := _views.get(catalog)) is None or cached[0] != names:
        view = catalog.only(lambda tool: tool.name not in names)
        held = held and held.only(lambda tool: tool.name not in names)
        view.held_back = held if held and held.tools else None
        cached = _views[catalog] = names, view
    return cached[1]
