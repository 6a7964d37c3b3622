"""Rules on the order of messages, and on how calls pair with results."""

from collections.abc import Container
from itertools import groupby

from ..errors import RequestError
from ..jsonio import Json, digest
from .blocks import (
    THINKING,
    as_blocks,
    effort_of,
    invalid,
    is_programmatic,
    is_server_result,
    output_schema,
    plain,
    references,
    was_issued,
)
from .fallbacks import left_out
from .models import traits
from .request_rules import check_text, marker_ttl
from .switches import Switches

TOOL_CHANGE_BETAS = ("mid-conversation-tool-changes-2026-07-01", "inline-tools-2026-09-15")
ONLY_RESULTS = "When responding to programmatic tool calling, only tool_result blocks are allowed"
ROLE_OF = {
    **dict.fromkeys(("tool_use", "server_tool_use", "fallback", *THINKING), "assistant"),
    **dict.fromkeys(("tool_addition", "tool_removal"), "system"),
    "tool_result": "user",
}

# A run of messages with one role, as blocks with their paths.
Turn = list[tuple[str, Json]]


def ending(blocks: list[Json]) -> str:
    """A name for the way a paused response ended, by which to know it when it is sent back."""
    return digest([plain(block) for block in blocks[-1:]])


class History:
    """Checks `messages`, and keeps what the request leaves open."""

    def __init__(self, body: Json, betas: str, switches: Switches) -> None:
        self._body = body
        self._betas = betas
        self._switches = switches
        self._server_ids: set[str] = set()
        self._call_ids: set[str] = set()
        self._unanswered: dict[str, Json] = {}
        self._role = ""
        self._turn: Turn = []
        # The assistant's blocks in the tool loop now under way.
        self._loop: Turn = []
        # Server calls that have no result yet, by id.
        self.waiting: dict[str, Json] = {}
        # The results that the last turn gives to a script's calls, by id.
        self.answers: dict[str, Json] = {}

        # A message that only sets the effort may stand anywhere.
        placed = [(n, m) for n, m in enumerate(body["messages"]) if m.get("content") or not effort_of(m)]
        for role, group in groupby(placed, lambda pair: pair[1]["role"]):
            numbered = list(group)
            place = f"messages.{numbered[0][0]}"
            turn = [pair for number, message in numbered for pair in self._blocks(number, message)]
            if role == "user":
                self._user(place, turn)
            else:
                self._require_answers(place)
                (self._assistant if role == "assistant" else self._system)(place, turn)
            self._role, self._turn = role, turn
        self._require_answers(f"messages.{len(body['messages']) - 1}")

    @property
    def needs_container(self) -> bool:
        return self._role == "user" and any(c["name"] == "code_execution" for c in self.waiting.values())

    def check_end(self, pauses: Container[str], *, thinks: bool, may_prefill: bool) -> None:
        """The rules for a request that the model is to go on from."""
        body = self._body
        names = {tool.get("name") for tool in body.get("tools", ())}
        for call in self.waiting.values():
            if ("code_execution" if call["name"].endswith("code_execution") else call["name"]) not in names:
                raise invalid(
                    f"`{call['name']}` tool use with id `{call['id']}` was found, "
                    f"but no `{call['name']}` tool was provided"
                )
        if self._role == "assistant" and self._turn and not may_prefill:
            last = self._turn[-1][1]
            if not (self.waiting or is_server_result(last) or ending([last]) in pauses):
                self._check_prefill()
        if thinks and self._loop:
            self._check_loop_thinking()
        if self.answers and marker_ttl(body) and not self._switches.top_level_cache_skips_programmatic:
            raise _marked("Tool use result", list(self.answers)[-1])

    def _check_prefill(self) -> None:
        if not traits(self._body["model"]).prefill:
            raise invalid(
                "This model does not support assistant message prefill. "
                "The conversation must end with a user message."
            )
        if output_schema(self._body):
            raise invalid("When using output format, pre-filling the `assistant` response is not supported.")

    def _check_loop_thinking(self) -> None:
        path, first = self._loop[0]
        if self._body.get("thinking", {}).get("type") == "enabled":
            missing = first["type"] not in THINKING
        else:
            missing = (
                self._switches.open_call_needs_thinking
                and any(was_issued(block.get("id", "")) for _, block in self._loop)
                and not any(block["type"] in THINKING for _, block in self._loop)
            )
        if missing:
            raise invalid(
                f"{path}.type: Expected `thinking` or `redacted_thinking`, but found `{first['type']}`. When "
                "`thinking` is enabled, a final `assistant` message must start with a thinking block."
            )

    def _blocks(self, number: int, message: Json) -> Turn:
        role, blocks = message["role"], as_blocks(message.get("content"))
        final = role == "assistant" and number == len(self._body["messages"]) - 1
        if not (blocks or final):
            raise invalid(
                f"messages.{number}: all messages must have non-empty content except for the optional "
                "final assistant message"
            )
        turn = [(f"messages.{number}.content.{index}", block) for index, block in enumerate(blocks)]
        for index in left_out(blocks):
            raise invalid(
                f"{turn[index][0]}: `{blocks[index]['type']}` blocks before the final `fallback` block "
                "must be left out."
            )
        for path, block in turn:
            check_text(block, path)
            owner = "assistant" if is_server_result(block) else ROLE_OF.get(block["type"], role)
            if owner != role:
                raise invalid(f"{path}: `{block['type']}` blocks can only be in `{owner}` messages")
        return turn

    def _require_answers(self, place: str) -> None:
        if self._unanswered:
            raise invalid(
                f"{place}: `tool_use` ids were found without `tool_result` blocks immediately after: "
                f"{', '.join(self._unanswered)}. Each `tool_use` block must have a corresponding "
                "`tool_result` block in the next message."
            )

    def _require_server_results(self, place: str) -> None:
        for call in self.waiting.values():
            name = call["name"]
            result = "tool_search" if name.startswith("tool_search_tool") else name
            raise invalid(
                f"{place}: `{name}` tool use with id `{call['id']}` was found without a corresponding "
                f"`{result}_tool_result` block"
            )

    def _assistant(self, place: str, turn: Turn) -> None:
        self.answers = {}
        self._loop += [pair for pair in turn if pair[1]["type"] != "fallback"]
        # Calls from earlier responses end before the model writes anything more.
        carried = set(self.waiting)
        for path, block in turn:
            if is_server_result(block) and block["type"] != "mcp_tool_result":
                if self.waiting.pop(block.get("tool_use_id", ""), None) is None:
                    raise _unexpected(path, block, "server_tool_use", "before it")
                carried.discard(block["tool_use_id"])
                continue
            if carried and block["type"] != "fallback" and "tool_id" not in (block.get("caller") or {}):
                self._require_server_results(place)
            if block["type"] in ("tool_use", "server_tool_use"):
                self._call(path, block)

    def _call(self, path: str, block: Json) -> None:
        call_id = block["id"]
        if call_id in self._call_ids:
            raise invalid(f"{path}: `tool_use` ids must be unique")
        self._call_ids.add(call_id)
        if self._switches.refuse_written_search and "search" in block["name"] and not was_issued(call_id):
            raise invalid(f"{path}: `tool_use` block `{call_id}` was not generated by the model")
        if block["type"] == "server_tool_use":
            self._server_ids.add(call_id)
            self.waiting[call_id] = block
            return
        self._unanswered[call_id] = block
        if is_programmatic(block):
            source = block["caller"]["tool_id"]
            if source not in self._server_ids:
                raise invalid(f"{path}: source tool `{source}` not found for tool use block `{call_id}`")
            if marker_ttl(block):
                raise _marked("Tool use", call_id)

    def _user(self, place: str, turn: Turn) -> None:
        if self._role == "system":
            raise invalid(
                f"{place}: a `system` message must be followed by an `assistant` message or the end"
            )
        only_results = all(block["type"] == "tool_result" for _, block in turn)
        if not only_results and any(map(is_programmatic, self._unanswered.values())):
            raise invalid(f"{place}: {ONLY_RESULTS}")
        if not self._unanswered:
            self._loop = []
        for path, block in turn:
            if block["type"] != "tool_result":
                self._require_answers(place)
            elif call := self._unanswered.pop(block["tool_use_id"], None):
                self._result(path, block, call)
            else:
                raise _unexpected(path, block, "tool_use", "in the previous message")
        self._require_answers(place)
        if not only_results:
            self._require_server_results(place)

    def _result(self, path: str, block: Json, call: Json) -> None:
        parts = as_blocks(block.get("content"))
        if not isinstance(block.get("content"), str):
            for part in parts:
                check_text(part, f"{path}.content")
        if block.get("is_error") and not parts:
            raise invalid(f"{path}.tool_result: content cannot be empty if `is_error` is true")
        if block.get("is_error") and any(part["type"] != "text" for part in parts):
            raise invalid(f"{path}.tool_result: all content must be type `text` if `is_error` is true")
        if block.get("status") and ("is_error" in block or is_programmatic(call)):
            raise invalid(f"{path}: `status` cannot be used with `is_error` or with a call made by code")
        if 0 < len(references(block)) < len(parts):
            raise invalid(
                f"{path}: Tool definitions/code execution functions cannot be mixed with other content"
            )
        if is_programmatic(call):
            if any(map(marker_ttl, [block, *parts])):
                raise _marked("Tool use result", call["id"])
            if any(part["type"] != "text" for part in parts):
                raise invalid(f"{path}: The result of a tool called by code execution can only hold text.")
            self.answers[call["id"]] = block

    def _system(self, place: str, turn: Turn) -> None:
        if self.answers and self.waiting:
            raise invalid(f"{place}: {ONLY_RESULTS}")
        self._require_server_results(place)
        if self._role != "user" and not (self._turn and is_server_result(self._turn[-1][1])):
            raise invalid(f"{place}: a `system` message must follow a `user` message or a server tool result")
        for path, block in turn:
            if block["type"] in ("tool_addition", "tool_removal"):
                betas = TOOL_CHANGE_BETAS[1:] if "definition" in block["tool"] else TOOL_CHANGE_BETAS
                if not any(beta in self._betas for beta in betas):
                    raise invalid(f"{path}: `{block['type']}` requires the beta {betas[0]}")


def _marked(what: str, call_id: str) -> RequestError:
    return invalid(
        f"{what} for {call_id} called by code execution cannot have cache_control. "
        "These blocks are not rendered in Claude's context."
    )


def _unexpected(path: str, block: Json, call_type: str, where: str) -> RequestError:
    return invalid(
        f"{path}: unexpected `tool_use_id` found in `{block['type']}` blocks: {block.get('tool_use_id')}. "
        f"Each `{block['type']}` block must have a corresponding `{call_type}` block {where}."
    )
