"""Putting the shorter form of a client's result in its place."""

from ..jsonio import Json
from .blocks import blocks_of, result_of
from .events import ResultsShortened
from .state import TurnState


def results_shortened(state: TurnState, event: ResultsShortened) -> None:
    waiting = dict(event.results)

    def shortened(block: Json) -> Json:
        short = waiting.pop(block.get("tool_use_id", ""), None)
        # The client may have changed or cleared the result since, and then its version holds.
        if short is None or result_of(block).id != short.sent_id:
            return block
        state.shortened.add(block["tool_use_id"])
        state.saved_chars += len(result_of(block).text) - len(short.text)
        state.note_shown(short.text)
        markers = [part["cache_control"] for part in blocks_of(block) if part.get("cache_control")]
        return {**({"cache_control": markers[-1]} if markers else {}), **block, "content": short.text}

    for call in state.calls.values():
        if call.answer:
            call.answer = shortened(call.answer)
    messages = state.transcript.messages
    for at in reversed(range(len(messages))):
        if not waiting:
            break
        blocks = blocks_of(messages[at])
        if any(block.get("tool_use_id") in waiting for block in blocks):
            messages[at] = {**messages[at], "content": [shortened(block) for block in blocks]}
            if at < state.rebuilt_until:
                state.rebuilt = None
