"""Answering the model's calls: ours through the tool session, the client's by handing them over."""

from collections.abc import Sequence

import anyio

from .. import prompts
from ..catalog import Tool
from ..catalog.catalog import CLIENT
from ..core.blocks import tool_result
from ..core.calls import Call
from ..core.events import CallAnswered
from ..engines.container import PAUSE_SECONDS
from ..redaction_mark import holds_mark
from ..result import Result
from ..tools.builtin import SEARCH
from .habits import likely_tools
from .round_request import MAX_BODY_BYTES
from .search import search_result
from .turn import Turn


async def run_all(turn: Turn, calls: Sequence[Call]) -> None:
    gathered = 0

    async def run(call: Call) -> None:
        nonlocal gathered
        await _run(turn, call)
        gathered += len(call.answer["content"]) if call.script and call.answer else 0
        # A pause's results go back in one request. If none can hold them, more would only take memory.
        if gathered > MAX_BODY_BYTES:
            pause.cancel()

    with anyio.move_on_after(PAUSE_SECONDS if any(call.script for call in calls) else None) as pause:
        if len(calls) == 1:
            await _run(turn, calls[0])
        else:
            async with anyio.create_task_group() as tasks:
                for call in calls:
                    tasks.start_soon(run, call)
    cause = prompts.MAY_HAVE_RUN if gathered > MAX_BODY_BYTES else prompts.TOO_LATE
    for call in calls:
        if call.answer is None:
            _answer(turn, call, Result.error(cause))


async def send_to_client(turn: Turn, calls: Sequence[Call]) -> None:
    for call in calls:
        if instead := await turn.handover.send(call):
            _answer(turn, call, instead)


def decline(turn: Turn, calls: Sequence[Call], stop_reason: str | None) -> None:
    for call in calls:
        _answer(turn, call, Result.error(prompts.not_run(stop_reason)))


async def _run(turn: Turn, call: Call) -> None:
    session = turn.session
    if call.write:
        # An earlier attempt sent this very call.
        result = call.write.result or Result.error(prompts.MAY_HAVE_RUN)
        _answer(turn, call, await session.recorded(call, result))
    elif call.name == turn.offer.plan.names[SEARCH]:
        found = await session.search(call.arguments.get("query"))
        if found.best and (likely := await likely_tools(turn, found.best)):
            others = [tool for tool in found.others if tool not in likely]
            found = found._replace(best=[*found.best, *likely], others=others)
        block = await search_result(turn, call.id, found)
        turn.events.add(CallAnswered(call.id, block))
    elif call.name in turn.tools.names and holds_mark(call.arguments):
        theirs = Tool(call.name, CLIENT, call.name, adopted=True)
        refusal = turn.bridge.gate.check_adopted(session.context, theirs, call.arguments)
        assert refusal
        _answer(turn, call, refusal)
    else:
        _answer(turn, call, await session.call(call.name, call.arguments, id=call.id, script=call.script))


def _answer(turn: Turn, call: Call, result: Result) -> None:
    turn.events.add(CallAnswered(call.id, tool_result(call.id, result), call.script))
