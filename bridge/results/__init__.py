"""Shorter forms of a tool's result for the model's context: lossless tables, previews and cuts.

All of it is pure. Keeping the original, and reading it back, is up to the caller.
"""

from .fields import words_in
from .file_text import may_be_file_text
from .marks import CUT_MARK, has_table, mark, refusal_to_write
from .shorten import MIN_CHARS, Shortened, cut_output, shorten

__all__ = [
    "CUT_MARK",
    "MIN_CHARS",
    "Shortened",
    "cut_output",
    "has_table",
    "mark",
    "may_be_file_text",
    "refusal_to_write",
    "shorten",
    "words_in",
]
