"""When and in what order a run's work is made durable."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic

from streamspec.core.estimator import AnyEstimator
from streamspec.errors import FileInUse
from streamspec.pipeline.edits import apply_requests, delete_requests, list_requests
from streamspec.pipeline.event_feed import EventFeed
from streamspec.pipeline.export import Exporter, ExportPointer, preview
from streamspec.pipeline.folder import DEFAULT_KEEP, Checkpoint
from streamspec.pipeline.ingest import Ingester
from streamspec.pipeline.manifest import update_settings
from streamspec.pipeline.sink import Sink
from streamspec.pipeline.summary import RunSummary
from streamspec.pipeline.threads import RunThreads
from streamspec.records.source import Source

FIRST_INTERVAL_SECONDS = 5.0
USUAL_INTERVAL_SECONDS = 60.0
MAX_TIME_SHARE = 0.04
"""By default, the interval is long enough for its work to take no more than this share of it."""
MAX_SOLVES_PER_DELAY = 3
"""After so many solves back to back, a checkpoint that is due stops the reading and waits."""
SLOW_RECORDS_PER_SECOND = 200
"""A slower stream leaves the run idle, so it can save and export after every event."""

log = logging.getLogger(__name__)


class IntervalTimer:
    """Says when periodic work is due.

    Without a fixed interval it starts with a short one, so that a new daemon soon shows a model,
    and doubles that up to the usual one.
    """

    def __init__(self, fixed_seconds: float | None = None) -> None:
        self._fixed_seconds, self._interval = fixed_seconds, FIRST_INTERVAL_SECONDS
        self._due_at = monotonic() + (fixed_seconds or FIRST_INTERVAL_SECONDS)

    def is_due(self) -> bool:
        """Say whether the interval has passed."""
        return monotonic() >= self._due_at

    def restart(self, work_seconds: float = 0) -> None:
        """Start the next interval, given how long the work has just taken."""
        self._interval = min(2 * self._interval, USUAL_INTERVAL_SECONDS)
        seconds = self._fixed_seconds or max(self._interval, work_seconds / MAX_TIME_SHARE)
        self._due_at = monotonic() + seconds


@dataclass(kw_only=True)
class Checkpointer:
    """Saves the model with its positions, then sends its events, and exports a snapshot.

    Without a folder no checkpoint is written, but the other steps are taken. They are taken at
    intervals, and early if there is a new event.
    """

    checkpoint: Checkpoint
    folder: Path | None
    sources: Sequence[Source]
    ingester: Ingester
    threads: RunThreads
    summary: RunSummary
    events: EventFeed
    exporter: Exporter | None = None
    announcements: Sink | None = None
    keep_checkpoints: int = DEFAULT_KEEP
    checkpoint_seconds: float | None = None
    export_seconds: float | None = None  # by default, each timed checkpoint is exported
    has_changes: bool = False  # whether the model or a position has changed since the last save

    def __post_init__(self) -> None:
        self._model = self.checkpoint.estimator
        self._save_timer = self._export_timer = IntervalTimer(self.checkpoint_seconds)
        if self.export_seconds:
            self._export_timer = IntervalTimer(self.export_seconds)
        self.summary.saved = self._model.n_seen
        self._saved_positions = dict(self.checkpoint.positions)
        self._rejected_at_save = 0
        self._solves_before_delay = 0
        self._export: Future[ExportPointer] | None = None
        self._exported_counts = (0, 0)  # the model's `n_seen` and `n_unsolved` at that export
        self._last_published_event = self.events.last_number
        self._early_save_allowed_at = monotonic() + FIRST_INTERVAL_SECONDS  # on a fast stream
        self._early_export_seconds = 0.0
        self._postponed_until = 0.0
        if self.folder:
            update_settings(self.folder, keep=self.keep_checkpoints)
            if self.exporter:
                self.exporter.note_in(self.folder)

    def save(self) -> None:
        """Write a checkpoint. A crash at any step loses nothing, since it is one atomic file."""
        self.ingester.catch_up()  # the positions are already past the waiting texts
        if self.folder:
            self.threads.collect()
        self.ingester.flush_sinks()  # so that no position passes a record whose output is lost
        self._rejected_at_save = self.summary.rejected
        self.events.take()
        if self.has_changes:
            if self.folder:
                with self.summary.checkpoints.measuring():
                    self.events.store_origins()
                    self.checkpoint.write(self.folder)
                log.debug("saved %s records", f"{self._model.n_seen:,}")
            self.has_changes = False
            self.summary.saved = self._model.n_seen
            self._saved_positions = dict(self.checkpoint.positions)
        if self._model.n_seen == self.summary.saved:
            self.events.release()
        self._tell_sources()

    def save_if_free(self) -> None:
        """Save, unless a reader on Windows holds a file open, which then only delays the save."""
        if monotonic() >= self._postponed_until:
            with self._postponing_if_in_use():
                self.save()

    def save_start(self) -> None:
        """Write a checkpoint before anything is read, for new settings or start positions."""
        if self.folder:
            self.events.take()  # that of a rollback
            self.checkpoint.write(self.folder)

    def take_edits(self) -> None:
        """Apply and save any requests to curate the model. Their events bring on an export."""
        if not self.folder or not (requests := list_requests(self.folder)):
            return
        self.ingester.catch_up()
        if not self.has_changes and self._model.n_seen != self.summary.saved:
            return  # these records may not be saved until the field options have passed
        apply_requests(self.checkpoint, requests)
        if not self.has_changes:  # nor may any position that has moved before then
            self.events.take()
            replace(self.checkpoint, positions=self._saved_positions).write(self.folder)
        self.save()
        delete_requests(requests)
        self._exported_counts, self._early_save_allowed_at = (-1, -1), monotonic()

    def tick(self, records_per_second: float) -> None:
        """Save and export, if their time has come or there is a new event."""
        if monotonic() >= self._postponed_until:
            with self._postponing_if_in_use():
                self._do_due_work(records_per_second)
        else:
            self.events.take()

    def finish(self) -> None:
        """Save, export and announce all that is left, and wait until that is done."""
        self.ingester.catch_up()
        self.threads.collect()
        self.take_edits()
        self.save()
        with self._postponing_if_in_use():  # this export is tried again below
            self._collect_export()
        if self._needs_export():
            self._start_export()
            self._collect_export()
        if self.announcements:
            self.announcements.flush()

    def _do_due_work(self, records_per_second: float) -> None:
        self.take_edits()
        self._tell_sources()
        if self._export and self._export.done():
            self._collect_export()
        self.threads.collect(wait=False)
        self.events.take()
        if not self.folder:  # there is no checkpoint for them to wait for
            self.events.release()
        n_solves, is_refreshing = self.summary.solves.count, self.threads.is_refreshing
        if not is_refreshing:
            self._solves_before_delay = n_solves
        is_export_due, is_early = self._is_export_due(), self._is_early_save_due(records_per_second)
        if not (is_export_due or is_early or self._is_save_due()):
            return
        # A save would wait for the solve, and stop the reading meanwhile.
        if is_refreshing and n_solves - self._solves_before_delay < MAX_SOLVES_PER_DELAY:
            return
        self._solves_before_delay = n_solves
        is_on_time, started = is_export_due or self._is_save_due(), monotonic()
        self.save()
        if is_on_time:
            self._save_timer.restart(self.summary.checkpoints.last_seconds)
        if is_early:
            work_seconds = monotonic() - started + self._early_export_seconds
            self._early_save_allowed_at = monotonic() + work_seconds / MAX_TIME_SHARE
        if is_early or is_export_due or not self.exporter:
            self._last_published_event = self.events.last_number
        if is_export_due:
            self._start_export()
            if self._export_timer is not self._save_timer:
                self._export_timer.restart()
        elif is_early and self._needs_export():
            self._start_export(is_early=True)

    @contextmanager
    def _postponing_if_in_use(self) -> Iterator[None]:
        try:
            yield
        except FileInUse as error:
            log.warning("%s. It will be tried again", error)
            self._postponed_until = monotonic() + USUAL_INTERVAL_SECONDS
            self._exported_counts = (-1, -1)  # it may be an export that has failed

    def _is_save_due(self) -> bool:
        has_dead_letters = self.summary.rejected > self._rejected_at_save
        return self._save_timer.is_due() and (self.has_changes or has_dead_letters)

    def _is_early_save_due(self, records_per_second: float) -> bool:
        if self.events.last_number == self._last_published_event or self._export:
            return False
        is_slow = records_per_second < SLOW_RECORDS_PER_SECOND
        is_affordable = is_slow or monotonic() >= self._early_save_allowed_at
        return is_affordable and bool(self.folder or self.exporter)

    def _is_export_due(self) -> bool:
        return self._export_timer.is_due() and not self._export and self._needs_export()

    def _needs_export(self) -> bool:
        model = self._model
        if not self.exporter or (model.n_seen, model.n_unsolved) == self._exported_counts:
            return False
        # Records that were learnt before the field options passed are neither saved nor exported.
        return self.has_changes or model.n_seen == self.summary.saved

    def _tell_sources(self) -> None:
        for source in self.sources:
            source.saved(self._saved_positions)

    def _start_export(self, is_early: bool = False) -> None:
        """Export a copy in the solver's thread. An early export takes no time for a solve.

        Call this only after a save, or a crash could take back ids that readers have seen.
        """
        saved = copy(self._model)
        if not is_early:  # or else the usual export is still to come
            self._exported_counts = saved.n_seen, saved.n_unsolved
        self._export = self.threads.solver.submit(self._publish, saved, is_early)

    def _publish(self, model: AnyEstimator, is_early: bool) -> ExportPointer:
        assert self.exporter
        with self.summary.snapshots.measuring():
            pointer = self.exporter.publish(preview(model, may_solve=not is_early))
        if is_early:
            self._early_export_seconds = self.summary.snapshots.last_seconds
        log.info("exported snapshot %d, of %s records", pointer["number"], f"{model.n_seen:,}")
        return pointer

    def _collect_export(self) -> None:
        """Wait for the export, if one was started, and announce it.

        The announcement is not waited for. If a crash loses it, the next run makes another.
        """
        export, self._export = self._export, None
        if not export:
            return
        pointer = export.result()
        if self.announcements and self.exporter:
            folder = self.exporter.folder.resolve()
            self.announcements.write({**pointer, "folder": str(folder)}, key=bytes(folder))
