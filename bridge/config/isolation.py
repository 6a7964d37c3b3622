"""Tells from a server's tools whether it keeps state between calls, which its users would share."""

import re
from collections.abc import Iterable

BROWSER = "a browser page"
# What such a server holds, and the names of the tools that show it, in lower-case words.
_SIGNS = {
    BROWSER: r"\bnavigate\b|\b(select|switch|new) (page|tab)\b",
    "a current database, context or folder": (
        r"\b(use|switch|select|activate|set (current|active|default|working))"
        r" (database|schema|context|namespace|project|workspace|dir|directory|repo)\b|^(cd|chdir)$"
    ),
    "an open session": (
        r"\b(start|open|restart|attach|interact with) (session|process|shell|terminal|kernel|repl)\b"
        r"|\bbegin transaction\b"
    ),
    "a train of thought": r"\bsequential ?thinking\b",
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def kept_state(tool_names: Iterable[str]) -> str | None:
    """What a server with these tools seems to keep for its callers."""
    names = [" ".join(_WORD.findall(name)).lower() for name in tool_names]
    return next((state for state, sign in _SIGNS.items() if any(re.search(sign, n) for n in names)), None)
