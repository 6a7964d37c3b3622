"""Taking the lines of activity out of the replies that a client sends back."""

from ...activity.in_reply import without_lines
from ...jsonio import Json
from .blocks import message_of, text_of


def without_activity(items: list[Json], *, when_empty: str | None) -> list[Json]:
    """The items without activity lines, or the same list if there are none.

    A message that had nothing else gets the text `when_empty`, or is dropped if that is None.
    """
    kept, had_any = [], False
    for item in items:
        block = text_of(item) if item.get("role") == "assistant" else None
        if block is None or (text := without_lines(block["text"])) == block["text"]:
            kept.append(item)
            continue
        had_any = True
        if text.strip():
            kept.append(message_of({**block, "text": text}, "assistant"))
        elif item.get("tool_calls"):
            kept.append({**item, "content": None})
        elif when_empty:
            kept.append({**item, "content": when_empty})
    return kept if had_any else items
