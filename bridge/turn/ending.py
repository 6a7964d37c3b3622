"""The end of a turn: its record, its reply, its journal and its log."""

import time

import msgspec
import structlog

from ..activity.in_reply import without_activity
from ..core.blocks import after_fallback
from ..core.events import TurnEnded
from ..errors import StoreError
from ..formats.base import UpstreamError
from ..history import records
from ..jsonio import Json
from ..report import turn_log
from ..tools.log_writer import both_ends
from .habits import learn_from
from .turn import Turn

log = structlog.get_logger()


class _Answer(msgspec.Struct):
    """A reply as it was sent, for a request with the same idempotency key."""

    headers: dict[str, str]
    body: bytes


async def finish(turn: Turn, stop_reason: str, stop: Json, container: Json | None) -> None:
    """Store the hidden rounds, and only then end the reply: the next request may follow at once."""
    state, request, reply = turn.state, turn.request, turn.reply
    turn.narrator.flush()
    # The client's next request is read without its activity too.
    content = without_activity(reply.content)
    still_shown = [call for call in state.shown if call in state.transcript.running]
    shown = [*still_shown, *(block["id"] for block in after_fallback(content) if "id" in block)]
    ended = TurnEnded(
        request.reply_digest(len(request.messages), content), shown, list(state.ever_found), state.workspace
    )
    is_open = bool(state.calls or state.transcript.running)
    record_id, data = records.encode([*turn.events.events, ended], is_open=is_open)
    _close_log(turn, stop_reason, record_id)
    await turn.workspace.release()
    try:
        keys = request.reply_keys(len(request.messages), content)
        await records.save(turn.bridge.store, turn.scope.id, record_id, data, keys, turn_log.entry(turn.log))
        await turn.wire.save_reply(turn.bridge.store, turn.scope.id, reply, state)
    except StoreError as error:
        log.warning("the hidden rounds were not stored", turn=turn.log.id, error=str(error))
    await learn_from(turn)
    # The client may ask another model at once, and that request must find the journal.
    if stop_reason == "refusal" and (turn.journal.is_open or state.passes > 1):
        await turn.journal.close("refused")

    stop = {**stop, "stop_reason": stop_reason}
    if container and (turn.given_container or not turn.offer.plan.own_code):
        stop["container"] = container
    setting = turn.bridge.config.usage
    last_input = setting == "last" if setting else turn.profile.sizes_context_from_usage
    rest = reply.finish(stop, last_input=last_input)
    if turn.job.idempotency_key:
        await turn.journal.keep_answer(_Answer(turn.output.headers, turn.output.sent + rest))
    # Mark the job delivered before sending the reply. If a delivered job looked failed, the next identical
    # request would be taken for its retry.
    if turn.journal.is_open and stop_reason != "refusal":
        await turn.journal.close("delivered")
    await turn.output.finish(rest)


async def answer_again(turn: Turn, stored: bytes) -> None:
    answer = msgspec.json.decode(stored, type=_Answer)
    turn.output.headers.update(answer.headers, **{"idempotent-replayed": "true"})
    await turn.output.finish(answer.body)


async def clean_up(turn: Turn, stop_reason: str | None, failure: UpstreamError | None) -> None:
    if is_unlogged := not turn.log.outcome:
        turn.narrator.listeners.clear()  # The reply may have stopped in the middle of a block.
        turn.narrator.flush()
        _close_log(turn, "error" if failure else "cancelled", turn.log.id)
        if failure:
            turn.log.error = both_ends(turn.bridge.gate.scrub.for_scope(turn.scope)(failure.text))
    if stop_reason != "refusal":
        await turn.journal.close("delivered" if stop_reason else "failed")
    await turn.workspace.release()
    if is_unlogged:
        await turn.bridge.save_log(turn.scope, turn.log)


def announce(turn: Turn, failure: UpstreamError | None) -> None:
    entry = turn.log
    turn.bridge.announce(entry, turn.request.http.headers)
    log.info(
        "turn",
        turn=entry.id,
        outcome=entry.outcome,
        engine=entry.engine,
        reason=turn.output.headers.get("x-bridge-engine-reason"),
        history=entry.history,
        rounds=len(entry.rounds),
        calls=len(entry.calls),
        seconds=round(entry.seconds, 3),
        **({"status": failure.status, "error": failure.text[:500]} if failure else {}),
    )


def _close_log(turn: Turn, outcome: str, conversation: str) -> None:
    entry = turn.log
    entry.outcome, entry.seconds = outcome, time.time() - entry.started
    entry.conversation = entry.conversation or conversation
