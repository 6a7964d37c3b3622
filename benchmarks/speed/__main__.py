"""python -m benchmarks.speed [ROW]... [--svg FILE]
python -m benchmarks.speed wide [--axis NAME]... [--setup NAME]...
"""

import gc
import os
import platform
import sys
from pathlib import Path

import anyio
import click

from bridge.sandbox import build

from . import catalogs, peers, report
from .lab import open_lab
from .processes import Failed
from .rows import ROWS
from .wide import AXES, SETUPS, go_wide

semantic_option = click.option("--semantic", is_flag=True, help="Search with the `semantic` extra's model.")


def run(measure, semantic):
    """`measure` takes the lab. What it returns is returned."""

    async def main():
        async with open_lab(semantic=semantic) as lab:
            return await measure(lab)

    build()
    # The collector would otherwise walk the SDKs' objects in the middle of a measurement.
    gc.freeze()
    print(
        f"Python {platform.python_version()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}. "
        f"Upstream is the stand-in. Search is by {'keyword and meaning' if semantic else 'keyword'}. "
        f"{catalogs.origin()}\n",
        flush=True,
    )
    try:
        return anyio.run(main)
    except* Failed as group:
        while isinstance(group, ExceptionGroup):
            group = group.exceptions[0]
        raise click.ClickException(str(group)) from None


@click.command(epilog="`python -m benchmarks.speed wide` varies sizes, stores, engines and front doors.")
@click.argument("rows", nargs=-1, type=click.Choice(list(ROWS)))
@click.option("--svg", type=click.Path(dir_okay=False, path_type=Path), help="Write the chart here.")
@semantic_option
def beside_peers(rows, svg, semantic):
    """Measure the bridge beside its peers. A wrong answer is an error, and a missed goal is not."""
    if svg and not svg.parent.is_dir():
        raise click.BadParameter(f"There is no folder {svg.parent}.", param_hint="--svg")

    async def measure(lab):
        lines = []
        for name in rows or ROWS:
            click.echo(f"Measuring {name}", err=True)
            lines += await ROWS[name](lab)
        return lines

    lines = run(measure, semantic)
    print(f"{report.table(lines)}\n\nPeers: {', '.join(peers.PINS.values())}.\n")
    report.print_chart(lines)
    if svg:
        svg.write_text(report.svg(lines))


@click.command()
@click.option("--axis", "axes", multiple=True, type=click.Choice(AXES), help="[default: all]")
@click.option("--setup", "setups", multiple=True, type=click.Choice(SETUPS), help="[default: all]")
@semantic_option
def wide(axes, setups, semantic):
    """Measure how time, memory and stalls grow with the size of the job."""
    run(lambda lab: go_wide(lab, axes or AXES, setups or SETUPS), semantic)


if sys.argv[1:2] == ["wide"]:
    wide(sys.argv[2:], "python -m benchmarks.speed wide")
else:
    beside_peers()
