"""Settling a turn's engine and tools: at its start, and again when they must change."""

from dataclasses import replace

from .. import prompts
from ..clients import claude_code_search
from ..core.accounts import Report, closing_events
from ..core.blocks import blocks_of
from ..core.events import ConversationNamed, NoteQueued, QueueDelivered, ToolPlan, ToolsOffered
from ..engines import ENGINES
from ..engines.offer import Offer
from ..gate.catalogs import absent_user_servers
from ..planning.habits import Loadout
from ..tools.builtin import PYTHON, READ, SEARCH
from .client_results import shorten_results
from .habits import keep_loadout, situation_of
from .plan import EngineChoice, cheapest_engine, choose_tools, free_engine
from .turn import Turn


async def prepare(turn: Turn, *, is_resumed: bool) -> None:
    _name_conversation(turn)
    await offer_tools(turn)
    if is_resumed:
        turn.set_history("resumed")
    else:
        await shorten_results(turn)
    if not turn.given_container_id:
        await turn.engine.begin_turn()
    deliver_notes(turn)


async def offer_tools(turn: Turn) -> None:
    """The conversation's frozen plan if it still holds, and else a new one."""
    state, request = turn.state, turn.request
    if not (turn.session.catalog.tools or turn.needs_reader or (state.plan and state.plan.can_read_results)):
        await _offer_nothing(turn)
        return
    plan = state.plan if state.plan and state.plan.can_read_results else None
    cheapest = cheapest_engine(turn.session.catalog, turn.tools)
    if not turn.required_engine and (plan or cheapest).engine == "container":
        await turn.bridge.capabilities.ask(turn.abilities, turn.upstream, request.http, request.model)
    choice = turn.required_engine or free_engine(cheapest, plan, turn.abilities)
    frozen = plan if turn.restored.thinking_is_valid else None
    if frozen and frozen.engine == choice.engine and not _is_outdated(turn, frozen):
        await _use(turn, frozen)
        turn.set_history("restored")
    else:
        await rebuild_history(turn, choice)
        if not request.has_replies:
            turn.set_history("new")


async def rebuild_history(turn: Turn, choice: EngineChoice | None = None) -> None:
    """Go on with today's tools, and without the thinking so far. By default the engine stays."""
    state = turn.state
    if not (choice or turn.offer.plan.can_read_results):
        turn.events.add(ToolsOffered(turn.offer.plan))
        turn.set_history("rebuilt")
        return
    choice = choice or EngineChoice(turn.offer.plan.engine, turn.offer.plan.reason)
    if state.plan and state.plan.engine != choice.engine:
        if state.is_open:
            await close_scripts(turn, prompts.ENGINE_CHANGED)
        turn.workspace.id = None
    engine = ENGINES[choice.engine](turn.session, turn.workspace, turn.handover)
    situation = await situation_of(turn)
    chosen, reason = choose_tools(situation, choice.engine), choice.reason
    if chosen.loadout:
        await keep_loadout(turn, situation.habits, chosen.loadout)
        if choice == cheapest_engine(turn.session.catalog, turn.tools):
            reason = f"{reason}; {chosen.reason}"
    plan = await engine.make_plan(chosen.search, reason, turn.tools, chosen.loadout or Loadout())
    if choice.engine == "local" and _may_share_search(turn):
        plan = await claude_code_search.through_client_search(plan, turn.session)
    turn.events.add(ToolsOffered(plan))
    await _use(turn, plan)
    turn.set_history("rebuilt")


async def close_scripts(turn: Turn, why: str) -> None:
    """End whatever is open, and tell the model why."""
    state, report = turn.state, Report()
    running, known = set(state.transcript.running), len(state.transcript.messages)
    if running:
        turn.workspace.abandon()
    for event in closing_events(state, report):
        turn.events.add(event)
    turn.events.add(NoteQueued(why))
    deliver_notes(turn)
    await turn.session.results.keep(report.cited)
    # A server call that the client has seen must end in its history too.
    seen = running & {*state.shown, *(block.get("id") for block in turn.reply.content)}
    for message in state.transcript.messages[known:]:
        for block in blocks_of(message):
            if block.get("tool_use_id") in seen:
                turn.reply.add(block)


def deliver_notes(turn: Turn) -> None:
    """Now, unless a call is open. `core.decide` delivers them otherwise."""
    state = turn.state
    if (state.notes or state.queued) and not (state.calls or state.transcript.running):
        turn.events.add(QueueDelivered())


async def _offer_nothing(turn: Turn) -> None:
    """Only the client's results change, so its thinking stays as valid as it was."""
    if not (plan := turn.state.plan):
        names = {name: f"bridge_{name}" for name in (SEARCH, READ, PYTHON)}
        plan = ToolPlan("direct", "off", names, [], reason="the client's results are shorter as tables")
        turn.events.add(ToolsOffered(plan, keeps_history=True))
    await _use(turn, plan)
    turn.set_history("restored" if turn.restored.record_ids else "new")


def _name_conversation(turn: Turn) -> None:
    if any(server.isolate == "conversation" for server in turn.bridge.config.servers.values()):
        turn.events.add(ConversationNamed(turn.state.conversation or turn.log.id))
        scope = replace(turn.scope, conversation=turn.state.conversation)
        turn.session.context = replace(turn.session.context, scope=scope)


def _is_outdated(turn: Turn, plan: ToolPlan) -> bool:
    # The client may have added a tool of one of our names in mid-conversation.
    clashes = not turn.tools.names.isdisjoint(tool["name"] for tool in plan.tools)
    return clashes or claude_code_search.is_outdated(plan, turn.session.catalog)


def _may_share_search(turn: Turn) -> bool:
    config, tools = turn.bridge.config, turn.tools
    return (
        turn.profile.search_tool in tools.names
        and config.search == "bridge"
        # These all need tools that are loaded, or that only one search can reach.
        and not (turn.state.known or tools.forces_ours or tools.has_search)
        and not absent_user_servers(config, turn.session.catalog)
        and claude_code_search.has_list(turn.state.transcript.messages)
    )


async def _use(turn: Turn, plan: ToolPlan) -> None:
    turn.engine = ENGINES[plan.engine](turn.session, turn.workspace, turn.handover)
    turn.offer = await Offer.of(plan, turn.tools, turn.session)
    turn.session.results.read_name = plan.names[READ]
    turn.session.results.loader = turn.profile.search_tool if plan.search == "client" else None
    turn.session.shortener.runner = turn.engine.script_tool_name(plan)
    turn.session.shortener.learns = turn.learns
    turn.log.engine = plan.engine
    turn.output.headers.update({"x-bridge-engine": plan.engine, "x-bridge-engine-reason": plan.reason})
