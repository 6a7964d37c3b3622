"""What some typical jobs would cost with a given set of tools, before any request is made."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from .baseline import TOOL_USE_TOKENS, cached_passes
from .prices import MONEY_DIGITS, SMALL_WINDOW, Cost, Rates

QUESTION_TOKENS, ANSWER_TOKENS, CALL_TOKENS, SCRIPT_TOKENS, PRINTED_TOKENS = 30, 100, 30, 120, 300
TOOLS_PER_SEARCH = 5


class ForecastStep(NamedTuple):
    """One message of the user's. Its calls are independent, so the classic way makes them in one pass."""

    calls: int = 0
    result_tokens: int = 0
    needs_new_tools: bool = True


_LOOKUP = ForecastStep(1, 200)
_FOLLOW_UP = _LOOKUP._replace(needs_new_tools=False)
JOBS = {
    "No tool needed": [ForecastStep()],
    "One small lookup": [_LOOKUP],
    "Ten turns, small results": [_LOOKUP, _FOLLOW_UP, _FOLLOW_UP, ForecastStep(), ForecastStep()] * 2,
    "20 results of 8 KB": [ForecastStep(20, 2000)],
    "One result of 200 KB": [ForecastStep(1, 50_000)],
}


class Sizes(NamedTuple):
    """In tokens."""

    # What both sides send: the system prompt, the history and the tools that the client keeps.
    shared: int
    # `catalog` is all the original definitions, and `offered` is what the bridge sends in their place.
    catalog: int
    offered: int
    # What one search loads, or 0 if the tools are offered whole.
    found: int


class Pair(msgspec.Struct):
    classic: Cost
    bridge: Cost
    # The classic way would not fit the context window. It earns no saving, so `classic` repeats `bridge`.
    overflows: bool = False

    @property
    def loses(self) -> bool:
        return round(_weight(self.bridge) - _weight(self.classic), MONEY_DIGITS) > 0


class Job(msgspec.Struct):
    name: str
    # `cold` starts with an empty prompt cache. `warm` starts with the tools and the system prompt cached.
    cold: Pair
    warm: Pair


def forecast(sizes: Sizes, engine: str, rates: Rates | None) -> list[Job]:
    def pair(asks: Sequence[ForecastStep], *, warm: bool) -> Pair:
        containers = int(engine == "container" and any(ask.calls for ask in asks))
        classic = [step for ask in asks for step in _steps(ask, 0, by_script=False)]
        ours = [step for ask in asks for step in _steps(ask, sizes.found, by_script=engine != "direct")]
        bridge = _cost(sizes.shared + sizes.offered, ours, rates, containers, warm=warm)
        longest = sizes.shared + sizes.catalog + TOOL_USE_TOKENS + sum(map(sum, classic))
        if longest > (rates.window if rates else SMALL_WINDOW):
            return Pair(bridge, bridge, overflows=True)
        return Pair(_cost(sizes.shared + sizes.catalog, classic, rates, warm=warm), bridge)

    return [Job(name, pair(asks, warm=False), pair(asks, warm=True)) for name, asks in JOBS.items()]


def verdict(jobs: Sequence[Job]) -> Literal["pays", "depends", "costs"]:
    losses = [pair.loses for job in jobs for pair in (job.cold, job.warm)]
    return "costs" if all(losses) else "depends" if any(losses) else "pays"


def _weight(cost: Cost) -> float:
    return cost.input_tokens if cost.dollars is None else cost.dollars


def _steps(ask: ForecastStep, found: int, *, by_script: bool) -> list[tuple[int, int]]:
    """For each pass, the tokens that are new to the model and those that it writes."""
    read, written = [QUESTION_TOKENS], []
    if ask.calls:
        if found and ask.needs_new_tools:
            written.append(CALL_TOKENS)
            read.append(found)
        results = ask.calls * ask.result_tokens
        written.append(SCRIPT_TOKENS if by_script else ask.calls * CALL_TOKENS)
        read.append(min(results, PRINTED_TOKENS) if by_script else results)
    return list(zip(read, [*written, ANSWER_TOKENS], strict=True))


def _cost(
    prefix: int, steps: Sequence[tuple[int, int]], rates: Rates | None, containers: int = 0, *, warm: bool
) -> Cost:
    prompt = prefix = prefix + TOOL_USE_TOKENS
    prompts = []
    for read, written in steps:
        prompts.append(prompt + read)
        prompt += read + written
    passes = cached_passes(prompts, prefix if warm else 0)
    for one, (_, written) in zip(passes, steps, strict=True):
        one.output_tokens = written
    return Cost.of(passes, rates, containers)
