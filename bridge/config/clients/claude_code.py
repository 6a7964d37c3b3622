"""Claude Code's `.mcp.json` and `~/.claude.json`, with the permissions in its settings files."""

import os
import sys
from functools import cached_property
from pathlib import Path

from ...jsonio import Json
from ..files import dig, read_if_there, table
from ..problems import SourceLocation
from .base import ClientFile, Part, claude_code_globs, home

MANAGED_FOLDERS = {
    "darwin": "/Library/Application Support/ClaudeCode",
    "win32": r"C:\Program Files\ClaudeCode",
}


def user_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or home() / ".claude")


def user_file() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or home(), ".claude.json")


def managed_folder() -> Path:
    return Path(MANAGED_FOLDERS.get(sys.platform, "/etc/claude-code"))


def repository_of(folder: Path) -> Path:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def settings_in(project: Path) -> list[Part]:
    """The settings files that apply to a session in this folder, weakest first."""
    paths = [
        user_folder() / "settings.json",
        project / ".claude" / "settings.json",
        *(folder / ".claude" / "settings.local.json" for folder in (repository_of(project), project)),
        managed_folder() / "managed-settings.json",
        *sorted(managed_folder().glob("managed-settings.d/*.json")),
    ]
    return [(read_if_there(path), SourceLocation(str(path))) for path in dict.fromkeys(paths)]


def project_parts(data: Json, top: SourceLocation) -> list[Part]:
    """The project's sections of `~/.claude.json`, keyed by working directory or repository root."""
    if not isinstance(projects := dig(data, top, "projects"), dict):
        return []
    return [
        (table(projects[key], top.at("projects", key)), top.at("projects", key))
        for folder in dict.fromkeys((repository_of(Path.cwd()), Path.cwd()))
        for key in projects
        if os.path.normcase(os.path.normpath(key)) == os.path.normcase(folder)
    ]


def passes_environment() -> bool:
    return os.environ.get("CLAUDE_CODE_MCP_ALLOWLIST_ENV", "").lower() not in ("1", "true")


class ClaudeCodeFile(ClientFile):
    def __init__(self, path: Path, data: Json) -> None:
        super().__init__(path, data)
        self.passes_environment = passes_environment()

    @cached_property
    def parts(self) -> list[Part]:
        return [(self.data, self.top), *project_parts(self.data, self.top)]

    @cached_property
    def settings(self) -> list[Part]:
        return [*self.parts, *settings_in(self.project or Path.cwd())]

    def globs(self, rule: str, server: str) -> list[str]:
        return claude_code_globs(rule, server)

    def take_own_keys(self, entry: Json, place: SourceLocation) -> Json:
        # Claude Code sets this variable for programs that it starts. If it is set, Claude Code started us.
        if "command" in entry and (folder := os.environ.get("CLAUDE_PROJECT_DIR")):
            return {"env": {"CLAUDE_PROJECT_DIR": folder}, "roots": [folder]}
        return {}
