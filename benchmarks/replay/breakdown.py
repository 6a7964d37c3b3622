"""What each set's bill pays for, with a warm cache, as Markdown. RUNS is the folder of recorded runs."""

from collections import Counter
from pathlib import Path
from statistics import geometric_mean

import anyio
import click

from benchmarks.replay.rows import CLASSIC, OUTPUT, READ, ROWS, WRITE, parts_of, replay, total_of
from benchmarks.replay.runs import SETS, read_set
from bridge.logs import configure_logging
from bridge.replay.meter import MeteredApi, MeteredPrompt

SUBJECTS = SYSTEM, REPLIES, DEFINITIONS, RESULTS, EXTRA = (
    "System prompt",
    "Messages and output",
    "Definitions",
    "Results",
    "Searches and looks",
)


class LabelledPrompt(MeteredPrompt):
    def __init__(self, body, switches):
        # Each stretch of the prompt: what it is, and the tokens at its start and its end.
        self.stretches = []
        super().__init__(body, switches)

    def _load(self, tool):
        start = self.tokens
        super()._load(tool)
        self._label(DEFINITIONS, start)

    def _render(self, block, call):
        start, is_search = self.tokens, (call or block).get("name") == "search_tools"
        super()._render(block, call)
        self._label(DEFINITIONS if is_search else RESULTS if call else REPLIES, start)

    def _label(self, subject, start):
        """What is labelled already, such as the definitions in a search's result, is not counted twice."""
        start = max(start, self.stretches[-1][2]) if self.stretches else start
        self.stretches.append((subject, start, self.tokens))


class ProfilingApi(MeteredApi):
    prompt_type = LabelledPrompt

    def __init__(self):
        super().__init__()
        self.costs = Counter()
        self._answers = []

    def _sample(self, prompt):
        searches = self.model.searches
        chosen, usage = super()._sample(prompt)
        # A search's own pass reads the prompt once more. What it writes would have been written anyway.
        is_search = self.model.searches > searches
        cached = usage.read + usage.written_5m + usage.written_1h

        def cost_until(tokens):
            read, written = min(tokens, usage.read), min(tokens, cached)
            return (read - tokens * is_search) * READ + (written - read) * WRITE + tokens - written

        self.costs[SYSTEM] += cost_until(prompt.tokens)
        for subject, start, end in prompt.stretches:
            cost = cost_until(end) - cost_until(start)
            self.costs.update({subject: cost, SYSTEM: -cost})
        if not is_search:
            self._answers.append(usage)
        return chosen, usage

    def profile(self):
        costs = self.costs.copy()
        costs[REPLIES] += sum(usage.output for usage in self._answers) * OUTPUT
        costs[EXTRA] = total_of(self.bill) - costs.total()
        return costs


async def measure(folder, row):
    print(f"| {ROWS[row]} | Output | Writes | Reads | {' | '.join(SUBJECTS)} | Ceiling |\n|---|{'--:|' * 9}")
    ceilings = []
    for name in SETS:
        classic, ours, runs = ProfilingApi(), ProfilingApi(), read_set(folder, name)
        before = total_of(await replay(runs, CLASSIC, "warm", api=classic))
        parts = parts_of(await replay(runs, row, "warm", api=ours))
        ceilings.append(before / sum(map(classic.profile().get, (SYSTEM, REPLIES))))
        costs = [*map(parts.get, ("output", "writes", "reads")), *map(ours.profile().get, SUBJECTS)]
        shares = " | ".join(f"{abs(cost) / total_of(ours.bill):.0%}" for cost in costs)
        print(f"| {name} | {shares} | {ceilings[-1]:.2f} |")
    print(f"| **Geometric mean** |{' |' * 8} **{geometric_mean(ceilings):.2f}** |")


@click.command(help=__doc__)
@click.argument(
    "runs", type=click.Path(exists=True, file_okay=False, path_type=Path), default="../shared/data/runs"
)
@click.option("--row", type=click.Choice(list(ROWS)), default="local")
def main(runs, row):
    configure_logging(level="error")
    anyio.run(measure, runs, row)


if __name__ == "__main__":
    main()
