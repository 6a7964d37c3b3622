"""The turn loop: ask `core.decide` what comes next, do it, and again, until the reply is whole."""

import time

import anyio
import structlog

from ..clients.claude_code import tokens_listed
from ..core import decide
from ..core.decide import Rules, next_command
from ..errors import RequestError
from ..formats.base import UpstreamError
from ..formats.request import TOO_DEEP
from ..history.lookup import Past
from . import calls, deferring_client, ending
from .caching import choose_caching
from .model_round import ModelRounds
from .prefetch import prefetch
from .prepare import prepare
from .resume import take_up
from .turn import Turn

log = structlog.get_logger()

_CLEANUP_SECONDS = 5
_TAKEN_OVER = RequestError(
    409,
    "This request was sent again, and the later one has taken over its work.",
    headers={"x-should-retry": "false"},
)


async def run(turn: Turn, past: Past) -> None:
    """Run the turn to its end. Any error is sent to the client."""
    if past.answer:
        await ending.answer_again(turn, past.answer)
        return
    failure, stop_reason = None, None
    turn.bridge.feed.begin(turn.scope.id, turn.log)
    try:
        with turn.journal.scope:
            stop_reason = await _drive(turn, past)
        if stop_reason is None:
            failure = turn.wire.own_error(_TAKEN_OVER)
    except UpstreamError as error:
        failure = error
    except RequestError as error:
        failure = turn.wire.own_error(error)
    except RecursionError:
        failure = turn.wire.own_error(RequestError(400, TOO_DEEP))
    except Exception:
        log.exception("the turn failed inside the bridge", turn=turn.log.id)
        failure = turn.wire.own_error(
            RequestError(500, f"ptc-bridge failed. Its log has turn {turn.log.id}.")
        )
    finally:
        # The journal is closed before an error is reported, so that a retry finds it so.
        if stop_reason is None or turn.journal.is_open:
            with anyio.move_on_after(_CLEANUP_SECONDS, shield=True):
                await ending.clean_up(turn, stop_reason, failure)
        turn.bridge.feed.end(turn.log)
        ending.announce(turn, failure)
    if failure:
        await turn.output.fail(failure)


async def _drive(turn: Turn, past: Past) -> str:
    """Gives the stop reason of the reply, once it is sent."""
    if turn.job.idempotency_key:
        turn.output.keep_sent()
    is_resumed = await take_up(turn, past)
    await turn.journal.open(past)
    await prepare(turn, is_resumed=is_resumed)
    rounds = ModelRounds(turn, is_resumed=is_resumed, prefetched=None if is_resumed else await prefetch(turn))
    await choose_caching(turn)
    turn.log.offered_tokens = turn.offer.tokens(turn.state.loaded_definitions, turn.session.catalog)
    if turn.profile.search_tool and turn.offer.plan.search != deferring_client.SEARCH_MODE:
        turn.log.listed_tokens = tokens_listed(turn.session.catalog.tools)
    limits = turn.bridge.config.limits
    while True:
        script_tool = turn.engine.local_script_tool(turn.offer.plan)
        rules = Rules(limits.rounds, limits.script_calls, script_tool, turn.handover.is_adopted)
        match command := next_command(turn.state, rules):
            case decide.AskModel():
                await turn.journal.checkpoint()
                await rounds.ask(is_last=command.is_last)
            case decide.Finish():
                turn.journal.waiting_since = time.monotonic()
                await ending.finish(turn, command.stop_reason, rounds.stop, rounds.container)
                return command.stop_reason
            case decide.Add():
                turn.events.add(command.event)
            case decide.DeclineCalls():
                calls.decline(turn, command.calls, command.stop_reason)
            case decide.RunCalls():
                await _begin_work(turn)
                await calls.run_all(turn, command.calls)
            case decide.RunScript():
                await _begin_work(turn)
                await turn.engine.run_script(command.call, turn.restored.answered)
            case decide.SendCallsToClient():
                await calls.send_to_client(turn, command.calls)


async def _begin_work(turn: Turn) -> None:
    """Start the stream, so that pings can keep it alive while tools run."""
    turn.reply.open()
    await turn.output.flush()
    turn.journal.waiting_since = None
