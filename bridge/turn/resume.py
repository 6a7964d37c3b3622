"""The start of a turn: from the restored conversation alone, or from an earlier attempt's journal."""

from collections.abc import Sequence

from .. import prompts
from ..core import events as e
from ..core.accounts import Report, closing_events
from ..core.blocks import blocks_of
from ..core.calls import RUNNING
from ..core.state import TurnState
from ..engines.offer import RequestTools
from ..history.attempts import Earlier
from ..history.journal import writes_in
from ..history.lookup import Past
from ..history.privacy import withheld_from
from ..history.salvage import hidden_work, replay_aside
from .turn import Turn, show_handover


async def take_up(turn: Turn, past: Past) -> bool:
    """Add the turn's first events. True if an earlier attempt's work is among them."""
    restored, earlier = turn.restored, past.earlier
    start = restored.start(turn.request, turn.tools.digest)
    turn.events.add(start)
    await turn.session.results.keep(restored.cited)
    if (
        earlier
        and earlier.is_taken
        and past.repeats
        and earlier.events[:1] == [start]
        and not (earlier.has_gaps or earlier.was_read)
    ):
        await _go_on(turn, earlier.events[1:])
        return True
    await turn.handover.note_answers(restored.answered)
    if earlier and (writes_in(earlier.events) or earlier.has_gaps):
        await _put_in_doubt(turn, earlier, past)
        return True
    return False


async def _go_on(turn: Turn, events: Sequence[e.Event]) -> None:
    """Resume from exactly where the earlier attempt stopped. The client gets that part of the reply again."""
    state, offer = turn.state, None
    for event in events:
        turn.events.inherit(event)
        show_handover(turn.reply, event)
        if isinstance(event, e.ModelResponded) and state.plan:
            if offer is None or offer.plan is not state.plan:
                offer = await RequestTools.of(state.plan, turn.tools, turn.session)
            for block in filter(None, map(offer.client_visible_block, event.content)):
                if not (block["type"] == "text" and turn.request.has_output_format):
                    turn.reply.add(block)
    if inner := _writes_of_saved_scripts(state, events):
        turn.events.add(e.WritesInherited(recorded=inner))
    for call in list(state.calls.values()):
        if call.write and call.state is RUNNING:
            turn.events.add(e.WriteFinished(call.id, None))
    if state.response and state.response.cut_short and not (state.notes or state.queued):
        turn.events.add(e.NoteQueued(prompts.GO_ON))
    turn.restored.thinking_is_valid |= any(isinstance(event, e.ToolsOffered) for event in events)


def _writes_of_saved_scripts(state: TurnState, events: Sequence[e.Event]) -> list[e.Write]:
    """Those since the last response. The call that ran such a script is still open, and will run it again."""
    since = max((n for n, event in enumerate(events) if isinstance(event, e.ModelResponded)), default=0)
    # The model's own calls are answered from the journal, and its local scripts end as interrupted.
    own = {call.id for call in state.calls.values() if call.block}
    return (
        writes_in(
            event
            for event in events[since:]
            if isinstance(event, e.WriteFinished)
            or (isinstance(event, e.WriteStarted) and own.isdisjoint([event.id, event.script]))
        )
        if own
        else []
    )


async def _put_in_doubt(turn: Turn, earlier: Earlier, past: Past) -> None:
    """Tell the model what the attempt did. None of its writes is sent again unless the model insists."""
    state, report = turn.state, Report()
    if state.is_open:
        for event in closing_events(state, report):
            turn.events.add(event)
    # The notes that the attempt was itself given, which come along with its work.
    noted = ""
    if not (earlier.has_gaps or earlier.may_be_anothers):
        aside = replay_aside(state, earlier.events, report)
        blocks = [b for m in aside.transcript.messages if m["role"] == "user" for b in blocks_of(m)]
        noted = "\n".join(block.get("text", "") for block in blocks)
        for event in hidden_work(state, aside, _shown(earlier.events)):
            turn.events.add(event)
    writes, told = writes_in(earlier.events), Report()
    may_be_answered = earlier.attempt.status == "delivered" or earlier.was_read
    why = prompts.MAY_BE_RESENT if may_be_answered else prompts.CUT_SHORT
    why = why if past.repeats else prompts.BEFORE_NEW_MESSAGE
    untold = writes
    if any(each in noted for each in (prompts.ALREADY_MADE, prompts.FAILED_EARLIER, prompts.MAY_BE_ANOTHERS)):
        untold = writes_in(event for event in earlier.events if not isinstance(event, e.WritesInherited))
    if earlier.may_be_anothers:
        writes = untold = withheld_from(turn.request, writes)
    elif untold or why not in noted:
        told.parts.append(why)
    told.add_writes(prompts.ALREADY_MADE, untold, dated=True)
    if earlier.has_gaps:
        told.parts.append(prompts.JOURNAL_DAMAGED)
    await turn.session.results.keep([*report.cited, *told.cited])
    turn.events.add(e.WritesInherited(in_doubt=writes))
    if told.parts:
        turn.events.add(e.NoteQueued(told.text))
    turn.events.add(e.QueueDelivered())
    turn.restored.thinking_is_valid = False


def _shown(events: Sequence[e.Event]) -> set[str]:
    """The calls of that attempt that were the client's to run. If it got them, its history has them."""
    shown = {event.id for event in events if isinstance(event, e.CallSentToClient)}
    return shown.union(*(event.for_client for event in events if isinstance(event, e.ModelResponded)))
