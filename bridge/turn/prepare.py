"""Settling a turn's engine and tools: at its start, and again when they must change."""

from dataclasses import replace

from msgspec import structs

from .. import prompts
from ..core.accounts import Report, closing_events
from ..core.blocks import blocks_of, is_note
from ..core.events import ConversationNamed, NoteQueued, QueueDelivered, ToolPlan, ToolsOffered
from ..engines import ENGINES
from ..engines.offer import RequestTools
from ..planning.habits import USUAL_PASSES
from ..report.prices import rates_for
from ..tools.builtin import PYTHON, READ, SEARCH
from . import deferring_client, inline_tools
from .client_results import shorten_results
from .habits import situation_of
from .new_plan import new_plan
from .plan import EngineChoice, cheapest_engine, free_engine
from .result_needs import Need, need_of, need_to_fit, take_need
from .turn import Turn


async def prepare(turn: Turn, *, is_resumed: bool) -> None:
    _name_conversation(turn)
    await offer_tools(turn)
    if is_resumed:
        turn.set_history("resumed")
    if not is_resumed or turn.state.is_just_rebuilt:
        await shorten_results(turn)
    if not turn.given_container_id:
        await turn.engine.begin_turn()
    deliver_notes(turn)


async def offer_tools(turn: Turn) -> None:
    await _settle_plan(turn)
    _tell_of_missing_work(turn)


async def _settle_plan(turn: Turn) -> None:
    """The conversation's frozen plan if it still holds, and else a new one."""
    state, request = turn.state, turn.request
    if deferring_client.applies(turn):
        await _offer_deferred(turn)
        return
    if not (turn.session.catalog.tools or turn.needs_reader or (state.plan and state.plan.can_read_results)):
        await _offer_nothing(turn)
        return
    plan = state.plan if state.plan and state.plan.can_read_results else None
    rates = rates_for(request.model, turn.bridge.config.prices)
    # A conversation that has a plan keeps its engine, whatever its length.
    passes = USUAL_PASSES if plan else round((await situation_of(turn)).habits.passes)
    cheapest = cheapest_engine(turn.session.catalog, request, turn.tools, rates, passes)
    if not turn.required_engine and (plan or cheapest).engine == "container":
        await turn.bridge.model_support.ask(turn.support, turn.upstream, request.http, request.model)
    choice = turn.required_engine or free_engine(cheapest, plan, turn.support)
    frozen = plan if turn.restored.thinking_is_valid else None
    if frozen and frozen.engine == choice.engine and not _is_outdated(turn, frozen):
        await _use(turn, frozen)
        turn.set_history("restored")
    elif turn.may_inline_reader and not state.is_open:
        await _offer_inline(turn, choice)
    else:
        await rebuild_history(turn, choice, is_cheapest=choice == cheapest)
        if not request.has_replies:
            turn.set_history("new")


async def rebuild_history(
    turn: Turn, choice: EngineChoice | None = None, *, is_cheapest: bool = False
) -> None:
    """Go on with today's tools, and without the thinking so far. By default the engine stays."""
    state = turn.state
    if not (choice or turn.offer.plan.tools):
        turn.events.add(ToolsOffered(turn.offer.plan))
        turn.set_history("rebuilt")
        return
    choice = choice or EngineChoice(turn.offer.plan.engine, turn.offer.plan.reason)
    if state.plan and state.plan.engine != choice.engine:
        if state.is_open:
            await close_scripts(turn, prompts.ENGINE_CHANGED)
        turn.workspace.id = None
    plan = await new_plan(turn, choice, is_cheapest=is_cheapest)
    turn.events.add(ToolsOffered(plan))
    await _use(turn, plan)
    turn.set_history("rebuilt")


async def shorten_all(turn: Turn, *, must_fit: bool = False) -> bool:
    """Shorten the client's old results after all, as the API has refused the history. True if any was.

    `must_fit` cuts all that can be cut.
    """
    if not turn.offer.plan.can_read_results:
        if must_fit:
            need = await need_to_fit(turn.exchange)
        else:
            need = await need_of(turn.exchange, turn.state, learns=turn.learns, with_old=True)
        if Need.READER in need:
            take_need(turn, need | Need.OLD)
            await offer_tools(turn)
    return await shorten_results(turn, must_fit=must_fit)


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
    """Deliver the queued notes now, unless a call is open. `core.decide` delivers them later in that case."""
    state = turn.state
    if (state.notes or state.queued) and not (state.calls or state.transcript.running):
        turn.events.add(QueueDelivered())


def _tell_of_missing_work(turn: Turn) -> None:
    """A reply without a record may have had hidden rounds, if the conversation had tools of ours by then."""
    state, request = turn.state, turn.request
    if not state.unknown_until or turn.restored.thinking_is_valid or request.is_chained:
        return
    had_tools = turn.handover.served.tools or turn.tools.adopted or turn.shortens_old
    # A note would take the place of a reply that the client has begun.
    if not (had_tools and turn.offer.plan.can_read_results) or request.messages[-1]["role"] == "assistant":
        return
    since = (b for message in state.transcript.messages[state.unknown_until :] for b in blocks_of(message))
    if any(
        prompts.WORK_MISSING in text for text in (*state.notes, *(b["text"] for b in since if is_note(b)))
    ):
        return
    # Where a record has variables, the engine tells which of them are lost.
    has_none = turn.offer.plan.engine != "direct" and not (state.variables or state.workspace)
    turn.events.add(NoteQueued(prompts.WORK_MISSING + f" {prompts.VARIABLES_LOST}" * has_none))


async def _offer_nothing(turn: Turn) -> None:
    """Offer no tools. Only the client's results are shortened, which leaves its thinking valid."""
    if not (plan := turn.state.plan):
        names = {name: f"bridge_{name}" for name in (SEARCH, READ, PYTHON)}
        plan = ToolPlan("direct", "off", names, [], reason="the client's results are shorter as tables")
        turn.events.add(ToolsOffered(plan, keeps_history=True))
    await _use(turn, plan)
    request, restored = turn.request, turn.restored
    # The thinking that the records have put back is bound to the history as it was before the change.
    is_changed = turn.shortens_old and restored.record_ids and not restored.thinking_is_valid
    if is_changed and request.binds_thinking and not request.has_thinking:
        await rebuild_history(turn)
    else:
        turn.set_history("restored" if restored.record_ids else "new")


async def _offer_inline(turn: Turn, choice: EngineChoice) -> None:
    """Add the tools to read a cut result at the end of the history, which leaves all of it valid.

    If old results are cut, they follow the first message, which is the same place after every change.
    """
    plan, has_records = await new_plan(turn, choice, is_cheapest=False), bool(turn.restored.record_ids)
    plan = structs.replace(plan, inline_at=1 if turn.shortens_old else len(turn.state.messages()))
    rebuilds = turn.shortens_old and (has_records or turn.request.binds_thinking)
    turn.events.add(ToolsOffered(plan, keeps_history=not rebuilds))
    await _use(turn, plan)
    turn.set_history("rebuilt" if rebuilds else "restored" if has_records else "new")


def _name_conversation(turn: Turn) -> None:
    if turn.bridge.gate.isolates_conversations:
        turn.events.add(ConversationNamed(turn.state.conversation or turn.log.id))
        scope = replace(turn.scope, conversation=turn.state.conversation)
        turn.session.context = structs.replace(turn.session.context, scope=scope)


async def _offer_deferred(turn: Turn) -> None:
    """A history that has no hidden rounds yet is the client's own, and deferred tools leave it valid."""
    plan, is_first = turn.state.plan, not turn.restored.record_ids
    is_frozen = plan and plan.search == deferring_client.SEARCH_MODE and turn.restored.thinking_is_valid
    if not (plan and is_frozen):
        if plan and plan.engine != "local" and turn.state.is_open:
            await close_scripts(turn, prompts.ENGINE_CHANGED)
        plan = deferring_client.make_plan(turn)
        turn.events.add(ToolsOffered(plan, keeps_history=is_first))
    await _use(turn, plan)
    turn.set_history("restored" if is_frozen else "new" if is_first else "rebuilt")


def _is_outdated(turn: Turn, plan: ToolPlan) -> bool:
    # The client may have added a tool of one of our names in mid-conversation.
    clashes = not turn.tools.names.isdisjoint(tool["name"] for tool in plan.tools)
    return clashes or not plan.tools or bool(plan.inline_at and not inline_tools.is_allowed(turn.request))


async def _use(turn: Turn, plan: ToolPlan) -> None:
    turn.engine = ENGINES[plan.engine](turn.session, turn.workspace, turn.handover)
    turn.offer = await RequestTools.of(plan, turn.tools, turn.session)
    turn.session.results.read_name = plan.names[READ]
    turn.session.shortener.runner = turn.engine.script_tool_name(plan)
    turn.session.shortener.learns = turn.learns
    if plan.search == "bridge":
        turn.session.unshaped |= (await situation_of(turn)).habits.never_in_code()
    turn.log.engine = plan.engine
    turn.output.headers.update({"x-bridge-engine": plan.engine, "x-bridge-engine-reason": plan.reason})
