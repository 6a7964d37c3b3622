"""The turn loop: sample the model, answer its calls, and again, until the client's reply is whole."""

import time

import anyio
import structlog

from ..errors import RequestError, StoreError
from ..jsonio import Json
from ..report import ledger
from . import archive
from .calls import Calls
from .failures import RoundError
from .journal import Attempt
from .merge import Round
from .request import TOO_DEEP, reply_digest
from .sampler import Sampler
from .setup import prepare
from .state import Turn

log = structlog.get_logger()

_CLEANUP_SECONDS = 5
_GOES_ON = ("tool_use", "pause_turn")


async def run(turn: Turn, attempt: Attempt | None) -> None:
    """`attempt` is the failed one that this turn takes up. Every error goes to the client."""
    failure, delivered = None, False
    try:
        calls, sampler = Calls(turn), Sampler(turn, resumed=attempt is not None)
        await prepare(turn)
        await calls.take_answers()
        if attempt:
            await _take_up(turn, calls, attempt)
        last = await _converse(turn, calls, sampler)
        await _finish(turn, calls, sampler, last)
        delivered = True
    except RoundError as error:
        failure = error
    except RequestError as error:
        failure = RoundError.of(error)
    except RecursionError:
        failure = RoundError.of(RequestError(400, TOO_DEEP))
    except Exception:
        log.exception("the turn failed inside the bridge", turn=turn.log.id)
        failure = RoundError.of(RequestError(500, f"ptc-bridge failed. Its log has turn {turn.log.id}."))
    finally:
        # The lease is let go before an error is reported, so that a retry need not wait for it.
        if not (delivered and turn.journal.is_unused):
            await _clean_up(turn, failure, delivered=delivered)
        _report(turn, failure)
    if failure:
        await turn.output.fail(failure)


async def _take_up(turn: Turn, calls: Calls, attempt: Attempt) -> None:
    turn.set_history("resumed")
    await turn.journal.take_up(attempt)
    if attempt.goes_on:
        await calls.take_recorded(attempt.writes)
        for block in attempt.content:
            turn.reply.add(block)


async def _converse(turn: Turn, calls: Calls, sampler: Sampler) -> Round | None:
    """Gives the last round, or None if there were calls for the client before there was any."""
    conversation, transcript, last = turn.conversation, turn.conversation.transcript, None
    while True:
        if transcript.pending:
            turn.reply.open()
            await turn.output.flush()
            await calls.answer()
            if len(conversation.held) < len(transcript.pending):
                return last
            conversation.send_results()
        if not transcript.running:
            conversation.deliver_carried()
        await turn.journal.checkpoint()
        last = await sampler.sample()
        reason = last.stop.get("stop_reason")
        if not last.ended_early and (reason not in _GOES_ON or sampler.is_spent):
            calls.decline(f"The call was not run, because the response ended with {reason}.")
            # Clients take `pause_turn` for an answer.
            last.stop["stop_reason"] = "end_turn" if reason in _GOES_ON else reason
            return last


async def _finish(turn: Turn, calls: Calls, sampler: Sampler, last: Round | None) -> None:
    """Store the hidden rounds, and only then end the reply: the next request may follow at once."""
    conversation, request, content = turn.conversation, turn.request, turn.reply.content
    record = conversation.record(content, turn.tenancy.workspace)
    record.reply, record.lent = reply_digest(content), calls.lent
    if conversation.transcript.pending:
        scripts = (*conversation.transcript.running, conversation.suspended or "")
        record.writes = [call for call in turn.journal.writes if call.script in scripts]
        record.replay = conversation.replay
    stop: Json = last.stop if last else {"stop_reason": "tool_use"}
    if sampler.container and (turn.given_container or not turn.offer.setup.own_code):
        stop["container"] = sampler.container
    record_id, data = archive.encode(record)
    _close_log(turn, str(stop.get("stop_reason")), record_id)
    await turn.tenancy.release()
    try:
        keys = request.reply_keys(len(request.messages), content)
        await archive.save(turn.bridge.store, turn.scope.id, record_id, data, keys, ledger.entry(turn.log))
    except StoreError as error:
        log.warning("the hidden rounds were not stored", turn=turn.log.id, error=str(error))
    setting = turn.bridge.config.usage
    usage = turn.usage.for_client(last_input=setting == "last" if setting else request.from_claude_code)
    await turn.output.finish(turn.reply.finish(stop, last.extras if last else {}, usage))


def _close_log(turn: Turn, outcome: str, conversation: str) -> None:
    entry = turn.log
    entry.outcome, entry.seconds, entry.passes = outcome, time.time() - entry.started, turn.usage.passes()
    entry.conversation = entry.conversation or conversation


async def _clean_up(turn: Turn, failure: RoundError | None, *, delivered: bool) -> None:
    if is_unlogged := not turn.log.outcome:
        _close_log(turn, "error" if failure else "cancelled", turn.log.id)
    with anyio.move_on_after(_CLEANUP_SECONDS, shield=True):
        await turn.journal.close(delivered=delivered)
        await turn.tenancy.release()
        if is_unlogged:
            await turn.bridge.save_log(turn.scope, turn.log)


def _report(turn: Turn, failure: RoundError | None) -> None:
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
