"""The one message that the client gets, however many upstream responses it is made of."""

import secrets

from ...core.blocks import without
from ...jsonio import Json, dumps
from ...upstream import sse
from ..base import UpstreamError
from .errors import event_of
from .usage import Usage

_EDITS = "context_management"
_NO_STOP = {"stop_reason": None, "stop_sequence": None}


class Reply:
    """The client's message. When it is streamed, `take` gives the bytes that are ready."""

    def __init__(self, model: str, *, streams: bool) -> None:
        self._model, self.streams = model, streams
        self.usage = Usage()
        # Fields beside the content and the usage, from the latest response.
        self.extras: Json = {}
        self.head: Json | None = None
        self.content: list[Json] = []
        self._ready: list[bytes] = []

    def emit(self, event: Json) -> None:
        if self.streams:
            self._ready.append(sse.encode(event))

    def take(self) -> bytes:
        ready, self._ready = self._ready, []
        return b"".join(ready)

    def open(self, message: Json | None = None) -> Json:
        """Start the reply with the id and fields of `message`. Without one, an id is made up."""
        if self.head is None:
            message = message or {"id": f"msg_{secrets.token_hex(12)}", "model": self._model}
            blank = {"type": "message", "role": "assistant", "usage": {"input_tokens": 0, "output_tokens": 0}}
            self.head = {**blank, **message, "content": [], **_NO_STOP}
            self.head.pop("container", None)
            self.emit({"type": "message_start", "message": self.head})
        return self.head

    def add(self, block: Json) -> None:
        """A whole block, streamed as the API streams one of its kind."""
        self.open()
        start, deltas = block, []
        if block["type"] == "text":
            start, deltas = {**block, "text": ""}, [{"type": "text_delta", "text": block["text"]}]
        elif block["type"] == "thinking":
            start = {**block, "thinking": "", "signature": ""}
            deltas = [
                {"type": "thinking_delta", "thinking": block["thinking"]},
                {"type": "signature_delta", "signature": block.get("signature")},
            ]
        elif "input" in block:
            start = {**block, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": dumps(block["input"]).decode()}]
        index = len(self.content)
        self.content.append(block)
        self.emit({"type": "content_block_start", "index": index, "content_block": start})
        for delta in deltas:
            self.emit({"type": "content_block_delta", "index": index, "delta": delta})
        self.emit({"type": "content_block_stop", "index": index})

    def take_extras(self, extras: Json) -> None:
        """Keep the latest response's extra fields, but keep earlier context edits if it reports none."""
        if _EDITS in self.extras and not (extras.get(_EDITS) or {}).get("applied_edits"):
            extras = extras | {_EDITS: self.extras[_EDITS]}
        self.extras = extras

    def ping(self) -> None:
        self.emit({"type": "ping"})

    def finish(self, stop: Json, *, last_input: bool) -> bytes:
        """The rest of the stream, or the whole body."""
        head, usage = self.open(), self.usage.for_client(last_input=last_input)
        stop = {**_NO_STOP, **stop}
        if not self.streams:
            return dumps({**head, "content": self.content, **stop, **self.extras, "usage": usage})
        extras = without(self.extras, "incomplete_content")
        self.emit({"type": "message_delta", "delta": stop, **extras, "usage": usage})
        self.emit({"type": "message_stop"})
        return self.take()

    def error_event(self, error: UpstreamError) -> bytes:
        return sse.encode(event_of(error))
