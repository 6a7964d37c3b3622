"""What each agent and user has spent and how many requests they have made. The counts live in the store."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import structlog

from ..config.models import Budget, Config
from ..errors import RequestError, StoreError
from ..jsonio import digest
from ..report.summary import money
from ..scope import Scope
from ..store.base import SHARED, Store

log = structlog.get_logger()

# Spend is counted in millionths of a dollar.
_UNITS = 10**6
# A period's count outlasts the period, whatever the clocks of the replicas say.
_KEPT_SECONDS = {"day": 2 * 86_400, "month": 33 * 86_400}


def budgets_for(config: Config, agent: str | None) -> list[Budget]:
    return [budget for budget in config.budgets if budget.agents is None or agent in budget.agents]


def period_of(period: str, now: float) -> tuple[datetime, datetime]:
    """The start and the end of the day or month, in UTC."""
    day = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if period == "day":
        return day, day + timedelta(days=1)
    start = day.replace(day=1)
    return start, (start + timedelta(days=31)).replace(day=1)


class Budgets:
    def __init__(self, store: Store) -> None:
        self._store = store
        # Charges that the store has not taken yet, by their key and its lifetime.
        self._owed: Counter[tuple[str, float]] = Counter()

    async def admit(self, config: Config, scope: Scope) -> None:
        """Count one request to the model, or raise the `RequestError` that refuses it."""
        try:
            await self._pay()
            for budget in sorted(budgets_for(config, scope.agent), key=lambda each: each.period == "day"):
                if (spent := await self.spent(config, budget, scope)) >= budget.dollars:
                    message = (
                        f"The budget of {money(budget.dollars)} a {budget.period} for "
                        f"{_whose(budget.per, scope)} is used up: {money(spent)} has been spent."
                    )
                    raise _refusal(402, "budget_exceeded", message, period_of(budget.period, time.time())[1])
            await self._count_request(config, scope)
        except StoreError as error:
            raise RequestError(503, f"This request's limits cannot be checked. {error}") from error

    async def charge(self, config: Config, scope: Scope, dollars: float) -> None:
        """If the store is down, the charge is kept, and is stored before another request is admitted."""
        keys = {
            (_key(budget, scope.agent, scope.user), _KEPT_SECONDS[budget.period])
            for budget in budgets_for(config, scope.agent)
        }
        self._owed += Counter(dict.fromkeys(keys, math.ceil(dollars * _UNITS)))
        try:
            await self._pay()
        except StoreError as error:
            log.warning("a charge to a budget waits for the store", error=str(error))

    async def starts_session(self, container: str, seconds: float) -> bool:
        """Whether this use of a container is the first in a session of that length, and so pays for it."""
        try:
            return await self._store.increment(SHARED, f"container:{digest(container)}", seconds) == 1
        except StoreError:
            return True

    async def spent(self, config: Config, budget: Budget, scope: Scope) -> float:
        """Each agent has counts of its own, so a change to `agents` or `dollars` loses nothing."""
        agents = {scope.agent}
        if budget.per == "user":
            agents.update(budget.agents or config.agents)
        counts = await self._store.get(SHARED, [_key(budget, agent, scope.user) for agent in agents])
        return sum(int(count or 0) for count in counts) / _UNITS

    async def _pay(self) -> None:
        while self._owed:
            (key, ttl), amount = self._owed.popitem()
            try:
                await self._store.increment(SHARED, key, ttl, amount)
            except StoreError:
                self._owed[key, ttl] += amount
                raise

    async def _count_request(self, config: Config, scope: Scope) -> None:
        now = time.time()
        for number, seconds, per, whose in _request_limits(config, scope):
            window = int(now // seconds)
            key = f"requests:{digest(whose, number, seconds)}:{window}"
            if await self._store.increment(SHARED, key, 2 * seconds) > number:
                message = (
                    f"The limit of {number:,} requests in {seconds:g} s for {_whose(per, scope)} is reached."
                )
                ends = datetime.fromtimestamp(math.ceil((window + 1) * seconds), UTC)
                raise _refusal(429, "rate_limit_exceeded", message, ends)


def _request_limits(config: Config, scope: Scope) -> Iterator[tuple[int, float, str, object]]:
    """A user's own come first, so that what they refuse does not use up the agent's."""
    for limit in sorted(config.rate_limits, key=lambda each: each.per == "agent"):
        if limit.requests and (limit.agents is None or scope.agent in limit.agents):
            whose = scope.agent if limit.per == "agent" else scope.user
            yield limit.requests, limit.seconds, limit.per, [limit.per, whose, limit.agents]


def _key(budget: Budget, agent: str | None, user: str | None) -> str:
    start, _ = period_of(budget.period, time.time())
    whose = digest(agent) if budget.per == "agent" else digest(agent, user)
    return f"spend:{budget.period}:{start:%Y%m%d}:{whose}"


def _whose(per: str, scope: Scope) -> str:
    if per == "user":
        return f"user {scope.user!r}" if scope.user else "requests with no user"
    return f"agent {scope.agent!r}" if scope.agent else "this bridge"


def _refusal(status: int, code: str, message: str, ends: datetime) -> RequestError:
    wait = max(math.ceil(ends.timestamp() - time.time()), 1)
    return RequestError(
        status,
        f"{message} ptc-bridge takes requests again at {ends:%Y-%m-%dT%H:%M:%SZ}.",
        code=code,
        headers={"retry-after": str(wait), "x-should-retry": "false"},
    )
