"""Chat messages as the loop's, and back."""

from collections.abc import Iterable

from msgspec import Raw

from ...core.blocks import assistant, blocks_of, user, without
from ...jsonio import Json, encoded
from ..openai.blocks import (
    OPAQUE,
    RAW,
    data_url,
    is_plain_text,
    joined,
    message_of,
    opaque,
    read_arguments,
    result_block,
    result_parts,
    text_of,
    user_blocks,
    written_arguments,
)

# This key on a call block holds the other fields of its message, such as the reasoning. Some servers need
# those back with the calls, and a rebuild keeps the call even where it drops the text.
FIELDS = "openai_fields"
_FILES_FOLLOW = "[The files of this result are in the next message.]"


def read(messages: Iterable[Json]) -> list[Json]:
    """The results of one reply's calls become one message."""
    converted: list[Json] = []
    after_result = False
    for message in messages:
        if message["role"] == "assistant":
            converted.append(assistant(_reply_blocks(message)))
        elif message["role"] != "tool":
            converted.append(user(user_blocks(message)))
        else:
            if not after_result:
                converted.append(user([]))
            converted[-1]["content"].append(
                result_block(message.get("tool_call_id") or "", message, "content")
            )
        after_result = message["role"] == "tool"
    return converted


def call_block(call: Json) -> Json:
    if custom := call.get("custom"):
        name, arguments = custom.get("name", ""), {"input": custom.get("input")}
    else:
        function = call.get("function") or {}
        name, given = function.get("name", ""), function.get("arguments") or ""
        arguments = read_arguments(given) if isinstance(given, str) else given
    return {"type": "tool_use", "id": call.get("id") or "", "name": name, "input": arguments, RAW: call}


def call_of(block: Json) -> Json:
    call: Json = block.get(RAW) or {"id": block["id"], "type": "function"}
    function = call.get("function") or {"name": block["name"]}
    if call.get("custom") or isinstance(function.get("arguments"), dict):
        return call
    return {
        **call,
        "function": {**function, "arguments": written_arguments(block, function.get("arguments"))},
    }


def written(message: Json) -> list[Raw]:
    """The Chat messages for one of the loop's."""
    return list(map(encoded, (_replies if message["role"] == "assistant" else _inputs)(blocks_of(message))))


def _reply_blocks(message: Json) -> list[Json]:
    calls = [call_block(call) for call in message.get("tool_calls") or ()]
    text = text_of(without(message, "tool_calls") if calls else message)
    has_text = bool(text["text"].strip())
    if not calls:
        return [text if has_text else opaque(message)]
    calls[0][FIELDS] = without(text[RAW], "content") if has_text else without(message, "tool_calls")
    return [text, *calls] if has_text else calls


def _replies(content: list[Json]) -> list[Json]:
    """Assistant messages for these blocks.

    A rebuild merges adjacent replies, so each text starts a new one.
    """
    out: list[Json] = []
    for block in content:
        if block["type"] == "text":
            out.append(message_of(block, "assistant"))
        elif block["type"] == OPAQUE:
            out.append(dict(block[RAW]))
        elif block["type"] == "tool_use":
            if not out:
                out.append({"role": "assistant", "content": None})
            message = out[-1]
            message |= {key: value for key, value in block.get(FIELDS, {}).items() if not message.get(key)}
            message["tool_calls"] = [*(message.get("tool_calls") or ()), call_of(block)]
    return out


def _inputs(content: list[Json]) -> list[Json]:
    """A `tool` message takes only text, so the files of our own results follow as the user's."""
    results, files, others = [], [], []
    for block in content:
        if block["type"] == "tool_result":
            parts = result_parts(block)
            if ours := [part for part in parts if part["type"] != "text" and RAW not in part]:
                files += [{"type": "text", "text": f"From {block['tool_use_id']}:"}, *map(_file_part, ours)]
                parts = [*(p for p in parts if p["type"] == "text"), {"type": "text", "text": _FILES_FOLLOW}]
            message = block.get(RAW) or {"role": "tool", "tool_call_id": block["tool_use_id"]}
            results.append({**message, "content": joined(parts) if is_plain_text(parts) else _parts(parts)})
        elif block["type"] == "text":
            others.append(message_of(block, "user"))
        elif block["type"] == OPAQUE:
            others.append(block[RAW])
    return [*results, *([{"role": "user", "content": files}] if files else []), *others]


def _parts(parts: list[Json]) -> list[Json]:
    return [
        {"type": "text", **part.get(RAW, {}), "text": part["text"]} if part["type"] == "text" else part[RAW]
        for part in parts
    ]


def _file_part(file: Json) -> Json:
    if file["type"] == "image":
        return {"type": "image_url", "image_url": {"url": data_url(file)}}
    return {"type": "file", "file": {"filename": "result.pdf", "file_data": data_url(file)}}
