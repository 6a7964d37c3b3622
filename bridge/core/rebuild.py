"""Rebuilds a history so that the API accepts it even though the tools or earlier messages have changed."""

from collections.abc import Collection

from ..jsonio import Json
from .blocks import THINKING, assistant, blocks_of, is_blank, script_of, text_block, without_references
from .events import BlocksReplaced


def rebuild(messages: list[Json], dropped: Collection[str], replaced: BlocksReplaced) -> list[Json]:
    """Without thinking, without the calls of finished scripts, and without references to `dropped` tools.

    A script's calls were never in the model's context, so it loses nothing by them.
    """
    finished = {block.get("tool_use_id") for message in messages for block in blocks_of(message)} - {None}
    gone: set[str] = set()
    rebuilt: list[Json] = []
    for message in messages:
        content = []
        for block in blocks_of(message):
            if block["type"] == "tool_use" and script_of(block) in finished:
                gone.add(block["id"])
            elif block["type"] not in THINKING and block.get("tool_use_id") not in gone:
                kept = _replacement(block, replaced) if replaced.results else block
                if kept and not (message["role"] == "assistant" and is_blank(kept)):
                    content.append(without_references(kept, dropped) if dropped else kept)
        if not message.get("content"):
            rebuilt.append(message)
            continue
        if not content:
            continue
        before = rebuilt[-1] if rebuilt and rebuilt[-1].get("content") else {}
        if before.get("role") == message["role"] == "assistant":
            before["content"].extend(content)
            continue
        if before.get("role") == "system" and message["role"] == "user":
            # A system message must be followed by the assistant, whose message here was left out.
            rebuilt.append(assistant([text_block("…")]))
        rebuilt.append({**message, "content": content})
    _move_overtaken_calls(rebuilt)
    return rebuilt


def _replacement(block: Json, replaced: BlocksReplaced) -> Json | None:
    if "tool_use_id" in block:
        return replaced.results.get(block["tool_use_id"], block)
    return replaced.calls.get(block.get("id", ""), block)


def _move_overtaken_calls(messages: list[Json]) -> None:
    """Move a server call next to its result if other replies came between them.

    The API needs the result in the next reply, but in a client's history a script's steps may come first.
    """
    replies = [blocks_of(message) for message in messages if message["role"] == "assistant"]
    calls: dict[str | None, tuple[int, Json]] = {}
    for number, content in enumerate(replies):
        stopped_for_client = any(block["type"] == "tool_use" for block in content)
        for block in list(content):
            if block["type"] == "server_tool_use" and stopped_for_client:
                calls[block.get("id")] = number, block
            elif (made := calls.pop(block.get("tool_use_id", ""), None)) and made[0] < number - 1:
                replies[made[0]].remove(made[1])
                content.insert(content.index(block), made[1])
