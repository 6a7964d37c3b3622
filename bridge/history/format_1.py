"""Records and journals of store format 1, read as events."""

from collections.abc import Iterator, Sequence

import msgspec

from ..core import events as e
from ..core.blocks import blocks_of, is_note, script_of
from ..jsonio import Json
from ..result import Result
from ..store.base import Entry


class _Plan(e.ToolPlan):
    # How many of its record's messages came before it.
    since: int = 0


class _Call(msgspec.Struct):
    id: str
    name: str
    arguments: Json
    script: str | None = None
    result: Result | None = None


class _Record(msgspec.Struct):
    prefix: str
    tools: str
    lineage: str
    messages: list[Json]
    reply: str = ""
    shown: list[str] = []
    setup: _Plan | None = None
    found: dict[str, e.Found] = {}
    known: list[str] = []
    workspace: e.Workspace | None = None
    follows: str | None = None
    # Results that wait for the client's, the adopted calls that it was given, and the script that waits.
    held: list[Json] = []
    lent: list[_Call] = []
    suspended: str | None = None
    # The notes and the client's messages that wait behind a script.
    carried: list[Json] = []
    # The writes of open scripts, and those that must not run again.
    writes: list[_Call] = []
    replay: list[_Call] = []


class _Step(msgspec.Struct):
    """The record so far, with only the messages that are new since the last step."""

    record: _Record


class Head(msgspec.Struct):
    """Under `journal:<request key>`: the latest attempt, whose entries are under `attempt:<id>:`."""

    attempt: str
    delivered: bool = False


def record(data: bytes) -> list[e.Event]:
    old = msgspec.json.decode(data, type=_Record)
    events = [*_rounds(old), *_writes(old.writes), *_held(old)]
    if script := old.suspended:
        events += [e.ScriptStarted(script), e.ScriptPaused(script)]
    events += [
        e.CallSentToClient(call.id, call.name, call.arguments, {}, 0, call.script) for call in old.lent
    ]
    return [*events, e.TurnEnded(old.reply, old.shown, old.known, old.workspace)]


def journal(entries: Sequence[Entry]) -> list[e.Event]:
    """`entries` are those of one attempt, in the order of their keys."""
    steps = [
        msgspec.json.decode(entry.value, type=_Step).record for entry in entries if ":step:" in entry.key
    ]
    calls = [
        msgspec.json.decode(entry.value, type=_Call | None) for entry in entries if ":call:" in entry.key
    ]
    if not steps:
        return []
    old = msgspec.structs.replace(steps[-1], messages=[m for step in steps for m in step.messages])
    writes = [call for call in calls if call]
    # A local script that had begun to write must not start again.
    started = [e.ScriptStarted(script) for script in {call.script for call in writes} if script]
    return [*_rounds(old), *started, *_writes(writes), *_held(old), e.WorkspaceChanged(old.workspace)]


def _rounds(old: _Record) -> Iterator[e.Event]:
    yield e.TurnStarted(old.prefix, old.tools, old.lineage, old.follows)
    since = old.setup.since if old.setup else 0
    # What came before a rebuild at the start of a turn is another attempt's work.
    is_salvage = old.follows is None and any(is_note(blocks_of(m)[0]) for m in old.messages[:since][-1:])
    if is_salvage:
        yield e.MessagesAdded(old.messages[:since], salvaged=True)
    else:
        yield from _messages(old, old.messages[:since])
    if old.setup:
        yield e.ToolsOffered(msgspec.convert(msgspec.to_builtins(old.setup), e.ToolPlan))
    yield from _messages(old, old.messages[since:])
    yield e.ToolsFound(old.found, old.known)
    yield e.WritesInherited(
        recorded=[e.Write(call.name, call.arguments, 0, call.result) for call in old.replay]
    )


def _messages(old: _Record, messages: list[Json]) -> Iterator[e.Event]:
    lent = {call.id for call in old.lent}
    for message in messages:
        blocks = blocks_of(message)
        if message["role"] == "assistant":
            calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
            for_client = [call for call in calls if call in old.shown and call not in lent]
            is_pass = not all(map(script_of, blocks))
            yield e.ModelResponded(blocks, "tool_use" if calls else "pause_turn", for_client, is_pass)
        elif old.follows and blocks[0]["type"] != "tool_result" and not is_note(blocks[0]):
            # The client's own words, which had waited. They are taken from its history as it is now.
            yield e.QueueDelivered()
        else:
            yield e.MessagesAdded([message])


def _held(old: _Record) -> list[e.Event]:
    return [e.CallAnswered(block["tool_use_id"], block) for block in old.held]


def _writes(calls: Sequence[_Call]) -> Iterator[e.Event]:
    for call in calls:
        yield e.WriteStarted(call.id, call.name, call.arguments, 0, call.script)
        yield e.WriteFinished(call.id, call.result)
