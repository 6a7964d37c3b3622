"""The tools that the client sent: which stay as they are, and which the bridge adopts."""

import re
from collections.abc import Sequence
from fnmatch import translate
from itertools import accumulate

from ..jsonio import Json, digest, dumps
from .blocks import without
from .parsing import MANY_TOOLS_BYTES
from .request import ClientRequest

# Claude Code's own search.
TOOL_SEARCH = "ToolSearch"
# Frameworks end their loop when the model calls one of these, so it must always see them.
_OUTPUT_TOOLS = ("final_result*", "final_answer")


class ClientTools:
    def __init__(self, request: ClientRequest, keep: Sequence[str]) -> None:
        tools: list[Json] = request.body.get("tools") or []
        types = {tool.get("type") or "custom" for tool in tools}
        self.code_version = next((kind for kind in types if kind.startswith("code_execution_")), None)
        self.has_search = any(kind.startswith("tool_search_tool_") for kind in types)
        self.strict = any(tool.get("strict") for tool in tools)
        self.adopted = [] if self.has_search else _adoptable(request, tools, keep)
        self.adopted_names = {tool["name"] for tool in self.adopted}
        self.kept = [tool for tool in tools if tool.get("name") not in self.adopted_names]
        self.names = {tool["name"] for tool in self.kept if "name" in tool}
        # The names that the bridge's own copies of these tools would have.
        self.twins = {our_spelling(t["name"]) for t in self.kept if "name" in t and not _lingers(request, t)}
        self.adopted_key = digest(request.tools_key, sorted(self.names)) if self.adopted else ""
        # A deferred tool cannot have a cache marker, so ours stands in for it.
        self.moved_marker = next((t["cache_control"] for t in self.adopted if t.get("cache_control")), None)
        forced = request.tool_choice.get("name")
        # A tool of ours that `tool_choice` names must be loaded, and callable directly.
        self.forces_ours = None if forced in self.names else forced
        loaded = [without(tool, "cache_control") for tool in self.kept if not tool.get("defer_loading")]
        self.digest = digest(loaded, self.forces_ours)


def our_spelling(name: str) -> str:
    """What the bridge calls a tool that a client calls `mcp__<server>__<tool>`."""
    return name.removeprefix("mcp__").replace("-", "_")


def _lingers(request: ClientRequest, tool: Json) -> bool:
    """Claude Code goes on sending an MCP tool that it once found, even after its server has gone."""
    return request.from_claude_code and bool(tool.get("defer_loading")) and tool["name"].startswith("mcp__")


def _adoptable(request: ClientRequest, tools: list[Json], keep: Sequence[str]) -> list[Json]:
    if not request.tools_key or any(map(_manages_itself, tools)):
        return []
    plain = [t for t in tools if t.get("type") in (None, "custom") and t.get("name") and "input_schema" in t]
    from_mcp = [tool for tool in plain if tool["name"].startswith("mcp__")]
    if from_mcp or request.from_claude_code:
        plain = from_mcp
    if not any(size > MANY_TOOLS_BYTES for size in accumulate(len(dumps(tool)) + 1 for tool in plain)):
        return []
    # A tool that has the API's name for its sandbox stays, and so moves our scripts to the local engine.
    named = {
        "code_execution",
        request.tool_choice.get("name"),
        *re.findall(r"[\w-]+", " ".join(request.system)),
    }
    is_kept = re.compile("|".join(map(translate, (*keep, *_OUTPUT_TOOLS)))).match
    return [
        tool for tool in plain if not (tool.get("strict") or tool["name"] in named or is_kept(tool["name"]))
    ]


def _manages_itself(tool: Json) -> bool:
    callers = tool.get("allowed_callers")
    is_for_code = callers and set(callers) != {"direct"}
    return bool(is_for_code or tool.get("defer_loading")) or tool.get("name") == TOOL_SEARCH
