"""Shorter forms of a tool's result for the model's context: lossless tables, previews and cuts.

All of it is pure. Keeping the original, and reading it back, is up to the caller.
"""

from .marks import CUT_MARK, holds_cut_mark
from .shorten import Shortened, names_a_file, shorten

__all__ = ["CUT_MARK", "Shortened", "holds_cut_mark", "names_a_file", "shorten"]
