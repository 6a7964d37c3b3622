"""Reads what a response in one of OpenAI's formats was billed."""

from contextlib import suppress

import msgspec

from ..jsonio import BAD_JSON, Json
from .fees import Fees, fees_in, last_bodies
from .turn_log import Pass

# A Chat stream has its usage in its last chunks. The last event of a Responses stream repeats the whole
# response with its tools, and may be of any size.
_KEPT_BYTES = 64 * 1024
_STOP_REASONS = {"tool_calls": "tool_use", "length": "max_tokens", "incomplete": "max_tokens"}
_STOP_REASONS |= {"content_filter": "refusal", "failed": "error"}


class _Details(msgspec.Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _Details | None = None
    total_tokens: int | None = None


def passes_of(usage: Json, model: str) -> list[Pass]:
    """OpenAI's count of the input includes what was read from the cache or written to it."""
    try:
        counts = msgspec.convert(usage, _Usage, strict=False)
    except msgspec.ValidationError:
        return []
    prompt = counts.prompt_tokens or counts.input_tokens or 0
    details = counts.prompt_tokens_details or counts.input_tokens_details or _Details()
    read, written = details.cached_tokens or 0, details.cache_write_tokens or 0
    # Gemini counts its thinking only in the total.
    output = max(counts.completion_tokens or counts.output_tokens or 0, (counts.total_tokens or 0) - prompt)
    one = Pass(max(0, prompt - read - written), written, read, output, model=model)
    return [one] if prompt or output else []


class _Choice(msgspec.Struct):
    finish_reason: str | None = None


class _Body(msgspec.Struct):
    """A response of either format, a chunk or an event."""

    usage: Json | None = None
    choices: list[_Choice] | None = None
    status: str | None = None
    response: "_Body | None" = None


_decode = msgspec.json.Decoder(_Body).decode


class OpenAIMeter:
    """Finds the usage in a response that is only passed on. It parses nothing until the end."""

    def __init__(self, *, streams: bool) -> None:
        self._streams = streams
        self._kept = bytearray()
        self._trim_at = 2 * _KEPT_BYTES

    def feed(self, chunk: bytes) -> None:
        self._kept += chunk
        if self._streams and len(self._kept) > self._trim_at:
            del self._kept[: self._kept.rfind(b"\n", 0, -_KEPT_BYTES) + 1]
            self._trim_at = 2 * max(_KEPT_BYTES, len(self._kept))

    def fees(self) -> Fees:
        return fees_in(self._kept, streams=self._streams)

    def last_bodies(self) -> list[bytes | bytearray]:
        return last_bodies(self._kept, streams=self._streams)

    def read(self, model: str) -> tuple[list[Pass], str | None]:
        """The passes and the stop reason. A Chat stream has no usage unless its client asked for it."""
        usage: Json = {}
        reason = None
        for data in self.last_bodies():
            with suppress(*BAD_JSON):
                body = _decode(data)
                body = body.response or body
                usage = body.usage or usage
                reason = next((c.finish_reason for c in body.choices or () if c.finish_reason), reason)
                if body.status in ("completed", "incomplete", "failed"):
                    reason = body.status
        has_ended = reason or (usage and not self._streams)
        return passes_of(usage, model), _STOP_REASONS.get(reason or "", "end_turn") if has_ended else None
