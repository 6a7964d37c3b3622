"""What both formats refuse, and what a model's name says about it."""

import re
from collections.abc import Collection, Iterator

from ...errors import RequestError
from ...jsonio import Json

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
# Fields of the Messages API. OpenAI refuses every field that it does not know.
FOREIGN = {
    *("cache_control", "container", "input_examples", "input_schema", "is_error", "mcp_servers"),
    *("output_config", "stop_sequences", "system", "thinking", "tool_use_id", "top_k"),
}


class Refusal(RequestError):
    def __init__(
        self, message: str, param: str | None = None, code: str | None = None, status: int = 400
    ) -> None:
        super().__init__(status, message, code=code)
        self.param = param


def error_object(error: RequestError) -> Json:
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    code = error.code or ("rate_limit_exceeded" if error.status == 429 else None)
    return {"message": str(error), "type": kind, "param": getattr(error, "param", None), "code": code}


def gpt_version(model: str) -> tuple[int, int]:
    named = re.match(r"gpt-(\d)(?:\.(\d+))?", model)
    return (int(named[1]), int(named[2] or 0)) if named else (0, 0)


def check_fields(value: object, path: str, unknown: Collection[str] = (), **required: type) -> Json:
    """Check an object's required fields, and that it has no foreign, private or `unknown` one."""
    if not isinstance(value, dict):
        raise Refusal(f"Invalid type for '{path}': expected an object.", path, "invalid_type")
    stem = f"{path}." if path else ""
    for key in value:
        if key in FOREIGN or key in unknown or key.startswith("_"):
            raise Refusal(f"Unknown parameter: '{stem}{key}'.", stem + key, "unknown_parameter")
    for key, kind in required.items():
        if value.get(key) is None:
            raise Refusal(
                f"Missing required parameter: '{stem}{key}'.", stem + key, "missing_required_parameter"
            )
        if not isinstance(value[key], kind):
            raise Refusal(
                f"Invalid type for '{stem}{key}': expected {kind.__name__}.", stem + key, "invalid_type"
            )
    return value


def check_value(value: object, allowed: Collection[str], path: str) -> None:
    if value not in allowed:
        supported = ", ".join(map(repr, allowed))
        raise Refusal(f"Invalid value: {value!r}. Supported values are: {supported}.", path, "invalid_value")


def check_name(name: str, path: str) -> None:
    if not NAME.fullmatch(name):
        raise Refusal(f"Invalid '{path}': expected a string that matches '^{NAME.pattern}$'.", path)


def check_called_name(name: str, path: str) -> None:
    """A model may call a name of any length."""
    check_name(name[:64], path)


def check_function(function: object, path: str) -> None:
    function = check_fields(function, path, name=str)
    check_name(function["name"], f"{path}.name")
    schema = function.get("parameters") or {"type": "object", "additionalProperties": False}
    if problem := next(_schema_problems(schema, strict=bool(function.get("strict"))), None):
        raise Refusal(
            f"Invalid schema for function '{function['name']}': {problem}",
            f"{path}.parameters",
            "invalid_function_parameters",
        )


def _schema_problems(schema: Json, *, strict: bool) -> Iterator[str]:
    if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}:
        yield (
            "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' "
            "at the top level."
        )
    for node in _subschemas(schema):
        kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
        if "array" in kinds and "items" not in node:
            yield "array schema missing items."
        if strict and "object" in kinds:
            if node.get("additionalProperties") is not False:
                yield "'additionalProperties' is required to be supplied and to be false."
            if set(node.get("required", ())) != set(node.get("properties", ())):
                yield "'required' is required to be an array including every key in properties."


def _subschemas(schema: object) -> Iterator[Json]:
    if not isinstance(schema, dict):
        return
    yield schema
    children = [schema.get("items"), schema.get("additionalProperties")]
    for key in ("properties", "$defs", "definitions"):
        children += schema.get(key, {}).values()
    for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
        children += schema.get(key, ())
    for child in children:
        yield from _subschemas(child)


def content_parts(content: object, allowed: Collection[str], path: str) -> list[Json]:
    """A message's content as parts, each of an allowed type. A string is one part of the first type."""
    if isinstance(content, str):
        return [{"type": next(iter(allowed)), "text": content}]
    if not isinstance(content, list):
        raise Refusal(f"Invalid type for '{path}': expected a string or an array.", path, "invalid_type")
    for index, part in enumerate(content):
        check_value(
            check_fields(part, f"{path}[{index}]", type=str)["type"], allowed, f"{path}[{index}].type"
        )
        if part["type"].endswith("text"):
            check_fields(part, f"{path}[{index}]", text=str)
    return content
