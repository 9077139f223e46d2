"""Health, readiness and Prometheus metrics of a run, over HTTP."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import nan
from time import time
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector
from prometheus_client import generate_latest as exposition
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.core import SummaryMetricFamily as Durations
from prometheus_client.registry import Collector

from streamspec.pipeline.checkpointer import Checkpointer
from streamspec.pipeline.health import HealthMonitor

LOOPBACK = "127.0.0.1"


def listening_socket(address: str | int) -> socket.socket:
    """On PORT of loopback, or on HOST:PORT."""
    host, _, port = str(address).rpartition(":")
    if not port.isdecimal() or int(port) > 65_535:
        raise ValueError(f"--listen takes PORT or HOST:PORT, not {address!r}")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host.strip("[]") or LOOPBACK, int(port)), family=family)


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Metrics(Collector):
    def __init__(self, keeper: Checkpointer, pulse: HealthMonitor) -> None:
        self._keeper, self._pulse = keeper, pulse

    def collect(self) -> Iterator[Metric]:
        summary, source = self._keeper.summary, self._pulse.source
        n_seen = self._keeper.checkpoint.estimator.n_seen
        yield Counter("streamspec_records", "Records learnt by this process.", summary.learnt)
        yield Counter("streamspec_rejected_records", "Records set aside.", summary.rejected)
        yield Gauge("streamspec_records_per_second", "Over ten seconds.", self._pulse.rate)
        yield Gauge("streamspec_model_records", "Records in the model.", n_seen)
        unsaved = n_seen - summary.saved
        yield Gauge("streamspec_unsaved_records", "Records since the last checkpoint.", unsaved)
        yield Gauge("streamspec_ready", "1 if the source can be read.", not self._pulse.hindrance)
        lag = Gauge("streamspec_lag_records", "Offsets still to be read.", labels=["partition"])
        for stream, waiting in (source.lag() if source else {}).items():
            lag.add_metric([stream], waiting)
        yield lag
        timings = (summary.checkpoints, summary.snapshots, summary.solves)
        for name, timing in zip(("checkpoint", "snapshot", "solve"), timings, strict=True):
            age = nan if timing.last_at is None else time() - timing.last_at
            yield Gauge(f"streamspec_{name}_age_seconds", f"Time since the last {name}.", age)
            about = f"Time taken by each {name}."
            yield Durations(f"streamspec_{name}_seconds", about, timing.count, timing.seconds)


@contextmanager
def monitored(
    keeper: Checkpointer, pulse: HealthMonitor, listener: socket.socket
) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(Metrics(keeper, pulse))
    ProcessCollector(registry=registry)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            checks = {"/healthz": pulse.ailment, "/readyz": pulse.hindrance}
            if (path := self.path.partition("?")[0]) == "/metrics":
                self._reply(200, exposition(registry), CONTENT_TYPE_LATEST)
            elif path in checks:
                self._reply(503 if checks[path] else 200, f"{checks[path] or 'ok'}\n".encode())
            else:
                self._reply(404, b"there are /healthz, /readyz and /metrics\n")

        def _reply(self, code: int, body: bytes, kind: str = "text/plain; charset=utf-8") -> None:
            self.send_response(code)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("", 0), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listener
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
