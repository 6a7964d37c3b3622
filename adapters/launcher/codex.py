"""What `ptc-bridge run` does for Codex."""

import os
import tomllib
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

from ...config import Config
from ...config.clients.codex import user_file
from ...config.files import merged, read_if_there
from ...jsonio import Json, dumps
from .child import HELD_KEY
from .openai_clients import OpenAIClient, Unreachable, flag_values, provider_url

_BUILT_IN = "openai"
_OURS = "ptc-bridge"
# The variable for the token that Codex sends the bridge. Codex hides variables named `*TOKEN*` from the
# model's shell.
_TOKEN = "PTC_BRIDGE_TOKEN"


class Codex(OpenAIClient):
    """It is pointed at the bridge by `-c` flags, so none of its files is changed."""

    def __init__(self, command: Sequence[str], start: int) -> None:
        super().__init__(command)
        self._start = start
        self._overrides = flag_values(command[start:], "-c", "--config")

    @cached_property
    def _settings(self) -> Json:
        """Codex takes no provider from a project's file."""
        arguments = self.command[self._start :]
        paths = [] if "--ignore-user-config" in arguments else [user_file()]
        profiles = flag_values(arguments, "-p", "--profile")
        paths += [user_file().parent / f"{name}.config.toml" for _, name in profiles]
        layers = [*map(read_if_there, paths), *(_override(text) for _, text in self._overrides)]
        settings: Json = reduce(merged, layers, {})
        return settings

    @property
    def _provider(self) -> str:
        return str(self._settings.get("model_provider", _BUILT_IN))

    @property
    def _definition(self) -> Json:
        providers = self._settings.get("model_providers")
        found = providers.get(self._provider) if isinstance(providers, dict) else None
        return found if isinstance(found, dict) else {}

    def check(self, config: Config) -> None:
        if "--oss" in self.command or not (self._provider == _BUILT_IN or self._definition):
            raise Unreachable("Codex's provider is not in its config.toml")
        has_key = config.upstream.openai_api_key or os.environ.get("CODEX_API_KEY")
        uses_login = self._provider == _BUILT_IN or self._definition.get("requires_openai_auth")
        if uses_login and not has_key and not _is_key_login():
            raise Unreachable(
                "Codex has no API key, and a ChatGPT login works only with ChatGPT. Use `codex login "
                "--with-api-key`, or give it `ptc-bridge mcp` as an MCP server"
            )

    def upstream(self, config: Config) -> str | None:
        own = self._settings.get("openai_base_url") if self._provider == _BUILT_IN else None
        return provider_url(own or self._definition.get("base_url"), self._provider, config)

    def prepare(self, variables: dict[str, str], config: Config, url: str, token: str | None) -> list[str]:
        holds_key = bool(config.upstream.openai_api_key)
        fields: Json = {"base_url": url}
        if holds_key or token:
            variables[_TOKEN] = token or HELD_KEY
            fields |= {"env_key": _TOKEN} if holds_key else {"env_http_headers.x-bridge-token": _TOKEN}
        if self._provider != _BUILT_IN:
            changes = {f"model_providers.{self._provider}.{key}": value for key, value in fields.items()}
        elif holds_key or token:
            # The built-in provider takes no other change than its URL.
            fields |= {"name": _OURS, "requires_openai_auth": not holds_key}
            changes = {f"model_providers.{_OURS}.{key}": value for key, value in fields.items()}
            changes["model_provider"] = _OURS
        else:
            changes = {"openai_base_url": url}
        flags = [word for key, value in changes.items() for word in ("-c", f"{key}={dumps(value).decode()}")]
        # Put our flags right after the user's own `-c` flags, since the last one wins.
        at = self._start + (self._overrides[-1][0] + 1 if self._overrides else 0)
        return [*self.command[:at], *flags, *self.command[at:]]


def _override(text: str) -> Any:
    """`a.b=1` as nested tables. A value that is not TOML is a string."""
    key, _, raw = text.partition("=")
    try:
        value = tomllib.loads(f"value = {raw}")["value"]
    except tomllib.TOMLDecodeError:
        value = raw.strip()
    return reduce(lambda inner, name: {name: inner}, reversed(key.strip().split(".")), value)


def _is_key_login() -> bool:
    login = read_if_there(user_file().with_name("auth.json"))
    return bool(login.get("OPENAI_API_KEY")) and login.get("auth_mode", "apikey") == "apikey"
