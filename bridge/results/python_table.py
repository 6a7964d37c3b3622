"""Tables for the lists of dicts in a printed Python value, which many database servers return.

It works on the text, so a cell is the value as it was printed. Where a column's values are all like
`Decimal('5.49')`, its heading is `rate (Decimal)` and the cell `5.49`.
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
_TYPED = re.compile(r"([\w.]+)\('([\w.:+-]+)'\)")
# Without its quotes, such a string would read as another kind of value.
_LOOKS_PRINTED = re.compile(r"^(?:None|True|False|-?inf|nan)$|^[\w.+-]+\(|^'|\\", re.MULTILINE)
_MIN_ROWS_FOR_CONSTANTS = 4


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
    columns = [(keys[place], values[place::width]) for place in range(width)]
    head = [f"[table of {count} Python dicts"]
    varying = [(key, printed) for key, printed in columns if len(set(printed)) > 1]
    constants = [f"'{key}': {printed[0]}" for key, printed in columns if len(set(printed)) == 1]
    if varying and constants and count >= _MIN_ROWS_FOR_CONSTANTS:
        head.append(f"all have {{{', '.join(constants)}}}")
        columns = varying
    lines = map("|".join, zip(*(_column(key, printed) for key, printed in columns), strict=True))
    return "\n".join([*head, *lines, "]"])


def _column(key: str, printed: tuple[str, ...]) -> list[str]:
    """The heading, and then the cells."""
    typed = {value: _TYPED.fullmatch(value) for value in printed if value != "None"}
    kinds = {found[1] if found and found[2] != "None" else "" for found in typed.values()}
    if len(kinds) == 1 and (kind := kinds.pop()):
        return [f"{key} ({kind})", *(found[2] if (found := typed.get(value)) else value for value in printed)]
    return [key, *_cells(printed)]


def _cells(printed: tuple[str, ...]) -> list[str]:
    strings = [value[1:-1] for value in printed if value[0] == "'"]
    if is_bare(strings) and not _LOOKS_PRINTED.search("\n".join(strings)):
        return [value[1:-1] if value[0] == "'" else value for value in printed]
    return list(printed)
