"""The savings on the benchmark's workload, and how near `report` comes to the measured classic side."""

import pytest

from benchmarks.tokens.agent import connected
from benchmarks.tokens.sides import BRIDGED, CLASSIC, COLD, FIRST, HAND_WIRED, run_side, servers_with
from benchmarks.tokens.tables import estimate, total
from bridge.report.summary import summarise
from tests.support.outside import shared_data

# The side that each of ours must beat in input tokens, and by what factor.
MARKS = {
    "Container": (HAND_WIRED, 1.5),
    "Local": (HAND_WIRED, 3.5),
    "Adopted, container": (CLASSIC, 15),
    "Adopted, local": (CLASSIC, 15),
}


async def test_the_savings_and_their_estimate():
    servers = servers_with(shared_data("catalogs-live").glob("*.json"))
    async with connected(servers) as tools:
        rivals = {
            side: total(await run_side(side, servers, tools, [COLD]), COLD) for side in (CLASSIC, HAND_WIRED)
        }
        ours = {side: await run_side(side, servers, tools, [FIRST, COLD]) for side in BRIDGED}
    for side, measures in ours.items():
        rival, factor = MARKS[side]
        assert rivals[rival].input_tokens >= factor * total(measures, COLD).input_tokens, side
        for measure in measures.values():
            assert measure.cache_breaks == [], side
            assert summarise(measure.turns, {}).billed_input_tokens == measure.cost.input_tokens, side
        for run in (FIRST, COLD):
            for field in ("input_tokens", "dollars"):
                measured = getattr(rivals[CLASSIC], field)
                assert estimate(measures, run, field) == pytest.approx(measured, rel=0.05), (side, run, field)
