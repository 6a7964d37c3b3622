"""The form in which one result enters the context."""

import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from .. import prompts
from ..jsonio import Json
from .file_text import may_be_file_text
from .marks import cut_text, mark
from .preview import preview
from .python_table import with_python_tables
from .table import parse, parse_lines, with_tables

# In characters. A shorter result is left as it is.
MIN_CHARS = 200
# A file's text is cut only past 10,000 tokens, since the model may write it back.
FILE_CHARS = 40_000
# Other text is cut only past the limit, and then to this.
TEXT_ROOM = 8_000
# JSON gets a preview past this size as a table. Below it, a second look would cost more than was saved.
JSON_CHARS = 3_000
# A preview must be no more than this share of the table.
_PREVIEW_SHARE = 0.75
# A table must save this much, or the result stays as it is.
_MIN_SAVED_CHARS, _MIN_SAVED_SHARE = 60, 0.08
# No table is so much shorter than its JSON that one of this many times the limit could fit.
_HOPELESS = 25

_BYTE_ORDER_MARK = "\ufeff"
_MAX_FRAME_CHARS = 300
_JSON_START = re.compile(r"(?:\n|: )(?=\[\s*\{|\{\s*\")")


class Shortened(NamedTuple):
    text: str
    # Something was left out, so the original must be kept.
    is_cut: bool = False


class _Found(NamedTuple):
    """The JSON in a text, or None, with the few words that a server may put before and after it."""

    value: Any
    before: str = ""
    after: str = ""
    # The text is JSON lines, and `value` their list.
    is_lines: bool = False


def shorten(
    text: str,
    tool: str,
    arguments: Json,
    *,
    limit: int,
    advice: str | None,
    has_code: bool = True,
    asked: Callable[[], Collection[str]] = tuple,
) -> Shortened:
    """`advice` tells the model how to get the whole. Without it, nothing is left out.

    What is shown is at most about `limit` characters, but for a file. `asked` gives the user's words.
    Without `has_code` a look would bring the whole result, so JSON too is cut only past the limit.
    """
    if may_be_file_text(tool, arguments):
        if advice is None or len(text) <= max(limit, FILE_CHARS):
            return Shortened(text)
        return Shortened(cut_text(text, max(limit, FILE_CHARS) * 3 // 4, advice), is_cut=True)
    if len(text) < MIN_CHARS:
        return Shortened(text)
    value, before, after, is_lines = found = _find_json(text.removeprefix(_BYTE_ORDER_MARK))
    whole = text
    if advice is None or len(text) < _HOPELESS * limit:
        opening = prompts.JSON_LINES if is_lines else before
        whole = with_python_tables(text) if value is None else f"{opening}{with_tables(value)}{after}"
        if len(text) - len(whole) < max(_MIN_SAVED_CHARS, len(text) * _MIN_SAVED_SHARE):
            whole = text
    if advice is None or len(whole) <= (min(limit, JSON_CHARS) if value is not None and has_code else limit):
        return Shortened(whole)
    if value is not None and (shown := _preview(found, text, whole, limit, advice, asked())):
        if len(whole) > limit or len(shown) <= len(whole) * _PREVIEW_SHARE:
            return Shortened(f"{before}{shown}{after}", is_cut=True)
        return Shortened(whole)
    if len(whole) <= limit:
        return Shortened(whole)
    return Shortened(cut_text(whole, _text_room(limit), advice, offsets=whole is text), is_cut=True)


def cut_output(text: str, limit: int, advice: str) -> str:
    """A script's output that is too long."""
    found = _whole_json(text)
    shown = found.value is not None and _preview(found, text, text, limit, advice, ())
    return shown or cut_text(text, _text_room(limit), advice)


def _text_room(limit: int) -> int:
    return min(TEXT_ROOM, limit * 3 // 4)


def _preview(
    found: _Found, text: str, whole: str, limit: int, advice: str, asked: Collection[str]
) -> str | None:
    if (shown := preview(found.value, len(whole), limit, _text_room(limit), asked)) is None:
        return None
    kind = "JSON lines" if found.is_lines else "a JSON list" if type(found.value) is list else "a JSON object"
    subject = prompts.preview_of(kind, len(text), is_framed=bool(found.before or found.after))
    note = " ".join(filter(None, [subject, shown.notes, advice]))
    return f"{mark(note)}\n{shown.text}"


def _whole_json(text: str) -> _Found:
    if (value := parse(text)) is not None:
        return _Found(value)
    return _Found(rows, is_lines=True) if (rows := parse_lines(text)) else _Found(None)


def _find_json(text: str) -> _Found:
    if (found := _whole_json(text)).value is not None:
        return found
    start = _JSON_START.search(text, 0, _MAX_FRAME_CHARS)
    end = max(text.rfind(bracket, -_MAX_FRAME_CHARS) for bracket in "]}") + 1
    if start and start.end() < end:
        return _Found(parse(text[start.end() : end]), text[: start.end()], text[end:])
    return _Found(None)
