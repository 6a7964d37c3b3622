"""Who is calling, and which of its headers may go upstream."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from hmac import compare_digest
from typing import get_args

from ..config.models import Config, Show
from ..errors import Provider, RequestError
from ..scope import Scope
from .oidc import SignedUser

USER_TOKEN = "x-bridge-user-token"
_CREDENTIAL = "x-bridge-credential-"
_MAX_USER_CHARS = 256
_SHOWS: dict[str, Show] = {name: name for name in get_args(Show)}
# A shorter token can occur inside an unrelated header by chance.
_DISTINCT_CHARS = 8


@dataclass(frozen=True, slots=True)
class Caller:
    scope: Scope
    # The request's headers as they go upstream: without the bridge's own headers and tokens.
    headers: dict[str, str] = field(repr=False)
    # The bridge supplies the API key.
    own_key: bool
    # A digest of the credential that goes upstream.
    credential_id: str
    oauth: bool
    # How its replies show a turn's activity.
    show: Show = "none"
    provider: Provider = "anthropic"


def identify(
    config: Config,
    headers: Mapping[str, str],
    signed: SignedUser | None = None,
    *,
    needs_agent: bool = True,
    provider: Provider = "anthropic",
) -> Caller:
    """Authenticate a request by its headers, whose names are in lower case.

    `signed` is the user of a token that has been verified. Without `needs_agent`, that is enough.
    """
    agent = agent_of(config, headers)
    if agent is None and config.agents:
        if needs_agent or config.oidc is None or "x-bridge-token" in headers:
            raise RequestError(401, "No valid agent token. Send one as the API key, or in x-bridge-token.")
        agent = config.oidc.agent
    ours = [name for name in headers if name.startswith("x-bridge-")]
    # Cookies belong to the bridge's host name, which it shares with whatever else runs there.
    upstream = _without([*ours, "cookie"], config.tokens, headers)
    own = api_credentials(upstream)
    if provider == "openai":
        # Azure's header for a key.
        own += filter(None, [upstream.get("api-key")])
        if key := config.upstream.openai_api_key:
            upstream = {name: value for name, value in upstream.items() if not name.endswith("api-key")}
            upstream["authorization"] = f"Bearer {key.get_secret_value()}"
    elif key := config.upstream.api_key:
        upstream.pop("authorization", None)
        upstream["x-api-key"] = key.get_secret_value()

    user = headers.get("x-bridge-user") or None
    if user and len(user) > _MAX_USER_CHARS:
        raise RequestError(400, f"x-bridge-user is longer than {_MAX_USER_CHARS} characters.")
    credentials = _user_credentials(config, headers) if ours else {}
    apart = [] if config.agents or signed else own
    if signed:
        user = signed.name
    elif config.oidc and user:
        # An unsigned name grants nothing. It only keeps that user's data apart from other users'.
        user, apart = None, [*apart, f"unsigned user {user}"]
    if user is None:
        # Users without a name are still kept apart, by the server credentials that they send.
        apart = [*apart, *sorted(credentials.values())]
    sent, groups = api_credentials(upstream), signed.groups if signed else None
    caller, has_end_user = _fingerprint(apart) if apart else None, bool(headers.get("x-bridge-user"))
    return Caller(
        Scope(agent, user, caller, credentials, groups=groups, has_end_user=has_end_user),
        upstream,
        own_key=bool(key),
        credential_id=_fingerprint(sent),
        oauth=any(credential.startswith("sk-ant-oat") for credential in sent),
        show=_show(headers.get("x-bridge-show") or config.show),
        provider=provider,
    )


def agent_of(config: Config, headers: Mapping[str, str]) -> str | None:
    """The agent whose token is in these headers."""
    if not config.agents:
        return None
    named = headers.get("x-bridge-token")
    for offered in [named] if named else api_credentials(headers):
        for name, agent in config.agents.items():
            if any(same_secret(offered, token) for token in agent.all_tokens):
                return name
    return None


def same_secret(one: str, other: str) -> bool:
    return compare_digest(_bytes(one), _bytes(other))


def _show(value: str) -> Show:
    if (show := _SHOWS.get(value.lower())) is None:
        raise RequestError(400, f"x-bridge-show should be none, text or blocks, not {value[:50]!r}.")
    return show


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _fingerprint(credentials: list[str]) -> str:
    return sha256(_bytes("\n".join(credentials))).hexdigest()[:32]


def bare_token(value: str) -> str:
    return value[7:].strip() if value[:7].lower() == "bearer " else value


def api_credentials(headers: Mapping[str, str]) -> list[str]:
    return [bare_token(value) for name in ("x-api-key", "authorization") if (value := headers.get(name))]


def _without(names: list[str], tokens: list[str], headers: Mapping[str, str]) -> dict[str, str]:
    """The headers that have none of these names, and hold none of these tokens."""
    kept = dict(headers)
    for name in names:
        kept.pop(name, None)
    everything = "\n".join(kept.values())
    for token in tokens:
        if token in everything:
            distinct = len(token) >= _DISTINCT_CHARS
            kept = {k: v for k, v in kept.items() if token not in (v if distinct else v.split())}
    return kept


def _user_credentials(config: Config, headers: Mapping[str, str]) -> dict[str, str]:
    offered = {k.removeprefix(_CREDENTIAL): v for k, v in headers.items() if k.startswith(_CREDENTIAL) and v}
    credentials = {}
    for spelling, value in offered.items():
        servers = [name for name in config.servers if name.lower() == spelling] or [
            name for name in config.servers if re.sub("[^a-z0-9]", "-", name.lower()) == spelling
        ]
        if len(servers) > 1:
            raise RequestError(400, f"{_CREDENTIAL}{spelling} could be for {' or '.join(servers)}.")
        # Refuse such a header: ignoring it would leave the user without the tools, or using the operator's
        # account.
        if not (servers and config.servers[servers[0]].per_user):
            raise RequestError(400, f"{_CREDENTIAL}{spelling} names no server that has per_user = true.")
        credentials[servers[0]] = bare_token(value)
    return credentials
