"""Counters and histograms that are plain dicts until Prometheus asks.

Only the event loop writes them, so they need none of the locks that make the client library's own
several times slower. The library is imported, at the first scrape, for the text format.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from prometheus_client import Metric

Labels = tuple[str, ...]

# An approval or a script can take minutes.
_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0)
_BOUNDS = (*map(str, _SECONDS), "+Inf")


class Quota:
    """Admits the first values that it sees, so that outsiders cannot make series without end."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._admitted: set[Hashable] = set()

    def __contains__(self, value: Hashable) -> bool:
        return value in self._admitted

    def admits(self, value: Hashable) -> bool:
        if len(self._admitted) < self._size:
            self._admitted.add(value)
        return value in self._admitted


@dataclass
class Numbers:
    name: str
    help: str
    labels: Labels = ()
    kind: Literal["counter", "gauge"] = "counter"
    values: dict[Labels, float] = field(default_factory=lambda: defaultdict(float))

    def only(self, first_label: str) -> Numbers:
        return replace(
            self, values={key: value for key, value in self.values.items() if key[0] == first_label}
        )

    def family(self) -> Metric:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        make = CounterMetricFamily if self.kind == "counter" else GaugeMetricFamily
        family = make(self.name, self.help, labels=self.labels)
        for labels, value in self.values.copy().items():
            family.add_metric(labels, value)
        return family


@dataclass
class Durations:
    name: str
    help: str
    labels: Labels
    # A count for each bucket, then the sum.
    _rows: dict[Labels, list[float]] = field(
        default_factory=lambda: defaultdict(lambda: [0] * (len(_BOUNDS) + 1))
    )

    def observe(self, labels: Labels, seconds: float) -> None:
        row = self._rows[labels]
        row[bisect_left(_SECONDS, seconds)] += 1
        row[-1] += seconds

    def family(self) -> Metric:
        from prometheus_client.core import HistogramMetricFamily

        family = HistogramMetricFamily(self.name, self.help, labels=self.labels)
        for labels, (*counts, total) in self._rows.copy().items():
            family.add_metric(labels, list(zip(_BOUNDS, accumulate(counts), strict=True)), total)
        return family


@dataclass(eq=False)
class _Collector:
    series: Sequence[Numbers | Durations]

    def collect(self) -> Iterable[Metric]:
        return (each.family() for each in self.series)


def exposition(series: Sequence[Numbers | Durations]) -> bytes:
    """The text format, with the process's own figures. It may run in a thread: it reads copies."""
    from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

    registry = CollectorRegistry()
    registry.register(_Collector(series))
    ProcessCollector(registry=registry)
    return generate_latest(registry)
