"""The tools that the client sent: which stay as they are, and which the bridge adopts."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import translate
from itertools import accumulate
from operator import itemgetter, methodcaller
from typing import Any

from ..config.globs import selects
from ..core.blocks import blocks_of, without
from ..formats.request import MANY_TOOLS_BYTES, ClientRequest
from ..jsonio import Json, digest, dumps
from .claude_code import TOOL_SEARCH
from .profile import ClientProfile

# Frameworks end their loop when the model calls one of these, so it must always see them.
_OUTPUT_TOOLS = ("final_result*", "final_answer")
_name_of, _is_strict = itemgetter("name"), methodcaller("get", "strict")


class ClientTools:
    def __init__(self, request: ClientRequest, profile: ClientProfile, keep: Sequence[str]) -> None:
        tools: list[Json] = request.body.get("tools") or []
        changed: list[Json] = []
        self.removed: set[str] = set()
        for kind, tool in _tool_changes(request.messages):
            changed.append(tool)
            if kind == "tool_removal":
                self.removed.add(tool["name"])
            else:
                self.removed.discard(tool["name"])
        self.code_version: str | None = None
        self.has_search = False
        for tool in tools:
            if (kind := tool.get("type") or "").startswith("code_execution_"):
                self.code_version = kind
            self.has_search |= kind.startswith("tool_search_tool_")
        self.strict = any(map(_is_strict, (*tools, *changed)))
        self.adopted = [] if self.has_search else _adoptable(request, profile, changed, keep)
        self.kept, self.adopted_names, self.moved_marker = tools, set(map(_name_of, self.adopted)), None
        if self.adopted:
            self.kept = [tool for tool in tools if tool.get("name") not in self.adopted_names]
            # A deferred tool cannot have a cache marker, so ours stands in for it.
            self.moved_marker = next(filter(None, (tool.get("cache_control") for tool in self.adopted)), None)
        # A call to any of these goes straight to the client.
        self.names: set[str] = set()
        # The definitions of those that it can run now.
        self.usable: list[Json] = []
        for tool in (*self.kept, *changed):
            if "name" in tool:
                self.names.add(tool["name"])
                if not profile.is_stale(tool):
                    self.usable.append(tool)
        # The MCP tools that its own search has loaded. They stay as they are, and scripts can call them.
        self.searched: list[Json] = []
        if profile.search_tool in self.names and any(tool.get("defer_loading") for tool in tools):
            self.searched = [
                tool
                for tool in profile.adoptable(_plain([*tools, *changed]))
                if not (tool["name"] in self.removed or selects(keep, tool["name"]))
            ]
        self.adopted_key = digest(request.tools_key, sorted(self.names)) if self.adopted else ""
        forced = request.tool_choice.get("name")
        # A tool of ours that `tool_choice` names must be loaded, and callable directly.
        self.forces_ours = None if forced in self.names else forced
        loaded = [without(tool, "cache_control") for tool in self.kept if not tool.get("defer_loading")]
        self.digest = digest(loaded, self.forces_ours)


def _tool_changes(messages: list[Json]) -> Iterator[tuple[Any, Json]]:
    """Each addition or removal of a tool in mid-conversation, with its definition or its reference."""
    for index, message in enumerate(messages):
        # After compaction, the summary opens the history and carries the changes that it replaces.
        if message["role"] == "system" or index < 2:
            for block in blocks_of(message):
                changes = block.get("tool_changes") if block["type"] == "compaction" else [block]
                for change in changes if isinstance(changes, list) else ():
                    tool = change.get("tool") if isinstance(change, dict) else None
                    if isinstance(tool, dict) and "server_name" not in tool:
                        tool = tool.get("definition", tool)
                        if isinstance(tool, dict) and isinstance(tool.get("name"), str):
                            yield change.get("type"), tool


def _adoptable(
    request: ClientRequest, profile: ClientProfile, changed: list[Json], keep: Sequence[str]
) -> list[Json]:
    tools = request.body.get("tools") or []
    if not request.tools_key or any(map(_manages_itself, tools)):
        return []
    plain = profile.adoptable(_plain(tools))
    if not any(size > MANY_TOOLS_BYTES for size in accumulate(len(dumps(tool)) + 1 for tool in plain)):
        return []
    named = {
        # A tool that has the API's name for its sandbox stays, and so moves our scripts to the local engine.
        "code_execution",
        request.tool_choice.get("name"),
        *(tool["name"] for tool in changed),
        *re.findall(r"[\w-]+", " ".join(request.system)),
    }
    is_kept = re.compile("|".join(map(translate, (*keep, *_OUTPUT_TOOLS)))).match
    return [
        tool for tool in plain if not (tool.get("strict") or tool["name"] in named or is_kept(tool["name"]))
    ]


def _plain(tools: list[Json]) -> list[Json]:
    return [t for t in tools if t.get("type") in (None, "custom") and t.get("name") and "input_schema" in t]


def _manages_itself(tool: Json) -> bool:
    callers = tool.get("allowed_callers")
    is_for_code = callers and set(callers) != {"direct"}
    return bool(is_for_code or tool.get("defer_loading")) or tool.get("name") == TOOL_SEARCH
