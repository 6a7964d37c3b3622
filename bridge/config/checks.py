"""Finds the config mistakes that types do not catch. Each check yields a setting's keys and the cause."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from pydantic import SecretStr

from .models import Budget, Config, OAuth, RateLimit, Rule, Server
from .problems import Keys, suggestion

Problems = Iterator[tuple[Keys, str]]

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
HEADER_VALUE = re.compile(r"[\t -~]*")
SAFE_URL = re.compile(r"https://|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?/")
TOKEN = re.compile(r"[!-~]([ -~]*[!-~])?")
STORE_KEY_CHARS = 32


def check_config(config: Config) -> Problems:
    if not config.host.strip():
        yield ("host",), "should not be empty"
    for setting, base in (("url", config.upstream.url), ("openai_url", config.upstream.openai_url)):
        yield from _url(base, "upstream", setting)
        if re.search("[?#]", base):
            yield ("upstream", setting), "should be a base URL, with no ? or #"
    for name, server in config.servers.items():
        yield from ((("servers", name, *keys), cause) for keys, cause in check_server(name, server))
    for index, key in enumerate(config.store_keys):
        if len(key.get_secret_value()) < STORE_KEY_CHARS:
            yield (
                ("store_keys", index),
                f"should be {STORE_KEY_CHARS} or more random characters",
            )
    yield from _tokens(config)
    yield from _oidc(config)
    yield from _agents(config, "rules", config.rules)
    yield from _agents(config, "rate_limits", config.rate_limits)
    yield from _agents(config, "budgets", config.budgets)
    for index, limit in enumerate(config.rate_limits):
        if (limit.calls is None) == (limit.requests is None):
            yield (
                ("rate_limits", index),
                "needs either calls or requests" + (", not both" if limit.calls else ""),
            )
        elif limit.requests and limit.tools != ["*"]:
            yield ("rate_limits", index, "tools"), "has no effect on a limit of requests"
    if (url := config.approvals.webhook_url) is not None:
        yield from _url(url, "approvals", "webhook_url")
        if not config.approvals.webhook_secret:
            yield ("approvals", "webhook_url"), "needs approvals.webhook_secret, which signs each request"


def check_server(name: str, server: Server) -> Problems:
    if not name.strip():
        yield (), "a server needs a name"
    if (server.command is None) == (server.url is None):
        yield (), "needs either a command or a url" + (", not both" if server.url is not None else "")
    elif server.url is not None:
        yield from _url(server.url, "url")
        yield from _unused(server, "url", "args", "env", "cwd")
    else:
        if not (server.command or "").strip():
            yield ("command",), "should not be empty"
        yield from _unused(server, "command", "headers", "oauth")
    yield from _oauth(server.oauth or OAuth())
    for header, value in server.headers.items():
        if not HEADER_NAME.fullmatch(header):
            # The header is not quoted in the error: if "Name: value" was written as the name, it holds the
            # secret.
            yield ("headers",), "has a name that is not a valid header name"
        elif not HEADER_VALUE.fullmatch(value):
            yield ("headers", header), "should be one line of ASCII text"


def _oauth(oauth: OAuth) -> Problems:
    if oauth.redirect_uri is not None:
        yield from _url(oauth.redirect_uri, "oauth", "redirect_uri")
    if oauth.metadata_url is not None and not SAFE_URL.match(oauth.metadata_url):
        yield ("oauth", "metadata_url"), "should be an https:// URL"


def _unused(server: Server, kind: str, *fields: str) -> Problems:
    for field in fields:
        if getattr(server, field):
            yield (field,), f"has no effect on a server with a {kind}"


def _url(url: str, *keys: str) -> Problems:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"\s", parts.netloc) or not url.isprintable() or url != url.strip():
        yield keys, "should be an http:// or https:// URL"


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_private_or_https(url: str) -> bool:
    """Whether the URL is HTTPS or on loopback, so that nobody on the network can tamper with its answers."""
    if any(_url(url)):
        return False
    parts = urlsplit(url)
    return parts.scheme == "https" or is_loopback(parts.hostname or "")


def _oidc(config: Config) -> Problems:
    if config.oidc is None:
        for index, rule in enumerate(config.rules):
            if rule.groups:
                yield ("rules", index, "groups"), "needs [oidc], as groups come only from a signed token"
        return
    if not is_private_or_https(config.oidc.issuer):
        yield ("oidc", "issuer"), "should be an https:// URL, or an http:// one on loopback"
    if (name := config.oidc.agent) is not None and name not in config.agents:
        yield ("oidc", "agent"), f'no agent is named "{name}"{suggestion(name, config.agents)}'


def _tokens(config: Config) -> Problems:
    tokens: list[tuple[Keys, str, SecretStr | None]] = [
        (("upstream", "api_key"), "the upstream's API key", config.upstream.api_key),
        (("upstream", "openai_api_key"), "the upstream's API key", config.upstream.openai_api_key),
    ]
    for name, agent in config.agents.items():
        if (agent.token is None) == (not agent.tokens):
            yield ("agents", name), "needs either a token or tokens" + (", not both" if agent.tokens else "")
        label = f'the token of agent "{name}"'
        tokens.append((("agents", name, "token"), label, agent.token))
        tokens += [(("agents", name, "tokens", i), label, token) for i, token in enumerate(agent.tokens)]
    tokens.append((("operator_token",), "the operator's token", config.operator_token))
    for name, operator in config.operators.items():
        tokens.append((("operators", name, "token"), f'the token of operator "{name}"', operator.token))
    seen: dict[str, str] = {}
    for keys, label, secret in tokens:
        if secret is None:
            continue
        token = secret.get_secret_value()
        if not token.strip():
            yield keys, "should not be empty"
        elif not TOKEN.fullmatch(token):
            yield keys, "should be one line of ASCII text, with no space at either end"
        elif seen.setdefault(token, label) != label:
            yield keys, f"should differ from {seen[token]}"


def _agents(config: Config, section: str, entries: Sequence[Rule | RateLimit | Budget]) -> Problems:
    for index, entry in enumerate(entries):
        if not isinstance(entry, Budget) and not (entry.tools and all(glob.strip() for glob in entry.tools)):
            yield (section, index, "tools"), "should not be empty or hold an empty name"
        if entry.agents == []:
            yield (section, index, "agents"), "should not be empty; leave it out to mean every agent"
        for name in entry.agents or []:
            if name not in config.agents:
                hint = suggestion(name, config.agents)
                yield (section, index, "agents"), f'no agent is named "{name}"{hint}'
