"""Build a run from its parts, and see it through."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

from streamspec.daemon.endpoints import Endpoints
from streamspec.daemon.options import Options
from streamspec.runner import monitor
from streamspec.runner.export import EXPORTED_FILES, Exporter
from streamspec.runner.fields import fields_of
from streamspec.runner.folder import OWN_FILES, REJECTED_FILE, Checkpoint, locked
from streamspec.runner.keeper import Keeper, Schedule
from streamspec.runner.pulse import Pulse
from streamspec.runner.rejected import RejectedFile
from streamspec.runner.run import Run
from streamspec.runner.source import Source
from streamspec.runner.summary import Summary
from streamspec.storage.files import LATEST_FILE, MODEL_FILE

log = logging.getLogger(__name__)


@dataclass
class Daemon:
    """`prepare` gives the estimator to go on with, from the stored one if there is one."""

    prepare: Callable[[Any], Any]
    names: Sequence[Any]
    options: Options
    device: str | None = None
    summary: Summary = field(default_factory=Summary)
    sources: list[Source] = field(default_factory=list)
    model: Any = None

    def run(self) -> None:
        options, endpoints = self.options, Endpoints(self.names, self.options)
        with ExitStack() as stack:
            if options.state:
                stack.enter_context(locked(options.state, *OWN_FILES))
            if options.export:
                stack.enter_context(locked(options.export, *EXPORTED_FILES))
            self._assemble(endpoints, stack).consume()

    def _assemble(self, endpoints: Endpoints, stack: ExitStack) -> Run:
        options, summary = self.options, self.summary
        checkpoint, as_before = self._checkpoint(endpoints)
        self.sources += endpoints.sources(checkpoint.options, stack)
        predictions = endpoints.sink("predictions", stack)
        dead_letters = endpoints.sink("dead_letters", stack) or (
            RejectedFile(options.state / REJECTED_FILE) if options.state else None
        )
        announcements = endpoints.sink("announce", stack)
        summary.checkpoints.last_at = _written_at(options.state, MODEL_FILE)
        summary.snapshots.last_at = _written_at(options.export, LATEST_FILE)
        saving = Schedule(options.checkpoint_seconds)
        keeper = Keeper(
            checkpoint,
            options.state,
            self.sources,
            [sink for sink in (dead_letters, predictions) if sink],
            Exporter(options.export, options.keep, announcements) if options.export else None,
            saving,
            Schedule(options.export_seconds) if options.export_seconds else saving,
            stack.enter_context(ThreadPoolExecutor(1, "streamspec-solver")),
            summary,
        )
        pulse, fields = Pulse(summary), fields_of(checkpoint.options)
        if options.listen is not None:
            listener = monitor.listening_socket(options.listen)
            stack.enter_context(monitor.monitored(keeper, pulse, listener))
            log.info("health and metrics are at %s", monitor.url_of(listener))
        every, stop = options.checkpoint_every, options.stop
        return Run(keeper, fields, as_before, pulse, dead_letters, predictions, every, stop)

    def _checkpoint(self, endpoints: Endpoints) -> tuple[Checkpoint, bool]:
        """Also says whether the records' fields are those of an earlier run."""
        state = self.options.state
        found = state and (state / MODEL_FILE).exists()
        stored = Checkpoint.read(state, self.device) if state and found else None
        self.model = self.prepare(stored and stored.estimator)
        options = self.options.stored_over(stored.options if stored else {})
        in_event_time = isinstance(self.model.half_life, timedelta)
        if "time" in options and not in_event_time:
            raise ValueError("--time-field is for a --half-life in time, such as 7d")
        if in_event_time and "time" not in options and not endpoints.all_are_topics:
            raise ValueError(
                "a --half-life in time needs --time-field, unless Kafka gives the time"
            )
        as_before = stored is not None and fields_of(options) == fields_of(stored.options)
        return Checkpoint(self.model, stored.positions if stored else {}, options), as_before


def _written_at(folder: Path | None, name: str) -> float | None:
    return (folder / name).stat().st_mtime if folder and (folder / name).exists() else None
