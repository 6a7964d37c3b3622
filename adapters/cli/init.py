"""`ptc-bridge init`."""

from pathlib import Path
from typing import Any

import click


@click.command()
@click.option(
    "--from",
    "sources",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Read this client's file, in place of those that are installed. Repeatable.",
)
@click.option("--server", "servers", multiple=True, metavar="GLOB", help="Take only these. Repeatable.")
@click.option("--allow", multiple=True, metavar="GLOB", help="Tools that may run. Repeatable.")
@click.option("--ask", multiple=True, metavar="GLOB", help="Tools that need your approval. Repeatable.")
@click.option("--start/--no-start", default=None, help="Start the servers, to list their tools and estimate.")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="[default: bridge.toml in your config folder]",
)
@click.option("--force", is_flag=True, help="Replace the file if it is there. The old one is kept as a copy.")
@click.option("--yes", "-y", is_flag=True, help="Ask nothing. Servers are started only with --start.")
def init(**options: Any) -> None:
    """Write a bridge.toml from the MCP servers of your installed clients.

    It asks which servers to take, whether it may start them to list their tools, and which tools
    may run. It never changes a client's file, and copies no secret out of one.

    \b
      ptc-bridge init
      ptc-bridge init --yes --start --server github --ask 'github__create_*'
    """
    from .init_dialog import Options, set_up

    set_up(Options(**options))
