"""What saved conversations would have cost: each is replayed with and without a real bridge."""

from collections.abc import Sequence
from contextlib import AsyncExitStack

import aiohttp
import msgspec

from ...commands.estimate import USUAL_MODEL
from ...config import Config
from ...replay.agent import converse
from ...replay.meter import MeteredApi
from ...replay.model import RecordedModel
from ...replay.runs import Run
from ...report.prices import Cost, rates_for
from ...report.turn_log import TurnLog
from ...runtime import open_bridge
from ..http.server import listen, serving, url_of

# The settings that shape a request. No server, rule or store of the user's takes part in a replay.
_SETTINGS = ("engine", "search", "prefetch", "keep", "zero_data_retention", "tools", "prices", "limits")
# The conversations did run, so one that the stand-in counts as too long must not be refused.
_ANY_LENGTH = 100_000_000


class Replay(msgspec.Struct, kw_only=True):
    conversations: int
    models: list[str]
    classic: Cost
    bridge: Cost
    # Of the bridge's passes, those that search for a tool, and those that look into a cut result.
    searches: int
    looks: int
    # By the API's own counts, where the file has them.
    billed: Cost | None = None


async def replay(config: Config, runs: Sequence[Run], model: str | None) -> Replay:
    """`model` replaces the conversations' own."""
    models = [model or run.model or USUAL_MODEL for run in runs]
    classic, _ = await _play(config, runs, models, bridged=False)
    bridged, api = await _play(config, runs, models, bridged=True)
    billed = [
        Cost.of([one], rates_for(model or one.model, config.prices))
        for run in runs
        for step in run.steps
        for one in step.billed
    ]
    return Replay(
        conversations=len(runs),
        models=list(dict.fromkeys(models)),
        classic=classic,
        bridge=bridged,
        searches=api.bill.searches,
        looks=api.bill.looks,
        billed=sum(billed, Cost()) if billed else None,
    )


async def _play(
    config: Config, runs: Sequence[Run], models: Sequence[str], *, bridged: bool
) -> tuple[Cost, MeteredApi]:
    cost = Cost()
    logs: list[TurnLog] = []
    async with AsyncExitStack() as stack:
        api = stack.enter_context(MeteredApi(context_window=_ANY_LENGTH))
        http = await stack.enter_async_context(aiohttp.ClientSession())
        url = api.url
        if bridged:
            settings = {name: getattr(config, name) for name in _SETTINGS}
            own = Config.model_validate(
                {**settings, "port": 0, "store": "memory://", "upstream": {"url": url}}
            )
            listener = stack.enter_context(listen(own))
            bridge = await stack.enter_async_context(open_bridge(own))
            await stack.enter_async_context(serving(bridge, listener))
            bridge.observers.append(lambda log, _: logs.append(log))
            url = url_of(listener)
        for run, model in zip(runs, models, strict=True):
            api.model = RecordedModel(run)
            await converse(http, url, model, api.model, run.tools)
            containers = sum(log.new_containers for log in logs)
            cost += Cost.of(api.finish_run(), rates_for(model, config.prices), containers)
            logs.clear()
    return cost, api
