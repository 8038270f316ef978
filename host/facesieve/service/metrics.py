"""What the service tells Prometheus. Labels come from the server's own names, never from a request."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        ours: dict[str, Any] = {"namespace": "facesieve", "registry": registry}
        gallery, scan, request = ["gallery"], ["gallery", "engine"], ["gallery", "operation"]
        self.requests = Counter("requests", "Requests answered.", [*request, "status"], **ours)
        self.seconds = Histogram("request_seconds", "Time to answer.", request, buckets=_SECONDS, **ours)
        self.in_hand = Gauge("requests_in_hand", "Requests accepted and not yet answered.", gallery, **ours)
        self.rows = Gauge("rows", "Rows in the gallery.", gallery, **ours)
        self.queries = Counter("queries", "Queries searched.", scan, **ours)
        self.passes = Counter("passes", "Scans of the gallery, each for several queries.", scan, **ours)
        self.width = Gauge(
            "pass_width", "Queries that fill a pass of the card; 0 with none.", gallery, **ours
        )
        self.fallbacks = Counter("fallbacks", "Searches that the CPU took from the card.", gallery, **ours)
