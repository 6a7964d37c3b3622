"""Which definitions to load before they are asked for: in the cached prefix, or beside another tool."""

from collections.abc import Collection, Mapping

import msgspec

from .costs import Costs
from .habits import Habits, Loadout

# A tool is loaded unasked only if it is at least this likely to be used, which takes two uses. Rarer tools
# cost less than their number suggests, since one search or prefetch often finds several of them.
_MIN_CHANCE = 0.34
# A change must pay for itself within a few conversations more than have been seen, up to a limit.
_MIN_HORIZON, _MAX_HORIZON = 3, 20
# It must pay this many times over: the gain is a guess, and an agent may have several prompts in the cache.
_CAUTION = 2
# And it must save this share of what definitions cost, so that the prefix does not follow chance.
_MIN_GAIN = 0.05
# About how long a Python stub is beside the same definition as JSON Schema.
_STUB_SHARE = 0.75


class Sizes(msgspec.Struct, frozen=True):
    """In estimated tokens."""

    # The definitions that the caller may use today, by name, and their sum.
    tools: Mapping[str, int]
    total: int
    # The search tool, and the rest of the prefix: the system prompt and the client's own tools.
    search: int
    shared: int
    # Whether a tool that only code can call is shown as a Python stub, which is shorter.
    has_stubs: bool = False

    @property
    def average(self) -> float:
        return self.total / len(self.tools)


def choose_loadout(
    sizes: Sizes, habits: Habits, costs: Costs, *, whole: bool | None = None, is_shared: bool = False
) -> Loadout:
    """The cheapest one. The one in use stays, unless a change would soon pay for the cache that it costs.

    `whole` settles whether all tools are loaded. `is_shared` says that other callers keep the usual prefix in
    the cache, so that one of this caller's own may have to be written for each conversation.
    """
    options = _Options(sizes, habits, costs)
    best, *others = options.candidates(whole)
    if others:
        best = min(best, *others, key=options.cost)
    if (current := habits.loadout) and current != best and whole in (None, current.whole):
        gain = options.cost(current) - options.cost(best)
        horizon = 1 if is_shared else min(len(habits.conversations) + _MIN_HORIZON, _MAX_HORIZON)
        prefix = sizes.shared + sum(sizes.tools[tool] for tool in loaded(best, sizes))
        change = min(1, _CAUTION * costs.warmth) * _CAUTION * costs.rewrite(prefix)
        if gain < _MIN_GAIN * options.cost(current) or gain * horizon < change:
            return current
    return best


def loaded(loadout: Loadout, sizes: Sizes) -> Collection[str]:
    return sizes.tools if loadout.whole else [tool for tool in loadout.tools if tool in sizes.tools]


class _Options:
    def __init__(self, sizes: Sizes, habits: Habits, costs: Costs) -> None:
        self._sizes, self._habits, self._costs = sizes, habits, costs
        self._chances = {tool: chance for tool, chance in habits.chances().items() if tool in sizes.tools}
        self._in_code = habits.used_in_code()

    def candidates(self, whole: bool | None) -> list[Loadout]:
        sizes, costs = self._sizes, self._costs
        if whole:
            return [self._loadout(sorted(sizes.tools), whole=True)]
        often = sorted(
            tool
            for tool, chance in self._chances.items()
            if chance >= _MIN_CHANCE and costs.in_prefix(sizes.tools[tool]) < self._unloaded(tool)
        )
        searching = self._loadout(often, whole=False)
        # A large catalog is ruled out without a look at each of its tools.
        if whole is False or costs.in_prefix(sizes.total * _STUB_SHARE) > self.cost(searching):
            return [searching]
        return [self._loadout(sorted(sizes.tools), whole=True), searching]

    def cost(self, loadout: Loadout) -> float:
        """What definitions, searches and scripts around single calls will cost a conversation."""
        sizes, costs = self._sizes, self._costs
        tools = loaded(loadout, sizes)
        direct = set(loadout.direct)
        cost = sum(self._loaded(tool, direct=tool in direct) for tool in tools)
        # A script that was not told a result's shape often takes a pass to look at one.
        for tool in self._in_code.intersection(tools).difference(loadout.in_code):
            cost += self._chances[tool] * costs.look
        if loadout.whole:
            return cost
        new_tools = min(self._habits.new_tools(), len(sizes.tools) - len(self._chances))
        cost += costs.in_prefix(sizes.search) + new_tools * _search(sizes.average, sizes, costs)
        if sizes.has_stubs:
            # Any name that no conversation has used stands for them all.
            cost += (len(sizes.tools) - len(self._chances)) * self._scripts("")
        return cost + sum(map(self._unloaded, self._chances.keys() - tools))

    def _loadout(self, tools: list[str], *, whole: bool) -> Loadout:
        in_code = tuple(tool for tool in tools if tool in self._in_code)
        direct = tuple(
            tool
            for tool in tools
            if tool not in in_code and self._loaded(tool, direct=True) < self._loaded(tool, direct=False)
        )
        return Loadout(whole, () if whole else tuple(tools), direct, in_code)

    def _loaded(self, tool: str, *, direct: bool) -> float:
        tokens = self._sizes.tools[tool]
        if direct:
            return self._costs.in_prefix(tokens)
        return self._costs.in_prefix(tokens * (_STUB_SHARE if self._sizes.has_stubs else 1)) + self._scripts(
            tool
        )

    def _unloaded(self, tool: str) -> float:
        """It is searched for when it is needed, or loaded with the first message."""
        tokens, costs = self._sizes.tools[tool], self._costs
        loading = self._chances[tool] * _search(tokens, self._sizes, costs)
        if self._chances[tool] >= _MIN_CHANCE:
            loading = min(loading, costs.in_messages(tokens, 1))
        return loading + self._scripts(tool) * self._sizes.has_stubs

    def _scripts(self, tool: str) -> float:
        return self._habits.results_read(tool, len(self._sizes.tools)) * self._costs.script_around_call


def worth_loading(sizes: Sizes, habits: Habits, costs: Costs, beside: Collection[str] = ()) -> list[str]:
    """The tools that cost less to load now than to search for if they are needed.

    That is at a conversation's start, or else when a search has found those in `beside`.
    """
    return [
        tool
        for tool, chance in sorted(habits.chances(beside).items())
        if (tokens := sizes.tools.get(tool))
        and tool not in beside
        and chance >= _MIN_CHANCE
        and costs.in_messages(tokens, 1) < chance * _search(tokens, sizes, costs)
    ]


def _search(tokens: float, sizes: Sizes, costs: Costs) -> float:
    """A search by words also brings tools that were not wanted. One is counted."""
    return costs.extra_pass(tokens + sizes.average)
