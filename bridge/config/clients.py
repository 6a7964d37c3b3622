"""The servers in another MCP client's JSON file."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ..jsonio import Json
from .entries import COMMENT_MARKS, URL_KEYS, ClientEntry, Unusable
from .files import names, once, parse_json, table
from .models import Server
from .problems import Keys, Place, plain, suggestion
from .variables import Variables

ROOTS: list[Keys] = [("mcpServers",), ("servers",), ("mcp", "servers"), ("mcp.servers",), ("mcp_servers",)]
CLIENT_FOLDERS = (".vscode", ".cursor", ".gemini", ".roo")
GEMINI_KEYS = {"httpUrl", "includeTools", "excludeTools", "trust"}

# Where Gemini CLI and Claude Code limit servers and tools outside their entries.
ALLOWED_SERVERS: list[Keys] = [("mcp", "allowed"), ("allowMCPServers",)]
EXCLUDED_SERVERS: list[Keys] = [("mcp", "excluded"), ("excludeMCPServers",), ("disabledMcpServers",)]
EXCLUDED_TOOLS: list[Keys] = [("tools", "exclude"), ("excludeTools",), ("permissions", "deny")]


@dataclass
class Imported:
    servers: dict[str, Server] = field(default_factory=dict)
    places: dict[str, Place] = field(default_factory=dict)
    # For each entry that was left out, where it is and why.
    skipped: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, server: Server, place: Place) -> None:
        if self.servers.setdefault(name, server) != server:
            raise place.error(f"another server has this name, at {self.places[name]}; rename one")
        self.places[name] = place


def import_servers(path: Path, text: str, into: Imported) -> None:
    data, top = parse_json(path, text), Place(str(path))
    _refuse_our_policy(data, top)
    # The file as a whole, then Claude Code's part of it for this folder, which overrides.
    parts = [(data, top), *_claude_project(data, top)]
    entries = {name: found for part, place in parts for name, found in _entries(part, place).items()}
    if not entries and not ("projects" in data or any(_dig(data, root, top) is not None for root in ROOTS)):
        entries = _bare_entries(data, top)

    def lists(where: list[Keys]) -> Iterator[list[str]]:
        for part, place in parts:
            for keys in where:
                if (value := _dig(part, keys, place)) is not None:
                    yield names(value, place.at(*keys))

    project = _project_folder(path)
    variables = Variables(project or Path.cwd(), bare=_is_gemini(path, entries))
    allowed = [set(found) for found in lists(ALLOWED_SERVERS)]
    excluded = {name for found in lists(EXCLUDED_SERVERS) for name in found}
    denied = [tool for found in lists(EXCLUDED_TOOLS) for tool in found]
    for name, (value, place) in entries.items():
        if name in excluded or not all(name in found for found in allowed):
            continue
        entry, tools = ClientEntry(value, place, variables), _denied_tools(name, denied)
        try:
            if entry.is_on() and "*" not in tools:
                into.add(name, entry.server(name, project, tools), place)
        except Unusable as reason:
            into.skipped[name] = f"{place}: {reason}"


def _dig(data: Any, keys: Keys, place: Place) -> Any:
    for depth, key in enumerate(keys, 1):
        data = once(data.get(key), place.at(*keys[:depth])) if isinstance(data, dict) else None
    return data


def _entries(part: Json, place: Place) -> dict[str, tuple[Any, Place]]:
    entries: dict[str, tuple[Any, Place]] = {}
    for root in ROOTS:
        for name, value in table(_dig(part, root, place), place.at(*root)).items():
            if value is None or (isinstance(value, str) and name.startswith((*COMMENT_MARKS, "comment"))):
                continue
            if entries.setdefault(name, (value, place.at(*root, name)))[0] != value:
                raise place.at(*root, name).error(f"another server has this name, at {entries[name][1]}")
    return entries


def _bare_entries(data: Json, top: Place) -> dict[str, tuple[Any, Place]]:
    """Claude Code's plugins list servers with no key around them."""
    starts = {"command", *URL_KEYS}
    if data and all(isinstance(value, dict) and starts & {*map(plain, value)} for value in data.values()):
        return {name: (value, top.at(name)) for name, value in data.items()}
    for key in data:
        if (key,) in ROOTS:
            raise top.at(key).error("should be a table of names and values")
        if hint := suggestion(key, ("mcpServers", "servers")):
            raise top.at(key).error(f"unknown key{hint}")
    raise top.error('has no "mcpServers" or "servers"; the bridge\'s own settings go in a TOML file')


def _claude_project(data: Json, top: Place) -> list[tuple[Json, Place]]:
    """Claude Code files a project under its working directory, or the root of its repository."""
    if not isinstance(projects := _dig(data, ("projects",), top), dict):
        return []
    here = Path.cwd()
    repository = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    return [
        (table(projects[key], top.at("projects", key)), top.at("projects", key))
        for folder in dict.fromkeys((repository, here))
        for key in projects
        if os.path.normcase(os.path.normpath(key)) == os.path.normcase(folder)
    ]


def _project_folder(path: Path) -> Path | None:
    """The project that the file belongs to. A file in the home folder serves them all."""
    folder = path.absolute().parent
    if folder.name in CLIENT_FOLDERS:
        return None if folder.parent == Path(os.path.expanduser("~")) else folder.parent
    return folder if path.name == ".mcp.json" else None


def _is_gemini(path: Path, entries: dict[str, tuple[Any, Place]]) -> bool:
    if "gemini" in f"{path.absolute().parent.name}/{path.name}".lower():
        return True
    return any(
        (isinstance(value, dict) and GEMINI_KEYS & value.keys())
        or (path.name == "settings.json" and place.keys[0] == "mcpServers")
        for value, place in entries.values()
    )


def _denied_tools(server: str, denied: list[str]) -> list[str]:
    """What a file-wide list denies of one server. It has `mcp__server__tool`, `server__tool` or `tool`."""
    tools = []
    for name in denied:
        owner, separator, tool = name.removeprefix("mcp__").partition("__")
        if (rest := f"{name.removeprefix('mcp__')}__").startswith(f"{server}__") and "__" in name:
            tools.append(rest.removeprefix(f"{server}__").removesuffix("__") or "*")
        elif not separator and not name.startswith("mcp__"):
            tools.append(name)
        elif fnmatchcase(server, owner):
            tools.append(tool or "*")
    return tools


def _refuse_our_policy(data: Json, top: Place) -> None:
    """Ignoring these would leave open what the writer meant to close."""
    agents = data.get("agents")
    found = {
        "rules": isinstance(data.get("rules"), list),
        "rate_limits": "rate_limits" in data,
        "operator_token": "operator_token" in data,
        "zero_data_retention": "zero_data_retention" in data,
        "default": data.get("default") in ("ask", "deny"),
        "agents": isinstance(agents, dict)
        and any(isinstance(agent, dict) and "token" in agent for agent in agents.values()),
    }
    for key, is_ours in found.items():
        if is_ours:
            raise top.at(key).error("is not read from JSON; put it in a bridge.toml that imports this file")
