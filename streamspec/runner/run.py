"""The consume loop."""

import logging
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any

from streamspec.errors import BadRecord, BadSource
from streamspec.models.cadence import is_due_without_an_end, is_provisional
from streamspec.runner.batch import Batch
from streamspec.runner.fields import Fields, label
from streamspec.runner.keeper import Keeper
from streamspec.runner.proof import Proof
from streamspec.runner.pulse import Pulse
from streamspec.runner.rejected import dead_letter
from streamspec.runner.shield import Shield
from streamspec.runner.sink import Sink
from streamspec.runner.source import Mark, Record, Source

log = logging.getLogger(__name__)


class _Stopped(Exception):
    pass


@dataclass
class Run:
    """Feeds the keeper's sources to its estimator.

    Positions move as records are read, so the batch is learnt before the keeper saves.
    """

    keeper: Keeper
    fields: Fields
    proof: Proof
    shield: Shield
    pulse: Pulse
    counter: Executor
    dead_letters: Sink | None = None
    predictions: Sink | None = None
    checkpoint_every: int | None = None

    def __post_init__(self) -> None:
        self._model, self._summary = self.keeper.checkpoint.estimator, self.keeper.summary
        self._positions = self.keeper.checkpoint.positions
        self._batch = Batch(self._model, self.fields, self.counter)
        self.keeper.before_saving = self._catch_up
        self._last_event = max((event.number for event in self._model.events), default=0)

    def consume(self) -> None:
        """Read each source to its end, refresh, and save. An early end saves what was learnt."""
        shield = self.shield
        aside = self._model.solving_with(self._solve, self.keeper.worker.submit)
        with shield.installed(), aside, shield.ticking(self._tick):
            try:
                for source in self.keeper.sources:
                    self._drain(source)
                with shield:
                    if self._model.n_unsolved:
                        self._model.start_refresh()
                        self.keeper.unsaved = True
            except _Stopped:
                pass
            finally:
                with shield:
                    self.keeper.finish()
                    self._log_events()

    def _drain(self, source: Source) -> None:
        """Nothing of a source is saved until it has shown that its records can be read."""
        keeper, shield = self.keeper, self.shield
        proven, useless, complaint = self.proof.holds_for(source.log), 0, ""
        if source.log:
            with shield:
                keeper.save()
        self.pulse.hear(source)
        for item in source.read(self._positions):
            with shield:
                if isinstance(item, Mark):
                    keeper.unsaved |= self._follow(item, source) and proven
                else:
                    learnt, problem = self._take(item, source, proven)
                    if not proven and not problem:
                        proven = True
                        self.proof.note(source.log)
                    elif not proven and not (source.log and item.value is None):
                        useless, complaint = useless + 1, complaint or f"{item.where}: {problem}"
                    keeper.unsaved |= proven
                    if learnt:
                        self._keep_count(source)
            if useless >= source.patience and not proven:
                more = ". To read on past them, run with --skip-lost" * bool(source.log)
                raise BadSource(
                    f"no usable record in {source.name} among {useless:,}: {complaint}{more}"
                )
            if shield.is_stopping():
                raise _Stopped
        with shield:
            self._catch_up()
        self._summary.skipped += source.skipped
        # With the fields of last time, the bad records at the end of a known file are no news.
        is_old_news = source.skipped and (self.proof.is_stored or not useless)
        if not proven and not is_old_news and (useless or not source.log):
            raise BadSource(f"no usable record in {source.name}: {complaint or 'it is empty'}")

    def _follow(self, mark: Mark, source: Source) -> bool:
        """Says whether a position has moved."""
        self.pulse.hear(source)
        if not mark.stream or mark.position == self._positions.get(mark.stream):
            return False
        self._positions[mark.stream] = mark.position
        return True

    def _take(self, record: Record, source: Source, proven: bool) -> tuple[bool, str]:
        """Learn from a record or set it aside. Says whether it was counted, and what was amiss."""
        try:
            if record.problem:
                raise BadRecord(record.problem)
            # A prediction needs a record's words at once, and so does the proof of the fields.
            can_wait = proven and not self.predictions and self._batch.add(record)
            learnt, problem = True, "" if can_wait else self._learn(record)
        except BadRecord as error:
            learnt, problem = False, str(error)
            self._summary.reject(f"{record.where}: {problem}")
            if self.dead_letters:
                self.dead_letters.write(dead_letter(record, problem), record.key)
        # The next run tries again the bad records at a file's end, which may be half written.
        if record.stream and (learnt or source.log):
            self._positions[record.stream] = record.position
        return learnt, problem

    def _learn(self, record: Record) -> str:
        """Raises `BadRecord`, or says what was amiss nonetheless."""
        arguments, question, lack, doubt = self.fields.sample(record, self._model)
        self._catch_up()
        # A prediction of a target is honest only before the target is learnt.
        early = self.predictions and self._model._supervised and self._model.answer(question)
        self._model.learn_one(*arguments)  # type: ignore[attr-defined]
        self._summary.learnt += 1
        if self.predictions:
            about = {"position": record.where} | label(record.value)
            self.predictions.write(about | (early or self._model.answer(question)), record.key)
        return doubt if doubt and not self.proof.is_stored else lack

    def _catch_up(self) -> None:
        self._summary.learnt += self._batch.learn()

    def _keep_count(self, source: Source) -> None:
        """What falls due by the number of records, and so at the same point of every replay."""
        model, waiting = self._model, len(self._batch)
        n, learnt = model.n_seen + waiting, self._summary.learnt + waiting
        solves = source.endless and is_due_without_an_end(n, model.refresh_every)
        saves = self.checkpoint_every and learnt % self.checkpoint_every == 0
        if solves:
            self._catch_up()
        elif self._batch.is_full:
            self._summary.learnt += self._batch.advance()
        if solves and model.n_unsolved:
            model.start_refresh(is_provisional(n, model.refresh_every))
        if saves:
            self.keeper.save()

    def _solve(self, refresh: Callable[[], Any]) -> Future[None]:
        n_seen = self._model.n_seen

        def timed() -> None:
            with self._summary.solves.measuring():
                outcome = refresh()
            verdict = "refreshed" if outcome.adopted else "kept the model"
            log.debug("%s at %s records: %s", verdict, f"{n_seen:,}", outcome.reason)

        return self.keeper.worker.submit(timed)

    def _tick(self) -> None:
        if self._batch.is_stale:
            self._summary.learnt += self._batch.advance()
        self.pulse.beat()
        self.keeper.tick()
        self._log_events()

    def _log_events(self) -> None:
        for event in self._model.events:
            if event.number > self._last_event:
                log.info("event %d: %s", event.number, event)
                self._last_event = event.number
