"""What a source of tools offers, as the servers report it and the catalog reads it."""

from dataclasses import dataclass

from .jsonio import Json


@dataclass(frozen=True, slots=True)
class Listing:
    server: str
    # MCP tool objects as on the wire: name, description, inputSchema, outputSchema, annotations.
    tools: tuple[Json, ...]
    instructions: str | None = None
    trust_hints: bool = True
    # Tools that it marks read-only now, after listing them as writes. The operator has not accepted that.
    relabelled: frozenset[str] = frozenset()
    # The names of the tools that the config leaves out, each with the reason.
    excluded: tuple[tuple[str, str], ...] = ()
    # The names of its tools that are saved scripts.
    scripts: frozenset[str] = frozenset()


def is_marked_read_only(tool: Json) -> bool:
    """A tool that is also marked destructive is not."""
    hints = tool.get("annotations")
    return isinstance(hints, dict) and hints.get("readOnlyHint") is True and not hints.get("destructiveHint")
