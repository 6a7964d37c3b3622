"""What a search tells the model besides the definitions that it loads."""

from collections.abc import Sequence

from .. import prompts
from ..catalog import Matches, Tool
from ..gate.held_back import held_back_note

# How many names are listed: of weaker matches, and of a server or family that the query names.
_MATCHES_TOLD, _GROUP_TOLD = 8, 200


def search_note(matches: Matches, unlisted_servers: Sequence[str], in_view: Sequence[Tool] = ()) -> str:
    """`in_view` are the best matches whose definitions the model has already. Empty if there is no more."""
    lines = [prompts.ALREADY_LOADED + _names(in_view, len(in_view))] if in_view else []
    if matches.unknown:
        lines.append(prompts.UNKNOWN_NAMES + ", ".join(matches.unknown))
    if matches.others:
        label = prompts.MORE_MATCHES if matches.best else prompts.TOOLS_OF_GROUP
        told = _GROUP_TOLD if matches.is_group else _MATCHES_TOLD
        lines.append(label + _names(matches.others, told))
    if matches.held_back:
        lines.append(held_back_note(matches.held_back))
    if unlisted_servers:
        servers = ", ".join(unlisted_servers[:_MATCHES_TOLD])
        lines.append(prompts.not_connected(servers))
    return "\n".join(lines)


def _names(tools: Sequence[Tool], most: int) -> str:
    rest = f", and {len(tools) - most} more" if len(tools) > most else ""
    return ", ".join(tool.name for tool in tools[:most]) + rest
