"""The form in which one result enters the context."""

import re
from collections.abc import Collection
from typing import NamedTuple

from ..jsonio import Json
from .fields import words_of
from .marks import cut_text, mark
from .preview import preview
from .python_table import with_python_tables
from .table import parse, with_tables

# In characters. A file's text is cut only past 10,000 tokens, since the model may write it back.
FILE_CHARS = 40_000
# Other text is cut past the first of these, to the second.
TEXT_CHARS, TEXT_ROOM = 12_000, 7_000
# JSON gets a preview past this size as a table. Below it, a second look would cost more than was saved.
JSON_CHARS = 4_000
# A preview must be no more than this share of the table.
_PREVIEW_SHARE = 0.65
# A table must save this much, or the result stays as it is.
_MIN_SAVED_CHARS, _MIN_SAVED_SHARE = 60, 0.08
# No table is so much shorter than its JSON that one of this many times the limit could fit.
_HOPELESS = 25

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
    only_past_limit: bool = False,
    asked: Collection[str] = (),
) -> Shortened:
    """`advice` tells the model how to get the whole. Without it, nothing is left out.

    What is shown is at most about `limit` characters, but for a file. `asked` has the user's words.
    """
    if names_a_file(arguments):
        if advice is None or len(text) <= max(limit, FILE_CHARS):
            return Shortened(text)
        return Shortened(cut_text(text, max(limit, FILE_CHARS) * 3 // 4, advice), is_cut=True)
    if len(text) < min(limit, 2 * _MIN_SAVED_CHARS):
        return Shortened(text)
    value = parse(text)
    whole = text
    if advice is None or len(text) < _HOPELESS * limit:
        whole = with_python_tables(text) if value is None else with_tables(value)
        if len(text) - len(whole) < max(_MIN_SAVED_CHARS, len(text) * _MIN_SAVED_SHARE):
            whole = text
    threshold = limit if only_past_limit else min(limit, TEXT_CHARS if value is None else JSON_CHARS)
    if advice is None or len(whole) <= threshold:
        return Shortened(whole)
    room = limit * 3 // 4 if only_past_limit else min(TEXT_ROOM, limit * 3 // 4)
    if value is not None and (shown := preview(value, limit, room, asked)):
        note = " ".join(
            filter(None, [f"A preview of {len(text):,} characters of JSON.", shown.notes, advice])
        )
        previewed = f"{mark(note)}\n{shown.text}"
        if len(whole) > limit or len(previewed) <= len(whole) * _PREVIEW_SHARE:
            return Shortened(previewed, is_cut=True)
        return Shortened(whole)
    if len(whole) <= room:
        return Shortened(whole)
    return Shortened(cut_text(whole, room, advice, offsets=whole is text), is_cut=True)


def names_a_file(arguments: Json) -> bool:
    """Whether a call's result may be a file's text."""
    for name, value in arguments.items():
        first = value[0] if isinstance(value, list) and value else value
        if not (isinstance(first, str) and first):
            continue
        if not _FILE_WORDS.isdisjoint(words_of(name)) or _FILE_VALUE.match(first[:300]):
            return True
    return False
