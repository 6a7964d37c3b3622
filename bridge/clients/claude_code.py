"""Claude Code's habits, and the phrases of its that the bridge matches."""

import re

from ..core.blocks import blocks_of, text_block
from ..formats.request import ClientRequest
from ..jsonio import Json, dumps
from .profile import ContextSizingClient

TOOL_SEARCH = "ToolSearch"
# It wraps its own notes to the model in this tag.
_REMINDER = re.compile(r"\s*<system-reminder>.*</system-reminder>\s*", re.DOTALL)


class ClaudeCode(ContextSizingClient):
    search_tool = TOOL_SEARCH

    def should_pass_through(self, request: ClientRequest) -> bool:
        # Its WebSearch is a request of its own, with that one tool.
        return [tool.get("name") for tool in request.body.get("tools") or ()] == ["web_search"]

    def adoptable(self, tools: list[Json]) -> list[Json]:
        return [tool for tool in tools if tool["name"].startswith("mcp__")]

    def is_stale(self, tool: Json) -> bool:
        # It goes on sending an MCP tool that it once found, even after its server has gone.
        return bool(tool.get("defer_loading")) and tool["name"].startswith("mcp__")

    def clean_result(self, block: Json) -> tuple[Json, list[Json]]:
        parts, notes = list(blocks_of(block)), []
        while parts and self.is_own_note(parts[-1]):
            notes.append(parts.pop()["text"])
        # Where the result is one string, they follow it after an empty line.
        own, start, rest = (parts[-1].get("text") or "" if parts else "").partition("\n\n<system-reminder>")
        if start and rest.rstrip().endswith("</system-reminder>"):
            notes.append(rest)
            parts[-1] = text_block(own)
        if not notes:
            return block, []
        # A tool could have written them too, so they must not pass for the user's or the client's words.
        text = re.sub("</?system-reminder>", "", "".join(reversed(notes))).strip().replace("<", "&lt;")
        quoted = f"Quoted from the end of a tool's result: {dumps(text).decode()}"
        return {**block, "content": parts}, [text_block(f"<system-reminder>{quoted}</system-reminder>")]

    def is_own_note(self, block: Json) -> bool:
        return block["type"] == "text" and _REMINDER.fullmatch(block.get("text") or "") is not None


def is_restricted_subagent(request: ClientRequest) -> bool:
    """A subagent that may not even search was given a short list of tools, and ours are not on it.

    Its header tells, since a gateway in between may replace the user agent.
    """
    if "x-claude-code-agent-id" not in request.http.headers:
        return False
    return all(tool.get("name") != TOOL_SEARCH for tool in request.body.get("tools") or ())
