"""A request body as JSON, with the fields that the bridge reads checked."""

import threading
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
from cachetools import LRUCache

from ...config.models import MB
from ...errors import RequestError
from ...jsonio import BAD_JSON, Json, loads
from ..request import MANY_TOOLS_BYTES

# As JSON. Parsed, they take about four times as much.
_REMEMBERED_BYTES = 16 * MB


# The fields that the bridge reads. All others are the API's to check.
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


class _Tools(NamedTuple):
    tools: list[Json]
    size: int


_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_remembered: LRUCache[str, _Tools] = LRUCache(_REMEMBERED_BYTES, lambda known: known.size)
# Each bridge in a process has a thread of its own.
_lock = threading.Lock()


def parse(data: bytes) -> tuple[Json, str]:
    """The body, and a digest of its tools if they are many. Those are shared, and must not be changed."""
    try:
        members = _members(data) if len(data) > MANY_TOOLS_BYTES else {}
        if len(members.get("tools", b"")) > MANY_TOOLS_BYTES:
            return _with_many_tools(members)
        return _checked(loads(data)), ""
    except msgspec.ValidationError as error:
        raise RequestError(400, f"The request body is not a Messages request: {error}") from None
    except BAD_JSON as error:
        raise RequestError(400, f"The request body is not valid JSON: {error}") from None


def _with_many_tools(members: dict[str, msgspec.Raw]) -> tuple[Json, str]:
    key, size = sha256(members["tools"]).hexdigest(), len(members["tools"])
    with _lock:
        known = _remembered.get(key)
    body = _checked(
        {name: None if known and name == "tools" else loads(raw) for name, raw in members.items()}
    )
    if known:
        body["tools"] = known.tools
    elif size <= _REMEMBERED_BYTES:
        with _lock:
            _remembered[key] = _Tools(body["tools"], size)
    return body, key


def _checked(body: Json) -> Json:
    msgspec.convert(body, _Body)
    return body
