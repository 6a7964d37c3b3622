"""Finds the rules whose globs match a tool's name, without trying each of them."""

import re
from collections.abc import Iterable

from ..config.globs import matches

WILDCARD = re.compile(r"[*?\[]")
_PUNCTUATION = re.compile(r"[^A-Za-z0-9]")
_GLOB_PUNCTUATION = re.compile(r"(\[[^\]]+\])|[^A-Za-z0-9*?]")


class Globs:
    """Numbered lists of globs, indexed by the text before their first wildcard."""

    def __init__(self, lists: Iterable[Iterable[str]]) -> None:
        self._by_prefix: dict[str, list[tuple[int, str]]] = {}
        for number, globs in enumerate(lists):
            for glob in set(globs):
                self._by_prefix.setdefault(WILDCARD.split(glob)[0], []).append((number, glob))
        self._lengths = {len(prefix) for prefix in self._by_prefix}

    def __bool__(self) -> bool:
        return bool(self._by_prefix)

    def matching(self, names: Iterable[str]) -> set[int]:
        return {
            number
            for name in set(names)
            for length in self._lengths
            for number, glob in self._by_prefix.get(name[:length], ())
            if matches(name, glob)
        }


class LooseGlobs(Globs):
    """Also matches whatever the case and punctuation, so that a limit never misses on spelling."""

    def __init__(self, lists: Iterable[list[str]]) -> None:
        super().__init__([*globs, *map(_fold_glob, globs)] for globs in lists)

    def matching(self, names: Iterable[str]) -> set[int]:
        return super().matching(
            spelling for name in names for spelling in (name, _PUNCTUATION.sub("_", name).lower())
        )


def _fold_glob(glob: str) -> str:
    return _GLOB_PUNCTUATION.sub(lambda found: found[1] or "_", glob).lower()
