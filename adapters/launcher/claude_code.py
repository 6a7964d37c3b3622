"""What `ptc-bridge run` does for Claude Code."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

from ...config.clients.claude_code import user_folder
from ...errors import BridgeError
from ...jsonio import BAD_JSON, Json, dumps, loads
from ...takeover.session import ClaudeCodeSession
from .child import BASE_URL, arguments_start


@dataclass(frozen=True)
class ClaudeCode:
    program: Sequence[str]
    arguments: Sequence[str]

    # Use the local engine. The container's instructions cost more than a list of tool names, and it would
    # give the model a second shell, with other files than those of its Bash tool.
    defaults: ClassVar[Json] = {"engine": "local"}

    @classmethod
    def within(cls, command: Sequence[str]) -> Self | None:
        start = arguments_start(command, "claude", "@anthropic-ai/claude-code")
        return cls(command[:start], command[start:]) if start else None

    @cached_property
    def session(self) -> ClaudeCodeSession:
        return ClaudeCodeSession(self.arguments)

    def base_url(self) -> str | None:
        """The one in the user's settings, which Claude Code prefers to the environment's."""
        for path in _project_settings():
            if _url_in(path):
                raise BridgeError(
                    f"{path} sets {BASE_URL}. A project does not choose where the bridge sends your key, "
                    "so name the URL with --upstream."
                )
        return _url_in(_user_settings())

    def prepare(self, variables: dict[str, str], served: Sequence[str], permissions: Json) -> list[str]:
        """Adds to `variables`. Gives a command that leaves the `served` servers to the bridge."""
        # With a base URL of its own, it would otherwise send every tool with every request.
        variables.setdefault("ENABLE_TOOL_SEARCH", "true")
        # This list is joined with the user's own, and holds wherever a server is configured.
        settings: Json = {"deniedMcpServers": [{"serverName": name} for name in served]} if served else {}
        if permissions:
            settings["permissions"] = permissions
        has_own = any(word.partition("=")[0] == "--settings" for word in self.arguments)
        if rival := next(filter(_url_in, [*_project_settings(), _user_settings()]), None):
            if has_own:
                raise BridgeError(
                    f"With --settings, {BASE_URL} in {rival} would lead past the bridge. "
                    "Set it in the environment instead."
                )
            settings["env"] = {BASE_URL: variables[BASE_URL]}
        # Only the last `--settings` counts.
        flags = ["--managed-settings" if has_own else "--settings", dumps(settings).decode()]
        return [*self.program, *(flags if settings else []), *self.arguments]


def _user_settings() -> Path:
    return user_folder() / "settings.json"


def _project_settings() -> list[Path]:
    paths = (Path.cwd() / ".claude" / name for name in ("settings.local.json", "settings.json"))
    return [path for path in paths if path != _user_settings()]


def _url_in(path: Path) -> str | None:
    try:
        return str(loads(path.read_bytes())["env"][BASE_URL]) or None
    except (OSError, LookupError, TypeError, *BAD_JSON):
        return None
