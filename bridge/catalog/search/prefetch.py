"""Chooses the tools to load for a user's message, before the model asks for any.

A tool loaded in vain costs its definition on every pass. One that is missing costs a whole pass.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import compress

from ..tool import Tool
from .index import Hit, Index
from .query import Query, read_query
from .word_lists import CHAT, IDIOMS, LESSON, READS, SYNONYMS, VERBS

MAX_TOOLS = 6
MAX_TOKENS = 2000
# The candidates: this many matches, down to this share of the best one's score.
MAX_HITS, MIN_SHARE = 10, 0.3
# With embeddings, a tool this close needs no word in common.
CLOSE = 0.5
# A task tends to need a small server's other tools, such as the list to loop over.
SMALL_SERVER_TOKENS = 500

# The weights of a logistic model of whether a candidate gets called, fitted to real prompts and rounded.
BIAS = -4.2
SHARE_OF_BEST = 1.4
LEAD_OVER_NEXT = 5.2
WHOLE_NAME_SAID = 1.35
LOG_EVIDENCE = 0.55
SERVERS_SHARE = 1.35
SIMILARITY, USUAL_SIMILARITY = 1.5, 0.4
# Not fitted: a question about how things work names a subject, and seldom wants a tool.
ASKS_FOR_LESSON = -1.0
# A tool is loaded from these log odds, a chance of 30%: one pass saved pays for several definitions.
LIKELY = -0.85


def choose(
    message: str, named: Sequence[Tool], index: Index, visible: Mapping[str, Tool], known: Collection[str]
) -> list[Tool]:
    """The tools that a message asks for. `known` names those that the conversation has found so far."""
    text = IDIOMS.sub(" ", f" {message}")
    likely = _likely(read_query(text), index, visible, known)
    # Words are the better guide in a long prompt, and need no model.
    if not (likely or named) and index.meaning:
        likely = _likely(index.read(text), index, visible, known)
    penalty = ASKS_FOR_LESSON if likely and LESSON.search(message) else 0
    return [*named, *(tool for tool, odds in likely if odds + penalty >= LIKELY)]


def _likely(
    query: Query, index: Index, visible: Mapping[str, Tool], known: Collection[str]
) -> list[tuple[Tool, float]]:
    """The matches that are likely to be called, each with its log odds."""
    said = set(query.terms)
    if not (topics := said - CHAT - VERBS):
        return []
    meant = said.union(*filter(None, map(SYNONYMS.get, said)))
    ranked = index.rank(query, visible, MAX_HITS, MIN_SHARE)
    if not (hits := [hit for hit in ranked if not hit.tool.changes or hit.tool.changes & meant]):
        return []
    in_use = {visible[name].family for name in known if name in visible}
    by_server: defaultdict[str, float] = defaultdict(float)
    served_already = set()
    for hit in hits:
        by_server[hit.tool.family] += hit.score
        if hit.tool.family in in_use:
            served_already.add(hit.tool.subject)
    per_score, per_server_score = SHARE_OF_BEST / hits[0].score, SERVERS_SHARE / sum(by_server.values())
    # Most hits fall short even with the most evidence that there could be.
    least_odds = LIKELY - LOG_EVIDENCE * math.log(0.1 + len(topics))

    likely = []
    for hit, lead in zip(hits, _leads(hits, MIN_SHARE * ranked[0].score), strict=True):
        tool = hit.tool
        odds = (
            BIAS
            + per_score * hit.score
            + LEAD_OVER_NEXT * lead
            + WHOLE_NAME_SAID * (tool.subject <= meant)
            + per_server_score * by_server[tool.family]
        )
        if hit.similarity is not None:
            odds += SIMILARITY * (hit.similarity - USUAL_SIMILARITY)
        # A look-alike of a tool whose server is in use already is hardly meant.
        if odds < least_odds or (tool.family not in in_use and tool.subject in served_already):
            continue
        shared = index.evidence(topics, tool)
        # A word of a description may well be there by chance, so several are needed.
        is_related = tool.name_terms & topics or len(shared) > 2 or (hit.similarity or 0) >= CLOSE
        if is_related and (odds := odds + LOG_EVIDENCE * math.log(0.1 + sum(shared))) >= LIKELY:
            likely.append((tool, odds))
    return likely


def _leads(hits: list[Hit], floor: float) -> list[float]:
    """How far each hit is ahead of its rivals, as a share of its score. The hits are in order of score.

    Tools with the best one's subject, such as `get_order` and `list_orders`, share their lead.
    """
    subject, leads = hits[0].tool.subject, [0.0] * len(hits)
    is_alike = [hit.tool.subject == subject for hit in hits]
    rival = floor if all(is_alike) else hits[is_alike.index(False)].score
    for place, hit in compress(enumerate(hits), is_alike):
        leads[place] = max(1 - rival / hit.score, 0) / sum(is_alike)
    second = hits[1].score if len(hits) > 1 else floor
    leads[0] = max(leads[0], 1 - second / hits[0].score)
    return leads


def companions(best: Tool, siblings: list[Tool]) -> list[Tool]:
    """A small server's tools that only read, or else those that the best one's description names."""
    if len(siblings) <= MAX_TOOLS and sum(tool.tokens for tool in siblings) <= SMALL_SERVER_TOKENS:
        return [tool for tool in siblings if tool.read_only or tool.own_terms & READS]
    mentioned = set(re.findall(r"[^\W_]+(?:[_-]+[^\W_]+)+", best.description[:2000]))
    return [tool for tool in siblings if tool.original_name in mentioned] if mentioned else []


def affordable(tools: Iterable[Tool]) -> list[Tool]:
    kept: dict[str, Tool] = {}
    room = MAX_TOKENS
    for tool in tools:
        if len(kept) < MAX_TOOLS and tool.name not in kept and (not kept or tool.tokens <= room):
            kept[tool.name] = tool
            room -= tool.tokens
    return list(kept.values())
