"""Small facts about messages and content blocks."""

from collections.abc import Collection
from operator import itemgetter

from ..jsonio import Json, dumps
from ..result import Result, join_texts

# The only key in the input of a call whose arguments could not be read. Its value is their text.
INVALID_JSON = "INVALID_JSON"
THINKING = frozenset({"thinking", "redacted_thinking"})
CODE_TOOLS = frozenset({"code_execution", "bash_code_execution", "text_editor_code_execution"})
NOTE_PREFIX = "[ptc-bridge] "
_API_IMAGES = frozenset({"image/gif", "image/jpeg", "image/png", "image/webp"})
_type_of = itemgetter("type")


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
    return user([text_block(NOTE_PREFIX + text)])


def is_note(block: Json) -> bool:
    return (block.get("text") or "").startswith(NOTE_PREFIX)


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


def marked(message: Json, content: list[Json], index: int, marker: Json) -> Json:
    content = list(content)
    content[index] = {**content[index], "cache_control": marker}
    return {**message, "content": content}


def move_marker(source: list[Json], message: Json) -> Json:
    """`message`, with the cache marker that the client put on its own version of it."""
    marker = None
    for block in source:
        marker = block.get("cache_control") or marker
    if marker:
        content = message["content"]
        for n in reversed(range(len(content))):
            if content[n]["type"] not in THINKING and not script_of(content[n]):
                return marked(message, content, n, marker)
    return message


def tool_result(call_id: str, result: Result) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": call_id, "content": result.text}
    if shown := [media for item in result.media if (media := _api_media(item))]:
        block["content"] = [text_block(result.text), *shown] if result.text.strip() else shown
    # The API allows only text in an error result. With files, the text's "Error:" prefix has to say it.
    if result.is_error and all(part["type"] == "text" for part in shown):
        block["is_error"] = True
    return block


def tool_reference(name: str) -> Json:
    return {"type": "tool_reference", "tool_name": name}


def references(block: Json) -> list[str]:
    """The tools that a search result loads."""
    content = block.get("content")
    found = content.get("tool_references") if isinstance(content, dict) else content
    if not isinstance(found, list):
        return []
    return [part.get("tool_name") for part in found if part.get("type") == "tool_reference"]


def without_references(block: Json, names: Collection[str]) -> Json:
    found = references(block)
    if not any(name in names for name in found):
        return block
    kept = [tool_reference(name) for name in found if name not in names]
    if block["type"] == "tool_result":
        return {**block, "content": kept or f"Found: {', '.join(found)}"}
    return {**block, "content": {**block["content"], "tool_references": kept}}


def is_blank(block: Json) -> bool:
    """Models write text blocks of white space or of nothing, but the API does not take them back."""
    return bool(block["type"] == "text" and not (block.get("text") or "").strip())


def after_fallback(content: list[Json]) -> list[Json]:
    """Leave out what a model that was replaced had thought and called. Its finished server calls stay."""
    if "fallback" not in map(_type_of, content):
        return content
    last = max(n for n, block in enumerate(content) if block["type"] == "fallback")
    answered = {block.get("tool_use_id") for block in content[:last]}
    kept = [
        block
        for block in content[:last]
        if block["type"] not in (*THINKING, "connector_text")
        and (not block["type"].endswith("tool_use") or block.get("id") in answered)
    ]
    return kept + content[last:]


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
    """A file that `media.fit` has passed, as a block of the API's, if it has one for that type."""
    file = item.get("resource", item)
    if isinstance(text := file.get("text"), str):
        return text_block(text) if text.strip() else None
    kind, data = file.get("mimeType"), file.get("data") or file.get("blob") or ""
    source = {"type": "base64", "media_type": kind, "data": data}
    if kind in _API_IMAGES:
        return {"type": "image", "source": source}
    return {"type": "document", "source": source} if kind == "application/pdf" else None
