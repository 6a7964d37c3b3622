"""A recorded conversation, and the words and tokens in its text."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from ..jsonio import Json
from ..report.turn_log import Pass

BYTES_PER_TOKEN = 3

_SPACE = re.compile(r"\s{2,}")
_ESCAPE = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|[nrt])")
_WORD = re.compile(r"[A-Za-z0-9]+")


@lru_cache(4096)
def tokens_in(text: str) -> int:
    """A run of white space counts as one byte."""
    return -(-len(_SPACE.sub(" ", text).encode()) // BYTES_PER_TOKEN)


@lru_cache(4096)
def words_in(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(_ESCAPE.sub(" ", text)))


@dataclass
class Step:
    """One recorded pass: what the model said and called, each call's result, and the user's next words."""

    text: str = ""
    calls: list[Json] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    reply: list[Json] = field(default_factory=list)
    # The API's own counts, where the file has them.
    billed: list[Pass] = field(default_factory=list)


@dataclass
class Run:
    id: str
    system: str
    tools: list[Json]
    question: list[Json]
    steps: list[Step]
    model: str | None = None
