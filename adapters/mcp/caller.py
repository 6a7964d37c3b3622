"""Who is at the other end of an MCP connection."""

from dataclasses import dataclass

from ...scope import Scope

NAME = "ptc-bridge"


@dataclass(frozen=True, slots=True)
class McpCaller:
    scope: Scope
    # Only an operator is asked to approve calls: a client's answer may be its agent's own.
    is_operator: bool
    # None for the person who started the bridge.
    operator_name: str | None = None


def is_bridge(client_name: object) -> bool:
    """Whether the client is itself a bridge, which gets no tools so that it cannot loop.

    Relays add "(via …)" to a client's name.
    """
    return str(client_name).partition(" ")[0] == NAME
