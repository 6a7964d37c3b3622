"""The stand-in, billing by the replay's rules."""

from collections import Counter
from dataclasses import dataclass, field

from benchmarks.replay.runs import tokens_in
from bridge.testing import StandIn, steps
from bridge.testing.history import History
from bridge.testing.prompt import Prompt

# In units of one uncached input token.
READ, WRITE, OUTPUT = 0.1, 1.25, 5


@dataclass
class Bill:
    # The cost of uncached input, cache reads, cache writes, output and looks.
    parts: Counter = field(default_factory=Counter)
    passes: int = 0
    searches: int = 0
    looks: int = 0

    @property
    def total(self):
        return self.parts.total()


class _Prompt(Prompt):
    def _show(self, text):
        self._pieces.append(text)
        self.tokens += tokens_in(text)


class MeteredApi(StandIn):
    """A look is charged here, and never reaches the bridge: the rules fix its size."""

    def __init__(self):
        super().__init__(steps(), record=False)
        self.bill = Bill()
        self._usages = []
        # Each look of this run: the size of the prompt that it followed, and its own.
        self._looks = []

    def finish_run(self):
        for usage in self._usages:
            self.bill.parts.update(
                uncached=usage.uncached,
                reads=usage.read * READ,
                writes=(usage.written_5m + usage.written_1h) * WRITE,
                output=usage.output * OUTPUT,
            )
        self.bill.passes += len(self._usages) + len(self._looks)
        self.bill.looks += len(self._looks)
        self.bill.searches += self.model.searches
        self._usages, self._looks = [], []

    def _read(self, body, headers):
        return History(body, "", self), _Prompt(body, self)

    def _sample(self, prompt):
        chosen, usage = super()._sample(prompt)
        self._usages.append(usage)
        parts = self.bill.parts
        parts["looks"] += sum(size * (READ if usage.read >= at else WRITE) for at, size in self._looks)
        if size := self.model.look_tokens:
            context = prompt.tokens + sum(earlier for _, earlier in self._looks)
            parts["looks"] += context * READ + size * WRITE
            self._looks.append((prompt.tokens, size))
        return chosen, usage
