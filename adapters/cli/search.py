"""`ptc-bridge search`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import click

from .common import agent_option, config_options, json_option, load, run
from .tools import tool_fields

if TYPE_CHECKING:
    from ...catalog import Tool
    from ...commands.catalog_snapshot import CatalogSnapshot


@click.command()
@click.argument("words", metavar="QUERY", nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(min=1), default=5, show_default=True, help="Tools at most.")
@config_options
@agent_option
@json_option
def search(words: tuple[str, ...], limit: int, agent: str | None, as_json: bool, **flags: Any) -> None:
    """Find tools as the model does, and print the stubs that it would see.

    The stubs say all that a script for `ptc-bridge exec` needs. With - as the QUERY, each line of
    standard input is a query, and with --json each gets one line in answer.
    """
    config = load(flags, log_level="error")
    from ...commands.catalog_snapshot import take_snapshot
    from ...gate.policy import NOT_READ_ONLY
    from . import terminal
    from .terminal import note, plain, print_json, working

    found = run(lambda: take_snapshot(config, agent, terminal, semantic=True))
    with working(f"Indexing {len(found.whole.tools):,} tools"):
        found.whole.finish_index()
    untold = {each.tool.name for each in found.explanations if each.reason == NOT_READ_ONLY.reason}
    # Read as bytes, so that only a line feed ends a query.
    lines = (line.decode(errors="replace") for line in sys.stdin.buffer)
    for query in lines if words == ("-",) else [" ".join(words)]:
        hits = found.visible.search(query.strip(), limit)
        if words == ("-",) and not as_json:
            click.echo(f"\n## {plain(query.strip())}\n")
        if as_json:
            print_json([tool_fields(tool, found.shapes) for tool in hits])
        elif hits:
            _show(hits, found)
        else:
            note("No tool matches.")
        if untold and (hidden := [t.name for t in found.whole.search(query, limit) if t.name in untold]):
            untold.difference_update(hidden)
            note(
                f"Matching, but hidden for not being marked read-only: {', '.join(hidden)}. "
                f"Let tools in with --allow GLOB, such as --allow {hidden[0]}"
            )


def _show(hits: list[Tool], found: CatalogSnapshot) -> None:
    from rich.text import Text

    from ...catalog import stub
    from .terminal import console, plain

    parts = [
        "\n".join(f"# {line}" for line in f"About the {server} tools: {advice}".splitlines())
        for server in dict.fromkeys(tool.server for tool in hits)
        if (advice := found.visible.instructions(server))
    ]
    parts += [stub(tool, found.shapes.get(tool.name)) for tool in hits]
    text = Text(plain("\n\n".join(parts), "\n\t"))
    text.highlight_regex(r"(?m)^# .*", "dim")
    text.highlight_regex(r"(?m)(?<=^async def )\w+", "bold cyan")
    console().print(text, soft_wrap=True)
