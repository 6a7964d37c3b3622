"""A search that the bridge makes on the model's behalf, which saves it a whole pass."""

import textwrap
from itertools import accumulate

from ..catalog import Matches, Tool
from ..clients.claude_code import tokens_listed
from ..core.blocks import assistant, blocks_of, user
from ..core.events import MessagesAdded, PrefetchWithdrawn
from ..tools.builtin import SEARCH
from . import deferring_client
from .habits import likely_tools
from .search import search_result
from .turn import Turn

_QUERY_CHARS = 60
# A search's call and result, without the tools in it.
_ROUND_TOKENS = 80


async def prefetch(turn: Turn) -> PrefetchWithdrawn | None:
    """Load the tools that the user's message calls for.

    Returns the event that undoes this, if it loaded any.
    """
    state, offer = turn.state, turn.offer
    if offer.plan.search == deferring_client.SEARCH_MODE and turn.support.prefetch:
        return deferring_client.load_own_tools(turn)
    if not (turn.bridge.config.prefetch and turn.support.prefetch and offer.plan.search == "bridge"):
        return None
    question = _question(turn)
    matches = await turn.session.prefetch(question, state.loaded_definitions) if question else []
    if question and not turn.request.has_replies:
        matches += await likely_tools(turn, matches, at_start=True)
    if not matches:
        return None
    new = [
        tool
        for tool in matches
        if tool.name not in state.loaded_definitions and tool.name not in offer.not_searchable
    ]
    if not (new := new and _affordable(turn, new)):
        return None
    # The same request gets the same id, so that its retry finds the prompt cache.
    call_id = f"toolu_{turn.request.prefixes[-1][:24]}"
    query = textwrap.shorten(question[: 2 * _QUERY_CHARS], _QUERY_CHARS, placeholder="…")
    call = {"type": "tool_use", "id": call_id, "name": offer.plan.names[SEARCH], "input": {"query": query}}
    turn.events.add(
        MessagesAdded([assistant([call]), user([await search_result(turn, call_id, Matches(new, []))])])
    )
    return PrefetchWithdrawn(call_id, [tool.name for tool in new])


def _affordable(turn: Turn, tools: list[Tool]) -> list[Tool]:
    """Limit a prefetch so that Claude Code never has more in its context than it would without the bridge."""
    if turn.offer.plan.engine != "local" or turn.profile.search_tool not in turn.tools.names:
        return tools
    catalog = turn.session.catalog
    room = tokens_listed(catalog.tools) - turn.offer.tokens(turn.state.loaded_definitions, catalog)
    totals = accumulate(tool.tokens for tool in tools)
    return [tool for tool, total in zip(tools, totals, strict=True) if total <= room - _ROUND_TOKENS]


def _question(turn: Turn) -> str:
    """The user's new message, or nothing where a search round cannot follow it."""
    request, state = turn.request, turn.state
    # With manual thinking, the API wants each assistant turn to open with the model's own thinking.
    if request.thinks_manually or request.tool_choice.get("type", "auto") != "auto":
        return ""
    if state.calls or state.is_open or state.passes or request.body.get("compaction"):
        return ""
    texts = []
    for message in reversed(request.messages):
        if message["role"] == "assistant":
            break
        for block in reversed(blocks_of(message)):
            if block["type"] == "tool_result":
                return ""
            if message["role"] == "user" and block["type"] == "text" and not turn.profile.is_own_note(block):
                texts.append(block.get("text") or "")
    return "\n".join(reversed(texts)).strip()
