"""Runs one script by hand, with no model, for `ptc-bridge exec`."""

from dataclasses import replace

import anyio

from ..config import Config
from ..core.log import EventLog
from ..core.state import TurnState
from ..gate import CallContext
from ..gate.approvals import Ask
from ..report.turn_log import new_turn_id
from ..runtime import Bridge, open_bridge
from ..sandbox import Finished
from ..scope import Scope
from ..tools.scripts import job_for, new_script_id, report_on, run_to_end
from ..tools.session import ToolSession
from . import Reporter

# A sandbox that is built already starts well within this.
_BUILDING_AFTER_SECONDS = 3


async def execute(
    config: Config, scope: Scope, code: str, ask: Ask | None, reporter: Reporter
) -> tuple[Finished, str]:
    """Returns how the script ended, and the report on its calls that a model would get."""
    script = new_script_id()
    async with open_bridge(config, is_personal=True) as bridge:
        await _get_ready(bridge, reporter)
        # No turn log is kept: a script run by hand says nothing of what a model would have spent.
        context = CallContext(scope, new_turn_id(), ask=ask)
        session = ToolSession(bridge, context, await bridge.gate.catalog(scope), EventLog(TurnState()))
        # As under `python`, the last expression is not printed, and variables are not stored.
        job = replace(job_for(session, code, "`ptc-bridge search`"), owner="", echo=False)
        finished = await run_to_end(session, "", script, job)
        report = await report_on(session, script, finished.output, stopped=finished.failed)
        # A tool that policy hides looks like a misspelt name.
        if finished.failed and "NameError" in finished.output:
            for warning in await bridge.gate.warnings():
                reporter.note(warning)
    return finished, report


async def _get_ready(bridge: Bridge, reporter: Reporter) -> None:
    async def explain_wait() -> None:
        await anyio.sleep(_BUILDING_AFTER_SECONDS)
        reporter.note("The sandbox is built once, which can take a minute.")

    with reporter.working("Preparing the sandbox"):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(explain_wait)
            await bridge.sandboxes.prepare()
            tasks.cancel_scope.cancel()
    with reporter.working("Connecting to the servers"):
        await bridge.ready()
