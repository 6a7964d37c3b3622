"""What has been worked out about each message of a history, so that the next round need not do it again."""

from collections.abc import Callable, Hashable
from itertools import compress, count
from operator import is_not
from typing import Any, TypeVar

from ..jsonio import Json

T = TypeVar("T")


class MessageMemo(dict[Hashable, tuple[list[Json], list[Any]]]):
    """For each function, the messages that it was last given and its results.

    A result is reused for the very same object at the same index, since no message is changed in place.
    """

    def map(self, work: Callable[[Json], T], messages: list[Json], name: Hashable = None) -> list[T]:
        """The result of `work` for each message. The list must not be changed.

        `name` stands for a function that is made anew for each call.
        """
        known, results = self.get(name or work, ([], []))
        results = [*results[: len(messages)], *map(work, messages[len(known) :])]
        for n in compress(count(), map(is_not, messages, known)):
            results[n] = work(messages[n])
        self[name or work] = list(messages), results
        return results
