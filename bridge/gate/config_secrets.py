"""Finds the secrets in a config, and judges whether each could also be an ordinary value."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import unquote

from pydantic import BaseModel, SecretStr

from ..config.models import Config, Server

# A value shorter than these is too likely to occur in ordinary text.
DECLARED_CHARS = 4
_GUESSED_CHARS = 8
# How far into a value other secrets are looked for. A request can bring values of any size.
_SEARCHED_CHARS = 8192
_WORD_LETTERS = 15
_NUMBER_DIGITS = 12
_STOCK_VALUES = {"postgres", "password", "changeme", "disabled", "required", "optional"}
_STOCK_VALUES |= {"true", "false", "none", "null"}

# A name that may hold a secret, and one that surely does.
_SECRET_NAME = re.compile(
    r"token(?!s|iz)|secret|passw|passphrase|credential|cookie|authorization|bearer|signature|webhook"
    r"|key(?![a-z])|(?<![a-z])(keys|auth|pass|pwd|pat|dsn|sig|jwt)(?![a-z])"
)
_CREDENTIAL_NAME = re.compile(
    r"(token|secret|password|passwd|passphrase|authorization|bearer|(?<![a-z])(pass|pwd|pat)"
    r"|(api|access|secret|private|license|auth|master|signing|encryption)[-_.]?key)$"
)
_SETTING_NAME = re.compile(
    r"[-_.](file|path|dir|port|host|domain|mode|type|method|provider|name|user|username|email|region|scopes?)$"
    r"|(project|space|primary|partition)[-_.]?key$"
)
# These name an account or an application, and results are full of them.
_PUBLIC_ID_NAME = re.compile(r"(client|tenant|app|project|org|account|user)[-_.]?id$")
_PATH = re.compile(r"(~|\.{1,2}|[A-Za-z]:)?[/\\]")
_BASE64_KEY = re.compile(r"(?=.*[A-Z])(?=.*\d)[A-Za-z0-9+/]{32,}={0,2}")
_URL_LOGIN = re.compile(r"://([^/:@\s]*):([^/\s]+)@")
_URL_TOKEN = re.compile(r"://([^/:@\s]{20,})@")
_SCHEME_TOKEN = re.compile(r"\b(bearer|basic|token) +([^\s\"',]+)", re.IGNORECASE)
# `name=value` and `"name": "value"`, as in queries, connection strings, flags and inline JSON.
_PAIR = re.compile(r"(?<![\w.-])(?=([\w.-]+)[\"']?\s*[=:]\s*[\"']?([^\s&;,\"']+))")
_SEPARATORS = re.compile(r"[-_.:/@, ]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z]{3})(?=[A-Z][a-z]{2})")
_NUMBERED_WORD = re.compile(r"(\D*)\d{0,8}")


class Secret(NamedTuple):
    value: str
    # If set, the value is also ordinary text, and is hidden only where it follows this name.
    beside: str | None = None


def config_secrets(config: Config) -> Iterator[Secret]:
    for name, value in _declared(config):
        yield from declared(name, value)
    yield from _guess([("", url) for url in _urls(config)])
    for server in config.servers.values():
        yield from server_secrets(server)


def server_secrets(server: Server) -> Iterator[Secret]:
    named = [*(server.inherited() | server.env).items(), *server.headers.items(), ("", server.url or "")]
    for before, argument in pairwise(["", *server.args]):
        is_value = before.startswith("-") and "=" not in before and not argument.startswith("-")
        named.append((before if is_value else "", argument))
    yield from _guess(named)


def declared(name: str, value: str) -> Iterator[Secret]:
    """A value that is known to be a secret. People still choose ones such as `test`."""
    if len(value) >= DECLARED_CHARS and value.lower() not in _STOCK_VALUES:
        if _is_word(value) or _is_number(value):
            yield from (Secret(value, each) for each in {name, name.replace("_", "-"), "bearer"})
        else:
            yield Secret(value)


def _declared(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    """Every setting of the type `SecretStr`, with its name."""
    if isinstance(value, SecretStr):
        yield name, value.get_secret_value()
    elif isinstance(value, BaseModel | dict):
        for key, item in dict(value).items():
            if key != "rules":
                yield from _declared(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _declared(item, name.removesuffix("s"))


def _urls(config: Config) -> Iterable[str]:
    settings = [config.store, *dict(config.upstream).values(), config.approvals.webhook_url]
    return [setting for setting in settings if isinstance(setting, str)]


def _guess(named: Collection[tuple[str, str]]) -> Iterator[Secret]:
    # A password that is also the name of the user or the database is in every result.
    public = {value for name, value in named if name and not _is_secret(name, value)}
    for name, value in named:
        head = value[:_SEARCHED_CHARS]
        for user, password in _URL_LOGIN.findall(head):
            for each in {password, unquote(password)}:
                is_distinct = _is_distinct("password", each, {user, head.rpartition("/")[2], *public})
                yield Secret(each, None if is_distinct else f"//{user}")
        inner = [("token", token) for token in _URL_TOKEN.findall(head)]
        inner += [("bearer", token) for _, token in _SCHEME_TOKEN.findall(head)]
        inner += [(key, item) for key, item in _PAIR.findall(head) if _is_secret(key, item)]
        guesses = [*inner, *((key, unquote(item)) for key, item in inner)]
        if _is_secret(name, value):
            lines = [line.strip() for line in value.splitlines() if len(line) >= 32]
            guesses += [(name, each) for each in (value, *lines)]
        for key, guess in guesses:
            shortest = DECLARED_CHARS if _CREDENTIAL_NAME.search(key.lower()) else _GUESSED_CHARS
            if len(guess) >= shortest and guess.lower() not in _STOCK_VALUES:
                yield Secret(guess, None if _is_distinct(key, guess, public) else key)


def _is_secret(name: str, value: str) -> bool:
    name = name.lower()
    if not _SECRET_NAME.search(name) or _SETTING_NAME.search(name):
        return False
    if re.match("https?://", value):
        return "webhook" in name or "secret" in name
    return "passw" in name or not _PATH.match(value) or bool(_BASE64_KEY.fullmatch(value))


def _is_distinct(name: str, value: str, public: Collection[str]) -> bool:
    """Whether the value is distinctive enough to redact everywhere, without changing ordinary data."""
    name = name.lower()
    if len(value) < _GUESSED_CHARS or _is_word(value) or _is_number(value) or _PUBLIC_ID_NAME.search(name):
        return False
    if _is_phrase(value):
        return bool(_CREDENTIAL_NAME.search(name)) and value not in public
    return True


def _is_word(text: str) -> bool:
    has_plain_case = text in (text.lower(), text.upper(), text.capitalize())
    return text.isalpha() and len(text) <= _WORD_LETTERS and has_plain_case


def _is_number(text: str) -> bool:
    return text.isdigit() and len(text) <= _NUMBER_DIGITS


def _is_phrase(text: str) -> bool:
    """Words and short numbers, as in `us-east-1`, `createdAt` and `acme2024`."""
    parts = map(_NUMBERED_WORD.fullmatch, _SEPARATORS.split(_CAMEL_HUMP.sub(" ", text[:_SEARCHED_CHARS])))
    return all(part and (not part[1] or _is_word(part[1])) for part in parts)
