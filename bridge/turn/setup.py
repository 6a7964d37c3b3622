"""Settling a turn's engine, tools and container: at its start, and again when they must change."""

from ..config.models import Engine
from ..gate.catalogs import absent_user_servers
from ..own_tools import READ
from . import client_search
from .blocks import blocks_of, note
from .client_tools import TOOL_SEARCH
from .engines import free_engine
from .offer import Offer, make_setup, through_client_search
from .record import Setup
from .search import prefetch
from .state import Turn


async def prepare(turn: Turn) -> None:
    conversation, request = turn.conversation, turn.request
    if not turn.required:
        await turn.bridge.capabilities.ask(turn.abilities, turn.upstream, request.http, request.model)
    engine, reason = turn.required or free_engine(conversation.setup, turn.abilities.no_container)
    frozen = conversation.setup if conversation.exact else None
    if frozen and frozen.engine == engine and not client_search.is_outdated(frozen, turn.toolbox.catalog):
        await _offer(turn, frozen)
        turn.set_history("restored")
    else:
        await rebase(turn, engine, reason)
        if not request.has_replies:
            turn.set_history("new")
    if engine == "container" and not turn.given_container_id:
        workspace = conversation.workspace
        if conversation.transcript.running and workspace and not workspace.local:
            await turn.tenancy.use(workspace.id, local=False)
        else:
            await turn.tenancy.claim(local=False)
    await prefetch(turn)
    turn.log.offered_tokens = turn.offer.tokens(conversation, turn.toolbox.catalog)


async def rebase(turn: Turn, engine: Engine, reason: str) -> None:
    """Go on with today's tools, and without the thinking so far."""
    conversation = turn.conversation
    if conversation.setup and conversation.setup.engine != engine:
        if conversation.is_open:
            close_scripts(turn, "Scripts now run elsewhere, so use the tools that you are offered now.")
        turn.tenancy.id = None
    setup = await make_setup(engine, reason, turn.toolbox, turn.tools, conversation)
    if engine == "local" and _may_share_search(turn):
        setup = await through_client_search(setup, turn.toolbox)
    conversation.rebase(setup)
    await _offer(turn, setup)
    turn.set_history("rebuilt")


def _may_share_search(turn: Turn) -> bool:
    config, conversation = turn.bridge.config, turn.conversation
    return (
        client_search.is_used_by(turn.request, turn.tools)
        and config.search == "bridge"
        # These all need tools that are loaded, or that only one search can reach.
        and not (conversation.known or turn.tools.forces_ours or turn.tools.has_search)
        and not absent_user_servers(config, turn.toolbox.catalog)
        and client_search.has_list(conversation.transcript.messages)
    )


def close_scripts(turn: Turn, why: str) -> None:
    """End whatever is open, and tell the model why."""
    conversation = turn.conversation
    running, known = set(conversation.transcript.running), len(conversation.transcript.messages)
    if running:
        turn.tenancy.abandon()
    conversation.carried.insert(0, note(why))
    conversation.close()
    # A server call that the client has seen must end in its history too.
    seen = running & {*conversation.shown, *(block.get("id") for block in turn.reply.content)}
    for message in conversation.transcript.messages[known:]:
        for block in blocks_of(message):
            if block.get("tool_use_id") in seen:
                turn.reply.add(block)


async def _offer(turn: Turn, setup: Setup) -> None:
    turn.offer = await Offer.of(setup, turn.tools, turn.toolbox)
    turn.toolbox.read_name = setup.names[READ]
    turn.toolbox.loader = TOOL_SEARCH if setup.search == "client" else None
    turn.log.engine = setup.engine
    turn.output.headers.update({"x-bridge-engine": setup.engine, "x-bridge-engine-reason": setup.reason})
