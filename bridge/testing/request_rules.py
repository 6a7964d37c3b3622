"""Rules on a request's form, its parameters and its cache markers."""

from collections.abc import Iterator, Mapping
from textwrap import shorten

import jsonschema_rs

from ..jsonio import Json
from .blocks import THINKING, as_blocks, invalid, is_turn_scoped
from .models import traits

MAX_MARKERS = 4
BINDING_BETA = "thinking-binding-controls-2026-08-01"
CLEAR_AT_BETA = "mid-conversation-system-clear-at-2026-08-21"

STRING = {"type": "string"}
ID = {"type": "string", "pattern": "^[a-zA-Z0-9_-]+$"}
MARKER = {
    "type": ["object", "null"],
    "required": ["type"],
    "properties": {"type": {"const": "ephemeral"}, "ttl": {"enum": ["5m", "1h"]}},
}
CONTENT = {"type": ["string", "array"], "items": {"$ref": "#/$defs/block"}}


def _object(required: Json, **optional: Json) -> Json:
    return {"type": "object", "required": list(required), "properties": required | optional}


def _when(block_type: str, required: Json, **optional: Json) -> Json:
    return {"if": _object({"type": {"const": block_type}}), "then": _object(required, **optional)}


def _or_null(schema: Json) -> Json:
    return schema | {"type": [schema["type"], "null"]}


NAMED_MODEL = _object({"model": STRING})
CALL = {"id": ID, "name": STRING, "input": {"type": "object"}}
CHANGED_TOOL = _object({"type": STRING}, name=STRING, definition={"$ref": "#/$defs/tool"})
BLOCK = _object({"type": STRING}, cache_control=MARKER) | {
    "allOf": [
        _when("text", {"text": STRING}),
        _when("thinking", {"thinking": STRING, "signature": STRING}),
        _when("tool_use", CALL, caller=_or_null(_object({"type": STRING}, tool_id=STRING))),
        _when("server_tool_use", CALL | {"id": {"type": "string", "pattern": "^srvtoolu_[a-zA-Z0-9_]+$"}}),
        _when("tool_result", {"tool_use_id": ID}, content=CONTENT, is_error={"type": "boolean"}),
        _when("tool_reference", {"tool_name": STRING}),
        _when("tool_addition", {"tool": CHANGED_TOOL}),
        _when("tool_removal", {"tool": CHANGED_TOOL}),
        _when("fallback", {"from": NAMED_MODEL, "to": NAMED_MODEL}),
        _when("compaction", {}, content=_or_null(STRING), tool_changes=CONTENT | {"type": ["array", "null"]}),
        _when("tool_search_tool_result", {"tool_use_id": ID, "content": {"$ref": "#/$defs/block"}}),
        _when("tool_search_tool_search_result", {"tool_references": CONTENT | {"type": "array"}}),
        _when("code_execution_tool_result", {"tool_use_id": ID, "content": {"$ref": "#/$defs/block"}}),
        _when(
            "code_execution_result",
            {"stdout": STRING, "stderr": STRING, "return_code": {"type": "integer"}, "content": CONTENT},
        ),
        _when(
            "code_execution_tool_result_error",
            {
                "error_code": {
                    "enum": [
                        "invalid_tool_input",
                        "unavailable",
                        "too_many_requests",
                        "execution_time_exceeded",
                    ]
                }
            },
        ),
    ]
}
CALLERS = ["direct", "code_execution_20250825", "code_execution_20260120", "code_execution_20260521"]
TOOL = _object(
    {},
    type=_or_null(STRING),
    name=STRING,
    description=STRING,
    defer_loading={"type": "boolean"},
    allowed_callers={"type": "array", "items": {"enum": CALLERS}},
    cache_control=MARKER,
)
EFFORT = {"enum": ["low", "medium", "high", "xhigh", "max", None]}
FORMAT = _or_null(_object({"type": {"const": "json_schema"}, "schema": {"type": "object"}}))
MESSAGE = _object(
    {"role": {"enum": ["user", "assistant", "system"]}},
    content=CONTENT,
    clear_at={"enum": ["next_user_message", "never", None]},
    output_config=_or_null(_object({}, effort=EFFORT)) | {"additionalProperties": False},
) | {"if": _object({"role": {"const": "system"}}), "else": {"required": ["content"]}}
REQUEST = jsonschema_rs.Draft202012Validator(
    _object(
        {
            "model": STRING,
            "messages": {"type": "array", "minItems": 1, "maxItems": 100_000, "items": MESSAGE},
        },
        max_tokens={"type": "integer", "minimum": 0},
        system=CONTENT
        | {"items": _object({"type": {"const": "text"}, "text": STRING}, cache_control=MARKER)},
        tools={"type": "array", "items": TOOL},
        tool_choice=_object({"type": {"enum": ["auto", "any", "tool", "none"]}}, name=STRING),
        thinking=_object({"type": STRING}, block_binding={"type": ["object", "null"]}),
        container={"type": ["string", "object", "null"], "properties": {"id": _or_null(STRING)}},
        cache_control=MARKER,
        stream={"type": "boolean"},
        output_config=_or_null(_object({}, effort=EFFORT, format=FORMAT)),
        compaction=_or_null(_object({"type": {"const": "summarize"}})),
        fallbacks={"anyOf": [{"enum": ["default", None]}, {"type": "array", "items": NAMED_MODEL}]},
        fallback_credit_token={"anyOf": [_or_null(STRING), _object({"token": STRING})]},
    )
    | {"$defs": {"block": BLOCK, "tool": TOOL}},
    mask="Input",
)


def check_form(body: Json, headers: Mapping[str, str]) -> None:
    if "anthropic-version" not in headers:
        raise invalid("anthropic-version: header is required")
    try:
        REQUEST.validate(body)
    except jsonschema_rs.ValidationError as error:
        place = ".".join(map(str, error.instance_path)) or "body"
        raise invalid(f"{place}: {shorten(error.message, 300)}") from None
    if headers["anthropic-version"] >= "2026-10-21":
        for name in ("temperature", "top_p", "top_k"):
            if name in body:
                raise invalid(f"{name}: Extra inputs are not permitted")
    _check_thinking(body, headers.get("anthropic-beta", ""))
    for index, block in enumerate(as_blocks(body.get("system"))):
        check_text(block, f"system.{index}")
    for number, message in enumerate(body["messages"]):
        _check_message_settings(message, f"messages.{number}", headers.get("anthropic-beta", ""))
    _check_markers(body)


def _check_message_settings(message: Json, path: str, betas: str) -> None:
    if message.get("clear_at") and CLEAR_AT_BETA not in betas:
        raise invalid(f"{path}.clear_at: Extra inputs are not permitted")
    for name in ("clear_at", "output_config"):
        if message.get(name) and message["role"] != "system":
            raise invalid(f"{path}.{name}: {name} is only permitted on role 'system' messages")
    if not is_turn_scoped(message):
        return
    scoped, why = "a turn-scoped system message", "(clear_at: 'next_user_message')"
    if message.get("output_config"):
        raise invalid(f"{path}: output_config is not permitted on {scoped} {why}")
    for index, block in enumerate(as_blocks(message.get("content"))):
        if block["type"] != "text":
            raise invalid(f"{path}: {scoped} supports text blocks only {why}")
        if marker_ttl(block):
            raise invalid(f"{path}.content.{index}: cache_control is not permitted on {scoped} {why}")


def check_text(block: Json, path: str) -> None:
    if block["type"] != "text":
        return
    if not block["text"]:
        raise invalid(f"{path}: text content blocks must be non-empty")
    if block["text"].isspace():
        raise invalid(f"{path}: text content blocks must contain non-whitespace text")


def _check_thinking(body: Json, betas: str) -> None:
    thinking = body.get("thinking", {})
    mode = thinking.get("type")
    if thinking.get("block_binding") and (BINDING_BETA not in betas or mode == "disabled"):
        raise invalid(f"thinking.{mode}.block_binding: Extra inputs are not permitted")
    if mode == "disabled" and traits(body["model"]).always_thinks:
        raise invalid('"thinking.type.disabled" is not supported for this model.')
    if mode == "enabled" and body.get("tool_choice", {}).get("type") in ("any", "tool"):
        raise invalid("Thinking may not be enabled when tool_choice forces tool use.")


def marker_ttl(block: Json) -> str | None:
    marker = block.get("cache_control")
    return marker.get("ttl", "5m") if marker else None


def _cacheable(body: Json) -> Iterator[tuple[str, Json]]:
    for index, tool in enumerate(body.get("tools", ())):
        yield f"tools.{index}", tool
    for index, block in enumerate(as_blocks(body.get("system"))):
        yield f"system.{index}", block
    for number, message in enumerate(body["messages"]):
        for index, block in enumerate(as_blocks(message.get("content"))):
            path = f"messages.{number}.content.{index}"
            if block["type"] == "tool_result":
                yield from ((f"{path}.content", part) for part in as_blocks(block.get("content")))
            yield path, block


def _check_markers(body: Json) -> None:
    places = list(_cacheable(body))
    # The top-level marker takes no slot of its own when the last block already has the same one.
    if not places or marker_ttl(places[-1][1]) != marker_ttl(body):
        places.append(("body", body))
    marked = [(path, block) for path, block in places if marker_ttl(block)]
    if len(marked) > MAX_MARKERS:
        raise invalid(f"A maximum of 4 blocks with cache_control may be provided. Found {len(marked)}.")
    short_seen = False
    for path, block in marked:
        if block.get("type") in THINKING:
            raise invalid(f"{path}.{block['type']}.cache_control: Extra inputs are not permitted")
        if marker_ttl(block) == "5m":
            short_seen = True
        elif short_seen:
            raise invalid(
                f"{path}.cache_control.ttl: a ttl='1h' cache_control block must not come after a ttl='5m' "
                "cache_control block. Note that blocks are processed in the following order: "
                "`tools`, `system`, `messages`."
            )
