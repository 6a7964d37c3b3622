"""Keeps call ids unique, both within a conversation and among all of a user's conversations."""

import re
import secrets
from collections.abc import Iterable

# What is left of an id such as `call_0` or `functions.NAME:0` without the tool's name.
_COUNTED = re.compile(r"([a-z]+[\W_]+)*\d{0,4}")


def is_distinct(given: str, name: str = "") -> bool:
    """False for an id that is empty or only counts, as those of some local servers do."""
    return not _COUNTED.fullmatch(given.replace(name, ""))


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


class CallIds:
    def __init__(self, prefix: str, taken: Iterable[str] = ()) -> None:
        self._prefix, self._taken = prefix, set(taken)

    def unique(self, given: str, name: str) -> str:
        """The upstream's own id, unless another call has it or could."""
        is_usable = given not in self._taken and is_distinct(given, name)
        self._taken.add(given)
        return given if is_usable else new_id(self._prefix)
