"""Cache markers. Ours take the slots that the client left free."""

from itertools import compress, count

from ...core.blocks import blocks_of, marked, script_of, without
from ...core.memo import MessageMemo
from ...jsonio import Json, estimate_tokens
from ..base import Caching

MARKER = {"type": "ephemeral"}
_SLOTS = 4
# How many user messages get a marker. The newest writes the cache. The earlier ones let the API find the last
# request's entry, however many blocks a round has added since.
_ON_MESSAGES = 3
# Less than this is not worth a slot, or moving the client's last marker for.
_WORTH_MARKER_TOKENS = 1000


def add_markers(body: Json, memo: MessageMemo, caching: Caching) -> None:
    """Changes `body` and its two lists, but no message or tool in them."""
    messages, tools = body["messages"], body["tools"]
    free = after_prefix = _SLOTS - len(_markers([*tools, *blocks_of(body, "system")]))
    unrendered: set[str] = set()
    first_unmarked, first_marker = 0, None
    surveys = memo.map(survey, messages)
    for n, (has_markers, script_calls) in zip(compress(count(), surveys), filter(None, surveys), strict=True):
        if has_markers:
            # The API refuses a marker on a script's result, and clients put one on whatever comes last.
            content = [
                without(b, "cache_control") if b.get("tool_use_id", "") in unrendered else b
                for b in messages[n]["content"]
            ]
            messages[n] = {**messages[n], "content": content}
            if used := _markers(content):
                free, first_unmarked, first_marker = free - len(used), n + 1, first_marker or used[0]
        unrendered.update(script_calls)
    # The API puts a top-level marker on the last block, and a script's result must not have one.
    automatic = body.pop("cache_control", None)
    # A marker on the tools is what lets a new conversation read them from the cache.
    last = next((n for n in reversed(range(len(tools))) if not tools[n].get("defer_loading")), None)
    if caching != "nothing" and after_prefix == _SLOTS and free > 1 and last is not None:
        # The first marker has the longest life, which any before it must have too.
        tools[last] = {**tools[last], "cache_control": first_marker or automatic or MARKER}
        free -= 1
    if caching in ("tools", "nothing"):
        return
    # One on a long system prompt lets a new conversation read that too.
    system, has_none = blocks_of(body, "system"), after_prefix == _SLOTS and not first_marker
    if has_none and estimate_tokens(system) > _WORTH_MARKER_TOKENS:
        body["system"] = [*system[:-1], {**system[-1], "cache_control": automatic or MARKER}]
        free -= 1
    if caching == "prefix":
        return
    if free == 0 and first_unmarked and estimate_tokens(messages[first_unmarked:]) > _WORTH_MARKER_TOKENS:
        # With no slot free, every round would pay in full for all the hidden ones before it.
        message = messages[first_unmarked - 1]
        content = [without(block, "cache_control") for block in message["content"]]
        free = len(_markers(message["content"])) - len(_markers(content))
        messages[first_unmarked - 1] = {**message, "content": content}
    free = min(free, _ON_MESSAGES)
    # Only after the client's last marker: one for five minutes must not precede one for an hour.
    for n in reversed(range(first_unmarked, len(messages))):
        if free <= 0:
            break
        if messages[n]["role"] == "user":
            content = blocks_of(messages[n])
            rendered = [i for i, b in enumerate(content) if b.get("tool_use_id", "") not in unrendered]
            if rendered:
                messages[n] = marked(messages[n], content, rendered[-1], automatic or MARKER)
                free -= 1


def survey(message: Json) -> tuple[bool, list[str]] | None:
    """Whether a message has markers, even null ones, and the ids of its scripts' calls. None if neither."""
    if type(content := message.get("content")) is not list:
        return None
    has_markers, script_calls = False, []
    for block in content:
        if "cache_control" in block or (type(block.get("content")) is list and _markers([block])):
            has_markers = True
        if "caller" in block and script_of(block):
            script_calls.append(block.get("id", ""))
    return (has_markers, script_calls) if has_markers or script_calls else None


def _markers(blocks: list[Json]) -> list[Json]:
    """In the order of the prompt."""
    found = []
    for block in blocks:
        if type(inner := block.get("content")) is list:
            found += [marker for part in inner if (marker := part.get("cache_control"))]
        if marker := block.get("cache_control"):
            found.append(marker)
    return found
