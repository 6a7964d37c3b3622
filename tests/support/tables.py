"""Reads the bridge's tables back into values, from the format's description alone."""

import json
import re
from decimal import Decimal

_json = json.JSONDecoder(parse_float=Decimal).raw_decode
_LITERAL = re.compile(r"-?\d[\d.]*(?:[eE][+-]?\d+)?|true|false|null")
_STEP = re.compile(r'\[(\d*)\]|\.?(?:("(?:[^"\\]|\\.)*")|([^.\[\]|="\n]+?)(?= have in it |[.\[|=\n]))')
EACH = object()


def exact(text):
    """JSON in a form in which 1, 1.0 and true all differ."""
    return spelled(_json(text.strip())[0])


def spelled(value):
    return json.dumps(value, sort_keys=True, default=lambda number: {"decimal": str(number)})


def decode(text):
    value, end = _value(text, 0)
    assert end == len(text)
    return value


def _value(text, at):
    if opening := re.compile(r"\[table of (\d+) JSON objects\n").match(text, at):
        return _table(text, opening.end(), int(opening[1]))
    if text[at] not in "[{" or text[at + 1] in "]}":
        return _json(text, at)
    items = []
    is_object = text[at] == "{"
    while text[at] not in "]}":
        key, at = _json(text, at + 1) if is_object else (None, at)
        item, at = _value(text, at + 1)
        items.append((key, item))
    return dict(items) if is_object else [item for _, item in items], at + 1


def _path(text, at):
    if text.startswith("(other)", at):
        return [], at + len("(other)")
    path = []
    while not text.startswith(" have in it ", at) and (step := _STEP.match(text, at)):
        index, quoted, plain = step.groups()
        path.append(plain or (json.loads(quoted) if quoted else int(index) if index else EACH))
        at = step.end()
    return path, at


def _table(text, at, count):
    constants = []
    while start := re.compile(r"all have (?=\{)|those with (?=.* have in it [\[{])").match(text, at):
        path, at = ([], start.end()) if start[0] == "all have " else _path(text, start.end())
        value, at = _json(text, at + (len(" have in it ") if path else 0))
        constants.append((path, value))
        at += 1
    columns = [[]]
    while True:
        path, at = _path(text, at)
        columns[-1].append(path)
        at += 1
        if text[at - 1] == "\n":
            break
        if text[at - 1] == "|":
            columns.append([])
    rows = []
    for _ in range(count):
        row = {}
        for paths in columns:
            bare = re.compile(r"[^|\n]*").match(text, at)[0]
            is_json = bare[:1] in ('"', "[", "{") or _LITERAL.fullmatch(bare)
            value, at = _json(text, at) if is_json else (bare, at + len(bare))
            for path in paths if bare else ():
                row = _merged(row, _nested(path, value))
            at += 1
        for path, value in constants:
            if _has(row, path, type(value)):
                row = _merged(row, _nested(path, value))
        rows.append(row)
    assert text[at] == "]"
    return rows, at + 1


def _nested(path, value):
    if not path:
        return value
    step, *rest = path
    if step is EACH:
        return [_nested(rest, item) for item in value]
    return [*[{}] * step, _nested(rest, value)] if isinstance(step, int) else {step: _nested(rest, value)}


def _has(value, path, kind):
    for step in path:
        if not isinstance(value, list if isinstance(step, int) else dict):
            return False
        if step not in (range(len(value)) if isinstance(step, int) else value):
            return False
        value = value[step]
    return bool(value) and isinstance(value, kind)


def _merged(first, second):
    if isinstance(first, dict):
        both = {key: _merged(first[key], second[key]) for key in first.keys() & second.keys()}
        return first | second | both
    shared = min(len(first), len(second))
    return [*map(_merged, first, second), *first[shared:], *second[shared:]]
