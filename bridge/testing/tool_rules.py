"""Rules on `tools` and `tool_choice`."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from ..errors import RequestError
from ..jsonio import Json
from .blocks import as_blocks, code_callable, directly_callable, invalid, is_code_execution, is_search, kind
from .models import traits
from .switches import Switches

MAX_DEFERRED = 10_000
NAME = re.compile(r"^[a-zA-Z0-9_-]{1,128}$")
PROPERTY_KEY = re.compile(r"^[a-zA-Z0-9_.-]{1,64}$")
# The library carries this meta-schema, so nothing is fetched.
META_SCHEMA = jsonschema_rs.Draft202012Validator({"$ref": "https://json-schema.org/draft/2020-12/schema"})
SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas")
NOT_SUBSCHEMAS = ("$defs", "definitions", "const", "default", "enum", "examples")


def check_tools(body: Json, switches: Switches) -> None:
    tools: list[Json] = body.get("tools", [])
    for index, tool in enumerate(tools):
        _check_tool(tool, f"tools.{index}.{kind(tool)}", body["model"], switches)
    for number, message in enumerate(body["messages"]):
        for index, block in enumerate(as_blocks(message.get("content"))):
            if block["type"] == "tool_addition" and (added := block["tool"].get("definition")):
                _check_tool(
                    added, f"messages.{number}.content.{index}.tool.definition", body["model"], switches
                )
    names = [tool["name"] for tool in tools if "name" in tool]
    if len(set(names)) < len(names):
        raise invalid("tools: Tool names must be unique.")
    deferred = sum(bool(tool.get("defer_loading")) for tool in tools)
    if tools and deferred == len(tools):
        raise invalid("At least one tool must have defer_loading=false. All tools cannot be deferred.")
    if deferred > MAX_DEFERRED:
        raise invalid(f"tools: At most {MAX_DEFERRED} tools may have defer_loading=true. Found {deferred}.")
    if not traits(body["model"]).search and (deferred or any(map(is_search, tools))):
        raise invalid(f"'{body['model']}' does not support tool search.")
    _check_code_execution(body, switches)
    _check_choice(body)


def _check_tool(tool: Json, path: str, model: str, switches: Switches) -> None:
    name = tool.get("name", "")
    if tool.get("defer_loading"):
        if tool.get("cache_control"):
            raise invalid(
                f"Tool '{name}' cannot have both defer_loading=true and cache_control set. "
                "Tools with defer_loading cannot use prompt caching."
            )
        if is_search(tool) or (is_code_execution(tool) and not switches.deferrable_code_execution):
            raise invalid(f"{path}: Tool '{name}' cannot have defer_loading=true.")
        if code_callable(tool) and switches.refuse_deferred_callers:
            raise RequestError(
                switches.refuse_deferred_callers,
                f"{path}: defer_loading cannot be combined with allowed_callers for code execution.",
            )
    if is_search(tool) or is_code_execution(tool):
        expected = re.sub(r"_\d{8}$", "", kind(tool))
        if name != expected:
            raise invalid(f"{path}.name: Input should be '{expected}'")
    elif kind(tool) == "custom":
        if not NAME.fullmatch(name):
            raise invalid(f"{path}.name: String should match pattern '{NAME.pattern}'")
        if switches.validate_deferred_schemas or not tool.get("defer_loading"):
            _check_schema(tool, f"{path}.input_schema", model)
    elif code_callable(tool) and kind(tool).startswith(("mcp_toolset", "computer", "browser")):
        raise invalid(f"{path}.allowed_callers: This tool cannot be called from code execution.")


def _check_schema(tool: Json, path: str, model: str) -> None:
    schema = tool.get("input_schema")
    if not isinstance(schema, dict):
        raise invalid(f"{path}: Field required")
    if schema.keys() & {"oneOf", "allOf", "anyOf"}:
        raise invalid(f"{path}: input_schema does not support oneOf, allOf, or anyOf at the top level")
    if schema.get("type") != "object":
        raise invalid(f"{path}.type: Input should be 'object'")
    # The SDK's types allow null for these two.
    given = {k: v for k, v in schema.items() if v is not None or k not in ("properties", "required")}
    if not META_SCHEMA.is_valid(given):
        raise invalid(
            f"{path}: JSON schema is invalid. It must match JSON Schema draft 2020-12 "
            "(https://json-schema.org/draft/2020-12)."
        )
    if not all(map(PROPERTY_KEY.fullmatch, given.get("properties", ()))):
        raise invalid(f"{path}.properties: Property keys should match pattern '{PROPERTY_KEY.pattern}'")
    if code_callable(tool) and _is_recursive(given):
        raise invalid(f"{path}: Circular $ref detected in the schema of a tool that code can call.")
    fussy = tool.get("strict") and traits(model).standard_keywords_only
    if fussy and any("nullable" in part for part in _subschemas(given)):
        raise invalid(f"{path}: The keyword 'nullable' is not supported with strict: true.")


def _subschemas(schema: Any) -> Iterator[Json]:
    """A schema and all that it holds, without following references."""
    stack = [schema]
    while stack:
        node = stack.pop()
        if isinstance(node, list):
            stack += node
        elif isinstance(node, dict):
            yield node
            for key, value in node.items():
                if key in SCHEMA_MAPS and isinstance(value, dict):
                    stack += value.values()
                elif key not in NOT_SUBSCHEMAS:
                    stack.append(value)


def _resolve(root: Json, ref: str) -> Any:
    node: Any = root
    for step in unquote(ref).split("/")[1:]:
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node


def _is_recursive(root: Json) -> bool:
    graph: dict[str, list[str]] = {}
    unread = ["#"]
    while unread:
        if (ref := unread.pop()) not in graph:
            targets = (part.get("$ref") for part in _subschemas(_resolve(root, ref)))
            graph[ref] = [t for t in targets if isinstance(t, str) and (t == "#" or t.startswith("#/"))]
            unread += graph[ref]
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        return True
    return False


def _check_code_execution(body: Json, switches: Switches) -> None:
    tools: list[Json] = body.get("tools", [])
    versions = [kind(tool) for tool in tools if is_code_execution(tool)]
    if versions and switches.refuse_code_execution:
        raise RequestError(
            switches.refuse_code_execution, f"The {versions[0]} tool is not available to this organization."
        )
    injected = any(re.fullmatch(r"web_(search|fetch)_202[6-9]\d+", kind(tool)) for tool in tools)
    named = next((tool for tool in tools if tool.get("name") == "code_execution"), None)
    if injected and named and not kind(named).startswith("code_execution_2026"):
        raise invalid(
            "Auto-injecting tools would conflict with existing tool names: ['code_execution']. "
            "Each tool name must be unique."
        )
    called = [tool for tool in tools if code_callable(tool)]
    if not called:
        return
    if not switches.has_ptc(body["model"]) and switches.unsupported_ptc == "refuse":
        raise invalid(
            f"'{body['model']}' does not support programmatic tool calling. The following tools have "
            f"`allowed_callers` that require it: {', '.join(tool.get('name', '') for tool in called)}. "
            'Explicitly set `allowed_callers=["direct"]` on these tools, or use a model that supports '
            "programmatic tool calling."
        )
    # The two 2026 versions are one runtime, so the year is what must agree.
    offered = {version[:-4] for version in versions} | ({"code_execution_2026"} if injected else set())
    for tool in called:
        if not offered & {caller[:-4] for caller in tool["allowed_callers"]}:
            raise invalid(
                f"Tool '{tool.get('name')}' has `allowed_callers` {tool['allowed_callers']}, "
                "but no such code execution tool was provided."
            )
    if body.get("tool_choice", {}).get("disable_parallel_tool_use"):
        raise invalid(
            "tool_choice.disable_parallel_tool_use: true cannot be used with programmatic tool calling"
        )
    if any(tool.get("strict") for tool in (called if switches.strict_beside_ptc else tools)):
        raise invalid("Tools with strict: true cannot be used with programmatic tool calling.")


def _check_choice(body: Json) -> None:
    choice = body.get("tool_choice", {})
    if choice.get("type") not in ("any", "tool"):
        return
    if not traits(body["model"]).forced_tools:
        raise invalid('tool_choice: type "tool" and "any" are not supported for this model.')
    if not body.get("tools"):
        raise invalid(f"tool_choice.{choice['type']} may only be specified while providing tools.")
    if choice["type"] == "tool":
        name = choice.get("name")
        forced = next((tool for tool in body["tools"] if tool.get("name") == name), None)
        if forced is None:
            raise invalid(f"tool_choice: Tool '{name}' not found in provided tools.")
        if not directly_callable(forced):
            raise invalid(f"tool_choice: Tool '{name}' cannot be forced, as it allows no direct calls.")
