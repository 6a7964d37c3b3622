"""Putting the hidden rounds back into the client's history."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from ..jsonio import Json, digest
from ..result import Result
from .blocks import (
    blocks_of,
    in_legal_order,
    is_note,
    lift_reminders,
    result_of,
    script_of,
    tool_result,
    user,
    without,
)
from .conversation import Conversation
from .markers import move_marker
from .record import Record
from .request import ClientRequest, reply_digest

UNANSWERED = Result.error("The client gave no result for this call. It may have run.")

# The id and the record of each reply that was found, by its index in the messages.
Stored = Mapping[int, tuple[str, Record]]


def restore(request: ClientRequest, tools: str, stored: Stored) -> Conversation:
    """The same request and records always give the same upstream messages, byte for byte."""
    conversation = Conversation(request.prefixes[-1], tools)
    # The record of the latest reply, if it could be put back as it was, and where that reply stands.
    last, at = None, -1
    for index, message in enumerate(request.messages):
        if message["role"] == "assistant":
            _take_answer(conversation, request, last, request.messages[at + 1 : index])
            last, at = _take_reply(conversation, last, message, stored.get(index)), index
    _take_answer(conversation, request, last, request.messages[at + 1 :])
    if last:
        followed = (request.prefixes[at], tools, digest(conversation.record_ids[:-1]))
        conversation.exact = (last.prefix, last.tools, last.lineage) == followed
    else:
        # Calls that only the client's history vouches for are never ours to run.
        conversation.transcript.pending.clear()
    conversation.start_turn()
    return conversation


def _take_reply(
    conversation: Conversation, last: Record | None, message: Json, stored: tuple[str, Record] | None
) -> Record | None:
    record_id, record = stored or ("", None)
    continues = bool(record and last and record.follows == conversation.record_ids[-1])
    if last and not continues and conversation.is_open:
        conversation.close(spare=last.shown)
    if record:
        conversation.record_ids.append(record_id)
        content = blocks_of(message)
        if record.reply == reply_digest(content) and (continues or record.follows is None):
            if not continues:
                conversation.transcript.forget_open_calls(record.messages)
            current = replace(record, messages=_with_client_changes(record, content))
            conversation.apply(_with_carried(current, conversation.carried) if continues else current)
            return record
        conversation.salvage(record)
    conversation.transcript.append_reply(message)
    return None


def _take_answer(
    conversation: Conversation, request: ClientRequest, reply: Record | None, messages: list[Json]
) -> None:
    """Join what the client sent after a reply to whatever that reply left open."""
    transcript = conversation.transcript
    conversation.answered = []
    if reply and (transcript.pending or transcript.running):
        results, messages = _split(messages, reply.shown)
        for call in reply.lent:
            if request.from_claude_code and call.script and call.id in results:
                results[call.id], reminders = lift_reminders(results[call.id])
                messages += [user(reminders)] if reminders else []
            result = result_of(results[call.id]) if call.id in results else None
            conversation.answered.append(replace(call, result=result))
        conversation.writes += [call for call in conversation.answered if call.script]
        if messages and transcript.running:
            transcript.withdraw_waiting(reply.shown)
        _hold(conversation, results, reply.shown)
        if transcript.pending and not conversation.suspended:
            conversation.send_results()
        if conversation.is_open:
            conversation.carried += [{**m, "content": [_unmarked(b) for b in blocks_of(m)]} for m in messages]
            return
        if messages and messages[0]["role"] == transcript.messages[-1]["role"] == "user":
            transcript.messages[-1]["content"].extend(blocks_of(messages.pop(0)))
    transcript.extend(messages)
    conversation.deliver_carried()


def _hold(conversation: Conversation, results: Mapping[str, Json], shown: Sequence[str]) -> None:
    """The client's results, each in the form that its caller takes."""
    for call_id in conversation.transcript.pending.keys() & shown:
        if call_id not in results:
            block = tool_result(call_id, UNANSWERED)
        elif script_of(conversation.transcript.pending[call_id]):
            block = tool_result(call_id, result_of(results[call_id]).as_text())
        else:
            # Beside a waiting script it goes into a record, where a marker would outlive its request.
            block = _unmarked(results[call_id]) if conversation.suspended else results[call_id]
        conversation.held.setdefault(call_id, block)


def _unmarked(block: Json) -> Json:
    block = without(block, "cache_control")
    if isinstance(block.get("content"), list):
        return {**block, "content": [without(part, "cache_control") for part in block["content"]]}
    return block


def _split(messages: Iterable[Json], calls: Sequence[str]) -> tuple[dict[str, Json], list[Json]]:
    """The first result for each of `calls`, and the messages without those."""
    wanted, results, rest = set(calls), {}, []
    for message in messages:
        others = []
        for block in blocks_of(message):
            if block["type"] == "tool_result" and (call := block.get("tool_use_id")) in wanted:
                wanted.remove(call)
                results[call] = block
            else:
                others.append(block)
        if others:
            rest.append(message if isinstance(message["content"], str) else {**message, "content": others})
    return results, rest


def _with_carried(record: Record, carried: list[Json]) -> Record:
    """What waited behind a script, as the client has it now. It may have edited that since."""
    places = [n for n, message in enumerate(record.messages) if _is_the_clients(message)]
    if not places:
        return replace(record, carried=carried)
    messages = [*record.messages[: places[0]], *in_legal_order(carried), *record.messages[places[-1] + 1 :]]
    return replace(record, messages=messages)


def _is_the_clients(message: Json) -> bool:
    first = blocks_of(message)[0]
    return not (message["role"] == "assistant" or first["type"] == "tool_result" or is_note(first))


def _with_client_changes(record: Record, content: list[Json]) -> list[Json]:
    """The record's messages, with the client's cache marker and its own version of its calls."""
    if not record.messages:
        return record.messages
    *earlier, last = record.messages
    lent = {call.id for call in record.lent}
    inputs = {
        b.get("id"): b.get("input") for b in content if b["type"] == "tool_use" and b.get("id") not in lent
    }
    if inputs:
        last = {
            **last,
            "content": [
                {**b, "input": inputs[b["id"]]} if b.get("id") in inputs else b for b in last["content"]
            ],
        }
    return [*earlier, move_marker(content, last)]
