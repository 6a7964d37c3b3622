"""What model passes and containers cost."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from importlib.resources import files

import msgspec

from ..config.models import Price
from .turn_log import Pass

CACHE_WRITE, CACHE_WRITE_1H = 1.25, 2.0
# The usual price of a cache read, as a share of the input price. Bills use each model's own rate.
CACHE_READ = 0.1
FAST_MODE, US_ONLY = 2.0, 1.1
# Context windows, in tokens. A model that is not listed is taken to have the small one.
SMALL_WINDOW, LARGE_WINDOW = 200_000, 1_000_000
# Dollars are shown to this many places, and a smaller difference is neither a saving nor a loss.
MONEY_DIGITS = 4
# The API does not report container time, so each container counts for its minimum.
CONTAINER_MINUTES = 5
CONTAINER_DOLLARS_PER_HOUR = 0.05

# Bedrock puts a region and vendor in front and a version behind, and Vertex dates with an @. Gateways put
# `openai/` in front, and OpenAI's dates have dashes.
_SPELLING = re.compile(
    r"(?:.*claude-|openai/)?(.*?)(?:[-@]\d{8}|-\d{4}-\d\d-\d\d)?(?:-v\d+(?::\w+)*|-latest|@\w+)?(?:\[1m\])?"
)


class Rates(msgspec.Struct, frozen=True):
    """US dollars per million tokens."""

    input: float
    output: float
    cache_read: float
    long_prompt: int = 0
    long_factor: float = 1
    window: int = LARGE_WINDOW
    # For the output of a long prompt, where it is not `long_factor`.
    long_output_factor: float = 0

    def dollars(self, one: Pass) -> float:
        hour = one.cache_creation_1h_tokens
        written = (one.cache_creation_input_tokens - hour) * CACHE_WRITE + hour * CACHE_WRITE_1H
        millionths = (
            (one.input_tokens + written) * self.input
            + one.cache_read_input_tokens * self.cache_read
            + one.output_tokens * self.output
        )
        if prompt_tokens(one) > self.long_prompt:
            millionths *= self.long_factor
            if self.long_output_factor:
                millionths += one.output_tokens * self.output * (self.long_output_factor - self.long_factor)
        if one.speed == "fast":
            millionths *= FAST_MODE
        if one.region == "us":
            millionths *= US_ONLY
        return millionths / 1e6


class Cost(msgspec.Struct):
    # Input of every kind: uncached, read from the cache and written to it.
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    passes: int = 0
    container_minutes: int = 0
    # With the containers. A model without a price adds nothing, and None means that none had one.
    dollars: float | None = None

    @classmethod
    def of(cls, passes: Iterable[Pass], rates: Rates | None, containers: int = 0) -> "Cost":
        cost = cls(container_minutes=containers * CONTAINER_MINUTES)
        dollars = cost.container_minutes / 60 * CONTAINER_DOLLARS_PER_HOUR
        for one in passes:
            cost.input_tokens += prompt_tokens(one)
            cost.cache_read_tokens += one.cache_read_input_tokens
            cost.cache_write_tokens += one.cache_creation_input_tokens
            cost.output_tokens += one.output_tokens
            cost.passes += 1
            dollars += rates.dollars(one) if rates else 0
        cost.dollars = dollars if rates else None
        return cost

    def __add__(self, other: "Cost") -> "Cost":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return Cost(*(b if a is None else a + (b or 0) for a, b in pairs))


def prompt_tokens(one: Pass) -> int:
    return one.input_tokens + one.cache_creation_input_tokens + one.cache_read_input_tokens


def dollars_for(passes: Iterable[Pass], prices: Mapping[str, Price], model: str = "") -> float | None:
    """Each pass at its own model, or else at `model`. None if one of them has no price."""
    total = 0.0
    for one in passes:
        if (rates := rates_for(one.model or model, prices)) is None:
            return None
        total += rates.dollars(one)
    return total


def billed_model(one: Pass, asked: str) -> str:
    """The model that made a pass. The API may name the requested one by its dated id: it keeps its name."""
    return asked if one.model in ("", asked) or _family_of(one.model) == _family_of(asked) else one.model


def context_window(model: str) -> int:
    if model.endswith("[1m]"):
        return LARGE_WINDOW
    listed = _listed().get(_family_of(model))
    return listed.window if listed else SMALL_WINDOW


def rates_for(model: str, prices: Mapping[str, Price]) -> Rates | None:
    """`prices` are the user's own, which come before the list."""
    family = _family_of(model)
    own = prices.get(model) or next((p for name, p in prices.items() if _family_of(name) == family), None)
    if own:
        return Rates(own.input, own.output, own.cache_read, window=context_window(model))
    return _listed().get(family)


def _family_of(model: str) -> str:
    """The name that all spellings of a model share."""
    return _family(model[-200:])


@lru_cache(256)
def _family(model: str) -> str:
    named = _SPELLING.fullmatch(model.lower())
    return named[1].replace(".", "-") if named else model


@cache
def _listed() -> dict[str, Rates]:
    text = files(__package__).joinpath("prices.toml").read_text()
    return msgspec.convert(tomllib.loads(text), dict[str, Rates])
