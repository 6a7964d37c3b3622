"""What a conversation needs for the client's results to be shortened.

Tables need nothing added to a request. A cut needs the tools that read a result back, which come only when
that pays. In mid-conversation they cost the cache, unless they can be defined in a message.
"""

from collections import Counter
from enum import Flag, auto
from functools import partial
from typing import NamedTuple

import anyio

from ..clients.results import ClientResult, client_results
from ..core.blocks import blocks_of
from ..core.state import TurnState
from ..formats.request import ClientRequest
from ..jsonio import estimate_tokens
from ..planning.costs import Costs
from ..planning.cutting import ResultHabits
from ..planning.habits import USUAL_PASSES
from ..report.prices import rates_for
from ..results import shorten
from . import inline_tools, old_results
from .turn import Exchange, Turn

# About the size of `read_result` with `run_python`, and of the advice in a cut.
_READER_TOKENS, _ADVICE_CHARS = 200, 150
# How often a cut is followed by a look.
_LOOK_CHANCE = 0.5
_THREAD_CHARS = 100_000


class Need(Flag):
    NOTHING = 0
    TABLES = auto()
    # The tools to read a cut result, and that they can be defined in a message.
    READER = auto()
    INLINE = auto()
    # Old results are shortened too, as the history is not what the model last read.
    OLD = auto()


class _Gain(NamedTuple):
    of: ClientResult
    has_table: bool
    # The tokens that a cut would save beyond the table. None if it would not be cut.
    saved: int | None


async def need_of(exchange: Exchange, state: TurnState | None, *, learns: bool, with_old: bool) -> Need:
    """For a conversation that has no tools of the bridge's. `state` is None if it has no records."""
    bridge, request, owner = exchange.bridge, exchange.request, exchange.caller.scope.id
    if not request.body.get("tools") or request.body.get("thread"):
        return Need.NOTHING
    if request.held_cuts:
        return Need.READER
    if not request.has_replies:
        # The API may hold a long history for it, whose cache new tools would break.
        return Need.NOTHING if request.is_chained else await _opening_need(exchange, learns=learns)
    if with_old and state and state.has_cuts:
        return await _reader_again(exchange)
    start = old_results.first_unexamined(owner, request.messages) if with_old else None
    results = client_results(request, exchange.profile, bridge.config.keep, start=start)
    if state:
        results = [each for each in results if each.call_id not in state.shortened]
    need, is_settled = Need.NOTHING, True
    if gains := await _gains(exchange, results):
        need, is_settled = await _need_for(exchange, state, gains, learns=learns)
    if with_old and is_settled and not (need or state):
        old_results.note_examined(owner, request.messages)
    return need


async def need_to_fit(exchange: Exchange) -> Need:
    """For a prompt that is too long, where any cut pays."""
    gains = await _gains(exchange, all_results(exchange))
    return await _reader_again(exchange) if any(gain.saved for gain in gains) else Need.NOTHING


def all_results(exchange: Exchange) -> list[ClientResult]:
    """All that may be shortened to make a prompt fit."""
    keep = exchange.bridge.config.keep
    return client_results(exchange.request, exchange.profile, keep, start=0, of_any_tool=True)


def take_need(turn: Turn, need: Need) -> None:
    turn.needs_reader |= Need.READER in need
    turn.may_inline_reader = Need.INLINE in need
    turn.shortens_old |= Need.OLD in need


async def _opening_need(exchange: Exchange, *, learns: bool) -> Need:
    habits, owner, names = exchange.bridge.result_habits, exchange.caller.scope.id, _names(exchange.request)
    if not (allows_reading(exchange.request) and (await habits.get(owner)).starts_ready(names)):
        return Need.NOTHING
    if learns:
        cost = _costs(exchange, 0, 1).in_prefix(_READER_TOKENS)
        await habits.update(owner, lambda known: known.with_start(names, cost))
    return Need.READER


async def _need_for(
    exchange: Exchange, state: TurnState | None, gains: list[_Gain], *, learns: bool
) -> tuple[Need, bool]:
    """Also whether a later request, which may have another `tool_choice`, would leave the same ones whole."""
    bridge, owner, may_read = exchange.bridge, exchange.caller.scope.id, allows_reading(exchange.request)
    habits = await bridge.result_habits.get(owner)
    cuts = [gain for gain in gains if gain.saved is not None and not habits.is_read_whole(gain.of.tool)]
    whole = await old_results.left_whole(bridge.store, owner, [cut.of for cut in cuts if not cut.of.is_new])
    cuts, tables = [cut for cut in cuts if cut.of.call_id not in whole], [g for g in gains if g.has_table]
    old = Need.NOTHING if all(gain.of.is_new for gain in (*cuts, *tables)) else Need.OLD
    if cuts and (need := await _reader_need(exchange, state, cuts, habits, is_lost=bool(old), learns=learns)):
        return need | old, True
    if (declined := [cut.of for cut in cuts if may_read or cut.of.is_new]) and learns:
        await old_results.note_left_whole(bridge.store, owner, declined)
    return Need.TABLES | old if tables else Need.NOTHING, not cuts or (learns and len(declined) == len(cuts))


async def _gains(exchange: Exchange, results: list[ClientResult]) -> list[_Gain]:
    """For those that would be a table or a cut."""
    work = partial(_measure, results, exchange.bridge.config.limits.context_chars)
    is_large = sum(len(each.result.text) for each in results) > _THREAD_CHARS
    return await anyio.to_thread.run_sync(work) if is_large else work()


def _measure(results: list[ClientResult], limit: int) -> list[_Gain]:
    gains = []
    for each in results:
        form = partial(shorten, each.result.text, each.tool, each.arguments, limit=limit)
        shown = whole = form(advice="x" * _ADVICE_CHARS)
        saved = None
        if shown.is_cut:
            whole = form(advice=None)
            saved = estimate_tokens(whole.text) - estimate_tokens(shown.text)
        if shown.text != each.result.text:
            gains.append(_Gain(each, whole.text != each.result.text, saved))
    return gains


async def _reader_again(exchange: Exchange) -> Need:
    """For a conversation that must have the tools. They go where it most likely had them."""
    habits = await exchange.bridge.result_habits.get(exchange.caller.scope.id)
    if habits.starts_ready(_names(exchange.request)) or not await inline_tools.is_available(exchange):
        return Need.READER | Need.OLD
    return Need.READER | Need.OLD | Need.INLINE


async def _reader_need(
    exchange: Exchange,
    state: TurnState | None,
    cuts: list[_Gain],
    habits: ResultHabits,
    *,
    is_lost: bool,
    learns: bool,
) -> Need:
    """Nothing if the cuts would not pay for the tools. `is_lost` says that the cache lacks the messages."""
    request, may_read = exchange.request, allows_reading(exchange.request)
    if is_lost and may_read and habits.starts_ready(_names(request)):
        return Need.READER
    prefix = estimate_tokens([request.system, request.body["tools"]])
    messages = state.transcript.messages if state else request.messages
    others = estimate_tokens(messages) - sum(estimate_tokens(cut.of.result.text) for cut in cuts)
    before = max(prefix, request.held_tokens) + max(0, others)
    is_counted = state and state.context_tokens and not is_lost
    costs = _costs(exchange, before, state.context_tokens / before if state and is_counted else 1)
    savings: Counter[str] = Counter()
    for result, _, tokens in cuts:
        saving = costs.saving_of_cut(tokens or 0, habits.whole_read_chance(result.tool), _LOOK_CHANCE)
        savings[result.tool] += max(0, round(saving))
    reader = costs.in_messages(_READER_TOKENS)
    if await inline_tools.is_available(exchange):
        return Need.READER | Need.INLINE if may_read and savings.total() > reader else Need.NOTHING
    is_cached = request.is_cached
    change = costs.rewrite(prefix if is_lost else before) * is_cached + reader
    # Manual thinking cannot go on in a tool loop whose earlier thinking was left out.
    in_loop = any(block["type"] == "tool_result" for block in blocks_of(request.messages[-1]))
    must_wait = request.thinks_manually and (in_loop or not is_lost)
    pays = may_read and savings.total() > change and not must_wait
    if learns and may_read:
        to_start_ready = 0 if pays else costs.rewrite(prefix) * is_cached
        await exchange.bridge.result_habits.update(
            exchange.caller.scope.id, lambda known: known.with_savings(savings, to_start_ready)
        )
    return Need.READER if pays else Need.NOTHING


def allows_reading(request: ClientRequest) -> bool:
    return request.tool_choice.get("type") not in ("none", "tool")


def _names(request: ClientRequest) -> set[str]:
    return {tool.get("name", "") for tool in request.body.get("tools") or ()}


def _costs(exchange: Exchange, tokens: int, scale: float) -> Costs:
    """The cost model for the rest of a conversation, assuming that it goes on for as long again."""
    request = exchange.request
    passes = max(USUAL_PASSES, len(request.messages))
    return Costs(passes, tokens * scale, 1, scale, rates_for(request.model, exchange.bridge.config.prices))
