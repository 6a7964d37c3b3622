"""`ptc-bridge exec`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from .common import agent_option, config_options, load, run
from .files import folder_type, save

if TYPE_CHECKING:
    from ...gate.approvals import ApprovalRequest, Ask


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

    from ...commands.catalog_snapshot import scope_of
    from ...commands.exec_script import execute
    from . import terminal
    from .terminal import note, plain

    try:
        code = decode_source(file.read())
    except (SyntaxError, UnicodeError) as error:
        raise click.ClickException(f"The script is not UTF-8 text: {error}") from None
    config = load(flags, log_level="warning")
    scope, ask = scope_of(config, agent, terminal), _asker() if terminal.is_interactive() else None
    finished, report = run(lambda: execute(config, scope, code, ask, terminal))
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


def _asker() -> Ask:
    """Asks for approvals on the terminal, one at a time."""
    import anyio

    from ...jsonio import dumps
    from .terminal import forget_typing, plain

    one_question = anyio.Lock()

    async def ask(call: ApprovalRequest) -> bool:
        async with one_question:
            forget_typing()
            question = f"{dumps(call.arguments).decode()}\nRun {call.tool}? [y/N] "
            click.echo(plain(question, "\n"), nl=False, err=True)
            await anyio.wait_readable(sys.stdin)
            return sys.stdin.readline().strip().lower() in ("y", "yes")

    return ask
