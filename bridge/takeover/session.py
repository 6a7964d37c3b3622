"""Reads the configuration of a Claude Code session: its flags, settings, subagents, skills and plugins."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from ..config.clients import claude_code
from ..config.clients.base import Part
from ..config.files import dig, names, parse_json, read_if_there, read_text, resolve, table
from ..config.problems import SourceLocation
from ..config.yaml_files import parse_yaml
from ..errors import ConfigError

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)
_RULE = re.compile(r"[^\s,(\[\]\"']+(?:\([^)]*\))?")
_DEFINITIONS = ("agents/**/*.md", "commands/**/*.md", "skills/*/SKILL.md")
_PLUGIN_HOOKS = ("hooks/hooks.json", ".claude-plugin/plugin.json")


class ClaudeCodeSession:
    """Raises `ConfigError` for a file that cannot be read, since it may hold a restriction."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = arguments
        self.folder = Path.cwd()

    def flag(self, *spellings: str) -> list[str]:
        """All the values of a flag. Most of Claude Code's flags take every word up to the next flag."""
        values, is_ours = [], False
        for word in self._arguments:
            if word.startswith("-"):
                name, has_value, value = word.partition("=")
                values += [value] if has_value and name in spellings else []
                is_ours = name in spellings and not has_value
            elif is_ours:
                values.append(word)
        return values

    @cached_property
    def settings(self) -> list[Part]:
        denied = rules_in(self.flag("--disallowedTools", "--disallowed-tools"))
        modes = self.flag("--permission-mode")[:1]
        from_flags = {"deny": denied, "additionalDirectories": self.flag("--add-dir")}
        return [
            *claude_code.settings_in(self.folder),
            *self._json_flag("--settings"),
            *self._json_flag("--managed-settings"),
            (
                {"permissions": from_flags | {"defaultMode": next(iter(modes), None)}},
                SourceLocation("the command line"),
            ),
        ]

    def values(self, *keys: str) -> list[tuple[Any, SourceLocation]]:
        """A setting's value in each place that gives one, weakest first."""
        found = ((dig(data, place, *keys), place.at(*keys)) for data, place in self.settings)
        return [(value, place) for value, place in found if value is not None]

    def listed(self, *keys: str) -> list[str]:
        """A list of names, which Claude Code joins from all of its settings."""
        return [name for value, place in self.values(*keys) for name in names(value, place)]

    @cached_property
    def roots(self) -> list[Path]:
        more = (resolve(each, self.folder) for each in self.listed("permissions", "additionalDirectories"))
        return list(dict.fromkeys([self.folder, *(path.resolve() for path in more if path.is_dir())]))

    @cached_property
    def servers(self) -> set[str]:
        """The names of the MCP servers that Claude Code has in its own config."""
        parts = self._json_flag("--mcp-config")
        if "--strict-mcp-config" not in self._arguments:
            paths = [folder / ".mcp.json" for folder in (self.folder, *self.folder.parents)]
            parts += [*self._users_file, *map(_part, paths)]
        return {name for data, place in parts for name in table(dig(data, place, "mcpServers"), place)}

    @cached_property
    def switched_off(self) -> set[str]:
        lists = ("disabledMcpServers", "disabledMcpjsonServers")
        parts = [*self._users_file, *self.settings]
        return {name for data, at in parts for key in lists for name in names(data.get(key), at.at(key))}

    @cached_property
    def definitions(self) -> list[Part]:
        """The settings of each subagent, skill and command, and each plugin's hooks."""
        plugins = [
            *claude_code.user_folder().glob("plugins/cache/*/*/*"),
            *map(Path, self.flag("--plugin-dir")),
        ]
        projects = [folder / ".claude" for folder in (*self.roots, *self.folder.parents)]
        managed = claude_code.managed_folder() / ".claude"
        folders = dict.fromkeys([claude_code.user_folder(), managed, *projects, *plugins])
        files = [path for folder in folders for glob in _DEFINITIONS for path in folder.glob(glob)]
        inline = [
            (table(agent, place.at(name)), place.at(name))
            for agents, place in self._json_flag("--agents")
            for name, agent in agents.items()
        ]
        hooks = [_part(plugin / name) for plugin in plugins for name in _PLUGIN_HOOKS]
        return [*inline, *(_front_matter(path) for path in files if path.is_file()), *hooks]

    @cached_property
    def _users_file(self) -> list[Part]:
        whole = _part(claude_code.user_file())
        return [whole, *claude_code.project_parts(*whole)]

    def _json_flag(self, name: str) -> list[Part]:
        """A value is JSON, or a file of it. Any other word is the prompt."""
        return [
            (parse_json(Path(name), value), SourceLocation(name))
            if value.lstrip().startswith("{")
            else _part(Path(value))
            for value in self.flag(name)
        ]


def rules_in(value: Any) -> list[str]:
    """The permission rules in a list, or in text with commas or spaces between them."""
    return [
        rule
        for item in (value if isinstance(value, list) else [value or ""])
        for rule in _RULE.findall(str(item))
    ]


def _part(path: Path) -> Part:
    return read_if_there(path), SourceLocation(str(path))


def _front_matter(path: Path) -> Part:
    place = SourceLocation(str(path))
    found = _FRONT_MATTER.match(read_text(path, place))
    text = found[1] if found else ""
    try:
        return parse_yaml(path, text), place
    except ConfigError:
        # Claude Code accepts a description with a bare colon in it, which YAML does not.
        fields = re.findall(r"^([\w-]+):(.*(?:\n[ \t-].*)*)", text, re.MULTILINE)
        return dict(fields), place
