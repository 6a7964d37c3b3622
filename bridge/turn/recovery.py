"""Changing a request that the API has refused, and remembering what then worked."""

import re

import structlog

from ..jsonio import Json
from ..own_tools import PYTHON
from .blocks import CODE_TOOLS, note, script_output
from .conversation import already_ran
from .failures import RoundError
from .search import prefetch
from .setup import close_scripts, rebase
from .state import Turn

log = structlog.get_logger()

_NAME_ERROR = re.compile(r"NameError: name '(\w+)' is not defined")


class Recovery:
    """Each remedy removes its own condition, so trying them in turn ends."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        # A remedy is remembered only once it has worked: the refusal may have been the client's fault.
        self._dropped_prefetch = False
        self._healed_because: str | None = None

    async def mend(self, error: RoundError) -> bool:
        turn, status = self._turn, error.status
        conversation, setup = turn.conversation, turn.offer.setup
        has_script = any(block["name"] in CODE_TOOLS for block in conversation.transcript.running.values())
        has_container = setup.engine == "container" and turn.tenancy.id is not None
        if error.is_about_signatures and not conversation.is_just_rebased:
            await rebase(turn, setup.engine, setup.reason)
        elif has_script and status in (400, 404, 409):
            close_scripts(turn, "Its container is gone, and the variables with it.")
            turn.give_container(None)
        elif conversation.transcript.running and error.is_about_open_server_call:
            close_scripts(turn, "Make that call again if you still need it.")
            await rebase(turn, setup.engine, setup.reason)
        elif has_container and not has_script and (error.is_about_container or status == 500):
            turn.tenancy.abandon()
        elif error.is_about_container and turn.given_container_id and turn.request.has_replies:
            # An earlier turn may have left a script in it, which the client cannot know of or answer.
            turn.give_container(None)
        elif turn.prefetched and status == 400:
            conversation.unwind()
            turn.prefetched, self._dropped_prefetch = False, True
        elif error.is_about_additions and setup.engine == "container" and not turn.required:
            self._dropped_prefetch = False
            await self._heal(f"the API answered {status} to programmatic tool calling")
            await prefetch(turn)
        elif status != 413 or not await self.shrink():
            return False
        log.info("trying the round another way", turn=turn.log.id, status=status, error=error.text[:300])
        return True

    async def shrink(self) -> bool:
        """The results that scripts were given are the one part of a request that can go unmissed."""
        turn = self._turn
        if turn.conversation.is_just_rebased:
            if not turn.conversation.transcript.running:
                return False
            close_scripts(turn, "Its tool results were too large to send. Ask the tools for less.")
        await rebase(turn, turn.offer.setup.engine, turn.offer.setup.reason)
        turn.conversation.shed_script_results()
        return True

    def lacks_found_tool(self, block: Json) -> bool:
        """Whether this is the result of a script that could not see a tool which the model had found."""
        turn = self._turn
        if turn.required or block["type"] != "code_execution_tool_result" or not turn.offer.setup.own_code:
            return False
        missing = _NAME_ERROR.search(script_output(block))
        found = turn.conversation.found.get(missing[1]) if missing else None
        return bool(found and found.definition and "allowed_callers" in found.definition)

    async def move_scripts(self, failed_script: str) -> None:
        conversation = self._turn.conversation
        conversation.interrupt(failed_script)
        await self._heal("code could not call a tool that was found")
        told = (
            f"That script could not reach the tool. Use {self._turn.offer.setup.names[PYTHON]} from now on."
        )
        conversation.transcript.append(note(f"{told} {already_ran(conversation.replay)}".strip()))

    async def succeeded(self) -> None:
        turn = self._turn
        turn.prefetched = False
        if self._dropped_prefetch:
            turn.abilities.prefetch = False
        if reason := self._healed_because:
            self._healed_because = None
            await turn.bridge.capabilities.remember(turn.abilities, reason)

    async def _heal(self, reason: str) -> None:
        turn = self._turn
        log.warning(
            "going on with the local engine", turn=turn.log.id, model=turn.request.model, reason=reason
        )
        await rebase(turn, "local", reason)
        self._healed_because = reason
