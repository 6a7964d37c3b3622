"""Server-sent events whose data is JSON."""

import json
import re
from operator import itemgetter

from ..errors import RequestError
from ..jsonio import BAD_JSON, Json, data_lines, dumps, loads
from .api import UnreachableError

_NAME = re.compile(rb"^event: ?(.*)", re.MULTILINE)
# An event as the API itself writes it.
_USUAL = re.compile(
    rb'^event: (message_\w+|content_block_\w+|ping)\ndata: (\{"type": ?"\1".*)\n\n', re.MULTILINE
)
_MESSAGE_EVENTS = ("message_", "content_block_")
# What `DataParser` gives for `data: [DONE]`.
DONE: Json = {"type": "[DONE]"}


def encode(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), dumps(event))


class Parser:
    """Takes bytes, however they are cut, and gives the events that they complete.

    Like the SDK, it passes over what gateways add to a stream, such as `data: [DONE]`.
    """

    def __init__(self) -> None:
        self._partial = bytearray()
        self._ended_in_cr = False
        self._high_surrogate = ""

    def feed(self, chunk: bytes) -> list[Json]:
        if self._ended_in_cr and chunk:
            self._ended_in_cr, chunk = False, chunk.removeprefix(b"\n")
        if b"\r" in chunk:
            self._ended_in_cr = chunk.endswith(b"\r")
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        # The empty line that ends an event may have begun in the last chunk.
        searched = max(0, len(self._partial) - 1)
        self._partial += chunk
        if (end := self._partial.rfind(b"\n\n", searched)) < 0:
            return []
        frames = bytes(self._partial[: end + 2])
        del self._partial[: end + 2]
        return self._events(frames)

    def _events(self, frames: bytes) -> list[Json]:
        if 3 * len(usual := _USUAL.findall(frames)) == frames.count(b"\n"):
            try:
                return list(map(loads, map(itemgetter(1), usual)))
            except BAD_JSON:
                pass
        return self._one_by_one(frames)

    def _one_by_one(self, frames: bytes) -> list[Json]:
        return [event for frame in frames[:-2].split(b"\n\n") if (event := self._event(frame))]

    def _event(self, frame: bytes) -> Json | None:
        data = b"\n".join(data_lines(frame))
        try:
            value = loads(data)
        except BAD_JSON:
            value = self._read_leniently(data)
        event = value if isinstance(value, dict) else {}
        if isinstance(kind := event.get("type"), str) and kind.startswith(_MESSAGE_EVENTS):
            return event
        name = named[1].decode(errors="replace") if (named := _NAME.search(frame)) else ""
        # LiteLLM reports a failure in mid-stream with neither a name nor a type.
        if "error" in (name, kind) or event.get("error"):
            return _error_event(event, data)
        if isinstance(kind, str):
            return event
        if not (name.startswith(_MESSAGE_EVENTS) and data.strip()):
            return None
        if not isinstance(value, dict):
            raise UnreachableError(f"The API sent a {name} event that is not a JSON object.")
        return {**event, "type": name}

    def _read_leniently(self, data: bytes) -> object:
        """JSON as the SDK reads it, where a gateway may cut a delta in the middle of a surrogate pair."""
        try:
            value = json.loads(data.decode())
            delta = value.get("delta") if isinstance(value, dict) else None
            for key in ("text", "thinking", "partial_json") if isinstance(delta, dict) else ():
                if delta and isinstance(piece := delta.get(key), str):
                    piece = self._high_surrogate + piece
                    end = len(piece) - ("\ud800" <= piece[-1:] <= "\udbff")
                    delta[key], self._high_surrogate = piece[:end], piece[end:]
            text = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass")
            return json.loads(text.decode("utf-16", "replace"))
        except (ValueError, RecursionError):
            return None


class DataParser(Parser):
    """For OpenAI's streams, where the data says all."""

    def _events(self, frames: bytes) -> list[Json]:
        return self._one_by_one(frames)

    def _event(self, frame: bytes) -> Json | None:
        before, _, last = frame.rpartition(b"\n")
        is_one_line = last.startswith(b"data:") and b"data:" not in before
        data = last[5:] if is_one_line else b"\n".join(data_lines(frame))
        try:
            value = loads(data)
        except BAD_JSON:
            if (data := data.strip()) in (b"", b"[DONE]"):
                return DONE if data else None
            value = self._read_leniently(data)
        if not isinstance(value, dict):
            raise UnreachableError("The API sent an event that is not a JSON object.")
        return value


class SelectiveParser(DataParser):
    """Saves the parsing of chunks in which no event has the mark."""

    def __init__(self, mark: re.Pattern[bytes]) -> None:
        super().__init__()
        self._mark = mark

    def _events(self, frames: bytes) -> list[Json]:
        return super()._events(frames) if self._mark.search(frames) else []


def _error_event(event: Json, data: bytes) -> Json:
    """An error in the API's own shape, whatever shape it came in."""
    error = event.get("error")
    if event.get("type") == "error" and isinstance(error, dict):
        return event
    details = error if isinstance(error, dict) else event
    message = details.get("message") or error or data.decode(errors="replace").strip()
    code = str(details.get("code"))
    return RequestError(int(code) if re.fullmatch(r"[45]\d\d", code) else 502, str(message)).body()
