"""Flush buffers into the sketches, and refresh the model. Every step is pure."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from time import perf_counter
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from streamspec.core.alerts import Alert, link_incidents, log_alert
from streamspec.core.algorithm import (
    Algorithm,
    BufferT,
    Context,
    Proposal,
    SnapshotT,
    StateT,
    Stream,
)
from streamspec.core.events import Event, EventLog, Labeller, StreamPosition
from streamspec.core.history import rows_to_measure
from streamspec.core.suggestion import Suggestion
from streamspec.errors import Unsolvable
from streamspec.solvers.device import with_cpu_fallback
from streamspec.storage.codec import ByFields
from streamspec.types import Floats

SOLVER_FAILURES = (Unsolvable, np.linalg.LinAlgError)

T = TypeVar("T")


class _RefreshFields(NamedTuple):
    adopted: bool
    reason: str
    residuals: dict[str, float]
    seconds: float


class Refresh(_RefreshFields):
    """What a refresh did, and why. It is a tuple of its first four attributes.

    Attributes
    ----------
    adopted : bool
        Whether the new solution replaced the model.
    reason : str
        What the data supports, or else why the model was kept.
    residuals : dict
        The final residual of each solver that ran, by name.
    seconds : float
        How long the refresh took.
    events : tuple of Event
        What has happened since the refresh before.

    Examples
    --------
    >>> import streamspec
    >>> streamspec.SpectralExperts().refresh().adopted
    False
    """

    events: tuple[Event, ...] = ()


@dataclass(frozen=True)
class Batch(Generic[BufferT]):
    """A buffer that takes no more records, and how it is to enter the sketches."""

    buffer: BufferT | None  # None if no record has come, and no time has passed
    decay: float  # for the sketches
    weights: Floats  # (records,)
    position: StreamPosition  # after the last record
    alerts: tuple[Alert, ...] = ()  # these come in a batch of their own, without a buffer


@dataclass(frozen=True, eq=False)
class Engine(ByFields, Generic[StateT, BufferT, SnapshotT]):
    """An algorithm with all that it has learnt. Each step returns a new engine.

    A step that fails or is interrupted therefore changes nothing, and any thread may run one.
    """

    algorithm: Algorithm[StateT, BufferT, SnapshotT]
    state: StateT  # its large arrays may be on a GPU
    log: EventLog
    entropy: int
    n_seen: int = 0  # at the last step
    reason: str = "no refresh has run yet"
    is_provisional: bool = False  # whether the model came from a provisional refresh

    def __reduce__(self) -> tuple[Any, ...]:
        return ByFields.__reduce__(replace(self, state=self.host_state))

    @property
    def host_state(self) -> StateT:
        """The state in the host's memory."""
        return self.algorithm.fetch(self.state)

    @cached_property
    def snapshot(self) -> SnapshotT:
        """The model, with its history and events. It is built when it is first read."""
        snapshot = self.algorithm.publish(self.host_state, self.n_seen, self.reason)
        snapshot = replace(snapshot, history=self.log.history.shareable(), events=self.log.events)
        return self.algorithm.present(self.state, snapshot)

    @cached_property
    def events(self) -> tuple[Event, ...]:
        """The log's events, as the snapshot has them."""
        return self.algorithm.present_events(self.state, self.log.events)

    @property
    def has_snapshot(self) -> bool:
        """Whether the snapshot has been read."""
        return "snapshot" in vars(self)

    def flush(self, batch: Batch[BufferT]) -> Self:
        """Add a batch to the sketches and to the history, or its alerts to the log."""
        if batch.buffer is not None:
            return self._update(batch)._record(batch)
        log = self.log
        for alert in batch.alerts:
            nearest = self.algorithm.find_nearest(self.state, alert.label)
            log = log_alert(log, alert, self.state.tracker.ids, nearest)
        return replace(self, log=log) if batch.alerts else self

    def refresh(self, batch: Batch[BufferT], is_provisional: bool) -> tuple[Self, Refresh]:
        """Flush a batch, solve the sketches, and adopt the solution unless it is clearly worse."""
        started = perf_counter()
        engine = self._update(batch)._prepare()
        try:
            proposal = engine._propose(is_provisional)
        except SOLVER_FAILURES as failure:
            is_adopted, reason, residuals = False, str(failure), {}
            if not engine.snapshot.ready:
                engine = replace(engine, reason=reason)
        else:
            rejection = engine._test(proposal)
            is_adopted = not rejection
            reason, residuals = rejection or proposal.reason, proposal.residuals
            if is_adopted:
                engine = engine._adopt(proposal, is_provisional)
        # The batch enters the history last, because the new model describes it best.
        engine = engine._record(batch)
        tracker = engine.state.tracker
        finds_surges = bool(self.algorithm.false_alarm_rate) and not self.algorithm.monitors_shares
        log = engine.log.review(tracker, engine._labeller(), batch.position, finds_surges)
        outcome = Refresh(is_adopted, reason, residuals, perf_counter() - started)
        events = log.since(self.log.n_events_at_review)
        outcome.events = self.algorithm.present_events(engine.state, events)
        return replace(engine, log=log), outcome

    def merge(self, other: Self, time: float | None = None) -> Self:
        """Add another engine's sketches. This one's model and ids stay."""
        rng = self._context().rng(Stream.MERGE)
        state = self.algorithm.merge_curated(self.host_state, other.host_state, rng)
        n_seen = self.n_seen + other.n_seen
        return replace(self, state=state, n_seen=n_seen)._log_notes(n_seen, time)

    def edit(self, edit: object, position: StreamPosition) -> Self:
        """Apply a user's edit, and log it along with any change of ids that it causes."""
        state = self.algorithm.edit(self.host_state, edit, self._context().rng(Stream.EDIT))
        engine = replace(self, state=state)._log_notes(position.n_seen, position.time)
        return engine._record(Batch(None, 1.0, np.zeros(0), position))

    def suggest_k(self, batch: Batch[BufferT]) -> Suggestion:
        """Choose the number of components, as of the end of a batch."""
        engine = self._update(batch)
        engine = replace(engine, state=engine._run(self.algorithm.restrict))._prepare()
        context = engine._context()
        return engine._run(
            lambda state: self.algorithm.suggest_k(state, context, context.rng(Stream.SUGGEST))
        )

    def resize(self, batch: Batch[BufferT], k: int) -> Self:
        """Flush a batch, and solve for k components. The solution is adopted without a test."""
        engine = self._update(batch)._prepare()._record(batch)
        algorithm, state = engine._run(
            partial(self.algorithm.resize, k=k, context=engine._context())
        )
        engine = replace(engine, algorithm=algorithm, state=state)
        engine = engine._adopt(engine._propose(is_provisional=False), is_provisional=False)
        return engine._record(replace(batch, buffer=None))

    def _context(self, is_provisional: bool = False) -> Context:
        return Context(self.entropy, self.n_seen, is_provisional, self.is_provisional)

    def _run(self, step: Callable[[StateT], T]) -> T:
        """Run a step on the state, on the device that the algorithm chooses for it."""
        return with_cpu_fallback(lambda: step(self.algorithm.place(self.state)))

    def _update(self, batch: Batch[BufferT]) -> Self:
        engine = replace(self, n_seen=batch.position.n_seen)
        if batch.buffer is None:
            return engine
        given, context = (batch.buffer, batch.decay, batch.weights), engine._context()
        state = self._run(lambda old: self.algorithm.update(old, *given, context.rng(Stream.FLUSH)))
        log = self.log.add(self.algorithm.list_alerts(state, batch.position))
        return replace(engine, state=state, log=log)

    def _prepare(self) -> Self:
        state = self._run(lambda old: self.algorithm.prepare(old, self._context()))
        return replace(self, state=state)

    def _propose(self, is_provisional: bool) -> Proposal[StateT]:
        context = self._context(is_provisional)
        return self._run(
            lambda state: self.algorithm.propose_curated(state, context, context.rng(Stream.SOLVE))
        )

    def _test(self, proposal: Proposal[StateT]) -> str:
        def test(current: StateT) -> str:
            algorithm = self.algorithm
            placed = replace(proposal, state=algorithm.place(proposal.state))
            return algorithm.test_proposal(algorithm.restrict(current), placed, self._context())

        return self._run(test)

    def _adopt(self, proposal: Proposal[StateT], is_provisional: bool) -> Self:
        return replace(
            self, state=proposal.state, reason=proposal.reason, is_provisional=is_provisional
        )

    def _record(self, batch: Batch[BufferT]) -> Self:
        """Add a flushed batch to the history, and any change of ids to the events."""
        tracker, mixtures, n_records = self.state.tracker, None, len(batch.weights)
        if batch.buffer is not None and n_records and tracker.ids:
            buffer, rows = batch.buffer, rows_to_measure(n_records)
            mixtures = self._run(lambda state: self.algorithm.infer_mixtures(state, buffer, rows))
        log = self.log.extend(tracker, self._labeller(), batch.position, mixtures)
        nearest = cache(partial(self.algorithm.find_nearest, self.state))
        log = link_incidents(log, self.log, nearest)
        if batch.buffer is None:
            return replace(self, log=log)
        state, events = self.algorithm.review(self.state, batch.position)
        return replace(self, state=state, log=log.add(events))

    def _log_notes(self, n_seen: int, time: float | None) -> Self:
        state, notes = self.algorithm.take_notes(self.state)
        events = (Event(0, "curated", None, note, 0.0, n_seen, time) for note in notes)
        return replace(self, state=state, log=self.log.add(events))

    def _labeller(self) -> Labeller:
        return cache(partial(self.algorithm.label, self.state, self.n_seen))
