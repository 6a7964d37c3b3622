"""The mark that stands wherever something was left out of a result, and the check of writes for it."""

import re

from .. import prompts
from ..jsonio import dumps
from .unusual import unusual

# No ordinary text has this, so a write that holds it was copied from a cut result.
CUT_MARK = "⟦✂"
_ESCAPED_MARK = re.compile(r"\\u27[eE]6\\+u2702")
_TABLE = re.compile(r"\[table of \d+ (?:JSON objects|Python dicts)(?!\])")
# A clipped value keeps its end too, if this much of it is shown.
_MIN_CHARS_WITH_END = 400
# The unusual lines of what is left out take at most this share of the room more, and each is clipped.
_UNUSUAL_SHARE, _UNUSUAL_LINE_CHARS = 0.25, 300


def mark(note: str = "") -> str:
    return f"{CUT_MARK} {note}⟧" if note else f"{CUT_MARK}⟧"


def has_table(text: str) -> bool:
    return bool(_TABLE.search(text))


def refusal_to_write(name: str, arguments: object, *, saw_table: bool, saw_cut: bool = True) -> str | None:
    """What the model is told, if its call would put a result's shortened form in place of the original."""
    text = dumps(arguments).decode()
    if saw_cut and (CUT_MARK in text or _ESCAPED_MARK.search(text)):
        return prompts.holds_cut_mark(name)
    return prompts.holds_table(name) if saw_table and has_table(text) else None


def clip(text: str, room: int) -> str:
    """About `room` characters of a value inside a preview."""
    if len(text) <= room + room // 4:
        return text
    if room < _MIN_CHARS_WITH_END:
        return text[: _word_end(text, room)] + mark()
    start, end = _ends(text, room)
    return f"{text[:start]}{_in_place_of(text, start, end, f'{end - start:,} characters', room)}{text[end:]}"


def cut_text(text: str, room: int, advice: str, *, offsets: bool = True) -> str:
    """The start and the end of a text. `offsets` is false if it is not the text that was kept."""
    start, end = _ends(text, room)
    left_out = (
        prompts.characters_left_out(start, end, len(text))
        if offsets
        else prompts.lines_left_out(text.count("\n", start, end))
    )
    return f"{text[:start]}\n{_in_place_of(text, start, end, f'{left_out}. {advice}', room)}\n{text[end:]}"


def _in_place_of(text: str, start: int, end: int, note: str, room: int) -> str:
    """A mark with this note, and the lines that stand out between `start` and `end`."""
    lines, spare = text[start:end].split("\n"), room * _UNUSUAL_SHARE
    shown = {}
    numbers, are_all = unusual(text[:start].split("\n"), lines, text[end:].split("\n"))
    for number in numbers:
        if len(line := clip(lines[number], _UNUSUAL_LINE_CHARS)) < spare:
            shown[number] = line
            spare -= len(line) + 1
    if not shown:
        return mark(note)
    are_all &= len(shown) == len(numbers)
    opening = mark(f"{note.removesuffix('.')}. {prompts.unusual_lines(are_all=are_all)}")
    return "\n".join([opening, *(shown[number] for number in sorted(shown)), mark()])


def _ends(text: str, room: int) -> tuple[int, int]:
    """Where the part to leave out starts and ends, at line breaks if any are near."""
    head, tail = room * 3 // 4, room // 4
    start = text.rfind("\n", head * 3 // 4, head)
    end = text.find("\n", len(text) - tail, len(text) - tail * 3 // 4)
    return start if start > 0 else _word_end(text, head), end + 1 if end > 0 else len(text) - tail


def _word_end(text: str, limit: int) -> int:
    space = text.rfind(" ", limit * 3 // 4, limit + 1)
    return space if space > 0 else limit
