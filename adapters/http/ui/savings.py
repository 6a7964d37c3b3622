"""The summary behind the chart, at a bounded cost however large the store is."""

import asyncio
import time

import anyio
from starlette.requests import Request
from starlette.responses import Response

from ....jsonio import Json
from ....report import turn_log
from ....report.summary import NO_AGENT, NO_USER, Totals, summarise
from ....runtime import Bridge
from ....scope import Scope
from ....store.base import Entry, pages
from ..routes import json_response
from .data import operators_bridge, whole_number

# The most bytes of turn logs that one summary reads.
MAX_BYTES = 96 << 20
_PAGE = 100
_USERS_TRIED = 500
_BUDGETS_SHOWN = 8
# An answer is reused for this many times as long as it took, so open pages cannot keep a core busy.
_REST = 20


class Savings:
    def __init__(self) -> None:
        self._lock = anyio.Lock()
        self._answers: dict[int, Json] = {}

    async def answer(self, request: Request) -> Response:
        bridge, days = operators_bridge(request), whole_number(request, "days", 30)
        async with self._lock:
            if (answer := self._answers.get(days)) is None:
                started = time.monotonic()
                answer = self._answers[days] = await _summary(bridge, since=time.time() - days * 86_400)
                rest = (time.monotonic() - started) * _REST
                asyncio.get_running_loop().call_later(rest, self._answers.pop, days)
        return json_response(answer)


async def _summary(bridge: Bridge, since: float) -> Json:
    turns: list[turn_log.TurnLog] = []
    size, partial = 0, False
    async for page in pages(bridge.store, turn_log.KIND, _PAGE):
        if partial := size > MAX_BYTES:
            break
        logs = await anyio.to_thread.run_sync(_decoded, page)
        turns += (log for log in logs if log.started >= since)
        if logs[-1].started < since:
            break
        size += sum(len(entry.value) for entry in page)
    summary = await anyio.to_thread.run_sync(summarise, turns, bridge.config.prices)
    spenders = {"agents": _spenders(summary.by_agent, NO_AGENT), "users": _spenders(summary.by_user, NO_USER)}
    summary.by_agent = summary.by_user = {}
    users = [row["name"] for row in spenders["users"] if row["is_named"]]
    return {"summary": summary, "partial": partial, "budgets": await _budgets(bridge, users), **spenders}


async def _budgets(bridge: Bridge, users: list[str]) -> list[Json]:
    """The budgets that are nearest their end. The store's counts name nobody, so `users` says whom to try."""
    config = bridge.config
    rows: list[Json] = []
    for budget in config.budgets:
        agents: list[str | None] = [*(budget.agents or config.agents)] or [None]
        scopes = [Scope(agents[0], user) for user in (None, *users[:_USERS_TRIED])]
        for scope in scopes if budget.per == "user" else map(Scope, agents):
            if spent := await bridge.budgets.spent(config, budget, scope):
                name = (scope.user or NO_USER) if budget.per == "user" else (scope.agent or NO_AGENT)
                limit = {"per": budget.per, "period": budget.period, "dollars": budget.dollars}
                rows.append({"name": name, "spent": spent, **limit})
    return sorted(rows, key=lambda row: row["dollars"] / row["spent"])[:_BUDGETS_SHOWN]


def _spenders(totals: dict[str, Totals], nobody: str) -> list[Json]:
    rows: list[Json] = [
        {
            "name": name,
            "is_named": name != nobody,
            "turns": each.turns,
            "input_tokens": each.billed.input_tokens,
            "billed": each.billed.dollars,
            "saved": None
            if each.billed.dollars is None
            else (each.classic.dollars or 0) - each.billed.dollars,
        }
        for name, each in totals.items()
    ]
    return sorted(rows, key=lambda row: (-(row["billed"] or 0), -row["input_tokens"]))


def _decoded(page: list[Entry]) -> list[turn_log.TurnLog]:
    return [turn_log.decode(entry.value) for entry in page]
