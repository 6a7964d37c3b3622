"""`ptc-bridge exec`."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from .common import agent_option, config_options, load, run
from .files import folder_type, save

if TYPE_CHECKING:
    from ...config import Config
    from ...gate import ApprovalRequest
    from ...runtime import Bridge
    from ...sandbox import Finished

# A sandbox that is built already starts well within this.
_BUILDING_AFTER_SECONDS = 3


@click.command("exec")
@click.argument("file", type=click.File("rb"))
@click.option("--outputs", type=folder_type, help="The folder in which to save what it writes to /outputs.")
@config_options
@agent_option
def exec_script(file: BinaryIO, outputs: Path | None, agent: str | None, **flags: Any) -> None:
    """Run a Python script against your tools, in the sandbox.

    FILE is the script, or - for standard input. It calls tools as a model's script does, under the same
    rules. The exit status is 1 if it fails.

    \b
    Example:
      echo 'print(await hr__get_budget({}))' | ptc-bridge exec --config mcp.json -
    """
    from importlib.util import decode_source

    from .terminal import note, plain

    try:
        code = decode_source(file.read())
    except (SyntaxError, UnicodeError) as error:
        raise click.ClickException(f"The script is not UTF-8 text: {error}") from None
    config = load(flags, log_level="warning")
    finished, report = run(lambda: _execute(config, agent, code))
    output = plain(finished.output, "\n\t") if sys.stdout.isatty() else finished.output
    click.echo(output.encode(), nl=False)
    for name, data in finished.files.items():
        note(
            f"Saved {save(outputs, name, data)}"
            if outputs
            else f"/outputs/{name} is not kept without --outputs."
        )
    if report:
        note(report)
    if finished.failed:
        sys.exit(1)


async def _execute(config: Config, agent: str | None, code: str) -> tuple[Finished, str]:
    import anyio

    from ...core.log import EventLog
    from ...core.state import TurnState
    from ...gate import CallContext
    from ...report.turn_log import new_turn_id
    from ...runtime import open_bridge
    from ...tools.scripts import job_for, new_script_id, report_on, run_to_end
    from ...tools.session import ToolSession
    from .catalog_snapshot import scope_of
    from .terminal import is_interactive, note

    scope, script, one_question = scope_of(config, agent), new_script_id(), anyio.Lock()

    async def ask(call: ApprovalRequest) -> bool:
        async with one_question:
            return await _confirm(call)

    async with open_bridge(config) as bridge:
        await _get_ready(bridge)
        # It has no log: a script run by hand says nothing of what a model would have spent.
        context = CallContext(scope, new_turn_id(), ask=ask if is_interactive() else None)
        session = ToolSession(bridge, context, await bridge.gate.catalog(scope), EventLog(TurnState()))
        # As under `python`, the last expression is not printed, and variables are not stored.
        job = replace(job_for(session, code, "`ptc-bridge search`"), owner="", echo=False)
        finished = await run_to_end(session, "", script, job)
        report = await report_on(session, script, finished.output, stopped=finished.failed)
        # A tool that policy hides looks like a misspelt name.
        if finished.failed and "NameError" in finished.output:
            for warning in await bridge.gate.warnings():
                note(warning)
    return finished, report


async def _get_ready(bridge: Bridge) -> None:
    import anyio

    from .terminal import note, working

    async def explain_wait() -> None:
        await anyio.sleep(_BUILDING_AFTER_SECONDS)
        note("The sandbox is built once, which can take a minute.")

    with working("Preparing the sandbox"):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(explain_wait)
            await bridge.sandboxes.prepare()
            tasks.cancel_scope.cancel()
    with working("Connecting to the servers"):
        await bridge.ready()


async def _confirm(call: ApprovalRequest) -> bool:
    import anyio

    from ...jsonio import dumps
    from .terminal import forget_typing, plain

    forget_typing()
    click.echo(plain(f"{dumps(call.arguments).decode()}\nRun {call.tool}? [y/N] ", "\n"), nl=False, err=True)
    await anyio.wait_readable(sys.stdin)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
