"""Tells the keys that name a field from the keys that are data, such as ids and people's names."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from enum import Enum
from functools import lru_cache
from itertools import islice
from typing import Any

from ...caches import forgettable
from ..search.tokenize import words
from ..search.word_lists import FIELD_WORDS

KEY_SYNTAX = re.compile(r"[@$_]{0,2}[^\W\d_][\w -]{0,47}")
NUMBERED_WORD = re.compile(
    r"(line|address)[123]|sha(1|256|512)|md5|ipv[46]|base64|last4|p(50|9[059])|[qh][1-4]"
)
UNPRONOUNCEABLE = re.compile(r"[b-df-hj-np-tv-xz]{6}|.{19}")


class KeyKind(Enum):
    # Made of common field words only.
    COMMON = 1
    # Has a word that could be a field's or someone's name.
    UNKNOWN = 2
    DATA = 3


def _is_common(word: str) -> bool:
    singulars = (word, word.removesuffix("s"), word.removesuffix("es"), word.removesuffix("ies") + "y")
    return not FIELD_WORDS.isdisjoint(singulars) or bool(NUMBERED_WORD.fullmatch(word))


def kind_of_key(key: str) -> KeyKind:
    return _kind_of_key(key) if KEY_SYNTAX.fullmatch(key) else KeyKind.DATA


@forgettable
@lru_cache(maxsize=10_000)
def _kind_of_key(key: str) -> KeyKind:
    parts = words(key)
    rare = [word for word in parts if not _is_common(word)]
    if not rare:
        return KeyKind.COMMON
    random_case = not key.islower() and sum(len(word) < 3 for word in rare) > 1
    odd = any(re.search(r"\d", word) or UNPRONOUNCEABLE.search(word) for word in rare)
    return KeyKind.DATA if odd or random_case or " " in key or re.search("[A-Z]{5}", key) else KeyKind.UNKNOWN


def sort_keys(
    rows: Sequence[dict[Any, Any]], columns: Mapping[str, list[Any]], values: Collection[str]
) -> tuple[set[str], set[str]]:
    """The keys that are surely fields, and those that are fields if another record has them too.

    `rows` are the objects found at one place, and `columns` what each key held in them. `values` are the
    case-folded strings seen as values nearby or in the call's arguments. A doubtful key is treated as data
    and hidden. That may cost the model a look at the result, but storing data as a field name would leak it.
    """
    kinds = {key: kind_of_key(key) for key in columns}
    for key, kind in kinds.items():
        if kind is KeyKind.UNKNOWN and (key.casefold() in values or _names_its_value(key, columns[key][0])):
            kinds[key] = KeyKind.DATA
    common = {key for key, kind in kinds.items() if kind is KeyKind.COMMON}
    mostly_common = len(common) * 2 > len(columns)
    # A map's values are all alike, and a record's seldom are.
    if not (mostly_common or any(map(_is_mixed, rows))):
        return common, set()
    forms = {key: _form(column) for key, column in columns.items() if key not in common}
    alike = Counter(forms.values())
    data_forms = {form for key, form in forms.items() if kinds[key] is KeyKind.DATA}

    def is_map_entry(form: tuple[str, ...]) -> bool:
        return alike[form] > 1 if form[0] == "dict" else form in data_forms and not mostly_common

    return common, {
        key
        for key, form in forms.items()
        if kinds[key] is KeyKind.UNKNOWN and len(columns[key]) == len(rows) and not is_map_entry(form)
    }


def _is_mixed(row: dict[Any, Any]) -> bool:
    """Whether an object's values are of mixed types, as a record's are. A map may have a few odd ones."""
    kinds = Counter(_kind(value) for value in row.values() if value is not None)
    return max(kinds.values(), default=0) < 0.85 * kinds.total()


def _names_its_value(key: str, value: Any) -> bool:
    return isinstance(value, dict) and key in value.values()


def _form(column: list[Any]) -> tuple[str, ...]:
    """A value's kind and, for an object, its first keys."""
    value = next((value for value in column if value is not None), None)
    return ("dict", *sorted(map(str, islice(value, 50)))[:3]) if isinstance(value, dict) else (_kind(value),)


def _kind(value: Any) -> str:
    return "null" if value is None else "int" if isinstance(value, float) else type(value).__name__
