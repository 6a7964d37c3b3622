"""The ways to do the workload, and what the stand-in billed for each."""

import sys
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace

import aiohttp

from benchmarks.tokens import shop
from benchmarks.tokens.agent import Agent, hand_wired
from benchmarks.tokens.workload import CONVERSATIONS, TASKS, right_answer
from bridge.report.prices import Cost, rates_for
from bridge.report.turn_log import TurnLog
from bridge.report.usage import passes_of
from bridge.testing import StandIn, TaskModel
from tests.support.proxy import MODEL, catalog_server, hr, proxy_for

CLASSIC, HAND_WIRED, DOCUMENTED = "Classic", "Hand-wired", "Hand-wired, with shapes"
# The bridge's sides: the engine, and whether the agent goes on sending its own tools.
BRIDGED = {
    "Container": ("container", False),
    "Local": ("local", False),
    "Adopted, container": ("container", True),
    "Adopted, local": ("local", True),
}
SIDES = [CLASSIC, HAND_WIRED, DOCUMENTED, *BRIDGED]
# In the order in which they run. The first one teaches the bridge the shapes of the results.
FIRST, COLD, WARM = "first", "cold", "warm"
PAST_THE_CACHE_SECONDS = 4000


@dataclass
class Measure:
    cost: Cost
    cache_breaks: list[str]
    # Only on the bridge's sides: the conversation's logs, and that of the turn which warmed the cache.
    turns: list[TurnLog] = field(default_factory=list)
    warming: list[TurnLog] = field(default_factory=list)


def servers_with(catalog_files):
    listed = {path.stem: catalog_server(path) for path in sorted(catalog_files)}
    return listed | {"hr": hr(), "shop": {"command": sys.executable, "args": [shop.__file__]}}


async def run_side(side, servers, tools, runs=(FIRST, COLD, WARM)):
    """A `Measure` for each run and conversation. `tools` are the agent's own connections."""
    async with AsyncExitStack() as stack:
        api = stack.enter_context(StandIn(TaskModel(TASKS)))
        http = await stack.enter_async_context(aiohttp.ClientSession())
        url, definitions, turns = api.url, _definitions(side, tools), []
        if side in BRIDGED:
            engine, adopts = BRIDGED[side]
            settings = {} if adopts else {"servers": servers, "rules": [{"effect": "allow", "tools": ["*"]}]}
            if engine == "local" or adopts:
                settings["engine"] = engine
            proxy = await stack.enter_async_context(proxy_for(api, **settings))
            proxy.bridge.observers.append(lambda turn, _: turns.append(turn))
            url = proxy.url
        measures = {}
        for run in runs:
            for name, tasks in CONVERSATIONS.items():
                api.advance(PAST_THE_CACHE_SECONDS)
                if run == WARM:
                    await Agent(http, url, definitions, tools).ask("Hi.")
                warming = turns[-1:] if run == WARM else []
                measure = await _converse(api, Agent(http, url, definitions, tools), tasks, turns)
                if side in BRIDGED and {turn.engine for turn in measure.turns} != {engine}:
                    raise RuntimeError(f"{side} did not run {name!r} on the {engine} engine.")
                measures[run, name] = replace(measure, warming=warming)
        return measures


def _definitions(side, tools):
    if side == HAND_WIRED:
        return hand_wired(tools.definitions)
    if side == DOCUMENTED:
        fields = {}
        for task in TASKS:
            for tool, names in task.fields.items():
                fields.setdefault(tool, {}).update(dict.fromkeys(names))
        return hand_wired(tools.definitions, fields)
    return tools.definitions if side == CLASSIC or BRIDGED[side][1] else []


async def _converse(api, agent, tasks, turns):
    for record in (api.requests, api.contexts, api.cache_breaks, turns):
        record.clear()
    containers = api.containers_created
    for task in tasks:
        if (answer := await agent.ask(task.prompt)) != right_answer(task):
            raise RuntimeError(f"A wrong answer to {task.prompt!r}: {answer!r}, not {right_answer(task)!r}")
    passes = [each for request in api.requests for each in passes_of(request.usage or {}, MODEL)]
    cost = Cost.of(passes, rates_for(MODEL, {}), api.containers_created - containers)
    # One response can hold several passes.
    cost.passes = len(api.contexts)
    # The first pass follows another conversation.
    return Measure(cost, [each for each in api.cache_breaks if not each.startswith("pass 1 ")], list(turns))
