"""Prometheus metrics. Each app has a registry of its own."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from epgs_guard import Verdict


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "epgs_guard_requests", "Finished requests.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "epgs_guard_request_seconds",
            "How long requests took.",
            ["route"],
            buckets=(0.01, 0.05, 0.25, 1, 2.5, 10, 30, 60, 300),
            registry=registry,
        )
        self.batch_size = Histogram(
            "epgs_guard_batch_size",
            "Items checked together.",
            buckets=(1, 2, 4, 8, 16, 32),
            registry=registry,
        )
        self.queued = Gauge("epgs_guard_queued", "Items waiting for a check.", registry=registry)
        self.chats = Gauge("epgs_guard_chats", "Chats running or waiting.", registry=registry)
        self._verdicts = Counter("epgs_guard_verdicts", "Verdicts.", ["kind"], registry=registry)

    def entry(self, verdict: Verdict) -> dict[str, object]:
        """Count a verdict that is going out, and give it as plain data."""
        self._verdicts.labels(verdict.kind).inc()
        return verdict.model_dump(mode="json")
