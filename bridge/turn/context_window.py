"""Keeping the hidden rounds from filling the context window, which the client cannot see or mend."""

import structlog

from .. import prompts
from ..core.blocks import blocks_of
from ..core.events import NoteQueued, QueueDelivered
from ..core.shedding import shed, tokens_in
from ..formats.base import UpstreamError
from ..tools.builtin import READ, SEARCH
from .prepare import rebuild_history, shorten_all
from .turn import Turn

log = structlog.get_logger()

# Below this many tokens no model's context window is nearly full, so we do not ask for its size.
_ASK_FROM_TOKENS = 16_000
# Shedding breaks the prompt cache, so it is done rarely, and frees all but this share of the window.
_SHARE_LEFT = 0.5
_LEAST_GAIN = 0.1


async def make_room(turn: Turn, tokens: int | None = None) -> bool:
    """Shed rounds if the next prompt nears the window. `tokens` is its size, if that is known."""
    state, support, request = turn.state, turn.support, turn.request
    if state.transcript.running or not (tokens or state.context_tokens):
        return False
    tokens = tokens or state.context_tokens + tokens_in(state.transcript.messages[state.counted_until :])
    if tokens > _ASK_FROM_TOKENS:
        await turn.bridge.model_support.ask(support, turn.upstream, request.http, request.model)
    window, answer = support.context_window, request.body.get("max_tokens")
    reserve = min(max(answer if type(answer) is int else 0, window // 10), window // 4)
    if not window or tokens <= window - reserve:
        return False
    return await _shed(turn, tokens - int(window * _SHARE_LEFT), least=int(window * _LEAST_GAIN))


async def after_refusal(turn: Turn, error: UpstreamError) -> bool:
    """The API says that the prompt is too long. False if the bridge has nothing more to take out."""
    if error.window:
        turn.support.context_window = error.window
        wanted = error.tokens - int(error.window * _SHARE_LEFT)
    else:
        wanted = int(tokens_in(turn.state.messages()) * _SHARE_LEFT)
    if await _shed(turn, wanted) or await _shed(turn, wanted, spare_unread=False):
        return True
    if not await shorten_all(turn, must_fit=True) and turn.state.is_just_rebuilt:
        return False
    await rebuild_history(turn)  # The old thinking goes.
    return True


async def after_overflow(turn: Turn) -> None:
    """The window filled up during a response. If room can be made, the model goes on from there."""
    state = turn.state
    has_part_of_answer = turn.request.has_output_format and any(
        b["type"] == "text" for b in turn.reply.content
    )
    if state.calls or state.transcript.running or has_part_of_answer:
        return
    if await _shed(turn, int(tokens_in(state.messages()) * _SHARE_LEFT)):
        turn.events.add(NoteQueued(prompts.GO_ON))
        turn.events.add(QueueDelivered())


async def _shed(turn: Turn, tokens: int, *, least: int = 1, spare_unread: bool = True) -> bool:
    state, names = turn.state, turn.offer.plan.names
    messages = state.messages()
    kept = {block.get("id", "") for message in turn.request.messages for block in blocks_of(message)}
    kept.update(block.get("id", "") for block in turn.reply.content)
    kept.update(
        b["id"] for m in messages for b in blocks_of(m) if "id" in b and b.get("name") == names[SEARCH]
    )
    for message in reversed(messages if spare_unread else ()):
        if message["role"] == "assistant":
            # A response that was cut short ends in a script's result.
            kept.update(block.get("tool_use_id", "") for block in blocks_of(message)[-1:])
            break
        kept.update(block.get("tool_use_id", "") for block in blocks_of(message))
    shedding = shed(messages, kept, tokens, names[READ])
    if (
        shedding.tokens < least
        or not shedding.event.results
        or not await turn.session.results.keep(shedding.results)
    ):
        return False
    log.info(
        "shedding old hidden rounds",
        turn=turn.log.id,
        calls=len(shedding.event.results),
        tokens=shedding.tokens,
    )
    turn.events.add(shedding.event)
    await rebuild_history(turn)
    return True
