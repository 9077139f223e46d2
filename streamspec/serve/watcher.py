"""Follow the newest sound snapshot at a path, and report on it to Prometheus."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from math import nan
from pathlib import Path
from time import time
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamspec.core.incidents import count_open_incidents
from streamspec.core.snapshot import Snapshot
from streamspec.pipeline.export import list_snapshot_files, snapshot_number
from streamspec.pipeline.folder import Checkpoint, identify_model_file
from streamspec.storage.files import LATEST_FILE

POLL_SECONDS = 0.5
LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5)

log = logging.getLogger(__name__)


class ServedSnapshot(NamedTuple):
    """A snapshot, and the file that it came from."""

    snapshot: Snapshot
    number: int | None  # in its export folder
    written_at: float

    @property
    def age(self) -> float:
        """The seconds since its file was written."""
        return time() - self.written_at


class SnapshotWatcher:
    """Loads the model at a path whenever it changes.

    `served` is replaced in one assignment, so a request keeps the snapshot that it began with.
    """

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise FileNotFoundError(f"there is no file or folder {path}")
        self.path = path
        self.served: ServedSnapshot | None = None
        self.problem = f"there is no snapshot in {path} yet"
        self.n_failures = 0
        self.is_behind = False  # whether the newest model at the path could not be loaded
        self._last_seen: object = None  # what identifies the file, or else the error
        self.poll()
        if not self.served and path.is_dir() and (path / LATEST_FILE).exists():
            for _, older_file in list_snapshot_files(path):
                if older_file.suffix == ".safetensors" and self._load(older_file):
                    break
        if not self.served and path.is_file():
            raise ValueError(self.problem)

    def poll(self) -> None:
        """Load the model if it has changed. One that cannot be loaded leaves the old in place."""
        try:
            identity = identify_model_file(self.path)
        except (OSError, ValueError) as error:
            awaits_first = not self.served and not (self.path / LATEST_FILE).exists()
            if self._last_seen != str(error) and not awaits_first:
                self._count_failure(error)
            self._last_seen = str(error)
            return
        if identity != self._last_seen:
            self._last_seen = identity
            self.is_behind = not self._load(identity.file)

    @contextmanager
    def polling(self) -> Iterator[None]:
        """Poll in a thread until the block ends."""
        done = threading.Event()

        def poll_until_done() -> None:
            while not done.wait(POLL_SECONDS):
                self.poll()

        threading.Thread(target=poll_until_done, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _load(self, file: Path) -> bool:
        try:
            written_at = file.stat().st_mtime
            snapshot = Checkpoint.read(file, "cpu").snapshot().shareable()
            snapshot.warm_up()
        except Exception as error:  # whatever is in the file, the old snapshot must stay
            self._count_failure(error)
            return False
        self.served = ServedSnapshot(snapshot, snapshot_number(file), written_at)
        log.info("serving %s, of %s records", file, f"{snapshot.n_seen:,}")
        return True

    def _count_failure(self, error: Exception) -> None:
        self.n_failures += 1
        self.is_behind = True
        self.problem = str(error)
        log.warning("%s: %s", "keeping the old snapshot" if self.served else "cannot load", error)


class ServerMetrics(Collector):
    """The server's Prometheus metrics."""

    def __init__(self, watcher: SnapshotWatcher) -> None:
        self._watcher = watcher
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self.predictions = Counter("streamspec_predictions", "Records answered.", registry=registry)
        self.requests = Histogram(
            "streamspec_request_seconds",
            "Time taken by each request.",
            ("route", "status"),
            registry=registry,
            buckets=LATENCY_BUCKETS,
        )

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics of the snapshot in use."""
        served = self._watcher.served
        is_ready, n_seen, number, age = False, 0, 0, nan
        if served:
            is_ready, n_seen = served.snapshot.ready, served.snapshot.n_seen
            number, age = served.number or 0, served.age
        n_open = count_open_incidents(served.snapshot.events) if served else 0
        for name, documentation, value in (
            ("ready", "1 if there is a model that can predict.", is_ready),
            ("model_records", "Records in the model.", n_seen),
            ("open_incidents", "Alerts that have not ended.", n_open),
            ("snapshot_number", "The number of the snapshot in use.", number),
            ("snapshot_age_seconds", "Time since it was written.", age),
        ):
            yield GaugeMetricFamily(f"streamspec_{name}", documentation, value)
        yield CounterMetricFamily(
            "streamspec_snapshot_failures",
            "Snapshots that could not be loaded.",
            self._watcher.n_failures,
        )
