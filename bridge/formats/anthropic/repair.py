"""Putting a gateway's events into the order in which the API itself sends them.

The SDKs only accumulate events, so gateways and local servers get away with blocks that overlap, stops that
are missing, early or repeated, and deltas of the wrong type. The API's own streams pass unchanged.
"""

from collections import deque

import msgspec

from ...jsonio import BAD_JSON, Json, loads
from ..call_ids import CallIds

_BLOCK_OF_DELTA = {
    "text_delta": "text",
    "citations_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "thinking",
    "input_json_delta": "tool_use",
}
_OPENAI_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}


class _Block(msgspec.Struct):
    block: Json
    # Its place in the repaired stream.
    index: int
    # Its events that wait for the blocks before it to close.
    waiting: list[Json]
    arguments: list[str] = []
    stop: Json | None = None
    has_deltas: bool = False
    is_closed: bool = False


class Repair:
    """Takes the events of one response. It gives them with one block open at a time, and all closed."""

    def __init__(self) -> None:
        # By the upstream's index, and those not yet closed in order.
        self._blocks: dict[int, _Block] = {}
        self._open: deque[_Block] = deque()
        self._count = 0
        self._call_ids = CallIds("toolu")
        self._has_started = self.has_stop_reason = False
        # The index and type of the last event, if it was a delta and more of its kind need no repair.
        self.sound: tuple[int, str] | None = None

    def take(self, event: Json) -> list[Json]:
        self.sound = None
        match event["type"]:
            case "content_block_delta":
                return self._delta(event)
            case "content_block_start":
                self._blocks[event["index"]] = self._start(event)
                return self._ready()
            case "content_block_stop":
                if (stopped := self._blocks.get(event["index"])) and not stopped.stop:
                    stopped.stop = event
                return self._ready()
            case "message_start":
                if self._has_started:
                    return []
                self._has_started = True
            case "message_delta":
                self._mend_stop_reason(event.setdefault("delta", {}))
            case "message_stop":
                return [*self._ready(is_over=True), event]
        return [event]

    def _start(self, event: Json) -> _Block:
        block = event["content_block"]
        if block["type"] == "tool_use":
            block["input"] = block.get("input") or {}
            block["id"] = self._call_ids.unique(block.get("id") or "", block["name"])
        elif block["type"] in ("text", "thinking"):
            block[block["type"]] = block.get(block["type"]) or ""
        self._open.append(started := _Block(block, self._count, [{**event, "index": self._count}]))
        self._count += 1
        return started

    def _delta(self, event: Json) -> list[Json]:
        target, delta = self._blocks[event["index"]], event["delta"]
        wanted = _BLOCK_OF_DELTA.get(delta["type"])
        if wanted and not target.block["type"].endswith(wanted):
            return []
        if target.is_closed:
            if delta["type"] != "text_delta":
                return []
            target = self._blocks[event["index"]] = self._start(
                {"type": "content_block_start", "content_block": {"type": "text"}}
            )
        if wanted == "tool_use":
            target.arguments.append(delta["partial_json"])
        given, event["index"], target.has_deltas = event["index"], target.index, True
        if target is self._open[0] and not target.waiting:
            if given == target.index and wanted != "tool_use":
                self.sound = given, delta["type"]
            return [event]
        target.waiting.append(event)
        return self._ready()

    def _ready(self, *, is_over: bool = False) -> list[Json]:
        events: list[Json] = []
        while self._open:
            first = self._open[0]
            events += first.waiting
            first.waiting = []
            if not (is_over or self._is_whole(first)):
                break
            self._open.popleft().is_closed = True
            events.append({**(first.stop or {"type": "content_block_stop"}), "index": first.index})
        return events

    def _is_whole(self, opened: _Block) -> bool:
        if opened.block["type"] == "tool_use":
            # More of its arguments may follow its stop, and it must not run with a part of them.
            return bool(opened.stop) and _has_arguments(opened)
        return bool(opened.stop) or (opened.has_deltas and len(self._open) > 1 and not opened.arguments)

    def _mend_stop_reason(self, delta: Json) -> None:
        if reason := delta.get("stop_reason"):
            delta["stop_reason"], self.has_stop_reason = _OPENAI_STOP_REASONS.get(reason, reason), True
        elif self.has_stop_reason:
            delta.pop("stop_reason", None)


def _has_arguments(call: _Block) -> bool:
    try:
        return bool(call.block["input"] or loads("".join(call.arguments)))
    except BAD_JSON:
        return False
