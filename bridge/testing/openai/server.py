"""The routes of the OpenAI stand-in."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from aiohttp import web

from ...errors import RequestError
from ...jsonio import Json, dumps
from ..blocks import new_id
from ..server import Record, Staged, StandIn, json_response
from ..switches import Cut, ErrorEvent, Fail, Stall
from ..view import Call, Model, Say, Script, Step
from . import chat, response_events
from .prompt import PrefixCache, Prompt, Usage
from .responses import Responses
from .rules import Refusal, error_object

MODELS = ("gpt-4.1", "gpt-5.5", "gpt-5.6-sol")
WINDOW = 1_000_000
OVERLOADED = Staged(503, "The server is overloaded. Please try again later.", code="server_is_overloaded")


class OpenAIStandIn(StandIn):
    """OpenAI's API under `url + "/v1"`, for the length of a `with` block. It is used like `StandIn`."""

    json_paths = ("/v1/chat/", "/v1/responses", "/v1/conversations")

    def __init__(self, model: Model, **switches: Any) -> None:
        super().__init__(model, **switches)
        self._prefixes = PrefixCache()
        self._responses = Responses(self)

    def generate(self, path: str, body: Json, headers: Mapping[str, str]) -> Json:
        """The whole reply to a request, with no HTTP."""
        if path.endswith("responses"):
            return self._responses.create(body, headers, self._pass)
        prompt = chat.read(body, self)
        return chat.completion(prompt, *self._pass(prompt))

    def _reply_headers(self) -> dict[str, str]:
        return {"x-request-id": new_id("req"), "x-ratelimit-remaining-requests": "9999"}

    def _error_body(self, error: RequestError, headers: dict[str, str]) -> Json:
        return {"error": error_object(error)}

    def _check_key(self, record: Record) -> None:
        scheme, _, key = record.headers.get("authorization", "").partition(" ")
        if scheme != "Bearer" or not key or self.api_key not in (None, key):
            raise Refusal("Incorrect API key provided.", code="invalid_api_key", status=401)

    async def _route(
        self, request: web.Request, record: Record, headers: dict[str, str]
    ) -> web.StreamResponse:
        body, responses = record.body, self._responses
        match request.method, record.path.split("/")[1:]:
            case "POST", ["v1", "chat", "completions"] | ["v1", "responses"]:
                return await self._answer(request, record, headers)
            case "POST", ["v1", "responses", "compact"]:
                reply = responses.compact(body, record.headers, self._pass)
            case "POST", ["v1", "responses", "input_tokens"]:
                reply = responses.count_tokens(body, record.headers)
            case "GET", ["v1", "responses", response_id]:
                reply = responses.stored(response_id)[0]
            case "GET", ["v1", "responses", response_id, "input_items"]:
                reply = _page(responses.stored(response_id)[1])
            case "DELETE", ["v1", "responses", response_id]:
                reply = responses.delete(response_id)
            case "POST", ["v1", "conversations"]:
                reply = responses.start_conversation(body)
            case "GET", ["v1", "conversations", conversation_id, "items"]:
                reply = _page(responses.conversation(conversation_id))
            case "DELETE", ["v1", "conversations", conversation_id]:
                reply = responses.end_conversation(conversation_id)
            case "GET", ["v1", "models"] if self.models_api:
                reply = _page(
                    [{"id": m, "object": "model", "created": 0, "owned_by": "openai"} for m in MODELS]
                )
            case _:
                raise Refusal(f"Invalid URL ({request.method} {record.path})", status=404)
        record.response, record.usage = reply, reply.get("usage")
        return json_response(reply, headers)

    async def _answer(
        self, request: web.Request, record: Record, headers: dict[str, str]
    ) -> web.StreamResponse:
        body, is_chat = record.body, record.path.endswith("completions")
        fault = self.fault(body) if self.fault else None
        if isinstance(fault, Fail):
            headers.update(fault.headers)
            raise Staged(fault.status, "A staged failure.")
        reply = self.generate(record.path, body, record.headers)
        record.response, record.usage = reply, reply["usage"]
        broken = fault if isinstance(fault, Cut | ErrorEvent | Stall) else None
        if not body.get("stream"):
            if isinstance(broken, ErrorEvent):
                raise Staged(OVERLOADED.status, str(OVERLOADED), code=OVERLOADED.code)
            queued: Json = {"status": "queued", "output": [], "usage": None} if body.get("background") else {}
            return await self._send_whole(request, reply | queued, headers, broken)
        events: list[Any] = list(chat.events(reply, body) if is_chat else response_events.events(reply))
        if broken:
            events = [event for event in events if not _ends(event)][: broken.after_events]
        if isinstance(broken, ErrorEvent):
            error = error_object(OVERLOADED)
            events += [{"error": error}] if is_chat else response_events.failure(reply, error)
        if not is_chat:
            events = [event | {"sequence_number": number} for number, event in enumerate(events)]
        sent: Iterable[Json | bytes] = (
            self.rewrite_events(deepcopy(events)) if self.rewrite_events else events
        )
        return await self._send_frames(request, list(map(_frame, sent)), headers, broken)

    def _pass(self, prompt: Prompt) -> tuple[Sequence[Step], Usage]:
        if prompt.tokens > (window := self.context_window or WINDOW):
            raise Refusal(
                f"This model's maximum context length is {window} tokens. However, your messages resulted "
                f"in {prompt.tokens} tokens. Please reduce the length of the messages.",
                "messages",
                "context_length_exceeded",
            )
        view = prompt.view()
        self.input_tokens += prompt.tokens
        if self.record:
            self.contexts.append(view)
            self._note_cache_break(prompt.prefixes, len(prompt.prefixes))
        steps = self.model(view)
        if any(isinstance(step, Script) for step in steps):
            raise LookupError("The model wrote a script, but these formats have no code execution tool.")
        if view.tool_choice["type"] == "none":
            steps = [step for step in steps if not isinstance(step, Call)] or [Say("I cannot use tools now.")]
        return steps, self._prefixes.bill(prompt, self._now())


def _page(items: list[Json]) -> Json:
    return {"object": "list", "data": items, "has_more": False}


def _ends(event: Json | bytes) -> bool:
    """Whether an event tells the client that the reply is whole."""
    if isinstance(event, bytes):
        return True
    if "choices" in event:
        return not event["choices"] or event["choices"][0]["finish_reason"] is not None
    return event["type"] in ("response.completed", "response.incomplete")


def _frame(event: Json | bytes) -> bytes:
    if isinstance(event, bytes):
        return event
    name = f"event: {event['type']}\n" if "type" in event else ""
    return name.encode() + b"data: " + dumps(event) + b"\n\n"
