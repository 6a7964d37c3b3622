"""Reading one completion: its message is put together, and the client's part is passed on."""

from dataclasses import dataclass, field

from ...core.blocks import text_block, without
from ...jsonio import Json, dumps
from ...upstream import sse
from ...upstream.api import UnreachableError
from ..openai.blocks import RAW, is_sound, opaque
from ..openai.errors import error_in_response
from ..openai.streams import Reader, Show
from .deltas import merged
from .messages import FIELDS, call_block
from .reply import Reply
from .request import ChatRequest

_CUT_OFF = {"length": "max_tokens", "content_filter": "refusal"}
_READ_IN_CHUNK = {"id", "object", "created", "model", "choices", "usage", "obfuscation"}
_READ_IN_CHOICE = {"index", "delta", "message", "logprobs", "finish_reason"}


@dataclass(slots=True)
class _Call:
    # As the upstream gave them.
    id: str
    index: int | None
    deltas: list[Json] = field(default_factory=list)
    # Made once the name is known.
    block: Json | None = None
    # Its index in the reply, if it is passed on as it arrives.
    shown_at: int | None = None


class Response(Reader):
    def __init__(self, request: ChatRequest, reply: Reply, show: Show) -> None:
        super().__init__(request, reply, show)
        self._request, self._reply = request, reply
        self._texts: list[str] = []
        self._logprobs: list[Json] = []
        # The text in the reply, once some has been passed on.
        self._shown_text: Json | None = None
        # The deltas of all other fields, such as the reasoning.
        self._fields: list[Json] = []
        self._has_shown_fields = False
        self._calls: list[_Call] = []
        self._finish_reason: str | None = None
        self._first_detail = reply.details

    def _take_event(self, event: Json) -> None:
        if event is sse.DONE:
            self.done = True
        else:
            self._take_chunk(event, "delta")

    def _take_body(self, body: Json) -> None:
        self._take_chunk(body, "message")
        self.done = bool(body.get("choices"))

    def _take_chunk(self, chunk: Json, holder: str) -> None:
        if usage := chunk.get("usage"):
            self.usage = dict(usage)
        choice = choices[0] if (choices := chunk.get("choices")) else {}
        if error := chunk.get("error") or choice.get("error"):
            raise error_in_response(error)
        if reason := choice.get("finish_reason"):
            if reason == "error":
                raise error_in_response("The model's response ended with an error.")
            self._finish_reason = reason
            self._reply.choice_extras = {k: v for k, v in choice.items() if k not in _READ_IN_CHOICE}
        if reason or usage:
            self._reply.extras = {k: v for k, v in chunk.items() if k not in _READ_IN_CHUNK}
        if not choice:
            return
        if self._reply.head is None:
            self._reply.open(chunk)
        delta = choice.get(holder) or {}
        text, calls = delta.pop("content", None), delta.pop("tool_calls", None)
        if isinstance(text, list):  # Mistral sends its reasoning and its text as parts.
            text = "".join(part["text"] for part in text if part.get("type") == "text")
        if not isinstance(text, str | None):
            raise TypeError("`content` is not text")
        if delta:
            self._take_fields(delta)
        if text:
            self._take_text(text, choice.get("logprobs"))
        for call in calls or ():
            self._take_call(call, is_whole=holder == "message")

    def _take_fields(self, delta: Json) -> None:
        fields = {key: value for key, value in delta.items() if value is not None and key != "role"}
        if fields:
            self._fields.append(fields)
        if not any(fields.values()):
            return
        reply = self._reply
        if not self._has_shown_fields:
            # Note that the client has seen part of this round, so that the loop does not retry it.
            self._has_shown_fields = True
            reply.content.append({"type": "thinking"})
        if details := fields.get("reasoning_details"):
            # Clients merge these by index, and each round counts from 0.
            details = [{**each, "index": self._first_detail + (each.get("index") or 0)} for each in details]
            reply.details = max(reply.details, *(each["index"] + 1 for each in details))
            fields = {**fields, "reasoning_details": details}
        reply.emit(fields)

    def _take_text(self, text: str, logprobs: Json | None) -> None:
        self._texts.append(text)
        if self._holds_text:
            self._logprobs += [logprobs] if logprobs else []
            return
        if self._shown_text is None:
            self._shown_text = text_block(text)
            self._reply.start_text(self._shown_text)
        self._reply.write(text, logprobs)

    def _take_call(self, delta: Json, *, is_whole: bool) -> None:
        function = delta.get("function") or delta.get("custom") or {}
        if isinstance(function.get("arguments"), dict):
            function["arguments"] = dumps(function["arguments"]).decode()
        call = None if is_whole else self._continued_by(delta, function)
        if call is None:
            self._calls.append(call := _Call(delta.get("id") or "", delta.get("index")))
        delta = {key: value for key, value in delta.items() if key not in ("id", "index") and value}
        call.deltas.append(delta)
        if call.shown_at is not None:
            rest = {k: without(v, "name") if v is function else v for k, v in delta.items() if k != "type"}
            self._reply.emit({"tool_calls": [{**rest, "index": call.shown_at}]})
        elif call.block is None and (name := function.get("name")):
            unique = self._request.call_ids.unique(call.id, name)
            call.block = {"type": "tool_use", "id": unique, "name": name, "input": {}}
            if self._streams and self._show(call.block) is call.block:
                call.shown_at = self._reply.start_call(call.block, _whole(call))

    def _continued_by(self, delta: Json, function: Json) -> _Call | None:
        """The call that this delta continues, or None if it starts one.

        Some servers leave out the index or the id, or give every call the same one.
        """
        given, index = delta.get("id"), delta.get("index")
        fitting = (c for c in reversed(self._calls) if index in (None, c.index) and given in (None, "", c.id))
        call = next(fitting, None)
        if call is None and self._calls and not (given or function.get("name")) and "function" not in delta:
            return self._calls[-1]  # Such as a signature, in a delta of its own.
        if call and call.block and (name := function.get("name")):
            if name != call.block["name"]:
                return None
            # A name may be repeated with each piece. After whole arguments, more of them start a new call.
            if str(function.get("arguments")).startswith("{") and is_sound(_arguments(_whole(call))):
                return None
        return call

    def _finish(self) -> None:
        if not (self.done or self._finish_reason):
            raise UnreachableError("The API's response ended before its `finish_reason`.")
        text, fields = "".join(self._texts), {"role": "assistant", **merged(self._fields)}
        # These describe a reply, and are not taken back in a request.
        fields = {key: value for key, value in fields.items() if key != "annotations" and value != []}
        calls = [(call, self._block_of(call)) for call in self._calls if call.block]
        if self._shown_text:
            self._shown_text["text"] = text
        if text.strip():
            self.content.append(
                {"type": "text", "text": text, RAW: {"role": "assistant"} if calls else fields}
            )
        elif not calls:
            self.content.append(opaque({**fields, "content": text}))
        self.content += [block for _, block in calls]
        hidden = [block for _, block in calls if not self._show(block)]
        if calls:
            (hidden[0] if hidden else calls[0][1])[FIELDS] = fields
        if self._holds_text and text and not hidden:
            self._reply.start_text(text_block(text))
            self._reply.write(text, merged(self._logprobs) or None)
        for call, block in calls:
            if call.shown_at is None and (shown := self._show(block)):
                self._reply.add(shown)
        self._set_stop_reason(_CUT_OFF.get(self._finish_reason or ""))

    def _block_of(self, call: _Call) -> Json:
        assert call.block
        whole = _whole(call)
        call.block.update(call_block(whole))
        if "function" in whole and not (is_sound(_arguments(whole)) or self._show(call.block)):
            del whole["function"]["arguments"]
        return call.block


def _whole(call: _Call) -> Json:
    assert call.block
    whole = {"id": call.block["id"], "type": "function", **merged(call.deltas)}
    if "function" in whole:
        whole["function"].setdefault("arguments", "")
    return whole


def _arguments(call: Json) -> str:
    arguments: str = (call.get("function") or {}).get("arguments", "")
    return arguments
