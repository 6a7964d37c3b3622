"""From the result of `tools/call` to what code receives. No block of it is dropped."""

import base64
import re
from contextlib import suppress
from typing import Any

import msgspec

from ..jsonio import BAD_JSON, Json, canonical, dumps, has_too_many_items, loads
from ..result import BESIDE, Result, is_json, join_texts
from .tools import Wrapper

# Splits a JSON object into its members without parsing their values.
members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

# The keys that are set in a reply which had to be altered to be read.
LOST_NUMBERS, LOST_CHARACTERS = "ptc-bridge/lost-numbers", "ptc-bridge/lost-characters"
LOSS_NOTES = {
    LOST_NUMBERS: "A result had NaN or Infinity, which JSON cannot hold. Each such number was given as null.",
    LOST_CHARACTERS: (
        "A result had text that is not valid UTF-8. Each broken character was replaced with ? or \ufffd, "
        "so writing that text back would damage the original."
    ),
}

_TEXT_TYPE = re.compile(r"(text/|[^;]*[/+](json|xml|yaml)\s*(;|$))", re.IGNORECASE)


def to_result(reply: Json, wrapper: Wrapper | None) -> Result:
    """`structuredContent` may be parsed, or still be `msgspec.Raw`."""
    result = _content_of(reply, wrapper)
    if LOST_NUMBERS in reply:
        return result.noting("\n".join(note for key, note in LOSS_NOTES.items() if reply.get(key)))
    return result


def _content_of(reply: Json, wrapper: Wrapper | None) -> Result:
    # Servers on the earliest SDKs answer with `toolResult`.
    if reply.get("toolResult") is not None and not reply.get("content"):
        value = reply["toolResult"]
        reply = {**reply, "content": value if isinstance(value, str) else dumps(value).decode()}
    blocks, decoded, media = _split(reply.get("content"))
    structured = _compact(dumps(reply.get("structuredContent")))
    # Some servers write an absent value as null, so text beside a null is the real result.
    has_structure = structured != "null" or (
        "structuredContent" in reply and not (blocks or decoded or media)
    )
    if reply.get("isError"):
        texts = [_text(block) for block in (*blocks, *decoded)]
        if has_structure and structured not in (_compacted(text) for text in texts):
            texts.append(structured)
        return Result(
            Result.error("\n".join(texts) or "the tool failed and did not say why").text, True, media
        )
    if has_structure:
        text, is_structure = _unwrapped(structured, wrapper)
        return _with_blocks(text, _unmirrored(blocks, structured) + decoded, media, is_structure=is_structure)
    if decoded and is_json(text := _joined(blocks)):
        return _with_blocks(text, decoded, media, is_structure=False)
    return Result(_joined(blocks + decoded), media=media)


def _split(content: Any) -> tuple[list[Json], list[Json], tuple[Json, ...]]:
    """The blocks that are text, those whose base64 held text, such as an SVG image, and the rest."""
    blocks, decoded, media = [], [], []
    for block in content if isinstance(content, list) else [content]:
        match block:
            case None:
                pass
            case str(text) | {"type": "text", "text": str(text)}:
                blocks.append({"type": "text", "text": text})
            case {"type": "resource", "resource": {"text": str()}}:
                blocks.append(block)
            case {"type": "image" | "audio", "data": str(), "mimeType": str()} | {
                "type": "resource",
                "resource": {"blob": str()},
            }:
                if file := _as_text_file(block.get("resource", block)):
                    decoded.append({"type": "resource", "resource": file})
                else:
                    media.append(block)
            case {"type": "image" | "audio", "data": str()}:
                media.append(block | {"mimeType": "application/octet-stream"})
            case _:  # A resource link, or a kind that we do not know.
                blocks.append(
                    block if isinstance(block, dict) else {"type": "text", "text": dumps(block).decode()}
                )
    return blocks, decoded, tuple(media)


def _as_text_file(file: Json) -> Json | None:
    if _TEXT_TYPE.match(str(file.get("mimeType"))):
        with suppress(ValueError):
            text = base64.b64decode(file.get("blob") or file.get("data") or "").decode()
            return {key: file[key] for key in ("uri", "mimeType") if key in file} | {"text": text}
    return None


def _text(block: Json) -> str:
    match block:
        case {"type": "text", "text": str(text)} | {"type": "resource", "resource": {"text": str(text)}}:
            return text
    return dumps(block).decode()


def _joined(blocks: list[Json]) -> str:
    # Joining several files into one text would lose their names and boundaries.
    if sum(block.get("type") == "resource" for block in blocks) > 1:
        return dumps(blocks).decode()
    return join_texts([_text(block) for block in blocks])


def _unmirrored(blocks: list[Json], structured: str) -> list[Json]:
    """The blocks that are not just a copy of `structured`.

    Servers repeat it as text: whole, one member of it, or item by item.
    """
    # The usual copy is found without parsing either side.
    rest = [b for b in blocks if not (b.get("type") == "text" and _compacted(_text(b)) == structured)]
    if not any(block.get("type") == "text" for block in rest) or has_too_many_items(structured):
        return rest
    try:
        whole = loads(structured)
        values = [whole, *(whole.values() if isinstance(whole, dict) else ())]
        items = {canonical(item) for value in values if isinstance(value, list) for item in value}
    except BAD_JSON:
        return rest

    def is_mirror(text: str) -> bool:
        readings = [text]
        with suppress(*BAD_JSON):
            readings += [] if has_too_many_items(text) else [loads(text)]
        return not text.strip() or any(each in values or canonical(each) in items for each in readings)

    return [block for block in rest if not (block.get("type") == "text" and is_mirror(_text(block)))]


def _compacted(text: str) -> str | None:
    """The text without white space, if it is JSON."""
    try:
        return _compact(text.encode())
    except BAD_JSON:
        return None


def _with_blocks(text: str, blocks: list[Json], media: tuple[Json, ...], *, is_structure: bool) -> Result:
    """Adds blocks to a result in such a way that JSON stays JSON, and a file's text stays as it is."""
    if not blocks:
        return Result(text, media=media)
    if is_structure and text.startswith("{") and BESIDE not in members(text):
        comma = "" if text == "{}" else ","
        return Result(f'{text[:-1]}{comma}"{BESIDE}":{dumps(blocks).decode()}}}', media=media)
    more = _joined(blocks)
    # Short plain text is taken as a caption, and the blocks are appended to it.
    if len(text) < len(more) and not is_json(text):
        return Result(f"{text}\n{more}" if text else more, media=media)
    file = {"uri": "about:blank", "mimeType": "text/plain", "text": more}
    return Result(text, media=({"type": "resource", "resource": file}, *media))


def _unwrapped(structured: str, wrapper: Wrapper | None) -> tuple[str, bool]:
    """The value without its wrapper, and whether it is still JSON and not a string's own text."""
    if wrapper and structured.startswith("{") and (fields := members(structured)).keys() == {wrapper.key}:
        structured = bytes(fields[wrapper.key]).decode()
        if wrapper.holds_text and structured.startswith('"'):
            return str(loads(structured)), False
    return structured, True


def _compact(encoded: bytes) -> str:
    return msgspec.json.format(encoded, indent=-1).decode()
