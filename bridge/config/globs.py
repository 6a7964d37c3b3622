"""Lists of globs, as in a server's `exclude_tools`, and making them from a client's own patterns."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase


def matches(name: str, glob: str) -> bool:
    """A glob also matches its own text, so a name with brackets in it needs no escaping."""
    return name == glob or fnmatchcase(name, glob)


def selects(globs: Sequence[str], *spellings: str) -> bool:
    """The last glob that matches decides. One that starts with `!` makes an exception."""
    for glob in reversed(globs):
        pattern = glob.removeprefix("!")
        if any(matches(name, pattern) for name in spellings):
            return pattern == glob
    return False


def api_spelling(name: str) -> str:
    """A name as clients send it to a model, which is the spelling that their rules use."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def after_prefix(pattern: str, prefix: str) -> list[str]:
    """The globs that match a name exactly when `pattern` matches `prefix` and then that name."""
    pattern = re.sub(r"\*+", "*", pattern)
    positions = {0}
    for char in prefix:
        positions |= {at + 1 for at in positions if pattern[at : at + 1] == "*"}
        at_star = {at for at in positions if pattern[at : at + 1] == "*"}
        positions = at_star | {at + 1 for at in positions if pattern[at : at + 1] in (char, "?")}
    return [pattern[at:] for at in sorted(positions) if pattern[at:]]
