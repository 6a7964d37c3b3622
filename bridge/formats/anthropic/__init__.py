"""Anthropic's Messages API."""

from collections.abc import Callable

from ...activity import in_reply
from ...core.memo import MessageMemo
from ...core.state import TurnState
from ...errors import RequestError
from ...jsonio import Json, dumps, encoded
from ...store.base import Store
from ...upstream.api import Request
from ..base import ReplyWriter, RoundRequest, UpstreamError
from ..request import ClientRequest
from .cache_control import survey
from .errors import classify
from .parsing import parse
from .reply import Reply
from .response import Response
from .upstream_body import upstream_body, wants_whole_response


class Messages:
    def parse_request(self, http: Request) -> ClientRequest:
        body, tools_key = parse(http.body)
        if in_reply.remove_from(body["messages"]):
            http = http.with_body(dumps(body))
        return ClientRequest(http, body, tools_key)

    def build_request(self, request: ClientRequest, round: RoundRequest) -> bytes:
        body = upstream_body(request, round)
        body["messages"] = round.memo.map(encoded, body["messages"])
        return dumps(body)

    def encode_ahead(self, messages: list[Json], memo: MessageMemo) -> None:
        memo.map(survey, messages)
        memo.map(encoded, messages)

    def reply_writer(self, request: ClientRequest) -> Reply:
        return Reply(request.model, streams=request.streams)

    def response_reader(
        self,
        request: ClientRequest,
        reply: ReplyWriter,
        show: Callable[[Json], Json | None],
        ends_after: Callable[[list[Json]], bool],
    ) -> Response:
        assert isinstance(reply, Reply)
        # The SDKs parse every text block of a structured reply, and take the first for the answer.
        return Response(
            reply,
            show,
            ends_after,
            final_text_only=request.has_output_format,
            is_whole=wants_whole_response(request),
        )

    def upstream_error(self, status: int, headers: dict[str, str], body: bytes) -> UpstreamError:
        return classify(status, headers, body)

    def own_error(self, error: RequestError) -> UpstreamError:
        return UpstreamError(
            error.status, {"content-type": "application/json", **error.headers}, dumps(error.body())
        )

    def amend(self, request: ClientRequest, error: UpstreamError) -> bool:
        return False

    async def save_reply(self, store: Store, owner: str, reply: ReplyWriter, state: TurnState) -> None:
        """Store nothing, since each request brings its whole history."""


MESSAGES = Messages()
