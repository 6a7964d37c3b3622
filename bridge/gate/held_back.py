"""What the model and the operator are told of tools that only the default policy keeps out."""

from collections.abc import Sequence

from .. import prompts
from ..catalog import Tool

_NAMES_TOLD = 5


def held_back_note(tools: Sequence[Tool]) -> str:
    """For a search that matches these tools. Empty if there are none."""
    return prompts.held_back_matches(_names(tools), tools[0].name) if tools else ""


def relabelled_advice(tools: Sequence[Tool]) -> str:
    return (
        f"{_names(tools)}: listed as a write before, and now marked read-only. "
        f"If that is right, run `ptc-bridge tools --accept '{tools[0].name}'`"
    )


def _names(tools: Sequence[Tool]) -> str:
    more = f" and {len(tools) - _NAMES_TOLD} more" if len(tools) > _NAMES_TOLD else ""
    return ", ".join(tool.name for tool in tools[:_NAMES_TOLD]) + more
