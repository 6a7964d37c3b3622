"""What the planner knows of a caller's earlier conversations, and what it learns from this one."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from ..catalog import Tool
from ..catalog.catalog import CLIENT
from ..jsonio import digest, estimate_tokens
from ..planning.habits import Conversation, Habits, Loadout
from ..planning.loadout import worth_loading
from ..report.baseline import TOOL_USE_TOKENS
from ..report.prices import prompt_tokens
from .plan import Situation
from .turn import Turn

# After this many conversations that used no tool, one more teaches nothing.
_ENOUGH_WITHOUT_TOOLS = 10
# Outside these bounds, the difference from the estimate is images or files, and not the tokenizer.
_MIN_SCALE, _MAX_SCALE = 0.7, 2.0


async def situation_of(turn: Turn) -> Situation:
    if turn.situation is None:
        habits = await turn.bridge.habits.get(turn.scope.id, _key(turn))
        catalog, config, is_one_user = turn.session.catalog, turn.bridge.config, bool(turn.scope.user)
        turn.situation = Situation(config, catalog, turn.request, turn.tools, habits, is_one_user)
    return turn.situation


async def keep_loadout(turn: Turn, habits: Habits, loadout: Loadout) -> None:
    if turn.learns and loadout != habits.loadout:
        turn.has_new_prefix = True
        await turn.bridge.habits.update(turn.scope.id, lambda old: replace(old, loadout=loadout), _key(turn))


async def likely_tools(turn: Turn, found: Sequence[Tool], *, at_start: bool = False) -> list[Tool]:
    """Those worth loading unasked, beside `found`. At a conversation's start, `found` is no clue."""
    situation = await situation_of(turn)
    if not (turn.bridge.config.prefetch and situation.habits.reads):
        return []
    beside = [] if at_start else [tool.name for tool in found]
    names = worth_loading(situation.sizes(turn.offer.plan.engine), situation.habits, situation.costs, beside)
    in_view = turn.offer.not_searchable | turn.state.loaded_definitions.keys() | {tool.name for tool in found}
    return [situation.catalog.tools[name] for name in names if name not in in_view]


async def learn_from(turn: Turn) -> None:
    log = turn.log
    if not (turn.session.catalog.tools and log.passes and turn.offer.plan.tools):
        return
    situation, used = await situation_of(turn), _used_tools(turn) if log.calls else {}
    if not (used or situation.habits.reads) and len(situation.habits.conversations) >= _ENOUGH_WITHOUT_TOOLS:
        return
    this = Conversation(log.conversation, used, len(log.passes), sum(map(prompt_tokens, log.passes)))
    if not turn.request.has_replies:
        first = log.passes[0]
        this.warm = None if turn.has_new_prefix else first.cache_read_input_tokens > 0
        estimate = situation.shared_tokens + log.offered_tokens + estimate_tokens(turn.request.messages)
        scale = (prompt_tokens(first) - TOOL_USE_TOKENS) / estimate
        this.scale = round(scale, 2) if _MIN_SCALE <= scale <= _MAX_SCALE else None
    await turn.bridge.habits.update(turn.scope.id, lambda old: old.with_turn(this), _key(turn))


def _used_tools(turn: Turn) -> dict[str, int]:
    """As `Conversation.tools`."""
    catalog, read = turn.session.catalog, turn.session.shortener.read
    used = {}
    for (name, server), count in Counter((call.tool, call.server) for call in turn.log.calls).items():
        # The log has the client's spelling of an adopted tool, and `read` may have that and ours.
        if tool := turn.handover.adopted(name) if server == CLIENT else catalog.tools.get(name):
            times = sum(read[each] for each in {name, tool.name})
            # A model often prints one result to see its shape, and then gives the others to code.
            used[tool.name] = times if 2 * times > count else 0
    return used


def _key(turn: Turn) -> str:
    """One API key may serve several agents, each with servers or tools of its own."""
    return digest(sorted(turn.session.catalog.classic_tokens), turn.tools.adopted_key)
