"""The server's Prometheus metrics."""

from collections.abc import Iterator
from math import nan
from time import time

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamspec.serve.latest import Latest

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5)


class Metrics(Collector):
    def __init__(self, latest: Latest) -> None:
        self._latest = latest
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self.predictions = Counter("streamspec_predictions", "Records answered.", registry=registry)
        self.requests = Histogram(
            "streamspec_request_seconds",
            "Time taken by each request.",
            ("route", "status"),
            registry=registry,
            buckets=BUCKETS,
        )

    def collect(self) -> Iterator[Metric]:
        served = self._latest.served
        gauges = {
            "ready": ("1 if there is a model that can predict.", served and served.snapshot.ready),
            "model_records": ("Records in the model.", served and served.snapshot.n_seen),
            "snapshot_number": ("The number of the snapshot in use.", served and served.number),
        }
        for name, (about, value) in gauges.items():
            yield GaugeMetricFamily(f"streamspec_{name}", about, value or 0)
        age = time() - served.written_at if served else nan
        yield GaugeMetricFamily(
            "streamspec_snapshot_age_seconds", "Time since it was written.", age
        )
        about = "Snapshots that could not be loaded."
        yield CounterMetricFamily("streamspec_snapshot_failures", about, self._latest.failures)
