"""The bridge's bill divided by the classic one where it has least to save, as Markdown.

Each conversation makes one short recorded call, and gets a small result. RUNS is the folder of recorded runs.
"""

import random
from pathlib import Path

import aiohttp
import anyio
import click

from benchmarks.replay.rows import CACHES, PAST_THE_CACHE_SECONDS
from benchmarks.replay.runs import DEFAULT_SERVER, read_set
from benchmarks.replay.servers import recorded_servers
from bridge.jsonio import dumps
from bridge.logs import configure_logging
from bridge.replay.agent import converse
from bridge.replay.meter import MeteredApi
from bridge.replay.model import RecordedModel
from bridge.replay.runs import Run, Step
from bridge.report.prices import Cost, rates_for
from tests.support.proxy import proxy_for

MODEL = "claude-sonnet-5-5"
CONVERSATIONS, MAX_ARGUMENT_BYTES = 40, 200
SYSTEM = "Answer briefly, and check each fact with a tool before you give it. " * 70


def conversations(tools, recorded):
    names = {tool["name"] for tool in tools}
    calls = [call for run in recorded for step in run.steps for call in step.calls if call["name"] in names]
    calls = [call for call in calls if len(dumps(call["input"])) < MAX_ARGUMENT_BYTES]
    for number, call in enumerate(random.Random(1).choices(calls, k=CONVERSATIONS)):
        steps = [Step(calls=[call], results=["It is in order. " * 10]), Step("All is well with it. " * 10)]
        question = [{"type": "text", "text": f"Please see to case {number}."}]
        yield Run(str(number), SYSTEM, tools, question, steps)


async def play(api, url, runs, cache, *, served):
    async with aiohttp.ClientSession() as http:
        for run in runs:
            if cache == "cold":
                api.advance(PAST_THE_CACHE_SECONDS)
            api.model = RecordedModel(run, lambda name: (DEFAULT_SERVER, name) if served else None)
            await converse(http, url, MODEL, api.model, [] if served else run.tools)
            api.finish_run()


async def ratio(runs, cache):
    """Each conversation on the container engine is charged for a container, as if it had run a script."""
    logs, rates = [], rates_for(MODEL, {})
    with MeteredApi() as classic, MeteredApi() as api:
        await play(classic, classic.url, runs, cache, served=False)
        rules = [{"effect": "allow", "tools": ["*"]}]
        async with (
            recorded_servers(runs, api) as servers,
            proxy_for(api, servers=servers, rules=rules) as proxy,
        ):
            proxy.bridge.observers.append(lambda log, _: logs.append(log))
            await play(api, proxy.url, runs, cache, served=True)
    containers = sum(log.engine == "container" for log in logs)
    ours = Cost.of(api.bill.passes, rates, containers)
    return ours.dollars / Cost.of(classic.bill.passes, rates).dollars, containers


async def measure(folder):
    airline, github, notion = (read_set(folder, name) for name in ("airline", "github", "notion"))
    print("| Served tools | Cold | Warm | In the container |\n|---|--:|--:|--:|")
    for tools in (airline[0].tools[:3], airline[0].tools, [*github[0].tools, *notion[0].tools]):
        runs = list(conversations(tools, [*airline, *github, *notion]))
        ratios, containers = zip(*[await ratio(runs, cache) for cache in CACHES], strict=True)
        counts = " / ".join(dict.fromkeys(map(str, containers)))
        print(f"| {len(tools)} | {ratios[0]:.2f} | {ratios[1]:.2f} | {counts} |")


@click.command(help=__doc__)
@click.argument(
    "runs", type=click.Path(exists=True, file_okay=False, path_type=Path), default="../shared/data/runs"
)
def main(runs):
    configure_logging(level="error")
    anyio.run(measure, runs)


if __name__ == "__main__":
    main()
