"""OpenAI's messages, calls and results as the loop's blocks, and back."""

import re
from collections.abc import Iterable

from ...core.blocks import INVALID_JSON, blocks_of, references, text_block, without
from ...jsonio import BAD_JSON, Json, digest, dumps, loads

RAW = "openai"
# The type of a block that the loop has no use for. It is written back as it came.
OPAQUE = "openai_item"
# The type of a block that only tells two messages with the same text apart. It is never written.
FINGERPRINT = "openai_fingerprint"
_TEXT_PARTS = ("text", "input_text", "output_text")
_DATA_URL = re.compile(r"data:([\w.+/-]+);base64,")


def opaque(item: Json) -> Json:
    return {"type": OPAQUE, RAW: item}


def text_of(message: Json) -> Json:
    """A text block. In its copy of the message, the text of each part is replaced by its length."""
    content = message.get("content")
    if not isinstance(content, list):
        return {"type": "text", "text": content or "", RAW: without(message, "content")}
    texts = [part["text"] for part in content if _is_text(part)]
    parts = [{**part, "text": len(part["text"])} if _is_text(part) else part for part in content]
    return {"type": "text", "text": "\n".join(texts), RAW: {**message, "content": parts}}


def message_of(block: Json, role: str) -> Json:
    """The message that `text_of` read, with the block's text as it is now."""
    message, text = block.get(RAW) or {"role": role}, block["text"]
    if "content" not in message:
        return {**message, "content": text}
    is_same = sum(part["text"] + 1 for part in message["content"] if _has_length(part)) == len(text) + 1
    parts, start = [], 0
    for part in message["content"]:
        if not _has_length(part):
            parts.append(part)
        elif start <= len(text):
            end = start + part["text"] if is_same else len(text)
            parts.append({**part, "text": text[start:end]})
            start = end + 1
    return {**message, "content": parts}


def user_blocks(message: Json) -> list[Json]:
    """The blocks of a user or system message.

    A system message becomes an opaque block, so that the loop does not apply Anthropic's rules for that role
    to it.
    """
    if message.get("role") != "user":
        return [opaque(message)]
    content = message.get("content")
    files = [part for part in content if not _is_text(part)] if isinstance(content, list) else []
    return [text_of(message), *([{"type": FINGERPRINT, "of": digest(files)}] if files else [])]


def read_arguments(text: str) -> Json:
    try:
        value = loads(text) if text.strip() else {}
    except BAD_JSON:
        value = None
    return value if isinstance(value, dict) else {INVALID_JSON: text}


def written_arguments(block: Json, original: str | None) -> str:
    """A call's arguments as JSON text. Unless they changed, it is the model's own, which the cache holds."""
    if original is not None and read_arguments(original) == block["input"]:
        return original
    return dumps(block["input"]).decode()


def is_sound(arguments: str) -> bool:
    """Whether the arguments are a JSON object. Local servers refuse a history that has any other kind."""
    return bool(arguments.strip()) and INVALID_JSON not in read_arguments(arguments)


def result_block(call_id: str, item: Json, field: str) -> Json:
    """`field` of the item has the result."""
    output = item.get(field)
    content = [_result_part(part) for part in output] if isinstance(output, list) else output or ""
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, RAW: without(item, field)}


def result_parts(block: Json) -> list[Json]:
    """The content of a result. The tools that a search loaded are named, as there are no references."""
    if found := references(block):
        return [text_block(f"Loaded: {', '.join(found)}")]
    return blocks_of(block)


def is_plain_text(parts: Iterable[Json]) -> bool:
    return all(part["type"] == "text" and RAW not in part for part in parts)


def joined(parts: Iterable[Json]) -> str:
    return "\n".join(part["text"] for part in parts)


def data_url(file: Json) -> str:
    return f"data:{file['source']['media_type']};base64,{file['source']['data']}"


def _result_part(part: Json) -> Json:
    if _is_text(part):
        return {"type": "text", "text": part["text"], RAW: without(part, "text")}
    url = part.get("image_url")
    url = url.get("url") if isinstance(url, dict) else url
    if isinstance(url, str) and (found := _DATA_URL.match(url)):
        source = {"type": "base64", "media_type": found[1], "data": url[found.end() :]}
        return {"type": "image", "source": source, RAW: part}
    return opaque(part)


def _is_text(part: Json) -> bool:
    return part.get("type") in _TEXT_PARTS and isinstance(part.get("text"), str)


def _has_length(part: Json) -> bool:
    return part.get("type") in _TEXT_PARTS and isinstance(part.get("text"), int)
