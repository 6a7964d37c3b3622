"""The result of a search: the definitions that the model does not have in view, and the names of the rest."""

from collections.abc import Iterator, Sequence

from .. import prompts
from ..catalog import Matches, Tool
from ..core.blocks import blocks_of, references, tool_result
from ..jsonio import Json
from ..result import Result
from ..tools.search_note import search_note
from .turn import Turn


async def search_result(turn: Turn, call_id: str, matches: Matches) -> Json:
    offer, loaded = turn.offer, in_view(turn, matches.best)
    note = search_note(matches, turn.bridge.gate.unlisted_servers(turn.scope), loaded)
    if new := [tool for tool in matches.best if tool not in loaded and tool.name not in offer.not_searchable]:
        content = await turn.engine.load(offer.plan, new, note)
        return {"type": "tool_result", "tool_use_id": call_id, "content": content}
    return tool_result(call_id, Result(note or prompts.NO_MATCH))


def in_view(turn: Turn, tools: Sequence[Tool]) -> list[Tool]:
    """Those whose definitions the model can read. An earlier search's result may have been taken out."""
    shown = set(turn.offer.plan.loaded)
    if found := [tool.name for tool in tools if tool.name in turn.state.loaded_definitions]:
        for result in _results_in_view(turn):
            shown.update(references(result))
            if isinstance(text := result.get("content"), str):
                shown.update(name for name in found if f"async def {name}(" in text)
    return [tool for tool in tools if tool.name in shown]


def _results_in_view(turn: Turn) -> Iterator[Json]:
    """Newest first."""
    yield from (call.answer for call in turn.state.calls.values() if call.answer)
    # The API clears old results without saying which.
    edits = (turn.request.body.get("context_management") or {}).get("edits") or ()
    if "clear_tool_uses" in str(edits):
        return
    for message in reversed(turn.state.transcript.messages):
        for block in reversed(blocks_of(message)):
            if block["type"] == "compaction":
                return
            if block["type"] == "tool_result":
                yield block
