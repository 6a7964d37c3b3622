"""Plain Python functions as the tools of a server that lives in this process."""

from collections.abc import Callable
from inspect import cleandoc, signature
from typing import Any

import anyio
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.tools import Tool
from mcp_types import CallToolResult
from pydantic import ValidationError
from pydantic_core import to_json, to_jsonable_python

from ..config.models import Server
from ..errors import ConfigError, ServerError
from ..jsonio import Json
from ..result import Result, is_json
from .results import LOSS_NOTES, LOST_NUMBERS, to_result
from .tools import make_offer


def _lost_numbers(value: Any, result: Result) -> bool:
    """Whether NaN or Infinity in a function's value became null in its result."""
    if isinstance(value, str) or "null" not in result.text:
        return False
    try:
        # By way of plain values, as a model's own serializer would write null again.
        plain = to_jsonable_python(value, bytes_mode="base64", serialize_unknown=True)
    except (TypeError, ValueError):
        return False
    return not is_json(to_json(plain, inf_nan_mode="constants").decode())


def _check_parameters(fn: Callable[..., Any]) -> None:
    for parameter in signature(fn).parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"its parameter {parameter.name!r} is {parameter.kind.description}, not named")


def _input_schema(fn: Callable[..., Any], schema: Json) -> Json:
    """The SDK calls a parameter with no hint a string, and does not say that there are no others."""
    properties = dict(schema.get("properties", {}))
    for name, parameter in signature(fn).parameters.items():
        if parameter.annotation is parameter.empty and name in properties:
            properties[name] = {key: value for key, value in properties[name].items() if key != "type"}
    return schema | {"properties": properties, "additionalProperties": False}


class Functions:
    def __init__(self, name: str) -> None:
        self._name = name
        self._settings = Server.model_construct()
        self._slots = anyio.Semaphore(self._settings.max_concurrent_calls, fast_acquire=True)
        self._tools: dict[str, Tool] = {}
        self._definitions: list[Json] = []
        self.offer = make_offer(name, self._settings, [], None)

    def add(self, fn: Callable[..., Any], read_only: bool) -> None:
        try:
            _check_parameters(fn)
            tool = Tool.from_function(fn)
        except Exception as error:
            raise ConfigError(f"{fn!r} cannot be a tool: {error}") from error
        if tool.name in self._tools:
            raise ConfigError(f"Server {self._name!r} already has a function named {tool.name!r}.")
        self._tools[tool.name] = tool
        definition = {
            "name": tool.name,
            "description": cleandoc(tool.description),
            "inputSchema": _input_schema(fn, tool.parameters),
            "annotations": {"readOnlyHint": read_only},
        }
        self._definitions.append(
            definition | ({"outputSchema": tool.output_schema} if tool.output_schema else {})
        )
        self.offer = make_offer(self._name, self._settings, self._definitions, None)

    async def call(self, name: str, arguments: Json) -> Result:
        if name not in self._tools:
            raise ServerError(f"Server {self._name!r}: it has no tool named {name!r}")
        tool, started = self._tools[name], False
        # The SDK would drop a misspelt argument in silence.
        if unknown := arguments.keys() - tool.parameters.get("properties", {}).keys():
            return Result.error(f"{name} has no parameter {min(unknown)[:100]!r}.")
        with anyio.move_on_after(self._settings.timeout):
            async with self._slots:
                started = True
                try:
                    result = self._convert(tool, value := await tool.run(arguments, Context()))
                    return result.noting(LOSS_NOTES[LOST_NUMBERS]) if _lost_numbers(value, result) else result
                except Exception as error:
                    cause = error.__cause__ or error
                    kind = "" if isinstance(cause, ValidationError) else f"{type(cause).__name__}: "
                    return Result.error(f"{kind}{cause}")
        message = f"Server {self._name!r}: it did not answer within {self._settings.timeout:g} s"
        raise ServerError(message, may_have_run=started)

    def _convert(self, tool: Tool, value: Any) -> Result:
        # Without a schema the SDK makes a block of each element, which loses a list of one.
        if tool.output_schema is None and isinstance(value, list | tuple | dict):
            try:
                return Result(to_json(value, inf_nan_mode="null").decode())
            except ValueError:  # It holds something like an image, which the SDK makes a block of.
                pass
        reply = tool.fn_metadata.convert_result(value)
        assert isinstance(reply, CallToolResult)
        fields = reply.model_dump(by_alias=True, mode="json", exclude_none=True)
        return to_result(fields, self.offer.wrappers[tool.name])
