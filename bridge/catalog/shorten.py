"""Shortens servers' descriptions and instructions."""

import inspect
import re


def tidy(text: str, limit: int) -> str:
    """Without docstring margins and blank lines, and cut after a sentence if it is over the limit."""
    lines = (line.rstrip() for line in inspect.cleandoc(text[: limit * 4]).splitlines())
    text = "\n".join(line for line in lines if line)
    if len(text) <= limit:
        return text
    ends = [end.start() for end in re.finditer(r"(?<=[.!?])\s|(?<=。)|\n", text[:limit])]
    return text[: ends[-1] if ends and ends[-1] > limit // 2 else limit - 2] + " …"
