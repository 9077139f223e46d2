"""The consume loop."""

import logging
import math
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any

from streamspec.errors import BadRecord, BadSource, Undelivered
from streamspec.pipeline.batch import Batch
from streamspec.pipeline.checkpointer import Checkpointer
from streamspec.pipeline.field_validation import FieldValidation
from streamspec.pipeline.health import HealthMonitor
from streamspec.pipeline.positions import LONG_RUN, STOPPING_RUN, Positions
from streamspec.pipeline.rejected import dead_letter
from streamspec.pipeline.signals import SignalGuard
from streamspec.pipeline.sink import Sink
from streamspec.pipeline.worker import recover, running_steps_with
from streamspec.records.fields import Fields, label
from streamspec.records.source import Mark, Record, Source

log = logging.getLogger(__name__)


class _Stopped(Exception):
    pass


@dataclass
class Run:
    """Feeds the keeper's sources to its estimator.

    Positions move as records are read, so the batch is learnt before the keeper saves.
    """

    keeper: Checkpointer
    fields: Fields
    proof: FieldValidation
    shield: SignalGuard
    pulse: HealthMonitor
    counter: Executor
    dead_letters: Sink | None = None
    predictions: Sink | None = None
    checkpoint_every: int | None = None

    def __post_init__(self) -> None:
        self._model, self._summary = self.keeper.checkpoint.estimator, self.keeper.summary
        self._positions, self._where = Positions(self.keeper.checkpoint), "the start"
        self._batch = Batch(self._model, self.fields, self.counter)
        self.keeper.before_saving = self._catch_up
        self._is_proven = False
        if self.predictions:
            self.predictions.on_too_large = self._set_prediction_aside
        self._last_event = max((event.number for event in self._model.events), default=0)

    def consume(self) -> None:
        """Read each source to its end, refresh, and save. An early end saves what was learnt."""
        shield = self.shield
        with (
            shield.installed(),
            running_steps_with(self._model, self._solve, self.keeper.worker.submit),
        ):
            try:
                with shield.ticking(self._tick):
                    self._read_sources()
            except Exception as error:
                if shield.clear_failure():
                    with shield:
                        self._save_after(error)
                elif not isinstance(error, BadSource):
                    error.add_note(f"The source failed after {self._where}.")
                raise

    def _read_sources(self) -> None:
        try:
            for source in self.keeper.sources:
                self._drain(source)
            with self.shield:
                if self._model.n_unsolved:
                    self._model._learner.start_refresh()
                    self.keeper.unsaved = True
        except _Stopped:
            pass
        finally:
            with self.shield:
                self.keeper.finish()
                self._log_events()

    def _save_after(self, error: Exception) -> None:
        """Save what was learnt before an error that left a step half done."""
        error.add_note(f"The run stopped at {self._where}, or just before it.")
        if isinstance(error, Undelivered):  # no position may pass a record whose output is lost
            return
        try:
            recover(self._model)
            self._summary.learnt += self._batch.salvage()
            recover(self._model)
            self._positions.rewind_unlearnt()
            self.keeper.unsaved |= self._is_proven and self._model.n_seen > self._summary.saved
            self.keeper.save()
        except Exception:
            log.debug("nothing more could be saved", exc_info=True)
        if self.keeper.folder:
            error.add_note(f"{self._summary.saved:,} records are saved in {self.keeper.folder}.")

    def _drain(self, source: Source) -> None:
        """Nothing of a source is saved until it has shown that its records can be read."""
        keeper, shield, useless, complaint = self.keeper, self.shield, 0, ""
        self._is_proven = self.proof.holds_for(source.log)
        if source.log:
            with shield:
                keeper.save()
                if not self._is_proven:  # other options may read what the last ones could not
                    self._positions.rewind_rejections(source.log)
        self._summary.rejected_in_a_row = self._positions.n_rejections(source.log)
        self.pulse.hear(source)
        for item in source.read(self._positions.current):
            with shield:
                if isinstance(item, Mark):
                    keeper.unsaved |= self._follow(item, source) and self._is_proven
                else:
                    learnt, problem = self._take(item, source)
                    if not self._is_proven and not problem:
                        self._is_proven = True
                        self.proof.note(source.log)
                    elif not self._is_proven and not _is_tombstone(item, source):
                        useless, complaint = useless + 1, complaint or f"{item.where}: {problem}"
                    keeper.unsaved |= self._is_proven
                    if learnt:
                        self._keep_count(source)
            if useless >= source.patience and not self._is_proven:
                more = ". To read on past them, run with --skip-lost" * bool(source.log)
                raise BadSource(
                    f"no usable record in {source.name} among {useless:,}: {complaint}{more}"
                )
            if self._summary.rejected_in_a_row >= STOPPING_RUN:
                self._refuse_rejections(source)
            if shield.is_stopping():
                raise _Stopped
        with shield:
            self._catch_up()
        self._summary.skipped += source.skipped
        if self._summary.rejected_in_a_row >= LONG_RUN:
            self._refuse_rejections(source)
        # With the fields of last time, the bad records at the end of a known file are no news.
        is_old_news = source.skipped and (self.proof.is_stored or not useless)
        if not self._is_proven and not is_old_news and (useless or not source.log):
            raise BadSource(f"no usable record in {source.name}: {complaint or 'it is empty'}")

    def _refuse_rejections(self, source: Source) -> None:
        """Stop at the start of a log's run of rejections, unless the user accepts losses."""
        if source.log and self._is_proven and source.patience < math.inf:
            with self.shield:
                self._positions.rewind_rejections(source.log)
                self.keeper.unsaved = True
            last = self._summary.last_rejection
            raise BadSource(
                f"the last {self._summary.rejected_in_a_row:,} records of {source.name} were all "
                f"unusable{f', such as {last}' * bool(last)}. The next run starts with the first "
                "of them: correct the options, or read on past them with --skip-lost"
            )

    def _follow(self, mark: Mark, source: Source) -> bool:
        """Says whether a position has moved."""
        self.pulse.hear(source)
        if not mark.stream or mark.position == self._positions.current.get(mark.stream):
            return False
        self._positions.move(mark.stream, mark.position, self._n_taken, source.log)
        return True

    def _take(self, record: Record, source: Source) -> tuple[bool, str]:
        """Learn from a record or set it aside. Says whether it was counted, and what was amiss."""
        summary, before, self._where = self._summary, self._n_taken, record.where
        try:
            if record.problem:
                raise BadRecord(record.problem)
            # A prediction needs a record's words at once, and so does the proof of the fields.
            can_wait = self._is_proven and not self.predictions and self._batch.add(record)
            learnt, problem = True, "" if can_wait else self._learn(record)
        except BadRecord as error:
            learnt, problem = False, str(error)
            self._set_aside(record, problem)
            if not _is_tombstone(record, source):
                summary.rejected_in_a_row += 1
                if source.log:
                    self._positions.count_rejections(source.log)
        except Exception as error:
            if self._model.n_seen > before:  # it was learnt, and must not be read again
                self._pass(record, source, True, before + 1)
                if self.predictions and not isinstance(error, Undelivered):
                    self._set_aside(record, f"learnt, but not predicted: {type(error).__name__}")
            raise
        self._pass(record, source, learnt, before + learnt)
        return learnt, problem

    def _pass(self, record: Record, source: Source, learnt: bool, n_seen: int) -> None:
        if learnt:
            self._summary.rejected_in_a_row = 0
            self._positions.end_rejections(source.log)
        # The next run tries again the bad records at a file's end, which may be half written.
        if record.stream and (learnt or source.log):
            self._positions.move(record.stream, record.position, n_seen, source.log)

    def _set_aside(self, record: Record, problem: str) -> None:
        self._summary.reject(f"{record.where}: {problem}")
        if self.dead_letters:
            self.dead_letters.write(dead_letter(record, problem), record.key)

    def _set_prediction_aside(self, prediction: dict[str, Any], key: bytes | None) -> None:
        record = Record(prediction["position"], prediction, key=key)
        self._set_aside(record, "it was learnt, but its prediction is too large for the broker")

    @property
    def _n_taken(self) -> int:
        """The model's count, once it has learnt the texts that are waiting."""
        return self._model.n_seen + len(self._batch)

    def _learn(self, record: Record) -> str:
        """Raises `BadRecord`, or says what was amiss nonetheless."""
        arguments, question, lack, doubt = self.fields.sample(record, self._model)
        self._catch_up()
        # A prediction of a target is honest only before the target is learnt.
        early = self.predictions and self._model._supervised and self._model._answer(question)
        self._model.learn_one(*arguments)  # type: ignore[attr-defined]
        self._summary.learnt += 1
        if self.predictions:
            about = {"position": record.where} | label(record.value)
            self.predictions.write(about | (early or self._model._answer(question)), record.key)
        return doubt if doubt and not self.proof.is_stored else lack

    def _catch_up(self) -> None:
        self._summary.learnt += self._batch.learn()

    def _keep_count(self, source: Source) -> None:
        """What falls due by the number of records, and so at the same point of every replay."""
        model, waiting = self._model, len(self._batch)
        n, learnt = model.n_seen + waiting, self._summary.learnt + waiting
        solves = source.endless and model._learner.schedule.is_due_in_endless_stream(n)
        saves = self.checkpoint_every and learnt % self.checkpoint_every == 0
        if solves:
            self._catch_up()
        elif self._batch.is_full:
            self._summary.learnt += self._batch.advance()
        if solves and model.n_unsolved:
            model._learner.start_refresh(model._learner.schedule.is_provisional(n))
        if saves:
            self.keeper.save()

    def _solve(self, refresh: Callable[[], Any]) -> Future[Any]:
        n_seen = self._model.n_seen

        def timed() -> Any:
            with self._summary.solves.measuring():
                engine, outcome = refresh()
            verdict = "refreshed" if outcome.adopted else "kept the model"
            log.debug("%s at %s records: %s", verdict, f"{n_seen:,}", outcome.reason)
            return engine, outcome

        return self.keeper.worker.submit(timed)

    def _tick(self) -> None:
        if self._batch.is_stale:
            self._summary.learnt += self._batch.advance()
        self._positions.forget_learnt()
        self.pulse.beat()
        self.keeper.tick()
        self._log_events()

    def _log_events(self) -> None:
        for event in self._model.events:
            if event.number > self._last_event:
                log.info("event %d: %s", event.number, event)
                self._last_event = event.number


def _is_tombstone(record: Record, source: Source) -> bool:
    return bool(source.log) and record.value is None
