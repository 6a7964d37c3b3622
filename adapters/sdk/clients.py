"""What the bridge must know of an SDK client, and the middleware interface does not tell."""

import secrets
import threading
from types import FunctionType
from weakref import WeakSet

import anthropic
from cachetools import LRUCache

from ...errors import BridgeError
from ...jsonio import digest
from .internals import internal

Bedrock = (
    anthropic.AnthropicBedrock
    | anthropic.AsyncAnthropicBedrock
    | anthropic.AnthropicBedrockMantle
    | anthropic.AsyncAnthropicBedrockMantle
)
Vertex = anthropic.AnthropicVertex | anthropic.AsyncAnthropicVertex
# The other clouds' clients are kinds of the first two.
Client = anthropic.Anthropic | anthropic.AsyncAnthropic | Bedrock | Vertex

_CREDENTIALS = ("api_key", "access_token", "aws_access_key", "aws_profile")

_lock = threading.Lock()
# By id, since not every provider can be hashed. Each is held, so that its id is not used again.
_provider_names: LRUCache[int, tuple[object, str | None]] = LRUCache(4096)
# Google's clients load the machine's credentials during their first request.
_began_without_provider: WeakSet[Client] = WeakSet()


def client_behind(call_next: object) -> Client:
    """The SDK's chain of closures ends at the client that is making this call, which may be a copy."""
    links = [call_next]
    for link in links:
        if isinstance(link, Client):
            return link
        if isinstance(link, FunctionType) and (link.__module__ or "").startswith("anthropic."):
            links += (cell.cell_contents for cell in link.__closure__ or ())
    raise BridgeError(
        f"The bridge cannot find the client behind this request (anthropic {anthropic.__version__}). "
        "List it in the client's `middleware` itself, not inside another middleware. "
        "If it is there, upgrade ptc-bridge or install an earlier anthropic."
    )


def platform_of(client: Client) -> str | None:
    return "Bedrock" if isinstance(client, Bedrock) else "Vertex" if isinstance(client, Vertex) else None


def credential_name(client: Client) -> str:
    """Tells apart the clients that add their credentials only after the middleware has run."""
    return digest([getattr(client, name, None) for name in _CREDENTIALS], _provider_name(client))


def _provider(client: Client) -> object:
    if isinstance(client, anthropic.AnthropicGoogleCloud | anthropic.AsyncAnthropicGoogleCloud):
        return internal(client, "_token_provider") or internal(client, "_creds_state.credentials")
    if isinstance(client, anthropic.AnthropicFoundry | anthropic.AsyncAnthropicFoundry):
        return internal(client, "_azure_ad_token_provider")
    return None if isinstance(client, Bedrock) else client.credentials


def _provider_name(client: Client) -> str | None:
    provider = _provider(client)
    with _lock:
        if provider is None:
            _began_without_provider.add(client)
            return None
        name = None if client in _began_without_provider else secrets.token_hex(16)
        return _provider_names.setdefault(id(provider), (provider, name))[1]
