"""The results of a client's own tools that the bridge may shorten."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from ..core.blocks import blocks_of, result_of, script_of
from ..formats.request import ClientRequest
from ..jsonio import Json
from ..result import Result
from ..results import MIN_CHARS
from .profile import ClientProfile

# A coding client is known by having a shell and an editor. It has tuned what its own tools return, and its
# edits depend on the exact text.
_SHELLS = {"bash", "shell", "execute_command", "execute_bash", "run_terminal_cmd", "run_shell_command"}
_SHELLS |= {"run_in_terminal", "terminal", "exec_command"}
_EDITORS = {"edit", "edit_file", "replace", "replace_in_file", "apply_diff", "apply_patch", "search_replace"}
_EDITORS |= {"str_replace_editor", "str_replace_based_edit_tool", "replace_string_in_file"}
# How such clients name the tools of MCP servers.
_FROM_MCP = ("mcp_", "use_mcp_tool")


class ClientResult(NamedTuple):
    call_id: str
    tool: str
    arguments: Json
    result: Result
    # Names the text as the client sent it.
    sent_id: str
    # What the client put after it for the model.
    notes: str


def client_results(
    request: ClientRequest, profile: ClientProfile, keep: Sequence[str], *, only_new: bool = True
) -> list[ClientResult]:
    """Those that are plain text and not small. The new ones follow the last reply."""
    messages = request.messages
    if only_new:
        replies = (n for n in reversed(range(len(messages))) if messages[n]["role"] == "assistant")
        messages = messages[next(replies, len(messages)) :]
    blocks = [block for message in messages for block in blocks_of(message)]
    large = [block for block in blocks if block["type"] == "tool_result" and _is_long_text(block)]
    if not large:
        return []
    calls = {b.get("id"): b for b in blocks if b["type"] == "tool_use" and not script_of(b)}
    tools, found = _shortened_tools(request, profile, keep), []
    for block in large:
        call = calls.get(block.get("tool_use_id"), {})
        if (
            isinstance(name := call.get("name"), str)
            and name in tools
            and isinstance(call.get("input"), dict)
        ):
            cleaned, notes = profile.clean_result(block)
            text = "".join(f"\n{note['text']}" for note in notes)
            found.append(
                ClientResult(call["id"], name, call["input"], result_of(cleaned), result_of(block).id, text)
            )
    return found


def _is_long_text(block: Json) -> bool:
    parts = blocks_of(block)
    return (
        not block.get("is_error")
        and all(part["type"] == "text" and not part.get("citations") for part in parts)
        and sum(len(part.get("text") or "") for part in parts) >= MIN_CHARS
    )


def _shortened_tools(request: ClientRequest, profile: ClientProfile, keep: Sequence[str]) -> set[str]:
    tools = [tool for tool in request.body.get("tools") or () if tool.get("name")]
    plain = [tool for tool in tools if tool.get("type") in (None, "custom")]
    names = {tool["name"] for tool in profile.adoptable(plain)}
    spelled = {tool["name"].lower() for tool in tools}
    if spelled & _SHELLS and spelled & _EDITORS:
        names = {name for name in names if name.startswith(_FROM_MCP)}
    return {name for name in names if not any(fnmatchcase(name, glob) for glob in keep)}
