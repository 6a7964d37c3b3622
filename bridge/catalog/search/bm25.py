"""Which tools have each search term, and how strongly, by BM25F."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from ..schema.traverse import mapping, objects_in, sequence
from ..tool import Tool
from .tokenize import terms

# Each field's weight, and how far its length counts against it.
FIELDS = {
    "name": (3.0, 0.5),
    "server": (1.5, 0.3),
    "summary": (1.0, 0.5),
    "description": (0.8, 0.75),
    "arguments": (0.6, 0.5),
    "details": (0.2, 0.75),
}
SATURATION = 1.5
MAX_FIELD_CHARS = 3000


class Posting(NamedTuple):
    # How strongly each tool has the term, from 0 to 1, by the tool's number.
    strengths: dict[int, float]
    rarity: float


class Postings(dict[str, Posting]):
    """By term. Most terms are never asked for, so each posting is worked out when it is first looked up."""

    def __init__(self, tools: Sequence[Tool], base: "Postings | None" = None) -> None:
        """The tools are numbered on from those of `base`."""
        self._base = base
        first = 0 if base is None else base._count
        self._count: int = first + len(tools)
        # Use tuples: the garbage collector stops tracking tuples of strings, but keeps scanning lists.
        documents = [
            {field: tuple(terms(text[:MAX_FIELD_CHARS])) for field, text in fields_of(tool).items()}
            for tool in tools
        ]
        # The terms in each field, over all tools.
        self._lengths: Counter[str] = Counter(() if base is None else base._lengths)
        self._lengths.update({field: sum(len(doc[field]) for doc in documents) for field in FIELDS})
        # For each time that a term is used: the tool, and what that use is worth.
        self._uses: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
        for number, document in enumerate(documents, first):
            for field, (weight, slope) in FIELDS.items():
                if found := document[field]:
                    average = self._lengths[field] / self._count
                    use = number, weight / (1 - slope + slope * len(found) / average)
                    for term in found:
                        self._uses[term].append(use)
        self.terms: set[str] = set(self._uses).union(() if base is None else base.terms)

    def __missing__(self, term: str) -> Posting:
        counts: dict[int, float] = {}
        for number, worth in self._uses.get(term, ()):
            counts[number] = counts.get(number, 0.0) + worth
        strengths = {number: count / (count + SATURATION) for number, count in counts.items()}
        if self._base is not None and term in self._base.terms:
            strengths = self._base[term].strengths | strengths
        rarity = math.log(1 + (self._count - len(strengths) + 0.5) / (len(strengths) + 0.5))
        return self.setdefault(term, Posting(strengths, rarity))


def fields_of(tool: Tool) -> dict[str, str]:
    properties = mapping(tool.input_schema, "properties")
    arguments = list(properties)
    details: list[object] = []
    for node in islice(objects_in(properties), 200):
        details.append(node.get("description"))
        if "properties" in node:
            arguments += islice(mapping(node, "properties"), 100)
        if "enum" in node:
            details += sequence(node, "enum")[:50]
    description = tool.description.strip()[:MAX_FIELD_CHARS]
    opening = description.partition("\n")[0].partition(". ")[0]
    return {
        "name": tool.original_name,
        "server": "" if tool.adopted else tool.server,
        "summary": f"{tool.title} {opening}",
        "description": description,
        "arguments": " ".join(arguments),
        "details": " ".join([text[:500] for text in details if isinstance(text, str)]),
    }
