"""OpenAI's Chat Completions API."""

from collections.abc import Callable
from itertools import chain

from ...core.memo import MessageMemo
from ...jsonio import Json, dumps
from ...upstream.api import Request
from ..base import ReplyWriter, RoundRequest
from ..openai.streams import Show
from ..openai.wire import OpenAIFormat
from ..request import ClientRequest
from .messages import written
from .reply import Reply
from .request import ChatRequest
from .response import Response


class ChatCompletions(OpenAIFormat):
    def parse_request(self, http: Request) -> ChatRequest:
        return ChatRequest(http)

    def build_request(self, request: ClientRequest, round: RoundRequest) -> bytes:
        assert isinstance(request, ChatRequest)
        body = request.upstream_fields(round, lambda function: {"type": "function", "function": function})
        body["messages"] = [*request.lead, *chain.from_iterable(round.memo.map(written, round.messages))]
        if request.streams:
            body["stream_options"] = {**(body.get("stream_options") or {}), "include_usage": True}
        return dumps(body)

    def encode_ahead(self, messages: list[Json], memo: MessageMemo) -> None:
        memo.map(written, messages)

    def reply_writer(self, request: ClientRequest) -> Reply:
        assert isinstance(request, ChatRequest)
        return Reply(request)

    def response_reader(
        self, request: ClientRequest, reply: ReplyWriter, show: Show, ends_after: Callable[[list[Json]], bool]
    ) -> Response:
        assert isinstance(request, ChatRequest)
        assert isinstance(reply, Reply)
        return Response(request, reply, show)


CHAT = ChatCompletions()
