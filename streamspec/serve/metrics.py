"""The server's Prometheus metrics, which describe all its workers whichever one is asked."""

from collections.abc import Iterator
from functools import cache, partial
from math import inf, nan
from pathlib import Path
from time import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from streamspec.core.incidents import count_open_incidents
from streamspec.serve.watcher import SnapshotWatcher

LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5)
WRITTEN_AT, WORKERS = "streamspec_snapshot_written_at", "streamspec_workers"


class ServerMetrics(Collector):
    """One worker's metrics. With several, prometheus_client shares them through `folder`."""

    def __init__(self, watcher: SnapshotWatcher, folder: Path | None) -> None:
        self._watcher = watcher
        own = CollectorRegistry()
        self._source: Collector = MultiProcessCollector(None, str(folder)) if folder else own  # type: ignore[no-untyped-call]
        counter = partial(Counter, namespace="streamspec", registry=own)
        self.predictions = counter("predictions", "Records answered.")
        self.dropped = counter("dropped_connections", "Connections cut off.", ["reason"])
        self._failures = counter("snapshot_failures", "Failed attempts to load a snapshot.")
        self._n_failures = 0
        requests = Histogram(
            "streamspec_request_seconds",
            "Time taken by each request.",
            ("route", "status"),
            registry=own,
            buckets=LATENCY_BUCKETS,
        )
        self.requests = cache(requests.labels)

        # These take the least value of any worker, so that one which lags behind is noticed.
        least = partial(Gauge, registry=own, multiprocess_mode="livemin")
        self._ready = least("streamspec_ready", "1 if there is a model that can predict.")
        self._n_seen = least("streamspec_model_records", "Records in the model.")
        self._n_open = least("streamspec_open_incidents", "Alerts that have not ended.")
        self._number = least("streamspec_snapshot_number", "The number of the snapshot in use.")
        self._written_at = least(WRITTEN_AT, "Exposed as an age.")
        self.record_snapshot()  # at once, or the others would report these gauges' zeros
        Gauge(WORKERS, "One sample for each worker.", registry=own, multiprocess_mode="liveall")

    def record_snapshot(self) -> None:
        """Take note of the snapshot in use."""
        watcher, served = self._watcher, self._watcher.served
        self._failures.inc(watcher.n_failures - self._n_failures)
        self._n_failures = watcher.n_failures
        self._written_at.set(served.written_at if served else inf)
        if served:
            self._ready.set(served.snapshot.ready)
            self._n_seen.set(served.snapshot.n_seen)
            self._n_open.set(count_open_incidents(served.snapshot.events))
            self._number.set(served.number or 0)

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics, with those that are computed when they are asked for."""
        for metric in self._source.collect():
            if metric.name == WRITTEN_AT:
                written_at = metric.samples[0].value
                age = time() - written_at if written_at < inf else nan
                name = "streamspec_snapshot_age_seconds"
                yield GaugeMetricFamily(name, "Time since the snapshot in use was written.", age)
            elif metric.name == WORKERS:
                yield GaugeMetricFamily(WORKERS, "Workers that are running.", len(metric.samples))
                yield from _collect_processes([sample.labels for sample in metric.samples])
            else:
                yield metric


def _collect_processes(workers: list[dict[str, str]]) -> Iterator[Metric]:
    """Yield the memory, CPU time and files of each worker. Several have a `pid` label each."""
    merged: dict[str, Metric] = {}
    for labels in workers:
        collector = ProcessCollector(pid=partial(str, labels.get("pid", "self")), registry=None)
        for metric in collector.collect():
            samples, metric.samples = metric.samples, []
            labelled = [sample._replace(labels=labels) for sample in samples]
            merged.setdefault(metric.name, metric).samples += labelled
    yield from merged.values()
