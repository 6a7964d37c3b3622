"""`ptc-bridge tools`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from .common import agent_option, config_options, json_option, load, run

if TYPE_CHECKING:
    from ...catalog import Tool
    from ...jsonio import Json

_COLOURS = {"allow": "green", "ask": "yellow", "conditional": "cyan", "deny": "red"}


@click.command()
@config_options
@agent_option
@click.option("--group", "groups", multiple=True, help="As a signed user in this group. Repeatable.")
@click.option(
    "--accept",
    multiple=True,
    metavar="GLOB",
    help="Accept a server's new labels for these tools. Repeatable.",
)
@json_option
def tools(
    agent: str | None, groups: tuple[str, ...], accept: tuple[str, ...], as_json: bool, **flags: Any
) -> None:
    """List the tools, and what policy says of each.

    Tokens are an estimate of what a tool's definition costs once the model has found it.
    """
    config = load(flags, log_level="error")
    from ...commands.catalog_snapshot import take_snapshot
    from . import terminal
    from .terminal import note, print_json

    found = run(lambda: take_snapshot(config, agent, terminal, accept=accept, groups=groups))
    rows = [
        tool_fields(each.tool, found.shapes) | {"policy": each.effect, "reason": each.reason}
        for each in found.explanations
    ]
    if as_json:
        print_json(rows)
    elif rows:
        _show(rows)
    for warning in found.warnings:
        note(warning)


def tool_fields(tool: Tool, shapes: dict[str, str]) -> Json:
    return {
        "name": tool.name,
        "server": tool.server,
        "tool": tool.original_name,
        "description": tool.description,
        "read_only": tool.read_only,
        "tokens": tool.tokens,
        "shape": shapes.get(tool.name),
    }


def _show(rows: list[Json]) -> None:
    from rich.text import Text

    from .terminal import console, count, plain, table

    listing = table("Tool", "Policy", "Tokens", "Why", right=("Tokens",))
    listing.columns[0].no_wrap = True
    for row in rows:
        why = Text(plain(row["reason"]), "dim")
        if row["shape"]:
            why = Text.assemble(why, f"\nreturns {plain(row['shape'])}")
        listing.add_row(row["name"], Text(row["policy"], _COLOURS[row["policy"]]), f"{row['tokens']:,}", why)
    offered = [row for row in rows if row["policy"] != "deny"]
    out = console()
    out.print(listing)
    out.print(
        f"\n{count(len(rows), 'tool')} on {count(len({row['server'] for row in rows}), 'server')}. "
        f"The model can find {len(offered):,}, of about {sum(row['tokens'] for row in offered):,} tokens."
    )
