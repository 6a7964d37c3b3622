"""Whether cutting a tool's results pays, by what happened to its earlier ones."""

from collections.abc import Collection, Mapping

import msgspec

# A tool is no longer cut once this many of its cut results were read whole, and they are this share of them.
_MIN_WHOLE_READS, _WHOLE_SHARE = 2, 0.6
# Older cuts fade out of the count.
_CUTS_REMEMBERED = 20
_MAX_TOOLS = 500
# The most credit that a tool can have, in conversations for which it pays.
_MAX_CONVERSATIONS_PAID = 30


class ToolResults(msgspec.Struct, frozen=True, omit_defaults=True):
    cuts: float = 0
    whole_reads: float = 0
    # For a client's tool: what cutting saved or could have, less what the tools to read results have cost.
    credit: float = 0
    # Its conversations get those tools from their first request.
    starts_ready: bool = False


class ResultHabits(msgspec.Struct, omit_defaults=True):
    tools: dict[str, ToolResults] = {}

    def is_read_whole(self, tool: str) -> bool:
        known = self.tools.get(tool)
        if not (known and known.whole_reads):
            return False
        # Once is enough for a model that does the same with most results of any tool.
        least = 1 if self._usual_chance() >= _WHOLE_SHARE else _MIN_WHOLE_READS
        return known.whole_reads >= max(least, _WHOLE_SHARE * known.cuts)

    def whole_read_chance(self, tool: str) -> float:
        """For its next cut result. What the model does with all tools counts as one cut more."""
        known = self.tools.get(tool, ToolResults())
        return min(1, (known.whole_reads + self._usual_chance()) / (known.cuts + 1))

    def _usual_chance(self) -> float:
        known = self.tools.values()
        return sum(each.whole_reads for each in known) / (sum(each.cuts for each in known) + 1)

    def starts_ready(self, tools: Collection[str]) -> bool:
        return any(
            known.starts_ready and tool in tools and not self.is_read_whole(tool)
            for tool, known in self.tools.items()
        )

    def with_cut(self, tool: str) -> "ResultHabits":
        known = self.tools.get(tool, ToolResults())
        fade = min(1, _CUTS_REMEMBERED / (known.cuts + 1))
        return self._with(tool, cuts=(known.cuts + 1) * fade, whole_reads=known.whole_reads * fade)

    def with_whole_read(self, tool: str) -> "ResultHabits":
        return self._with(tool, whole_reads=self.tools.get(tool, ToolResults()).whole_reads + 1)

    def with_savings(self, savings: Mapping[str, float], to_start_ready: float) -> "ResultHabits":
        """`to_start_ready` is what the change would cost: nothing, if the tools were just offered anyway."""
        habits = self
        for tool, saving in savings.items():
            known = habits.tools.get(tool, ToolResults())
            credit = known.credit + saving
            habits = habits._with(
                tool, credit=credit, starts_ready=known.starts_ready or credit > to_start_ready
            )
        return habits

    def with_start(self, tools: Collection[str], cost: float) -> "ResultHabits":
        """A conversation started with the tools to read results, at this cost."""
        habits = self
        for tool, known in self.tools.items():
            if known.starts_ready and tool in tools:
                credit = max(0, min(known.credit, cost * _MAX_CONVERSATIONS_PAID) - cost)
                habits = habits._with(tool, credit=credit, starts_ready=credit > 0)
        return habits

    def _with(self, tool: str, **changes: object) -> "ResultHabits":
        others = [pair for pair in self.tools.items() if pair[0] != tool][1 - _MAX_TOOLS :]
        changed = msgspec.structs.replace(self.tools.get(tool, ToolResults()), **changes)
        return ResultHabits(dict([*others, (tool, changed)]))
