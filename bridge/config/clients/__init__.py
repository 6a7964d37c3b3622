"""Taking servers from the config files of other MCP clients."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import ConfigError
from ...jsonio import Json
from ..files import language
from ..models import Server
from ..problems import SourceLocation, suggestion
from .base import ClientFile
from .claude_code import ClaudeCodeFile
from .codex import CodexFile
from .continue_dev import ContinueFile
from .gemini import GeminiFile, is_gemini
from .goose import GooseFile
from .opencode import OpencodeFile, is_opencode
from .zed import ZedFile


@dataclass
class Imported:
    servers: dict[str, Server] = field(default_factory=dict)
    places: dict[str, SourceLocation] = field(default_factory=dict)
    # The name of every entry that was read, also of those that are switched off.
    seen: set[str] = field(default_factory=set)
    # For each entry that was left out, where it is and why.
    skipped: dict[str, str] = field(default_factory=dict)
    # The local servers to which their own client gives all of its variables.
    inheriting: set[str] = field(default_factory=set)
    # The variables that the importing `bridge.toml` refers to.
    own_variables: list[str] = field(default_factory=list)

    def add(self, name: str, server: Server, place: SourceLocation) -> None:
        if self.servers.setdefault(name, server) != server:
            raise place.error(f"another server has this name, at {self.places[name]}; rename one")
        self.places[name] = place


def is_client_file(path: Path, text: str, data: Json) -> bool:
    """Whether this is an MCP client's file and not a `bridge.toml`. Of the clients, only Codex uses TOML."""
    if language(path, text) != "TOML":
        return True
    return path.absolute().parent.name == ".codex" or ("mcp_servers" in data and path.name != "bridge.toml")


def import_servers(
    path: Path, text: str, data: Json, into: Imported, only: Sequence[str] | None = None
) -> None:
    """Add the file's servers to `into`. A faulty entry is skipped, and a faulty file raises `ConfigError`."""
    file = _reader(path, text, data)(path, data)
    _refuse_our_settings(data, file.top, language(path, text))
    entries = file.entries()
    for name in dict.fromkeys(entries if only is None else only):
        into.seen.add(name)
        try:
            if name not in entries:
                raise file.top.error(f'has no server named "{name}"{suggestion(name, entries)}')
            server = file.server(name, *entries[name])
        except ConfigError as error:
            into.skipped[name] = str(error).replace("\n", "; ")
            continue
        if server:
            into.add(name, server, entries[name][1])
            if server.command and file.passes_environment and "inherit_env" not in server.model_fields_set:
                into.inheriting.add(name)


def _reader(path: Path, text: str, data: Json) -> type[ClientFile]:
    if language(path, text) == "TOML":
        return CodexFile
    if isinstance(data.get("mcpServers"), list):
        return ContinueFile
    if language(path, text) == "YAML" and "extensions" in data:
        return GooseFile
    if "context_servers" in data:
        return ZedFile
    if path.name in (".mcp.json", ".claude.json") or "projects" in data:
        return ClaudeCodeFile
    if is_opencode(path, data):
        return OpencodeFile
    return GeminiFile if is_gemini(path, data) else ClientFile


def _refuse_our_settings(data: Json, top: SourceLocation, language: str) -> None:
    """Refuse the bridge's access settings in a client's file. Ignoring them would silently allow access."""
    agents, rules = data.get("agents"), data.get("rules")
    found = {
        # Continue has `rules` too, which are prompts.
        "rules": isinstance(rules, list)
        and (language != "YAML" or any(isinstance(rule, dict) and "effect" in rule for rule in rules)),
        "rate_limits": "rate_limits" in data,
        "budgets": "budgets" in data,
        "oidc": "oidc" in data,
        "operator_token": "operator_token" in data,
        "zero_data_retention": "zero_data_retention" in data,
        "default": data.get("default") in ("ask", "deny"),
        "agents": isinstance(agents, dict)
        and any(isinstance(agent, dict) and agent.keys() & {"token", "tokens"} for agent in agents.values()),
    }
    for key, is_ours in found.items():
        if is_ours:
            cause = "is not read from a client's file; put it in a bridge.toml that imports this file"
            raise top.at(key).error(cause)
