"""The module-level caches that hold something of users' conversations, so that all can be emptied at once."""

from collections.abc import Callable
from functools import _lru_cache_wrapper
from typing import TypeVar

T = TypeVar("T")

_clears: list[Callable[[], object]] = []


def on_forget(clear: Callable[[], object]) -> None:
    """Each bridge in a process has a thread of its own, and any of them may call `clear`."""
    _clears.append(clear)


def forgettable(cached: "_lru_cache_wrapper[T]") -> "_lru_cache_wrapper[T]":
    """A decorator for a function that has `lru_cache`."""
    on_forget(cached.cache_clear)
    return cached


def forget_all() -> None:
    for clear in _clears:
        clear()
