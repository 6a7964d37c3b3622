"""At most once: a turn that writes keeps a journal, from which a retry of it goes on.

`journal:<request key>` names the latest attempt, and `attempt:<id>:…` holds its steps and calls.
`lease:<request key>` is held while the attempt lives.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import anyio
import msgspec
from msgspec.structs import replace

from ..errors import BridgeError, StoreError
from ..jsonio import Json, canonical, dumps
from ..result import Result
from ..store.base import Store
from .conversation import Conversation
from .heartbeat import Heartbeat
from .merge import Reply
from .record import Call, Record
from .request import ClientRequest
from .workspace import Tenancy

LEASE_SECONDS = 10.0
_KEEP_SECONDS = 3600
_POLL_SECONDS = 0.05
# How many of the request's last messages may have been added since the attempt that failed.
_LOOK_BACK = 12
_MAX_ENTRIES = 1_000_000

MAY_HAVE_RUN = Result.error("This call was made before, and may have run. It was not made again.")
HELD_BACK = "This call was not made, because a new message has arrived. Read that first."


class _Head(msgspec.Struct):
    attempt: str
    delivered: bool = False


class _Step(msgspec.Struct):
    """The turn's state, with the messages and the client's blocks that are new since the last step."""

    record: Record
    content: list[Json]


class Place(NamedTuple):
    store: Store
    owner: str
    turn: str
    # The request's key, which its retries share.
    key: str


@dataclass
class Attempt:
    id: str
    key: str
    record: Record
    content: list[Json]
    writes: list[Call]
    # Whether the turn goes on from the very point that this attempt had reached.
    goes_on: bool = False


async def find_attempt(
    store: Store, owner: str, request: ClientRequest, after: int, ambiguous: Collection[int]
) -> Attempt | None:
    """The failed attempt that this request resends or goes on from. `after` is its last known reply."""
    total = len(request.messages)
    counts = range(total, max(after + 1, total - _LOOK_BACK), -1)
    keys = {n: request.key(n) for n in counts if request.messages[n - 1]["role"] != "assistant"}
    if not keys:
        return None
    names = [f"{kind}:{key}" for kind in ("journal", "lease") for key in keys.values()]
    while any((values := await store.get(owner, names))[len(keys) :]):
        await anyio.sleep(_POLL_SECONDS)
    for (count, key), value in zip(keys.items(), values, strict=False):
        if value is None:
            continue
        head = msgspec.json.decode(value, type=_Head)
        # A reply that was sent whole may still not have arrived whole.
        partial = count < total and request.messages[count]["role"] == "assistant" and count not in ambiguous
        if not head.delivered or partial or (count == total and request.is_retry):
            return await _read(store, owner, head.attempt, key)
    return None


async def _read(store: Store, owner: str, attempt: str, key: str) -> Attempt | None:
    prefix = f"attempt:{attempt}:"
    entries = (await store.scan(prefix, owner=owner, limit=_MAX_ENTRIES))[::-1]
    steps = [msgspec.json.decode(e.value, type=_Step) for e in entries if e.key.startswith(f"{prefix}step")]
    calls = [
        msgspec.json.decode(e.value, type=Call | None) for e in entries if e.key.startswith(f"{prefix}call")
    ]
    if not steps:
        return None
    record = replace(steps[-1].record, messages=[m for step in steps for m in step.record.messages])
    content = [block for step in steps for block in step.content]
    return Attempt(attempt, key, record, content, [call for call in calls if call])


class Journal:
    def __init__(self, place: Place, conversation: Conversation, reply: Reply, tenancy: Tenancy) -> None:
        self._store, self._owner, self._turn, self._key = place
        self._conversation, self._reply, self._tenancy = conversation, reply, tenancy
        # By number. None is a call that did not run after all.
        self._writes: list[Call | None] = []
        self._numbers: dict[str, int] = {}
        self._resumed: Attempt | None = None
        # Present from when the lease is first taken.
        self._leased: Heartbeat | None = None
        self._lock = anyio.Lock(fast_acquire=True)
        # How many steps, messages, blocks and calls the store has.
        self._steps = self._messages = self._blocks = self._calls = 0

    @property
    def writes(self) -> list[Call]:
        return [call for call in self._writes if call]

    @property
    def is_unused(self) -> bool:
        return not (self._leased or self._resumed)

    async def take_up(self, attempt: Attempt) -> None:
        self._resumed, self._writes = attempt, list(attempt.writes)
        self._conversation.replay += [call for call in attempt.writes if call.result is None]
        # If this fails, so does the next write.
        with suppress(BridgeError):
            await self._hold()

    def recall(self, name: str, arguments: Json, script: str | None) -> Result | None:
        replay = self._conversation.replay
        wanted = canonical(arguments) if replay else None
        for index, call in enumerate(replay):
            if call.name == name and canonical(call.arguments) == wanted:
                if call.result is None:
                    return MAY_HAVE_RUN
                # Each recorded result answers one call, so a script that meant to make two still can.
                del replay[index]
                self._note(replace(call, id=f"{call.id}+", script=script))
                return call.result
        return None

    async def begin(self, id: str, name: str, arguments: Json, script: str | None) -> None:
        try:
            async with self._lock:
                await self._hold()
                if recorded := self.recall(name, arguments, script):
                    raise BridgeError(
                        f"Another attempt at this turn made this call, and got: {recorded.text}"
                    )
                if self._conversation.carried:
                    self._conversation.held_back = True
                    raise BridgeError(HELD_BACK)
                await self._write(Call(id, name, arguments, script))
        except StoreError as error:
            raise BridgeError(f"{name} did not run, since it could not be journalled: {error}") from error

    async def finish(self, id: str, result: Result | None, ran: bool) -> None:
        number = self._numbers[id]
        call = self._writes[number]
        assert call
        call.result = result
        if not ran:
            self._forget(call)
        elif result is None:
            self._conversation.replay.append(call)
        await self._store.put(
            self._owner, {self._call_key(number): dumps(self._writes[number])}, _KEEP_SECONDS
        )

    async def checkpoint(self) -> None:
        """Spare a retry the rounds since the last write."""
        if self._steps:
            with suppress(StoreError):
                async with self._lock:
                    await self._write(None)

    async def close(self, *, delivered: bool) -> None:
        if self._leased:
            self._leased.stop()
        with suppress(StoreError):
            if delivered and (self._steps or self._resumed):
                heads = {self._resumed.key: self._resumed.id} if self._resumed else {}
                heads |= {self._key: self._turn} if self._steps else {}
                done = {f"journal:{key}": dumps(_Head(attempt, True)) for key, attempt in heads.items()}
                await self._store.put(self._owner, done, _KEEP_SECONDS)
            if self._leased:
                await self._lease(self._turn, None)

    def _note(self, call: Call) -> None:
        self._numbers[call.id] = len(self._writes)
        self._writes.append(call)
        self._conversation.writes.append(call)

    def _forget(self, call: Call) -> None:
        self._writes[self._numbers[call.id]] = None
        self._conversation.writes = [other for other in self._conversation.writes if other is not call]

    def _call_key(self, number: int) -> str:
        return f"attempt:{self._turn}:call:{number:08}"

    async def _write(self, new: Call | None) -> None:
        content = self._reply.content
        record = self._conversation.record(content, self._tenancy.workspace)
        known = len(self._writes)
        items = {
            self._call_key(number): dumps(call)
            for number, call in enumerate(self._writes[self._calls :], self._calls)
        }
        stepped = not self._steps or len(record.messages) > self._messages
        if stepped:
            fresh = replace(
                record, messages=record.messages[self._messages :], replay=self._conversation.replay
            )
            items[f"attempt:{self._turn}:step:{self._steps:08}"] = dumps(
                _Step(fresh, content[self._blocks :])
            )
        if not self._steps:
            # Written once, so it expires no later than anything that it names.
            items[f"journal:{self._key}"] = dumps(_Head(self._turn))
        if new:
            items[self._call_key(known)] = dumps(new)
            self._note(new)
        try:
            await self._store.put(self._owner, items, _KEEP_SECONDS)
        except StoreError:
            if new:
                self._forget(new)
            raise
        self._calls = known + bool(new)
        if stepped:
            self._steps, self._messages, self._blocks = self._steps + 1, len(record.messages), len(content)

    async def _lease(self, old: str | None, new: str | None) -> bool:
        before, after = (turn.encode() if turn else None for turn in (old, new))
        return await self._store.swap(self._owner, f"lease:{self._key}", before, after, LEASE_SECONDS)

    async def _hold(self) -> None:
        """Have the lease, and know of whatever another attempt did while this one was without it."""
        if self._leased and await self._lease(self._turn, self._turn):
            return
        while not await self._lease(None, self._turn):
            await anyio.sleep(_POLL_SECONDS)
        if not self._leased:
            self._leased = Heartbeat(LEASE_SECONDS / 3, self._renew)
        [value] = await self._store.get(self._owner, [f"journal:{self._key}"])
        head = msgspec.json.decode(value, type=_Head) if value else None
        if head is None or head.attempt in (self._turn, self._resumed and self._resumed.id):
            return
        if self._steps or self._resumed:
            await self._lease(self._turn, None)
            raise BridgeError("This call was not made, because another attempt has taken over this turn.")
        if not head.delivered and (other := await _read(self._store, self._owner, head.attempt, self._key)):
            self._conversation.replay += other.writes

    async def _renew(self) -> None:
        with suppress(StoreError):
            await self._lease(self._turn, self._turn)
