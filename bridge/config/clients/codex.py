"""Codex's `config.toml`."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from ...jsonio import Json
from ..files import dig, merged, names, read_if_there, table
from ..problems import SourceLocation
from ..variables import NoVariables, Variables, lookup
from .base import ClientFile, Entries, entries_at, home, ordered_limits
from .entry import milliseconds

# The approval modes in which Codex does not ask about every call.
UNASKED = (None, "auto", "approve", "writes")


def user_file() -> Path:
    return Path(os.environ.get("CODEX_HOME") or home() / ".codex", "config.toml")


class CodexFile(ClientFile):
    aliases: ClassVar = {"http_headers": "headers", "http_headers_helper": "headershelper"}
    own_keys: ClassVar = {
        "tool_timeout_sec": "timeout",
        "startup_timeout_ms": "connect_timeout",
        "startup_timeout_sec": "connect_timeout",
        "env_http_headers": "headers",
        "env_vars": "env",
    }

    @cached_property
    def variables(self) -> Variables:
        return NoVariables(self.project or Path.cwd())

    @cached_property
    def _users(self) -> Json:
        """The user's own config. Codex merges a project's file over it, key by key."""
        return read_if_there(user_file()) if self.project else {}

    def entries(self) -> Entries:
        entries = entries_at([("mcp_servers",)], self.data, self.top)
        return {
            name: (merged(dig(self._users, self.top, "mcp_servers", name), value), place)
            for name, (value, place) in entries.items()
        }

    def limits(self, name: str, value: Any, place: SourceLocation) -> dict[str, list[str]]:
        modes = {"*": value.get("default_tools_approval_mode")}
        for tool, settings in table(value.get("tools"), place.at("tools")).items():
            if mode := table(settings, place.at("tools", tool)).get("approval_mode"):
                modes[tool] = mode
        return ordered_limits((tool, "allow" if mode in UNASKED else "ask") for tool, mode in modes.items())

    def take_own_keys(self, entry: Json, place: SourceLocation) -> Json:
        entry.pop("tools", None)
        if any(entry.get(key, "local") != "local" for key in ("experimental_environment", "environment_id")):
            raise place.error("it runs in a remote environment of Codex's")
        more: Json = {"timeout": entry.pop("tool_timeout_sec", None)}
        if (value := entry.pop("startup_timeout_ms", None)) is not None:
            more["connect_timeout"] = milliseconds(value, place.at("startup_timeout_ms")) / 1000
        more["connect_timeout"] = entry.pop("startup_timeout_sec", more.get("connect_timeout"))
        if "url" in entry:
            return more | {"headers": _headers(entry, place), "oauth": self._oauth(entry)}
        variables = entry.pop("env_vars", [])
        if isinstance(variables, list):
            variables = [each.get("name") if isinstance(each, dict) else each for each in variables]
        passed = names(variables, place.at("env_vars"))
        return more | {"env": {name: os.environ[name] for name in passed if name in os.environ}}

    def _oauth(self, entry: Json) -> Json | None:
        settings = self._users | self.data
        port = settings.get("mcp_oauth_callback_port")
        callback = settings.get("mcp_oauth_callback_url") or (port and f"http://127.0.0.1:{port}/callback")
        oauth = {"scopes": entry.pop("scopes", None), "resource": entry.pop("oauth_resource", None)}
        # Only a pre-registered OAuth client needs this exact redirect address.
        oauth["redirect_uri"] = callback if "oauth" in entry else None
        return {field: value for field, value in oauth.items() if value} or None


def _headers(entry: Json, place: SourceLocation) -> Json:
    """Codex leaves out a header whose variable is not set, but needs the bearer token's."""
    variables = table(entry.pop("env_http_headers", None), place.at("env_http_headers"))
    headers = {header: value for header, name in variables.items() if (value := os.environ.get(str(name)))}
    if name := entry.pop("bearer_token_env_var", None):
        where = place.at("bearer_token_env_var")
        # People sometimes paste the token here in place of a variable's name, so an error must not quote it.
        if not (isinstance(name, str) and (name in os.environ or (name.isidentifier() and name.isupper()))):
            raise where.error("should be the name of a variable that is set")
        headers["Authorization"] = f"Bearer {lookup(name, os.environ, where)}"
    elif token := entry.pop("bearer_token", None):
        headers["Authorization"] = f"Bearer {token}"
    return headers
