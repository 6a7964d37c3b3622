"""Reading one streamed response: its blocks are put together, and the client's are passed on."""

from collections.abc import Callable

import msgspec

from ...core.blocks import INVALID_JSON, after_fallback, is_blank
from ...jsonio import BAD_JSON, Json, loads
from ...report.turn_log import Pass
from ...report.usage import passes_of
from ...upstream import sse
from ...upstream.api import UnreachableError
from .errors import error_of_event
from .repair import Repair
from .reply import Reply
from .usage import context_tokens, split

_DELTA = "content_block_delta"
# The field of a delta that holds a piece of text.
_PIECES = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class _OpenBlock(msgspec.Struct):
    block: Json
    # Its index in the reply, if it is passed on as it arrives.
    index: int | None
    pieces: dict[str, list[str]] = {}


class Response:
    """One upstream response. `show` gives the client's version of a block, or None to hide it.

    It is cut short once `ends_after` is true of its blocks so far. With `final_text_only`, text is held
    back, and the client gets only what no hidden call follows.
    """

    def __init__(
        self,
        reply: Reply,
        show: Callable[[Json], Json | None],
        ends_after: Callable[[list[Json]], bool],
        *,
        final_text_only: bool = False,
        is_whole: bool = False,
    ) -> None:
        self._parser, self._repair = sse.Parser(), Repair()
        self._held_text: list[Json] | None = [] if final_text_only else None
        # The body so far, if it is one message and not a stream.
        self._whole = bytearray() if is_whole else None
        self._first_usage: Json = {}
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
        self.cut_short = False

    def feed(self, chunk: bytes) -> None:
        if self._whole is not None:
            self._whole += chunk
            return
        for event in self._parser.feed(chunk):
            self.take(event)

    def end(self) -> None:
        """The stream is over. Raises unless the response was whole."""
        if self._whole is not None:
            self._take_whole(self._whole)
        elif not self.done and self._repair.has_stop_reason:
            self.take({"type": "message_stop"})  # Some gateways leave it out.
        if self.error:
            raise error_of_event(self.error)
        if not self.done:
            raise UnreachableError("The API's response ended before `message_stop`.")
        self._reply.take_extras(self.extras)
        goes_on = self.cut_short or self.stop.get("stop_reason") == "pause_turn"
        if self._held_text and not (goes_on or any(block["type"] == "tool_use" for block in self.content)):
            self._release_text()

    def bill(self, model: str) -> list[Pass]:
        """Add what this response cost to the reply's usage, whether it was whole or not."""
        if not self.usage.get("iterations") and (
            passes := split(self.usage, self._first_usage, self.content)
        ):
            self.usage["iterations"] = passes
        self._reply.usage.add(self.usage)
        return passes_of(self.usage, model, self.stop.get("stop_reason"))

    @property
    def context_tokens(self) -> int:
        return context_tokens(self.usage)

    @property
    def has_output(self) -> bool:
        return bool(self.usage.get("output_tokens"))

    def take(self, event: Json) -> None:
        if self.done:
            return
        try:
            if event["type"] == _DELTA and self._repair.sound == (event["index"], event["delta"]["type"]):
                self._delta(event)
                return
            for repaired in self._repair.take(event):
                self._apply(repaired)
                if self.done:
                    break
        except (KeyError, TypeError, AttributeError) as error:
            raise UnreachableError(f"The API sent a malformed {event['type']} event: {error!r}") from error

    def _apply(self, event: Json) -> None:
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

    def _take_whole(self, body: bytearray) -> None:
        try:
            self.take({"type": "message_start", "message": loads(body)})
        except BAD_JSON as error:
            raise UnreachableError(f"The API sent a message that is not JSON: {error}") from error
        self.done = True

    def _message_start(self, message: Json) -> None:
        self._reply.open(message)
        self._first_usage = message.get("usage") or {}
        self.usage = dict(self._first_usage)
        self.container = message.get("container")
        # A repeat pause has no other events: its calls and its stop reason are all here.
        self.stop = {key: message[key] for key in message if key.startswith("stop_")}
        for index, block in enumerate(message.get("content") or ()):
            self._start({"type": "content_block_start", "index": index, "content_block": block})
            self._stop({"type": "content_block_stop", "index": index})
            if self.done:
                break

    def _message_delta(self, event: Json) -> None:
        self.stop.update(event["delta"])
        self.container = self.stop.pop("container", None) or self.container
        for name, count in (event.get("usage") or {}).items():
            if count is not None:
                self.usage[name] = count
        for name in event:
            if name not in ("type", "delta", "usage"):
                self.extras[name] = event[name]

    def _start(self, event: Json) -> None:
        block: Json = event["content_block"]
        index, shown = None, self._show(block)
        if block["type"] == "fallback":
            self._fall_back(block)
        if self._held_text is not None:
            if block["type"] == "text":
                shown = None
            elif shown is None:
                self._held_text.clear()
            elif block["type"] == "tool_use":
                self._release_text()
        if shown is block:
            index = len(self._reply.content)
            self._reply.content.append(block)
            self._reply.emit({**event, "index": index})
        self._open[event["index"]] = _OpenBlock(block, index)

    def _fall_back(self, block: Json) -> None:
        """Another model takes over. What the first one had called must not run."""
        self._reply.open()["model"] = block["to"]["model"]
        self.content = after_fallback([*self.content, block])[:-1]

    def _release_text(self) -> None:
        while self._held_text:
            self._reply.add(self._held_text.pop(0))

    def _delta(self, event: Json) -> None:
        opened, delta = self._open[event["index"]], event["delta"]
        if name := _PIECES.get(delta["type"]):
            opened.pieces.setdefault(name, []).append(delta[name])
        elif delta["type"] == "citations_delta":
            opened.block["citations"] = [*(opened.block.get("citations") or ()), delta["citation"]]
        else:
            opened.block.update(delta, type=opened.block["type"])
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
                # The input is cut off or is not valid JSON. The client decides about its own calls, and ours
                # never run.
                if not live and block["type"] != "tool_use":
                    return
                if not live:
                    block["input"] = {INVALID_JSON: arguments}
        if not is_blank(block):
            self.content.append(block)
        if self._held_text is not None and block["type"] == "text":
            self._held_text += [] if is_blank(block) else [block]
        elif not live and (shown := self._show(block)):
            self._reply.add(shown)
        if self.content and self._ends_after(self.content):
            self.done = self.cut_short = True

    def _leave_out(self, block: Json, arguments: str) -> None:
        if block["type"] == "tool_use":
            left_out = {"name": block["name"], "tool_use_id": block["id"], "partial_json": arguments}
            self.extras["incomplete_content"] = [{"type": "incomplete_tool_use", **left_out}]
