"""The messages of a conversation, and which of the API's own server calls are still open in them."""

from collections.abc import Collection, Iterable

from ..jsonio import Json
from .blocks import THINKING, assistant, blocks_of, script_of

_PLAIN = THINKING | {"text"}


class Transcript:
    def __init__(self) -> None:
        self.messages: list[Json] = []
        # The `server_tool_use` blocks without a result, by id.
        self.running: dict[str, Json] = {}
        self._call_ids: set[str] = set()
        self._scripts_with_calls: set[str | None] = set()
        self._ended_server_calls: set[str] = set()

    def copy(self) -> "Transcript":
        other = Transcript()
        vars(other).update({name: value.copy() for name, value in vars(self).items()})
        return other

    def append(self, message: Json) -> list[Json]:
        """Gives its `tool_use` and `tool_result` blocks."""
        self.messages.append(message)
        content = message.get("content")
        if not isinstance(content, list):
            return []
        of_calls = []
        for block in content:
            if (kind := block["type"]) in _PLAIN:
                continue
            if kind == "tool_result":
                of_calls.append(block)
            elif kind == "tool_use":
                of_calls.append(block)
                self._call_ids.add(block.get("id"))
                self._scripts_with_calls.add(script_of(block))
            elif kind == "server_tool_use":
                self.running[block.get("id")] = block
                self._call_ids.add(block.get("id"))
            elif (answered := block.get("tool_use_id")) and self.running.pop(answered, None):
                self._ended_server_calls.add(answered)
        return of_calls

    def without_ended_results(self, message: Json) -> list[Json]:
        """The client's own version of a reply, less the results of server calls that have ended here."""
        if not self._ended_server_calls:
            return [message]
        blocks = blocks_of(message)
        content = [block for block in blocks if block.get("tool_use_id") not in self._ended_server_calls]
        if len(content) == len(blocks):
            return [message]
        return [{**message, "content": content}] if content else []

    def without_repeats(self, messages: Iterable[Json]) -> list[Json]:
        """Drop the calls that the transcript already has, and their results."""
        kept, repeated = [], set()
        for message in messages:
            blocks = blocks_of(message)
            repeated |= self._call_ids.intersection(block["id"] for block in blocks if "id" in block)
            content = [b for b in blocks if b.get("id", b.get("tool_use_id")) not in repeated]
            if len(content) == len(blocks):
                kept.append(message)
            elif content:
                kept.append({**message, "content": content})
        return kept

    def withdraw_waiting(self, shown: Collection[str]) -> None:
        """Remove our unstarted server calls from the last message, unless thinking follows them."""
        content = blocks_of(self.messages[-1])
        waiting = [n for n, block in enumerate(content) if block.get("id") in self.running]
        if (
            0 < len(waiting) == len(self.running) < len(content)
            and not any(call in self._scripts_with_calls or call in shown for call in self.running)
            and not any(block["type"] in THINKING for block in content[waiting[0] :])
        ):
            self.messages[-1] = assistant([b for n, b in enumerate(content) if n not in waiting])
            self.running.clear()

    def endings(self, reason: str, spare: Collection[str]) -> list[Json]:
        """The message that ends every open server call but those in `spare`, if there are any."""
        blocks = [_ending(block, reason) for call, block in self.running.items() if call not in spare]
        return [assistant(blocks)] if blocks else []


def _ending(call: Json, reason: str) -> Json:
    family = "tool_search" if call["name"].startswith("tool_search") else call["name"]
    content: Json = {"type": f"{family}_tool_result_error", "error_code": "unavailable"}
    if family == "code_execution":
        content = {
            "type": "code_execution_result",
            "stdout": "",
            "stderr": reason,
            "return_code": 1,
            "content": [],
        }
    return {"type": f"{family}_tool_result", "tool_use_id": call["id"], "content": content}
