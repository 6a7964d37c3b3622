"""What the errors of the SDK and the HTTP client mean, in words that a user can act on."""

import httpx2
import mcp_types as types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from pydantic import ValidationError

from ..config.models import Server
from .http import TooLarge
from .jsonrpc import ServerSentError
from .send_state import Failure, SendState

STATELESS_CODES = (
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
)
# What the SDK says for an HTTP error that has no JSON-RPC body.
PLACEHOLDERS = ("Server returned an error response", "Not Found", "Session terminated")
BEFORE_SENDING = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, OAuthError)


def first_of(error: BaseException) -> BaseException:
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def cause_of(error: BaseException) -> BaseException:
    return (isinstance(error, ConnectionClosedError) and error.__cause__) or error


def is_server_error(error: BaseException, state: SendState) -> bool:
    """Whether the MCP server itself sent this error. A stateless server sends it as an HTTP 4xx."""
    if isinstance(error, ServerSentError):
        return True
    if state.status not in (400, 404) or not isinstance(error, MCPError) or error.message in PLACEHOLDERS:
        return False
    return error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND, *STATELESS_CODES)


def suggests_sse(error: BaseException, state: SendState) -> bool:
    is_stateless = isinstance(error, MCPError) and error.code in STATELESS_CODES
    return state.status in (400, 404, 405) and not is_stateless


def _missing_scopes(error: BaseException, state: SendState) -> tuple[str, ...]:
    challenge = error.challenge if isinstance(error, AuthorizationRequiredError) else None
    return challenge.scopes if challenge and challenge.insufficient_scope else state.missing_scopes


def explain(error: BaseException, state: SendState, name: str, server: Server) -> str:
    error = cause_of(error)
    status = error.response.status_code if isinstance(error, httpx2.HTTPStatusError) else state.status
    if isinstance(error, Failure | TooLarge):
        return str(error)
    needs_sign_in = isinstance(error, AuthorizationRequiredError)
    if scopes := " ".join(_missing_scopes(error, state)):
        advice = "Its token lacks them"
        if needs_sign_in and not server.per_user:
            advice = f"Add them to its oauth.scopes, and run `ptc-bridge login {name}`"
        elif isinstance(error, OAuthError) and not server.per_user:
            advice = "Add them to its oauth.scopes, and check that its client may have them"
        return f"it needs authorization with these scopes: {scopes}. {advice}"
    if isinstance(error, OAuthError) and not needs_sign_in:
        return f"authorization failed: {error}"
    if needs_sign_in or status == 401:
        advice = (
            "Check the user's token"
            if server.per_user
            else f"Check its token, or run `ptc-bridge login {name}`"
        )
        return f"it needs authorization (HTTP {status or 401}). {advice}"
    if isinstance(error, httpx2.RequestError):
        # The rest of a URL may hold a key, and an error about a header quotes the header.
        host = httpx2.URL(str(server.url)).netloc.decode()
        detail = "" if isinstance(error, httpx2.LocalProtocolError) else str(error)
        return f"the connection to {host} failed: {detail or type(error).__name__}"
    if status:
        detail = f": {error}" if isinstance(error, MCPError) and error.message not in PLACEHOLDERS else ""
        retry = f" (retry after {state.retry_after})" if state.retry_after else ""
        return f"it answered HTTP {status}{detail}{retry}"
    if isinstance(error, ConnectionClosedError):
        return "the connection closed"
    if isinstance(error, ValidationError):
        return "its answer to the handshake is malformed"
    return str(error) or type(error).__name__
