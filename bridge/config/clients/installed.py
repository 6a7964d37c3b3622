"""Where each client keeps its MCP servers."""

from pathlib import Path

import platformdirs

from . import claude_code, codex, continue_dev, goose, opencode, zed
from .base import home


def config_files() -> dict[Path, str]:
    """The clients' config files that exist for this user and working directory, with each client's name."""
    apps, here = platformdirs.user_config_path(roaming=True), Path.cwd()
    vs_code = apps / "Code" / "User"
    continue_folders = (continue_dev.user_folder(), here / ".continue")
    paths = {
        "Claude Code": [claude_code.user_file(), here / ".mcp.json"],
        "Claude Desktop": [apps / "Claude" / "claude_desktop_config.json"],
        "Cursor": [folder / ".cursor" / "mcp.json" for folder in (home(), here)],
        "VS Code": [vs_code / "mcp.json", vs_code / "settings.json", here / ".vscode" / "mcp.json"],
        "Windsurf": [home() / ".codeium" / "windsurf" / "mcp_config.json"],
        "Gemini CLI": [folder / ".gemini" / "settings.json" for folder in (home(), here)],
        "Cline": [vs_code / "globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json"],
        "Roo": [
            vs_code / "globalStorage/rooveterinaryinc.roo-cline/settings/mcp_settings.json",
            here / ".roo/mcp.json",
        ],
        "Codex": [codex.user_file(), here / ".codex" / "config.toml"],
        "opencode": [*opencode.user_files(), here / "opencode.json", here / "opencode.jsonc"],
        "Zed": [zed.user_file(), here / ".zed" / "settings.json"],
        "Continue": [
            continue_dev.user_folder() / "config.yaml",
            *(path for folder in continue_folders for path in sorted(folder.glob("mcpServers/*.[jy]*"))),
        ],
        "Goose": [goose.user_file()],
    }
    return {path: client for client, found in paths.items() for path in found if path.is_file()}
