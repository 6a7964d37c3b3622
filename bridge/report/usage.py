"""Reads what a response was billed: from its `usage`, or from its bytes as they pass to a client."""

from contextlib import suppress

import msgspec

from ..errors import Provider
from ..jsonio import BAD_JSON, Json
from .fees import Fees, fees_in
from .openai_usage import OpenAIMeter
from .turn_log import Pass, PassKind

# A stream has its usage in its first and its next-to-last event, so only its two ends are kept.
_END_BYTES = 32 * 1024
_KINDS: dict[str, PassKind] = {"advisor_message": "advisor", "compaction": "compaction"}


class _CacheWrites(msgspec.Struct):
    ephemeral_1h_input_tokens: int | None = None


class _Usage(msgspec.Struct):
    """A response's `usage`, or one of its `iterations`."""

    type: str | None = None
    model: str | None = None
    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None
    cache_creation: _CacheWrites | None = None
    speed: str | None = None
    inference_geo: str | None = None
    iterations: "list[_Usage] | None" = None


def passes_of(usage: Json, model: str, stop_reason: str | None = None) -> list[Pass]:
    """The billed passes of one response. `model` is the requested one, for passes that name none.

    An attempt that was declined before any output is free, and is left out.
    """
    try:
        whole = msgspec.convert(usage, _Usage, strict=False)
    except msgspec.ValidationError:
        return []
    entries = whole.iterations or [whole]
    fallback = next((entry for entry in entries if entry.type == "fallback_message"), None)
    served_by = (fallback and fallback.model) or model
    passes = []
    for entry in entries:
        one = Pass(
            entry.input_tokens or 0,
            entry.cache_creation_input_tokens or 0,
            entry.cache_read_input_tokens or 0,
            entry.output_tokens or 0,
            (entry.cache_creation and entry.cache_creation.ephemeral_1h_input_tokens) or 0,
            model=entry.model or model,
            kind=_KINDS.get(entry.type or "", "message"),
            region=whole.inference_geo or "",
        )
        if fallback and one.kind == "message" and one.model != served_by:
            one.kind = "declined"
        # The response's speed is that of the model that served it.
        if one.kind in ("message", "compaction"):
            one.speed = whole.speed or ""
        is_declined = one.kind == "declined" or (stop_reason == "refusal" and entry is entries[-1])
        has_input = one.input_tokens or one.cache_creation_input_tokens or one.cache_read_input_tokens
        if one.output_tokens or (has_input and not is_declined):
            passes.append(one)
    return passes


class _Stop(msgspec.Struct):
    stop_reason: str | None = None


class _Message(_Stop):
    usage: Json | None = None


class _Event(msgspec.Struct):
    message: _Message | None = None
    delta: _Stop | None = None
    usage: Json | None = None


_decode_message = msgspec.json.Decoder(_Message).decode
_decode_event = msgspec.json.Decoder(_Event).decode


class Meter:
    """Finds the usage in a Messages response that is only passed on. It parses nothing until the end."""

    def __init__(self, *, streams: bool) -> None:
        self._streams = streams
        self._kept = bytearray()

    def feed(self, chunk: bytes) -> None:
        self._kept += chunk
        if self._streams and len(self._kept) > 4 * _END_BYTES:
            self._kept[_END_BYTES:-_END_BYTES] = b"\n"

    def fees(self) -> Fees:
        return fees_in(self._kept, streams=self._streams)

    def read(self, model: str) -> tuple[list[Pass], str | None]:
        """The passes and the stop reason. A stream that was cut short has the counts that it began with."""
        if not self._streams:
            with suppress(*BAD_JSON):
                message = _decode_message(self._kept)
                return passes_of(message.usage or {}, model, message.stop_reason), message.stop_reason
            return [], None
        first = self._event_at(self._kept.find(b'"message_start"')).message or _Message()
        last = self._event_at(self._kept.rfind(b'"message_delta"'))
        later = {name: value for name, value in (last.usage or {}).items() if value is not None}
        stop_reason = (last.delta or first).stop_reason
        return passes_of((first.usage or {}) | later, model, stop_reason), stop_reason

    def _event_at(self, position: int) -> _Event:
        if position >= 0:
            start, end = self._kept.rfind(b"\n", 0, position) + 1, self._kept.find(b"\n", position)
            with suppress(*BAD_JSON):
                return _decode_event(self._kept[start:end].removeprefix(b"data:"))
        return _Event()


AnyMeter = Meter | OpenAIMeter


def meter_for(provider: Provider, content_type: str) -> AnyMeter:
    return (OpenAIMeter if provider == "openai" else Meter)(streams="event-stream" in content_type)
