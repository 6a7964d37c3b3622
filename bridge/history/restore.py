"""Putting the hidden rounds back: the client's messages and the stored events give a `TurnState`."""

from collections.abc import Collection, Iterable, Sequence

import msgspec

from .. import prompts
from ..clients.profile import ClientProfile
from ..core import events as e
from ..core.accounts import Report, closing_events
from ..core.apply import apply
from ..core.blocks import blocks_of, move_marker, result_of, script_of, tool_result, user, without
from ..core.calls import WITH_CLIENT, Call
from ..core.state import TurnState
from ..formats.request import ClientRequest
from ..jsonio import Json, digest
from ..result import Result
from ..tools.builtin import READ
from .records import Stored
from .salvage import hidden_work, replay_aside

UNANSWERED = Result.error(prompts.UNANSWERED)


class Restored(msgspec.Struct):
    state: TurnState = msgspec.field(default_factory=TurnState)
    record_ids: list[str] = []
    # Whether the history's thinking blocks are still valid: nothing before them has changed.
    thinking_is_valid: bool = False
    # The calls to adopted tools that the client answers in this request.
    answered: list[Call] = []
    # Results whose ids are named in what the model reads of the last reply.
    cited: list[Result] = []

    def start(self, request: ClientRequest, tools: str) -> e.TurnStarted:
        follows = self.record_ids[-1] if self.record_ids and self.state.is_open else None
        return e.TurnStarted(request.prefixes[-1], tools, digest(self.record_ids), follows)


class Progress(msgspec.Struct):
    """A conversation that is restored up to a reply."""

    state: TurnState
    record_ids: list[str]
    # The index of that reply, and whether the one before it was put back from its record.
    reply: int
    after_record: bool

    def copy(self) -> "Progress":
        return Progress(self.state.copy(), list(self.record_ids), self.reply, self.after_record)


def advance(
    request: ClientRequest, profile: ClientProfile, stored: Stored, start: Progress | None, reply: int
) -> Progress:
    """Restore the messages before the reply at this index. It changes `start`."""
    if start and start.reply == reply:
        return start
    restored, last, _ = _add_messages(request, profile, stored, start, reply)
    return Progress(restored.state, restored.record_ids, reply, last is not None)


def _add_messages(
    request: ClientRequest, profile: ClientProfile, stored: Stored, start: Progress | None, end: int
) -> tuple[Restored, e.TurnStarted | None, int]:
    """Also how the latest reply's turn began, if it could be put back as it was, and that reply's index."""
    messages = request.messages
    restored, last, at = Restored(), None, -1
    if start:
        restored = Restored(start.state, start.record_ids)
        last, at = _add_reply(restored, start.after_record, request, start.reply, stored), start.reply
    for index in range(at + 1, end):
        if messages[index]["role"] == "assistant":
            _add_answer(restored, profile, last is not None, messages[at + 1 : index])
            last, at = _add_reply(restored, last is not None, request, index, stored), index
    _add_answer(restored, profile, last is not None, messages[at + 1 : end])
    return restored, last, at


def restore(
    request: ClientRequest, profile: ClientProfile, tools: str, stored: Stored, start: Progress | None = None
) -> Restored:
    """The same request and records always give the same upstream messages, byte for byte."""
    restored, last, at = _add_messages(request, profile, stored, start, len(request.messages))
    if last:
        followed = (request.prefixes[at], tools, digest(restored.record_ids[:-1]))
        restored.thinking_is_valid = (last.prefix, last.tools, last.lineage) == followed
    else:
        # Never run a call that appears only in the client's history and not in our records.
        restored.state.calls.clear()
    return restored


def _add_reply(
    restored: Restored, after_record: bool, request: ClientRequest, index: int, stored: Stored
) -> e.TurnStarted | None:
    state, message = restored.state, request.messages[index]
    if restored.cited:
        restored.cited = []
    if index not in stored:
        if after_record and state.is_open:
            _close(restored, spare=state.shown)
        state.add_messages(state.transcript.without_ended_results(message))
        state.unknown_until = len(state.transcript.messages)
        # That reply may have come from a script.
        state.variables = state.variables and state.variables.outdated()
        return None
    record_id, events = stored[index]
    start, end = events[0], events[-1]
    assert isinstance(start, e.TurnStarted)
    assert isinstance(end, e.TurnEnded)
    continues = after_record and start.follows == restored.record_ids[-1]
    if after_record and not continues and state.is_open:
        _close(restored, spare=state.shown)
    restored.record_ids.append(record_id)
    content = blocks_of(message)
    if end.reply == request.reply_digest(index, content) and (continues or start.follows is None):
        before, stale = len(state.transcript.messages), [] if continues else list(state.transcript.running)
        if not continues:
            state.calls.clear()
        for event in events:
            apply(state, event)
        if stale:
            _forget_server_calls(state, stale, events)
        if len(state.transcript.messages) > before:
            _take_client_changes(state, content)
        return start
    report = Report()
    aside = replay_aside(state, events, report)
    for event in hidden_work(state, aside, end.shown):
        apply(state, event)
    state.scripts, state.guards, state.shown = {}, aside.guards, end.shown
    _close(restored)
    restored.cited += report.cited
    state.add_messages(state.transcript.without_ended_results(message))
    return None


def _close(restored: Restored, spare: Collection[str] = ()) -> None:
    state, report = restored.state, Report()
    for event in closing_events(state, report, spare):
        apply(state, event)
    restored.cited += report.cited
    if not state.transcript.running:
        apply(state, e.QueueDelivered())


def _forget_server_calls(state: TurnState, stale: Collection[str], events: Sequence[e.Event]) -> None:
    """Those that an unknown reply left open stay so only if one of them makes a call in these events."""
    responses = (event for event in events if isinstance(event, e.ModelResponded))
    if not any(script_of(block) in stale for response in responses for block in response.content):
        for call in stale:
            state.transcript.running.pop(call, None)


def _take_client_changes(state: TurnState, content: list[Json]) -> None:
    """Give the last message the client's cache marker, and its own version of the calls to its tools."""
    last = state.transcript.messages[-1]
    if state.calls:
        own = {call.id for call in state.calls.values() if not call.write}
        inputs = {b["id"]: b.get("input") for b in content if b["type"] == "tool_use" and b.get("id") in own}
        if inputs:
            blocks = [
                {**b, "input": inputs[b["id"]]} if b.get("id") in inputs else b for b in last["content"]
            ]
            last = {**last, "content": blocks}
    state.transcript.messages[-1] = move_marker(content, last)


def _add_answer(restored: Restored, profile: ClientProfile, after_record: bool, messages: list[Json]) -> None:
    """Join what the client sent after a reply to whatever that reply left open."""
    state, transcript = restored.state, restored.state.transcript
    if restored.answered:
        restored.answered = []
    if after_record and (state.calls or transcript.running):
        results, messages = _split(messages, state.shown)
        for call in [call for call in state.calls.values() if call.state is WITH_CLIENT]:
            block = results.get(call.id)
            if block and call.write and call.script:
                block, notes = profile.clean_result(block)
                messages += [user(notes)] if notes else []
            elif block and state.is_open:
                # What the client says of a direct call can stop a script that waits beside it.
                messages += filter(profile.stops_script, [user(profile.clean_result(block)[1])])
            _add_result(restored, call, block)
        if messages and transcript.running:
            transcript.withdraw_waiting(state.shown)
        if not state.paused_script:
            apply(state, e.ResultsSent())
        if state.is_open:
            state.queued += [_without_markers(message) for message in messages]
            return
        if messages and messages[0]["role"] == transcript.messages[-1]["role"] == "user":
            last = transcript.messages[-1]
            transcript.messages[-1] = {**last, "content": [*last["content"], *blocks_of(messages.pop(0))]}
    state.add_messages(messages)
    if state.queued or state.notes:
        apply(state, e.QueueDelivered())


def _add_result(restored: Restored, call: Call, block: Json | None) -> None:
    """The client's result for one call, in the form that its caller takes."""
    state = restored.state
    if call.write:
        apply(state, e.WriteFinished(call.id, result_of(block) if block else None))
        restored.answered.append(call)
    if call.block:
        if block is None:
            block = tool_result(call.id, UNANSWERED)
        elif call.script:
            read_tool = state.plan.names[READ] if state.plan else READ
            block = tool_result(call.id, result_of(block).as_text(read_tool))
        elif state.paused_script:
            # It goes upstream in a later request, where the client may have used its markers elsewhere.
            block = _without_markers(block)
        apply(state, e.CallAnswered(call.id, block))


def _without_markers(holder: Json) -> Json:
    """A message or a block without cache markers, at any depth."""
    holder = without(holder, "cache_control")
    if isinstance(holder.get("content"), list):
        return {**holder, "content": [_without_markers(part) for part in holder["content"]]}
    return holder


def _split(messages: Iterable[Json], calls: Sequence[str]) -> tuple[dict[str, Json], list[Json]]:
    """The first result for each of `calls`, and the messages without those."""
    wanted, results, rest = set(calls), {}, []
    for message in messages:
        blocks, others = blocks_of(message), []
        for block in blocks:
            if block["type"] == "tool_result" and (call := block.get("tool_use_id")) in wanted:
                wanted.remove(call)
                results[call] = block
            else:
                others.append(block)
        if len(others) == len(blocks) and (blocks or message["role"] == "system"):
            rest.append(message)
        elif others:
            rest.append({**message, "content": others})
    return results, rest
