"""Several upstream responses, merged into the one message that the client gets."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field

from ..jsonio import BAD_JSON, Json, dumps, loads
from ..upstream import sse
from ..upstream.api import UnreachableError

_NO_STOP = {"stop_reason": None, "stop_sequence": None}
# The field of a delta that holds a piece of text.
_PIECES = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class Reply:
    """The client's message. When it is streamed, `take` gives the bytes that are ready."""

    def __init__(self, model: str, *, streams: bool) -> None:
        self._model, self.streams = model, streams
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
        """Start as `message` did. Without one, as when no upstream response came first."""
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

    def finish(self, stop: Json, extras: Json, usage: Json) -> bytes:
        """The rest of the stream, or the whole body."""
        head = self.open()
        stop = {**_NO_STOP, **stop}
        if not self.streams:
            return dumps({**head, "content": self.content, **stop, **extras, "usage": usage})
        extras = {key: value for key, value in extras.items() if key != "incomplete_content"}
        self.emit({"type": "message_delta", "delta": stop, **extras, "usage": usage})
        self.emit({"type": "message_stop"})
        return self.take()


@dataclass(slots=True)
class _OpenBlock:
    block: Json
    # Its index in the reply, if it is passed on as it arrives.
    index: int | None
    pieces: dict[str, list[str]] = field(default_factory=dict)


class Round:
    """One upstream response. `show` gives the client's version of a block, or None to hide it.

    The round ends early once `ends_after` is true of its blocks so far.
    """

    def __init__(
        self, reply: Reply, show: Callable[[Json], Json | None], ends_after: Callable[[list[Json]], bool]
    ) -> None:
        self._reply, self._show, self._ends_after = reply, show, ends_after
        self._open: dict[int, _OpenBlock] = {}
        self.content: list[Json] = []
        # The stop reason and its companions, other fields of `message_delta`, and the container.
        self.stop: Json = {}
        self.extras: Json = {}
        self.container: Json | None = None
        self.usage: Json = {}
        self.error: Json | None = None
        self.done = False
        self.ended_early = False

    def feed(self, event: Json) -> None:
        if self.done:
            return
        try:
            match event["type"]:
                case "content_block_delta":
                    self._delta(event)
                case "content_block_start":
                    self._start(event)
                case "content_block_stop":
                    self._stop(event)
                case "message_start":
                    self._message_start(event["message"])
                case "message_delta":
                    self._message_delta(event)
                case "message_stop":
                    self.done = True
                case "error":
                    self.error, self.done = event, True
                case _ if self._reply.head:
                    self._reply.emit(event)
        except (KeyError, TypeError, AttributeError) as error:
            raise UnreachableError(f"The API sent a malformed {event['type']} event: {error!r}") from error

    def _message_start(self, message: Json) -> None:
        self._reply.open(message)
        self.usage = dict(message.get("usage") or {})
        self.container = message.get("container")
        # A repeat pause has no other events: its calls and its stop reason are all here.
        self.stop = {key: value for key, value in message.items() if key.startswith("stop_")}
        for index, block in enumerate(message.get("content") or ()):
            self._start({"type": "content_block_start", "index": index, "content_block": block})
            self._stop({"type": "content_block_stop", "index": index})
            if self.done:
                break

    def _message_delta(self, event: Json) -> None:
        self.stop.update(event["delta"])
        self.container = self.stop.pop("container", None) or self.container
        self.usage.update({k: v for k, v in (event.get("usage") or {}).items() if v is not None})
        self.extras.update({k: v for k, v in event.items() if k not in ("type", "delta", "usage")})

    def _start(self, event: Json) -> None:
        block: Json = event["content_block"]
        index = None
        if (shown := self._show(block)) and shown is block:
            index = len(self._reply.content)
            self._reply.content.append(block)
            self._reply.emit({**event, "index": index})
        if block["type"] == "fallback":
            self._reply.open()["model"] = block["to"]["model"]
        self._open[event["index"]] = _OpenBlock(block, index)

    def _delta(self, event: Json) -> None:
        opened, delta = self._open[event["index"]], event["delta"]
        if name := _PIECES.get(delta["type"]):
            opened.pieces.setdefault(name, []).append(delta[name])
        elif delta["type"] == "citations_delta":
            opened.block["citations"] = [*(opened.block.get("citations") or ()), delta["citation"]]
        else:
            opened.block.update({key: value for key, value in delta.items() if key != "type"})
        if opened.index is not None:
            event["index"] = opened.index
            self._reply.emit(event)

    def _stop(self, event: Json) -> None:
        opened = self._open.pop(event["index"])
        block, live = opened.block, opened.index is not None
        arguments = "".join(opened.pieces.pop("partial_json", ()))
        for name, pieces in opened.pieces.items():
            block[name] = (block.get(name) or "") + "".join(pieces)
        if live:
            self._reply.emit({**event, "index": opened.index})
        if event.get("incomplete"):
            if live:
                self._leave_out(self._reply.content.pop(), arguments)
            return
        if arguments:
            try:
                block["input"] = loads(arguments)
            except BAD_JSON:
                # Cut off by max_tokens. The client decides about its own calls, and ours never run.
                if not live:
                    return
        # The API gives empty text blocks, but does not take them back.
        if block["type"] != "text" or block["text"]:
            self.content.append(block)
        if not live and (shown := self._show(block)):
            self._reply.add(shown)
        if self.content and self._ends_after(self.content):
            self.done = self.ended_early = True

    def _leave_out(self, block: Json, arguments: str) -> None:
        if block["type"] == "tool_use":
            left_out = {"name": block["name"], "tool_use_id": block["id"], "partial_json": arguments}
            self.extras["incomplete_content"] = [{"type": "incomplete_tool_use", **left_out}]
