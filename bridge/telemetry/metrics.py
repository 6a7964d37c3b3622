"""What `/metrics` reports."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import anyio
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from ..catalog.tool import server_label
from ..errors import StoreError
from ..report.prices import billed_model
from ..report.turn_log import CallLog, TurnLog
from ..runtime import Bridge

Labels = tuple[str, ...]

MAX_TOOLS = 500
# Clients name these tools, so they have a quota apart and cannot crowd out the operator's.
MAX_CLIENT_TOOLS = 100
MAX_MODELS = 30
MAX_OUTCOMES = 50
_NAME_CHARS = 100
# Turns without calls are counted this many at a time, or at a scrape.
_BATCH = 32
_OTHER = "other"
_STATES = ("connecting", "ready", "failed", "per-user")
_TOOL = ("server", "tool")
_BY_AGENT = ("bridge_turns", "bridge_tokens", "bridge_decisions")
# Histogram buckets. An approval or a script can take minutes.
_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0)


class Quota:
    """Admits only the first `size` label values, so that callers cannot add series without limit."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._admitted: set[Hashable] = set()

    def __contains__(self, value: Hashable) -> bool:
        return value in self._admitted

    def admits(self, value: Hashable) -> bool:
        if len(self._admitted) < self._size:
            self._admitted.add(value)
        return value in self._admitted


@dataclass
class _Scrape:
    """One response's metrics, in the shape that `generate_latest` takes."""

    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


class Metrics:
    """Counts the bridge's turns from the moment that it is made."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._own_servers = {"bridge", *(server_label(status.name) for status in bridge.gate.server_status())}
        self._tools, self._client_tools = Quota(MAX_TOOLS), Quota(MAX_CLIENT_TOOLS)
        self._models, self._outcomes = Quota(MAX_MODELS), Quota(MAX_OUTCOMES)

        self._uncounted: list[TurnLog] = []
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        counter, histogram = self._counter, self._histogram
        self._turns = counter("bridge_turns", "Finished turns.", ("agent", "engine", "outcome"))
        self._turn_seconds = histogram("bridge_turn_duration_seconds", "How long turns took.", ("engine",))
        self._histories = counter("bridge_histories", "Turns, by the state of their history.", ("history",))
        self._rounds = counter("bridge_rounds", "Requests to the Messages API.", ("model", "outcome"))
        self._round_seconds = histogram("bridge_round_duration_seconds", "How long rounds took.", ("model",))
        self._tokens = counter("bridge_tokens", "Tokens that the API counted.", ("agent", "model", "type"))
        self._containers = Counter(
            "bridge_containers", "Code execution containers started.", registry=self._registry
        )
        self._scripts = counter("bridge_scripts", "Scripts that ended.", ("engine", "outcome"))
        self._calls = counter("bridge_tool_calls", "Tool calls.", (*_TOOL, "outcome"))
        self._call_seconds = histogram("bridge_tool_call_duration_seconds", "How long calls took.", _TOOL)
        self._decisions = counter("bridge_decisions", "What policy decided.", ("agent", "decision"))
        results = counter(
            "bridge_result_tokens", "Estimated tokens of tool results, by where they went.", ("destination",)
        )
        self._context_tokens, self._kept_out_tokens = results("context"), results("kept_out")
        bridge.observers.append(self.observe)

    def _counter(self, name: str, about: str, labels: Labels) -> Callable[..., Counter]:
        """Gives the series for its labels' values. The quotas bound how many there are."""
        return cache(Counter(name, about, labels, registry=self._registry).labels)

    def _histogram(self, name: str, about: str, labels: Labels) -> Callable[..., Histogram]:
        return cache(Histogram(name, about, labels, registry=self._registry, buckets=_SECONDS).labels)

    def observe(self, turn: TurnLog, headers: Mapping[str, str]) -> None:
        self._uncounted.append(turn)
        if turn.calls or turn.scripts or len(self._uncounted) >= _BATCH:
            self._catch_up()

    def _catch_up(self) -> None:
        turns, self._uncounted = self._uncounted, []
        for turn in turns:
            self._count(turn)

    def _count(self, turn: TurnLog) -> None:
        agent, engine = turn.agent or "", turn.engine
        model = self._model(turn.model, was_answered=bool(turn.passes))
        self._turns(agent, engine, self._outcome(turn.outcome)).inc()
        self._turn_seconds(engine).observe(turn.seconds)
        if turn.history:
            self._histories(turn.history).inc()
        if turn.new_containers:
            self._containers.inc(turn.new_containers)
        for exchange in turn.rounds:
            self._rounds(model, self._outcome(exchange.outcome)).inc()
            self._round_seconds(model).observe(exchange.seconds)
        for counts in turn.passes:
            used = self._model(billed_model(counts, turn.model), was_answered=True)
            self._tokens(agent, used, "input").inc(counts.input_tokens)
            self._tokens(agent, used, "cache_write").inc(counts.cache_creation_input_tokens)
            self._tokens(agent, used, "cache_read").inc(counts.cache_read_input_tokens)
            self._tokens(agent, used, "output").inc(counts.output_tokens)
        for script in turn.scripts:
            if script.seconds:
                self._scripts(engine, "error" if script.failed else "ok").inc()
        whole = in_context = 0
        for call in turn.calls:
            tool = self._tool(call)
            self._calls(*tool, call.outcome).inc()
            if call.server != "client":  # The client runs those, and keeps the time.
                self._call_seconds(*tool).observe(call.seconds)
            if call.decision:
                self._decisions(agent, call.decision).inc()
            whole += max(call.result_tokens, call.context_tokens)
            in_context += call.context_tokens
        if whole:
            self._context_tokens.inc(in_context)
            self._kept_out_tokens.inc(whole - in_context)

    async def render(self, agent: str | None = None) -> bytes:
        """An agent gets only its own counts: the rest name other agents, and hidden tools."""
        self._catch_up()
        present = await self._present() if agent is None else []
        return await anyio.to_thread.run_sync(
            lambda: generate_latest(_Scrape([*self._counted(agent), *present]))
        )

    def _counted(self, agent: str | None) -> Iterable[Metric]:
        for family in self._registry.collect():
            if agent is not None and family.name not in _BY_AGENT:
                continue
            # The library adds a `_created` sample to each series, which would double their number.
            family.samples = [
                sample
                for sample in family.samples
                if not sample.name.endswith("_created") and agent in (None, sample.labels.get("agent"))
            ]
            yield family

    async def _present(self) -> list[Metric]:
        """The figures that are read at each scrape, and not counted from turns."""
        bridge, statuses = self._bridge, self._bridge.gate.server_status()
        states = GaugeMetricFamily(
            "bridge_server_state", "1 for a server's state.", labels=["server", "state"]
        )
        tools = GaugeMetricFamily("bridge_server_tools", "Tools that a server lists.", labels=["server"])
        restarts = CounterMetricFamily(
            "bridge_server_restarts", "Times that a server came back.", labels=["server"]
        )
        for status in statuses:
            for state in _STATES:
                states.add_metric([status.name, state], status.state == state)
            tools.add_metric([status.name], status.tools)
            restarts.add_metric([status.name], status.restarts)
        waiting = GaugeMetricFamily("bridge_waiting_approvals", "Calls that wait for a person.")
        # The other figures matter most when the store is down.
        with suppress(StoreError):
            waiting.add_metric([], len(await bridge.gate.approvals.pending()))
        open_turns = GaugeMetricFamily("bridge_open_turns", "Requests being answered.", bridge.open_turns)
        return [states, tools, restarts, open_turns, waiting, *self._sandboxes()]

    def _sandboxes(self) -> list[Metric]:
        pool = self._bridge.sandboxes.pool
        gauges = [
            ("bridge_sandboxes", "Sandbox processes.", pool.processes),
            ("bridge_sandbox_memory_bytes", "The memory that they use.", pool.memory_bytes),
            ("bridge_running_scripts", "Local scripts that compute.", pool.cpu_slots.taken),
            (
                "bridge_queued_scripts",
                "Local scripts that queue.",
                pool.places.queued + pool.cpu_slots.queued,
            ),
        ]
        events = CounterMetricFamily("bridge_sandbox_events", "What the sandbox pool did.", labels=["event"])
        for event, count in pool.events.items():
            events.add_metric([event], count)
        return [*(GaugeMetricFamily(*gauge) for gauge in gauges), events]

    def _model(self, model: str, *, was_answered: bool) -> str:
        """A model's label. A new name counts against the quota only once the API has accepted it."""
        name = model[:_NAME_CHARS]
        return name if name in self._models or (was_answered and self._models.admits(name)) else _OTHER

    def _outcome(self, outcome: str) -> str:
        return outcome if self._outcomes.admits(outcome) else _OTHER

    def _tool(self, call: CallLog) -> Labels:
        if call.outcome == "unknown_tool":
            return "bridge", "unknown"
        # A reload may have added the server.
        if call.server in self._own_servers or call.server in map(server_label, self._bridge.config.servers):
            tool = call.server, call.tool
            return tool if self._tools.admits(tool) else (call.server, _OTHER)
        tool = call.server[:_NAME_CHARS], call.tool
        return tool if self._client_tools.admits(tool) else ("client", _OTHER)
