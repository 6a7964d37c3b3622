"""Changing a request that the API has refused, and remembering what then worked."""

import re

import structlog

from .. import prompts
from ..core.blocks import CODE_TOOLS, script_output
from ..core.events import NoteQueued, PrefetchWithdrawn
from ..formats.base import Cause, UpstreamError
from ..jsonio import Json
from ..tools.builtin import PYTHON
from . import context_window, refused_results
from .deferring_client import SEARCH_MODE
from .plan import EngineChoice
from .prefetch import prefetch
from .prepare import close_scripts, rebuild_history, shorten_all
from .turn import Turn

log = structlog.get_logger()

_NAME_ERROR = re.compile(r"NameError: name '(\w+)' is not defined")


class Recovery:
    """Remedies for the API's refusals. Each applies only once, so trying them in turn always ends."""

    def __init__(self, turn: Turn, prefetched: PrefetchWithdrawn | None) -> None:
        # `prefetched` takes back the bridge's own search, until the API has accepted it.
        self._turn, self._prefetched = turn, prefetched
        # A remedy is remembered only once it has worked: the refusal may have been the client's fault.
        self._dropped_prefetch = self._dropped_inline_tools = False
        self._fell_back_because: str | None = None

    async def try_recover(self, error: UpstreamError) -> bool:
        turn, state, status, cause = self._turn, self._turn.state, error.status, error.cause
        has_script = any(block["name"] in CODE_TOOLS for block in state.transcript.running.values())
        if Cause.SIGNATURE in cause and not state.is_just_rebuilt:
            await rebuild_history(turn)
            if await shorten_all(turn):
                await self._load_reader()
        elif turn.wire.amend(turn.request, error):
            if reason := turn.request.adds_nothing_because:
                turn.output.headers["x-bridge-engine-reason"] = reason
                if self._prefetched:
                    turn.events.add(self._prefetched)
                    self._prefetched = None
        elif Cause.CONTEXT_WINDOW in cause:
            if not await context_window.after_refusal(turn, error):
                return False
            await self._load_reader()
        elif turn.offer.plan.inline_at and status in (400, 403):
            await rebuild_history(turn)
            self._dropped_inline_tools = True
        elif Cause.FILE in cause and await refused_results.remove_refused_files(turn, error):
            pass
        elif has_script and status in (400, 404, 409):
            await close_scripts(turn, prompts.CONTAINER_GONE)
            turn.give_container(None)
        elif state.transcript.running and Cause.SERVER_CALL_LEFT_OPEN in cause:
            await close_scripts(turn, prompts.CALL_AGAIN)
            await rebuild_history(turn)
        elif not has_script and turn.engine.recover(error):
            pass
        elif Cause.CONTAINER in cause and turn.given_container_id and turn.request.has_replies:
            # An earlier turn may have left a script in it, which the client cannot know of or answer.
            turn.give_container(None)
            turn.events.add(NoteQueued(prompts.CONTAINER_LOST))
        elif self._prefetched and status == 400:
            turn.events.add(self._prefetched)
            self._prefetched, self._dropped_prefetch = None, True
        elif Cause.ADDITIONS in cause and turn.offer.plan.engine == "container" and not turn.required_engine:
            self._dropped_prefetch = False
            await self._fall_back_to_local(f"the API answered {status} to programmatic tool calling")
            self._prefetched = await prefetch(turn)
        elif status == 400 and not cause:
            if not (
                await refused_results.remove_named_result(turn, error)
                or await refused_results.remove_unread_files(turn)
            ):
                return False
        elif status != 413 or not await self.shrink():
            return False
        log.info("trying the round another way", turn=turn.log.id, status=status, error=error.text[:300])
        return True

    async def shrink(self) -> bool:
        """Make the request smaller by removing finished scripts' tool results, and then the oldest files."""
        turn = self._turn
        if turn.state.is_just_rebuilt:
            if not turn.state.transcript.running:
                return await refused_results.remove_oldest_files(turn)
            await close_scripts(turn, prompts.RESULTS_TOO_LARGE)
        await rebuild_history(turn)
        return True

    def lacks_found_tool(self, block: Json) -> bool:
        """Whether this is the result of a script that could not see a tool which the model had found."""
        turn = self._turn
        if (
            turn.required_engine
            or block["type"] != "code_execution_tool_result"
            or not turn.offer.plan.own_code
        ):
            return False
        missing = _NAME_ERROR.search(script_output(block))
        found = turn.state.loaded_definitions.get(missing[1]) if missing else None
        return bool(found and found.definition and "allowed_callers" in found.definition)

    async def move_scripts(self) -> None:
        await self._fall_back_to_local("code could not call a tool that was found")
        self._turn.events.add(NoteQueued(prompts.use_local_scripts(self._turn.offer.plan.names[PYTHON])))

    async def succeeded(self) -> None:
        turn, self._prefetched = self._turn, None
        if self._dropped_prefetch:
            turn.support.prefetch = False
        if self._dropped_inline_tools:
            turn.support.inline_tools = False
        if reason := self._fell_back_because:
            self._fell_back_because = None
            await turn.bridge.model_support.remember(turn.support, reason)

    async def _load_reader(self) -> None:
        """A client that defers its tools gets the bridge's by a search, once a result is cut."""
        if self._turn.offer.plan.search == SEARCH_MODE:
            self._prefetched = await prefetch(self._turn) or self._prefetched

    async def _fall_back_to_local(self, reason: str) -> None:
        turn = self._turn
        log.warning(
            "going on with the local engine", turn=turn.log.id, model=turn.request.model, reason=reason
        )
        await rebuild_history(turn, EngineChoice("local", reason))
        self._fell_back_because = reason
