"""Takes secrets out of text, and leaves ordinary values as they are."""

import html
import json
import math
import re
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Iterable
from copy import copy
from itertools import chain
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

from .. import prompts
from ..config.models import Config
from ..jsonio import dumps
from ..redaction_mark import REDACTED, base64_forms
from ..result import Result
from ..scope import Scope
from .config_secrets import DECLARED_CHARS, Secret, config_secrets, declared, server_secrets
from .operators import known_operator_token

_BASE64_MARK = b64encode(REDACTED.encode()).decode()
_BASE64_BYTES = 12
# Mail and GitHub's API break base64 into lines of 60 characters or more. In JSON the breaks are escaped.
_LINE_BREAK = r"\r?\n|(?:\\+r)?\\+n"
_GAP = f"(?:{_LINE_BREAK})?"
_DIGIT = "[A-Za-z0-9+/_-]"
# By the first character of the break: a pattern that starts with one literal is searched for much faster.
_WRAPPED_BASE64 = {
    char: re.compile(re.escape(char) + "(?<=[A-Za-z0-9+/]{60}.)", re.DOTALL) for char in "\r\n\\"
}
# Of the tokens that one server's sign-in gave. Older ones have expired.
_TOKENS_KEPT = 12
# What stands between a name and its value: in a shell, JSON, YAML, a flag, or a `name`, `value` pair.
_BETWEEN = r"""(?:[\\"':=, \t]{1,12}?|[\\"',nr\s]{1,60}[Vv]alue[\\"': ]{1,12}?)"""


class _InBase64(NamedTuple):
    """A secret at one offset in base64: its whole groups, and how many of its bytes lie before and after."""

    groups: str
    before: int
    after: int

    def hide(self, text: str) -> str:
        """Replace the secret's whole base64 groups with the mark, and its bytes in shared groups with `*`."""
        groups = _GAP.join(map(re.escape, self.groups))
        # One byte reaches into two digits, and two bytes into three.
        if self.before:
            digits = f"(?:{_DIGIT}{_GAP}){{{self.before + 1}}}"
            text = re.sub(f"{digits}(?={groups})", lambda found: _starred(found[0], at_end=True), text)
        digits = f"(?:{_GAP}{_DIGIT}){{{self.after + 1}}}" if self.after else ""
        return re.sub(f"{groups}({digits})?", lambda found: _BASE64_MARK + _starred(found[1] or ""), text)


def _starred(digits: str, *, at_end: bool = False) -> str:
    """The digits at the start or the end of a group, with `*` for each byte that they hold whole."""
    digits = re.sub(_LINE_BREAK, "", digits)
    stars = b"*" * (len(digits) - 1)
    group = b64decode(digits.rjust(4, "A") if at_end else digits.ljust(4, "A"), altchars="-_")
    if at_end:
        return b64encode(group[: -len(stars)] + stars).decode()[-len(digits) :]
    return b64encode(stars + group[len(stars) :]).decode()[: len(digits)]


class _Patterns:
    """What to look for, for one set of secrets."""

    def __init__(self, secrets: Iterable[Secret] = ()) -> None:
        self.secrets = frozenset(secrets)
        values = [each.value for each in self.secrets if not each.beside]
        # Longest first, so that a secret which holds another goes whole.
        values.sort(key=len, reverse=True)
        self.anywhere = sorted({form for value in values for form in _forms(value)}, key=len, reverse=True)
        self.in_base64 = list(dict.fromkeys(chain(*map(_base64_forms, values))))
        self.named = [(each.value, _after(each.beside, each.value)) for each in self.secrets if each.beside]
        sought = chain(self.anywhere, (each.groups for each in self.in_base64), (v for v, _ in self.named))
        # A text that is shorter holds none of them.
        self.shortest = min(map(len, sought), default=math.inf)

    def scrub(self, text: str) -> str:
        if len(text) < self.shortest:
            return text
        for form in self.anywhere:
            if form in text:
                text = text.replace(form, REDACTED)
        unwrapped = text
        if self.in_base64 and any(
            char in text and wrap.search(text) for char, wrap in _WRAPPED_BASE64.items()
        ):
            unwrapped = text.replace("\\r", "").replace("\\n", "").replace("\\", "")
            unwrapped = unwrapped.replace("\r", "").replace("\n", "")
        for encoded in self.in_base64:
            if encoded.groups in unwrapped or (unwrapped is not text and encoded.groups in text):
                text = encoded.hide(text)
        for value, pattern in self.named:
            if value in text:
                text = pattern.sub(_hide_value, text)
        return text


class Scrubber:
    """Redacts secrets.

    It remembers those of earlier configs too, as they may still be valid after a reload.
    """

    def __init__(self, config: Config) -> None:
        # The copies from `for_scope` share these two dicts, so they see tokens that are learned during a
        # call.
        self._patterns = {"config": _Patterns()}
        self._tokens: dict[str, deque[str]] = {}
        self._brought: tuple[_Patterns, ...] = ()
        self.learn_config(config)

    def learn_config(self, config: Config) -> None:
        operator = declared("token", known_operator_token(config))
        self._patterns["config"] = _Patterns(
            [*self._patterns["config"].secrets, *config_secrets(config), *operator]
        )

    def learn_token(self, server: str, token: str) -> None:
        """Hide a token that the bridge obtained for a server."""
        tokens = self._tokens.setdefault(server, deque(maxlen=_TOKENS_KEPT))
        if len(token) >= DECLARED_CHARS and token not in tokens:
            tokens.append(token)
            self._patterns["tokens"] = _Patterns(map(Secret, chain(*self._tokens.values())))

    def for_scope(self, scope: Scope) -> "Scrubber":
        """A scrubber that also redacts the credentials in this request."""
        if not scope.credentials and not scope.connectors:
            return self
        credentials = [Secret(token) for token in scope.credentials.values() if len(token) >= DECLARED_CHARS]
        wider = copy(self)
        wider._brought = (_Patterns(chain(credentials, *map(server_secrets, scope.connectors.values()))),)
        return wider

    def __call__(self, text: str) -> str:
        for patterns in (*self._brought, *self._patterns.values()):
            text = patterns.scrub(text)
        return text

    def finds(self, value: object) -> bool:
        """Whether a JSON value holds a secret. Quicker than `json` on one that does not."""
        text = dumps(value).decode()
        return self(text) != text

    def json(self, value: Any) -> Any:
        patterns = (*self._brought, *self._patterns.values())
        named = [pair for each in patterns for pair in each.named]
        words, shortest = {word for word, _ in named}, min([each.shortest for each in patterns])

        def walk(item: Any, key: object = None) -> Any:
            if isinstance(item, str):
                if len(item) < shortest:
                    return item
                # A secret that is an ordinary word is redacted only beside its name, which here is the JSON
                # key.
                if item in words and any(
                    item == word and pattern.search(f"{key}={word}") for word, pattern in named
                ):
                    return REDACTED
                return self(item)
            if isinstance(item, dict):
                return {walk(name): walk(field, name) for name, field in item.items()}
            return list(map(walk, item)) if isinstance(item, list | tuple) else item

        return walk(value)

    def result(self, result: Result) -> Result:
        """The result without secrets, and with a note for the model if it had any."""
        blocks = [(block, self.json(block)) for block in result.media]
        kept = [(block, clean) for block, clean in blocks if _payload(clean) == _payload(block)]
        text, media = self(result.text), tuple(clean for _, clean in kept)
        is_changed = text != result.text or any(block != clean for block, clean in kept)
        scrubbed = Result(text, result.is_error, media, self(result.note))
        if is_changed or REDACTED in text:  # A server's error may have been scrubbed already.
            scrubbed = scrubbed.noting(prompts.REDACTION)
        return scrubbed.noting(prompts.SECRET_FILE) if len(kept) < len(blocks) else scrubbed


def _payload(block: dict[str, Any]) -> object:
    resource = block.get("resource")
    return resource.get("blob") if isinstance(resource, dict) else block.get("data")


def _after(name: str, value: str) -> re.Pattern[str]:
    """Matches the value where it follows its name. `//user` stands for the login in a URL."""
    if name.startswith("//"):
        return re.compile(f"({re.escape(name)}:){re.escape(value)}(?=@)")
    # A variable's name is in capitals, and the same word in lower case is a column of someone's data.
    spelling = re.escape(name) if name.isupper() else f"(?i:{re.escape(name)})"
    return re.compile(rf"({spelling}{_BETWEEN}){re.escape(value)}(?![\w-])")


def _hide_value(found: re.Match[str]) -> str:
    # A bare number in JSON becomes a string, so that the text still parses.
    bare = re.search(r'(\\*"): ?$', found[1])
    mark = f"{bare[1]}{REDACTED}{bare[1]}" if bare else REDACTED
    return found[1] + mark


def _forms(secret: str) -> set[str]:
    """The ways in which programs commonly print a string."""
    raw = secret.encode(errors="surrogatepass")
    escaped = json.dumps(secret)[1:-1]
    forms = {secret, escaped, escaped.replace("/", "\\/"), repr(secret)[1:-1]}
    forms |= {json.dumps(secret, ensure_ascii=False)[1:-1], html.escape(secret), html.escape(secret, False)}
    forms.add(re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", escaped))
    forms |= {json.dumps(form, ensure_ascii=False)[1:-1] for form in forms}
    for encoded in (quote(raw), quote(raw, safe=""), quote_plus(raw)):
        forms |= {encoded, re.sub("%..", lambda found: found[0].lower(), encoded)}
    return forms


def _base64_forms(secret: str) -> list[_InBase64]:
    """At each offset, in the usual alphabet and in that for URLs."""
    raw = secret.encode(errors="surrogatepass")
    return [
        _InBase64(spelling, before, (len(raw) - before) % 3)
        for before, groups in enumerate(base64_forms(raw) if len(raw) >= _BASE64_BYTES else ())
        for spelling in (groups, groups.replace("+", "-").replace("/", "_"))
    ]
