"""The script's clock and randomness, made repeatable so that a script can be replayed.

Clock readings are sent to the bridge, and come back with the replay. Randomness comes from a seed.
"""

import datetime
import gc
import hashlib
import itertools
import os
import random
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any

# Readings within this many microseconds of each other are recorded as one run.
RUN_MICROSECONDS = 1000
# The monotonic clock counts from here on every machine, so that a saved reading stays valid.
MONOTONIC_EPOCH = 1_700_000_000

c_time_ns, c_seed, c_setstate = time.time_ns, random.Random.seed, random.Random.setstate


class Clock:
    """Microseconds since 1970, never decreasing.

    A run of close readings is recorded as its first and a count.
    """

    def __init__(self) -> None:
        self.start = self.count = self.repeats = 0
        self.recorded: deque[list[int]] = deque()
        self.runs: list[list[int]] = []

    def replay(self, runs: list[list[int]]) -> None:
        self.recorded, self.runs = deque(runs), []
        self.start = self.count = self.repeats = 0

    def take_runs(self) -> list[list[int]]:
        runs, self.runs = self.runs, []
        return runs

    def read(self) -> int:
        if self.count < self.repeats:
            self.count += 1
        elif self.recorded:
            (self.start, self.repeats), self.count = self.recorded.popleft(), 1
        elif (now := c_time_ns() // 1000) - self.start < RUN_MICROSECONDS and self.runs:
            self.runs[-1][1] = self.count = self.count + 1
        else:
            self.start = max(now, self.start + min(self.count, RUN_MICROSECONDS))
            self.count, self.repeats = 1, 0
            self.runs.append([self.start, 1])
        return self.start + min(self.count, RUN_MICROSECONDS)


class Entropy:
    def __init__(self) -> None:
        self.seed, self.draws = "", itertools.count()
        # Whether a script chose the state of `random`, which then carries over to the next script.
        self.is_pinned = False

    def reseed(self, seed: str) -> None:
        self.seed, self.draws = seed, itertools.count()
        if not self.is_pinned:
            random.seed()


def urandom(size: int, /) -> bytes:
    return hashlib.shake_128(f"{entropy.seed} {next(entropy.draws)}".encode()).digest(size)


def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
    if self is shared_random:
        entropy.is_pinned = a is not None
    c_seed(self, int.from_bytes(urandom(32)) if a is None else a, version)


def setstate(state: Any) -> None:
    c_setstate(shared_random, state)
    entropy.is_pinned = True


def time_ns() -> int:
    return clock.read() * 1000


def seconds() -> float:
    return clock.read() / 1e6


def monotonic_ns() -> int:
    return time_ns() - MONOTONIC_EPOCH * 10**9


def monotonic() -> float:
    return monotonic_ns() / 1e9


def now(cls: type[datetime.datetime], tz: datetime.tzinfo | None = None) -> datetime.datetime:
    return cls.fromtimestamp(seconds(), tz)


def today(cls: type[datetime.date]) -> datetime.date:
    return cls.fromtimestamp(seconds())


def defaulting_to_now(convert: Callable[[float], Any]) -> Callable[..., Any]:
    return lambda when=None, /: convert(seconds() if when is None else when)


def install() -> None:
    c_asctime = time.asctime
    vars(time).update(
        {name: defaulting_to_now(getattr(time, name)) for name in ("gmtime", "localtime", "ctime")},
        time=seconds,
        time_ns=time_ns,
        asctime=lambda when=None, /: c_asctime(when or time.localtime()),
    )
    for name in ("monotonic", "perf_counter", "process_time", "thread_time"):
        vars(time).update({name: monotonic, f"{name}_ns": monotonic_ns})
    # These types are written in C, so their attributes can only be set in the dict behind `vars`.
    now_method: Any = classmethod(now)
    gc.get_referents(vars(datetime.datetime))[0].update(now=now_method, utcnow=now_method)
    gc.get_referents(vars(datetime.date))[0].update(today=classmethod(today))
    sys._clear_internal_caches()  # type: ignore[attr-defined]
    type.__setattr__(random.Random, "seed", seed)
    vars(random).update(seed=shared_random.seed, setstate=setstate, _urandom=urandom)
    vars(os).update(urandom=urandom)


clock, entropy = Clock(), Entropy()
shared_random: random.Random = vars(random)["_inst"]
