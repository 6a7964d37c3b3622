"""How Claude Code differs from other clients, and every phrase of Claude Code's that the bridge matches."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from .. import prompts
from ..core.blocks import blocks_of, result_of, text_block
from ..formats.request import ClientRequest
from ..jsonio import BAD_JSON, Json, dumps, estimate_tokens, loads
from ..result import Result
from .profile import ContextSizingClient

TOOL_SEARCH = "ToolSearch"
# It wraps its own notes to the model in this tag.
_REMINDER = re.compile(r"\s*<system-reminder>.*</system-reminder>\s*", re.DOTALL)
# It saves a result that is too large for the model to a file, and sends one of two notices.
_SAVED = re.compile(
    r"<persisted-output>\nOutput too large \(.*?\)\. Full output saved to: (?P<path>.+)\n"
    r"|Error: result \(.*?\) exceeds maximum allowed tokens\. Output has been saved to (?P<other>.+)\.\n"
    r"(?P<blocks>Format: JSON array with schema: \[\{type: string, text: string)?"
)
_NO_OUTPUT = re.compile(r"\(mcp__\S+ completed with no output\)")
# The start of the error for a call that a hook or the user did not let run.
_REFUSED = re.compile(
    r"PreToolUse:\S+ hook error: |Permission denied by (PermissionRequest )?hook"
    r"|The user doesn't want to proceed with this tool use"
)
# What makes one of its notes more than a reminder: such a refusal, a hook that objects after the call,
# or words that the user typed meanwhile.
_URGENT = re.compile(
    rf"{_REFUSED.pattern}| hook blocking error from command| hook stopped continuation: "
    r"|The user sent a new message while you were working"
)


class ClaudeCode(ContextSizingClient):
    search_tool = TOOL_SEARCH
    # Claude Code treats the stream as broken at the first delta of an `mcp_tool_use`.
    reads_connector_blocks = False
    # 50,000 characters.
    max_result_tokens = 12_500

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
        # A script may catch this error and go on, so the model gets it as a note too.
        if block.get("is_error") and _REFUSED.match(own):
            notes.append(f"{own}\n")
        if not notes:
            return block, []
        # A tool could have written them too, so they must not pass for the user's or the client's words.
        text = re.sub("</?system-reminder>", "", "".join(reversed(notes))).strip().replace("<", "&lt;")
        quoted = f"Quoted from the end of a tool's result: {dumps(text).decode()}"
        return {**block, "content": parts}, [text_block(f"<system-reminder>{quoted}</system-reminder>")]

    def original_result(self, result: Result, folder: Path | None, limit: int) -> Result:
        if _NO_OUTPUT.fullmatch(result.text):
            return Result("")
        notice = _SAVED.match(result.text)
        return _saved_result(notice, folder, limit) if notice else result

    def is_own_note(self, block: Json) -> bool:
        return block["type"] == "text" and _REMINDER.fullmatch(block.get("text") or "") is not None

    def is_reminder(self, message: Json) -> bool:
        # For the newest models, its notes come as system messages.
        return all(
            (message["role"] == "system" or self.is_own_note(block))
            and not _URGENT.search(block.get("text") or "")
            for block in blocks_of(message)
        )

    def stops_script(self, message: Json) -> bool:
        return not self.is_reminder(message)


def _saved_result(notice: re.Match[str], folder: Path | None, limit: int) -> Result:
    """A tool could forge the notice, so only a file among Claude Code's saved results is read."""
    name = notice["path"] or notice["other"]
    with suppress(OSError, ValueError, TypeError, KeyError, *BAD_JSON):
        path = Path(name).resolve()
        is_its_own = folder and path.is_relative_to(folder.resolve()) and path.parent.name == "tool-results"
        if is_its_own and path.is_file() and path.stat().st_size <= limit:
            text = path.read_bytes().decode()
            is_blocks = notice["blocks"] or path.suffix == ".json"
            return result_of({"content": loads(text)}) if is_blocks else Result(text)
    return Result.error(prompts.saved_by_client(name))


def tokens_listed(names: Iterable[str]) -> int:
    """What Claude Code would spend on naming these tools, if they were its own."""
    return estimate_tokens("\nmcp__".join(names))


def is_subagent(request: ClientRequest) -> bool:
    """Whether a Claude Code subagent sent this.

    We check a header, as a gateway may replace the user agent.
    """
    return "x-claude-code-agent-id" in request.http.headers


def is_restricted_subagent(request: ClientRequest) -> bool:
    """Whether this is a subagent without ToolSearch.

    It was given a fixed list of tools, and ours are not on it.
    """
    if not is_subagent(request):
        return False
    return all(tool.get("name") != TOOL_SEARCH for tool in request.body.get("tools") or ())
