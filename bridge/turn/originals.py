"""Giving the model the originals of cut results, in a request where it cannot call a tool to read them.

They go into that request alone. The stored history keeps the cuts, so later requests are short again, and
find their cache and their thinking as they left them.
"""

from typing import NamedTuple

from msgspec.structs import replace

from .. import prompts
from ..core.blocks import NOTE_PREFIX, THINKING, assistant, blocks_of, text_block, user
from ..core.cuts import unread_cuts
from ..core.events import BlocksReplaced, ModelResponded
from ..core.rebuild import rebuild
from ..formats.base import Cause, RoundRequest, UpstreamError
from ..formats.call_ids import new_id
from ..jsonio import Json, estimate_tokens
from .result_needs import all_results, allows_reading
from .turn import Turn

# More than any context window. Below this, the API judges what fits.
_MOST_TOKENS = 2_000_000
# After a refusal, this share of the window is left for the answer.
_ANSWER_SHARE = 0.1


class _Cut(NamedTuple):
    call_id: str
    result_id: str
    # None if it is lost or does not fit.
    original: str | None


class Originals:
    def __init__(self, turn: Turn) -> None:
        self._turn, self._room = turn, _MOST_TOKENS
        # Those of the latest round.
        self._cuts: list[_Cut] = []

    async def put_in(self, round: RoundRequest) -> RoundRequest:
        turn, request = self._turn, self._turn.request
        if allows_reading(request) or turn.tools.forces_ours in turn.session.catalog.tools:
            return round
        self._cuts = await self._find_cuts()
        if not self._cuts:
            return round
        with_cuts = estimate_tokens(round.messages)
        if request.is_chained:
            round.messages = [*round.messages, *_as_reads(self._cuts, turn.session.results.read_name)]
        else:
            round.messages = [self._uncut(message) for message in round.messages]
            if request.binds_thinking:
                round.messages = rebuild(round.messages, (), BlocksReplaced())
        if request.is_chained or not turn.log.passes:
            turn.log.original_tokens = estimate_tokens(round.messages) - with_cuts
            turn.log.originals_stay = request.is_chained
        return round

    def give_fewer(self, error: UpstreamError) -> bool:
        """If the API refused the round as too large, and it had originals, the next try has fewer."""
        if Cause.CONTEXT_WINDOW not in error.cause and error.status != 413:
            return False
        given = sum(estimate_tokens(cut.original) for cut in self._cuts if cut.original)
        excess = error.tokens - int(error.window * (1 - _ANSWER_SHARE)) if error.window else given // 2
        self._room = given - max(1, excess)
        return given > 0

    def for_history(self, event: ModelResponded) -> ModelResponded:
        """The latest round's response, as later requests need it."""
        request = self._turn.request
        if not self._cuts:
            return event
        if request.is_chained:
            return replace(event, originals=[cut.result_id for cut in self._cuts if cut.original])
        # Its size and its bound thinking are those of a history that will not be sent again.
        content = [b for b in event.content if not (request.binds_thinking and b["type"] in THINKING)]
        return replace(event, content=content, context_tokens=0)

    async def _find_cuts(self) -> list[_Cut]:
        """The newest get the room first."""
        turn, room, cuts = self._turn, self._room, []
        named = dict.fromkeys(turn.request.held_cuts, "")
        named |= unread_cuts(turn.state, turn.request.messages, turn.session.results.read_name)
        if not (named := {id: call for id, call in named.items() if id not in turn.state.held_originals}):
            return []
        sent = {each.call_id: each.result.text + each.notes for each in all_results(turn.exchange)}
        for result_id, call_id in reversed(named.items()):
            if (original := sent.get(call_id)) is None:
                stored = await turn.session.results.read({"id": result_id}, paged=False)
                original = None if stored.is_error else stored.text
            if original and (tokens := estimate_tokens(original)) <= room:
                room -= tokens
            else:
                original = None
            cuts.append(_Cut(call_id, result_id, original))
        return cuts[::-1]

    def _uncut(self, message: Json) -> Json:
        content = list(blocks_of(message))
        for n, block in enumerate(content):
            for cut in (cut for cut in self._cuts if cut.call_id == block.get("tool_use_id")):
                if cut.original and cut.call_id in self._turn.state.shortened:
                    content[n] = {**block, "content": cut.original}
                else:
                    # A script's output has more in it than the cut.
                    added = text_block(NOTE_PREFIX + prompts.uncut(cut.result_id, cut.original))
                    content[n] = {**block, "content": [*blocks_of(content[n]), added]}
        return message if content == blocks_of(message) else {**message, "content": content}


def _as_reads(cuts: list[_Cut], read_name: str) -> list[Json]:
    """Calls that read them, with their results, for a history that the API holds and only lets grow."""
    calls, results = [], []
    for cut in cuts:
        call_id, text = new_id("call"), prompts.uncut(cut.result_id, cut.original)
        calls.append({"type": "tool_use", "id": call_id, "name": read_name, "input": {"id": cut.result_id}})
        results.append({"type": "tool_result", "tool_use_id": call_id, "content": text})
    return [assistant(calls), user(results)]
