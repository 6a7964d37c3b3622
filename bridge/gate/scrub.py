"""Finds the secrets in a config, and takes them out of text."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import pairwise
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from ..config.models import Config, Server
from ..jsonio import dumps
from ..result import Result
from ..scope import Scope
from .identity import known_operator_token

REDACTED = "[redacted]"

# Below these lengths a value is too likely to occur in honest text.
_DECLARED_CHARS = 4
_GUESSED_CHARS = 8
# How far into a value other secrets are looked for. A request can bring values of any size.
_SEARCHED_CHARS = 8192
_STOCK_VALUES = {"postgres", "password", "changeme", "disabled", "required", "optional"}

_SECRET_NAME = re.compile(
    r"token(?!s|iz)|secret|passw|passphrase|credential|cookie|authorization|bearer|signature|webhook"
    r"|key(?![a-z])|(?<![a-z])(keys|auth|pass|pwd|pat|dsn|sig|jwt)(?![a-z])"
)
_SETTING_NAME = re.compile(
    r"[-_.](file|path|dir|port|host|domain|mode|type|method|provider|name|user|username|email|region|scopes?)$"
    r"|(project|space|primary|partition)[-_.]?key$"
)
_PATH = re.compile(r"(~|\.{1,2}|[A-Za-z]:)?[/\\]")
_BASE64_KEY = re.compile(r"(?=.*[A-Z])(?=.*\d)[A-Za-z0-9+/]{32,}={0,2}")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_URL_TOKEN = re.compile(r"://([^/:@\s]{20,})@")
_SCHEME_TOKEN = re.compile(r"\b(?:bearer|basic|token) +([^\s\"',]+)", re.IGNORECASE)
# `name=value` and `"name": "value"`, as in queries, connection strings, flags and inline JSON.
_PAIR = re.compile(r"(?<![\w.-])(?=([\w.-]+)[\"']?\s*[=:]\s*[\"']?([^\s&;,\"']+))")


class Scrubber:
    def __init__(self, config: Config) -> None:
        self._forms = _all_forms(_secrets(config))

    def __call__(self, text: str) -> str:
        for form in self._forms:
            if form in text:
                text = text.replace(form, REDACTED)
        return text

    def finds(self, value: object) -> bool:
        """Whether a JSON value holds a secret. Quicker than `json` on one that does not."""
        text = dumps(value).decode() if self._forms else ""
        return any(form in text for form in self._forms)

    def json(self, value: Any) -> Any:
        if not self._forms:
            return value
        if isinstance(value, str):
            return self(value) if len(value) >= len(self._forms[-1]) else value
        if isinstance(value, dict):
            return {self.json(key): self.json(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.json(item) for item in value]
        return value

    def result(self, result: Result) -> Result:
        text, media = self(result.text), []
        for block in result.media:
            clean = self.json(block)
            if _payload(clean) == _payload(block):
                media.append(clean)
            else:
                text += "\n[A file was left out, because it holds a secret.]"
        return Result(text, result.is_error, tuple(media))

    def for_scope(self, scope: Scope) -> "Scrubber":
        """One that also knows the credentials that a request brings."""
        if not scope.credentials and not scope.connectors:
            return self
        wider = copy(self)
        brought = [secret for server in scope.connectors.values() for secret in _server_secrets(server)]
        wider._forms = _all_forms([*scope.credentials.values(), *brought], self._forms)
        return wider

    def remember(self, earlier: "Scrubber") -> None:
        """A token that was replaced may still be valid elsewhere."""
        self._forms = _all_forms((), [*self._forms, *earlier._forms])


def _payload(block: dict[str, Any]) -> object:
    resource = block.get("resource")
    return resource.get("blob") if isinstance(resource, dict) else block.get("data")


def _all_forms(secrets: Iterable[str], known: Iterable[str] = ()) -> list[str]:
    forms = {form for secret in secrets if len(secret) >= _DECLARED_CHARS for form in _forms(secret)}
    # Longest first, so that a secret which holds another goes whole.
    return sorted(forms.union(known), key=len, reverse=True)


def _forms(secret: str) -> set[str]:
    """The ways in which programs commonly print a string."""
    raw = secret.encode(errors="surrogatepass")
    escaped = json.dumps(secret)[1:-1]
    forms = {secret, escaped, escaped.replace("/", "\\/"), repr(secret)[1:-1]}
    forms.add(json.dumps(secret, ensure_ascii=False)[1:-1])
    forms.add(re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", escaped))
    forms |= {json.dumps(form, ensure_ascii=False)[1:-1] for form in forms}
    for encoded in (quote(raw), quote(raw, safe=""), quote_plus(raw)):
        forms |= {encoded, re.sub("%..", lambda found: found[0].lower(), encoded)}
    if len(raw) >= 12:
        # Inside longer base64, a secret's whole groups of three bytes start at one of three offsets.
        forms |= {b64encode(raw[i : len(raw) - (len(raw) - i) % 3]).decode() for i in range(3)}
    return forms


def _secrets(config: Config) -> Iterator[str]:
    declared = [config.upstream.api_key, config.approvals.webhook_secret]
    yield from (secret.get_secret_value() for secret in declared if secret)
    yield from config.tokens
    yield known_operator_token(config)
    yield from _guess(
        ("", url or "") for url in (config.upstream.url, config.store, config.approvals.webhook_url)
    )
    for server in config.servers.values():
        yield from _server_secrets(server)


def _server_secrets(server: Server) -> Iterator[str]:
    if server.oauth and server.oauth.client_secret:
        yield server.oauth.client_secret.get_secret_value()
    named = [*server.env.items(), *server.headers.items(), ("", server.url or "")]
    for before, argument in pairwise(["", *server.args]):
        is_value = before.startswith("-") and "=" not in before and not argument.startswith("-")
        named.append((before if is_value else "", argument))
    yield from _guess(named)


def _guess(named: Iterable[tuple[str, str]]) -> Iterator[str]:
    for name, value in named:
        head = value[:_SEARCHED_CHARS]
        passwords = _URL_PASSWORD.findall(head)
        # Even a password too plain to take out everywhere is taken out of its URL.
        yield from (f":{password}@" for password in passwords if not _is_distinct(password))
        inner = [*passwords, *_URL_TOKEN.findall(head), *_SCHEME_TOKEN.findall(head)]
        inner += [item for key, item in _PAIR.findall(head) if _is_secret(key, item)]
        guesses = [*inner, *map(unquote, inner)]
        if _is_secret(name, value):
            guesses += [value, *(line.strip() for line in value.splitlines() if len(line) >= 32)]
        yield from filter(_is_distinct, guesses)


def _is_distinct(value: str) -> bool:
    return len(value) >= _GUESSED_CHARS and value.lower() not in _STOCK_VALUES


def _is_secret(name: str, value: str) -> bool:
    name = name.lower()
    if not _SECRET_NAME.search(name) or _SETTING_NAME.search(name):
        return False
    if re.match("https?://", value):
        return "webhook" in name or "secret" in name
    return "passw" in name or not _PATH.match(value) or bool(_BASE64_KEY.fullmatch(value))
