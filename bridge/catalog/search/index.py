"""Ranks tools for a text: BM25F, fused with embeddings where there is a model."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property, lru_cache
from itertools import chain, filterfalse, islice, pairwise, takewhile

import msgspec
from msgspec.structs import replace

from ...caches import forgettable
from ..tool import Tool
from .bm25 import Postings
from .embeddings import Embedder
from .english import in_english, is_readable
from .meaning import Closeness, Meaning
from .query import Query, read_query
from .tokenize import stems, terms, words
from .word_lists import SYNONYMS

SYNONYM_WEIGHT = 0.5
# A word of a path is mostly data, though `~/slides/` may hint at a tool.
PATH_WEIGHT = 0.3
# The tool that writes a requested file is raised to this share of the best match's score. No supplier is
# raised past it.
HELPER_SHARE = 0.95
# Of two tools that match alike, the one with the shorter name is the more general, and more often meant.
NAME_LENGTH_POWER = -0.1
# An unknown term is taken for a misspelling of a term in a tool's name that is this similar.
TYPO_SIMILARITY = 0.9
MAX_TYPOS = 8
MAX_QUERY_TERMS = 100
CANDIDATES = 100
# The fused score is the tool's cosine, plus its server's and its keyword score at these weights.
SERVER_WEIGHT = 0.27
KEYWORD_WEIGHT = 0.27
# A tool that may supply an argument of the best match gains this much of its cosine with it, above a floor.
SUPPLIER_WEIGHT, SUPPLIER_FLOOR = 0.64, 0.2
# From this cosine it scores at least this share of the best match, however unlike the query it is.
CLEAR_SUPPLIER, CLEAR_SUPPLIER_SHARE = 0.4, 0.5
# Below this cosine, a tool that shares no word with the query is unrelated to it.
RELATED = 0.25


class Hit(msgspec.Struct, frozen=True):
    tool: Tool
    # Comparable within one ranking only.
    score: float
    # The cosine between tool and query, where there is a model.
    similarity: float | None


def _brevity(tool: Tool) -> float:
    return math.pow(len(tool.own_terms) or 1, NAME_LENGTH_POWER)


@forgettable
@lru_cache(4096)
def _respelled(term: str, among: tuple[str, ...]) -> list[str]:
    return get_close_matches(term, among, 1, TYPO_SIMILARITY)


def _fused(close: Closeness, by_words: dict[int, float], numbers: Iterable[int]) -> dict[int, float]:
    cosines = (close.tool + SERVER_WEIGHT * close.server).clip(0)
    # Keyword scores grow with a word's rarity, and so with the logarithm of the catalog's size.
    weight = KEYWORD_WEIGHT / math.log(2 + len(cosines))
    return {number: float(cosines[number]) + weight * by_words.get(number, 0) for number in numbers}


def _as_supplier(score: float, cosine: float, best: float) -> float:
    """A tool's score, raised by its cosine with an argument of the best match."""
    raised = score + SUPPLIER_WEIGHT * max(cosine - SUPPLIER_FLOOR, 0)
    if cosine >= CLEAR_SUPPLIER:
        raised = max(raised, CLEAR_SUPPLIER_SHARE * best)
    return max(score, min(raised, HELPER_SHARE * best))


class Index:
    def __init__(self, tools: Sequence[Tool], embedder: Embedder | None, base: "Index | None" = None) -> None:
        """It holds the tools of `base` too, without reading them again."""
        self._tools: list[Tool] = [*base._tools, *tools] if base else list(tools)
        self._numbers = {tool.name: number for number, tool in enumerate(self._tools)}
        self._postings: Postings = Postings(tools, base._postings if base else None)
        self._brevity: list[float] = [*(base._brevity if base else ()), *map(_brevity, tools)]
        self._vocabulary = self._postings.terms | SYNONYMS.keys()
        self._worths: dict[str, dict[int, float]] = {}
        self.meaning: Meaning | None = None
        if embedder and self._tools:
            self.meaning = Meaning(self._tools, embedder, base.meaning if base else None)

    def evidence(self, said: Iterable[str], tool: Tool) -> list[float]:
        """For each of these terms that a tool has, how well it singles the tool out, from 0 to 1."""
        number, most = self._numbers[tool.name], 1 + math.log(1 + len(self._tools))
        postings = map(self._postings.__getitem__, self._postings.terms.intersection(said))
        return [having[number] * (1 + rarity) / most for having, rarity in postings if number in having]

    def read(self, text: str) -> Query:
        """A query to rank by meaning too, if there is a model and it can read the text."""
        query = read_query(text)
        if not (self.meaning and is_readable(query.text)):
            return query
        english = in_english(query.text)
        translated = [term for term in dict.fromkeys(terms(english)) if term not in query.terms]
        return replace(query, english=english, terms=query.terms + translated)

    def rank(self, query: Query, visible: Mapping[str, Tool], limit: int, share: float) -> list[Hit]:
        """The best of the visible tools, best first, down to a share of the best one's score."""
        if not (hits := self._hits(query, visible, limit)):
            return []
        read = self.read if query.english else read_query
        if query.output and (writers := self._hits(read(query.output), visible, 1)):
            writer, least = writers[0], HELPER_SHARE * hits[0].score
            if not any(hit.tool is writer.tool and hit.score >= least for hit in hits):
                others = [hit for hit in hits if hit.tool is not writer.tool]
                hits = sorted([*others, replace(writer, score=least)], key=lambda hit: -hit.score)[:limit]
        least = share * hits[0].score
        return [hit for hit in hits if hit.score >= least]

    def _hits(self, query: Query, visible: Mapping[str, Tool], limit: int) -> list[Hit]:
        scores = self._keyword_scores(query)
        ranked = self._shown(sorted(scores, key=scores.__getitem__, reverse=True), visible)
        if not (self.meaning and query.english and (close := self.meaning.closeness(query.english))):
            return [Hit(self._tools[number], scores[number], None) for number in islice(ranked, limit)]
        closest = self._shown((-close.tool).argsort().tolist(), visible)
        near = takewhile(lambda number: close.tool[number] >= RELATED, closest)
        if fused := _fused(close, scores, chain(ranked, near)):
            best = max(fused, key=fused.__getitem__)
            suppliers = self.meaning.suppliers(best)
            for number, score in _fused(close, scores, self._shown(suppliers, visible)).items():
                fused[number] = _as_supplier(score, suppliers[number], fused[best])
        first = sorted(fused, key=fused.__getitem__, reverse=True)[:limit]
        return [Hit(self._tools[number], fused[number], float(close.tool[number])) for number in first]

    def _shown(self, numbers: Iterable[int], visible: Mapping[str, Tool]) -> Iterable[int]:
        tools = self._tools
        return islice((n for n in numbers if visible.get(tools[n].name) is tools[n]), CANDIDATES)

    def _keyword_scores(self, query: Query) -> dict[int, float]:
        asked = self._weighted_terms(query)
        rarity = {term: self._postings[term].rarity for term in asked}
        scores: dict[int, float] = {}
        for term in sorted(rarity, key=rarity.__getitem__, reverse=True)[:MAX_QUERY_TERMS]:
            weight = rarity[term] * asked[term]
            for number, worth in self._worth(term, asked).items():
                scores[number] = scores.get(number, 0.0) + weight * worth
        return scores

    def _weighted_terms(self, query: Query) -> dict[str, float]:
        """Only those that a tool has, or that have synonyms."""
        is_known, counts = self._vocabulary.__contains__, Counter(query.terms)
        asked = {term: 1 + 0.5 * math.log(counts[term]) for term in filter(is_known, counts)}
        unknown = [term for term in filterfalse(is_known, counts) if len(term) > 4 and term.isalpha()]
        for term in unknown[:MAX_TYPOS]:
            for meant in _respelled(term, self._name_terms.get(term[:2], ())):
                asked.setdefault(meant, 1)
        # "key vault" also finds `keyvault`.
        for first, second in pairwise(words(query.text)):
            if first + second[:2] in self._name_starts:
                for term in filter(self._postings.terms.__contains__, stems([first + second])):
                    asked.setdefault(term, 1)
        if query.paths:
            return dict.fromkeys(filter(is_known, terms(query.paths)), PATH_WEIGHT) | asked
        return asked

    @cached_property
    def _name_terms(self) -> dict[str, tuple[str, ...]]:
        """The terms of all tools' names, by their first two letters."""
        by_start: dict[str, list[str]] = {}
        for term in set().union(*(tool.name_terms for tool in self._tools)):
            by_start.setdefault(term[:2], []).append(term)
        return {start: tuple(named) for start, named in by_start.items()}

    @cached_property
    def _name_starts(self) -> set[str]:
        """Every beginning of a term in a tool's name."""
        named = chain.from_iterable(self._name_terms.values())
        return {term[:end] for term in named for end in range(2, len(term) + 1)}

    def _worth(self, term: str, asked: Iterable[str]) -> dict[int, float]:
        """What each tool gains from a term, or from a synonym of it that is not asked for itself."""
        synonyms = SYNONYMS.get(term) or set()
        if not synonyms.isdisjoint(asked):
            return self._widen(term, synonyms.difference(asked))
        if term not in self._worths:
            self._worths[term] = self._widen(term, synonyms)
        return self._worths[term]

    def _widen(self, term: str, synonyms: set[str]) -> dict[int, float]:
        """A tool gains from a word or from its best synonym, never from both."""
        strengths = dict(self._postings[term].strengths)
        for synonym in sorted(synonyms):
            weight = SYNONYM_WEIGHT * min(1, self._postings[synonym].rarity / self._postings[term].rarity)
            for number, strength in self._postings[synonym].strengths.items():
                if weight * strength > strengths.get(number, 0):
                    strengths[number] = weight * strength
        return {number: strength * self._brevity[number] for number, strength in strengths.items()}
