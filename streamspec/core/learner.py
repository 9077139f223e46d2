"""The mutable part of an estimator: it buffers records, and starts the steps that fall due."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from threading import RLock
from typing import Any, Generic, Self

import numpy as np

from streamspec.core.alerts import Alert, Monitor
from streamspec.core.algorithm import Algorithm, BufferT, SnapshotT, StateT
from streamspec.core.clock import Clock
from streamspec.core.engine import Batch, Engine, Refresh
from streamspec.core.events import EventLog, StreamPosition
from streamspec.core.history import History
from streamspec.storage.codec import stored

MAX_LINEAGES = 64


@dataclass(frozen=True)
class StepRunner(Generic[StateT, BufferT, SnapshotT]):
    """Runs each step of an engine at once. The pipeline has a subclass that uses a thread.

    It is immutable, so that a learner can swap its runner and its buffer in one statement. An
    interrupt then cannot leave a record in both.
    """

    engine: Engine[StateT, BufferT, SnapshotT]  # after the last step that has finished
    pending: tuple[Batch[BufferT], ...] = ()  # of the steps that have not

    def flush(self, batch: Batch[BufferT]) -> Self:
        """Start a flush."""
        return replace(self, engine=self.engine.flush(batch))

    def refresh(self, batch: Batch[BufferT], is_provisional: bool) -> Self:
        """Start a refresh."""
        return replace(self, engine=self.engine.refresh(batch, is_provisional)[0])

    def collect(self, wait: bool) -> Self:
        """Take the results of the steps that have finished, or wait for all of them."""
        return self

    def check(self) -> None:
        """Raise if no step could run."""


@stored("progress", is_provisional="provisional")
@dataclass(frozen=True)
class SavedProgress:
    """The counters of a learner and its engine, as a file holds them."""

    entropy: int
    clock: Clock
    n_seen: int
    n_solved: int
    is_provisional: bool
    reason: str
    lineages: tuple[str, ...] = ()
    has_new_model: bool = False


class Learner(Generic[StateT, BufferT, SnapshotT]):
    """Counts the records that an estimator puts in `buffer`, and follows the schedule.

    A buffer does not depend on the state. So the next one can fill while the runner works on the
    last, and the model is the same as if each step had run at once.
    """

    def __init__(
        self,
        algorithm: Algorithm[StateT, BufferT, SnapshotT],
        refresh_every: int | None,
        entropy: int,
    ) -> None:
        self.clock = Clock.for_half_life(algorithm.half_life)
        self.is_dated = isinstance(algorithm.half_life, timedelta)
        self.schedule = replace(algorithm.schedule, every=refresh_every)
        self.buffer = algorithm.new_buffer()
        log = EventLog(History(is_dated=self.is_dated))
        self.runner = StepRunner(Engine(algorithm, algorithm.initial_state(), log, entropy))
        self.monitor = self._start_monitor()
        self.has_new_model = False  # which the monitor has yet to be given
        self.n_seen = 0
        self.n_solved = 0  # `n_seen` at the last refresh
        self.next_refresh = self.schedule.next_refresh(0)
        self.lineages: tuple[str, ...] = ()  # random names by which export folders know the model
        self.lock = RLock()  # held by the thread that is changing the estimator

    @property
    def engine(self) -> Engine[StateT, BufferT, SnapshotT]:
        """The engine after the last step that has finished."""
        return self.runner.engine

    @engine.setter
    def engine(self, engine: Engine[StateT, BufferT, SnapshotT]) -> None:
        self.runner = replace(self.runner.collect(wait=True), engine=engine)

    @property
    def n_unsolved(self) -> int:
        """The number of records that have come since the last refresh."""
        return self.n_seen - self.n_solved

    @property
    def buffers(self) -> list[BufferT]:
        """Every buffer whose records are not in the engine yet, oldest first."""
        closed = [batch.buffer for batch in self.runner.pending if batch.buffer is not None]
        return [*closed, self.buffer]

    def count(self, timestamp: float | None, is_buffer_full: bool) -> None:
        """Count the record that was just put in the buffer, and start any step that is due."""
        self.n_seen += 1
        self.clock.tick(timestamp)
        if self.monitor:
            self._observe(self.monitor, 1)
        if is_buffer_full or self.n_seen >= self.next_refresh or self.clock.half_life:
            self._start_due_step(is_buffer_full)
        if self.runner.pending:
            self.collect(wait=False)

    def extend(
        self: "Learner[Any, Any, Any]",
        table: object,
        timestamps: Sequence[float | None],
        count_rows_to_fill: Callable[[int], int],
    ) -> None:
        """Buffer and count a table of rows, with each step where `count` would have started it.

        The buffer needs the method `extend(table, start, end)`. Given a row, the last argument says
        how many from there on fill the buffer: at least one, and more than remain if they do not.
        """
        start = 0
        while start < len(timestamps):
            n_to_fill = count_rows_to_fill(start)
            room = min(n_to_fill, max(self.next_refresh - self.n_seen, 1))
            clock = copy.deepcopy(self.clock)  # so that an interrupt cannot count unbuffered rows
            n = self._tick_until_due(clock, timestamps[start : start + room])
            self.buffer.extend(table, start, start + n)
            self.clock, self.n_seen = clock, self.n_seen + n
            if self.monitor:
                self._observe(self.monitor, n)
            self._start_due_step(is_buffer_full=n == n_to_fill)
            self.collect(wait=False)
            start += n

    def start_refresh(self, is_provisional: bool = False) -> None:
        """Hand a refresh to the runner."""
        self._schedule_next_refresh()
        self._update_monitor()
        self._open_buffer(self.runner.refresh(self.batch(), is_provisional))
        self._note_solve()

    def collect(self, wait: bool = True) -> None:
        """Take the results of the runner's steps. Unless told not to, wait for them all."""
        self.runner = self.runner.collect(wait)

    def flush(self) -> None:
        """Flush the buffer in this thread."""
        self.collect()
        self._open_buffer(replace(self.runner, engine=self.engine.flush(self.batch())))

    def refresh(self) -> Refresh:
        """Refresh the model in this thread."""
        self.collect()
        self._schedule_next_refresh()
        self._update_monitor()
        engine, outcome = self.engine.refresh(self.batch(), is_provisional=False)
        self._open_buffer(replace(self.runner, engine=engine))
        self._note_solve()
        return outcome

    def resize(self, k: int) -> None:
        """Solve for k components. The schedule follows, since it may depend on k."""
        self.collect()
        engine = self.engine.resize(self.batch(), k)
        self.schedule = replace(engine.algorithm.schedule, every=self.schedule.every)
        self._schedule_next_refresh()
        self._open_buffer(replace(self.runner, engine=engine))
        self._note_solve()

    def merge(self, other: Self) -> None:
        """Add another learner's records, and leave that learner as it was."""
        self.collect()
        other = other.copy()
        self.clock.synchronize(other.clock)
        self.flush()
        other.flush()
        if self.monitor:  # an incident's counts could not span the jump in `n_seen`
            self._log_alerts(self.monitor.finish(self.n_seen))
            self.collect()
        self.engine = self.engine.merge(other.engine, self.batch().position.time)
        self.n_seen += other.n_seen
        self.next_refresh = self.schedule.next_refresh(self.n_seen)
        self.lineages = tuple(dict.fromkeys(self.lineages + other.lineages))[:MAX_LINEAGES]

    def warm_start(self, other: Self) -> None:
        """As a shard, take online steps from now on from the model that is to merge it."""
        self.flush()
        engine = self.engine
        state = engine.algorithm.warm_start(engine.state, other.engine.state)
        self.engine = replace(engine, state=state)

    def refresh_if_due_after_merge(self) -> None:
        """Start a refresh if merges, which skip over the schedule's counts, have made one due."""
        schedule = self.schedule
        if schedule.is_refresh_due_by_time(self.clock, self.n_unsolved):
            self.start_refresh()
        elif schedule.is_due_after_merge(self.n_seen, self.n_solved):
            self.start_refresh(schedule.is_provisional(self.n_seen))

    def edit(self, edits: Sequence[object], needs_flush: bool) -> None:
        """Apply a user's edits in order. If one is refused, nothing changes."""
        self.collect()
        batch = self.batch()
        engine = self.engine.flush(batch) if needs_flush else self.engine
        n_events = engine.log.n_events
        for edit in edits:
            engine = engine.edit(edit, batch.position)
        if engine.log.n_events == n_events:  # each change is logged, so there was none
            return
        if needs_flush:
            self._open_buffer(replace(self.runner, engine=engine))
        else:
            self.engine = engine
        self.has_new_model = True
        self._update_monitor()

    def batch(self) -> Batch[BufferT]:
        """Describe the buffer as it stands, for a step of the engine."""
        clock = self.clock
        time = clock.apparent_time if self.is_dated else None
        position = StreamPosition(self.n_seen, time, clock.plausible_times())
        return Batch(self.buffer if clock.needs_flush else None, *clock.decay_factors(), position)

    def copy(self) -> Self:
        """Wait for any pending step, and return a copy that shares only the immutable engine."""
        other = copy.copy(self)
        other.buffer, other.clock = copy.deepcopy((self.buffer, self.clock))
        other.monitor = copy.copy(self.monitor)
        return other

    def to_sections(self) -> dict[str, Any]:
        """Return all that a file must hold, by the names of the file format."""
        self.collect()
        engine = self.engine
        progress = SavedProgress(
            entropy=engine.entropy,
            clock=self.clock,
            n_seen=self.n_seen,
            n_solved=self.n_solved,
            is_provisional=engine.is_provisional,
            reason=engine.reason,
            lineages=self.lineages,
            has_new_model=self.has_new_model,
        )
        return {
            "progress": progress,
            "block": self.buffer,
            "state": engine.host_state,
            "chronicle": engine.log,
            "monitor": self.monitor and self.monitor.to_saved(),
        }

    def restore(self, sections: dict[str, Any]) -> None:
        """Go on from what `to_sections` gave, in this or an earlier file format."""
        progress: SavedProgress = sections["progress"]
        engine = Engine(
            self.engine.algorithm,
            sections["state"],
            sections.get("chronicle", self.engine.log),
            progress.entropy,
            progress.n_seen,
            progress.reason,
            progress.is_provisional,
        )
        if "chronicle" not in sections and engine.state.tracker.ids:  # format 1 has no history
            engine = replace(engine, log=engine.log.start_with(engine.snapshot.labels()))
        if progress.clock.recent and not progress.clock.weight:  # formats 1 and 2 have no weight
            progress.clock.weight = progress.n_seen
        self.engine, self.buffer, self.clock = engine, sections["block"], progress.clock
        self.n_seen, self.n_solved = progress.n_seen, progress.n_solved
        self.next_refresh = self.schedule.next_refresh(self.n_seen)
        self.lineages = progress.lineages
        self.monitor = self._start_monitor(sections.get("monitor"))
        self.has_new_model = progress.has_new_model or not sections.get("monitor")
        if sections.get("monitor") and not self.monitor:  # alerts have been turned off
            stopped = engine.algorithm.new_monitor(self.clock.half_life or 0, sections["monitor"])
            self._log_alerts(stopped.finish(self.n_seen) if stopped else [])

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the lock and any thread, which no copy can share."""
        self.collect()
        return vars(self) | {"runner": StepRunner(self.engine), "lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=RLock())

    def _start_due_step(self, is_buffer_full: bool) -> None:
        if self.n_seen >= self.next_refresh:
            self.start_refresh(self.schedule.is_provisional(self.n_seen))
        elif self.schedule.is_refresh_due_by_time(self.clock, self.n_unsolved):
            self.start_refresh()
        elif is_buffer_full or self.schedule.is_flush_due_by_time(self.clock):
            self._update_monitor()
            self._open_buffer(self.runner.flush(self.batch()))

    def _note_solve(self) -> None:
        self.n_solved, self.has_new_model = self.n_seen, True

    def _start_monitor(self, saved: Any = None) -> Monitor[BufferT] | None:
        algorithm, half_life = self.engine.algorithm, self.clock.half_life
        if half_life and algorithm.false_alarm_rate:
            return algorithm.new_monitor(half_life, saved)
        return None

    def _observe(self, monitor: Monitor[BufferT], n: int) -> None:
        """Show the latest n records to the monitor."""
        times = np.asarray(self.clock.buffered_times[-n:])
        self._log_alerts(monitor.observe(self.buffer, times, self.n_seen))

    def _log_alerts(self, alerts: list[Alert]) -> None:
        """Log alerts in a step of their own, so that a thread numbers them as this one would."""
        if alerts:
            position = StreamPosition(self.n_seen, None, np.zeros(0))
            self.runner = self.runner.flush(Batch(None, 1.0, np.zeros(0), position, tuple(alerts)))

    def _update_monitor(self) -> None:
        """Give the monitor the last refresh's model. A thread has until the next step to finish."""
        if self.monitor and self.has_new_model:
            self.collect()
            self.monitor.set_topics(self.engine.algorithm.describe_words(self.engine.state))
            self.has_new_model = False

    def _tick_until_due(self, clock: Clock, timestamps: Sequence[float | None]) -> int:
        """Advance a clock until time makes a step due, and return how many records that took."""
        if not clock.half_life:
            clock.tick_many(len(timestamps))
            return len(timestamps)
        schedule, n_unsolved = self.schedule, self.n_unsolved
        for n, timestamp in enumerate(timestamps, 1):
            clock.tick(timestamp)
            is_refresh_due = schedule.is_refresh_due_by_time(clock, n_unsolved + n)
            if is_refresh_due or schedule.is_flush_due_by_time(clock):
                return n
        return len(timestamps)

    def _schedule_next_refresh(self) -> None:
        """Call this before a refresh runs, or one that raises would run again at each record."""
        self.clock.refreshed_at = self.clock.now
        self.next_refresh = self.schedule.next_refresh(self.n_seen)

    def _open_buffer(self, runner: StepRunner[StateT, BufferT, SnapshotT]) -> None:
        """Switch to the runner that has taken the buffer, and to an empty buffer."""
        buffer = self.buffer
        if self.clock.needs_flush:
            buffer = runner.engine.algorithm.new_buffer(buffer)
        self.runner, self.buffer, self.clock = runner, buffer, self.clock.after_flush()
