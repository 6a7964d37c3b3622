"""One server's entry in an MCP client's file, in any client's spelling."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ...jsonio import Json
from ..checks import check_server
from ..files import names, once, read_dotenv, resolve, table
from ..models import OAuth, Server
from ..problems import Keys, SourceLocation, plain, report, suggestion, validate
from ..variables import Variables

# Keys are compared without case, - or _. In each list the first that is there wins.
URL_KEYS = ("httpurl", "url", "serverurl")
TYPE_KEYS = ("type", "transport", "transporttype")
INCLUDE_KEYS = ("includetools", "allowedtools", "enabledtools", "tools")
EXCLUDE_KEYS = ("excludetools", "disabledtools")
LIMITING_KEYS = (*INCLUDE_KEYS, *EXCLUDE_KEYS, "disabled", "enabled", "trusthints", "peruser")
TRANSPORTS = {"stdio": "stdio", "local": "stdio", "http": "http", "streamablehttp": "http", "sse": "sse"}
TRANSPORTS |= {"remote": "auto", "auto": "auto"}
# Settings that only we have, which an entry may use as well.
OWN_FIELDS: tuple[str, ...] = (
    "protocol",
    "per_user",
    "trust_hints",
    "connect_timeout",
    "max_concurrent_calls",
)
OWN_FIELDS += ("ask_tools", "inherit_env", "roots")
# The optional keys. They are checked for typos, since a misspelt one would just be ignored.
OPTIONAL_KEYS = ("args", "env", "envFile", "cwd", "headers", "oauth", "auth", "type", "transport", "timeout")
OAUTH_KEYS = ("scope", "callbackPort", "authServerMetadataUrl")
# JSON has no comments, so people write them as keys, and put a mark before a key to turn it off.
COMMENT_MARKS = ("/", "_", "$", "#")

# Cline's and Roo's lists of tools that need no prompt. They grant nothing here.
APPROVAL_KEYS = ("alwaysallow", "autoapprove")
SOUNDS_LIMITING = re.compile("allow|block|deny|denied|disab|exclu|inclu|filter|only|restrict|sandbox|permi")


def _given(data: Json) -> Json:
    return {
        key: value for key, value in data.items() if value is not None and not key.startswith(COMMENT_MARKS)
    }


def _refuse_typos(keys: Iterable[str], known: Iterable[str], place: SourceLocation) -> None:
    """Refuse keys that look like typos of known ones. Other keys, such as `tags`, are the client's own."""
    spellings = {plain(name): name for name in known}
    for key in keys:
        if plain(key) not in spellings:
            for spelling, name in spellings.items():
                if _is_one_typo(plain(key), spelling):
                    raise place.at(key).error(f'unknown key (did you mean "{name}"?)')


def _is_one_typo(typed: str, meant: str) -> bool:
    """One letter is missing, added or wrong, or two are swapped."""
    while meant and typed[:1] == meant[0]:
        typed, meant = typed[1:], meant[1:]
    swapped = typed[:2][::-1] + typed[2:]
    return meant in (typed[1:], swapped) or meant[1:] in (typed, typed[1:])


def milliseconds(value: Any, place: SourceLocation) -> float:
    try:
        return float(str(value))
    except ValueError:
        raise place.error("should be a number of milliseconds") from None


def _joined(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        return first | {key: _joined(first.get(key), value) for key, value in second.items()}
    if isinstance(first, list) and isinstance(second, list):
        return first + second
    return first if second is None else second


class ClientEntry:
    """Reads one entry. `aliases` maps this client's own spellings of keys to the usual ones."""

    def __init__(
        self, data: Any, place: SourceLocation, variables: Variables, aliases: Mapping[str, str] | None = None
    ) -> None:
        self._place = place
        self._variables = variables
        self._data = _given(table(data, place))
        self._spellings: dict[str, str] = {}
        for key in self._data:
            if self._spellings.setdefault((aliases or {}).get(key) or plain(key), key) != key:
                raise place.at(key).error("is given twice")
        # For each of our fields, the entry's key that it came from.
        self._origins: dict[str | int, str] = {}

    def is_on(self) -> bool:
        return self._flag("enabled", True) and not self._flag("disabled", False)

    def server(self, name: str, cwd: Path | None, more: Json, origins: Mapping[str, str]) -> Server:
        """Build the server's config.

        `more` has the fields that the reader for this particular client found. Its tables and lists are
        merged with the entry's. `origins` names the key that each of those fields came from, for error
        messages.
        """
        self._origins.update(origins.items())
        self._refuse_unknown_limits()
        transport = self._transport()
        fields = self._local(cwd) if transport == "stdio" else self._remote(transport)
        own_spellings = [spelling for key, spelling in self._spellings.items() if key == plain(spelling)]
        _refuse_typos(own_spellings, (*OPTIONAL_KEYS, *OWN_FIELDS), self._place)
        fields |= {field: self._take(field, plain(field)) for field in OWN_FIELDS}
        fields |= {
            "timeout": self._timeout(),
            "include_tools": self._included(more.pop("include_tools", ["*"])),
            "exclude_tools": [tool for key in EXCLUDE_KEYS for tool in self._names(key)],
        }
        fields |= {field: _joined(value, fields.get(field)) for field, value in more.items()}
        given = {field: value for field, value in fields.items() if value is not None}
        server = validate(Server, given, self._locate)
        report(check_server(name, server), self._locate)
        return server

    def _transport(self) -> str:
        kind = self._take("transport", *TYPE_KEYS)
        if kind is not None and not isinstance(kind, str):
            raise self._place.error("its transport is in a form that the bridge does not read")
        if kind and plain(kind) not in TRANSPORTS:
            hint = suggestion(kind, ("stdio", "http", "streamable-http", "sse"))
            raise self._place.error(f"its type is not stdio, http or sse{hint}")
        if kind:
            return TRANSPORTS[plain(kind)]
        has_command, has_url = self._has("command"), self._has(*URL_KEYS)
        if has_command and has_url:
            raise self._place.error("needs either a command or a url, not both")
        if self._has("tcp") and not (has_command or has_url):
            raise self._place.error("the bridge does not connect over WebSocket")
        return "auto" if has_url else "stdio"

    def _local(self, cwd: Path | None) -> Json:
        self._require("command")
        env = self._env_file() | self._table("env", "env", "environment")
        # mcp-remote and shells fill in their arguments from the entry's `env`, which keeps secrets
        # off the command line.
        args = replace(self._variables, deferred=env).expand(self._raw("args"), self._at("args"))
        command = self._take("command", "command")
        if command and isinstance(command, list):
            command, args = command[0], _joined(command[1:], args)
        folder = self._take("cwd", "cwd")
        if folder and isinstance(folder, str):
            folder = resolve(folder, self._variables.workspace)
        return {"command": command, "args": args, "env": env, "cwd": folder or cwd}

    def _remote(self, transport: str) -> Json:
        self._require(*URL_KEYS)
        url = self._take("url", *URL_KEYS)
        if isinstance(url, str) and url.lower().startswith(("ws:", "wss:", "unix:", "pipe:")):
            raise self._place.error(f"the bridge does not connect to {url.partition(':')[0]}: URLs")
        if self._has("headershelper") or self._raw("authprovidertype") not in (None, "dynamic_discovery"):
            raise self._place.error("it gets its credentials in a way that only its own client knows")
        return {
            "url": url,
            "transport": "http" if self._has("httpurl") else transport,
            "headers": self._table("headers", "headers"),
            "oauth": self._oauth(),
        }

    def _require(self, *keys: str) -> None:
        if self._has(*keys):
            return
        for key in self._data:
            if plain(key) not in ("command", *URL_KEYS) and (hint := suggestion(key, ("command", "url"))):
                raise self._place.at(key).error(f"unknown key{hint}")
        if self._has(*TYPE_KEYS):
            raise self._place.error(f"needs a {'url' if 'url' in keys else 'command'}, given its type")
        raise self._place.error("needs either a command or a url")

    def _oauth(self) -> Json | None:
        settings = self._take("oauth", "oauth", "auth")
        if not isinstance(settings, dict):
            return {} if settings in (True, "oauth") else None
        given = {plain(key): value for key, value in _given(settings).items()}
        if given.get("enabled") is False:
            return None
        _refuse_typos(_given(settings), (*OAuth.model_fields, *OAUTH_KEYS), self._locate(("oauth",)))
        scopes = given.get("scopes", given.get("scope", []))
        given["scopes"] = scopes.split() if isinstance(scopes, str) else scopes
        if port := given.get("callbackport"):
            given.setdefault("redirecturi", f"http://localhost:{str(port).removesuffix('.0')}/callback")
        if url := given.get("authservermetadataurl"):
            given.setdefault("metadataurl", url)
        return {field: given[plain(field)] for field in OAuth.model_fields if plain(field) in given}

    def _env_file(self) -> Json:
        if not (name := self._take("env_file", "envfile")):
            return {}
        return read_dotenv(resolve(str(name), self._variables.workspace), self._at("envfile"))

    def _timeout(self) -> float | None:
        if (value := self._take("timeout", "timeout")) is None:
            return None
        number = milliseconds(value, self._at("timeout"))
        # Cline and Roo give seconds, up to an hour, and other clients milliseconds. A value under 1000 is
        # seconds.
        is_seconds = number < 1000 or (
            number <= 3600 and any(key in self._spellings for key in APPROVAL_KEYS)
        )
        return (number if is_seconds else number / 1000) or None

    def _included(self, outside: list[str]) -> list[str] | None:
        lists = [*(self._names(key) for key in INCLUDE_KEYS if key in self._spellings), outside]
        lists = [tools for tools in lists if "*" not in tools]
        return [tool for tool in lists[0] if all(tool in other for other in lists)] if lists else None

    def _refuse_unknown_limits(self) -> None:
        for key, spelling in self._spellings.items():
            if key in (*LIMITING_KEYS, *APPROVAL_KEYS):
                continue
            close = get_close_matches(key, LIMITING_KEYS, n=1, cutoff=0.8)
            if close or (SOUNDS_LIMITING.search(key) and self._data[spelling] is not False):
                hint = suggestion(key, ("includeTools", "excludeTools", "disabled", "enabled", *OWN_FIELDS))
                raise self._place.error(
                    f'"{spelling}" may limit access, and the bridge does not know it{hint}'
                )
        if not isinstance(self._raw("tools"), list | str | None):
            raise self._place.error('"tools" may limit access, and is not a list of names')

    def _at(self, key: str) -> SourceLocation:
        return self._place.at(self._spellings.get(key, key))

    def _raw(self, key: str) -> Any:
        return once(self._data[self._spellings[key]], self._at(key)) if key in self._spellings else None

    def _has(self, *keys: str) -> bool:
        return any(self._raw(key) not in (None, "") for key in keys)

    def _take(self, field: str, *keys: str) -> Any:
        for key in keys:
            if self._has(key):
                self._origins[field] = self._spellings[key]
                return self._variables.expand(self._raw(key), self._at(key))
        return None

    def _table(self, field: str, *keys: str) -> Json:
        values = table(self._take(field, *keys), self._locate((field,)))
        return {name: value for name, value in values.items() if value is not None}

    def _names(self, key: str) -> list[str]:
        return names(self._variables.expand(self._raw(key), self._at(key)), self._at(key))

    def _flag(self, key: str, default: bool) -> bool:
        try:
            return TypeAdapter(bool).validate_python(self._take(key, key)) if self._has(key) else default
        except ValidationError:
            raise self._at(key).error("should be true or false") from None

    def _locate(self, keys: Keys) -> SourceLocation:
        return self._place.at(self._origins.get(keys[0], keys[0]), *keys[1:]) if keys else self._place
