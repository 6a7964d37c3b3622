"""Tells whether a call's result may be a file's own text, which the model could write back."""

import re

from ..jsonio import Json
from .fields import words_of

_FILE_WORDS = {"path", "paths", "file", "files", "filename", "filenames", "filepath", "filepaths"}
_PATH = re.compile(r"(?:file://|~/|\.{0,2}/|[A-Za-z]:\\)\S[^\n]*$|[\w./-]+/[\w.-]+\.[A-Za-z]{1,5}$")
_MAX_PATH_CHARS = 300
_PRINTS_FILE = re.compile(r"(?:^|[;&]\s*)(?:cat|Get-Content) [^|>]*$")
# A path with an extension and no wildcard.
_ONE_FILE = re.compile(r"[^*]*[^*./\\]\.\w+")
# A workbook or a database has no text of its own, so a result can only be rows that were read from it.
_HOLDS_ROWS = re.compile(r"\.(?:xls[xmb]?|ods|parquet|duckdb|sqlite3?)$", re.IGNORECASE)
_NAMES_SHEET = re.compile(r"(?:work)?sheet", re.IGNORECASE)

# In a tool's name: words for listing a folder or repository, and words for handling a file's text.
_LISTS = re.compile(r"\b(?:list|ls|tree|glob|search|find|git (?:log|status|branch))\b")
_HANDLES_TEXT = re.compile(
    r"\b(?:read|cat|open|view|show|load|fetch|download|export|contents?|text|edit|write|replace|get file)\b"
)


def may_be_file_text(tool: str, arguments: Json) -> bool:
    """True for `cat`, and a call that names a path, unless it lists a folder or reads a file's rows."""
    paths = []
    for name, value in arguments.items():
        first = value[0] if isinstance(value, list) and value else value
        if not (isinstance(first, str) and first):
            continue
        if _PRINTS_FILE.search(first[:_MAX_PATH_CHARS]):
            return True
        if not _FILE_WORDS.isdisjoint(words_of(name)) or _PATH.match(first[:_MAX_PATH_CHARS]):
            paths.append(first[-_MAX_PATH_CHARS:])
    if all(map(_HOLDS_ROWS.search, paths)) or any(map(_NAMES_SHEET.match, arguments)):
        return False
    return not _is_listing(tool) or any(map(_ONE_FILE.fullmatch, paths))


def _is_listing(tool: str) -> bool:
    words = " ".join(words_of(tool.rpartition("__")[2]))
    return bool(_LISTS.search(words)) and not _HANDLES_TEXT.search(words)
