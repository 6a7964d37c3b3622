"""How much a field of a result is likely to tell the model, by its name, its place and its values."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from ..caches import forgettable

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_MAX_MESSAGE_CHARS = 8000
_LINK = re.compile(r"\w+://\S*$|data:")

# By the last word of a field's name.
_IDENTITY = {"id", "ids", "uid", "uuid", "sha", "key", "number", "ref", "slug", "code", "sku", "ts", "cursor"}
_NAMES = {"name", "title", "subject", "label", "login", "username", "path", "filename", "email", "address"}
_CONTENT = {"text", "content", "message", "body", "description", "summary", "snippet", "value", "error"}
_STATE = {"state", "status", "conclusion", "type", "count", "total", "amount", "price"}
_TIMES = {"date", "time", "timestamp", "at", "start", "end", "created", "updated", "modified"}
_UNITS = {"currency", "unit", "units"}
# By any word of it.
_PAGING = {"more", "next", "after", "cursor", "total", "truncated", "incomplete", "continuation"}
# By its whole name.
_OWN_LINKS = {"url", "html url", "web url", "link", "permalink", "href", "uri", "website"}
_PLUMBING = {"node id", "etag", "gravatar id", "request id", "signature", "payload", "typename", "checksum"}

# The least worth of a field that names its row or holds its content, and of one that is any use.
TELLING, USEFUL = 7.5, 1.0


@forgettable
@lru_cache(4096)
def words_of(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name[:100]))


def words_in(message: str) -> set[str]:
    """With the singular of each, since fields are mostly named so."""
    words = {word.lower() for word in _WORD.findall(message[-_MAX_MESSAGE_CHARS:])}
    return words | {word.removesuffix("s") for word in words}


def is_name(name: str) -> bool:
    return not _NAMES.isdisjoint(words_of(name)[-1:])


def is_unit(name: str) -> bool:
    return not _UNITS.isdisjoint(words_of(name)[-1:])


def is_paging(name: str) -> bool:
    return not _PAGING.isdisjoint(words_of(name))


def worth(name: str, values: Sequence[object], asked: Collection[str], *, nested: bool) -> float:
    """From 0 to about 15. `values` are a sample, and `asked` has the user's words."""
    words = words_of(name)
    whole, last = " ".join(words), words[-1] if words else ""
    filled = [value for value in values if value or (value == 0 and value is not False)]
    if whole in _PLUMBING or not filled:
        return 0.5
    if all(isinstance(value, str) and _LINK.match(value[:300]) for value in filled):
        return 4 if whole in _OWN_LINKS else 0.3
    # Of the things that a row refers to, the names tell more than the ids.
    if last in _NAMES or (last in _IDENTITY and not nested):
        base = 10 if len(words) == 1 else 8
    elif last in _CONTENT:
        base = 9
    else:
        base = 7 if last in _STATE else 6 if last in _TIMES else 5
    return base * (1.5 if words and all(word in asked for word in words) else 1)
