"""Goose's `config.yaml`, with the `permission.yaml` and `secrets.yaml` beside it."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from ...jsonio import Json
from ..files import dig, names, read_if_there, table
from ..problems import SourceLocation
from ..variables import NAME, NoVariables, Variables, lookup
from .base import ClientFile, Entries, entries_at, ordered_limits, tool_globs, xdg_config_home

# These run inside Goose, and are not MCP servers.
BUILT_IN = ("builtin", "platform", "frontend")
REFERENCE = re.compile(rf"\$\{{\s*({NAME})\s*\}}|\$({NAME})")
EFFECTS = {"always_allow": "allow", "ask_before": "ask", "never_allow": "deny"}


def user_file() -> Path:
    return xdg_config_home() / "goose" / "config.yaml"


class GooseFile(ClientFile):
    aliases: ClassVar = {"cmd": "command", "uri": "url"}
    passes_environment = True

    @cached_property
    def variables(self) -> Variables:
        return NoVariables(Path.cwd())

    def entries(self) -> Entries:
        return entries_at([("extensions",)], self.data, self.top)

    def is_on(self, name: str, value: Any, place: SourceLocation) -> bool:
        return dig(value, place, "type") not in BUILT_IN and super().is_on(name, value, place)

    def limits(self, name: str, value: Any, place: SourceLocation) -> dict[str, list[str]]:
        # Goose puts the extension's `name`, in lower case and without spaces, before each of its tools.
        prefixes = dict.fromkeys((name, "".join(str(value.get("name", name)).lower().split())))
        rules = [("*", "ask")] if self.data.get("GOOSE_MODE") in ("approve", "chat") else []
        for pattern, effect in self._permissions:
            rules += [(glob, effect) for prefix in prefixes for glob in tool_globs(pattern, "{}__", prefix)]
        available = names(value.get("available_tools"), place.at("available_tools"))
        return ordered_limits(dict.fromkeys(rules)) | {"include_tools": available}

    @cached_property
    def _permissions(self) -> list[tuple[str, str]]:
        path = self.path.with_name("permission.yaml")
        data, top = read_if_there(path), SourceLocation(str(path))
        lists = {
            effect: names(dig(data, top, "user", key), top.at("user", key)) for key, effect in EFFECTS.items()
        }
        return [(tool, effect) for effect, tools in lists.items() for tool in tools]

    def take_own_keys(self, entry: Json, place: SourceLocation) -> Json:
        env = dict(table(entry.pop("envs", None), place.at("envs")))
        for name in names(entry.pop("env_keys", None), place.at("env_keys")):
            env[name] = env.get(name) or self._secret(name, place.at("env_keys"))
        more = {"timeout": entry.pop("timeout", None)}
        if "uri" not in entry:
            return more | {"env": {name: value for name, value in env.items() if value is not None}}

        def fill(text: Any, at: SourceLocation) -> Any:
            def value(match: re.Match[str]) -> str:
                return str(lookup(match[1], env, at) if match[1] else env.get(match[2], match[0]))

            return REFERENCE.sub(value, text) if isinstance(text, str) else text

        entry["uri"] = fill(entry["uri"], place.at("uri"))
        headers = table(entry.get("headers"), place.at("headers"))
        entry["headers"] = {name: fill(text, place.at("headers", name)) for name, text in headers.items()}
        return more

    def _secret(self, name: str, place: SourceLocation) -> Any:
        value = os.environ.get(name) or read_if_there(self.path.with_name("secrets.yaml")).get(name)
        if value is None:
            raise place.error(f"the variable {name} is not set, and the bridge does not read Goose's keyring")
        return value
