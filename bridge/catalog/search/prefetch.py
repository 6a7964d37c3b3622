"""Chooses the tools to load for a user's message, before the model asks for any.

A tool loaded in vain costs its definition on every pass. One that is missing costs a whole pass.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from ..tool import Tool
from ..vocabulary import ACTIONS, CHAT, IDIOMS, LESSON
from ..words import terms, with_kinds
from .index import Hit, Index

MAX_TOOLS = 6
MAX_TOKENS = 2000
MAX_HITS = 30
# The evidence that a message of one topical word needs. A longer one meets more words by chance.
ENOUGH = 0.3
ENOUGH_PER_DOUBLING = 0.09
# A question about how things work needs this many times as much.
LESSON_FACTOR = 1.25
# With embeddings, a tool this close needs no word in common, and one this far is no match.
CLOSE, FAR = 0.5, 0.15
# A tool that scores this share of the best one may be the right one instead.
RIVAL = 0.75
MAX_RIVALS = 3
# A tool that answers another part of the message needs only this share.
OTHER_PART = 0.35
# A task tends to need a small server's other tools, such as the list to loop over.
SMALL_SERVER_TOKENS = 500


def choose(
    message: str, named: Sequence[Tool], index: Index, visible: Mapping[str, Tool], known: Iterable[str]
) -> list[Tool]:
    """The tools that a message asks for. `known` names those that the conversation has found so far."""
    message = with_kinds(IDIOMS.sub(" ", message))
    said = set(terms(message)) - CHAT
    hits = index.rank(message, visible, MAX_HITS, OTHER_PART) if said - ACTIONS else []
    enough = ENOUGH + ENOUGH_PER_DOUBLING * math.log2(len(said - ACTIONS) or 1)
    if LESSON.search(message):
        enough *= LESSON_FACTOR
    in_use = {visible[name].family for name in known if name in visible}
    return [*named, *_matches(hits, said, enough, index, in_use)]


def _matches(
    hits: Iterable[Hit], said: set[str], enough: float, index: Index, in_use: set[str]
) -> list[Tool]:
    """The best tool, its close rivals, and the best tool for each other thing that is asked for."""
    chosen: list[Tool] = []
    unanswered, best = said - ACTIONS, 0.0
    for hit in hits:
        best = max(best, hit.score)
        is_close = hit.score >= RIVAL * best
        if not (is_close or chosen):
            break
        # Where the best tool's server is in use already, a look-alike on a new one is hardly meant.
        is_stranger = chosen and chosen[0].family in in_use and hit.tool.family not in in_use
        may_rival = is_close and len(chosen) < MAX_RIVALS and not is_stranger
        # Once the message is known to be a task, a word of a tool's name is evidence enough.
        if (chosen and hit.tool.name_terms & unanswered) or (
            may_rival and _convinces(hit, said, enough, index)
        ):
            chosen.append(hit.tool)
            unanswered -= hit.tool.name_terms
    return chosen


def _convinces(hit: Hit, said: set[str], enough: float, index: Index) -> bool:
    if hit.similarity is not None and not FAR <= hit.similarity < CLOSE:
        return hit.similarity >= CLOSE
    topics, name = said - ACTIONS, hit.tool.name_terms
    shared = index.evidence(topics, hit.tool)
    # A word of a description may well be there by chance, so several are needed.
    if not (name & topics or len(shared) > 2 or (shared and name <= said)):
        return False
    return sum(shared) + sum(index.evidence(name & said & ACTIONS, hit.tool)) >= enough


def companions(best: Tool, siblings: list[Tool]) -> list[Tool]:
    """All of a small server, or else the tools that the best one's description sends the model to."""
    if len(siblings) <= MAX_TOOLS and sum(tool.tokens for tool in siblings) <= SMALL_SERVER_TOKENS:
        return siblings
    mentioned = set(re.findall(r"[^\W_]+(?:[_-]+[^\W_]+)+", best.description[:2000]))
    return [tool for tool in siblings if tool.tool in mentioned] if mentioned else []


def affordable(tools: Iterable[Tool]) -> list[Tool]:
    kept: dict[str, Tool] = {}
    room = MAX_TOKENS
    for tool in tools:
        if len(kept) < MAX_TOOLS and tool.name not in kept and (not kept or tool.tokens <= room):
            kept[tool.name] = tool
            room -= tool.tokens
    return list(kept.values())
