"""Running a saved script in the sandbox. Each of its calls passes the gate as its caller's own."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..core.accounts import script_report
from ..core.events import ScriptEnded, ScriptStarted
from ..errors import SandboxError
from ..jsonio import Json, dumps
from ..result import Result
from ..sandbox import Finished, Job
from . import resources

if TYPE_CHECKING:
    from .session import ToolSession

MAX_DEPTH = 4
_RUN_MAIN = """
import json as _json
_value = await main(**_json.loads({arguments!r}))
if _value is not None:
    print(_value if isinstance(_value, str) else _json.dumps(_value, default=str), end="")
"""


@dataclass(slots=True)
class Nesting:
    """The saved scripts that are running, outermost first. They share one limit of calls."""

    names: tuple[str, ...] = ()
    calls_made: list[int] = field(default_factory=lambda: [0])


def runner(
    session: "ToolSession", call_id: str, script: str | None, outer: Nesting | None
) -> Callable[[str, str, Json], Awaitable[Result]]:
    """Make the callback with which the gate runs a saved script, once it has allowed the call."""
    outer = outer or Nesting()

    async def run(name: str, source: str, arguments: Json) -> Result:
        if name in outer.names or len(outer.names) >= MAX_DEPTH:
            return Result.error(
                f"{name} did not run: saved scripts nest at most {MAX_DEPTH} deep, and never in a loop."
            )
        nesting = Nesting((*outer.names, name), outer.calls_made)
        code = source + _RUN_MAIN.format(arguments=dumps(arguments).decode())
        # When another script calls it, its writes count as that script's, and are listed in that one's
        # report.
        if script:
            finished = await _run(session, code, script, nesting)
            return Result(
                finished.output, finished.failed, note=await session.files.offer_outputs(finished.files)
            )
        own_id = f"saved_{call_id}"
        session.events.add(ScriptStarted(own_id, source, time.time()))
        finished = await _run(session, code, own_id, nesting)
        report = script_report(session.state.scripts.get(own_id), finished.output, stopped=finished.failed)
        await session.results.keep(report.cited)
        offered = await session.files.offer_outputs(finished.files)
        session.events.add(ScriptEnded(own_id, finished.output, finished.failed, finished.lost, time.time()))
        return Result(finished.output, finished.failed, note=report.text).noting(offered)

    return run


async def _run(session: "ToolSession", code: str, script: str, nesting: Nesting) -> Finished:
    limit = session.bridge.config.limits.script_calls

    async def call(name: str, arguments: Json) -> Result:
        nesting.calls_made[0] += 1
        if nesting.calls_made[0] > limit:
            return Result.error(f"{name} did not run: saved scripts may make {limit:,} calls in all.")
        return await session.call(name, arguments, script=script, nesting=nesting)

    # It cannot wait for the client, so it has none of the client's tools.
    tools = {name for name, tool in session.catalog.tools.items() if not tool.adopted}
    job = Job(
        code,
        tools | {session.results.read_name, *resources.NAMES},
        session.context.scope.id,
        session.files.inputs,
        keeps_variables=False,
    )
    try:
        running = session.bridge.sandboxes.begin(job, None)
        with session.files.giving_to(script, running):
            finished = await running.run(call)
    except SandboxError as error:
        return Finished(str(error), failed=True)
    assert isinstance(finished, Finished)
    return finished
