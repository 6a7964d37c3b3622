"""A forecast on one screen."""

from collections.abc import Sequence

from rich.text import Text

from ...formats.request import MANY_TOOLS_BYTES
from ...report.forecast import PRINTED_TOKENS, Job
from .estimating import Estimate
from .report_view import balance, prose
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
        tokens = (f"{cost.input_tokens:,}" for cost in (job.cold.classic, job.cold.bridge))
        jobs.add_row(job.name, *tokens, *(balance(pair.bridge, pair.classic) for pair in pairs))
    console().print(jobs, Text())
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


def _losses(jobs: Sequence[Job]) -> int:
    return sum(job.cold.loses + (job.warm.loses and job.warm.classic.dollars is not None) for job in jobs)
