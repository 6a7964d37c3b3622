"""Small facts about messages and content blocks."""

import re

from ..jsonio import Json, dumps
from ..result import Result, join_texts

THINKING = frozenset({"thinking", "redacted_thinking"})
CODE_TOOLS = frozenset({"code_execution", "bash_code_execution", "text_editor_code_execution"})
_NOTE = "[ptc-bridge] "
# Claude Code wraps its own notes to the model in this tag.
_REMINDER = re.compile(r"\s*<system-reminder>.*</system-reminder>\s*", re.DOTALL)
_API_IMAGES = frozenset({"image/gif", "image/jpeg", "image/png", "image/webp"})
_MAX_IMAGE_CHARS = 5 * 1024 * 1024


def blocks_of(holder: Json, field: str = "content") -> list[Json]:
    content = holder.get(field) or []
    return [text_block(content)] if isinstance(content, str) else content


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def user(content: list[Json]) -> Json:
    return {"role": "user", "content": content}


def assistant(content: list[Json]) -> Json:
    return {"role": "assistant", "content": content}


def note(text: str) -> Json:
    """A message from the bridge to the model."""
    return user([text_block(_NOTE + text)])


def is_note(block: Json) -> bool:
    return (block.get("text") or "").startswith(_NOTE)


def in_legal_order(messages: list[Json]) -> list[Json]:
    """A system message must be the last thing before the assistant's turn."""
    return sorted(messages, key=lambda message: message["role"] == "system")


def script_of(block: Json) -> str | None:
    """The id of the script that made this call, or None if the model did."""
    script: str | None = (block.get("caller") or {}).get("tool_id")
    return script


def script_output(result: Json) -> str:
    content = result["content"]
    return "".join(str(content.get(field) or "") for field in ("stdout", "stderr", "error_code"))


def without(block: Json, field: str) -> Json:
    return {key: value for key, value in block.items() if key != field} if field in block else block


def is_reminder(block: Json) -> bool:
    return block["type"] == "text" and _REMINDER.fullmatch(block.get("text") or "") is not None


def lift_reminders(block: Json) -> tuple[Json, list[Json]]:
    """A `tool_result` without the notes that Claude Code adds to its end, and those as a text block."""
    parts, notes = list(blocks_of(block)), []
    while parts and is_reminder(parts[-1]):
        notes.append(parts.pop()["text"])
    # Where the result is one string, they follow it after an empty line.
    own, start, rest = (parts[-1].get("text") or "" if parts else "").partition("\n\n<system-reminder>")
    if start and rest.rstrip().endswith("</system-reminder>"):
        notes.append(rest)
        parts[-1] = text_block(own)
    if not notes:
        return block, []
    # A tool could have written them too, so they must not pass for the user's or the client's words.
    text = re.sub("</?system-reminder>", "", "".join(reversed(notes))).strip().replace("<", "&lt;")
    quoted = f"Quoted from the end of a tool's result: {dumps(text).decode()}"
    return {**block, "content": parts}, [text_block(f"<system-reminder>{quoted}</system-reminder>")]


def spoken_text(message: Json) -> str:
    return "\n".join(
        b.get("text") or "" for b in blocks_of(message) if b["type"] == "text" and not is_reminder(b)
    )


def tool_result(call_id: str, result: Result) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": call_id, "content": result.text}
    if shown := [media for item in result.media if (media := _api_media(item))]:
        block["content"] = [text_block(result.text), *shown] if result.text.strip() else shown
    if result.is_error:
        block["is_error"] = True
    return block


def tool_reference(name: str) -> Json:
    return {"type": "tool_reference", "tool_name": name}


def result_of(block: Json) -> Result:
    """A client's `tool_result`, as a script should get it."""
    texts, media = [], []
    for part in blocks_of(block):
        source = part.get("source")
        if part["type"] == "text":
            texts.append(part.get("text") or "")
        elif isinstance(source, dict) and source.get("type") == "base64":
            media.append({"type": "image", "mimeType": source.get("media_type"), "data": source.get("data")})
        else:
            texts.append(dumps(part).decode())
    if block.get("is_error") or block.get("status") == "failed":
        return Result.error("\n".join(texts))
    return Result(join_texts(texts), media=tuple(media))


def _api_media(item: Json) -> Json | None:
    """An MCP image or file as a block that the API accepts, if it has one for that type."""
    file = item.get("resource", item)
    kind, data = file.get("mimeType"), file.get("data") or file.get("blob") or ""
    source = {"type": "base64", "media_type": kind, "data": data}
    if kind in _API_IMAGES and len(data) <= _MAX_IMAGE_CHARS:
        return {"type": "image", "source": source}
    return {"type": "document", "source": source} if kind == "application/pdf" else None
