"""Server-sent events whose data is JSON."""

import re

from ..jsonio import BAD_JSON, Json, dumps, loads
from .api import UnreachableError

_DATA = re.compile(rb"^data:(.*)", re.MULTILINE)


def encode(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), dumps(event))


class Parser:
    """Takes bytes, however they are cut, and gives the events that they complete."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, chunk: bytes) -> list[Json]:
        # The empty line that ends an event may have begun in the last chunk.
        searched = max(0, len(self._partial) - 1)
        # In JSON, a carriage return can only be white space.
        self._partial += chunk.replace(b"\r", b"")
        if (end := self._partial.rfind(b"\n\n", searched)) < 0:
            return []
        frames = self._partial[:end].split(b"\n\n")
        del self._partial[: end + 2]
        return [_decode(b"\n".join(lines)) for lines in map(_DATA.findall, frames) if lines]


def _decode(data: bytes) -> Json:
    try:
        event = loads(data)
    except BAD_JSON as error:
        raise UnreachableError(f"The API sent an event that is not JSON: {error}") from error
    if not isinstance(event, dict) or not isinstance(event.get("type"), str):
        raise UnreachableError("The API sent an event without a type.")
    return event
