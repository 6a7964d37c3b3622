"""Shortening the results of the client's own tools.

Tables need nothing added to a request. A cut needs the tools that read a result back, which come only when
that pays. In mid-conversation they cost the cache, unless they can be defined in a message.
"""

import time
from collections import Counter
from enum import Enum, auto
from functools import partial

import anyio

from ..clients.results import ClientResult, client_results
from ..core.blocks import blocks_of, script_of
from ..core.events import CallFinished, ResultsShortened, ShortResult
from ..core.state import TurnState
from ..jsonio import estimate_tokens
from ..planning.costs import Costs
from ..planning.cutting import ResultHabits
from ..planning.habits import USUAL_PASSES
from ..report.prices import rates_for
from ..results import shorten
from . import inline_tools
from .turn import Exchange, Turn

# About the size of `read_result` with `run_python`, and of the advice in a cut.
_READER_TOKENS, _ADVICE_CHARS = 200, 150
# How often a cut is followed by a look.
_LOOK_CHANCE = 0.5
_THREAD_CHARS = 100_000


class Need(Enum):
    NOTHING = auto()
    TABLES = auto()
    # The tools to read a cut result: among the request's tools, or in a message.
    READER = auto()
    INLINE_READER = auto()


async def need_of(exchange: Exchange, state: TurnState | None, *, learns: bool) -> Need:
    """For a conversation that has no tools of the bridge's. `state` is None if it was untouched so far."""
    bridge, request, owner = exchange.bridge, exchange.request, exchange.caller.scope.id
    tools = request.body.get("tools")
    if not tools or request.body.get("thread"):
        return Need.NOTHING
    may_read = request.tool_choice.get("type") not in ("none", "tool")
    if not request.has_replies:
        habits, names = await bridge.result_habits.get(owner), {tool.get("name", "") for tool in tools}
        if not (may_read and habits.starts_ready(names)):
            return Need.NOTHING
        if learns:
            cost = _costs(exchange, 0, 1).in_prefix(_READER_TOKENS)
            await bridge.result_habits.update(owner, lambda known: known.with_start(names, cost))
        return Need.READER
    if not (new := client_results(request, exchange.profile, bridge.config.keep)):
        return Need.NOTHING
    habits = await bridge.result_habits.get(owner)
    work = partial(_sizes, new, bridge.config.limits.context_chars)
    is_large = sum(len(each.result.text) for each in new) > _THREAD_CHARS
    has_table, saved = await anyio.to_thread.run_sync(work) if is_large else work()
    saved = [(tool, tokens) for tool, tokens in saved if not habits.is_read_whole(tool)]
    if saved and (
        need := await _reader_need(exchange, state, new, saved, habits, may_read=may_read, learns=learns)
    ):
        return need
    return Need.TABLES if has_table else Need.NOTHING


async def shorten_results(turn: Turn) -> None:
    """Shorten the client's new results.

    Earlier ones are shortened only if the history is being rebuilt anyway.
    """
    if not turn.request.body.get("tools"):
        return
    state, shortener = turn.state, turn.session.shortener
    only_new = not state.is_just_rebuilt
    results = client_results(turn.request, turn.profile, turn.bridge.config.keep, only_new=only_new)
    if not (results := [each for each in results if each.call_id not in state.shortened]):
        return
    blocks = (block for message in state.transcript.messages for block in blocks_of(message))
    direct = {block.get("id") for block in blocks if block["type"] == "tool_use" and not script_of(block)}
    may_cut = turn.offer.plan.can_read_results and turn.request.tool_choice.get("type") not in (
        "none",
        "tool",
    )
    shortened = {}
    for each in results:
        if each.call_id in direct:
            shown = await shortener.for_model(each.tool, each.arguments, each.result, may_cut=may_cut)
            if shown != each.result.text:
                shortened[each.call_id] = ShortResult(each.sent_id, shown + each.notes)
                _log(turn, each, shown)
    if shortened:
        turn.events.add(ResultsShortened(shortened))


def _sizes(results: list[ClientResult], limit: int) -> tuple[bool, list[tuple[str, int]]]:
    """Whether any is shorter as a table, and the tokens that each cut would save beyond that."""
    has_table, saved = False, []
    for each in results:
        form = partial(shorten, each.result.text, each.tool, each.arguments, limit=limit)
        shown = whole = form(advice="x" * _ADVICE_CHARS)
        if shown.is_cut:
            whole = form(advice=None)
            saved.append((each.tool, estimate_tokens(whole.text) - estimate_tokens(shown.text)))
        has_table |= whole.text != each.result.text
    return has_table, saved


async def _reader_need(
    exchange: Exchange,
    state: TurnState | None,
    new: list[ClientResult],
    saved: list[tuple[str, int]],
    habits: ResultHabits,
    *,
    may_read: bool,
    learns: bool,
) -> Need | None:
    """How the tools to read these cuts are added. None if the cuts would not pay for them."""
    request = exchange.request
    prefix = estimate_tokens([request.system, request.body["tools"]])
    messages = state.transcript.messages if state else request.messages
    before = max(
        prefix, prefix + estimate_tokens(messages) - sum(estimate_tokens(e.result.text) for e in new)
    )
    costs = _costs(exchange, before, state.context_tokens / before if state and state.context_tokens else 1)
    savings: Counter[str] = Counter()
    for tool, tokens in saved:
        savings[tool] += max(
            0, round(costs.saving_of_cut(tokens, habits.whole_read_chance(tool), _LOOK_CHANCE))
        )
    reader = costs.in_messages(_READER_TOKENS)
    if await inline_tools.is_available(exchange):
        return Need.INLINE_READER if may_read and savings.total() > reader else None
    is_cached = request.is_cached
    change = costs.rewrite(before) * is_cached + reader
    # Manual thinking cannot go on in a tool loop whose earlier thinking was left out.
    pays = may_read and savings.total() > change and not request.thinks_manually
    if learns:
        to_start_ready = 0 if pays else costs.rewrite(prefix) * is_cached
        await exchange.bridge.result_habits.update(
            exchange.caller.scope.id, lambda known: known.with_savings(savings, to_start_ready)
        )
    return Need.READER if pays else None


def _costs(exchange: Exchange, tokens: int, scale: float) -> Costs:
    """The cost model for the rest of a conversation, assuming that it goes on for as long again."""
    request = exchange.request
    passes = max(USUAL_PASSES, len(request.messages))
    return Costs(passes, tokens * scale, 1, scale, rates_for(request.model, exchange.bridge.config.prices))


def _log(turn: Turn, each: ClientResult, shown: str) -> None:
    whole = estimate_tokens(each.result.text)
    # A call to an adopted tool is in the log already.
    for call in turn.log.calls:
        if call.server == "client" and not call.script and call.result_tokens == call.context_tokens == whole:
            call.context_tokens = estimate_tokens(shown)
            return
    turn.events.add(
        CallFinished(
            each.call_id,
            each.tool,
            each.arguments,
            "ok",
            server="client",
            started=time.time(),
            result_tokens=whole,
            context_tokens=estimate_tokens(shown),
        )
    )
