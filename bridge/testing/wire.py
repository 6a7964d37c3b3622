"""A response, as one message or as the events that the real API streams for it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..jsonio import Json, dumps
from .blocks import is_programmatic, new_id
from .cache import Usage

SERVER_TOOL_USE = {"server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0}}
SERVICE = {"service_tier": "standard", "inference_geo": "global"}


@dataclass
class Reply:
    model: str
    id: str = field(default_factory=lambda: new_id("msg"))
    content: list[Json] = field(default_factory=list)
    stop_reason: str = "end_turn"
    container: Json | None = None
    passes: list[Usage] = field(default_factory=list)
    report_iterations: bool = False
    dropped: list[Json] = field(default_factory=list)
    stop_details: Json | None = None
    # The passes of models that declined, and of a summariser. The totals leave both out.
    declined: list[tuple[str, Usage]] = field(default_factory=list)
    compaction: Usage | None = None
    # What became of the request's `fallback_credit_token`.
    credit: Json | None = None

    @property
    def repeat_pause(self) -> bool:
        return not (self.passes or self.compaction) and self.stop_reason == "tool_use"

    def usage(self) -> Json:
        if self.repeat_pause:
            return {"input_tokens": 0, "output_tokens": 0, **SERVER_TOOL_USE}
        return sum(self.passes, Usage()).detailed() | SERVICE | self._closing_usage()

    def message(self) -> Json:
        message = {"model": self.model, "id": self.id, "type": "message", "role": "assistant"}
        dropped = {"input_transformations": self.dropped} if self.dropped else {}
        return {**message, "content": self.content, **self._ending(), "usage": self.usage(), **dropped}

    def events(self) -> Iterator[Json]:
        if self.repeat_pause:
            yield {"type": "message_start", "message": self.message()}
        else:
            opening: Json = self.message() | {"content": [], "stop_reason": None}
            opening["stop_details"] = None
            first = self.passes[0] if self.passes else Usage()
            if self.declined and self.content[0]["type"] != "fallback":
                opening["model"], first = self.declined[0]
            opening["usage"] = first.detailed() | {"output_tokens": 1} | SERVICE
            opening.pop("container", None)
            yield {"type": "message_start", "message": opening}
            for index, block in enumerate(self.content):
                start, deltas = _split(block)
                yield {"type": "content_block_start", "index": index, "content_block": start}
                if index == 0 and deltas:
                    yield {"type": "ping"}
                for delta in deltas:
                    yield {"type": "content_block_delta", "index": index, "delta": delta}
                yield {"type": "content_block_stop", "index": index}
            usage = sum(self.passes, Usage()).counts() | self._closing_usage()
            yield {"type": "message_delta", "delta": self._ending(), "usage": usage}
        yield {"type": "message_stop"}

    def _ending(self) -> Json:
        container = {"container": self.container} if self.container else {}
        stop = {"stop_reason": self.stop_reason, "stop_sequence": None, "stop_details": self.stop_details}
        return stop | container

    def _closing_usage(self) -> Json:
        iterations = [{"type": "message", **usage.detailed()} for usage in self.passes]
        if self.compaction:
            iterations = [{"type": "compaction", **self.compaction.detailed()}]
        if self.declined:
            attempts = [*self.declined, *((self.model, usage) for usage in self.passes)]
            iterations = [
                {"type": "message", "model": model, **usage.detailed()} for model, usage in attempts
            ]
            iterations[-1]["type"] = "fallback_message"
        usage: Json = dict(SERVER_TOOL_USE)
        if self.report_iterations or self.compaction or self.declined:
            usage["iterations"] = iterations
        if self.credit:
            usage["fallback_credit"] = {"status": self.credit}
        return usage


def frame(event: Json, *, crlf: bool = False) -> bytes:
    """One server-sent event, with its JSON padded by spaces as the real API's is."""
    data, newline = dumps(event), b"\r\n" if crlf else b"\n"
    padded = data[:-1] + b" " * (len(data) % 13) + b"}"
    return newline.join([b"event: " + event["type"].encode(), b"data: " + padded, b"", b""])


def chunks(text: str) -> list[str]:
    size = max(16, len(text) // 8)
    return [text[start : start + size] for start in range(0, len(text), size)]


def _split(block: Json) -> tuple[Json, list[Json]]:
    """A block's opening form, and the deltas that complete it."""
    match block["type"]:
        case "text":
            return block | {"text": ""}, [{"type": "text_delta", "text": c} for c in chunks(block["text"])]
        case "thinking":
            deltas = [{"type": "thinking_delta", "thinking": c} for c in chunks(block["thinking"])]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
            return block | {"thinking": "", "signature": ""}, deltas
        case "tool_use" | "server_tool_use" if not is_programmatic(block):
            parts = ["", *chunks(dumps(block["input"]).decode() if block["input"] else "")]
            return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in parts]
    return block, []
