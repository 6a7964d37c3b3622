"""Input and output items as the loop's messages, and back."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from msgspec import Raw

from ...core.blocks import assistant, blocks_of, user, without
from ...core.memo import MessageMemo
from ...jsonio import Json, digest, encoded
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

# On a block: the id of the reasoning before it. The API takes the block's own id only after that reasoning.
_FOLLOWS = "openai_follows"
_TEXT_OUTPUTS = {"function_call": "function_call_output", "custom_tool_call": "custom_tool_call_output"}
# The calls that a client may have to run.
_CALLS = {*_TEXT_OUTPUTS, "computer_call", "local_shell_call", "shell_call", "apply_patch_call"}
_CALLS |= {"tool_search_call"}
_NEED_NO_ID = ("message", *_TEXT_OUTPUTS)
# Items that count as the client's input. A compaction is one, so that it stays when a record replaces the
# reply next to it.
_OF_CLIENT = ("additional_tools", "compaction", "compaction_trigger", "mcp_approval_response")


def kind_of(item: Json) -> str:
    kind: str = item.get("type") or ("message" if "role" in item else "item_reference")
    return kind


def read(items: Iterable[Json]) -> list[Json]:
    """The items of one reply become one message, and so do the results of its calls."""
    messages: list[Json] = []
    hosted: set[str | None] = set()
    previous = None
    for item in items:
        group = _group_of(item, hosted)
        if group == "input":
            messages.append(user(user_blocks(item)))
        elif group != previous:
            messages.append(assistant([]) if group == "reply" else user([]))
        if group == "result":
            messages[-1]["content"].append(_result(item))
        elif group == "reply":
            messages[-1]["content"].append(block := block_of(item))
            if block["type"] == OPAQUE:
                hosted.add(item.get("call_id"))
        previous = group
    for message in messages:
        if message["role"] == "assistant":
            pair_with_reasoning(message["content"])
    return messages


def block_of(item: Json) -> Json:
    """One item of a reply."""
    kind = kind_of(item)
    if kind == "message":
        block = text_of(item)
        return block if block["text"].strip() else opaque(item)
    if kind == "reasoning":
        # Reasoning in plain text is bound to nothing, and DeepSeek wants it back.
        if item.get("content") and not item.get("encrypted_content"):
            return opaque(item)
        encrypted = item.get("encrypted_content")
        return {"type": "thinking", "signature": encrypted and digest(encrypted), RAW: item}
    if kind not in _CALLS or _is_hosted(item):
        return opaque(item)
    block = {"type": "tool_use", "id": item.get("call_id") or "", "name": item.get("name") or kind, RAW: item}
    block["input"] = read_arguments(item.get("arguments") or "") if kind == "function_call" else {}
    # None of these can be a call to one of the bridge's tools.
    if toolset := item.get("namespace") or (kind if kind != "function_call" else None):
        block["toolset_name"] = toolset
    return block


def pair_with_reasoning(content: list[Json]) -> None:
    """Link each item to the reasoning before it.

    The API takes an item's id only after that reasoning. So where an item needs its id, the reasoning is made
    opaque, and a rebuild keeps it.
    """
    reasoning: Json | None = None
    for block in content:
        kind = kind_of(block[RAW])
        if kind == "reasoning":
            reasoning = block
        elif reasoning:
            block[_FOLLOWS] = reasoning[RAW].get("id")
            if kind not in _NEED_NO_ID and block[RAW].get("id"):
                reasoning["type"] = OPAQUE


def item_of(block: Json) -> Json:
    """One block of a reply."""
    if block["type"] == "text":
        return message_of(block, "assistant")
    item: Json = block[RAW] if RAW in block else {"type": "function_call", "name": block["name"]}
    if block["type"] != "tool_use":
        return item
    if kind_of(item) != "function_call":
        return {**item, "call_id": block["id"]}
    return {**item, "call_id": block["id"], "arguments": written_arguments(block, item.get("arguments"))}


def calls_in(messages: Iterable[Json]) -> dict[str, Json]:
    return dict(chain.from_iterable(map(_calls_of, messages)))


def written(messages: Iterable[Json], calls: Mapping[str, Json], *, is_stored: bool) -> list[Json]:
    """Without `is_stored`, the API knows no earlier item by its id."""
    return _each_compaction_once([item for m in messages for item in _items_of(m, calls, is_stored)])


def written_history(messages: list[Json], memo: MessageMemo, *, is_stored: bool) -> list[Json | Raw]:
    """`written` for a whole history, with the items encoded so that later rounds can reuse them."""
    calls = dict(chain.from_iterable(memo.map(_calls_of, messages)))

    def encode(message: Json) -> list[Json | Raw]:
        items = _items_of(message, calls, is_stored)
        return [item if item.get("type") == "compaction" else encoded(item) for item in items]

    return _each_compaction_once(list(chain.from_iterable(memo.map(encode, messages, ("items", is_stored)))))


def output_of(result: Json, call: Json) -> Json:
    parts = result_parts(result)
    kind = _TEXT_OUTPUTS.get(call.get(RAW, {}).get("type"), "function_call_output")
    item: Json = result.get(RAW) or {"type": kind, "call_id": result["tool_use_id"]}
    if item["type"] not in _TEXT_OUTPUTS.values():
        return item
    return {**item, "output": joined(parts) if is_plain_text(parts) else [_output_part(p) for p in parts]}


def _calls_of(message: Json) -> list[tuple[str, Json]]:
    return [(block["id"], block) for block in blocks_of(message) if block["type"] == "tool_use"]


def _items_of(message: Json, calls: Mapping[str, Json], is_stored: bool) -> list[Json]:
    if message["role"] == "assistant":
        return _reply_items(blocks_of(message), is_stored)
    items = []
    for block in blocks_of(message):
        if block["type"] == "tool_result":
            items.append(output_of(block, calls.get(block["tool_use_id"], {})))
        elif block["type"] == "text":
            items.append(message_of(block, "user"))
        elif block["type"] == OPAQUE:
            items.append(block[RAW])
    return items


def _each_compaction_once(items: list[Any]) -> list[Any]:
    """A compaction that came in a reply is both in the client's history and in that reply's record."""
    found = [item for item in items if type(item) is dict and item.get("type") == "compaction"]
    last = {item.get("encrypted_content"): item for item in found}
    earlier = {id(item) for item in found if last[item.get("encrypted_content")] is not item}
    return [item for item in items if id(item) not in earlier] if earlier else items


def _group_of(item: Json, hosted: set[str | None]) -> str:
    kind = kind_of(item)
    if kind == "message":
        return "reply" if item.get("role") == "assistant" else "input"
    if kind.endswith("_output") and item.get("execution") != "server" and kind != "program_output":
        return "reply" if item.get("call_id") and item["call_id"] in hosted else "result"
    return "input" if kind in _OF_CLIENT else "reply"


def _is_hosted(call: Json) -> bool:
    environment = call.get("environment")
    is_in_container = isinstance(environment, dict) and environment.get("type") != "local"
    return is_in_container or call.get("execution") == "server"


def _result(item: Json) -> Json:
    call_id = item.get("call_id") or item.get("id") or ""
    if item["type"] in _TEXT_OUTPUTS.values():
        return result_block(call_id, item, "output")
    return {"type": "tool_result", "tool_use_id": call_id, "content": digest(item), RAW: item}


def _reply_items(content: list[Json], is_stored: bool) -> list[Json]:
    """The API refuses reasoning that nothing follows, and an id whose reasoning is missing."""
    content = [block for block in content if block["type"] in ("text", "tool_use", "thinking", OPAQUE)]
    while content and content[-1]["type"] == "thinking":
        content.pop()
    items: list[Json] = []
    reasoning: set[str | None] = set()
    for block in content:
        item = item_of(block)
        if (kind := kind_of(item)) == "reasoning":
            if block["type"] == "thinking" and not (is_stored or item.get("encrypted_content")):
                continue
            reasoning.add(item.get("id"))
        elif kind in _NEED_NO_ID and _FOLLOWS in block and block[_FOLLOWS] not in reasoning:
            item = without(item, "id")
        at = len(items)
        # DeepSeek refuses a message between unanswered calls. One with an id stays with its reasoning.
        while kind == "message" and at and kind_of(items[at - 1]) == "function_call":
            if item.get("id") and block.get(_FOLLOWS):
                break
            at -= 1
        items.insert(at, item)
    return items


def _output_part(part: Json) -> Json:
    if part["type"] == "text":
        return {"type": "input_text", **part.get(RAW, {}), "text": part["text"]}
    if RAW in part:
        return dict(part[RAW])
    if part["type"] == "image":
        return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
    return {"type": "input_file", "filename": "result.pdf", "file_data": data_url(part)}
