"""When and in what order a run's work is made durable."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from streamspec.core.estimator import Estimator
from streamspec.pipeline.export import Exporter, preview
from streamspec.pipeline.folder import Checkpoint
from streamspec.pipeline.sink import Sink
from streamspec.pipeline.summary import Summary
from streamspec.pipeline.worker import is_refreshing
from streamspec.records.source import Source

FIRST_WAIT, USUAL_WAIT = 5.0, 60.0
"""Seconds. The wait doubles from one to the other, so that a new daemon soon shows a model."""
CHECKPOINT_SHARE = 0.04
MOST_SOLVES = 3
"""After this many solves back to back, a checkpoint that is due waits for the next."""

log = logging.getLogger(__name__)


class Schedule:
    """Every so many seconds; by default, seldom enough for the work to be a small share of them."""

    def __init__(self, seconds: float | None = None) -> None:
        self._fixed, self._wait = seconds, FIRST_WAIT
        self._next = monotonic() + (seconds or FIRST_WAIT)

    def is_due(self) -> bool:
        return monotonic() >= self._next

    def restart(self, cost: float = 0) -> None:
        self._wait = min(2 * self._wait, USUAL_WAIT)
        self._next = monotonic() + (self._fixed or max(self._wait, cost / CHECKPOINT_SHARE))


@dataclass
class Checkpointer:
    """Without a folder no checkpoint is written, but the other steps are taken."""

    checkpoint: Checkpoint
    folder: Path | None
    sources: Sequence[Source]
    sinks: Sequence[Sink]
    exporter: Exporter | None
    announcements: Sink | None
    saving: Schedule
    exporting: Schedule  # may be `saving` itself
    worker: Executor
    summary: Summary
    unsaved: bool = False
    before_saving: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        self.summary.saved, self._exported = self.checkpoint.estimator.n_seen, (0, 0)
        self._saved_positions = dict(self.checkpoint.positions)
        self._n_listed = 0  # of the rejected records
        self._export: Future[dict[str, Any]] | None = None
        self._solves_when_settled = 0

    def save(self) -> None:
        """A crash at any step loses nothing: a restart reads just the one atomic file."""
        self.before_saving()
        if self.folder:
            self.checkpoint.estimator._learner.collect()
        for sink in self.sinks:  # first, so that no position passes a record whose output is lost
            sink.flush()
        self._n_listed = self.summary.rejected
        if self.unsaved:
            if self.folder:
                with self.summary.checkpoints.measuring():
                    self.checkpoint.write(self.folder)
                log.debug("saved %s records", f"{self.checkpoint.estimator.n_seen:,}")
            self.unsaved, self.summary.saved = False, self.checkpoint.estimator.n_seen
            self._saved_positions = dict(self.checkpoint.positions)
        self._tell_sources()

    def tick(self) -> None:
        """Do what is due. Waiting for a solve would stop the reading, so then it is put off."""
        self._tell_sources()
        if self._export and self._export.done():
            self._collect_export()
        (model := self.checkpoint.estimator)._learner.collect(wait=False)
        solves, settled = self.summary.solves.count, not is_refreshing(model)
        if settled:
            self._solves_when_settled = solves
        export = self.exporting.is_due() and not self._export and self._is_unexported()
        has_news = self.unsaved or self.summary.rejected > self._n_listed
        if not export and not (self.saving.is_due() and has_news):
            return
        if not settled and solves - self._solves_when_settled < MOST_SOLVES:
            return
        self._solves_when_settled = solves
        self.save()
        self.saving.restart(self.summary.checkpoints.last_seconds)
        if export:
            self._start_export()
            if self.exporting is not self.saving:
                self.exporting.restart()

    def finish(self) -> None:
        self.before_saving()
        self.checkpoint.estimator._learner.collect()
        self.save()
        self._collect_export()
        if self._is_unexported():
            self._start_export()
            self._collect_export()
        if self.announcements:
            self.announcements.flush()

    def _tell_sources(self) -> None:
        for source in self.sources:
            source.saved(self._saved_positions)

    def _is_unexported(self) -> bool:
        model = self.checkpoint.estimator
        is_new = (model.n_seen, model.n_unsolved) != self._exported
        return (
            bool(self.exporter) and is_new and (self.unsaved or model.n_seen == self.summary.saved)
        )

    def _start_export(self) -> None:
        """Only after a save, or a crash could take back ids that readers have already seen."""
        twin = copy(self.checkpoint.estimator)
        self._exported = twin.n_seen, twin.n_unsolved
        self._export = self.worker.submit(self._publish, twin)

    def _collect_export(self) -> None:
        """The announcement is not waited for. Each run makes at least one, so none is lost."""
        export, self._export = self._export, None
        if export and (pointer := export.result()) and self.announcements and self.exporter:
            folder = self.exporter.folder.resolve()
            self.announcements.write(pointer | {"folder": str(folder)}, bytes(folder))

    def _publish(self, model: Estimator[Any, Any, Any]) -> dict[str, Any]:
        assert self.exporter
        with self.summary.snapshots.measuring():
            pointer = self.exporter.publish(preview(model))
        log.info("exported snapshot %d, of %s records", pointer["number"], f"{model.n_seen:,}")
        return pointer
