"""Saying where a mistake is and what it is. No message here quotes a value, which may be a secret."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Self, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from ..errors import ConfigError

Keys = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)

MAX_PROBLEMS = 10

CAUSES = {
    "missing": "is missing",
    "dict_type": "should be a table of names and values",
    "model_type": "should be a table of names and values",
    "list_type": "should be a list, in [brackets]",
    "string_type": "should be text, in quotes",
    "path_type": "should be a path, in quotes",
    "too_short": "should not be empty",
}


@dataclass(frozen=True)
class SourceLocation:
    """A file, variable or flag, and the keys that lead to a value in it."""

    source: str
    keys: Keys = ()

    def at(self, *keys: str | int) -> Self:
        return type(self)(self.source, (*self.keys, *keys))

    def error(self, cause: str) -> ConfigError:
        return ConfigError(f"{self}: {cause}")

    def __str__(self) -> str:
        path = "".join(map(_step, self.keys)).removeprefix(".")
        return f"{self.source}: {path}" if path else self.source


# From the keys of a setting to where it was written.
Locate = Callable[[Keys], SourceLocation]


def _step(key: str | int) -> str:
    if isinstance(key, int):
        return f"[{key}]"
    return f".{key}" if re.fullmatch(r"[\w-]+", key) else f".{json.dumps(key)}"


def plain(key: str) -> str:
    """A key without the case and separators on which clients disagree."""
    return re.sub(r"[-_\s]", "", key).lower()


def suggestion(word: str, known: Iterable[str]) -> str:
    spellings = {plain(name): name for name in known}
    close = get_close_matches(plain(word), spellings, n=1, cutoff=0.7)
    return f' (did you mean "{spellings[close[0]]}"?)' if close else ""


def report(problems: Iterable[tuple[Keys, str]], locate: Locate) -> None:
    """Raise the problems, one a line, if there are any."""
    lines = list(dict.fromkeys(f"{locate(keys)}: {cause}" for keys, cause in problems))
    if len(lines) > MAX_PROBLEMS:
        lines[MAX_PROBLEMS:] = [f"and {len(lines) - MAX_PROBLEMS} more"]
    if lines:
        raise ConfigError("\n".join(lines))


def validate(model: type[Model], data: Mapping[str, Any], locate: Locate) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        details = error.errors()
    # Report unknown keys first: a misspelt key also causes a "missing" error, which helps less.
    details.sort(key=lambda detail: detail["type"] != "extra_forbidden")
    report(((detail["loc"], _cause(model, detail)) for detail in details), locate)
    raise AssertionError("A failed validation has at least one error.")


def _cause(model: type[BaseModel], detail: Mapping[str, Any]) -> str:
    if detail["type"] != "extra_forbidden":
        message: str = detail["msg"]
        return CAUSES.get(detail["type"]) or re.sub("^(Input|Value error,) ", "", message)
    *parents, key = detail["loc"]
    if parents and key in (*model.model_fields, "import"):
        return "unknown key here (a top-level setting goes above the first [table])"
    known = [*_section(model, parents).model_fields, *([] if parents else ["import"])]
    # Clients' files say "type" for what is "transport" here.
    return f"unknown key{suggestion('transport' if key == 'type' else key, known)}"


def _section(model: type[BaseModel], keys: list[Any]) -> type[BaseModel]:
    """The model that these keys lead to."""
    if not keys:
        return model
    annotation: Any = model.model_fields[keys[0]].annotation
    inner = next(
        kind
        for kind in (*get_args(annotation), annotation)
        if isinstance(kind, type) and issubclass(kind, BaseModel)
    )
    is_collection = getattr(annotation, "__origin__", None) in (dict, list)
    return _section(inner, keys[2 if is_collection else 1 :])
