"""The stand-in, billing by the replay's rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..jsonio import Json
from ..report.turn_log import Pass
from ..testing import StandIn, steps
from ..testing.cache import Usage
from ..testing.history import History
from ..testing.prompt import Prompt
from ..testing.view import Step
from .model import RecordedModel
from .runs import tokens_in


@dataclass
class Bill:
    # These include the extra passes that look into a cut result.
    passes: list[Pass] = field(default_factory=list)
    searches: int = 0
    looks: int = 0


class MeteredPrompt(Prompt):
    def _show(self, text: str) -> None:
        self._pieces.append(text)
        self.tokens += tokens_in(text)


class MeteredApi(StandIn):
    """The stand-in with a bill.

    A look into a cut result has a fixed size, and is charged without being run.
    """

    model: RecordedModel
    prompt_type = MeteredPrompt

    def __init__(self, **switches: Any) -> None:
        super().__init__(steps(), record=False, **switches)
        self.bill = Bill()
        # Each pass of this run, whose output is counted only later, and what looks add to its prompt.
        self._usages: list[tuple[Usage, Usage]] = []
        # Each look of this run: the size of the prompt that it followed, and its own.
        self._looks: list[tuple[int, int]] = []

    def finish_run(self) -> list[Pass]:
        """Adds the run to the bill, and gives its passes."""
        usages = (own + added for own, added in self._usages)
        passes = [Pass(u.uncached, u.written_5m + u.written_1h, u.read, u.output) for u in usages]
        self.bill.passes += passes
        self.bill.looks += len(self._looks)
        self.bill.searches += self.model.searches
        self._usages, self._looks = [], []
        return passes

    def _read(self, body: Json, headers: Mapping[str, str]) -> tuple[History, Prompt]:
        return History(body, headers.get("anthropic-beta", ""), self), self.prompt_type(body, self)

    def _sample(self, prompt: Prompt) -> tuple[Sequence[Step], Usage]:
        chosen, usage = super()._sample(prompt)
        self._charge(prompt.tokens, usage)
        return chosen, usage

    def _charge(self, tokens: int, usage: Usage) -> None:
        """Adds a pass over a prompt of this size, and the look that it needed."""
        looked = sum(size for _, size in self._looks)
        cached = sum(size for at, size in self._looks if usage.read >= at)
        self._usages.append((usage, Usage(read=cached, written_5m=looked - cached)))
        if size := self.model.look_tokens:
            self._usages.append((Usage(read=tokens + looked, written_5m=size), Usage()))
            self._looks.append((tokens, size))
