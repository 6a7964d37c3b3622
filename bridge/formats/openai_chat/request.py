"""A Chat Completions request, as the loop reads it."""

from itertools import takewhile

import msgspec

from ...jsonio import Json, dumps
from ...upstream.api import Request
from ..openai.activity import without_activity
from ..openai.fields import Body, Function
from ..openai.request import SYSTEM_ROLES, OpenAIRequest
from ..openai.tools import read_tool
from ..parsing import parse_body
from .messages import read


class _Called(msgspec.Struct, gc=False):
    name: str = ""
    arguments: str | Json | None = None


class _Call(msgspec.Struct, gc=False):
    id: str | None = None
    function: _Called | None = None
    custom: _Called | None = None


class _Message(msgspec.Struct, gc=False):
    role: str
    content: str | list[Json] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None


class _Tool(msgspec.Struct, gc=False):
    type: str = "function"
    function: Function | None = None
    custom: Function | None = None


class _Body(Body, kw_only=True):
    model: str = ""
    messages: list[_Message]
    tools: list[_Tool] | None = None
    response_format: Json | None = None
    modalities: list[str] | None = None
    n: int | None = None


class ChatRequest(OpenAIRequest):
    format = "chat"

    def __init__(self, http: Request) -> None:
        raw, tools_key = parse_body(http.body, _Body, "Chat Completions")
        if (messages := without_activity(raw["messages"], when_empty="…")) is not raw["messages"]:
            raw["messages"] = messages
            http = http.with_body(dumps(raw))
        # The loop needs one message, even if all are the system's.
        lead = list(takewhile(lambda message: message["role"] in SYSTEM_ROLES, raw["messages"][:-1]))
        super().__init__(
            http,
            raw,
            tools_key,
            lead=lead,
            messages=read(raw["messages"][len(lead) :]),
            tools=[_read_tool(tool) for tool in raw.get("tools") or ()],
            output_format=raw.get("response_format"),
        )
        if (raw.get("n") or 1) > 1:
            self.untouched_because = "n is above 1"
        elif raw.get("functions"):
            self.untouched_because = "the request has functions in place of tools"
        elif "audio" in (raw.get("modalities") or ()):
            self.untouched_because = "the reply is audio"


def _read_tool(tool: Json) -> Json:
    kind = tool.get("type", "function")
    return read_tool(kind, (tool.get(kind) if kind in ("function", "custom") else None) or tool)
