"""How cost grows with the job. Each setup differs from the defaults in one thing."""

import shutil
import sys
from collections import defaultdict
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import median
from time import perf_counter

import anyio

from . import catalogs, doors, tasks
from .clients import StreamedCompletions, StreamedResponses
from .programs.tools import LOCAL, listing
from .race import SETTLE_SECONDS
from .report import amount, markdown

DOORS = {
    "container": (doors.proxy,),
    "local": (doors.proxy, "--engine", "local"),
    "direct": (doors.proxy, "--engine", "direct"),
    "memory": (doors.proxy, "--store", "memory://"),
    "redis": (doors.proxy_on_redis,),
    "adopted": (doors.adopting,),
    "chat": (doors.openai, StreamedCompletions),
    "responses": (doors.openai, StreamedResponses),
    "sdk": (doors.in_process,),
    "mcp-http": (doors.mcp_http,),
    "mcp-stdio": (doors.mcp_stdio,),
}
COMMANDS = {"exec": doors.exec_command, "search": doors.search_command}
SETUPS = [*DOORS, *COMMANDS]
TOOL_COUNTS = (10, 100, 1_000, 10_000)
TURN_NUMBERS = (1, 5, 50, 500)
FIRST, LATER = "Start to first answer, by tools", "Later turn, by tools"
NUMBER, RESULT = "Turn, by its number", "Turn, by result bytes"
LEGEND = f"""\
`container` is the proxy with its defaults, on SQLite. Each other setup changes one thing. A turn searches
and calls a tool. Times leave out the stand-in's. `exec` and `search` are whole runs of those commands.
In the long conversation, every other untimed turn is small talk, with no call.
In `adopted` the client sends the tools and runs them; 10 are too few to adopt, and pass through.
CPU and memory are for the largest size. CPU includes helper processes such as sandboxes, and Helper is the
largest one's peak. Gap is the longest silence, at any size, on another conversation's stream, which ticks
every {amount(doors.TICK_SECONDS)}. Floor is the same for a stream that goes round the bridge."""


@dataclass(frozen=True)
class Sample:
    """What a command cannot show is None."""

    seconds: float
    peak: int
    cpu: float | None = None
    helper: int | None = None
    gap: float | None = None
    floor: float | None = None


class DoorBench:
    """Each axis gives its samples, as a case, a size and a `Sample`."""

    def __init__(self, lab, setup, floor):
        self.lab, self.setup, self.floor = lab, setup, floor

    async def tools(self):
        samples = []
        for count in TOOL_COUNTS:
            async with self._open(catalogs.sized(count)) as start_seconds:
                ask = self.door.converse()
                seconds = start_seconds + await ask(tasks.ONE_CALL)
                samples.append((FIRST, count, self._sample(seconds, self.door.meter.cpu_since({}))))
                samples.append((LATER, count, await self._time([ask] * 5, tasks.ONE_CALL)))
        return samples

    async def turns(self):
        """The last tenth of the turns up to each number is timed. Gaps count from the number before."""
        samples, done = [], 0
        async with self._open(catalogs.standard()):
            await self._warm_conversations(1)
            ask = self.door.converse()
            for number in TURN_NUMBERS:
                timed = max(1, number // 10)
                for job in islice(cycle((tasks.SHORT, tasks.ONE_CALL)), number - timed - done):
                    await ask(job)
                samples.append((NUMBER, number, await self._time([ask] * timed, tasks.ONE_CALL)))
                done = number
        return samples

    async def results(self):
        """Each result has a conversation of its own, so that none pays for sending the others again."""
        async with self._open(catalogs.standard()):
            return [
                (RESULT, size, await self._time(await self._warm_conversations(3), job))
                for size, job in tasks.RESULTS.items()
            ]

    @asynccontextmanager
    async def _open(self, catalog):
        """Gives the seconds that the door took to open."""
        door, *flags = DOORS[self.setup]
        if door is doors.adopting:
            tools = catalogs.definitions(catalog | {"work": listing(LOCAL)})
        else:
            tools = self.lab.servers_for(catalog)
        self.floor.take()
        started = perf_counter()
        async with door(self.lab, tools, *flags) as self.door:
            yield perf_counter() - started

    async def _warm_conversations(self, count):
        asks = [self.door.converse() for _ in range(count)]
        for ask in asks:
            await ask(tasks.ONE_CALL)
        await anyio.sleep(SETTLE_SECONDS)
        self.door.gaps.take()
        self.floor.take()
        return asks

    async def _time(self, asks, job):
        """The median time and the mean CPU time of these turns."""
        before = self.door.meter.cpu()
        seconds = median([await ask(job) for ask in asks])
        await anyio.sleep(SETTLE_SECONDS)
        return self._sample(seconds, self.door.meter.cpu_since(before) / len(asks))

    def _sample(self, seconds, cpu):
        gaps = self.door.gaps.take(), self.floor.take()
        peak, *helpers = self.door.meter.memory("VmHWM")
        return Sample(seconds, peak, cpu, max(helpers, default=None), *gaps)


class CommandBench:
    """A command has no conversation, so every run starts anew."""

    def __init__(self, lab, setup):
        self.lab, self.setup = lab, setup

    async def tools(self):
        return [(FIRST, n, await self._run(catalogs.sized(n), tasks.ONE_CALL)) for n in TOOL_COUNTS]

    async def turns(self):
        return []

    async def results(self):
        jobs = tasks.RESULTS if self.setup == "exec" else {}
        return [(RESULT, size, await self._run(catalogs.standard(), job)) for size, job in jobs.items()]

    async def _run(self, catalog, job):
        return Sample(*await COMMANDS[self.setup](self.lab, self.lab.servers_for(catalog), job))


AXES = ("tools", "turns", "results")


def table(case, by_setup):
    """`by_setup` has each setup's samples by size, the largest last."""

    def cell(value, unit="s"):
        return "" if value is None else amount(value, unit)

    rows = []
    for setup, by_size in by_setup.items():
        samples = list(by_size.values())
        last, stalled = samples[-1], max(samples, key=lambda sample: sample.gap or 0)
        costs = [cell(last.cpu), cell(last.peak, "B"), cell(last.helper, "B")]
        times = [cell(sample.seconds) for sample in samples]
        rows.append([setup, *times, *costs, cell(stalled.gap), cell(stalled.floor)])
    sizes = [f"{size:,}" for size in next(iter(by_setup.values()))]
    return markdown([case, *sizes, "CPU", "Peak memory", "Helper", "Gap", "Floor"], rows)


async def go_wide(lab, axes, setups):
    print(LEGEND)
    if "redis" in setups and not shutil.which("redis-server"):
        print("Redis is left out, as redis-server is not installed.")
        setups = [setup for setup in setups if setup != "redis"]
    async with doors.watching(doors.listen_to_stream, lab, (await lab.pacer()).url) as floor:
        for axis in axes:
            cases = defaultdict(lambda: defaultdict(dict))
            try:
                for setup in setups:
                    print(f"Measuring {axis}: {setup}", file=sys.stderr)
                    bench = DoorBench(lab, setup, floor) if setup in DOORS else CommandBench(lab, setup)
                    for case, size, sample in await getattr(bench, axis)():
                        cases[case][setup][size] = sample
            finally:
                for case, by_setup in cases.items():
                    print(f"\n{table(case, by_setup)}", flush=True)
