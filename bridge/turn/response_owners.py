"""Tracks which caller owns each of OpenAI's stored responses, items and conversations.

Under the bridge's own key all callers share one account, so the API would let any of them read any id.
"""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import structlog

from ..errors import RequestError, StoreError
from ..gate import Caller
from ..jsonio import BAD_JSON, Json, loads
from ..store.base import Store
from ..upstream import sse
from ..upstream.api import Client, UnreachableError

log = structlog.get_logger()

# Of a stream's events, only those with a response or a whole item have this field.
_ID_FIELD = re.compile(rb'"id"')


async def require_own(store: Store, caller: Caller, ids: Sequence[str]) -> None:
    if not (caller.own_key and ids):
        return
    try:
        owned = await store.get(caller.scope.id, [f"owned:{each}" for each in ids])
    except StoreError as error:
        raise RequestError(503, f"The bridge cannot tell whose {ids[0][:100]!r} is: {error}") from None
    for each, is_owned in zip(ids, owned, strict=True):
        if not is_owned:
            raise not_found(each)


def not_found(named: str) -> RequestError:
    why = "With the bridge's own API key, a caller can use only the ids that it got from the bridge."
    return RequestError(404, f"{named[:100]!r} was not found. {why}")


def noting_ids(store: Store, caller: Caller, client: Client) -> Client:
    return (
        NotingClient(client, _ID_FIELD, partial(_note, store, caller.scope.id)) if caller.own_key else client
    )


class NotingClient:
    """Gives `note` a stream's events, or else the whole body, before the caller has them.

    It need not read those without the `mark`, which are most.
    """

    def __init__(
        self, client: Client, mark: re.Pattern[bytes], note: Callable[[Json], Awaitable[None]]
    ) -> None:
        self._client, self._mark, self._note = client, mark, note
        self._parser: sse.Parser | None = None
        # A body that is not a stream waits here until it is whole.
        self._body = bytearray()

    async def start(self, status: int, headers: Mapping[str, str]) -> None:
        if "event-stream" in headers.get("content-type", ""):
            self._parser = sse.SelectiveParser(self._mark)
        await self._client.start(status, headers)

    async def send(self, data: bytes, *, last: bool = False) -> None:
        if not self._parser:
            self._body += data
            if not last:
                return
            data = bytes(self._body)
        with suppress(UnreachableError, *BAD_JSON):
            for value in self._read(data):
                with suppress(TypeError, KeyError, AttributeError):
                    await self._note(value)
        await self._client.send(data, last=last)

    def _read(self, data: bytes) -> list[Json]:
        if self._parser:
            return self._parser.feed(data)
        return [loads(data)] if self._mark.search(data) else []


async def _note(store: Store, owner: str, value: Json) -> None:
    """The items before a compaction may be the caller's own, with ids that it chose."""
    made = value.get("response") if "type" in value else value
    if not made or value.get("type") == "response.in_progress":
        return
    output = made.get("output") or []
    last_compaction = max((n for n, item in enumerate(output) if item.get("type") == "compaction"), default=0)
    items = output[last_compaction:]
    try:
        if owned := {f"owned:{each['id']}": b"1" for each in (made, *items) if each.get("id")}:
            await store.put(owner, owned)
    except StoreError as error:
        log.warning("the caller will not be able to name this response", error=str(error))
