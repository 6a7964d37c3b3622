"""What the model and the operator are told of tools that only the default policy keeps out."""

from collections.abc import Sequence

from ..catalog import Tool

_NAMES_TOLD = 5


def held_back_refusal(tool: Tool) -> str:
    return (
        f"{tool.name} exists, but it is held back: by default only read-only tools run. "
        f"Tell the user that ptc-bridge lets it in with --allow '{tool.name}'."
    )


def relabelled_advice(tools: Sequence[Tool]) -> str:
    names = ", ".join(tool.name for tool in tools[:_NAMES_TOLD]) + ", …" * (len(tools) > _NAMES_TOLD)
    return (
        f"{names}: listed as a write before, and now marked read-only. "
        f"If that is right, run `ptc-bridge tools --accept '{tools[0].name}'`"
    )
