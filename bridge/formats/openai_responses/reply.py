"""The one response that the client gets, however many upstream responses it is made of."""

import time

from ...jsonio import Json, dumps
from ...upstream import sse
from ..base import UpstreamError
from ..call_ids import new_id
from ..openai.blocks import RAW, text_of
from ..openai.errors import details_of
from ..openai.streams import Writer
from .items import item_of
from .request import ResponsesRequest

_INCOMPLETE = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}
# Codex acts on these codes. It tries any other again, except `invalid_prompt`.
_KNOWN_CODES = ("context_length_exceeded", "insufficient_quota", "usage_not_included", "cyber_policy")


class Reply(Writer):
    def __init__(self, request: ResponsesRequest) -> None:
        super().__init__(request)
        self.request, self._sequence = request, 0
        # The indexes of the items that have begun and not ended.
        self._unfinished: set[int] = set()
        # The latest upstream response, as it ended.
        self.latest: Json = {}

    @property
    def output(self) -> list[Json]:
        return [item_of(block) for n, block in enumerate(self.content) if n not in self._unfinished]

    @property
    def as_asked(self) -> Json:
        """The fields of the request that a response repeats, and that the bridge changes on the way."""
        raw = self.request.raw
        choice = raw.get("tool_choice") or "auto"
        return {"tool_choice": choice, "previous_response_id": raw.get("previous_response_id")}

    def open(self, response: Json | None = None) -> Json:
        """Start the reply with the id and fields of `response`, or with made-up ones if none has come yet."""
        if self.head is None:
            made = {"id": new_id("resp"), "object": "response", "created_at": int(time.time())}
            made |= {"model": self.request.model, "parallel_tool_calls": True, "error": None}
            self.head = {**made, **(response or {})}
            self._announce("response.created")
            self._announce("response.in_progress")
        return self.head

    def emit(self, event: Json) -> None:
        if self.streams:
            event["sequence_number"] = self._sequence
            self._sequence += 1
            self._ready.append(sse.encode(event))

    def begin(self, block: Json, item: Json) -> int:
        """Gives the item's index."""
        self.open()
        self.content.append(block)
        self._unfinished.add(index := len(self.content) - 1)
        self.emit({"type": "response.output_item.added", "output_index": index, "item": item})
        return index

    def end(self, index: int, block: Json) -> None:
        self.content[index] = block
        self._unfinished.remove(index)
        self.emit({"type": "response.output_item.done", "output_index": index, "item": item_of(block)})

    def add(self, block: Json) -> None:
        """A whole block, streamed as the API streams one of its kind."""
        block = block if RAW in block else _with_item(block)
        item = item_of(block)
        if block["type"] == "text" and isinstance(item["content"], list):
            index = self.begin(block, {**item, "status": "in_progress", "content": []})
            for number, part in enumerate(item["content"]):
                self._emit_part(
                    {"item_id": item.get("id"), "output_index": index, "content_index": number}, part
                )
        elif item.get("type") == "function_call":
            index = self.begin(block, {**item, "status": "in_progress", "arguments": ""})
            place, arguments = {"item_id": item.get("id"), "output_index": index}, item["arguments"]
            self.emit({"type": "response.function_call_arguments.delta", **place, "delta": arguments})
            self.emit({"type": "response.function_call_arguments.done", **place, "arguments": arguments})
        else:
            index = self.begin(block, item)
        self.end(index, block)

    def ping(self) -> None:
        """Send a real event to keep the stream alive. Codex treats a stream with only comments as idle."""
        self._announce("response.in_progress")

    def finish(self, stop: Json, *, last_input: bool) -> bytes:
        ending = {"output": self.output, "usage": self.usage(last_only=last_input)}
        if self.request.is_compact_call:
            return dumps({**self.latest, **ending})
        reason = _INCOMPLETE.get(stop["stop_reason"])
        status = "incomplete" if reason else "completed"
        response = self._response(status) | ending | {"incomplete_details": reason and {"reason": reason}}
        if not self.streams:
            return dumps(response)
        self.emit({"type": f"response.{status}", "response": response})
        return self.take()

    def error_event(self, error: UpstreamError) -> bytes:
        """The SDK raises on the first event, and Codex shows the message of the second."""
        details = details_of(error)
        code = str(details["code"] or "server_error")
        if error.status < 500 and error.status not in (408, 429) and code not in _KNOWN_CODES:
            code = "invalid_prompt"
        failure = {"code": code, "message": details["message"]}
        self.emit({"type": "error", **failure, "param": details["param"], "error": details})
        response = self._response("failed") | {"error": failure, "output": self.output, "usage": None}
        self.emit({"type": "response.failed", "response": response})
        return self.take()

    def _response(self, status: str) -> Json:
        head, tools = self.open(), self.request.raw.get("tools") or []
        first = {"id": head["id"], "created_at": head["created_at"]}
        return {**head, **self.latest, **first, **self.as_asked, "tools": tools, "status": status}

    def _announce(self, kind: str) -> None:
        if self.streams:
            self.emit(
                {"type": kind, "response": self._response("in_progress") | {"output": [], "usage": None}}
            )

    def _emit_part(self, place: Json, part: Json) -> None:
        is_text = part.get("type") == "output_text"
        start = {**part, "text": ""} if is_text else part
        self.emit({"type": "response.content_part.added", **place, "part": start})
        if is_text:
            self.emit({"type": "response.output_text.delta", **place, "delta": part["text"], "logprobs": []})
            self.emit({"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []})
        self.emit({"type": "response.content_part.done", **place, "part": part})


def _with_item(block: Json) -> Json:
    """For a block that the bridge wrote: its activity, or a call that it hands to the client."""
    if block["type"] == "tool_use":
        item = {"type": "function_call", "id": new_id("fc"), "name": block["name"], "status": "completed"}
        return {**block, RAW: item}
    part = {"type": "output_text", "text": block["text"], "annotations": []}
    message = {"type": "message", "id": new_id("msg"), "role": "assistant", "status": "completed"}
    return text_of({**message, "phase": "commentary", "content": [part]})
