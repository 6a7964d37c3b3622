"""opencode's `opencode.json`."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from ...jsonio import Json
from ..files import dig, read_if_there, read_text, resolve, table
from ..models import Server
from ..problems import SourceLocation
from ..variables import Variables, lookup
from .base import ClientFile, Entries, Part, entries_at, ordered_limits, tool_globs, xdg_config_home
from .entry import milliseconds

REFERENCE = re.compile(r"\{(env|file):([^{}]+)\}")


def user_files() -> list[Path]:
    return [
        xdg_config_home() / "opencode" / name for name in ("config.json", "opencode.json", "opencode.jsonc")
    ]


def is_opencode(path: Path, data: Json) -> bool:
    servers = data.get("mcp")
    return path.stem == "opencode" or (
        isinstance(servers, dict)
        and any(
            dig(entry, SourceLocation(str(path)), "type") in ("local", "remote") for entry in servers.values()
        )
    )


@dataclass(frozen=True)
class OpencodeVariables(Variables):
    # Where the path of a {file:…} starts.
    folder: Path = Path()

    def fill(self, text: str, place: SourceLocation) -> str:
        def value(match: re.Match[str]) -> str:
            if match[1] == "env":
                return lookup(match[2], os.environ, place)
            return read_text(resolve(match[2], self.folder), place).strip()

        return REFERENCE.sub(value, text)


class OpencodeFile(ClientFile):
    aliases: ClassVar = {"environment": "env"}
    passes_environment = True

    @cached_property
    def variables(self) -> Variables:
        return OpencodeVariables(self.project or Path.cwd(), folder=self.path.parent)

    @cached_property
    def settings(self) -> list[Part]:
        paths = [path for path in user_files() if path != self.path]
        return [*((read_if_there(path), SourceLocation(str(path))) for path in paths), *self.parts]

    def entries(self) -> Entries:
        return entries_at([("mcp",)], self.data, self.top)

    def limits(self, name: str, value: Any, place: SourceLocation) -> dict[str, list[str]]:
        return ordered_limits(
            (glob, effect)
            for pattern, effect in self._permissions
            for glob in (["*"] if pattern == name else tool_globs(pattern, "{}_", name))
        )

    @cached_property
    def _permissions(self) -> list[tuple[str, str]]:
        """The permission rules, of which the last match decides. The default agent's rules come last."""
        agents = (dig(part, place, "default_agent") for part, place in reversed(self.settings))
        agent = str(next(filter(None, agents), "build"))
        sections = [
            (dig(part, place, "agent", agent), place.at("agent", agent)) for part, place in self.settings
        ]
        return [
            rule for part, place in (*self.settings, *sections) for rule in _rules(table(part, place), place)
        ]

    def take_own_keys(self, entry: Json, place: SourceLocation) -> Json:
        """opencode's `timeout` covers both connecting and calls.

        It is used only where it exceeds our default.
        """
        seconds = milliseconds(entry.pop("timeout", 0), place.at("timeout")) / 1000
        fields = ("timeout", "connect_timeout")
        return {field: seconds for field in fields if seconds > Server.model_fields[field].default}


def _rules(part: Json, place: SourceLocation) -> Iterator[tuple[str, str]]:
    for pattern, is_on in table(part.get("tools"), place.at("tools")).items():
        yield pattern, "allow" if is_on is True else "deny"
    permission = part.get("permission")
    permission = {"*": permission} if isinstance(permission, str) else permission
    for pattern, effect in table(permission, place.at("permission")).items():
        # A table has patterns for a tool's input, and for an MCP tool only `*` matches.
        effect = effect.get("*") if isinstance(effect, dict) else effect
        if effect is not None:
            yield pattern, effect if effect in ("allow", "ask") else "deny"
