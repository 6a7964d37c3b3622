"""The fields of a Responses request that the bridge reads. All others are the API's to check."""

from typing import NamedTuple

import msgspec

from ...jsonio import Json
from ..openai.fields import Body, Function
from ..parsing import parse_body
from .items import kind_of


class _Tool(Function):
    type: str = "function"


class ItemFields(msgspec.Struct, gc=False):
    type: str | None = None
    role: str | None = None
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    content: str | list[Json] | None = None
    arguments: str | Json | None = None
    output: str | list[Json] | Json | None = None
    encrypted_content: str | None = None
    tools: list[_Tool] | None = None

    def __post_init__(self) -> None:
        if self.type == "function_call" and isinstance(self.arguments, dict):
            raise ValueError("The `arguments` of a `function_call` should be a string")
        if self.type in ("function_call_output", "custom_tool_call_output") and isinstance(self.output, dict):
            raise ValueError(f"The `output` of a `{self.type}` should be a string or a list")


class _Conversation(msgspec.Struct, gc=False):
    id: str


class _Text(msgspec.Struct, gc=False):
    format: Json | None = None


class _Body(Body, kw_only=True):
    model: str | None = None
    input: str | list[ItemFields] | None = None
    tools: list[_Tool] | None = None
    text: _Text | None = None
    items: list[ItemFields] | None = None
    previous_response_id: str | None = None
    conversation: str | _Conversation | None = None


class Parsed(NamedTuple):
    raw: Json
    tools_key: str
    items: list[Json]

    @property
    def conversation(self) -> str | None:
        given: str | Json | None = self.raw.get("conversation")
        return given["id"] if isinstance(given, dict) else given

    @property
    def follows(self) -> str | None:
        """The response or conversation whose history the API holds for it."""
        return self.raw.get("previous_response_id") or self.conversation

    @property
    def is_stored(self) -> bool:
        return self.raw.get("store") is not False

    @property
    def references(self) -> list[str]:
        return [item["id"] for item in self.items if kind_of(item) == "item_reference" and item.get("id")]

    @property
    def named_ids(self) -> list[str]:
        """All that the API would look up. A new conversation's first `items` are looked up too."""
        first = self.raw.get("items") or ()
        ids = [item.get("id") for item in (*self.items, *first) if _is_only_an_id(item)]
        return list(filter(None, [self.raw.get("previous_response_id"), self.conversation, *ids]))


def parse(data: bytes) -> Parsed:
    raw, tools_key = parse_body(data, _Body, "Responses")
    given = raw.get("input") or []
    return Parsed(raw, tools_key, [{"role": "user", "content": given}] if isinstance(given, str) else given)


def _is_only_an_id(item: Json) -> bool:
    has_content = item.get("encrypted_content") or item.get("content") or item.get("result")
    return kind_of(item) == "item_reference" or (
        kind_of(item) in ("reasoning", "compaction", "image_generation_call") and not has_content
    )
