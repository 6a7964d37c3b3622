"""Zed's `settings.json`."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from ...jsonio import Json
from ..files import dig, read_if_there, table
from ..problems import SourceLocation
from ..variables import NoVariables, Variables
from .base import ClientFile, Entries, Part, entries_at, ordered_limits, xdg_config_home


def user_file() -> Path:
    return xdg_config_home() / "zed" / "settings.json"


class ZedFile(ClientFile):
    passes_environment = True

    @cached_property
    def variables(self) -> Variables:
        return NoVariables(self.project or Path.cwd())

    @cached_property
    def settings(self) -> list[Part]:
        """The agent's profiles and permissions are in the user's file, also for a project's servers."""
        users = [(read_if_there(user_file()), SourceLocation(str(user_file())))] if self.project else []
        return [*users, *self.parts]

    def entries(self) -> Entries:
        return entries_at([("context_servers",)], self.data, self.top)

    def take_own_keys(self, entry: Json, place: SourceLocation) -> Json:
        if isinstance(command := entry.get("command"), dict):
            entry |= {"command" if key == "path" else key: value for key, value in command.items()}
        if not entry.keys() & {"command", "url"} and entry.keys() & {"settings", "source"}:
            raise place.error("it comes from a Zed extension, and only Zed knows how to start it")
        return {}

    def limits(self, name: str, value: Any, place: SourceLocation) -> dict[str, list[str]]:
        permitted = ordered_limits(self._permissions(name))
        profile = str(self._agent("default_profile")[0] or "write")
        is_all_on = self._agent("profiles", profile, "enable_all_context_servers")[0]
        tools = table(*self._agent("profiles", profile, "context_servers", name, "tools"))
        excluded = [tool for tool, is_on in tools.items() if is_on is not True]
        if not (is_all_on is True or (is_all_on is None and profile == "write")):
            permitted["include_tools"] = [tool for tool in tools if tool not in excluded]
            excluded = [] if permitted["include_tools"] else ["*"]
        return permitted | {"exclude_tools": permitted["exclude_tools"] + excluded}

    def _agent(self, *keys: str) -> tuple[Any, SourceLocation]:
        """The value that applies, and its place."""
        found = (
            (dig(part, place, "agent", *keys), place.at("agent", *keys))
            for part, place in self.settings[::-1]
        )
        return next((each for each in found if each[0] is not None), (None, self.top))

    def _permissions(self, server: str) -> Iterator[tuple[str, str]]:
        # Zed's own default is to confirm everything, and the bridge's default takes its place.
        if self._agent("tool_permissions", "default")[0] == "deny":
            yield "*", "deny"
        tools, place = self._agent("tool_permissions", "tools")
        for key, rule in table(tools, place).items():
            tool = key.removeprefix(f"mcp:{server}:")
            if tool != key and (effect := table(rule, place.at(key)).get("default")):
                yield tool, "allow" if effect == "allow" else "ask" if effect == "confirm" else "deny"
