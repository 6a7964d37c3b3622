"""The expected cost of tokens and passes in one conversation. The unit is one uncached input token."""

from ..report.prices import CACHE_READ, CACHE_WRITE, Rates

# What the model writes for a search or a look, and what a search's result has beside the tools.
_CALL_TOKENS, _RESULT_TOKENS = 30, 40
# What it writes for a script that prints one call's result, beyond what the call itself would take.
_SCRIPT_TOKENS = 20
# What a look into a result brings.
_LOOK_TOKENS = 500


class Costs:
    def __init__(
        self, passes: float, context: float, warmth: float, scale: float = 1, rates: Rates | None = None
    ) -> None:
        # The passes in a conversation, and the tokens that an average one reads.
        self.passes, self.context = passes, context
        # The chance that the cache still has the tools and the system prompt when a conversation starts.
        self.warmth = warmth
        # Billed tokens for each estimated one. Every size given to the methods is an estimate.
        self.scale = scale
        self._read, self._output = CACHE_READ, 5.0
        if rates and rates.input:
            self._read, self._output = rates.cache_read / rates.input, rates.output / rates.input

    def in_prefix(self, tokens: float) -> float:
        """For what every conversation starts with."""
        first = self.warmth * self._read + (1 - self.warmth) * CACHE_WRITE
        return tokens * self.scale * (first + self._read * (self.passes - 1))

    def in_messages(self, tokens: float, share: float = 0.5) -> float:
        """For what is added once, and is then read for this share of a conversation."""
        return tokens * self.scale * (CACHE_WRITE + self._read * self.passes * share)

    def extra_pass(self, brings: float) -> float:
        """For a search or a look that adds `brings` tokens."""
        asking = self.context * self._read + _CALL_TOKENS * self._output
        return asking + self.in_messages(_CALL_TOKENS + _RESULT_TOKENS + brings)

    @property
    def look(self) -> float:
        return self.extra_pass(_LOOK_TOKENS)

    def saving_of_cut(self, tokens: float, whole_read_chance: float, look_chance: float = 0) -> float:
        """A result that is then read whole saves nothing, and costs a pass and its preview."""
        otherwise = self.in_messages(tokens) - look_chance * self.look
        return (1 - whole_read_chance) * otherwise - whole_read_chance * self.look

    @property
    def script_around_call(self) -> float:
        return _SCRIPT_TOKENS * self._output + self.in_messages(_SCRIPT_TOKENS)

    def rewrite(self, tokens: float) -> float:
        """What it adds to write cached tokens again, because something before them changed."""
        return tokens * self.scale * (CACHE_WRITE - self._read)
