"""Finds an SDK client's platform and credentials, which the middleware interface does not give."""

import secrets
import threading
from weakref import WeakSet

from cachetools import LRUCache

from ...jsonio import digest
from .sdk_private import Bedrock, Client, Vertex, credentials_provider

_CREDENTIALS = ("api_key", "access_token", "aws_access_key", "aws_profile")

_lock = threading.Lock()
# Keyed by `id()`, since not every provider is hashable. Each provider is held, so that its id is not reused.
_provider_names: LRUCache[int, tuple[object, str | None]] = LRUCache(4096)
# Google's clients load the machine's credentials during their first request.
_began_without_provider: WeakSet[Client] = WeakSet()


def platform_of(client: Client) -> str | None:
    return "Bedrock" if isinstance(client, Bedrock) else "Vertex" if isinstance(client, Vertex) else None


def credential_name(client: Client) -> str:
    """Tells apart the clients that add their credentials only after the middleware has run."""
    return digest([getattr(client, name, None) for name in _CREDENTIALS], _provider_name(client))


def _provider_name(client: Client) -> str | None:
    provider = credentials_provider(client)
    with _lock:
        if provider is None:
            _began_without_provider.add(client)
            return None
        name = None if client in _began_without_provider else secrets.token_hex(16)
        return _provider_names.setdefault(id(provider), (provider, name))[1]
