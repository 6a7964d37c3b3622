"""How `ptc-bridge run` points a command that speaks OpenAI's formats at the bridge."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...config import Config
from ...config.checks import check_config
from ...config.files import read_dotenv
from ...config.models import without_version
from ...config.problems import SourceLocation
from ...errors import ConfigError
from .child import HELD_KEY, add_token_header

BASE_URL = "OPENAI_BASE_URL"
API_KEY = "OPENAI_API_KEY"
# LangChain, LiteLLM and aider read this one.
_OLD_BASE_URL = "OPENAI_API_BASE"


class Unreachable(Exception):
    """The command's requests cannot go through the bridge. The message says why."""


class OpenAIClient:
    """Any program that reads `OPENAI_BASE_URL`."""

    def __init__(self, command: Sequence[str]) -> None:
        self.command = list(command)

    def with_upstream(self, config: Config) -> Config:
        """The config, with the base URL that the command had as the upstream, unless it names one."""
        try:
            self.check(config)
            url = None if "openai_url" in config.upstream.model_fields_set else self.upstream(config)
        except ConfigError as error:
            raise Unreachable(str(error)) from None
        if url is None:
            return config
        upstream = config.upstream.model_copy(update={"openai_url": without_version(url)})
        config = config.model_copy(update={"upstream": upstream})
        if upstream.openai_url == url or any(check_config(config)):
            raise Unreachable("its base URL is not an HTTP URL that ends in /v1; set upstream.openai_url")
        return config

    def check(self, config: Config) -> None:
        """Raises if no upstream would serve it."""

    def upstream(self, config: Config) -> str | None:
        """The base URL that it would use by itself, or None for OpenAI's own."""
        urls = {url.rstrip("/") for name in (BASE_URL, _OLD_BASE_URL) if (url := os.environ.get(name))}
        if len(urls) > 1:
            raise Unreachable(f"{BASE_URL} and {_OLD_BASE_URL} differ")
        if not urls and _dotenv_sets_url():
            # Our variable would win over the file's, and the key for that server would go to OpenAI.
            raise Unreachable(f".env sets a base URL; put it in {BASE_URL} or upstream.openai_url")
        return next(iter(urls), None)

    def prepare(self, variables: dict[str, str], config: Config, url: str, token: str | None) -> list[str]:
        """Adds to `variables`, and gives the command to run. `url` is the bridge's, with `/openai/v1`."""
        variables[BASE_URL] = url
        if variables.get(_OLD_BASE_URL):
            variables[_OLD_BASE_URL] = url
        if config.upstream.openai_api_key:
            variables[API_KEY] = token or HELD_KEY
        elif token:
            add_token_header(variables, "OPENAI_CUSTOM_HEADERS", token)
        return self.command


def provider_url(url: object, provider: str, config: Config) -> str | None:
    """The base URL of a provider in a client's own settings, if it may become the upstream."""
    if url and config.upstream.openai_api_key:
        raise Unreachable(
            f"the provider {provider} has a base URL of its own, and upstream.openai_api_key goes only to "
            "upstream.openai_url, so set that"
        )
    return str(url) if url else None


def flag_values(arguments: Sequence[str], short: str, long: str) -> list[tuple[int, str]]:
    """Each value of a flag, with the index of the argument that holds it."""
    values = []
    for index, word in enumerate(arguments):
        if word == "--":
            break
        if word in (short, long) and index + 1 < len(arguments):
            values.append((index + 1, arguments[index + 1]))
        elif word.startswith(f"{long}="):
            values.append((index, word.partition("=")[2]))
        elif word.startswith(short) and word != short:
            values.append((index, word.removeprefix(short).removeprefix("=")))
    return values


def _dotenv_sets_url() -> bool:
    with suppress(ConfigError):
        if (path := Path(".env")).is_file():
            return any(map(read_dotenv(path, SourceLocation(".env")).get, (BASE_URL, _OLD_BASE_URL)))
    return False
