"""The record loop: read each source to its end, learn its records, and save.

    source -> Ingester -> model          for each record, inside the signal guard
           -> FieldValidation, Positions
    timer  -> HealthMonitor, Checkpointer   between two records, a few times a second
    model  -> EventFeed -> Outbox           then too; threads send what a checkpoint holds

Positions move as records are read, and are saved in one file with the model. So however a run
ends, the next one learns each record once.
"""

import logging
import math
from typing import Any

from streamspec.errors import BadSource, Undelivered
from streamspec.pipeline.checkpointer import Checkpointer
from streamspec.pipeline.field_validation import FieldValidation
from streamspec.pipeline.health import HealthMonitor
from streamspec.pipeline.positions import Positions
from streamspec.pipeline.shards import Shard, merge_shard
from streamspec.pipeline.signals import SignalGuard
from streamspec.records.source import Mark, Record, Source

MAX_REJECTION_RUN = 1000
"""After so many rejections in a row, a log is not read any further."""

log = logging.getLogger(__name__)


class Consumer:
    """Feeds a checkpointer's sources to its estimator.

    Whatever changes the model or the positions is inside a `with guard:` block, so that signals
    and timed work always find the two in step.
    """

    def __init__(
        self,
        checkpointer: Checkpointer,
        field_options: dict[str, Any],
        guard: SignalGuard,
        health: HealthMonitor,
        checkpoint_every: int | None = None,
    ) -> None:
        self._checkpointer, self._field_options = checkpointer, field_options
        self._guard, self._health, self._checkpoint_every = guard, health, checkpoint_every
        self._ingester, self._threads = checkpointer.ingester, checkpointer.threads
        self._summary, self._events = checkpointer.summary, checkpointer.events
        self._model = checkpointer.checkpoint.estimator
        self._learner = self._model._learner
        self._positions = Positions(checkpointer.checkpoint)
        self._validation = self._new_validation(log="")  # that of the source being read
        self._where = "the start"  # of the latest record, for messages

    def consume(self) -> None:
        """Read each source to its end, refresh, and save. An early end saves what was learnt."""
        guard = self._guard
        with self._threads.running(), guard.handling_signals():
            try:
                with guard.ticking(self._tick):
                    self._read_sources()
            except Exception as error:
                if guard.clear_failure():  # it came from a guarded block, and not from a source
                    with guard:
                        self._save_after_error(error)
                elif not isinstance(error, BadSource):
                    error.add_note(f"The source failed after {self._where}.")
                raise

    # The sources

    def _read_sources(self) -> None:
        try:
            for source in self._checkpointer.sources:
                if not self._read_source(source):
                    return
            with self._guard:
                if self._learner.n_unsolved:
                    self._learner.start_refresh()
                    self._checkpointer.has_changes = True
        finally:
            with self._guard:
                self._checkpointer.finish()

    def _read_source(self, source: Source) -> bool:
        """Read a source, and say whether its end came before a request to stop."""
        guard, validation = self._guard, self._start_source(source)
        for item in source.read(self._positions.current):
            with guard:
                if isinstance(item, Mark):
                    self._take_mark(item, source)
                else:
                    self._take_record(item, source)
            if not validation.has_passed:
                validation.check_start(source)
            if validation.rejected_in_a_row >= MAX_REJECTION_RUN:
                self._stop_before_rejections(source)
            if guard.is_stopping():
                return False
        with guard:
            self._ingester.catch_up()
        self._summary.skipped += source.skipped
        if validation.has_long_rejection_run:
            self._stop_before_rejections(source)
        validation.check_end(source)
        return True

    def _start_source(self, source: Source) -> FieldValidation:
        validation = self._validation = self._new_validation(source.log)
        if source.log:
            with self._guard:
                # Save the sources before it now, or its positions would be saved along with them.
                self._checkpointer.save()
                if not validation.has_passed:  # new options may read what the last ones could not
                    validation.rewind_rejections()
        self._health.watch(source, validation)
        return validation

    def _new_validation(self, log: str) -> FieldValidation:
        checkpoint = self._checkpointer.checkpoint
        return FieldValidation(checkpoint, self._positions, self._field_options, log)

    def _stop_before_rejections(self, source: Source) -> None:
        """Go back to the start of a log's run of rejections and raise, unless it may skip them."""
        validation = self._validation
        may_skip = source.max_unusable_records == math.inf
        if not source.log or not validation.has_passed or may_skip:
            return
        n_rejected, last_rejection = validation.rejected_in_a_row, self._summary.last_rejection
        with self._guard:
            validation.rewind_rejections()
            self._checkpointer.has_changes = True
        example = f", such as {last_rejection}" if last_rejection else ""
        raise BadSource(
            f"the last {n_rejected:,} records of {source.name} were all unusable{example}. "
            "The next run starts with the first of them: correct the options, or read on past "
            "them with --skip-lost"
        )

    # One item of a source. It gives no cause to save until the field options have passed.

    def _take_record(self, record: Record, source: Source) -> None:
        validation, ingester = self._validation, self._ingester
        self._where = record.where
        n_taken = self._learner.n_seen + ingester.n_waiting
        try:
            # The validation needs to know at once whether a text has any words.
            outcome = ingester.ingest(record, may_wait=validation.has_passed)
        except Exception as error:
            if self._learner.n_seen > n_taken:
                self._pass_failed_record(record, source, error)
            raise
        validation.observe(record, outcome)
        if outcome.is_learnt:
            n_taken += 1
            self._events.note_record(n_taken, record, source)
        # The next run tries again the bad records at a file's end, which may be half written.
        if record.stream and (outcome.is_learnt or source.log):
            rejected = None if outcome.is_learnt else record
            self._positions.move(source, record.stream, record.position, n_taken, rejected)
        if validation.has_passed:
            self._checkpointer.has_changes = True
        if outcome.is_learnt:
            self._run_steps_due_at(n_taken, source)

    def _take_mark(self, mark: Mark, source: Source) -> None:
        self._health.note_source_activity()
        if mark.shard:
            self._take_shard(mark.shard, source)
        if not mark.stream:
            return
        n_taken = self._learner.n_seen + self._ingester.n_waiting
        has_moved = self._positions.move(source, mark.stream, mark.position, n_taken)
        if has_moved and self._validation.has_passed:
            self._checkpointer.has_changes = True

    def _take_shard(self, shard: Shard, source: Source) -> None:
        validation, learner, n_records = self._validation, self._learner, shard.sketch.n_seen
        self._ingester.catch_up()
        for record, outcome in shard.outcomes:
            validation.observe(record, outcome)
            if not outcome.is_learnt:
                self._ingester.set_aside(record, outcome.problem)
        merge_shard(self._model, shard.sketch)
        self._summary.learnt += n_records
        validation.update_rejection_run(has_learnt=True)
        for record, outcome in shard.outcomes:
            if source.log and record.stream and not outcome.is_learnt:
                self._positions.move(source, record.stream, record.position, learner.n_seen, record)
        for stream, position in shard.positions.items():
            self._positions.move(source, stream, position, learner.n_seen)
        if validation.has_passed:
            self._checkpointer.has_changes = True
        learner.refresh_if_due_after_merge()
        every = self._checkpoint_every
        if every and self._summary.learnt % every < n_records:
            self._checkpointer.save_if_free()

    def _run_steps_due_at(self, n_taken: int, source: Source) -> None:
        """Do what falls due by the number of records, and so at the same point of every replay."""
        learner, ingester, every = self._learner, self._ingester, self._checkpoint_every
        if source.endless and learner.schedule.is_due_in_endless_stream(n_taken):
            ingester.catch_up()
            if learner.n_unsolved:  # or the estimator's own schedule has just refreshed it
                learner.start_refresh(learner.schedule.is_provisional(n_taken))
        else:
            ingester.advance_if_full()
        if every and (self._summary.learnt + ingester.n_waiting) % every == 0:
            self._checkpointer.save_if_free()

    # Timed work

    def _tick(self) -> None:
        self._ingester.advance_if_stale()
        self._positions.forget_learnt()
        self._health.tick()
        self._checkpointer.tick(self._health.rate)

    # Unexpected errors

    def _pass_failed_record(self, record: Record, source: Source, error: Exception) -> None:
        """Move past a record that was learnt before the error, so that it is not read again."""
        self._validation.update_rejection_run(has_learnt=True)
        if record.stream:
            self._positions.move(source, record.stream, record.position, self._learner.n_seen)
        if self._ingester.writes_predictions and not isinstance(error, Undelivered):
            self._ingester.set_aside(record, f"learnt, but not predicted: {type(error).__name__}")

    def _save_after_error(self, error: Exception) -> None:
        """Save what was learnt before an error that left a step half done, and say so in it."""
        checkpointer, summary = self._checkpointer, self._summary
        error.add_note(f"The run stopped at {self._where}, or just before it.")
        if isinstance(error, Undelivered):  # no position may pass a record whose output is lost
            return
        try:
            self._threads.recover()
            self._ingester.recover()
            self._threads.recover()  # the waiting texts may have started steps that failed too
            self._positions.rewind_unlearnt()
            if self._validation.has_passed and self._learner.n_seen > summary.saved:
                checkpointer.has_changes = True
            checkpointer.save()
        except Exception:
            log.debug("nothing more could be saved", exc_info=True)
        if checkpointer.folder:
            error.add_note(f"{summary.saved:,} records are saved in {checkpointer.folder}.")
