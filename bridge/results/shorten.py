"""The form in which one result enters the context."""

import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from .. import prompts
from ..jsonio import Json
from .fields import words_of
from .marks import cut_text, mark
from .preview import preview
from .python_table import with_python_tables
from .table import parse, with_tables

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

_FILE_WORDS = {"path", "paths", "file", "files", "filename", "filenames", "filepath", "filepaths"}
_FILE_VALUE = re.compile(r"(?:file://|~/|\.{0,2}/|[A-Za-z]:\\)\S[^\n]*$|[\w./-]+/[\w.-]+\.[A-Za-z]{1,5}$")


class Shortened(NamedTuple):
    text: str
    # Something was left out, so the original must be kept.
    is_cut: bool = False


def shorten(
    text: str,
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
    if _names_a_file(arguments):
        if advice is None or len(text) <= max(limit, FILE_CHARS):
            return Shortened(text)
        return Shortened(cut_text(text, max(limit, FILE_CHARS) * 3 // 4, advice), is_cut=True)
    if len(text) < MIN_CHARS:
        return Shortened(text)
    before, value, after = _split_json(text.removeprefix(_BYTE_ORDER_MARK))
    whole = text
    if advice is None or len(text) < _HOPELESS * limit:
        whole = with_python_tables(text) if value is None else f"{before}{with_tables(value)}{after}"
        if len(text) - len(whole) < max(_MIN_SAVED_CHARS, len(text) * _MIN_SAVED_SHARE):
            whole = text
    if advice is None or len(whole) <= (min(limit, JSON_CHARS) if value is not None and has_code else limit):
        return Shortened(whole)
    is_framed = bool(before or after)
    if value is not None and (shown := _preview(value, text, whole, limit, advice, asked(), is_framed)):
        if len(whole) > limit or len(shown) <= len(whole) * _PREVIEW_SHARE:
            return Shortened(f"{before}{shown}{after}", is_cut=True)
        return Shortened(whole)
    if len(whole) <= limit:
        return Shortened(whole)
    return Shortened(cut_text(whole, _text_room(limit), advice, offsets=whole is text), is_cut=True)


def cut_output(text: str, limit: int, advice: str) -> str:
    """A script's output that is too long."""
    value = parse(text)
    shown = value is not None and _preview(value, text, text, limit, advice, ())
    return shown or cut_text(text, _text_room(limit), advice)


def _text_room(limit: int) -> int:
    return min(TEXT_ROOM, limit * 3 // 4)


def _preview(
    value: Any,
    text: str,
    whole: str,
    limit: int,
    advice: str,
    asked: Collection[str],
    is_framed: bool = False,
) -> str | None:
    if (shown := preview(value, len(whole), limit, _text_room(limit), asked)) is None:
        return None
    subject = prompts.preview_of(len(text), is_list=type(value) is list, is_framed=is_framed)
    note = " ".join(filter(None, [subject, shown.notes, advice]))
    return f"{mark(note)}\n{shown.text}"


def _split_json(text: str) -> tuple[str, Any, str]:
    """The JSON in a text, or None, with the few words that a server may put before and after it."""
    if (value := parse(text)) is not None:
        return "", value, ""
    start = _JSON_START.search(text, 0, _MAX_FRAME_CHARS)
    end = max(text.rfind(bracket, -_MAX_FRAME_CHARS) for bracket in "]}") + 1
    if start and start.end() < end:
        return text[: start.end()], parse(text[start.end() : end]), text[end:]
    return "", None, ""


def _names_a_file(arguments: Json) -> bool:
    """Whether a call's result may be a file's text."""
    for name, value in arguments.items():
        first = value[0] if isinstance(value, list) and value else value
        if not (isinstance(first, str) and first):
            continue
        if not _FILE_WORDS.isdisjoint(words_of(name)) or _FILE_VALUE.match(first[:300]):
            return True
    return False
