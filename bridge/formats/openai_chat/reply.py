"""The one completion that the client gets, however many upstream responses it is made of."""

import time

from ...jsonio import Json, dumps
from ..base import UpstreamError
from ..call_ids import new_id
from ..openai.errors import details_of
from ..openai.streams import Writer
from .deltas import merged
from .messages import call_of
from .request import ChatRequest

_FINISH_REASONS = {"tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}
_PER_CHUNK = ("choices", "usage", "obfuscation")


class Reply(Writer):
    def __init__(self, request: ChatRequest) -> None:
        super().__init__(request)
        self._model = request.model
        self._wants_usage = bool((request.raw.get("stream_options") or {}).get("include_usage"))
        # The bytes that every chunk starts with, up to its choice.
        self._opening = b""
        # Without a stream: the deltas and the log probabilities, which are merged at the end.
        self._deltas: list[Json] = []
        self._logprobs: list[Json] = []
        self._calls = 0
        # The end of the text so far.
        self._tail = ""
        # How many `reasoning_details` the earlier rounds had.
        self.details = 0
        # Fields of the latest response that the bridge does not know: beside its choices, and in its choice.
        self.extras: Json = {}
        self.choice_extras: Json = {}

    def open(self, chunk: Json | None = None) -> Json:
        """Start the reply with the id and fields of `chunk`. Without one, an id is made up."""
        if self.head is None:
            made = {"id": new_id("chatcmpl"), "created": int(time.time()), "model": self._model}
            given = {key: value for key, value in (chunk or {}).items() if value and key not in _PER_CHUNK}
            kind = "chat.completion.chunk" if self.streams else "chat.completion"
            self.head = {**made, **given, "object": kind}
            self._opening = b"data: " + dumps(self.head)[:-1] + b',"choices":['
            self.emit({"role": "assistant", "content": ""})
        return self.head

    def emit(self, delta: Json, logprobs: Json | None = None) -> None:
        if self.streams:
            choice = {"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": None}
            self._ready.append(b"%b%b]}\n\n" % (self._opening, dumps(choice)))
        else:
            self._deltas.append(delta)
            self._logprobs += [logprobs] if logprobs else []

    def start_text(self, block: Json) -> None:
        """The client has one text, so that of a later round starts a new paragraph."""
        self.content.append(block)
        if self._tail and not self._tail.endswith("\n") and not block["text"].startswith("\n"):
            self.emit({"content": "\n\n"})

    def write(self, text: str, logprobs: Json | None = None) -> None:
        self._tail = text or self._tail
        self.emit({"content": text}, logprobs)

    def start_call(self, block: Json, call: Json) -> int:
        """Start a call, and return its index. The SDK needs the calls that it sees numbered from 0."""
        self.content.append(block)
        self._calls += 1
        self.emit({"tool_calls": [{**call, "index": self._calls - 1}]})
        return self._calls - 1

    def add(self, block: Json) -> None:
        self.open()
        if block["type"] == "text":
            self.start_text(block)
            self.write(block["text"])
        elif block["type"] == "tool_use":
            self.start_call(block, call_of(block))

    def ping(self) -> None:
        if self.streams:
            self._ready.append(b": ping\n\n")

    def finish(self, stop: Json, *, last_input: bool) -> bytes:
        head, usage = {**self.open(), **self.extras}, self.usage(last_only=last_input)
        reason = _FINISH_REASONS.get(stop["stop_reason"], "stop")
        choice = {**self.choice_extras, "index": 0, "logprobs": None, "finish_reason": reason}
        if not self.streams:
            choice |= {"message": self._message(), "logprobs": merged(self._logprobs) or None}
            return dumps({**head, "choices": [choice], **({"usage": usage} if usage else {})})
        chunks = [{**head, "choices": [{**choice, "delta": {}}]}]
        if usage and self._wants_usage:
            chunks.append({**head, "choices": [], "usage": usage})
        return self.take() + b"".join(b"data: %b\n\n" % dumps(c) for c in chunks) + b"data: [DONE]\n\n"

    def error_event(self, error: UpstreamError) -> bytes:
        return b"data: %b\n\n" % dumps({"error": details_of(error)})

    def _message(self) -> Json:
        message = merged(delta for delta in self._deltas if "tool_calls" not in delta)
        if calls := [call_of(block) for block in self.content if block["type"] == "tool_use"]:
            message["tool_calls"] = calls
        return {"refusal": None, **message, "content": message["content"] or None}
