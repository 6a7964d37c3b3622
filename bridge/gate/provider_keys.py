"""Refuses a request that would reach a provider with no API key, or with the other provider's."""

import re
from functools import lru_cache
from urllib.parse import urlsplit

from ..config.models import Config, Upstream
from ..errors import Provider, RequestError
from .identity import Caller, api_credentials

# How each provider's keys begin. OpenAI's older keys have nothing after `sk-` that marks them.
_KEYS = {"anthropic": re.compile("sk-ant-"), "openai": re.compile("sk-(?!ant-)")}
_HOSTS = {"anthropic": "api.anthropic.com", "openai": "api.openai.com"}
_OPENAI_PATHS = ("/v1/chat/completions", "/v1/responses", "/v1/conversations", "/v1/embeddings")


def require_api_key(config: Config, caller: Caller) -> None:
    """Refuse to send a provider no key for an agent's token, or a key of the other provider's.

    Another upstream, such as a gateway, may need no key, or take either.
    """
    prefix, other = ("openai_", "anthropic") if caller.provider == "openai" else ("", "openai")
    if not _is_api_of(caller.provider, getattr(config.upstream, f"{prefix}url")):
        return
    credentials = api_credentials(caller.headers)
    if caller.scope.agent and not credentials:
        raise RequestError(
            401,
            "The agent's token is valid, but there is no API key to send on. Set the bridge's "
            f"upstream.{prefix}api_key (BRIDGE_UPSTREAM_{prefix.upper()}API_KEY), or send your own key "
            "beside x-bridge-token.",
        )
    if any(_KEYS[other].match(credential) for credential in credentials):
        raise RequestError(
            401,
            "This key is the other provider's, so it was not sent on. The bridge serves Anthropic's API "
            "under /v1, and OpenAI's under /openai/v1.",
        )


def refuse_misdirected(config: Config, caller: Caller, path: str) -> None:
    """Refuse a request in OpenAI's formats whose base URL lacks `/openai`, as it would go to Anthropic.

    Anthropic serves Chat Completions to its own keys, and a gateway may serve both providers' formats.
    """
    if caller.provider == "openai" or not path.startswith(_OPENAI_PATHS):
        return
    url, openai_url = config.upstream.url, config.upstream.openai_url
    is_gateway = not _is_api_of("anthropic", url) and openai_url in (url, Upstream().openai_url)
    has_anthropics_key = any(map(_KEYS["anthropic"].match, api_credentials(caller.headers)))
    if caller.own_key or not (is_gateway or has_anthropics_key):
        raise RequestError(
            404, "The bridge serves OpenAI's formats under /openai/v1. End the client's base URL with that."
        )


@lru_cache(16)
def _is_api_of(provider: Provider, url: str) -> bool:
    """Whether this is the provider's own API, or a regional one such as `eu.api.openai.com`."""
    return f".{urlsplit(url).hostname}".endswith(f".{_HOSTS[provider]}")
