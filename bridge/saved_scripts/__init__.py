"""Saved scripts, as a source of tools: the operator's folder, and each scope's own."""

from .library import SAVE, SERVER, Library, stored_scripts

__all__ = ["SAVE", "SERVER", "Library", "stored_scripts"]
