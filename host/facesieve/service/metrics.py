"""What the service tells Prometheus. Labels come from the server's own names, never from a request."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily

from facesieve.sieve import Stats

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_GAUGES = {
    "rows": "Rows in the gallery.",
    "requests_in_hand": "Requests accepted and not yet answered.",
    "pass_width": "Queries that fill a pass of the card; 0 with none.",
}


class Gauges(NamedTuple):
    gallery: str
    rows: float
    requests_in_hand: int
    pass_width: int


class Metrics:
    """`gauges` gives the state of the galleries that are served at that moment."""

    def __init__(self, gauges: Callable[[], Iterable[Gauges]]) -> None:
        self._gauges = gauges
        self.registry = CollectorRegistry()
        self.registry.register(self)  # type: ignore[arg-type]
        ProcessCollector(registry=self.registry)

        def by(kind: Any, name: str, about: str, *labels: str, **more: Any) -> Any:
            """Finding a metric by its labels takes longer than counting, so each is found once."""
            metric = kind(name, about, labels, namespace="facesieve", registry=self.registry, **more)
            return cache(metric.labels)

        self._requests = by(Counter, "requests", "Requests answered.", "gallery", "operation", "status")
        self._seconds = by(
            Histogram, "request_seconds", "Time to answer.", "gallery", "operation", buckets=_SECONDS
        )
        self._queries = by(Counter, "queries", "Queries searched.", "gallery", "engine")
        self._passes = by(Counter, "passes", "Scans, each for several queries.", "gallery", "engine")
        self._fallbacks = by(Counter, "fallbacks", "Searches that the CPU took from the card.", "gallery")

    def answered(self, gallery: str, operation: str, status: int, seconds: float) -> None:
        self._requests(gallery, operation, status).inc()
        self._seconds(gallery, operation).observe(seconds)

    def searched(self, gallery: str, queries: int, stats: Stats) -> None:
        self._queries(gallery, stats.engine).inc(queries)
        self._passes(gallery, stats.engine).inc(stats.passes)
        fallbacks = self._fallbacks(gallery)
        if stats.fallback:
            fallbacks.inc()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        galleries = list(self._gauges())
        for name, about in _GAUGES.items():
            family = GaugeMetricFamily(f"facesieve_{name}", about, labels=["gallery"])
            for each in galleries:
                family.add_metric([each.gallery], getattr(each, name))
            yield family
