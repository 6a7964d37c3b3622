"""Reading one response: its items are collected, and the client's are passed on."""

from dataclasses import dataclass

import msgspec

from ...core.blocks import is_note, without
from ...jsonio import Json
from ...upstream.api import UnreachableError
from ..openai.blocks import RAW, is_sound, opaque, text_of
from ..openai.errors import error_in_response
from ..openai.streams import Reader, Show
from .items import block_of, kind_of, pair_with_reasoning
from .parsing import ItemFields
from .reply import Reply
from .request import ResponsesRequest
from .upstream_body import STORED_AS

_CUT_OFF = {"content_filter": "refusal"}


@dataclass(slots=True)
class _Item:
    # The item as it began. A server may give it other ids at its end, and the client must see only one set.
    first: Json
    call_id: str | None = None
    # Its index in the reply, if it is passed on as it arrives.
    shown_at: int | None = None
    block: Json | None = None


class Response(Reader):
    def __init__(self, request: ResponsesRequest, reply: Reply, show: Show) -> None:
        super().__init__(request, reply, show)
        self._request, self._reply = request, reply
        self._items: dict[int, _Item] = {}
        self._held_text: list[Json] = []
        self._final: Json = {}

    def _take_event(self, event: Json) -> None:
        kind, index = event.get("type"), event.get("output_index")
        if kind == "response.output_item.added":
            if event.get("item"):
                self._begin(index or 0, event["item"], is_live=True)
        elif kind == "response.output_item.done":
            self._end(self._index_of(event["item"]) if index is None else index, event["item"])
        elif index is not None:
            if (item := self._items.get(index)) and item.shown_at is not None and not item.block:
                event["output_index"] = item.shown_at
                self._reply.emit(event)
        elif kind in ("response.created", "response.in_progress", "response.queued"):
            self._reply.open(event["response"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._take_body({"status": kind.removeprefix("response."), **event["response"]})
        elif kind == "error" or event.get("error"):
            raise error_in_response(event.get("error") or without(event, "sequence_number"))

    def _take_body(self, body: Json) -> None:
        self.usage = dict(body.get("usage") or {})
        if body.get("error") or body.get("status") == "failed":
            raise error_in_response(body.get("error") or "The response failed.")
        self._reply.open(body)
        output = body.get("output") or ()
        # A stream has given its items already, unless its server sends them only here.
        if not self._items or len(output) == len(self._items):
            for index, item in zip(sorted(self._items) or range(len(output)), output, strict=True):
                self._end(index, item)
        self._final, self.done = body, True

    def _index_of(self, item: Json) -> int:
        begun = (
            n for n, each in self._items.items() if not each.block and each.first.get("id") == item.get("id")
        )
        return next(begun, len(self._items))

    def _begin(self, index: int, first: Json, *, is_live: bool) -> _Item:
        msgspec.convert(first, ItemFields)
        item = self._items[index] = _Item(first)
        block = block_of(first)
        if block["type"] == "tool_use":
            block["id"] = item.call_id = self._request.call_ids.unique(block["id"], block["name"])
        is_held = self._request.is_compaction or (self._holds_text and kind_of(first) == "message")
        if is_live and not is_held and self._show(block) is block:
            item.shown_at = self._reply.begin(
                block, {**first, "call_id": item.call_id} if item.call_id else first
            )
        return item

    def _end(self, index: int, last: Json) -> None:
        item = self._items.get(index) or self._begin(index, last, is_live=False)
        if item.block:
            return
        msgspec.convert(last, ItemFields)
        if self._request.is_compaction:
            item.block = opaque(last)
            if not self._is_hidden(last):
                self._reply.add(item.block)
            return
        block = item.block = block_of({**last, "id": item.first["id"]} if "id" in item.first else last)
        if item.call_id:
            block["id"] = item.call_id
        if item.shown_at is not None:
            self._reply.end(item.shown_at, block)
        elif self._holds_text and block["type"] == "text":
            self._held_text.append(block)
        elif shown := self._show(block):
            self._reply.add(shown)
        elif not is_sound(last.get("arguments") or ""):
            block[RAW] = without(block[RAW], "arguments")

    def _is_hidden(self, kept: Json) -> bool:
        """Whether an item that a compaction has kept is one that the client never saw."""
        return kept.get("call_id") in self._request.hidden_calls or (
            kept.get("role") == "user" and is_note(text_of(kept))
        )

    def _finish(self) -> None:
        if not self.done:
            raise UnreachableError("The API's response ended before `response.completed`.")
        request, final = self._request, self._final
        is_cut_off = final.get("status") == "incomplete"
        for index, item in self._items.items():
            if not (item.block or is_cut_off):
                raise UnreachableError("The API's response ended before one of its items did.")
            if item.shown_at is not None:
                self._end(index, {**item.first, "status": "incomplete"})
        self.content = [item.block for _, item in sorted(self._items.items()) if item.block]
        if request.is_compaction:
            self.content = [block for block in self.content if kind_of(block[RAW]) == "compaction"]
        pair_with_reasoning(self.content)
        if (request.is_stored or request.conversation) and final.get("id"):
            for block in self.content:
                block[STORED_AS] = [final["id"], request.origin]
        if not self._has_hidden_calls():
            for block in self._held_text:
                self._reply.add(block)
        self._reply.latest = final
        request.abandoned.clear()
        request.answered.update(request.answering)
        reason = (final.get("incomplete_details") or {}).get("reason")
        self._set_stop_reason(_CUT_OFF.get(str(reason), "max_tokens") if is_cut_off else None)
