"""Serve a run's health, readiness and Prometheus metrics over HTTP."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import nan
from time import time

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from streamspec.core.estimator import AnyEstimator
from streamspec.pipeline.delivery import Delivery
from streamspec.pipeline.event_feed import EventFeed
from streamspec.pipeline.health import HealthMonitor
from streamspec.pipeline.summary import RunSummary, Timing

LOOPBACK = "127.0.0.1"
MAX_PORT = 65_535
PLAIN_TEXT = "text/plain; charset=utf-8"


def parse_address(address: str | int) -> tuple[str, int]:
    """Split HOST:PORT. A PORT alone is on the loopback interface."""
    host, _, port = str(address).rpartition(":")
    if not port.isdecimal() or int(port) > MAX_PORT:
        raise ValueError(f"--listen takes PORT or HOST:PORT, not {address!r}")
    return host.strip("[]") or LOOPBACK, int(port)


def listening_socket(address: str | int) -> socket.socket:
    """Listen on HOST:PORT, or on a PORT of the loopback interface."""
    host, port = parse_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family)


def url_of(listener: socket.socket) -> str:
    """Return the HTTP address of a listening socket."""
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class RunCollector(Collector):
    """Reads a run's metrics whenever Prometheus asks for them."""

    def __init__(
        self, model: AnyEstimator, summary: RunSummary, health: HealthMonitor, events: EventFeed
    ) -> None:
        self._model, self._summary, self._health, self._events = model, summary, health, events

    def collect(self) -> Iterator[Metric]:
        """Yield the current value of each metric."""
        summary, health, n_seen = self._summary, self._health, self._model.n_seen
        n_unsaved, is_ready = n_seen - summary.saved, not health.readiness_problem
        yield Counter("streamspec_records", "Records learnt by this process.", summary.learnt)
        yield Counter("streamspec_rejected_records", "Records set aside.", summary.rejected)
        yield Gauge("streamspec_records_per_second", "Over ten seconds.", health.rate)
        yield Gauge("streamspec_model_records", "Records in the model.", n_seen)
        yield Gauge("streamspec_unsaved_records", "Records since the last checkpoint.", n_unsaved)
        yield Gauge("streamspec_ready", "1 if the source can be read.", is_ready)
        lag = Gauge("streamspec_lag_records", "Offsets still to be read.", labels=["partition"])
        if health.source:
            for stream, n_waiting in health.source.lag().items():
                lag.add_metric([stream], n_waiting)
        yield lag
        yield from _timing_metrics("checkpoint", summary.checkpoints)
        yield from _timing_metrics("snapshot", summary.snapshots)
        yield from _timing_metrics("solve", summary.solves)
        events = Counter("streamspec_events", "Events raised in this process.", labels=["kind"])
        for kind, n_events in self._events.counts.items():
            events.add_metric([kind], n_events)
        yield events
        n_open = self._events.n_open_incidents  # this thread must not read the model's buffers
        yield Gauge("streamspec_open_incidents", "Alerts that have not ended.", n_open)
        if self._events.delivery:
            yield from _delivery_metrics(self._events.delivery)


def _delivery_metrics(delivery: Delivery) -> Iterator[Metric]:
    labels, counts = ["destination"], delivery.outbox.count()
    pending = Gauge("streamspec_undelivered_events", "Events in the outbox.", labels=labels)
    delivered = Counter("streamspec_delivered_events", "Events that were taken.", labels=labels)
    failed = Counter("streamspec_failed_deliveries", "Attempts that failed.", labels=labels)
    for sender in delivery.senders:
        pending.add_metric([sender.name], counts.get(sender.name, 0))
        delivered.add_metric([sender.name], sender.n_delivered)
        failed.add_metric([sender.name], sender.n_failures)
    yield from (pending, delivered, failed)


def _timing_metrics(step: str, timing: Timing) -> Iterator[Metric]:
    age = nan if timing.last_at is None else time() - timing.last_at
    yield Gauge(f"streamspec_{step}_age_seconds", f"Time since the last {step}.", age)
    yield SummaryMetricFamily(
        f"streamspec_{step}_seconds", f"Time taken by each {step}.", timing.count, timing.seconds
    )


@contextmanager
def serving_metrics(
    collector: RunCollector, health: HealthMonitor, listener: socket.socket
) -> Iterator[None]:
    """Answer /healthz, /readyz and /metrics within a block, and then close the socket."""
    registry = CollectorRegistry()
    registry.register(collector)
    ProcessCollector(registry=registry)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._reply(HTTPStatus.OK, generate_latest(registry), CONTENT_TYPE_LATEST)
            elif path == "/healthz":
                self._reply_to_probe(health.liveness_problem)
            elif path == "/readyz":
                self._reply_to_probe(health.readiness_problem)
            else:
                self._reply(HTTPStatus.NOT_FOUND, b"there are /healthz, /readyz and /metrics\n")

        def log_message(self, format: str, *args: object) -> None:
            """Keep the probes out of the run's log."""

        def _reply_to_probe(self, problem: str) -> None:
            if problem:
                self._reply(HTTPStatus.SERVICE_UNAVAILABLE, f"{problem}\n".encode())
            else:
                self._reply(HTTPStatus.OK, b"ok\n")

        def _reply(self, status: HTTPStatus, body: bytes, content_type: str = PLAIN_TEXT) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    # The server cannot be given a socket, so the one that it makes is replaced before it binds.
    with ThreadingHTTPServer((LOOPBACK, 0), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listener
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
