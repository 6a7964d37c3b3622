"""Filters and repairs a server's tool list, and makes each output schema match what its calls return."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..config.globs import api_spelling, selects
from ..config.models import ALWAYS_ASKS, Server
from ..jsonio import Json, dumps
from ..listing import Listing

OPTIONAL_FIELDS = {"title": str, "description": str, "annotations": dict, "outputSchema": dict, "_meta": dict}


@dataclass(frozen=True, slots=True)
class Wrapper:
    """An object whose only job is to hold the real result under `key`."""

    key: str
    holds_text: bool


@dataclass(frozen=True, slots=True)
class ServerTools:
    listing: Listing
    # Has an entry for every tool that may be called.
    wrappers: dict[str, Wrapper | None]


def make_offer(name: str, server: Server, tools: Iterable[Json], instructions: str | None) -> ServerTools:
    """The tools that the server's settings let through. They must have passed `repair`."""
    listed = []
    wrappers: dict[str, Wrapper | None] = {}
    excluded = {}
    for tool in tools:
        if reason := _why_excluded(tool, server):
            excluded[tool["name"]] = reason
        elif tool["name"] not in wrappers:
            shown, wrappers[tool["name"]] = _unwrap(tool)
            if _is_named(tool, server.ask_tools):
                shown = shown | {"_meta": shown.get("_meta", {}) | {ALWAYS_ASKS: True}}
            listed.append(shown)
    listing = Listing(name, tuple(listed), instructions, server.trust_hints, excluded=tuple(excluded.items()))
    return ServerTools(listing, wrappers)


def repair(tool: Any, nesting: int) -> Json:
    """The tool with its malformed parts mended or left out. Raises `ValueError` if it is beyond use."""
    if not isinstance(tool, dict) or not isinstance(tool.get("name"), str) or not tool["name"]:
        raise ValueError("it has no name")
    if _is_deeper(tool, nesting):
        raise ValueError(f"it is nested more than {nesting} deep")
    schema = tool.get("inputSchema") or {}
    if not isinstance(schema, dict):
        raise ValueError("its input schema is not an object")
    kind = schema.get("type") or "object"
    # Some generators describe a tool that takes no arguments as null.
    if kind != "null" and "object" not in (kind if isinstance(kind, list) else [kind]):
        raise ValueError("its input schema does not describe an object")
    # Some serialisers write an absent field as null, and an empty object as an empty list.
    schema = {
        key: value
        for key, value in schema.items()
        if (key, value) not in (("properties", None), ("properties", []), ("required", None))
    }
    kept = {key: value for key, value in tool.items() if isinstance(value, OPTIONAL_FIELDS.get(key, object))}
    return kept | {"inputSchema": schema | {"type": "object"}}


def _is_deeper(value: Json, limit: int) -> bool:
    level: list[Any] = [value]
    for _ in range(limit):
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True


def _why_excluded(tool: Json, server: Server) -> str | None:
    match tool:
        case {"execution": {"taskSupport": "required"}}:
            return "it only runs as a task"
    if server.include_tools is not None and not selects(server.include_tools, tool["name"]):
        return "include_tools leaves it out"
    return "exclude_tools matches it" if _is_named(tool, server.exclude_tools) else None


def _is_named(tool: Json, limits: list[str]) -> bool:
    """Whether one of the globs names the tool. A client's file may spell `files.read` as `files_read`."""
    return bool(limits) and selects(limits, tool["name"], api_spelling(tool["name"]))


def _unwrap(tool: Json) -> tuple[Json, Wrapper | None]:
    schema = tool.get("outputSchema", {})
    properties = schema.get("properties")
    if not isinstance(properties, dict) or len(properties) != 1:
        return tool, None
    [(key, inner)] = properties.items()
    if schema.get("required") != [key] or not isinstance(inner, dict):
        return tool, None
    if inner.get("type") == "string":
        # The result is plain text now, which is what a tool without an output schema returns.
        return {field: value for field, value in tool.items() if field != "outputSchema"}, Wrapper(key, True)
    encoded = dumps(schema)
    refers_to_wrapper = b'"$ref":"#"' in encoded or b'"$ref":"#/properties/' in encoded
    if key != "result" or refers_to_wrapper:
        return tool, None
    shared = {field: schema[field] for field in ("$schema", "$defs", "definitions") if field in schema}
    return tool | {"outputSchema": shared | inner}, Wrapper(key, False)
