"""Tables for the lists of dicts in a printed Python value, which many database servers return.

It works on the text, so a cell is the value as it was printed, `Decimal('5.49')` included.
"""

import re

from .table import is_bare

_STRING = r"""'(?:[^'\\\n]++|\\.)*+'|"(?:[^"\\\n]++|\\.)*+\""""
_FLAT = rf"""(?:{_STRING}|[^'"()\[\]{{}}\n]++)"""
_VALUE = rf"""{_STRING}|[\w.+-]++(?:\((?:{_FLAT}|\({_FLAT}*+\))*+\))?|\[{_FLAT}*+\]"""
_KEY = r"[^'\\|\n]++"
_ROW = rf"\{{'{_KEY}': (?:{_VALUE})(?:, '{_KEY}': (?:{_VALUE}))*+\}}"
# Strings are matched too, so that a list inside one is left alone.
_LIST = re.compile(rf"(\[{_ROW}(?:, {_ROW})++\])|{_STRING}")
_PAIR = re.compile(rf"(\{{|, )'({_KEY})': ({_VALUE})")
# Without its quotes, such a string would read as another kind of value.
_LOOKS_PRINTED = re.compile(r"^(?:None|True|False|-?inf|nan)$|^[\w.+-]+\(|^'|\\", re.MULTILINE)


def with_python_tables(text: str) -> str:
    if not text.startswith(("[", "{")) or "}, {'" not in text:
        return text
    return _LIST.sub(lambda found: min(found[0], _table(found[1]), key=len) if found[1] else found[0], text)


def _table(source: str) -> str:
    openings, keys, values = zip(*_PAIR.findall(source), strict=True)
    count = openings.count("{")
    width = len(keys) // count
    if keys != keys[:width] * count or openings[::width] != ("{",) * count:
        return source
    columns = [_cells(values[place::width]) for place in range(width)]
    lines = map("|".join, zip(*columns, strict=True))
    return "\n".join([f"[table of {count} Python dicts", "|".join(keys[:width]), *lines, "]"])


def _cells(printed: tuple[str, ...]) -> list[str]:
    strings = [value[1:-1] for value in printed if value[0] == "'"]
    if is_bare(strings) and not _LOOKS_PRINTED.search("\n".join(strings)):
        return [value[1:-1] if value[0] == "'" else value for value in printed]
    return list(printed)
