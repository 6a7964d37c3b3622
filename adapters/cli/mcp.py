"""`ptc-bridge mcp`."""

import os
import sys
from typing import Any

import click

from .common import agent_option, config_options, load, run


@click.command()
@config_options
@agent_option
def mcp(agent: str | None, **flags: Any) -> None:
    """Serve all your tools as one MCP server, on stdio.

    It is for an MCP client to start, such as Claude Desktop, Cursor, VS Code or Claude Code. The client
    gets search_tools, run_python and read_result. No API key is needed.
    """
    from ...commands.catalog_snapshot import scope_of
    from ...scope import Scope
    from ..mcp.stdio import serve_stdio
    from . import terminal

    # A client's file often lists the bridge beside the servers that the bridge is to start.
    config = None if os.environ.get("PTC_BRIDGE_PARENT") else load(flags)
    scope = scope_of(config, agent, terminal) if config else Scope()
    if sys.stdin.isatty():
        terminal.note("Waiting for an MCP client on standard input. Ctrl-C ends this.")
    run(lambda: serve_stdio(config, scope))
