"""All that the bridge uses of the Anthropic SDK's internals, where the SDK has no public way."""

from operator import attrgetter
from types import FunctionType
from typing import Any

import anthropic

from ...errors import BridgeError

Bedrock = (
    anthropic.AnthropicBedrock
    | anthropic.AsyncAnthropicBedrock
    | anthropic.AnthropicBedrockMantle
    | anthropic.AsyncAnthropicBedrockMantle
)
Vertex = anthropic.AnthropicVertex | anthropic.AsyncAnthropicVertex
# The other clouds' clients are kinds of the first two.
Client = anthropic.Anthropic | anthropic.AsyncAnthropic | Bedrock | Vertex


def client_behind(call_next: object) -> Client:
    """The client that is making this call, which may be a copy of the one that was attached.

    The SDK gives middleware no reference to it, so we find it in the closures of `call_next`.
    """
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


def credentials_provider(client: Client) -> object:
    """The object that signs this client's requests after the middleware has run, if there is one."""
    if isinstance(client, anthropic.AnthropicGoogleCloud | anthropic.AsyncAnthropicGoogleCloud):
        return _private(client, "_token_provider") or _private(client, "_creds_state.credentials")
    if isinstance(client, anthropic.AnthropicFoundry | anthropic.AsyncAnthropicFoundry):
        return _private(client, "_azure_ad_token_provider")
    return None if isinstance(client, Bedrock) else client.credentials


def request_bytes(body: object) -> bytes:
    """The JSON that the SDK would send for this body, which may hold its own models and dates."""
    data: bytes = _private(anthropic, "_utils._json.openapi_dumps")(body)
    return data


def raw_response_header() -> str:
    """The header by which a request asks the SDK for its response unparsed."""
    name: str = _private(anthropic, "_constants.RAW_RESPONSE_HEADER")
    return name


def _private(holder: object, path: str) -> Any:
    """Read a private attribute, or raise. Going on without it could put two users in the same scope."""
    try:
        return attrgetter(path)(holder)
    except AttributeError:
        raise BridgeError(
            f"The bridge needs `{path}`, which anthropic {anthropic.__version__} does not have. "
            "Upgrade ptc-bridge, install an earlier anthropic, or use the proxy: ptc-bridge serve."
        ) from None
