"""The usage of several upstream responses, as that of one."""

from itertools import pairwise

from ...jsonio import Json

_INPUT = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_COUNTS = (*_INPUT, "output_tokens")
_SAMPLED = ("message", "fallback_message")


class Usage:
    def __init__(self) -> None:
        self._total: Json = dict.fromkeys(_COUNTS, 0)
        self._iterations: list[Json] = []

    def add(self, usage: Json) -> None:
        _add(self._total, usage)
        if usage.get("iterations"):
            self._iterations += usage["iterations"]
        elif any(map(usage.get, _COUNTS)):
            entry = {"type": "message", **{count: usage.get(count) or 0 for count in _COUNTS}}
            if usage.get("cache_creation"):
                entry["cache_creation"] = usage["cache_creation"]
            self._iterations.append(entry)

    def for_client(self, *, last_input: bool) -> Json:
        """`last_input` is for clients that read the input counts as the size of the context."""
        usage = {**self._total, "iterations": self._iterations}
        if last_input and (last := _last_sampled(usage)):
            usage.update({count: last.get(count) or 0 for count in _INPUT})
            if "cache_creation" in usage:
                usage["cache_creation"] = last.get("cache_creation")
        return usage


def split(usage: Json, first: Json, content: list[Json]) -> list[Json]:
    """The passes of a response that ran server tools, where the API gives only their sum.

    `first` is the usage at its start, which is the first pass's. The later ones share the rest equally.
    """
    later = sum("tool_use_id" in block and "tool_use_id" not in before for before, block in pairwise(content))
    if not later or (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"):
        return []
    rest = {count: (usage.get(count) or 0) - (first.get(count) or 0) for count in _COUNTS}
    if min(rest.values()) < 0 or not (any(map(first.get, _INPUT)) and any(map(rest.get, _INPUT))):
        return []
    shares = [{count: (rest[count] + n) // later for count in _COUNTS} for n in range(later)]
    return [{"type": "message", **{c: each.get(c) or 0 for c in _COUNTS}} for each in (first, *shares)]


def context_tokens(usage: Json) -> int:
    """The size of the context after this response. Zero where that cannot be told."""
    return sum(filter(None, map((_last_sampled(usage) or usage).get, _COUNTS)))


def _last_sampled(usage: Json) -> Json | None:
    entries: list[Json] = usage.get("iterations") or []
    for entry in reversed(entries):
        if entry.get("type") in _SAMPLED:
            return entry
    return None


def _add(total: Json, usage: Json) -> None:
    for key, value in usage.items():
        if type(value) is int:
            total[key] = total.get(key, 0) + value
        elif isinstance(value, dict):
            _add(total.setdefault(key, {}), value)
        elif value is not None:
            total[key] = value
