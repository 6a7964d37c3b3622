"""What the readers and the writers of both formats have in common."""

from collections.abc import Callable

from ...jsonio import BAD_JSON, Json, loads
from ...report.openai_usage import passes_of
from ...report.prices import prompt_tokens
from ...report.turn_log import Pass
from ...upstream import sse
from ...upstream.api import UnreachableError
from .request import OpenAIRequest

Show = Callable[[Json], Json | None]
_MALFORMED = (LookupError, TypeError, AttributeError, ValueError, *BAD_JSON)


class Writer:
    def __init__(self, request: OpenAIRequest) -> None:
        self.streams = request.streams
        self.head: Json | None = None
        self.content: list[Json] = []
        # The `usage` of each round.
        self.usages: list[Json] = []
        self._ready: list[bytes] = []

    def take(self) -> bytes:
        ready, self._ready = self._ready, []
        return b"".join(ready)

    def usage(self, *, last_only: bool) -> Json | None:
        """`last_only` is for clients that read it as the size of the context."""
        if self.usages and (last_only or len(self.usages) == 1):
            return self.usages[-1]
        total: Json = {}
        for usage in self.usages:
            _add(total, usage)
        return total or None


class Reader:
    """One upstream response, which is streamed if the client's is."""

    container: Json | None = None
    cut_short = False

    def __init__(self, request: OpenAIRequest, reply: Writer, show: Show) -> None:
        self._show, self._usages, self._streams = show, reply.usages, request.streams
        # The SDKs parse all the text of a structured reply, so the client gets only the last round's.
        self._holds_text = request.has_output_format
        self._parser, self._body = sse.DataParser(), bytearray()
        self.content: list[Json] = []
        self.stop: Json = {}
        self.usage: Json = {}
        self.done = False

    @property
    def context_tokens(self) -> int:
        return sum(prompt_tokens(one) + one.output_tokens for one in passes_of(self.usage, ""))

    @property
    def has_output(self) -> bool:
        return True

    def feed(self, chunk: bytes) -> None:
        if not self._streams:
            self._body += chunk
            return
        try:
            for event in self._parser.feed(chunk):
                if not self.done:
                    self._take_event(event)
        except _MALFORMED as error:
            raise _malformed(error) from error

    def end(self) -> None:
        try:
            if not self._streams:
                self._take_body(loads(self._body))
            elif not self.done:
                self.feed(b"\n\n")
            self._finish()
        except _MALFORMED as error:
            raise _malformed(error) from error

    def bill(self, model: str) -> list[Pass]:
        if self.usage:
            self._usages.append(self.usage)
        return passes_of(self.usage, model)

    def _set_stop_reason(self, cut_off: str | None) -> None:
        """Derive the stop reason from the calls, since some servers send `stop` even after a call."""
        has_calls = any(block["type"] == "tool_use" for block in self.content)
        self.stop["stop_reason"] = cut_off or ("tool_use" if has_calls else "end_turn")

    def _has_hidden_calls(self) -> bool:
        return any(block["type"] == "tool_use" and not self._show(block) for block in self.content)

    def _take_event(self, event: Json) -> None:
        raise NotImplementedError

    def _take_body(self, body: Json) -> None:
        raise NotImplementedError

    def _finish(self) -> None:
        """Raises unless the response was whole."""
        raise NotImplementedError


def _malformed(error: Exception) -> UnreachableError:
    return UnreachableError(f"The API sent a malformed response: {error!r}")


def _add(total: Json, usage: Json) -> None:
    for key, value in usage.items():
        if type(value) in (int, float):
            total[key] = value + (total[key] if type(total.get(key)) in (int, float) else 0)
        elif isinstance(value, dict):
            total[key] = total[key] if isinstance(total.get(key), dict) else {}
            _add(total[key], value)
        elif value is not None or key not in total:
            total[key] = value
