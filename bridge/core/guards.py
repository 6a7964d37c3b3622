"""Keeps the model from repeating a write by accident.

Two writes are identical if tool and arguments match.
"""

from collections.abc import Container, Iterable

import msgspec

from ..jsonio import Json, digest
from .events import Write


class WriteGuards(msgspec.Struct):
    # The writes of an interrupted script. Each gives its result to one identical call.
    recorded: dict[str, list[Write]] = {}
    # An identical call is withheld until the model has read why, and asks again.
    in_doubt: dict[str, Write] = {}
    # Those of `in_doubt` that were withheld, each with the script whose output will say so.
    withheld: dict[str, str | None] = {}

    def find(self, name: str, arguments: Json) -> tuple[Write | None, Write | None]:
        """The identical write that is in doubt, and the one whose result is recorded."""
        if not (self.in_doubt or self.recorded):
            return None, None
        key = digest(name, arguments)
        return self.in_doubt.get(key), next(iter(self.recorded.get(key, ())), None)

    def doubt(self, writes: Iterable[Write]) -> None:
        self.in_doubt.update((digest(write.name, write.arguments), write) for write in writes)

    def record(self, writes: Iterable[Write]) -> None:
        for write in writes:
            if write.result is None:
                self.doubt([write])
            else:
                self.recorded.setdefault(digest(write.name, write.arguments), []).append(write)

    def use_recorded(self, name: str, arguments: Json) -> Write | None:
        writes = self.recorded.get(digest(name, arguments))
        return writes.pop(0) if writes else None

    def withhold(self, name: str, arguments: Json, script: str | None) -> None:
        self.withheld[digest(name, arguments)] = script

    def lift_those_read(self, open_scripts: Container[str | None]) -> None:
        """Allow the withheld writes of ended scripts again.

        Call it after a pass, when the model has read why.
        """
        for key in [key for key, script in self.withheld.items() if script not in open_scripts]:
            del self.withheld[key]
            self.in_doubt.pop(key, None)
            self.recorded.pop(key, None)

    def clear(self) -> None:
        if self.in_doubt or self.recorded:
            self.recorded, self.in_doubt, self.withheld = {}, {}, {}
