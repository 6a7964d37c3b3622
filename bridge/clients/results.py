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
    # It follows the last reply, so the model has not read it yet.
    is_new: bool


def client_results(
    request: ClientRequest,
    profile: ClientProfile,
    keep: Sequence[str],
    *,
    start: int | None = None,
    of_any_tool: bool = False,
) -> list[ClientResult]:
    """Those that are plain text and not small: the new ones, and any from the message at `start` on.

    `of_any_tool` includes the results of tools that the request no longer has.
    """
    messages = request.messages
    replies = (n for n in reversed(range(len(messages))) if messages[n]["role"] == "assistant")
    last_reply = next(replies, len(messages))
    start = last_reply if start is None else min(start, last_reply)
    blocks = [(at, block) for at in range(start, len(messages)) for block in blocks_of(messages[at])]
    large = [(at, block) for at, block in blocks if block["type"] == "tool_result" and _is_long_text(block)]
    if not large:
        return []
    calls = {
        block.get("id"): block
        for _, block in blocks
        if block["type"] == "tool_use" and not script_of(block)
        if isinstance(block.get("name"), str) and isinstance(block.get("input"), dict)
    }
    tools = [tool for tool in request.body.get("tools") or () if tool.get("name")]
    if of_any_tool:
        gone = {call["name"] for call in calls.values()} - {tool["name"] for tool in tools}
        tools += [{"name": name} for name in gone]
    names, found = _shortened_tools(tools, profile, keep), []
    for at, block in large:
        if (call := calls.get(block.get("tool_use_id"))) and call["name"] in names:
            cleaned, notes = profile.clean_result(block)
            text = "".join(f"\n{note['text']}" for note in notes)
            result, sent_id, is_new = result_of(cleaned), result_of(block).id, at > last_reply
            found.append(ClientResult(call["id"], call["name"], call["input"], result, sent_id, text, is_new))
    return found


def _is_long_text(block: Json) -> bool:
    parts = blocks_of(block)
    return (
        not block.get("is_error")
        and all(part["type"] == "text" and not part.get("citations") for part in parts)
        and sum(len(part.get("text") or "") for part in parts) >= MIN_CHARS
    )


def _shortened_tools(tools: list[Json], profile: ClientProfile, keep: Sequence[str]) -> set[str]:
    plain = [tool for tool in tools if tool.get("type") in (None, "custom")]
    names = {tool["name"] for tool in profile.adoptable(plain)}
    spelled = {tool["name"].lower() for tool in tools}
    if spelled & _SHELLS and spelled & _EDITORS:
        names = {name for name in names if name.startswith(_FROM_MCP)}
    return {name for name in names if not any(fnmatchcase(name, glob) for glob in keep)}
