"""Shortening the results of the client's own tools."""

import time
from collections import Counter

from msgspec.structs import replace

from ..clients.results import ClientResult, client_results
from ..core.blocks import blocks_of, result_of, script_of
from ..core.events import CallFinished, ResultsShortened, ShortResult
from ..jsonio import estimate_tokens
from ..results import CUT_MARK
from .result_needs import all_results, allows_reading
from .turn import Turn


async def shorten_results(turn: Turn, *, must_fit: bool = False) -> bool:
    """Shorten the client's new results, and the old ones if the history has changed anyway. True if any was.

    `must_fit` cuts all that can be cut, whatever that costs.
    """
    state, request = turn.state, turn.request
    if must_fit:
        results = all_results(turn.exchange)
    elif request.body.get("tools"):
        start = 0 if turn.shortens_old or state.is_just_rebuilt else None
        results = client_results(request, turn.profile, turn.bridge.config.keep, start=start)
        results = [each for each in results if each.call_id not in state.shortened]
    else:
        return False
    if request.is_chained:
        results = [each for each in results if each.is_new]
    if not results:
        return False
    blocks = [(at, b) for at, message in enumerate(state.transcript.messages) for b in blocks_of(message)]
    direct = {block.get("id") for _, block in blocks if block["type"] == "tool_use" and not script_of(block)}
    places = {block.get("tool_use_id"): (at, block) for at, block in blocks if block["type"] == "tool_result"}
    may_cut = turn.offer.plan.can_read_results and (must_fit or allows_reading(request))
    # A result that the model has had before teaches nothing new.
    again = replace(turn.session.shortener, must_cut=must_fit, learns=False, read=Counter())
    shortened = {}
    for each in results:
        at, block = places.get(each.call_id, (len(state.transcript.messages), None))
        was_shortened = each.call_id in state.shortened
        now = result_of(block) if block and was_shortened else each.result
        if each.call_id not in direct or (was_shortened and (not block or CUT_MARK in now.text)):
            continue
        shortener, is_first_look = turn.session.shortener, each.is_new and not must_fit
        if not is_first_look:
            # The words that the user had said by then choose the same preview each time, so the cache holds.
            shortener = replace(again, asked_until=at + 1)
        shown = await shortener.for_model(each.tool, each.arguments, each.result, may_cut=may_cut)
        if shown != each.result.text and shown + each.notes != now.text:
            replaced = now.id if was_shortened else each.sent_id
            shortened[each.call_id] = ShortResult(replaced, shown + each.notes)
            if is_first_look:
                _log(turn, each, shown)
    if not shortened:
        return False
    saved = state.saved_chars
    turn.events.add(ResultsShortened(shortened))
    return state.saved_chars != saved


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
