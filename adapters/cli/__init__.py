"""The `ptc-bridge` command.

These modules parse flags, call `bridge.commands` or another adapter, and print. Each imports the engine
inside its command, so that `--help` and completion are quick.
"""

import io
import sys
from typing import Any

import click

from ...errors import BridgeError, CannotRunError, UsageError
from .approve import approve
from .completion import completion
from .demo import demo
from .doctor import doctor
from .erase import erase
from .estimate import estimate
from .exec import exec_script
from .files import files
from .init import init
from .login import login
from .mcp import mcp
from .probe import probe
from .rekey import rekey
from .report import report
from .run import run
from .scripts import scripts
from .search import search
from .serve import serve
from .tools import tools
from .watch import watch


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        """Show a `BridgeError` as a message, without a traceback."""
        try:
            return super().invoke(context)
        except BridgeError as error:
            shown = (click.UsageError if isinstance(error, UsageError) else click.ClickException)(str(error))
            if isinstance(error, CannotRunError):
                shown.show()
                context.exit(error.status)
            raise shown from None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="ptc-bridge", prog_name="ptc-bridge")
def main() -> None:
    """Lower an agent's bill: tools on demand, shorter results, and calls from code.

    Start with `ptc-bridge demo`, which needs no key and no config.
    """
    # Tools' text may be in a script that the terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


main.add_command(init)
main.add_command(serve)
main.add_command(mcp)
main.add_command(exec_script)
main.add_command(run)
main.add_command(tools)
main.add_command(search)
main.add_command(scripts)
main.add_command(demo)
main.add_command(probe)
main.add_command(approve)
main.add_command(watch)
main.add_command(files)
main.add_command(login)
main.add_command(erase)
main.add_command(rekey)
main.add_command(completion)
main.add_command(doctor)
main.add_command(estimate)
main.add_command(report)
