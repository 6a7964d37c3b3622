"""What `ptc-bridge run` does for opencode."""

import os
from collections.abc import Sequence
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

from ...config import Config
from ...config.clients.opencode import OpencodeVariables, user_files
from ...config.files import dig, merged, parse_json, read_if_there
from ...config.problems import SourceLocation
from ...jsonio import Json, dumps
from .child import HELD_KEY
from .openai_clients import OpenAIClient, Unreachable, flag_values, provider_url

# Settings in this variable are laid over those of every file.
_INLINE = "OPENCODE_CONFIG_CONTENT"
_PACKAGES = (None, "@ai-sdk/openai", "@ai-sdk/openai-compatible")
_PLACE = SourceLocation("opencode's settings")


class Opencode(OpenAIClient):
    """The provider of the model that it starts with goes through the bridge."""

    def __init__(self, command: Sequence[str], start: int) -> None:
        super().__init__(command)
        self._models = [model for _, model in flag_values(command[start:], "-m", "--model")]

    @cached_property
    def _inline(self) -> Json:
        return parse_json(Path(_INLINE), os.environ.get(_INLINE) or "{}")

    @cached_property
    def _settings(self) -> Json:
        paths = [*user_files(), *(Path(name) for name in [os.environ.get("OPENCODE_CONFIG")] if name)]
        for folder in reversed(_project_folders()):
            paths += [
                folder / inner / f"opencode.{end}" for inner in ("", ".opencode") for end in ("json", "jsonc")
            ]
        settings: Json = reduce(merged, [*map(read_if_there, paths), self._inline])
        return settings

    @cached_property
    def _provider(self) -> str:
        """The provider to point at the bridge. For an Anthropic model, which needs none, it is OpenAI."""
        model = self._models[-1] if self._models else self._settings.get("model") or "openai"
        provider = str(model).partition("/")[0]
        return "openai" if provider == "anthropic" else provider

    def _setting(self, *keys: str) -> Any:
        return dig(self._settings, _PLACE, "provider", self._provider, *keys)

    def check(self, config: Config) -> None:
        has_url = self._provider == "openai" or self._setting("options", "baseURL")
        if not has_url or self._setting("npm") not in _PACKAGES:
            raise Unreachable(
                f"opencode's provider {self._provider} has no options.baseURL, or speaks another format"
            )

    def upstream(self, config: Config) -> str | None:
        if url := self._setting("options", "baseURL"):
            filled = OpencodeVariables(Path.cwd(), folder=Path.cwd()).fill(str(url), _PLACE)
            return provider_url(filled, self._provider, config)
        return super().upstream(config)

    def prepare(self, variables: dict[str, str], config: Config, url: str, token: str | None) -> list[str]:
        """`OPENAI_BASE_URL` stays as it is, or OpenAI's key could reach another provider."""
        options: Json = {"baseURL": url}
        if config.upstream.openai_api_key:
            options["apiKey"] = token or HELD_KEY
        elif token:
            options["headers"] = {"x-bridge-token": token}
        ours = {"provider": {self._provider: {"options": options}}}
        variables[_INLINE] = dumps(merged(self._inline, ours)).decode()
        return self.command


def _project_folders() -> list[Path]:
    """From the working directory up to the top of its repository."""
    folders = [Path.cwd(), *Path.cwd().parents]
    top = next((index for index, folder in enumerate(folders) if (folder / ".git").exists()), len(folders))
    return folders[: top + 1]
