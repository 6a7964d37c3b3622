"""Making the plan of the tools that a turn offers."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..caches import on_forget
from ..catalog import Catalog
from ..core.events import ToolPlan
from ..engines import ENGINES
from ..planning.habits import Habits, Loadout
from .habits import keep_loadout, situation_of
from .plan import EngineChoice, choose_tools
from .turn import Turn


class _Opening(NamedTuple):
    """A new conversation's plan, with all that it was made from beside the catalog."""

    habits: Habits
    request: tuple[object, ...]
    plan: ToolPlan
    unshaped: frozenset[str]


# The latest for each catalog. An agent's conversations start alike until its habits are updated.
_openings: WeakKeyDictionary[Catalog, _Opening] = WeakKeyDictionary()
on_forget(_openings.clear)


async def new_plan(turn: Turn, choice: EngineChoice, *, is_cheapest: bool) -> ToolPlan:
    """The result may be shared with other turns, and must not be changed."""
    session, request, tools = turn.session, turn.request, turn.tools
    situation = await situation_of(turn)
    habits, is_opening = situation.habits, not (turn.state.plan or turn.state.ever_found)
    client = tools.digest, tools.names, len(tools.kept), tools.has_search, tools.code_version
    asked = choice, is_cheapest, request.model, request.system, request.has_server_tools, *client
    known = _openings.get(session.catalog) if is_opening else None
    if known and known.habits is habits and known.request == asked:
        session.unshaped = set(known.unshaped)
        return known.plan

    chosen, reason = choose_tools(situation, choice.engine), choice.reason
    if chosen.loadout:
        await keep_loadout(turn, habits, chosen.loadout)
        if is_cheapest:
            reason = f"{reason}; {chosen.reason}"
    engine = ENGINES[choice.engine](session, turn.workspace, turn.handover)
    plan = await engine.make_plan(chosen.search, reason, tools, chosen.loadout or Loadout())
    if is_opening and chosen.loadout in (None, habits.loadout):
        _openings[session.catalog] = _Opening(habits, asked, plan, frozenset(session.unshaped))
    return plan
