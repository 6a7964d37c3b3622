"""Runs a model's Python: CPython on WASI, in a process per conversation, with tools as its only way out."""

from ..config.models import MB, Limits
from .cache import build
from .files import file_name
from .sandboxes import Job, Sandboxes
from .script import Call, Finished, Script, Suspended
from .stored import Variables


def sandbox_note(limits: Limits) -> str:
    """What the description of `run_python` says about the sandbox."""
    return (
        "Standard library only (no pandas or numpy), and no network. "
        "Attachments and binary results are in /inputs; write files for the user to /outputs. "
        f"Limits: {limits.script_cpu_seconds:g} s of CPU, {limits.script_memory_bytes // MB} MB, "
        f"{limits.script_calls} calls. Tasks left unfinished are cancelled."
    )


__all__ = [
    "Call",
    "Finished",
    "Job",
    "Sandboxes",
    "Script",
    "Suspended",
    "Variables",
    "build",
    "file_name",
    "sandbox_note",
]
