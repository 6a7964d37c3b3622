"""The fields of a Messages request that the bridge reads. All others are the API's to check."""

from typing import Any

import msgspec

from ...jsonio import Json
from ..parsing import parse_body


class _Typed(msgspec.Struct, gc=False):
    type: str
    text: str | None = None


class _Caller(msgspec.Struct, gc=False):
    tool_id: str | None = None


class _Block(_Typed):
    id: str | None = None
    tool_use_id: str | None = None
    caller: _Caller | None = None
    cache_control: Json | None = None
    content: str | list[_Typed] | Json | None = None

    def __post_init__(self) -> None:
        if self.type == "tool_result" and isinstance(self.content, dict):
            raise ValueError("The `content` of a `tool_result` should be a string or a list of blocks")


class _Message(msgspec.Struct, gc=False):
    role: str
    content: str | list[_Block] | None = None

    def __post_init__(self) -> None:
        # A system message may only set the effort.
        if self.content is None and self.role != "system":
            raise ValueError("Object missing required field `content`")


class _Tool(msgspec.Struct, gc=False):
    name: str = ""
    type: str | None = None
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    allowed_callers: list[str] | None = None
    cache_control: Json | None = None


class _Option(msgspec.Struct, gc=False):
    type: str
    name: str | None = None


class _Body(msgspec.Struct, gc=False):
    model: str
    messages: list[_Message]
    system: str | list[_Block] | None = None
    tools: list[_Tool] | None = None
    tool_choice: _Option | None = None
    thinking: _Option | None = None
    container: str | Json | None = None
    cache_control: Json | None = None
    context_management: Json | None = None
    output_config: Json | None = None
    stream: bool | None = None


def parse(data: bytes) -> tuple[Json, str]:
    return parse_body(data, _Body, "Messages")
