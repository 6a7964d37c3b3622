"""Putting the fields of a streamed message together, whether the bridge knows them or not."""

from collections.abc import Iterable
from typing import Any

from ...jsonio import Json

# Strings that servers repeat in each piece. All others are pieces of one text.
_REPEATED = frozenset({"role", "type", "id", "format", "name", "signature", "thought_signature"})


class _Pieces(list[str]):
    """A text that is joined once, at the end."""


def merged(deltas: Iterable[Json]) -> Json:
    total: Json = {}
    for delta in deltas:
        _merge(total, delta)
    return {key: _joined(value) for key, value in total.items()}


def _merge(total: Json, delta: Json) -> None:
    for key, value in delta.items():
        known = total.get(key)
        if isinstance(value, dict):
            total[key] = known if isinstance(known, dict) else {}
            _merge(total[key], value)
        elif isinstance(value, list):
            total[key] = known if isinstance(known, list) else []
            for entry in value:
                _merge_entry(total[key], entry)
        elif isinstance(value, str) and key not in _REPEATED:
            total[key] = known if isinstance(known, _Pieces) else _Pieces()
            total[key].append(value)
        elif value is not None and (value != "" or key not in total):
            total[key] = value


def _merge_entry(entries: list[object], entry: object) -> None:
    """Pieces with one index and type, such as those of `reasoning_details`, are one entry."""
    if not isinstance(entry, dict):
        entries.append(entry)
        return
    last = entries[-1] if entries and "index" in entry and "data" not in entry else None
    if not (isinstance(last, dict) and all(last.get(key) == entry.get(key) for key in ("index", "type"))):
        entries.append(last := {})
    _merge(last, entry)


def _joined(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, dict):
        return {key: _joined(each) for key, each in value.items()}
    return [_joined(each) for each in value] if isinstance(value, list) else value
