"""Which cut results a history shows."""

import re

from ..jsonio import Json
from ..results import CUT_MARK
from .blocks import blocks_of, result_of, script_of
from .state import TurnState

# As `prompts.read_whole` names a result.
_NAMED = re.compile(r'\(\{"id": "(res_[0-9a-f]{16})"\}\)')


def unread_cuts(state: TurnState, client_messages: list[Json], read_tool: str) -> dict[str, str]:
    """For the id of each cut result that the model has not read whole, the latest call that shows it."""
    blocks = [block for message in state.messages() for block in blocks_of(message)]
    calls = {b.get("id"): b for b in blocks if b["type"] == "tool_use" and not script_of(b)}
    # A mark in a result that is as the client sent it is not the bridge's.
    sent = {block.get("tool_use_id") for message in client_messages for block in blocks_of(message)}
    named: dict[str, str] = {}
    read = set()
    for block in blocks:
        call_id = block.get("tool_use_id")
        if block["type"] != "tool_result" or (call_id in sent and call_id not in state.shortened):
            continue
        text, call = result_of(block).text, calls.get(call_id)
        is_whole_read = call and call["name"] == read_tool and call["input"].get("offset") is None
        if CUT_MARK in text and (call or call_id in state.shortened):
            named |= dict.fromkeys(_NAMED.findall(text), block["tool_use_id"])
        elif call and is_whole_read and not (block.get("is_error") or call_id in state.replaced.results):
            read.add(str(call["input"].get("id")))
    return {result_id: call_id for result_id, call_id in named.items() if result_id not in read}
