"""How the bridge authenticates to a remote server: a user's token, client credentials or a saved sign-in."""

from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio
import httpx2
from mcp.client.oauth import (
    AuthorizationHandler,
    AuthorizationServerMetadata,
    BearerAuth,
    Challenge,
    ClientCredentialsAuth,
    Discovery,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    RegisteredClient,
    ServerSettings,
    StepContext,
    UserAuth,
    authorize_in_browser,
)

from ..config.models import Limits, OAuth, Server
from ..config.paths import state_dir
from ..errors import ConfigError, ServerError
from ..jsonio import digest
from .connection import Connection
from .send_state import Failure
from .tokens import OnToken, ReportingAuth, ReportingStore

BROWSER_SECONDS = 300


async def authenticate(
    server: Server, credential: str | None, on_token: OnToken | None
) -> httpx2.Auth | None:
    """The authentication for a connection, if it needs any.

    `on_token` is called with each token that is obtained. Without it, the operator's sign-in is not used.
    """
    if credential is not None:
        return BearerAuth(credential)
    if not (on_token and server.url):
        return None
    if auth := _client_credentials(server):
        return ReportingAuth(auth, on_token)
    has_header = any(name.lower() == "authorization" for name in server.headers)
    if server.oauth or (not has_header and _folder(server).exists()):
        try:
            return await _signed_in(server, on_token=on_token)
        except OAuthError as error:
            raise Failure(f"authorization failed: {error}") from None
    return None


async def login(
    name: str, server: Server, *, open_url: Callable[[str], Awaitable[object]] | None = None
) -> None:
    """Sign in through the browser and save the tokens. With client credentials, check that they work."""
    if not server.url:
        raise ConfigError(f"Server {name!r} is a local program. Only a server with a url has a sign-in.")
    if server.per_user:
        raise ConfigError(f"Server {name!r} is per_user: each request brings its user's own token.")
    patient = server.model_copy(update={"connect_timeout": server.connect_timeout + BROWSER_SECONDS})
    prompted = anyio.Event()

    async def prompt(auth: UserAuth, challenge: Challenge | None) -> None:
        prompted.set()
        await authorize_in_browser(auth, challenge, open_url=open_url, timeout=BROWSER_SECONDS)

    try:
        auth = _client_credentials(server) or await _signed_in(server, prompt)
        async with Connection(name, patient, Limits(), auth=auth).opened():
            # The old sign-in still works, or the server lists its tools to anyone.
            if isinstance(auth, UserAuth) and not prompted.is_set():
                await auth.authorize()
    except (Failure, OAuthError) as error:
        raise ServerError(f"Cannot sign in to server {name!r}: {error}") from None


def _client_credentials(server: Server) -> httpx2.Auth | None:
    oauth = server.oauth
    if not (server.url and oauth and oauth.client_id and oauth.client_secret and oauth.issuer):
        return None
    return ClientCredentialsAuth(
        server.url,
        issuer=oauth.issuer,
        client_id=oauth.client_id,
        client_secret=oauth.client_secret.get_secret_value(),
        scopes=oauth.scopes,
        resource=oauth.resource,
    )


async def _signed_in(
    server: Server, handler: AuthorizationHandler | None = None, on_token: OnToken = lambda token: None
) -> UserAuth:
    """Without a handler it never opens a browser, and only uses and refreshes the saved tokens."""
    url, oauth = str(server.url), server.oauth or OAuth()

    def auth(client: RegisteredClient | None) -> UserAuth:
        try:
            settings = ServerSettings(
                client=client,
                scopes=oauth.scopes or None,
                resource=oauth.resource,
                redirect_uri=oauth.redirect_uri,
                allow_fixed_redirect_uri=bool(oauth.redirect_uri),
            )
        except ValueError as error:
            raise Failure(f"its oauth settings cannot be used: {error}") from None
        app = OAuthApp(
            "ptc-bridge",
            store=ReportingStore(_folder(server), on_token),
            authorization_handler=handler,
            server_settings={url: settings},
            steps=_MetadataAt(oauth.metadata_url) if oauth.metadata_url else None,
        )
        return app.auth(url, user_id="local")

    if not oauth.client_id:
        return auth(None)
    issuer = oauth.issuer or (await auth(None).discover()).authorization_server.issuer
    secret = oauth.client_secret.get_secret_value() if oauth.client_secret else None
    return auth(RegisteredClient(issuer=issuer, client_id=oauth.client_id, client_secret=secret))


class _MetadataAt(OAuthSteps):
    """Reads the authorization server's metadata from a configured URL, in place of discovering it."""

    def __init__(self, url: str) -> None:
        self._url = url

    async def discover(self, ctx: StepContext, /) -> Discovery:
        try:
            async with httpx2.AsyncClient() as client:
                response = (await client.get(self._url)).raise_for_status()
            metadata = AuthorizationServerMetadata.model_validate_json(response.content)
        except (httpx2.HTTPError, ValueError) as error:
            cause = f"oauth.metadata_url gave no authorization server metadata ({type(error).__name__})"
            raise OAuthError(cause, reason="metadata_not_found") from None
        resource = ctx.settings.resource or ctx.server_url
        return Discovery(authorization_server=metadata, resource=resource, scopes=metadata.scopes_supported)


def _folder(server: Server) -> Path:
    return state_dir() / "oauth" / digest(server.url)
