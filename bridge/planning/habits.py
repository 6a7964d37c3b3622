"""What one caller's recent conversations did with a set of tools."""

from collections.abc import Collection
from functools import cached_property
from statistics import fmean

import msgspec

from ..report.prices import Rates
from .costs import Costs

MAX_CONVERSATIONS, _RECENT = 40, 10
# Until there is experience: a conversation's passes, its messages' tokens halfway, its searches and calls.
USUAL_PASSES, _USUAL_MESSAGE_TOKENS, _USUAL_SEARCHES, _USUAL_CALLS = 10, 5000, 3, 6


class Loadout(msgspec.Struct, frozen=True, omit_defaults=True):
    """The definitions that a conversation starts with, by the tools' names."""

    # All of them, with no search.
    whole: bool = False
    tools: tuple[str, ...] = ()
    # Of the loaded ones: those that are called so often that a script around each call would cost more
    # than their longer definition does, and those whose results go to code, and not to the model.
    direct: tuple[str, ...] = ()
    in_code: tuple[str, ...] = ()


class Conversation(msgspec.Struct, omit_defaults=True):
    id: str
    # The tools that it used, each with the number of its results that the model read, or 0 if code took them.
    tools: dict[str, int] = {}
    passes: int = 0
    # As billed: the sum of its passes' prompts.
    prompt_tokens: int = 0
    # Whether its first pass read the cache. None if the prompt was new, so that it could not have.
    warm: bool | None = None
    # Billed tokens for each estimated one.
    scale: float | None = None


class Habits(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    # Oldest first.
    conversations: list[Conversation] = []
    loadout: Loadout | None = None

    @cached_property
    def reads(self) -> dict[str, list[int]]:
        """For each tool, how many of its results the model read in each conversation that used it."""
        return _reads(self.conversations)

    @cached_property
    def _totals(self) -> tuple[int, int, float, float]:
        """The sums of passes and prompt tokens, and the means of warmth and scale."""
        seen = self.conversations
        return (
            sum(each.passes for each in seen),
            sum(each.prompt_tokens for each in seen),
            fmean([0.5, *(each.warm for each in seen if each.warm is not None)]),
            fmean([each.scale for each in seen if each.scale] or [1]),
        )

    @property
    def passes(self) -> float:
        """How many the next conversation will take. The usual number counts as one conversation more."""
        return (self._totals[0] + USUAL_PASSES) / (len(self.conversations) + 1)

    @cached_property
    def second_pass_chance(self) -> float:
        """How likely the next conversation is to take more than one pass, going by the last few."""
        recent = self.conversations[-_RECENT:]
        return (sum(each.passes > 1 for each in recent) + 0.5) / (len(recent) + 1)

    def costs(self, prefix_tokens: int, rates: Rates | None) -> Costs:
        """For the next conversation. The usual values count as one conversation more."""
        passes, prompts, warmth, scale = self._totals
        prompts += USUAL_PASSES * (prefix_tokens + _USUAL_MESSAGE_TOKENS)
        return Costs(self.passes, prompts / (passes + USUAL_PASSES), warmth, scale, rates)

    def chances(self, given: Collection[str] = ()) -> dict[str, float]:
        """How likely each tool is to be used again, by a conversation that uses one of `given`."""
        alike, reads = self.conversations, self.reads
        if given:
            alike = [each for each in alike if any(tool in given for tool in each.tools)]
            reads = _reads(alike)
        return {tool: (len(uses) - 0.5) / (len(alike) + 0.5) for tool, uses in reads.items()}

    def new_tools(self) -> float:
        """How many tools the next conversation will be the first to use, going by those used only once."""
        used_once = sum(len(uses) == 1 for uses in self.reads.values())
        return (_USUAL_SEARCHES + used_once) / (len(self.conversations) + 1)

    def used_in_code(self) -> set[str]:
        """The tools whose results mostly went to code."""
        return {tool for tool, reads in self.reads.items() if 2 * reads.count(0) > len(reads)}

    def never_in_code(self) -> set[str]:
        """The tools whose results the model has read in several conversations, and never given to code."""
        return {tool for tool, reads in self.reads.items() if len(reads) > 1 and all(reads)}

    def results_read(self, tool: str, among: int) -> float:
        """How many results of this tool, one of `among`, the next conversation's model will read."""
        read = sum(self.reads.get(tool, ()))
        return (_USUAL_CALLS / among + read) / (len(self.conversations) + 1)

    def with_turn(self, turn: Conversation) -> "Habits":
        """With one more turn, of a new conversation or of an earlier one."""
        earlier = next((each for each in self.conversations if each.id == turn.id), None)
        if earlier:
            turn = Conversation(
                turn.id,
                earlier.tools
                | {tool: read + earlier.tools.get(tool, 0) for tool, read in turn.tools.items()},
                earlier.passes + turn.passes,
                earlier.prompt_tokens + turn.prompt_tokens,
                earlier.warm,
                earlier.scale,
            )
        others = [each for each in self.conversations if each is not earlier]
        return Habits([*others, turn][-MAX_CONVERSATIONS:], self.loadout)


def _reads(conversations: list[Conversation]) -> dict[str, list[int]]:
    reads: dict[str, list[int]] = {}
    for each in conversations:
        for tool, read in each.tools.items():
            reads.setdefault(tool, []).append(read)
    return reads
