"""Ranks tools for a text: BM25F, fused with embeddings where there is a model."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise, takewhile
from threading import Thread
from typing import TYPE_CHECKING, NamedTuple

from ..tool import Tool
from ..vocabulary import SYNONYMS
from ..words import stems, terms, words
from .bm25 import Postings
from .embeddings import Embedder

if TYPE_CHECKING:
    from .embeddings import Vectors

SYNONYM_WEIGHT = 0.5
MAX_QUERY_TERMS = 100
CANDIDATES = 100
# The share of the fused score that comes from the embeddings.
MEANING_WEIGHT = 0.75
# Below this cosine, a tool that shares no word with the query is unrelated to it.
RELATED = 0.25
# A larger catalog is searched by keyword until its embeddings are ready.
MAX_AWAITED = 3000


class Hit(NamedTuple):
    tool: Tool
    # Comparable within one ranking only.
    score: float
    # The cosine between tool and query, where there is a model.
    similarity: float | None


def _passage(tool: Tool) -> str:
    name = " ".join(words(tool.full_name[:200]))
    return f"{name}: {tool.description[:1000] or tool.title}"


def _is_latin(text: str) -> bool:
    """The model reads English. To it, all texts in another script look alike."""
    letters = [letter for letter in text if letter.isalpha()]
    return sum(letter < "\u0250" for letter in letters) * 2 > len(letters)


class Index:
    def __init__(self, tools: Sequence[Tool], embedder: Embedder | None, base: "Index | None" = None) -> None:
        """It holds the tools of `base` too, without reading them again."""
        self._tools: list[Tool] = [*base._tools, *tools] if base else list(tools)
        self._numbers = {tool.name: number for number, tool in enumerate(self._tools)}
        self._postings: Postings = Postings(tools, base._postings if base else None)
        self._widened: dict[str, dict[int, float]] = {}
        self._embedder = embedder
        self._vectors: Vectors | None = None
        self.embedding: Thread | None = None
        if embedder and self._tools:
            self.embedding = embedder.embed_later([_passage(tool) for tool in self._tools], self._use)
            if len(self._tools) <= MAX_AWAITED:
                self.embedding.join()

    def _use(self, vectors: "Vectors") -> None:
        self._vectors = vectors

    def evidence(self, said: Iterable[str], tool: Tool) -> list[float]:
        """For each of these terms that a tool has, how well it singles the tool out, from 0 to 1."""
        number, most = self._numbers[tool.name], 1 + math.log(1 + len(self._tools))
        postings = map(self._postings.__getitem__, self._postings.terms.intersection(said))
        return [having[number] * (1 + rarity) / most for having, rarity in postings if number in having]

    def rank(self, text: str, visible: Mapping[str, Tool], limit: int, share: float) -> Iterator[Hit]:
        """The best of the visible tools, best first, down to a share of the best one's score."""
        scores = self._keyword_scores(text)
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)
        hits: Iterable[Hit]
        if self._embedder and self._vectors is not None and _is_latin(text):
            cosines = self._vectors @ self._embedder.embed(text)
            closest = self._shown((-cosines).argsort().tolist(), visible)
            near = takewhile(lambda number: cosines[number] >= RELATED, closest)
            hits = self._fused(list(self._shown(ranked, visible)), near, scores, cosines.tolist())
        else:
            hits = (Hit(self._tools[n], scores[n], None) for n in self._shown(ranked, visible))
        bar = None
        for hit in islice(hits, limit):
            bar = share * hit.score if bar is None else bar
            if hit.score < bar:
                break
            yield hit

    def _shown(self, numbers: Iterable[int], visible: Mapping[str, Tool]) -> Iterable[int]:
        tools = self._tools
        return islice((n for n in numbers if visible.get(tools[n].name) is tools[n]), CANDIDATES)

    def _fused(
        self, by_words: list[int], near: Iterable[int], scores: dict[int, float], cosines: list[float]
    ) -> list[Hit]:
        top = scores[by_words[0]] if by_words else 1.0
        hits = []
        for number in dict.fromkeys([*by_words, *near]):
            cosine = cosines[number]
            score = MEANING_WEIGHT * max(cosine, 0) + (1 - MEANING_WEIGHT) * scores.get(number, 0) / top
            hits.append(Hit(self._tools[number], score, cosine))
        return sorted(hits, key=lambda hit: -hit.score)

    def _keyword_scores(self, text: str) -> dict[int, float]:
        asked, known = Counter(terms(text)), self._postings.terms
        # "key vault" also finds `keyvault`.
        for term in stems(map("".join, pairwise(words(text)))):
            if term in known:
                asked.setdefault(term, 1)
        rarity = {term: self._postings[term].rarity for term in asked if term in known or term in SYNONYMS}
        scores: dict[int, float] = {}
        for term in sorted(rarity, key=rarity.__getitem__, reverse=True)[:MAX_QUERY_TERMS]:
            weight = rarity[term] * (1 + 0.5 * math.log(asked[term]))
            for number, strength in self._strengths(term, asked).items():
                scores[number] = scores.get(number, 0.0) + weight * strength
        return scores

    def _strengths(self, term: str, asked: Iterable[str]) -> dict[int, float]:
        """How strongly each tool has a term, or a synonym of it that is not asked for itself."""
        if not (synonyms := SYNONYMS.get(term)):
            return self._postings[term].strengths
        if not synonyms.isdisjoint(asked):
            return self._widen(term, synonyms.difference(asked))
        if term not in self._widened:
            self._widened[term] = self._widen(term, synonyms)
        return self._widened[term]

    def _widen(self, term: str, synonyms: set[str]) -> dict[int, float]:
        """A tool gains from a word or from its best synonym, never from both."""
        strengths = dict(self._postings[term].strengths)
        for synonym in sorted(synonyms):
            weight = SYNONYM_WEIGHT * min(1, self._postings[synonym].rarity / self._postings[term].rarity)
            for number, strength in self._postings[synonym].strengths.items():
                if weight * strength > strengths.get(number, 0):
                    strengths[number] = weight * strength
        return strengths
