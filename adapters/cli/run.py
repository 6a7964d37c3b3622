"""`ptc-bridge run`."""

from typing import Any

import click

from . import common


@click.command(context_settings={"allow_interspersed_args": False})
@common.config_options
@common.proxy_options
@click.option("--agent", metavar="NAME", help="Whose token COMMAND gets, if the config has several agents.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...], agent: str | None, **flags: Any) -> None:
    """Run COMMAND with ANTHROPIC_BASE_URL and OPENAI_BASE_URL pointed at a bridge of its own.

    A base URL that is already set becomes the upstream. The exit status is that of COMMAND.

    \b
      ptc-bridge run --config mcp.json -- python agent.py
      ptc-bridge run -- claude
      ptc-bridge run --config mcp.json -- codex
    """
    from ..launcher.launch import launch, open_log
    from .terminal import is_interactive

    with open_log() as log:
        config = common.load({**flags, "host": "127.0.0.1", "port": 0}, log_to=log)
        status = common.run(
            lambda: launch(command, config, agent, log, _say, is_interactive=is_interactive())
        )
    raise SystemExit(status)


def _say(text: str) -> None:
    # The text may quote a server, so control characters are left out.
    click.echo(f"ptc-bridge: {''.join(c if c.isprintable() else ' ' for c in text)}", err=True)
