"""Answering a search, and making one on the model's behalf, which saves it a whole pass."""

import textwrap
from collections.abc import Sequence
from itertools import accumulate

from ..catalog import Tool
from ..jsonio import Json
from ..own_tools import SEARCH
from ..result import Result
from ..toolbox import NO_MATCH
from . import client_search
from .blocks import assistant, blocks_of, spoken_text, tool_reference, tool_result, user
from .offer import callable_as, style_of
from .record import Found
from .state import Turn

_QUERY_CHARS = 60
# A search's call and result, without the tools in it.
_ROUND_TOKENS = 80


async def search_result(turn: Turn, call_id: str, tools: Sequence[Tool]) -> Json:
    conversation, setup = turn.conversation, turn.offer.setup
    new = [tool for tool in tools if tool.name not in turn.offer.settled]
    if not new:
        ready = [tool.name for tool in tools if tool.name in setup.loaded]
        return tool_result(call_id, Result(f"Already loaded: {', '.join(ready)}" if ready else NO_MATCH))
    known = [*conversation.found, *setup.loaded]
    if setup.engine == "local":
        stubs = await turn.toolbox.stubs(new, known)
        for tool in new:
            conversation.add_found(tool.name, Found(style_of(setup), None))
        return tool_result(call_id, Result("\n\n".join(stubs)))
    for tool, definition in zip(new, await turn.toolbox.definitions(new, known), strict=True):
        conversation.add_found(tool.name, Found(style_of(setup), callable_as(definition, tool, setup)))
    references = [tool_reference(tool.name) for tool in new]
    return {"type": "tool_result", "tool_use_id": call_id, "content": references}


async def prefetch(turn: Turn) -> None:
    conversation, offer = turn.conversation, turn.offer
    if not (turn.bridge.config.prefetch and turn.abilities.prefetch and offer.setup.search == "bridge"):
        return
    question = _question(turn)
    matches = await turn.toolbox.prefetch(question, conversation.found) if question else []
    new = [tool for tool in matches if tool.name not in conversation.found and tool.name not in offer.settled]
    if new := new and _affordable(turn, new):
        # The same request gets the same id, so that its retry finds the prompt cache.
        call_id = f"toolu_{turn.request.prefixes[-1][:24]}"
        query = textwrap.shorten(question[: 2 * _QUERY_CHARS], _QUERY_CHARS, placeholder="…")
        call = {
            "type": "tool_use",
            "id": call_id,
            "name": offer.setup.names[SEARCH],
            "input": {"query": query},
        }
        conversation.transcript.extend([assistant([call]), user([await search_result(turn, call_id, new)])])
        turn.prefetched = True


def _affordable(turn: Turn, tools: list[Tool]) -> list[Tool]:
    """A guess may be wrong, and must not leave Claude Code with more context than it would have alone."""
    if turn.offer.setup.engine != "local" or not client_search.is_used_by(turn.request, turn.tools):
        return tools
    catalog = turn.toolbox.catalog
    room = (
        client_search.tokens_listed(catalog) - turn.offer.tokens(turn.conversation, catalog) - _ROUND_TOKENS
    )
    totals = accumulate(tool.tokens for tool in tools)
    return [tool for tool, total in zip(tools, totals, strict=True) if total <= room]


def _question(turn: Turn) -> str:
    """The user's new message, or nothing where a search round cannot follow it."""
    request, conversation = turn.request, turn.conversation
    # With manual thinking, the API wants each assistant turn to open with the model's own thinking.
    if request.thinks_manually or request.tool_choice.get("type", "auto") != "auto":
        return ""
    if conversation.transcript.pending or conversation.is_open or conversation.rounds:
        return ""
    if request.body.get("compaction"):
        return ""
    texts = []
    for message in reversed(request.messages):
        if message["role"] == "assistant":
            break
        if any(block["type"] == "tool_result" for block in blocks_of(message)):
            return ""
        if message["role"] == "user":
            texts.append(spoken_text(message))
    return "\n".join(reversed(texts)).strip()
