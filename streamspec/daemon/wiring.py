"""Build a run from its parts, and see it through."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from streamspec.daemon.endpoints import OUTPUTS, Endpoints
from streamspec.daemon.options import Options
from streamspec.pipeline.checkpointer import Checkpointer
from streamspec.pipeline.consume import Consumer
from streamspec.pipeline.export import EXPORTED_FILES, Exporter, choose_lineage
from streamspec.pipeline.folder import OWN_FILES, REJECTED_FILE, Checkpoint, locked
from streamspec.pipeline.health import HealthMonitor
from streamspec.pipeline.ingest import Ingester
from streamspec.pipeline.signals import SignalGuard
from streamspec.pipeline.sink import RejectedFile
from streamspec.pipeline.summary import RunSummary
from streamspec.pipeline.worker import Worker
from streamspec.records.reading import fields_of
from streamspec.records.source import Source
from streamspec.storage.files import LATEST_FILE, MODEL_FILE

log = logging.getLogger(__name__)


@dataclass
class Daemon:
    """`prepare` gives the estimator to go on with, from the stored one if there is one."""

    family: str
    prepare: Callable[[Any], Any]
    names: Sequence[Any]
    options: Options
    device: str | None = None
    summary: RunSummary = field(default_factory=RunSummary)
    sources: list[Source] = field(default_factory=list)
    model: Any = None
    checkpoint: Checkpoint | None = None

    def run(self) -> None:
        self.options.check_for(self.family)
        options, endpoints = self.options, Endpoints(self.names, self.options, self.family)
        with ExitStack() as stack:
            if options.state:
                stack.enter_context(locked(options.state, *OWN_FILES))
            if options.export:
                stack.enter_context(locked(options.export, *EXPORTED_FILES))
            self._assemble(endpoints, stack).consume()

    def _assemble(self, endpoints: Endpoints, stack: ExitStack) -> Consumer:
        options, summary = self.options, self.summary
        checkpoint = self.checkpoint = self._checkpoint()
        guard, exporter = SignalGuard(options.stop), self._exporter(checkpoint)
        reading = options.reading(self.family, checkpoint.options)
        self._check_time(bool(reading.get("time")), endpoints.all_are_topics)
        self.sources += endpoints.sources(checkpoint, reading["values"], stack)
        announcements, predictions, dead_letters = (
            endpoints.sink(name, guard.is_stopping, stack) for name in OUTPUTS
        )
        if options.state and not dead_letters:
            dead_letters = RejectedFile(options.state / REJECTED_FILE)
        summary.checkpoints.last_at = _written_at(options.state, MODEL_FILE)
        summary.snapshots.last_at = _written_at(options.export, LATEST_FILE)
        model, fields = checkpoint.estimator, fields_of(self.family, reading)
        worker = Worker(model, summary.solves)
        checkpointer = Checkpointer(
            checkpoint=checkpoint,
            folder=options.state,
            sources=self.sources,
            ingester=Ingester(model, fields, summary, dead_letters, predictions, worker.tokenizer),
            worker=worker,
            summary=summary,
            exporter=exporter,
            announcements=announcements,
            checkpoint_seconds=options.checkpoint_seconds,
            export_seconds=options.export_seconds,
        )
        health = HealthMonitor(summary)
        if options.listen is not None:
            from streamspec.pipeline import monitor  # other runs need no HTTP or Prometheus

            listener = monitor.listening_socket(options.listen)
            stack.enter_context(monitor.serving_metrics(model, summary, health, listener))
            log.info("health and metrics are at %s", monitor.url_of(listener))
        return Consumer(checkpointer, reading, guard, health, options.checkpoint_every)

    def _checkpoint(self) -> Checkpoint:
        state = self.options.state
        found = state and (state / MODEL_FILE).exists()
        stored = Checkpoint.read(state, self.device) if state and found else None
        self.model = self.prepare(stored and stored.estimator)
        return replace(stored, model=self.model) if stored else Checkpoint(self.model)

    def _exporter(self, checkpoint: Checkpoint) -> Exporter | None:
        options = self.options
        if not options.export:
            return None
        lineage = choose_lineage(options.export, checkpoint, options.state, options.replace_export)
        return Exporter(options.export, options.keep, options.export_users, lineage)

    def _check_time(self, has_field: bool, has_timestamps: bool) -> None:
        in_event_time = isinstance(self.model.half_life, timedelta)
        if has_field and not in_event_time:
            raise ValueError("--time-field is for a --half-life in time, such as 7d, or a --report")
        if in_event_time and not has_field and not has_timestamps:
            raise ValueError("a --half-life in time needs --time-field, except from Kafka")


def _written_at(folder: Path | None, name: str) -> float | None:
    return (folder / name).stat().st_mtime if folder and (folder / name).exists() else None
