"""A record is the list of a finished turn's events. It is named by its digest, and its reply points to it."""

import re
from collections.abc import Collection, Mapping, Sequence
from hashlib import sha256

import msgspec
import structlog
from msgspec.structs import replace

from ..core import events as e
from ..core.blocks import blocks_of
from ..formats.request import ClientRequest
from ..jsonio import dumps
from ..store.base import Store
from . import format_1

log = structlog.get_logger()

# The id and the events of each reply that was found, by its index in the client's messages.
Stored = Mapping[int, tuple[str, list[e.Event]]]

decode_events = msgspec.json.Decoder(list[e.Event]).decode
# What a key holds once two different turns have had it. Neither is restored.
_AMBIGUOUS = b"?"
# The other entries that a record can name, by their kind.
_NAMED = (
    ("result", re.compile(rb"res_[0-9a-f]{16}")),
    ("workspace", re.compile(rb'"workspace":\{"id":"([\w-]+)"')),
)
# These events matter only while a call is open or a write is guarded.
_WHILE_OPEN = {e.WriteStarted, e.WriteFinished, e.WriteSkipped, e.WritesInherited, e.CallFinished}
_WHILE_OPEN |= {e.ScriptStarted, e.ScriptPaused, e.ScriptEnded}


async def load(
    store: Store, owner: str, request: ClientRequest, replies: Sequence[int], earlier_owner: str
) -> tuple[Stored, set[int]]:
    """The records of the replies at these indexes, and the indexes of those that are ambiguous.

    What only `earlier_owner` has of this conversation is first copied to `owner`.
    """
    keys = {
        index: request.reply_keys(index, blocks_of(request.messages[index]), only_best=True)[0]
        for index in replies
    }
    pointers = dict(zip(keys, await store.get(owner, list(keys.values())), strict=True))
    if earlier_owner != owner:
        missing = {index: keys[index] for index, pointer in pointers.items() if pointer is None}
        copied = await _copy(store, earlier_owner, owner, list(missing.values()))
        pointers |= {index: copied.get(key) for index, key in missing.items()}
    ids = {index: p.decode() for index, p in pointers.items() if p and p.isalnum()}
    records = await store.get(owner, [f"record:{record_id}" for record_id in ids.values()]) if ids else []
    stored = {}
    for (index, record_id), data in zip(ids.items(), records, strict=True):
        if data and _id_of(data) != record_id:
            log.warning("a stored turn is damaged, and is left out", record=record_id)
        elif data:
            stored[index] = record_id, decode_events(data) if data[:1] == b"[" else format_1.record(data)
    return stored, {index for index in pointers.keys() - ids if pointers[index] == _AMBIGUOUS}


async def _copy(store: Store, source: str, owner: str, reply_keys: Sequence[str]) -> dict[str, bytes]:
    """Copy these replies' records, with the results and workspaces that they name. Returns the pointers."""

    async def read(keys: Collection[str]) -> dict[str, bytes]:
        values = await store.get(source, list(keys)) if keys else []
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}

    pointers = await read(reply_keys)
    records = await read({f"record:{p.decode()}" for p in pointers.values() if p.isalnum()})
    text = b"".join(records.values())
    named = await read({f"{kind}:{name.decode()}" for kind, ids in _NAMED for name in ids.findall(text)})
    if pointers:
        await store.add(owner, named | records | pointers)
    return pointers


def encode(events: Sequence[e.Event], *, is_open: bool) -> tuple[str, bytes]:
    """`is_open` is whether the turn ends with calls that a later one must finish."""
    kept = _without_script_results(events) if e.ScriptEnded in map(type, events) else events
    if not is_open:
        kept = [event for event in kept if type(event) not in _WHILE_OPEN]
    data = dumps(worth_storing(kept))
    return _id_of(data), data


def worth_storing(events: Sequence[e.Event]) -> list[e.Event]:
    """Leave out what only the turn's log reads."""
    kept: list[e.Event] = []
    for event in events:
        if isinstance(event, e.ScriptStarted):
            kept.append(e.ScriptStarted(event.id))
        elif isinstance(event, e.ScriptEnded):
            kept.append(replace(event, output="", at=0))
        elif isinstance(event, e.CallFinished):
            kept += [event] if event.script and (event.error or event.note) else []
        elif not isinstance(event, e.RoundEnded):
            kept.append(event)
    return kept


async def save(
    store: Store, owner: str, record_id: str, data: bytes, keys: Sequence[str], beside: Mapping[str, bytes]
) -> None:
    pointer = record_id.encode()
    taken = await store.add(owner, {f"record:{record_id}": data, **dict.fromkeys(keys, pointer), **beside})
    if taken and (shared := [key for key in keys if taken.get(key, pointer) not in (pointer, _AMBIGUOUS)]):
        await store.put(owner, dict.fromkeys(shared, _AMBIGUOUS))


def _id_of(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]


def _without_script_results(events: Sequence[e.Event]) -> Sequence[e.Event]:
    """The results given to a script that ended before a rebuild never go upstream again."""
    ended: set[str | None] = set()
    gone: set[str | None] = set()
    for event in events:
        if isinstance(event, e.ScriptEnded):
            ended.add(event.id)
        elif isinstance(event, e.ToolsOffered):
            gone |= ended
    if not gone:
        return events
    return [
        replace(event, block={**event.block, "content": ""})
        if isinstance(event, e.CallAnswered) and event.script in gone
        else event
        for event in events
    ]
