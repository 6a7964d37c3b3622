"""Compaction on demand: the signed summary, and the rules for sending it back."""

from collections.abc import Sequence

from ..jsonio import Json, digest
from .blocks import as_blocks, invalid
from .view import Call, Say, Script, Step, Stop

BETA = "compact-2026-09-04"


def check_compaction(body: Json, betas: str) -> None:
    if body.get("compaction"):
        if BETA not in betas:
            raise invalid("compaction: Extra inputs are not permitted")
        if body.get("context_management"):
            raise invalid("compaction: cannot be combined with `context_management`")
    for number, message in enumerate(body["messages"]):
        for index, block in enumerate(as_blocks(message.get("content"))):
            if block["type"] != "compaction" or not block.get("signature"):
                continue
            path = f"messages.{number}.content.{index}"
            if BETA not in betas:
                raise invalid(f"{path}: `compaction` is not one of the expected content block types")
            if number or index:
                raise invalid(
                    f"{path}: A `compaction` block must be the first block of the conversation.",
                    "compaction_block_misplaced",
                )
            if block["signature"] != _signature(block.get("content"), block.get("tool_changes") or []):
                raise invalid(
                    f"{path}: The `compaction` block does not match its signature.",
                    "compaction_content_mismatch",
                )


def summarize(steps: Sequence[Step], tool_changes: list[Json]) -> tuple[list[Json], str]:
    """The response's content and stop reason. A summariser that calls a tool gives no content."""
    if stop := next((step.reason for step in steps if isinstance(step, Stop)), None):
        return [], stop
    if any(isinstance(step, Call | Script) for step in steps):
        return [], "tool_use"
    summary = "".join(step.text for step in steps if isinstance(step, Say))
    if not summary:
        return [], "end_turn"
    block: Json = {"type": "compaction", "content": summary, "signature": _signature(summary, tool_changes)}
    return [block | ({"tool_changes": tool_changes} if tool_changes else {})], "compaction"


def _signature(summary: str | None, tool_changes: list[Json]) -> str:
    return digest("compaction", summary, tool_changes)
