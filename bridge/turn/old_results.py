"""The client's old results, which come before its last reply, when no record says how the model read them.

A trimmed or edited history, a new system prompt, another key or a lost store all lose records. The bridge
then takes it that it had shortened whatever it can shorten, but for the results that it noted as left whole.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from ..clients.results import ClientResult
from ..core.blocks import blocks_of
from ..errors import StoreError
from ..formats.request import ClientRequest
from ..history.restore import Restored
from ..jsonio import Json, digest
from ..store.base import Store

# Hashes of the last results of histories that had nothing to shorten, so that each result is examined once.
_examined: set[int] = set()
_MAX_EXAMINED = 50_000


def may_shorten(request: ClientRequest, restored: Restored | None) -> bool:
    """`restored` is None if no record was found."""
    if request.is_chained or not request.has_replies or (restored and restored.thinking_is_valid):
        return False
    # Without any record, bound thinking may have been made after the whole results. Only the API can tell.
    return bool(restored and restored.record_ids) or not (request.binds_thinking and request.has_thinking)


def first_unexamined(owner: str, messages: list[Json]) -> int:
    """The index of the first message after those that `note_examined` was given."""
    return next((at + 1 for at, name in _last_results(owner, messages) if name in _examined), 0)


def note_examined(owner: str, messages: list[Json]) -> None:
    if last := next(_last_results(owner, messages), None):
        if len(_examined) >= _MAX_EXAMINED:
            _examined.clear()
        _examined.add(last[1])


async def note_left_whole(store: Store, owner: str, results: Sequence[ClientResult]) -> None:
    """Their cuts did not pay. The cache has them whole from now on, so no replica may cut them later."""
    with suppress(StoreError):
        await store.put(owner, dict.fromkeys(map(_key, results), b"1"))


async def left_whole(store: Store, owner: str, results: Sequence[ClientResult]) -> set[str]:
    """The call ids of those that `note_left_whole` was given."""
    with suppress(StoreError):
        notes = await store.get(owner, list(map(_key, results))) if results else []
        return {each.call_id for each, note in zip(results, notes, strict=True) if note}
    return set()


def _key(result: ClientResult) -> str:
    return f"whole:{digest(result.call_id, result.sent_id)}"


def _last_results(owner: str, messages: list[Json]) -> Iterator[tuple[int, int]]:
    """From the end, the index of each message that opens with a result, and a hash of that result."""
    for at in reversed(range(len(messages))):
        content = messages[at].get("content")
        if content and isinstance(content, list) and content[0]["type"] == "tool_result":
            # Some servers give the calls of every conversation the same ids.
            sizes = (len(part.get("text") or "") for part in blocks_of(content[0]))
            yield at, hash((owner, content[0].get("tool_use_id"), *sizes))
