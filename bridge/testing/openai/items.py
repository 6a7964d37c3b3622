"""The items of the Responses API: their ids, the rules between them, and how the model reads them."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from secrets import token_hex

from ...jsonio import Json, digest, dumps, loads
from .prompt import THOUGHT, Prompt
from .rules import (
    Refusal,
    check_called_name,
    check_fields,
    check_function,
    check_name,
    check_value,
    content_parts,
)

ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}
# The field that holds each kind of call's text.
CALL_TEXT = {"function_call": "arguments", "custom_tool_call": "input"}
OUTPUTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
INPUT_PARTS = ("input_text", "input_image", "input_file")
HOSTED_TOOLS = ("web_search", "file_search", "code_interpreter", "image_generation", "mcp")
TOOLS = ("function", "custom", "namespace", "tool_search", "programmatic_tool_calling", *HOSTED_TOOLS)
OPAQUE = ("program", "program_output", *(f"{tool}_call" for tool in HOSTED_TOOLS))
KINDS = (
    *(*ID_PREFIXES, *OUTPUTS, *OPAQUE),
    *("tool_search_call", "additional_tools", "compaction", "compaction_trigger"),
)
# The id of an item from a pass that reasoned: the pass, and the item's place in it.
PAIRED = re.compile(r"[a-z]+_([0-9a-f]{24})r(\d+)")


def seal(value: object) -> str:
    """Encrypted content, which any instance can open. It differs each time."""
    return urlsafe_b64encode(dumps([token_hex(4), value, digest("sealed", value)])).decode()


def unseal(content: str) -> str:
    try:
        _, value, check = loads(urlsafe_b64decode(content))
        if check == digest("sealed", value):
            return str(value)
    except (ValueError, TypeError):
        pass
    raise Refusal(
        f"The encrypted content {content[:4]}...{content[-4:]} could not be verified.",
        code="invalid_encrypted_content",
    )


def kind_of(item: Json) -> str:
    kind: str = item.get("type") or ("message" if "role" in item else "item_reference")
    return kind


def check_reasoning_pairs(items: list[Json]) -> None:
    reasoned = set()
    for item, following in zip(items, [*items[1:], {}], strict=False):
        paired = PAIRED.fullmatch(item.get("id") or "")
        if kind_of(item) == "reasoning":
            if paired:
                reasoned.add(paired[1])
                followed = (following.get("id") or "").endswith(f"_{paired[1]}r1")
            else:
                followed = following.get("role") == "assistant" or kind_of(following).endswith("_call")
            if not followed:
                raise Refusal(
                    f"Item '{item.get('id') or 'rs_'}' of type 'reasoning' was provided without its "
                    "required following item.",
                    "input",
                )
        elif paired and paired[1] not in reasoned:
            raise Refusal(
                f"Item '{item['id']}' of type '{kind_of(item)}' was provided without its required "
                f"'reasoning' item: 'rs_{paired[1]}r0'.",
                "input",
            )


class Reader:
    """Reads tools and items into a prompt."""

    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt
        self.deferred: list[Json] = []
        # The request's `tool_search` tool, if it has one.
        self.search: Json | None = None
        self._waiting: dict[str, Json] = {}
        self._ids: set[str] = set()

    def read_tools(self, tools: list[Json], path: str, namespace: str = "", *, found: bool = False) -> None:
        for index, tool in enumerate(tools):
            at = f"{path}[{index}]"
            kind = check_fields(tool, at, ["function"], type=str)["type"]
            check_value(kind, TOOLS, f"{at}.type")
            for caller in tool.get("allowed_callers") or ():
                check_value(caller, ("direct", "programmatic"), f"{at}.allowed_callers")
            if kind == "namespace":
                check_name(check_fields(tool, at, name=str, tools=list)["name"], f"{at}.name")
                self.read_tools(tool["tools"], f"{at}.tools", f"{tool['name']}.", found=found)
                continue
            name = kind
            if kind in ("function", "custom"):
                check_function(tool, at)
                name = namespace + tool["name"]
                if name in self.prompt.tools and at.startswith("tools"):
                    raise Refusal(f"Duplicate tool name: '{name}'.", at)
            elif kind == "tool_search":
                self.search = tool
            if tool.get("defer_loading") and not found:
                self.deferred.append(tool)
            else:
                self.prompt.add_tool(name, kind, tool, at)

    def read(self, item: Json, path: str) -> None:
        kind, prompt = kind_of(item), self.prompt
        check_fields(item, path, ("tool_calls", "tool_call_id", "parsed_arguments"))
        check_value(kind, KINDS, f"{path}.type")
        self._check_id(item, kind, path)
        if kind == "message":
            role = check_fields(item, path, role=str)["role"]
            check_value(role, ("assistant", "system", "developer", "user"), f"{path}.role")
            allowed = ("output_text", "refusal") if role == "assistant" else INPUT_PARTS
            prompt.add_message(role, content_parts(item.get("content"), allowed, f"{path}.content"), path)
        elif kind == "reasoning":
            check_fields(item, path, summary=list)
            content = item.get("encrypted_content")
            prompt.add_reasoning(unseal(content) if content else THOUGHT, path)
        elif kind == "compaction":
            summary = unseal(check_fields(item, path, encrypted_content=str)["encrypted_content"])
            prompt.add_message("assistant", [{"text": summary}], path)
        elif kind == "compaction_trigger":
            prompt.summarizing = True
        elif kind == "additional_tools":
            check_value(check_fields(item, path, tools=list).get("role"), ["developer"], f"{path}.role")
            self.read_tools(item["tools"], f"{path}.tools")
        elif kind in CALL_TEXT:
            check_fields(item, path, (), **{"call_id": str, "name": str, CALL_TEXT[kind]: str})
            check_called_name(item["name"], f"{path}.name")
            name = ".".join(filter(None, [item.get("namespace"), item["name"]]))
            self._open(item, name, item[CALL_TEXT[kind]], path)
        elif kind == "tool_search_call":
            self._open(item, "tool_search", dumps(item["arguments"]).decode(), path)
        elif kind in OUTPUTS:
            self._answer(item, path)

    def check_answered(self) -> None:
        for call_id, call in self._waiting.items():
            what = call["type"].replace("_", " ")
            raise Refusal(f"No tool output found for {what} {call_id}.", "input")

    def _check_id(self, item: Json, kind: str, path: str) -> None:
        if (item_id := item.get("id")) is None:
            return
        if not item_id.startswith(prefix := ID_PREFIXES.get(kind, "")):
            raise Refusal(
                f"Invalid '{path}.id': '{item_id}'. Expected an ID that begins with '{prefix}'.", f"{path}.id"
            )
        if item_id in self._ids:
            raise Refusal(f"Duplicate item found with id {item_id}. Remove duplicate items.", "input")
        self._ids.add(item_id)

    def _open(self, call: Json, name: str, text: str, path: str) -> None:
        call_id = call.get("call_id") or "server"
        self._waiting[call_id] = call
        self.prompt.add_call(call_id, name, text, path)

    def _answer(self, item: Json, path: str) -> None:
        call_id = item.get("call_id") or "server"
        call = self._waiting.pop(call_id, {"type": ""})
        if item["type"] != call["type"].replace("search_call", "search") + "_output":
            what = item["type"].replace("_", " ")
            raise Refusal(f"No tool call found for {what} with call_id {call_id}.", "input")
        if item["type"] == "tool_search_output":
            tools = check_fields(item, path, tools=list)["tools"]
            self.read_tools(tools, f"{path}.tools", found=True)
            parts = [{"text": tool.get("name", "")} for tool in tools]
        else:
            parts = content_parts(item.get("output"), INPUT_PARTS, f"{path}.output")
        self.prompt.add_result(call_id, parts, path)
