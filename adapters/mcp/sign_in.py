"""How an MCP client learns where its user signs in: protected-resource metadata (RFC 9728)."""

from collections.abc import Mapping
from urllib.parse import quote

from ...config import Config
from ...errors import RequestError
from ...gate.identity import USER_TOKEN
from ...jsonio import Json

METADATA_PATH = "/.well-known/oauth-protected-resource"


def resource_metadata(config: Config, headers: Mapping[str, str]) -> Json:
    if config.oidc is None:
        raise RequestError(404, "This bridge has no [oidc] issuer to sign in with.")
    scopes = {"scopes_supported": config.oidc.scopes} if config.oidc.scopes else {}
    return {
        "resource": f"{_base_url(headers)}/mcp",
        "resource_name": "ptc-bridge",
        "authorization_servers": [config.oidc.issuer],
        "bearer_methods_supported": ["header"],
        **scopes,
    }


def challenge(headers: Mapping[str, str]) -> dict[str, str]:
    """The header for a 401."""
    error = 'error="invalid_token", ' if USER_TOKEN in headers else ""
    return {"www-authenticate": f'Bearer {error}resource_metadata="{_base_url(headers)}{METADATA_PATH}/mcp"'}


def _base_url(headers: Mapping[str, str]) -> str:
    """The bridge's address as this client wrote it. It is only ever told back to that client."""
    scheme = "https" if headers.get("x-forwarded-proto", "").startswith("https") else "http"
    return f"{scheme}://{quote(headers.get('host', ''), safe=':[]')}"
