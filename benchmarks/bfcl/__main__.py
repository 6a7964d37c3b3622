"""Accuracy and the bill on BFCL's multi-turn tasks, with and without the bridge, as Markdown.

With BRIDGE_LIVE_API_KEY a real model does the tasks, which costs money. Without it, a scripted model
makes the reference calls: every side must then be right on every task, and wrong once calls are left out.
"""

import os
import sys

import anyio
import click

from benchmarks.bfcl.attempt import SIDES, Api, attempt
from benchmarks.bfcl.reference import reference_model
from benchmarks.bfcl.tasks import load
from bridge.config import Upstream
from bridge.logs import configure_logging
from bridge.report.prices import Cost, rates_for
from bridge.report.summary import money
from bridge.testing import StandIn
from tests.support.proxy import KEY

CATEGORIES = ["base", "long_context", "miss_param"]


async def measure(tasks, api, engine, budget):
    """A task's sides run together, so that a budget cuts them all alike."""
    attempts = []

    async def add(task, side):
        attempts.append(await attempt(task, side, api, engine))

    for done, task in enumerate(tasks):
        if (spent := sum(each.cost.dollars for each in attempts)) >= budget:
            print(f"The budget was spent after {done} of {len(tasks)} tasks.\n")
            break
        print(f"{task.id} ({done + 1} of {len(tasks)}, {money(spent)} so far)", file=sys.stderr)
        async with anyio.create_task_group() as group:
            for side in SIDES:
                group.start_soon(add, task, side)
        if not any(each.cost.passes for each in attempts):
            raise click.ClickException(f"The API answered no request: {attempts[0].mistake}")
    return attempts


async def check_wiring(tasks, model, engine):
    """The attempts with the reference calls, and all that is wrong with the wiring."""
    faults = []

    async def scripted(task, side, **changes):
        with StandIn(reference_model(task, **changes)) as api:
            made = await attempt(task, side, Api(api.url, KEY, model), engine)
        if made.cost.input_tokens != api.input_tokens:
            faults.append(f"{task.id}, {side}: counted {made.cost.input_tokens} of {api.input_tokens} tokens")
        return made

    attempts = [await scripted(task, side) for task in tasks for side in SIDES]
    faults += [f"{each.task}, {each.side}: the reference calls failed" for each in attempts if each.mistake]
    for side in SIDES:
        if not (await scripted(tasks[0], side, forgetful=True)).mistake:
            faults.append(f"{tasks[0].id}, {side}: passed with calls left out")
    return attempts, faults


def show(attempts):
    print("| Side | Right | Accuracy | Passes | Input tokens | Output tokens | Dollars |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for side in SIDES:
        own = [each for each in attempts if each.side == side]
        right, cost = sum(not each.mistake for each in own), sum((each.cost for each in own), Cost())
        print(
            f"| {side} | {right} of {len(own)} | {right / len(own):.0%} | {cost.passes:,} "
            f"| {cost.input_tokens:,} | {cost.output_tokens:,} | {money(cost.dollars)} |"
        )
    print()
    for each in attempts:
        if each.mistake:
            print(f"- {each.task}, {each.side}: {each.mistake[:200]}")


@click.command(help=__doc__)
@click.option("--category", type=click.Choice(CATEGORIES), default="base", show_default=True)
@click.option("--tasks", "count", type=click.IntRange(1), default=20, show_default=True, help="Of 200.")
@click.option("--model", default="claude-haiku-5-5", show_default=True)
@click.option("--engine", type=click.Choice(["auto", "container", "local", "direct"]), default="auto")
@click.option("--upstream", metavar="URL", default=Upstream().url, show_default=True, help="With a key.")
@click.option(
    "--budget",
    type=click.FloatRange(0, min_open=True),
    default=10,
    show_default=True,
    help="No task is begun once these dollars are spent.",
)
def main(category, count, model, engine, upstream, budget):
    configure_logging(level="error")
    if not rates_for(model, {}):
        raise click.BadParameter(f"no price is known for {model}.", param_hint="--model")
    tasks = load(category, count)
    if key := os.environ.get("BRIDGE_LIVE_API_KEY", "").strip():
        attempts = anyio.run(measure, tasks, Api(upstream, key, model), engine, budget)
        print(f"{model} on BFCL's multi_turn_{category}, with prompt caching, at list prices.\n")
        show(attempts)
        return
    attempts, faults = anyio.run(check_wiring, tasks, model, engine)
    print("BRIDGE_LIVE_API_KEY is not set, so the stand-in made the reference calls. This checks the wiring,")
    print("and says nothing of a model's answers.\n")
    show(attempts)
    if faults:
        raise click.ClickException("The wiring is broken:\n" + "\n".join(faults))


if __name__ == "__main__":
    main()
