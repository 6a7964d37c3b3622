"""Whose containers, and whose files made in them, are whose.

Under the bridge's own key a request could name another caller's, and have the model read it. A caller can
create nothing else that has an id, so any other file, skill or vector store is the operator's, and is shared.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

import structlog

from ..errors import RequestError, StoreError
from ..gate import Caller
from ..jsonio import BAD_JSON, Json, digest, dumps, loads
from ..store.base import FOR_GOOD, SHARED, Store
from ..upstream.api import Client
from .response_owners import NotingClient, not_found

log = structlog.get_logger()

_ID = re.compile(rb'"((?:file|container|cntr)_\w{16,})"')
# The fields that `_made_in` reads, other than the `"container": null` of a response that has none.
_MADE = re.compile(rb'"container"\s*:\s*\{|"container_id"|"file_id"')
_ESCAPED_LETTER = re.compile(rb"\\u00(?:3\d|[4-7])")
# A container ends within 30 days, while a file stays until it is deleted.
_CONTAINER_SECONDS = 31 * 86_400


async def keep_containers_apart(store: Store, caller: Caller, body: bytes, client: Client) -> Client:
    """Refuse a request that names another caller's. The client that it returns notes this caller's."""
    if _ESCAPED_LETTER.search(body):
        with suppress(*BAD_JSON):
            body = dumps(loads(body))
    owner, known = caller.scope.id.encode(), {each.decode() for each in _ID.findall(body)}
    try:
        makers = await store.get(SHARED, list(map(_key, known))) if known else []
    except StoreError as error:
        raise RequestError(
            503, f"The bridge cannot tell whose containers and files these are: {error}"
        ) from None
    for each, maker in zip(known, makers, strict=True):
        if maker not in (None, owner):
            raise not_found(each)

    async def note(value: Json) -> None:
        for each in set(_made_in(value)) - known:
            known.add(each)
            ttl = FOR_GOOD if each.startswith("file") else _CONTAINER_SECONDS
            try:
                await store.swap(SHARED, _key(each), None, owner, ttl)
            except StoreError as error:
                log.warning("a container or file is not recorded as its caller's", error=str(error))

    return NotingClient(client, _MADE, note)


def _key(made: str) -> str:
    return f"maker:{digest(made)}"


def _made_in(value: Json) -> Iterator[str]:
    """The ids in a response or an event, of either provider. The model cannot write any of these fields."""
    delta = value.get("delta")
    whole = value.get("message") or value.get("response") or (delta if isinstance(delta, dict) else value)
    if container := whole.get("container"):
        yield container["id"]
    part = value.get("content_block") or value.get("item")
    for block in [part] if part else whole.get("content") or whole.get("output") or ():
        if container_id := (block.get("environment") or block).get("container_id"):
            yield container_id
        if block["type"].endswith("code_execution_tool_result"):
            outputs = block["content"].get("content")
            yield from (each["file_id"] for each in outputs) if isinstance(outputs, list) else ()
