"""What each event does to a turn's state."""

from collections.abc import Callable
from typing import Any

from ..jsonio import Json
from ..result import Result
from . import events as e
from .blocks import assistant, blocks_of, in_legal_order, note, text_block, tool_result, user
from .calls import DONE, OUTCOME_UNKNOWN, PAUSED, REQUESTED, RUNNING, SENT_TO_MODEL, WITH_CLIENT, Call
from .short_results import results_shortened
from .state import TurnState


def apply(state: TurnState, event: e.Event) -> None:
    _EFFECTS[type(event)](state, event)


def _turn_started(state: TurnState, event: e.TurnStarted) -> None:
    state.writes, state.passes, state.pauses, state.response = [], 0, 0, None


def _tools_offered(state: TurnState, event: e.ToolsOffered) -> None:
    state.plan, state.rebuilt = event.plan, None
    if not event.keeps_history:
        state.rebuilt_until = len(state.transcript.messages)
    if state.variables and event.plan.engine == "container":
        state.variables = state.variables.outdated()


def _tools_found(state: TurnState, event: e.ToolsFound) -> None:
    for name, found in event.tools.items():
        state.loaded_definitions.setdefault(name, found)
    state.ever_found.update(dict.fromkeys([*event.known, *event.tools]))


def _workspace_changed(state: TurnState, event: e.WorkspaceChanged) -> None:
    state.workspace = event.workspace


def _variables_changed(state: TurnState, event: e.VariablesChanged) -> None:
    state.variables = event.variables


def _conversation_named(state: TurnState, event: e.ConversationNamed) -> None:
    state.conversation = event.name


def _turn_ended(state: TurnState, event: e.TurnEnded) -> None:
    state.shown, state.ever_found, state.workspace = event.shown, dict.fromkeys(event.known), event.workspace
    # While the client has calls to answer, the same job goes on in the next turn.
    if not (state.calls or state.transcript.running):
        state.scripts.clear()
        state.guards.clear()


def _model_responded(state: TurnState, event: e.ModelResponded) -> None:
    if event.content:
        state.add_messages([assistant(event.content)])
    for call_id in event.for_client:
        state.calls[call_id].move(WITH_CLIENT)
    state.response = event
    state.held_originals.update(event.originals)
    state.passes, state.pauses = state.passes + event.is_pass, state.pauses + (not event.is_pass)
    if event.context_tokens:
        state.context_tokens, state.counted_until = event.context_tokens, len(state.transcript.messages)
    if state.guards.withheld and event.is_pass and not event.cut_short:
        state.guards.lift_those_read(state.transcript.running)


def _messages_added(state: TurnState, event: e.MessagesAdded) -> None:
    state.add_messages(state.transcript.without_repeats(event.messages) if event.salvaged else event.messages)


def _prefetch_withdrawn(state: TurnState, event: e.PrefetchWithdrawn) -> None:
    messages = state.transcript.messages
    at = max(n for n, message in enumerate(messages) if _opens_with(message, event.call_id))
    later = [message for message in messages[at + 2 :] if message["role"] == "user"]
    del messages[at:]
    state.rebuilt_until, state.rebuilt = min(state.rebuilt_until, at), None
    _add_after_system(state, later)
    for name in event.tools:
        state.loaded_definitions.pop(name, None)
        state.ever_found.pop(name, None)


def _opens_with(message: Json, call_id: str) -> bool:
    return any(block.get("id") == call_id for block in blocks_of(message)[:1])


def _note_queued(state: TurnState, event: e.NoteQueued) -> None:
    state.notes.append(event.text)


def _queue_delivered(state: TurnState, event: e.QueueDelivered) -> None:
    _add_after_system(state, [*map(note, state.notes), *in_legal_order(state.queued)])
    state.notes, state.queued = [], []


def _add_after_system(state: TurnState, messages: list[Json]) -> None:
    """The API wants an assistant message between a system message's text and the user's next one."""
    last = state.transcript.messages[-1] if state.transcript.messages else {}
    if messages and messages[0]["role"] == "user" and last.get("role") == "system" and last.get("content"):
        messages = [assistant([text_block("…")]), *messages]
    state.add_messages(messages)


def _blocks_replaced(state: TurnState, event: e.BlocksReplaced) -> None:
    state.replaced.calls.update(event.calls)
    state.replaced.results.update(event.results)
    state.context_tokens, state.rebuilt = 0, None


def _write_started(state: TurnState, event: e.WriteStarted) -> None:
    _open_write(state, event).move(RUNNING)


def _call_sent_to_client(state: TurnState, event: e.CallSentToClient) -> None:
    _open_write(state, event).move(WITH_CLIENT)


def _open_write(state: TurnState, event: e.WriteStarted | e.CallSentToClient) -> Call:
    call = state.calls.setdefault(event.id, Call(event.id, event.name, event.arguments, event.script))
    call.write = e.Write(event.name, event.arguments, event.at)
    if isinstance(event, e.WriteStarted):
        state.writes.append(call.write)
    if event.script:
        state.account(event.script).writes.append(call.write)
    return call


def _write_finished(state: TurnState, event: e.WriteFinished) -> None:
    call = state.calls[event.id]
    write = call.write
    assert write
    write.result = event.result
    is_unknown = event.result is None and event.was_sent
    call.move(OUTCOME_UNKNOWN if is_unknown else DONE if event.was_sent else REQUESTED)
    if is_unknown:
        state.guards.doubt([write])
    elif not event.was_sent:
        call.write = None
        for writes in (state.writes, state.account(call.script).writes if call.script else []):
            _remove(writes, write)
    if call.block is None:
        del state.calls[event.id]


def _remove(writes: list[e.Write], write: e.Write) -> None:
    """By identity, since two writes can be equal. It is one of the latest."""
    for index in reversed(range(len(writes))):
        if writes[index] is write:
            del writes[index]
            return


def _write_skipped(state: TurnState, event: e.WriteSkipped) -> None:
    account = state.account(event.script) if event.script else None
    if event.why == "replayed":
        if (write := state.guards.use_recorded(event.name, event.arguments)) and account:
            account.writes.append(write)
            account.replayed.append(write)
        return
    if event.why == "in_doubt":
        state.guards.withhold(event.name, event.arguments, event.script)
    if account:
        account.was_hindered = True


def _writes_inherited(state: TurnState, event: e.WritesInherited) -> None:
    state.guards.doubt(event.in_doubt)
    state.guards.record(event.recorded)


def _call_finished(state: TurnState, event: e.CallFinished) -> None:
    if event.script and (event.error or event.note):
        state.account(event.script).remarks.append(event)


def _call_answered(state: TurnState, event: e.CallAnswered) -> None:
    if call := state.calls.get(event.id):
        _answer(call, event.block)
        for part in blocks_of(event.block)[:1]:
            state.note_shown(part.get("text", ""))


def _answer(call: Call, block: Json) -> None:
    call.answer = block
    if call.state not in (DONE, OUTCOME_UNKNOWN):
        call.move(DONE)


def _results_sent(state: TurnState, event: e.ResultsSent | None = None) -> None:
    results = []
    for call in state.calls.values():
        if call.answer:
            call.move(SENT_TO_MODEL)
            results.append(call.answer)
    if results:
        state.add_messages([user(results)])


def _calls_closed(state: TurnState, event: e.CallsClosed) -> None:
    if any(call not in event.spare for call in state.transcript.running):
        state.workspace = None  # Its container still waits for the results.
    for call in state.unanswered:
        _answer(call, tool_result(call.id, Result.error(event.reason)))
    _results_sent(state)
    state.calls.clear()
    state.add_messages(state.transcript.endings(event.reason, event.spare))


def _script_started(state: TurnState, event: e.ScriptStarted) -> None:
    # A script in the container is a server call, and is not among these.
    if call := state.calls.get(event.id):
        call.move(RUNNING)


def _script_paused(state: TurnState, event: e.ScriptPaused) -> None:
    if call := state.calls.get(event.id):
        call.move(PAUSED)
        state.account(event.id).pause = event


def _script_ended(state: TurnState, event: e.ScriptEnded) -> None:
    account = state.scripts.pop(event.id, None)
    if account and (event.interrupted or account.was_hindered):
        state.guards.record(account.writes)


_EFFECTS: dict[type, Callable[[TurnState, Any], None]] = {
    e.TurnStarted: _turn_started,
    e.ToolsOffered: _tools_offered,
    e.ToolsFound: _tools_found,
    e.WorkspaceChanged: _workspace_changed,
    e.VariablesChanged: _variables_changed,
    e.ConversationNamed: _conversation_named,
    e.TurnEnded: _turn_ended,
    e.ModelResponded: _model_responded,
    e.RoundEnded: lambda state, event: None,
    e.MessagesAdded: _messages_added,
    e.PrefetchWithdrawn: _prefetch_withdrawn,
    e.NoteQueued: _note_queued,
    e.QueueDelivered: _queue_delivered,
    e.BlocksReplaced: _blocks_replaced,
    e.ResultsShortened: results_shortened,
    e.WriteStarted: _write_started,
    e.WriteFinished: _write_finished,
    e.WriteSkipped: _write_skipped,
    e.WritesInherited: _writes_inherited,
    e.CallSentToClient: _call_sent_to_client,
    e.CallFinished: _call_finished,
    e.CallAnswered: _call_answered,
    e.ResultsSent: _results_sent,
    e.CallsClosed: _calls_closed,
    e.ScriptStarted: _script_started,
    e.ScriptPaused: _script_paused,
    e.ScriptEnded: _script_ended,
}
