"""One thing that a turn did, as people are told of it."""

from typing import Literal

import msgspec

from ..jsonio import Json

Kind = Literal["search", "script", "script_end", "calls", "write", "progress", "approval", "file"]

# A line of activity in a reply stands between these. No step's text can hold their brackets.
LINE_START, LINE_END = "⟦· ", " ·⟧"
_HARMLESS = str.maketrans({"⟦": "[", "⟧": "]", "`": "'"})


class Step(msgspec.Struct, omit_defaults=True):
    """It is stored with the turn's log, so add fields only with defaults."""

    kind: Kind
    # One line of Markdown, in which all that a tool or the model wrote is `quoted`.
    text: str
    at: float
    tool: str = ""
    server: str = ""
    # Both are redacted and cut.
    arguments: Json = {}
    result: str = ""
    # How many calls it stands for, and how many of those failed.
    count: int = 1
    failed: int = 0
    # Where a file is fetched, or an approval is answered.
    url: str = ""


def clipped(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[:chars]}…"


def quoted(text: str, chars: int = 120) -> str:
    """As a Markdown code span on one line, so that it can be neither a link, an image nor another step."""
    visible = "".join(char if char.isprintable() else " " for char in clipped(text, chars))
    return f"`{' '.join(visible.split()).translate(_HARMLESS) or '…'}`"
