"""What `/metrics` reports."""

from collections.abc import Mapping
from contextlib import suppress

import anyio

from ..catalog.tool import server_label
from ..errors import StoreError
from ..report.ledger import CallLog, TurnLog
from ..report.prices import billed_model
from ..runtime import Bridge
from .series import Durations, Labels, Numbers, Quota, exposition

MAX_TOOLS = 500
# Clients name these tools, so they have a quota apart and cannot crowd out the operator's.
MAX_CLIENT_TOOLS = 100
MAX_MODELS = 30
MAX_OUTCOMES = 50
_NAME_CHARS = 100
_OTHER = "other"
_STATES = ("connecting", "ready", "failed", "per-user")
_TOOL = ("server", "tool")


class Metrics:
    """Counts the bridge's turns from the moment that it is made."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._own_servers = {"bridge", *(server_label(status.name) for status in bridge.gate.server_status())}
        self._tools, self._client_tools = Quota(MAX_TOOLS), Quota(MAX_CLIENT_TOOLS)
        self._models, self._outcomes = Quota(MAX_MODELS), Quota(MAX_OUTCOMES)

        self._turns = Numbers("bridge_turns", "Finished turns.", ("agent", "engine", "outcome"))
        self._turn_seconds = Durations("bridge_turn_duration_seconds", "How long turns took.", ("engine",))
        self._histories = Numbers("bridge_histories", "Turns, by the state of their history.", ("history",))
        self._rounds = Numbers("bridge_rounds", "Requests to the Messages API.", ("model", "outcome"))
        self._round_seconds = Durations("bridge_round_duration_seconds", "How long rounds took.", ("model",))
        self._tokens = Numbers("bridge_tokens", "Tokens that the API counted.", ("agent", "model", "type"))
        self._containers = Numbers("bridge_containers", "Code execution containers started.")
        self._containers.values[()] = 0
        self._scripts = Numbers("bridge_scripts", "Scripts that ended.", ("engine", "outcome"))
        self._calls = Numbers("bridge_tool_calls", "Tool calls.", (*_TOOL, "outcome"))
        self._call_seconds = Durations("bridge_tool_call_duration_seconds", "How long calls took.", _TOOL)
        self._decisions = Numbers("bridge_decisions", "What policy decided.", ("agent", "decision"))
        self._results = Numbers(
            "bridge_result_tokens", "Estimated tokens of tool results, by where they went.", ("destination",)
        )
        bridge.observers.append(self.observe)

    def observe(self, turn: TurnLog, headers: Mapping[str, str]) -> None:
        agent, engine, model = (
            turn.agent or "",
            turn.engine,
            self._model(turn.model, was_answered=bool(turn.passes)),
        )
        self._turns.values[agent, engine, self._outcome(turn.outcome)] += 1
        self._turn_seconds.observe((engine,), turn.seconds)
        if turn.history:
            self._histories.values[turn.history,] += 1
        self._containers.values[()] += turn.new_containers
        for exchange in turn.rounds:
            self._rounds.values[model, self._outcome(exchange.outcome)] += 1
            self._round_seconds.observe((model,), exchange.seconds)
        tokens = self._tokens.values
        for counts in turn.passes:
            used = self._model(billed_model(counts, turn.model), was_answered=True)
            tokens[agent, used, "input"] += counts.input_tokens
            tokens[agent, used, "cache_write"] += counts.cache_creation_input_tokens
            tokens[agent, used, "cache_read"] += counts.cache_read_input_tokens
            tokens[agent, used, "output"] += counts.output_tokens
        for script in turn.scripts:
            if script.seconds:
                self._scripts.values[engine, "error" if script.failed else "ok"] += 1
        whole = in_context = 0
        for call in turn.calls:
            tool = self._tool(call)
            self._calls.values[*tool, call.outcome] += 1
            if call.server != "client":  # The client runs those, and keeps the time.
                self._call_seconds.observe(tool, call.seconds)
            if call.decision:
                self._decisions.values[agent, call.decision] += 1
            whole += max(call.result_tokens, call.context_tokens)
            in_context += call.context_tokens
        self._results.values["context",] += in_context
        self._results.values["kept_out",] += whole - in_context

    async def render(self, agent: str | None = None) -> bytes:
        """An agent gets only its own counts: the rest name other agents, and hidden tools."""
        series: list[Numbers | Durations]
        if agent is None:
            series = [value for value in vars(self).values() if isinstance(value, Numbers | Durations)]
            series += await self._present()
        else:
            series = [numbers.only(agent) for numbers in (self._turns, self._tokens, self._decisions)]
        return await anyio.to_thread.run_sync(exposition, series)

    async def _present(self) -> list[Numbers]:
        bridge, server = self._bridge, ("server",)
        statuses = bridge.gate.server_status()
        states: dict[Labels, float] = {
            (status.name, state): status.state == state for status in statuses for state in _STATES
        }
        tools: dict[Labels, float] = {(status.name,): status.tools for status in statuses}
        restarts: dict[Labels, float] = {(status.name,): status.restarts for status in statuses}
        waiting = Numbers("bridge_waiting_approvals", "Calls that wait for a person.", kind="gauge")
        # The other figures matter most when the store is down.
        with suppress(StoreError):
            waiting.values[()] = len(await bridge.gate.approvals.pending())
        return [
            Numbers("bridge_server_state", "1 for a server's state.", (*server, "state"), "gauge", states),
            Numbers("bridge_server_tools", "Tools that a server lists.", server, "gauge", tools),
            Numbers("bridge_server_restarts", "Times that a server came back.", server, "counter", restarts),
            Numbers("bridge_open_turns", "Requests being answered.", (), "gauge", {(): bridge.open_turns}),
            waiting,
            *self._sandboxes(),
        ]

    def _sandboxes(self) -> list[Numbers]:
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
        events: dict[Labels, float] = {(event,): count for event, count in pool.events.items()}
        return [
            *(Numbers(name, words, (), "gauge", {(): value}) for name, words, value in gauges),
            Numbers("bridge_sandbox_events", "What the sandbox pool did.", ("event",), "counter", events),
        ]

    def _model(self, model: str, *, was_answered: bool) -> str:
        """A name takes up room only once the API has answered to it."""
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
