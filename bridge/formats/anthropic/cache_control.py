"""Cache markers. The client's stay where they are, and ours take the slots that it left free."""

from ...core.blocks import blocks_of, marked, script_of, without
from ...jsonio import Json

MARKER = {"type": "ephemeral"}
_SLOTS = 4
# The newest user message writes the cache. Those before it find the last request's entry, however
# many blocks a round has added since.
_ON_MESSAGES = 3


def add_markers(body: Json) -> None:
    """Changes `body` and its two lists, but no message or tool in them."""
    messages, tools = body["messages"], body["tools"]
    free = _SLOTS - _count(tools) - _count(blocks_of(body, "system"))
    unrendered: set[str] = set()
    first_unmarked = 0
    for n, message in enumerate(messages):
        if isinstance(message.get("content"), list):
            content = message["content"]
            # The API refuses a marker on a script's result, and clients put one on whatever comes last.
            if unrendered and any(b.get("tool_use_id", "") in unrendered for b in content):
                content = [
                    without(b, "cache_control") if b.get("tool_use_id", "") in unrendered else b
                    for b in content
                ]
                messages[n] = {**message, "content": content}
            if used := _count(content):
                free, first_unmarked = free - used, n + 1
            unrendered.update(
                [block.get("id") for block in content if "caller" in block and script_of(block)]
            )
    # The API puts a top-level marker on the last block, and a script's result must not have one.
    automatic = body.pop("cache_control", None)
    # A marker on the tools is what lets a new conversation read them from the cache.
    if free == _SLOTS:
        last = next(n for n in reversed(range(len(tools))) if not tools[n].get("defer_loading"))
        tools[last] = {**tools[last], "cache_control": automatic or MARKER}
        free -= 1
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


def _count(blocks: list[Json]) -> int:
    count = 0
    for block in blocks:
        if block.get("cache_control"):
            count += 1
        if isinstance(inner := block.get("content"), list):
            count += sum(1 for part in inner if part.get("cache_control"))
    return count
