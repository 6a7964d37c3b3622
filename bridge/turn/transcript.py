"""The messages that go upstream, and which of their calls are still open."""

from collections.abc import Collection, Iterable, Mapping

from ..jsonio import Json
from ..result import Result
from .blocks import (
    THINKING,
    assistant,
    blocks_of,
    note,
    script_of,
    script_output,
    text_block,
    tool_reference,
    tool_result,
    user,
)


class Transcript:
    def __init__(self) -> None:
        self.messages: list[Json] = []
        # By id: `tool_use` blocks and `server_tool_use` blocks without a result.
        self.pending: dict[str, Json] = {}
        self.running: dict[str, Json] = {}
        self._made: set[str] = set()
        self._started: set[str | None] = set()
        self._ended: set[str] = set()

    def append(self, message: Json) -> None:
        self.messages.append(message)
        if isinstance(message["content"], str):
            return
        for block in message["content"]:
            kind = block["type"]
            if kind == "tool_use":
                self.pending[block.get("id")] = block
                self._made.add(block.get("id"))
                self._started.add(script_of(block))
            elif kind == "server_tool_use":
                self.running[block.get("id")] = block
                self._made.add(block.get("id"))
            elif kind == "tool_result":
                self.pending.pop(block.get("tool_use_id"), None)
            elif (answered := block.get("tool_use_id")) and self.running.pop(answered, None):
                self._ended.add(answered)

    def append_reply(self, message: Json) -> None:
        """The client's own version of a reply, less the results of server calls that have ended here."""
        content = [block for block in blocks_of(message) if block.get("tool_use_id") not in self._ended]
        if len(content) == len(blocks_of(message)):
            self.append(message)
        elif content:
            self.append({**message, "content": content})

    def extend(self, messages: Iterable[Json]) -> None:
        for message in messages:
            self.append(message)

    def without_repeats(self, messages: Iterable[Json]) -> list[Json]:
        """A turn that took up another's work may later follow that one's own record, which has it too."""
        kept, repeated = [], set()
        for message in messages:
            blocks = blocks_of(message)
            repeated |= self._made.intersection(block["id"] for block in blocks if "id" in block)
            content = [b for b in blocks if b.get("id", b.get("tool_use_id")) not in repeated]
            if len(content) == len(blocks):
                kept.append(message)
            elif content:
                kept.append({**message, "content": content})
        return kept

    def forget_open_calls(self, following: Iterable[Json]) -> None:
        """Server calls stay open if one of them makes a call in the messages that follow."""
        self.pending.clear()
        if not (self.running and any(script_of(b) in self.running for m in following for b in blocks_of(m))):
            self.running.clear()

    def withdraw_waiting(self, shown: Collection[str]) -> None:
        """Take back our server calls that have not started, unless thinking is bound to them."""
        last = self.messages[-1]
        content = blocks_of(last)
        waiting = [n for n, block in enumerate(content) if block.get("id") in self.running]
        if (
            0 < len(waiting) == len(self.running) < len(content)
            and not any(call in self._started or call in shown for call in self.running)
            and not any(block["type"] in THINKING for block in content[waiting[0] :])
        ):
            self.messages[-1] = assistant([b for n, b in enumerate(content) if n not in waiting])
            self.running.clear()

    def closing(self, held: Mapping[str, Json], reason: str, spare: Collection[str] = ()) -> list[Json]:
        """The messages that would end every open call, but for the server calls in `spare`."""
        results = [held.get(call) or tool_result(call, Result.error(reason)) for call in self.pending]
        endings = [_ending(block, reason) for call, block in self.running.items() if call not in spare]
        return [wrap(content) for wrap, content in ((user, results), (assistant, endings)) if content]

    def whole_groups(self, messages: Iterable[Json], shown: Collection[str]) -> list[Json]:
        """Of a turn's messages, what the client never saw, less results whose calls are gone."""
        calls = {*self.pending, *self.running}
        kept = []
        for message in messages:
            content = []
            for block in blocks_of(message):
                if answered := block.get("tool_use_id"):
                    keep = answered in calls
                    if not keep and answered not in shown and block["type"] == "code_execution_tool_result":
                        kept.append(note(f"An earlier script printed:\n{script_output(block)}"))
                elif block["type"].endswith("tool_use"):
                    script = script_of(block)
                    if keep := block["id"] not in shown and (script is None or script in calls):
                        calls.add(block["id"])
                else:
                    keep = message["role"] != "assistant"
                if keep:
                    content.append(block)
            if content:
                kept.append({**message, "content": content})
        return kept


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


def rebuild(messages: list[Json], dropped: Collection[str]) -> list[Json]:
    """A history that needs no exact past: no thinking, no finished script's calls, no dead references.

    A script's calls were never in the model's context, so it loses nothing by them.
    """
    finished = {block.get("tool_use_id") for message in messages for block in blocks_of(message)} - {None}
    gone: set[str] = set()
    rebuilt: list[Json] = []
    for message in messages:
        content = []
        for block in blocks_of(message):
            if block["type"] == "tool_use" and script_of(block) in finished:
                gone.add(block["id"])
            elif block["type"] not in THINKING and block.get("tool_use_id") not in gone:
                content.append(without_references(block, dropped) if dropped else block)
        if message["content"] and not content:
            continue
        before = rebuilt[-1]["role"] if rebuilt else None
        if before == message["role"] == "assistant":
            rebuilt[-1]["content"].extend(content)
            continue
        if before == "system" and message["role"] == "user":
            # A system message must be followed by the assistant, whose message here was all thinking.
            rebuilt.append(assistant([text_block("…")]))
        rebuilt.append({**message, "content": content})
    _move_overtaken_calls(rebuilt)
    return rebuilt


def _move_overtaken_calls(messages: list[Json]) -> None:
    """A server call must end in the next reply. In a client's history, a script's steps may come between."""
    replies = [message["content"] for message in messages if message["role"] == "assistant"]
    calls: dict[str | None, tuple[int, Json]] = {}
    for number, content in enumerate(replies):
        stopped_for_client = any(block["type"] == "tool_use" for block in content)
        for block in list(content):
            if block["type"] == "server_tool_use" and stopped_for_client:
                calls[block.get("id")] = number, block
            elif (made := calls.pop(block.get("tool_use_id", ""), None)) and made[0] < number - 1:
                replies[made[0]].remove(made[1])
                content.insert(content.index(block), made[1])


def references(block: Json) -> list[str]:
    """The tools that a search result loads."""
    content = block.get("content")
    found = content.get("tool_references") if isinstance(content, dict) else content
    if not isinstance(found, list):
        return []
    return [part.get("tool_name") for part in found if part.get("type") == "tool_reference"]


def without_references(block: Json, names: Collection[str]) -> Json:
    found = references(block)
    if not any(name in names for name in found):
        return block
    kept = [tool_reference(name) for name in found if name not in names]
    if block["type"] == "tool_result":
        return {**block, "content": kept or f"Found: {', '.join(found)}"}
    return {**block, "content": {**block["content"], "tool_references": kept}}
