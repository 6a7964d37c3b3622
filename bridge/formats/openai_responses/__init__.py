"""OpenAI's Responses API."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ...core.blocks import blocks_of
from ...core.cuts import unread_cuts
from ...core.memo import MessageMemo
from ...core.state import TurnState
from ...errors import RequestError
from ...jsonio import Json, dumps
from ...store.base import Store
from ...tools.builtin import READ
from ...upstream.api import Request
from ..base import ReplyWriter, RoundRequest, UpstreamError
from ..openai.streams import Show
from ..openai.wire import OpenAIFormat
from ..request import ClientRequest
from .items import calls_in, output_of, written_history
from .links import Link, Links, latest_run
from .parsing import Parsed
from .reply import Reply
from .request import Held, ResponsesRequest
from .response import Response
from .upstream_body import STORED_AS, upstream_body, with_upstream_ids

_UNANSWERED = re.compile(r"No tool output found for function call ([\w-]+)")
_ANSWERED = re.compile(r"No tool call found for .{0,40} call_id ([\w-]+)")
_LINK_LOST = (
    "No tool output found for function call {}. If you never saw that call, it was one of ptc-bridge's, "
    "which no longer knows this previous_response_id: it has expired, or belongs to another key, agent or "
    "user. Send the history in `input`, or start anew."
)


@dataclass
class Responses(OpenAIFormat):
    """The format for one request. Each gets its own, since the replies that it refers to are loaded first."""

    parsed: Parsed
    links: Links
    chain: Sequence[Link]
    known_items: Mapping[str, Json]
    # The calls whose results its conversation has got from turns that then failed. Each round adds to them.
    answered: set[str] = field(default_factory=set)
    held: Held | None = None
    # Both stay false for a request that passes untouched.
    has_begun: bool = False
    has_ended: bool = False

    def parse_request(self, http: Request) -> ResponsesRequest:
        return ResponsesRequest(http, self.parsed, self.chain, self.known_items, self.answered, self.held)

    def build_request(self, request: ClientRequest, round: RoundRequest) -> bytes:
        assert isinstance(request, ResponsesRequest)
        self.has_begun = True
        return dumps(upstream_body(request, round))

    def encode_ahead(self, messages: list[Json], memo: MessageMemo) -> None:
        if not self.parsed.follows:
            written_history(messages, memo, is_stored=self.parsed.is_stored)

    def reply_writer(self, request: ClientRequest) -> Reply:
        assert isinstance(request, ResponsesRequest)
        return Reply(request)

    def response_reader(
        self, request: ClientRequest, reply: ReplyWriter, show: Show, ends_after: Callable[[list[Json]], bool]
    ) -> Response:
        assert isinstance(reply, Reply)
        return Response(reply.request, reply, show)

    def amend(self, request: ClientRequest, error: UpstreamError) -> bool:
        """Repair the request after an error about a call without a result, or a result without a call.

        A stored conversation keeps what a failed round added: calls that nobody saw, and our results.
        """
        assert isinstance(request, ResponsesRequest)
        call = _UNANSWERED.search(error.text)
        if request.conversation and call and call[1] not in request.abandoned:
            request.abandoned.append(call[1])
            return True
        if call and request.is_chained and not (request.chain or request.conversation):
            raise RequestError(400, _LINK_LOST.format(call[1]), headers={"x-should-retry": "false"})
        if (call := _ANSWERED.search(error.text)) and call[1] in request.answering:
            request.answered.add(call[1])
            return True
        return super().amend(request, error)

    async def save_reply(self, store: Store, owner: str, reply: ReplyWriter, state: TurnState) -> None:
        assert isinstance(reply, Reply)
        request, self.has_ended = reply.request, True
        can_be_named = (request.is_stored or request.conversation) and not request.is_compact_call
        if can_be_named and (link := _link_of(reply, state)):
            await self.links.save(owner, link, request.conversation)


def _link_of(reply: Reply, state: TurnState) -> Link | None:
    request, messages = reply.request, state.transcript.messages
    marks = [block[STORED_AS] for message in messages for block in blocks_of(message) if STORED_AS in block]
    rounds = [response for response, origin in marks if origin == request.origin]
    # A script that goes on and pauses again makes a reply without any round.
    rounds = [*rounds, *filter(None, [reply.latest.get("id")])] or [response for response, _ in marks[-1:]]
    if not rounds:
        return None
    new = request.new_messages
    # A client that sends its whole history would have it stored again with each reply.
    start = max((n + 1 for n, message in enumerate(new) if message["role"] == "assistant"), default=0)
    held = [output_of(call.answer, call.block or {}) for call in state.calls.values() if call.answer]
    cuts = []
    if state.has_cuts and state.plan and request.our_tools and start and not request.is_chained:
        cuts = list(unread_cuts(state, request.messages, state.plan.names[READ]))
    return Link(
        reply.open()["id"],
        list(dict.fromkeys(rounds)),
        request.origin,
        [
            request.fingerprinted(message)
            for message in (new if request.chain or request.held_calls else new[start:])
        ],
        reply.output,
        with_upstream_ids(held, calls_in(messages), sent={}),
        latest_run(request.chain),
        request.root,
        request.lead,
        {**reply.as_asked, "usage": reply.usage(last_only=False)},
        request.our_tools,
        cuts,
    )
