"""How much of a prompt to cache, for a client that does not cache its messages.

A write that no later pass reads costs a quarter more, and one that is read saves nine tenths.
"""

from ..catalog.catalog import CLIENT
from ..formats.base import Caching
from ..report.prices import CACHE_READ, CACHE_WRITE
from .habits import situation_of
from .result_needs import allows_reading
from .turn import Turn

# The chance of a later pass at which a write breaks even.
_BREAK_EVEN = (CACHE_WRITE - 1) / (CACHE_WRITE - CACHE_READ)


async def choose_caching(turn: Turn) -> None:
    request = turn.request
    if request.caches_messages:
        return
    if not turn.session.catalog.tools:
        # Hidden rounds are rare here, so the client must first be seen to build on its last request.
        if request.has_replies and not turn.restored.thinking_is_valid:
            turn.caching = "nothing"
    elif not request.has_replies and (await situation_of(turn)).habits.second_pass_chance < _BREAK_EVEN:
        turn.caching = "tools"
    if turn.caching == "all" and not allows_reading(request):
        # This `tool_choice` mostly ends a job, and the API drops the messages' cache when it changes.
        turn.caching = "prefix"
    turn.log.is_uncached_alone = turn.log.catalog_tokens.keys() <= {CLIENT} and not request.is_cached
    turn.log.messages_cached_by = "bridge" if turn.caching == "all" else "nobody"


def caching_of(turn: Turn) -> Caching:
    """For the turn's next pass. After a search or a call, more passes are likely."""
    return "all" if turn.caching != "nothing" and turn.state.passes else turn.caching
