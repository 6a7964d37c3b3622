"""Activity as part of a reply, and its removal when the client sends that reply back.

The removal needs no stored state, and gives what the client would have sent without the activity.
"""

import re
import secrets

from ..core.blocks import THINKING, blocks_of, is_blank, move_marker, text_block
from ..jsonio import Json
from ..report.step import LINE_END, LINE_START, Step

_GAP = "\n\n"
# An activity line with the blank lines around it, which a client may have trimmed.
_LINE = re.compile(rf"\n{{0,2}}{LINE_START}[^⟦⟧\n]+{LINE_END}\n{{0,2}}")
_BLOCK_ID = "mcptoolu_ptcbridge"


def as_text(step: Step, content: list[Json]) -> list[Json]:
    """The block that follows a reply's `content` so far. It is a paragraph, also where texts are joined."""
    last = next((block["text"] for block in reversed(content) if block["type"] == "text"), None)
    follows_text = last is not None and not last.endswith(LINE_END + _GAP)
    return [text_block(f"{_GAP * follows_text}{LINE_START}{step.text}{LINE_END}{_GAP}")]


def as_blocks(step: Step) -> list[Json]:
    """As a call of the API's MCP connector, which clients show and do not run."""
    call_id, is_call = _BLOCK_ID + secrets.token_hex(8), step.kind in ("calls", "write")
    name = step.tool.removeprefix(f"{step.server}__") if is_call else step.kind
    has_result = step.result and step.kind in ("calls", "write", "search", "script_end") and step.count == 1
    return [
        {
            "type": "mcp_tool_use",
            "id": call_id,
            "name": name,
            "server_name": step.server if is_call else "bridge",
            "input": step.arguments,
        },
        {
            "type": "mcp_tool_result",
            "tool_use_id": call_id,
            "is_error": bool(step.failed),
            "content": [text_block(step.result if has_result else step.text)],
        },
    ]


def without_lines(text: str) -> str:
    return _LINE.sub("", text) if LINE_START in text else text


def is_activity(block: Json) -> bool:
    if block["type"] == "text":
        return LINE_START in (text := block.get("text") or "") and not without_lines(text).strip()
    return (block.get("id") or block.get("tool_use_id") or "").startswith(_BLOCK_ID)


def without_activity(content: list[Json]) -> list[Json]:
    """A reply's blocks as the model may read them. The same list if it has no activity."""
    if not any(map(_has_activity, content)):
        return content
    kept: list[Json] = []
    for block in content:
        if not is_activity(block):
            kept.append({**block, "text": without_lines(block["text"])} if _has_activity(block) else block)
    kept = [block for block in kept if not is_blank(block)]
    # The API takes no message that is empty or ends in thinking.
    if not kept or kept[-1]["type"] in THINKING:
        kept.append(text_block("…"))
    marked = [block for block in content if block.get("cache_control") and is_activity(block)]
    blocks: list[Json] = move_marker(marked, {"content": kept})["content"]
    return blocks


def remove_from(messages: list[Json]) -> bool:
    """Take the activity out of a history's replies, in place. False if there was none."""
    had_any = False
    for message in messages:
        if message["role"] == "assistant":
            content = blocks_of(message)
            if (kept := without_activity(content)) is not content:
                message["content"] = kept[0]["text"] if isinstance(message["content"], str) else kept
                had_any = True
    return had_any


def _has_activity(block: Json) -> bool:
    if block["type"] != "text":
        return is_activity(block)
    return LINE_START in (text := block.get("text") or "") and _LINE.search(text) is not None
