"""A client's config file. This class reads the form that most clients share, and subclasses the others."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from ...errors import ConfigError
from ...jsonio import Json
from ..files import TWICE, dig, names, table
from ..globs import after_prefix, api_spelling
from ..models import Server
from ..problems import Keys, SourceLocation, plain, suggestion
from ..variables import Variables
from .entry import COMMENT_MARKS, URL_KEYS, ClientEntry

# Each server's raw entry and its location, by the server's name.
Entries = dict[str, tuple[Any, SourceLocation]]
# A section of a file, or a whole file, and its location.
Part = tuple[Json, SourceLocation]

ROOTS: list[Keys] = [("mcpServers",), ("servers",), ("mcp", "servers"), ("mcp.servers",), ("mcp_servers",)]
CLIENT_FOLDERS = (".vscode", ".cursor", ".gemini", ".roo", ".codex", ".zed", ".opencode", ".continue")
PROJECT_FILES = (".mcp.json", "opencode.json", "opencode.jsonc")

# Where Gemini CLI and Claude Code limit servers and tools outside their entries.
ALLOWED_SERVERS: list[Keys] = [("mcp", "allowed"), ("allowMCPServers",)]
EXCLUDED_SERVERS: list[Keys] = [("mcp", "excluded"), ("excludeMCPServers",), ("disabledMcpServers",)]
EXCLUDED_TOOLS: list[Keys] = [("tools", "exclude"), ("excludeTools",), ("permissions", "deny")]
ASKED_TOOLS: list[Keys] = [("permissions", "ask")]


class NoServersError(ConfigError):
    """The file has no section that lists servers."""


def home() -> Path:
    return Path(os.path.expanduser("~"))


def xdg_config_home() -> Path:
    """Where several clients keep their files, on macOS too."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or home() / ".config")


class ClientFile:
    aliases: ClassVar[Mapping[str, str]] = {}
    # For each key that `take_own_keys` reads, the field that it sets. An error names the last such key.
    own_keys: ClassVar[Mapping[str, str]] = {}
    # Whether the client gives a local server all of its own variables.
    passes_environment = False

    def __init__(self, path: Path, data: Json) -> None:
        self.path, self.data, self.top = path.absolute(), data, SourceLocation(str(path))

    @cached_property
    def project(self) -> Path | None:
        """The project that the file belongs to. A file in the home folder serves them all."""
        folder = self.path.parent
        if folder.name == "mcpServers":
            folder = folder.parent
        if folder.name in CLIENT_FOLDERS:
            return None if folder.parent == home() else folder.parent
        is_global = folder == xdg_config_home() / "opencode"
        return folder if self.path.name in PROJECT_FILES and not is_global else None

    @cached_property
    def variables(self) -> Variables:
        return Variables(self.project or Path.cwd())

    @cached_property
    def parts(self) -> list[Part]:
        """The sections that list servers. A later one overrides an earlier one."""
        return [(self.data, self.top)]

    @cached_property
    def settings(self) -> list[Part]:
        """The sections that restrict servers and tools. They may come from the client's other files."""
        return self.parts

    def entries(self) -> Entries:
        entries = {name: found for part in self.parts for name, found in entries_at(ROOTS, *part).items()}
        has_root = "projects" in self.data or any(dig(self.data, self.top, *r) is not None for r in ROOTS)
        return entries if has_root else self._bare_entries()

    def server(self, name: str, value: Any, place: SourceLocation) -> Server | None:
        """Read one entry. Returns None if it is switched off, and raises `ConfigError` if it is unusable."""
        if not self.is_on(name, value, place):
            return None
        limits = self.limits(name, value, place)
        if limits.get("exclude_tools", [])[-1:] == ["*"]:
            return None
        entry = {key: item for key, item in table(value, place).items() if item is not None}
        origins = {field: key for key, field in self.own_keys.items() if key in entry}
        more = self.take_own_keys(entry, place) | {field: globs for field, globs in limits.items() if globs}
        reader = ClientEntry(entry, place, self.variables, self.aliases)
        return reader.server(name, self.project, more, origins)

    def is_on(self, name: str, value: Any, place: SourceLocation) -> bool:
        if name in self._excluded_servers or not all(name in found for found in self._lists(ALLOWED_SERVERS)):
            return False
        return ClientEntry(value, place, self.variables).is_on()

    def take_own_keys(self, entry: Json, place: SourceLocation) -> Json:
        """Removes the keys that only this client has from `entry`, and gives the fields that they mean."""
        return {}

    def limits(self, name: str, value: Any, place: SourceLocation) -> dict[str, list[str]]:
        """The server's `exclude_tools` and `ask_tools`, as the client's settings give them."""
        return {
            field: [glob for rules in self._lists(where) for rule in rules for glob in self.globs(rule, name)]
            for field, where in (("exclude_tools", EXCLUDED_TOOLS), ("ask_tools", ASKED_TOOLS))
        }

    def globs(self, rule: str, server: str) -> list[str]:
        """The tools of `server` that a rule names, as `mcp__server__tool`, `server__tool` or `tool`."""
        if rule.startswith("mcp__"):
            return claude_code_globs(rule, server)
        if rule.startswith("mcp_") and (found := tool_globs(rule, "mcp_{}_", server)):
            return found  # Gemini CLI's spelling.
        return tool_globs(rule, "{}__", server) if "__" in rule else [rule]

    @cached_property
    def _excluded_servers(self) -> set[str]:
        return {name for found in self._lists(EXCLUDED_SERVERS) for name in found}

    def _lists(self, where: list[Keys]) -> Iterator[list[str]]:
        for part, place in self.settings:
            for keys in where:
                if (value := dig(part, place, *keys)) is not None:
                    yield names(value, place.at(*keys))

    def _bare_entries(self) -> Entries:
        """Claude Code's plugins list servers with no key around them."""
        starts, data, top = {"command", *URL_KEYS}, self.data, self.top
        if data and all(isinstance(value, dict) and starts & {*map(plain, value)} for value in data.values()):
            return {name: (value, top.at(name)) for name, value in data.items()}
        for key in data:
            if (key,) in ROOTS:
                raise top.at(key).error("should be a table of names and values")
            if hint := suggestion(key, ("mcpServers", "servers", "context_servers", "extensions")):
                raise top.at(key).error(f"unknown key{hint}")
        raise NoServersError(
            f'{top}: has no "mcpServers" or "servers"; the bridge\'s own settings go in a TOML file'
        )


def entries_at(roots: Iterable[Keys], part: Json, place: SourceLocation) -> Entries:
    entries: Entries = {}
    for root in roots:
        for name, value in table(dig(part, place, *root), place.at(*root)).items():
            if value is None or (isinstance(value, str) and name.startswith((*COMMENT_MARKS, "comment"))):
                continue
            add_entry(entries, name, value, place.at(*root, name))
    return entries


def add_entry(entries: Entries, name: str, value: Any, place: SourceLocation) -> None:
    """Add an entry. If a different entry already has this name, neither is used."""
    if entries.setdefault(name, (value, place))[0] != value:
        entries[name] = TWICE, place


def tool_globs(pattern: str, prefix: str, server: str) -> list[str]:
    """Turn a client's pattern into globs of one server's tools.

    `prefix` is what that client puts before a tool's name, with {} standing for the server.
    """
    spellings = dict.fromkeys((server, api_spelling(server)))
    return list(dict.fromkeys(g for name in spellings for g in after_prefix(pattern, prefix.format(name))))


def claude_code_globs(rule: str, server: str) -> list[str]:
    """A rule on a tool's arguments, such as `mcp__db__query(sql:drop*)`, counts for the whole tool."""
    pattern = rule.partition("(")[0].strip()
    if pattern in (f"mcp__{server}", f"mcp__{api_spelling(server)}"):
        return ["*"]
    return tool_globs(pattern, "mcp__{}__", server)


def ordered_limits(rules: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Build `exclude_tools` and `ask_tools` from ordered rules, of which the last match decides.

    An effect is "allow", "ask", "deny" or "also ask". The last requires approval, but does not lift a denial.
    """
    limits: dict[str, list[str]] = {"exclude_tools": [], "ask_tools": []}
    for glob, effect in rules:
        if effect == "also ask":
            limits["ask_tools"].append(glob)
            continue
        for field, own_effect in (("exclude_tools", "deny"), ("ask_tools", "ask")):
            if glob == "*":
                limits[field].clear()
            if effect == own_effect:
                limits[field].append(glob)
            elif limits[field]:
                limits[field].append(f"!{glob}")
    return limits
