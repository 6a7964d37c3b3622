"""Runs a model's Python: CPython on WASI, in a process per conversation, with tools as its only way out."""

from .cache import build
from .files import file_name
from .sandboxes import Job, Sandboxes
from .script import Finished, Script, ScriptCall, Suspended
from .stored import Variables

__all__ = [
    "Finished",
    "Job",
    "Sandboxes",
    "Script",
    "ScriptCall",
    "Suspended",
    "Variables",
    "build",
    "file_name",
]
