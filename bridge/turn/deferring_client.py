"""For a client that defers its MCP tools and loads them with a search of its own, as Claude Code does.

Its tools stay as it sends them, and scripts can call those that it has loaded. The bridge's tools are
deferred too, and stay out of the prompt until shorter results have saved more than they cost.
"""

from ..core.blocks import assistant, blocks_of, tool_reference, user
from ..core.events import Found, MessagesAdded, PrefetchWithdrawn, ToolPlan, ToolsFound
from ..engines.base import own_tool_names
from ..jsonio import Json, dumps
from ..tools.builtin import PYTHON, READ, read_result, run_python_for_client
from .turn import Turn

SEARCH_MODE = "deferred"
# A search's call and result, without the tools in it.
_SEARCH_CHARS = 160


def applies(turn: Turn) -> bool:
    """It goes on applying when the client stops sending the tools that it had loaded."""
    plan = turn.state.plan
    is_deferring = (turn.tools.searched and turn.session.catalog.tools) or (
        plan and plan.search == SEARCH_MODE
    )
    return bool(
        is_deferring and turn.profile.search_tool in turn.tools.names and not turn.handover.served.tools
    )


def make_plan(turn: Turn) -> ToolPlan:
    names = own_tool_names(turn.tools.names, turn.session.catalog.tools)
    return ToolPlan(
        "local",
        SEARCH_MODE,
        names,
        [],
        dropped=[
            name for name, found in turn.state.loaded_definitions.items() if found.calling_mode != SEARCH_MODE
        ],
        reason="the client defers its own tools",
        deferred=[run_python_for_client(names[PYTHON]), read_result(turn.bridge.config.limits, names[READ])],
    )


def load_own_tools(turn: Turn) -> PrefetchWithdrawn | None:
    """Adds a search that loads those that are due. Gives the event that takes that search back."""
    state, request, search = turn.state, turn.request, turn.profile.search_tool
    calls = _calls_just_answered(request.messages)
    # The cuts of old results are made again after a change of the history, at any point of a conversation.
    may_search = calls or (state.has_cuts and not request.thinks_manually)
    if not may_search or state.calls or state.is_open or state.passes or request.body.get("compaction"):
        return None
    queries = str([call.get("input") for call in calls if call.get("name") == search])
    script_tool = turn.offer.plan.deferred[0]
    is_paid_for = state.saved_chars >= len(dumps(script_tool)) + _SEARCH_CHARS
    due = {
        tool["name"]: Found(SEARCH_MODE, tool)
        for tool in turn.offer.plan.deferred
        if tool["name"] not in state.loaded_definitions
        if state.has_cuts or tool["name"] in queries or (tool is script_tool and is_paid_for)
    }
    if not due:
        return None
    # The same request gets the same id, so that its retry finds the prompt cache.
    call_id = f"toolu_{request.prefixes[-1][:24]}"
    call = {"type": "tool_use", "id": call_id, "name": search, "input": {"query": f"select:{','.join(due)}"}}
    result = {"type": "tool_result", "tool_use_id": call_id, "content": list(map(tool_reference, due))}
    turn.events.add(ToolsFound(due))
    turn.events.add(MessagesAdded([assistant([call]), user([result])]))
    return PrefetchWithdrawn(call_id, list(due))


def _calls_just_answered(messages: list[Json]) -> list[Json]:
    """The calls of the last reply.

    We add a search only after those, since manual thinking requires the model itself to open a tool loop.
    """
    last = next((message for message in reversed(messages) if message["role"] == "assistant"), {})
    return [block for block in blocks_of(last) if block["type"] == "tool_use"]
