"""A request in either of OpenAI's formats, as the loop reads it."""

from collections.abc import Callable
from functools import cached_property
from itertools import zip_longest
from typing import ClassVar

from ...core.blocks import blocks_of, references
from ...jsonio import Json
from ...upstream.api import Request
from ..base import RoundRequest
from ..call_ids import CallIds
from ..request import ClientRequest
from .blocks import RAW, text_of
from .tools import function_of

SYSTEM_ROLES = ("system", "developer")


class OpenAIRequest(ClientRequest):
    has_server_tools = False
    # The format's name. A conversation that moves to another format leaves its hidden rounds behind.
    format: ClassVar[str]

    def __init__(
        self,
        http: Request,
        raw: Json,
        tools_key: str,
        *,
        lead: list[Json],
        messages: list[Json],
        tools: list[Json],
        output_format: Json | None,
    ) -> None:
        """`lead` has the opening system messages. `tools` starts with one for each of those in `raw`."""
        self.raw, self.lead = raw, lead
        # It holds for every round, so the turn still ends in a call to one of the client's tools.
        self._needs_call = raw.get("tool_choice") == "required" and bool(tools)
        choice: Json = {"type": "any" if self._needs_call else "auto"}
        if raw.get("parallel_tool_calls") is False:
            choice["disable_parallel_tool_use"] = True
        system = [{"content": raw.get("instructions")}, *lead]
        body = {
            "model": raw.get("model") or "",
            "system": [{"type": "text", "text": text_of(message)["text"]} for message in system],
            "messages": messages,
            "tools": tools,
            "tool_choice": choice,
            "stream": raw.get("stream"),
            "max_tokens": raw.get("max_completion_tokens")
            or raw.get("max_output_tokens")
            or raw.get("max_tokens"),
            "output_format": (output_format or {}).get("type") not in (None, "text"),
            "metadata": metadata_of(raw) | {"format": self.format},
            RAW: {key: value for key, value in raw.items() if key not in ("messages", "input", "tools")},
        }
        super().__init__(http, body, tools_key)
        if raw.get("tool_choice") not in (None, "auto") and not self._needs_call:
            self.add_nothing("tool_choice leaves no room for the bridge's tools")

    def add_nothing(self, because: str) -> bool:
        self.adds_nothing_because = because
        self.tool_choice |= {"type": "none", RAW: self.raw.get("tool_choice")}
        return True

    @property
    def is_cached(self) -> bool:
        return True

    @property
    def caches_messages(self) -> bool:
        return True

    @cached_property
    def call_ids(self) -> CallIds:
        blocks = (block for message in self.messages for block in message["content"])
        return CallIds("call", (block["id"] for block in blocks if block["type"] == "tool_use"))

    def reply_keys(self, index: int, content: list[Json], *, only_best: bool = False) -> list[str]:
        return [f"{key}:{self.format}" for key in super().reply_keys(index, content, only_best=only_best)]

    def upstream_fields(self, round: RoundRequest, as_tool: Callable[[Json], Json]) -> Json:
        """The client's body with this round's tools. `as_tool` gives a function the format's own shape."""
        body, own = dict(self.raw), self.raw.get("tools") or []
        if round.is_last and self._needs_call:
            return body  # With only its own tools, the client gets the call that it requires.
        if not self.adds_nothing_because and (tools := self._tools(round, own, as_tool)):
            body["tools"] = tools
        if round.is_last and body.get("tools"):
            body["tool_choice"] = "none"
        return body

    def _tools(self, round: RoundRequest, own: list[Json], as_tool: Callable[[Json], Json]) -> list[Json]:
        """The client's tools as it sent them, and then ours.

        A deferred one is added once a search has loaded it.
        """
        # By identity: an adopted tool that a search has loaded may have its old name, with our definition.
        theirs = {id(read): raw for read, raw in zip_longest(self.body["tools"], own)}
        ours = [tool for tool in round.tools if id(tool) not in theirs]
        if any(tool.get("defer_loading") for tool in ours):
            loaded = {name for m in round.messages for block in blocks_of(m) for name in references(block)}
            ours = [tool for tool in ours if not tool.get("defer_loading") or tool["name"] in loaded]
        kept = [raw for tool in round.tools if (raw := theirs.get(id(tool)))]
        return [*kept, *(as_tool(function_of(tool)) for tool in ours)]


def metadata_of(raw: Json) -> Json:
    """The end user, where the Messages API names one."""
    return {"user_id": raw.get("safety_identifier") or raw.get("user")}
