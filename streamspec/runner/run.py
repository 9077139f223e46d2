"""The consume loop."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from streamspec.errors import BadRecord, BadSource
from streamspec.models.cadence import is_due_without_an_end, is_provisional
from streamspec.runner.fields import Fields, label
from streamspec.runner.keeper import Keeper
from streamspec.runner.pulse import Pulse
from streamspec.runner.rejected import dead_letter
from streamspec.runner.shield import Shield
from streamspec.runner.sink import Sink
from streamspec.runner.source import Mark, Record, Source

PATIENCE = 100_000
"""A source that starts with this many unusable records is refused without reading further."""

log = logging.getLogger(__name__)


class _Stopped(Exception):
    pass


@dataclass
class Run:
    """Feeds the keeper's sources to its estimator."""

    keeper: Keeper
    fields: Fields
    as_before: bool
    """Whether these fields have served an earlier run."""
    pulse: Pulse
    dead_letters: Sink | None = None
    predictions: Sink | None = None
    checkpoint_every: int | None = None
    stop: threading.Event | None = None
    _shield: Shield = field(default_factory=Shield)

    def __post_init__(self) -> None:
        self._model, self._summary = self.keeper.checkpoint.estimator, self.keeper.summary
        self._positions = self.keeper.checkpoint.positions

    def consume(self) -> None:
        """Read each source to its end, refresh, and save. An early end saves what was learnt."""
        shield = self._shield
        with shield.installed(), self._model.solving_with(self._solve), shield.ticking(self._tick):
            try:
                for source in self.keeper.sources:
                    self._drain(source)
                if self._summary.rejected and not self._summary.learnt and not self.as_before:
                    raise BadSource(f"no usable record: {self._summary.first_rejection}")
                with shield:
                    if self._model.n_unsolved:
                        self._model.start_refresh()
                        self.keeper.unsaved = True
            except _Stopped:
                pass
            finally:
                with shield:
                    self.keeper.finish()

    def _drain(self, source: Source) -> None:
        """Nothing is saved until a source is proven, or a mistyped option would pass it all by."""
        keeper, known = self.keeper, set(self._positions if self.as_before else ())
        proven, useless, complaint = False, 0, ""
        if source.is_log:
            with self._shield:
                keeper.save()
        self.pulse.source = source
        for item in source.read(self._positions):
            with self._shield:
                proven = proven or (source.is_log and item.stream in known)
                if isinstance(item, Mark):
                    if item.stream and item.position != self._positions.get(item.stream):
                        self._positions[item.stream] = item.position
                        keeper.unsaved |= proven
                else:
                    learnt, problem = self._take(item, source)
                    proven = proven or not problem
                    keeper.unsaved |= proven
                    if learnt:
                        self._keep_count(source)
                    if not proven:
                        useless, complaint = useless + 1, complaint or f"{item.where}: {problem}"
            if useless >= PATIENCE and not proven:
                break
            if self.stop and self.stop.is_set():
                raise _Stopped
        self._summary.skipped += source.skipped
        is_up_to_date = source.skipped or (source.is_log and not useless)
        if not proven and (not is_up_to_date or useless >= PATIENCE):
            raise BadSource(f"no usable record in {source.name}: {complaint or 'it is empty'}")

    def _take(self, record: Record, source: Source) -> tuple[bool, str]:
        """Learn from a record or set it aside. Says whether it was counted, and what was amiss."""
        try:
            if record.problem:
                raise BadRecord(record.problem)
            arguments, problem = self.fields.sample(record, self._model)
            self._model.learn_one(*arguments)  # type: ignore[attr-defined]
        except BadRecord as error:
            learnt, problem = False, str(error)
            self._summary.reject(f"{record.where}: {problem}")
            if self.dead_letters:
                self.dead_letters.write(dead_letter(record, problem), record.key)
        else:
            learnt = True
            self._summary.learnt += 1
            if self.predictions:
                about = {"position": record.where} | label(record.value)
                self.predictions.write(about | self._model.answer(arguments[0]), record.key)
        # The next run tries again the bad records at a file's end, which may be half written.
        if record.stream and (learnt or source.is_log):
            self._positions[record.stream] = record.position
        return learnt, problem

    def _keep_count(self, source: Source) -> None:
        """What falls due by the number of records, and so at the same point of every replay."""
        model, n, every = self._model, self._model.n_seen, self._model.refresh_every
        if source.endless and is_due_without_an_end(n, every) and model.n_unsolved:
            model.start_refresh(is_provisional(n, every))
        if self.checkpoint_every and self._summary.learnt % self.checkpoint_every == 0:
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
        self.pulse.beat()
        self.keeper.tick()
