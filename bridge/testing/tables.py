"""Reads the bridge's tables back into values, from the format's description alone."""

import json
import re
from collections.abc import Callable
from typing import Any

# None stands for every member of a list.
Path = list[str | int | None]

_OPENING = re.compile(r"\[table of (\d+) JSON objects\n")
_CONSTANTS = re.compile(r"all have (?=\{)|those with (?=.* have in it [\[{])")
_STEP = re.compile(r'\[(\d*)\]|\.?(?:("(?:[^"\\]|\\.)*")|([^.\[\]|&"\n]+?)(?= have in it |[.\[|&\n]))')
_SHARED = re.compile(r"& joins fields equal in every row\n")
_CELL = re.compile(r"[^|\n]*")
_LITERAL = re.compile(r"-?\d[\d.]*(?:[eE][+-]?\d+)?|true|false|null")
_HAVE, _OTHER = " have in it ", "(other)"


def as_json(text: str) -> str:
    """A result as a model would understand it, whether or not it has tables."""
    return json.dumps(decode(text)) if _OPENING.search(text) else text


def decode(text: str, parse_float: Callable[[str], Any] = float) -> Any:
    reader = _Reader(text, parse_float)
    value = reader.value()
    if text[reader.at :].strip():
        raise ValueError(f"Text follows the value at {reader.at}")
    return value


class _Reader:
    def __init__(self, text: str, parse_float: Callable[[str], Any]) -> None:
        self.text, self.at = text, 0
        self._decoder = json.JSONDecoder(parse_float=parse_float)

    def value(self) -> Any:
        if opening := self._match(_OPENING):
            return self._table(int(opening[1]))
        if self.text[self.at] not in "[{" or self.text[self.at + 1] in "]}":
            return self._json()
        is_object, items = self._next() == "{", []
        while True:
            key = None
            if is_object:
                key = self._json()
                self._next()
            items.append((key, self.value()))
            if self._next() != ",":
                return dict(items) if is_object else [item for _, item in items]

    def _table(self, count: int) -> list[Any]:
        constants = []
        while start := self._match(_CONSTANTS):
            path = [] if start[0] == "all have " else self._path()
            self.at += len(_HAVE) if path else 0
            constants.append((path, self._json()))
            self._next()
        self._match(_SHARED)
        columns = [[self._path()]]
        while (separator := self._next()) != "\n":
            if separator == "|":
                columns.append([])
            columns[-1].append(self._path())
        rows = [self._row(columns, constants) for _ in range(count)]
        if self._next() != "]":
            raise ValueError(f"The table does not end at {self.at}")
        return rows

    def _row(self, columns: list[list[Path]], constants: list[tuple[Path, Any]]) -> Any:
        row: Any = {}
        for paths in columns:
            start = self.at
            if cell := (self._match(_CELL) or [""])[0]:
                value = cell
                if cell[0] in '"[{' or _LITERAL.fullmatch(cell):
                    self.at = start
                    value = self._json()
                for path in paths:
                    row = _merged(row, _nested(path, value))
            self._next()
        for path, constant in constants:
            if _has(row, path, type(constant)):
                row = _merged(row, _nested(path, constant))
        return row

    def _path(self) -> Path:
        path: Path = []
        if self.text.startswith(_OTHER, self.at):
            self.at += len(_OTHER)
        while not self.text.startswith(_HAVE, self.at) and (step := self._match(_STEP)):
            index, quoted, plain = step.groups()
            path.append(plain or (json.loads(quoted) if quoted else int(index) if index else None))
        return path

    def _json(self) -> Any:
        value, self.at = self._decoder.raw_decode(self.text, self.at)
        return value

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def _next(self) -> str:
        self.at += 1
        return self.text[self.at - 1]


def _nested(path: Path, value: Any) -> Any:
    if not path:
        return value
    step, *rest = path
    if step is None:
        return [_nested(rest, item) for item in value]
    return [*[{}] * step, _nested(rest, value)] if isinstance(step, int) else {step: _nested(rest, value)}


def _has(value: Any, path: Path, kind: type) -> bool:
    for step in path:
        if isinstance(step, int) and isinstance(value, list) and step < len(value):
            value = value[step]
        elif isinstance(step, str) and isinstance(value, dict):
            value = value.get(step)
        else:
            return False
    return bool(value) and isinstance(value, kind)


def _merged(first: Any, second: Any) -> Any:
    if isinstance(first, dict):
        return (
            first | second | {key: _merged(first[key], second[key]) for key in first.keys() & second.keys()}
        )
    shared = min(len(first), len(second))
    return [*map(_merged, first, second), *first[shared:], *second[shared:]]
