"""A forecast or a replay, on one screen."""

from collections.abc import Sequence

from rich.text import Text

from ...commands.estimate import Estimate
from ...formats.request import MANY_TOOLS_BYTES
from ...report.forecast import PRINTED_TOKENS, Job
from ...report.summary import difference, money
from ..simulation.replay import Replay
from .report_view import balance, prose, side_by_side
from .terminal import console, count, plain, table

_VERDICTS = {
    "pays": ("The bridge pays on every job here.", "bold green"),
    "depends": ("The bridge pays on some jobs, and costs more on others.", "bold yellow"),
    "costs": ("The bridge costs more on every job here.", "bold red"),
}


def show(result: Estimate) -> None:
    if result.verdict == "untouched":
        prose(
            "The bridge would change nothing, so it would neither save nor cost. No server gives it a "
            f"tool, and it adopts an agent's own tools only above {MANY_TOOLS_BYTES // 4:,} tokens, where "
            "the agent does not defer them itself."
        )
        return
    prose(*_VERDICTS[result.verdict])
    prose(
        f"A classic loop sends {count(result.tools, 'tool')}, about {result.definition_tokens:,} tokens, "
        f"on every pass. The bridge's {result.engine} engine starts with about {result.offered_tokens:,}.\n"
    )
    is_priced = result.jobs[0].cold.classic.dollars is not None
    figures = (
        "Classic\ntokens",
        "Bridge\ntokens",
        *(("Cold cache", "Warm cache") if is_priced else ("Change",)),
    )
    jobs = table("Job", *figures, right=figures)
    for job in result.jobs:
        pairs = (job.cold, job.warm) if is_priced else (job.cold,)
        classic = "too long" if job.cold.overflows else f"{job.cold.classic.input_tokens:,}"
        tokens = (classic, f"{job.cold.bridge.input_tokens:,}")
        jobs.add_row(job.name, *tokens, *(balance(pair.bridge, pair.classic) for pair in pairs))
    console().print(jobs, Text())
    if any(job.cold.overflows for job in result.jobs):
        prose("No saving is counted where a classic loop is too long for the context window.\n")
    ours, local = _losses(result.jobs), _losses(result.local_jobs)
    if result.local_jobs and local < ours:
        prose(f"With --engine local it loses in {local or 'none'} of these cases, not {ours}.\n", "bold")
    model = plain(result.model)
    prices = f"the prices of {model}" if is_priced else f"tokens only, as [prices] has none for {model}"
    prose(
        f"Assumed: {prices}; prompt caching on both sides (warm: tools and prompt are cached at the start); "
        f"{result.shared_tokens:,} tokens of your own prompt; four bytes to a token; a search pass for new "
        f"tools; scripts that work the first time and print up to {PRINTED_TOKENS} tokens; containers at "
        "list price. `ptc-bridge report` shows what real turns cost.",
        "dim",
    )


def show_replay(result: Replay) -> None:
    ours, theirs = result.bridge.dollars, result.classic.dollars
    subject = f"With only the base URL changed, {count(result.conversations, 'conversation')} would have"
    if ours is None or theirs is None:
        ours, theirs = result.bridge.input_tokens, result.classic.input_tokens
        outcome = f"taken {ours:,} input tokens, {difference(ours, theirs, 'fewer')}"
    else:
        outcome = f"cost {money(ours)}, {difference(ours, theirs)}"
    prose(f"{subject} {outcome} with no bridge.\n", "bold red" if ours > theirs else "bold green")
    console().print(side_by_side({"Bridge": result.bridge, "No bridge": result.classic}), Text())
    # No saving is taken off the log's bill, as a log does not say whether a bridge has already lowered it.
    if result.billed and result.billed.dollars is not None:
        prose(
            f"By the log's own counts it cost {money(result.billed.dollars)}. Unlike the replay, they "
            "include thinking, pauses that let the cache expire, and the savings of any bridge that it ran "
            "through.\n"
        )
    models = plain(", ".join(result.models))
    is_priced = result.bridge.dollars is not None
    prices = f"the prices of {models}" if is_priced else f"tokens only, as [prices] has none for {models}"
    prose(
        f"Assumed: {prices}; prompt caching; three bytes to a "
        "token; text only; a model that makes the same calls and combines none in a script. The bridge's "
        f"passes include {result.searches} to search for a tool and {result.looks} to look into a result.\n",
        "dim",
    )


def _losses(jobs: Sequence[Job]) -> int:
    return sum(job.cold.loses + (job.warm.loses and job.warm.classic.dollars is not None) for job in jobs)
