"""The classic bill divided by the bridge's on recorded runs, as Markdown.

RUNS is a folder with a `.jsonl.gz` file for each set. Each option but `--format` can be given several times.
"""

import sys
from pathlib import Path
from statistics import geometric_mean

import anyio
import click

from benchmarks.replay.rows import CACHES, CLASSIC, ROWS, parts_of, replay, total_of
from benchmarks.replay.runs import SETS, read_set
from bridge.logs import configure_logging


async def measure(folder, sets, rows, caches, wire):
    bills = {}
    for name in sets:
        runs = read_set(folder, name)
        for row in (CLASSIC, *rows):
            for cache in caches:
                bill = bills[name, row, cache] = await replay(runs, row, cache, wire)
                parts = ", ".join(f"{part} {cost:,.0f}" for part, cost in parts_of(bill).items() if cost)
                print(f"{name}, {row}, {cache}: {total_of(bill):,.0f} ({parts})", file=sys.stderr)
    return bills


def markdown(bills, sets, row, caches):
    def ratio(name, cache):
        return total_of(bills[name, CLASSIC, cache]) / total_of(bills[name, row, cache])

    lines = [[ROWS[row], *map(str.title, caches), "Classic passes", "Passes", "Searches", "Looks"]]
    lines.append(["---", *["--:"] * (len(lines[0]) - 1)])
    for name in sets:
        ours = [bills[name, row, cache] for cache in caches]
        counts = (
            " / ".join(dict.fromkeys(map(str, column)))
            for column in zip(*((len(bill.passes), bill.searches, bill.looks) for bill in ours), strict=True)
        )
        classic_passes = str(len(bills[name, CLASSIC, caches[0]].passes))
        lines.append([name, *(f"{ratio(name, cache):.2f}" for cache in caches), classic_passes, *counts])
    means = (geometric_mean(ratio(name, cache) for name in sets) for cache in caches)
    lines.append(["**Geometric mean**", *(f"**{mean:.2f}**" for mean in means), *[""] * 4])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


@click.command(help=__doc__)
@click.argument(
    "runs", type=click.Path(exists=True, file_okay=False, path_type=Path), default="../shared/data/runs"
)
@click.option("--set", "sets", multiple=True, type=click.Choice(SETS), default=SETS)
@click.option("--row", "rows", multiple=True, type=click.Choice(list(ROWS)), default=list(ROWS))
@click.option("--cache", "caches", multiple=True, type=click.Choice(CACHES), default=CACHES)
@click.option("--format", "wire", type=click.Choice(["messages", "chat"]), default="messages")
def main(runs, sets, rows, caches, wire):
    configure_logging(level="error")
    bills = anyio.run(measure, runs, sets, rows, caches, wire)
    print("\n\n".join(markdown(bills, sets, row, caches) for row in rows))


if __name__ == "__main__":
    main()
