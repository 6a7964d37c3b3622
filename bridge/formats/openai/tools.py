"""Tool definitions: the client's as the loop reads them, and the bridge's as OpenAI takes them."""

from typing import Any

from ...catalog.schema.traverse import mapping
from ...jsonio import Json, digest, dumps

# What the planner reads of a function, beside its schema.
_READ = ("name", "description", "strict", "defer_loading", "allowed_callers")
_REFUSED_AT_TOP = ("oneOf", "anyOf", "allOf", "enum", "not")
_NO_PARAMETERS: Json = {"type": "object", "properties": {}}
# Keywords whose value is a schema or a list of them, and those whose value names several.
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_NAMED = ("properties", "patternProperties", "$defs", "definitions")


def read_tool(kind: str, fields: Json) -> Json:
    """`fields` has the name. Only a function can be adopted, so the others need only be told apart."""
    if kind == "function":
        tool = {key: fields[key] for key in _READ if fields.get(key) is not None}
        tool["input_schema"] = fields.get("parameters") or _NO_PARAMETERS
        return tool
    tool = {"type": f"openai_{kind}", "digest": digest(fields)}
    if kind == "custom":
        tool["name"] = fields.get("name", "")
    # A client that has a search or programs of its own keeps all of its tools.
    elif kind in ("tool_search", "programmatic_tool_calling"):
        tool["defer_loading"] = True
    return tool


def function_of(tool: Json) -> Json:
    """One of the bridge's tools. Strict mode would refuse any optional argument."""
    schema = {**_NO_PARAMETERS, **tool["input_schema"]}
    for key in _REFUSED_AT_TOP:
        schema.pop(key, None)
    return {
        "name": tool["name"],
        "description": tool.get("description", ""),
        "parameters": _with_items(schema) if b'"array"' in dumps(schema) else schema,
        "strict": False,
    }


def _with_items(schema: Any) -> Any:
    """The API refuses an array without `items`."""
    if isinstance(schema, list):
        return [_with_items(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    changed = {key: _with_items(schema[key]) for key in _NESTED if key in schema}
    for key in _NAMED:
        if named := mapping(schema, key):
            changed[key] = {name: _with_items(each) for name, each in named.items()}
    kind = schema.get("type")
    if "items" not in schema and "array" in (kind if isinstance(kind, list) else [kind]):
        changed["items"] = {}
    return {**schema, **changed} if changed else schema
