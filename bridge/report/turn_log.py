"""What each turn did and cost, kept for `/turns/{id}`, `/ui` and `report`."""

import os
import time
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Literal

import msgspec

from ..jsonio import Json, dumps
from ..scope import Scope
from ..store.base import Store, find_entry, pages
from .step import Step

KIND = "turn:"
# The engine of a request that the bridge only passed on.
UNTOUCHED = "none"
# The outcomes of a call that did not fail.
SUCCEEDED = ("ok", "replayed")

# "declined" is an attempt that a fallback model replaced after it had begun to answer.
PassKind = Literal["message", "declined", "advisor", "compaction"]


class Pass(msgspec.Struct):
    """One sampling by the model, with the API's own counts."""

    input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    output_tokens: int = 0
    # The part of the cache writes that was for an hour.
    cache_creation_1h_tokens: int = 0
    # Empty in older logs, where it is the turn's model.
    model: str = ""
    kind: PassKind = "message"
    # The API's `speed` and `inference_geo`, which change the price.
    speed: str = ""
    region: str = ""


class RoundLog(msgspec.Struct):
    """One request to the API."""

    started: float
    seconds: float = 0
    # The response's stop reason, or the status of an error.
    outcome: str = "cancelled"
    # How many of the turn's passes, which are in order, came in this response.
    passes: int = 0


class CallDetails(msgspec.Struct, kw_only=True):
    """The fields that a call's event and its log share."""

    # "client" for an adopted tool and "bridge" for a search or `read_result`.
    server: str = ""
    started: float = 0
    seconds: float = 0
    # Estimates: the whole result, and the part of it that entered the model's context.
    result_tokens: int = 0
    context_tokens: int = 0
    # An estimate of the tool's whole definition.
    definition_tokens: int = 0
    # What the gate decided, as in `Outcome`. With `unknown_tool`, only the operator may see it.
    decision: str = ""
    # Why policy refused the call or asked a person, and who answered. Only the operator may see these.
    rule: str = ""
    approver: str = ""
    # The message of a call that failed.
    error: str = ""


class CallLog(CallDetails):
    tool: str
    arguments: Json
    # The id of the script that made the call, or None for a direct call.
    script: str | None
    outcome: str

    @property
    def failed(self) -> bool:
        return self.outcome not in SUCCEEDED


class ScriptLog(msgspec.Struct):
    id: str
    code: str
    started: float
    seconds: float = 0
    # The start and the end of what it printed, and an estimate for all that entered the context.
    output: str = ""
    context_tokens: int = 0
    failed: bool = False


class TurnLog(msgspec.Struct):
    id: str
    # The same for every turn of a conversation.
    conversation: str
    agent: str | None
    user: str | None
    model: str
    started: float
    engine: str = ""
    history: str = ""
    seconds: float = 0
    # The reply's stop reason, or "error" or "cancelled".
    outcome: str = ""
    # What the client was told of an error.
    error: str = ""
    rounds: list[RoundLog] = []
    passes: list[Pass] = []
    scripts: list[ScriptLog] = []
    calls: list[CallLog] = []
    activity: list[Step] = []
    new_containers: int = 0
    # Estimates: the tools that the bridge put into the first pass, and by server the definitions that
    # a classic loop would have had there instead.
    offered_tokens: int = 0
    catalog_tokens: dict[str, int] = {}
    provider: str = "anthropic"
    # Without the bridge, the client would have saved a larger result to a file. 0 if it has no such limit.
    max_result_tokens: int = 0
    # Without the bridge, the client would have deferred the definitions, and sent a list of names of this
    # many tokens. 0 if it would have sent them all.
    listed_tokens: int = 0
    # Who asked to have the messages cached.
    messages_cached_by: Literal["client", "bridge", "nobody"] = "client"
    # The client has no cache markers and runs every tool, so without the bridge nothing would be cached.
    is_uncached_alone: bool = False
    # An estimate of what the originals of cut results added to the prompt, and whether the API keeps them.
    original_tokens: int = 0
    originals_stay: bool = False


decode = msgspec.json.Decoder(TurnLog).decode


def new_turn_id() -> str:
    """An id that sorts by time."""
    return id_prefix(time.time_ns() // 1000) + os.urandom(8).hex()


def id_prefix(microseconds: int) -> str:
    """How the id of a turn that began at this time starts."""
    return f"{microseconds:013x}"


def entry(turn: TurnLog) -> dict[str, bytes]:
    return {KIND + turn.id: dumps(turn)}


async def read_turn(store: Store, owner: str, turn_id: str) -> TurnLog | None:
    [stored] = await store.get(owner, [KIND + turn_id])
    return decode(stored) if stored else None


async def callers_turn(store: Store, caller: Scope, turn_id: str) -> tuple[Scope, TurnLog] | None:
    """A turn that this caller made, with its scope. That may have a user whom only its body named."""
    if turn := await read_turn(store, caller.id, turn_id):
        return caller, turn
    if not caller.user and (found := await find_entry(store, KIND + turn_id)):
        turn = decode(found.value)
        scope = replace(caller, claimed_user=turn.user)
        if found.owner == scope.id:
            return scope, turn
    return None


async def read_turns(store: Store) -> AsyncGenerator[TurnLog]:
    """Every scope's turns, newest first."""
    async for _, turn in read_owned_turns(store):
        yield turn


async def read_owned_turns(store: Store) -> AsyncGenerator[tuple[str, TurnLog]]:
    async for page in pages(store, KIND, 200):
        for found in page:
            yield found.owner, decode(found.value)
