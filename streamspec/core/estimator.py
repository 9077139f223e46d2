"""The life that every estimator leads: hold records, fold them, refresh, merge, save."""

import copy
import os
import secrets
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from time import perf_counter
from typing import Any, ClassVar, Self

import numpy as np
from river import base

from streamspec.core.algorithm import Proposal, Published, State
from streamspec.core.backlog import Backlog
from streamspec.core.batches import read_each
from streamspec.core.chronicle import Chronicle, Moment
from streamspec.core.clock import Clock, HalfLife, seconds
from streamspec.core.delegating import Delegating, exclusive
from streamspec.core.events import Event
from streamspec.core.history import History, rows_to_measure
from streamspec.core.progress import Fold, Progress, Refresh
from streamspec.core.schedule import is_provisional, next_refresh
from streamspec.core.settings import check_integer, check_mergeable, check_resumable, check_size
from streamspec.core.suggestion import Size, Suggestion
from streamspec.core.verdict import objection
from streamspec.errors import BadRecord, Unsolvable
from streamspec.solvers.device import choose, falling_back, usable
from streamspec.storage import files
from streamspec.storage.atomic import PRIVATE


class Estimator(base.Estimator, Delegating[State, Published]):
    """Nothing here reads a wall clock, except to report a duration. Every random draw comes from
    the seed and `n_seen`, and the state is replaced in one assignment, never edited.
    """

    kinds: ClassVar[dict[str, type["Estimator[Any, Any]"]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.kinds.setdefault(cls.__name__, cls)
        for name in vars(cls).keys() & {"learn_one", "learn_many"}:
            setattr(cls, name, exclusive(vars(cls)[name]))

    def __init__(
        self,
        seed: int | None,
        half_life: HalfLife,
        refresh_every: int | None,
        polish: bool,
        device: str,
    ) -> None:
        if seed is not None:
            check_integer("seed", seed, 0)
        if refresh_every is not None:
            check_integer("refresh_every", refresh_every, 1)
        choose(device, 0)  # a missing GPU is an error now, not at the first refresh
        self.seed = seed
        self.half_life = half_life
        self.refresh_every = refresh_every
        self.polish = polish
        self.device = device
        entropy = int.from_bytes(os.urandom(6)) if seed is None else int(seed)
        self._progress = Progress(entropy, Clock.for_half_life(half_life))
        self._due = self._next_refresh()
        self._published: Published | None = None
        self._backlog = Backlog()
        self._chronicle = Chronicle(History(is_dated=isinstance(half_life, timedelta)))

    @property
    def n_seen(self) -> int:
        """How many records have been learnt."""
        return self._progress.n_seen

    @property
    def n_unsolved(self) -> int:
        """How many records have come since the last refresh."""
        return self.n_seen - self._progress.n_solved

    @property
    def events(self) -> tuple[Event, ...]:
        """The latest 500 births, retirements, shifts and surges, oldest first."""
        return self._chronicle.events

    @exclusive
    def refresh(self) -> Refresh:
        """Solve the sketches now. The model stays as it is if that fails or is clearly worse."""
        return self._refresh(False)

    def snapshot(self) -> Published:
        """The current model, which later learning does not touch."""
        return replace(self._current(), n_seen=self.n_seen)

    def suggest_k(self) -> Suggestion:
        """How many components the state speaks for, with the evidence. It changes nothing."""
        (twin := self.twin())._prepare_refresh()
        try:
            return falling_back(lambda: twin._suggest(twin._random(3)))
        except (Unsolvable, np.linalg.LinAlgError) as failure:
            raise ValueError(f"no k can be suggested: {failure}") from None

    def resized(self, k: Size) -> Self:
        """A copy that is solved for k components, or for the suggested number if k is "auto".

        The components that are found again keep their ids, and the copy can go on learning.
        """
        check_size("k", k, self._most)
        k = self.suggest_k().k if k == "auto" else k
        (twin := self.twin())._note(twin._prepare_refresh())
        new = twin._sized(int(k))
        try:
            new._adopt(new._solve_on_device(False), False)
        except (Unsolvable, np.linalg.LinAlgError) as failure:
            raise ValueError(f"cannot solve for k = {k}: {failure}") from None
        new._note(None)
        return new

    @exclusive
    def merge(self, other: Self) -> None:
        """Absorb another estimator of the same settings, which is left as it was.

        This one keeps its model and its ids; the next refresh solves the joined sketches.
        """
        check_mergeable(self, other)
        self.settle()
        other = other.twin()
        self._progress.clock.meet(other._progress.clock)
        self._fold_block()
        other._fold_block()
        self._state = self._merged(other._state, self._random(2))
        self._progress.n_seen += other.n_seen
        self._progress.inherit(other._progress)
        self._due, self._published = self._next_refresh(), None

    @exclusive
    def save(self, path: str | os.PathLike[str], notes: dict[str, Any] | None = None) -> None:
        """Write the whole state atomically, readable by its owner alone since it holds records.

        `notes` is JSON data to go in the same file, such as how far each source has been read.
        """
        self.settle()
        settings = tuple((name, getattr(self, name)) for name in self._get_params())
        sections = {"kind": type(self).__name__, "settings": settings}
        parts = {"progress": self._progress, "block": self._block, "state": self._state}
        parts["chronicle"] = self._chronicle
        files.write(Path(path), sections | parts, notes or {}, PRIVATE)

    @classmethod
    def _restore(cls, sections: dict[str, Any], overrides: dict[str, Any]) -> "Estimator[Any, Any]":
        settings = dict(sections["settings"])
        settings["device"] = overrides.get("device") or usable(settings["device"])
        model = cls.kinds[sections["kind"]](**settings)
        model._progress = sections["progress"]
        if (clock := model._progress.clock).recent and not clock.weight:  # before format 3
            clock.weight = model.n_seen
        model._block, model._state = sections["block"], sections["state"]
        model._due = model._next_refresh()
        if "chronicle" in sections:
            model._chronicle = sections["chronicle"]
        elif model._state.tracker.ids:  # format 1, whose history starts now
            model._chronicle = model._chronicle.starting_with(model._current().labels())
            model._published = None
        return model

    def __getstate__(self) -> Any:
        self.settle()
        fresh = {"_published": None, "_backlog": Backlog()}  # reading never changes a pickle
        return super().__getstate__() | fresh

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, device=usable(state["device"]))

    # For the runner

    def twin(self) -> Self:
        """An independent copy, which is cheap because it shares the immutable state."""
        twin = copy.copy(self)
        twin._block, twin._progress = copy.deepcopy((self._block, self._progress))
        return twin

    @property
    def lineages(self) -> tuple[str, ...]:
        """The names by which export folders know it. Copies, resizes and merges inherit them."""
        return self._progress.lineages

    def start_lineage(self) -> None:
        """Only an export asks for a name, so that other runs stay repeatable to the last bit."""
        self._progress.lineages = (secrets.token_hex(8),)

    def preview(self) -> Published:
        """The most recent model that has the current ids, worked out on a copy.

        An id or an event's number that only a copy had given out would later mean something else.
        """
        for step in (Estimator.refresh, Estimator._fold_block) if self.n_unsolved else ():
            step(twin := self.twin())
            if twin._current().ids == self._current().ids:
                return replace(twin.snapshot(), events=self.events)
        return self.snapshot()

    def answer(self, x: Any) -> dict[str, Any]:
        """The current model's prediction, as JSON data."""
        return self._current().answer(x)

    def resume(self, stored: "Estimator[Any, Any]") -> None:
        """Become a stored estimator of the same settings."""
        check_resumable(self, stored)
        self.settle()
        self._become(stored)

    # For the families' learn and predict methods

    @property
    def _k(self) -> int:
        return self._room(getattr(self, self._size))

    def _room(self, size: Size) -> int:
        return self._auto if size == "auto" else int(size)

    def _timestamp(self, t: Any) -> float | None:
        """Check a record's time. Call this before the record changes anything."""
        return seconds(t) if isinstance(self.half_life, timedelta) else None

    def _timestamps(self, t: Any, n: int) -> Sequence[float | None]:
        """The same for a batch, which has one time in all or one a record."""
        if not isinstance(self.half_life, timedelta) or isinstance(t, str) or not np.iterable(t):
            return [self._timestamp(t)] * n
        times = read_each(seconds, t)
        if len(times) != n:
            raise BadRecord(f"t has {len(times)} timestamps for {n} records")
        return times

    def _count(self, timestamp: float | None, block_is_full: bool) -> None:
        """Count the record that was just put in the block, and fold or refresh if that is due."""
        progress = self._progress
        progress.n_seen += 1
        progress.clock.tick(timestamp)
        if block_is_full or progress.n_seen >= self._due or progress.clock.half_life:
            self._do_what_is_due(block_is_full)
        if self._backlog.steps:
            self.settle(wait=False)

    def _count_rows(self, times: Sequence[float | None], rows: Any, capacity: Any) -> None:
        """`_count` for each row of a batch, which the block takes in whole stretches."""
        start = 0
        while start < len(times):
            progress = copy.deepcopy(self._progress)  # so that an interrupt finds the two in step
            most = min(self._block.room(rows, start, capacity), max(self._due - progress.n_seen, 1))
            end = start + progress.advance(times[start : start + most], not self.refresh_every)
            self._block.extend(rows, start, end)
            self._progress = progress
            self._do_what_is_due(self._block.is_full(capacity))
            start = end
        self.settle(wait=False)

    def _current(self) -> Published:
        if self._published is None:
            plain, chronicle = self._publish(self._progress.reason), self._chronicle
            self._published = replace(
                plain, history=chronicle.history.shareable(), events=chronicle.events
            )
        return self._published

    # A family may extend these

    def _sized(self, k: int) -> Self:
        """A twin with another k, which has yet to be solved."""
        new, twin = self.clone({self._size: k}), self.twin()
        new._become(twin)
        new._due = new._next_refresh()  # the schedule may depend on k
        return new

    def _roll(self) -> tuple[dict[int, str], dict[int, float]]:
        current = self._current()
        return current.labels(), dict(zip(current.ids, current.weights.tolist(), strict=True))

    # Internals

    def _become(self, other: "Estimator[Any, Any]") -> None:
        self._progress, self._block, self._state = other._progress, other._block, other._state
        self._due, self._published, self._chronicle = other._due, None, other._chronicle

    def _waiting(self) -> Fold | None:
        clock = self._progress.clock
        if not clock.unfolded and clock.now == clock.folded_at:
            return None
        return Fold(self._block, *clock.fading(), self._random(0), self._moment())

    def _do_what_is_due(self, block_is_full: bool) -> None:
        progress = self._progress
        if progress.n_seen >= self._due:
            self.start_refresh(is_provisional(self.n_seen, self.refresh_every))
        elif not self.refresh_every and progress.half_life_has_passed():
            self.start_refresh()
        elif block_is_full or progress.clock.calls_for_a_fold():
            self._start_fold()

    def _start_block(self) -> None:
        self._block = self._next_block()
        self._progress.clock.mark_folded()

    def _fold_block(self) -> None:
        if fold := self._absorb():
            self._note(fold)

    def _absorb(self) -> Fold | None:
        self.settle()
        if fold := self._waiting():
            self._state, self._published = self._folded(*fold[:4]), None
            self._start_block()
        return fold

    def _mark_solved(self) -> None:
        progress = self._progress
        progress.n_solved, progress.clock.refreshed_at = self.n_seen, progress.clock.now
        self._due = self._next_refresh()

    def _prepare_refresh(self) -> Fold | None:
        """Returns the last block, which only the refreshed model can measure well."""
        fold = self._absorb()
        self._mark_solved()
        self._published = None
        return fold

    def _refresh(self, provisional: bool) -> Refresh:
        started, last = perf_counter(), self._prepare_refresh()
        verdict, known = self._solve_and_judge(provisional), self._chronicle.reviewed_events
        self._note(last)
        chronicle = self._chronicle.reviewed(self._state.tracker, self._roll, self._moment())
        self._chronicle, self._published = chronicle, None
        outcome = Refresh(*verdict, perf_counter() - started)
        outcome.events = chronicle.since(known)
        return outcome

    def _solve_and_judge(self, provisional: bool) -> tuple[bool, str, dict[str, float]]:
        progress = self._progress
        try:
            proposal = self._solve_on_device(provisional)
        except (Unsolvable, np.linalg.LinAlgError) as failure:
            if not self._current().ready:
                progress.reason, self._published = str(failure), None
            return False, str(failure), {}
        if reason := self._objection(proposal):
            return False, reason, proposal.residuals
        self._adopt(proposal, provisional)
        return True, proposal.reason, proposal.residuals

    def _solve_on_device(self, provisional: bool) -> Proposal[State]:
        return falling_back(lambda: self._propose(provisional, self._random(1)))

    def _adopt(self, proposal: Proposal[State], provisional: bool) -> None:
        self._state, self._published = proposal.state, None
        self._progress.reason, self._progress.provisional = proposal.reason, provisional

    def _objection(self, proposal: Proposal[State]) -> str:
        must_gain = proposal.retires_ids and not self._progress.provisional
        return objection(*self._judge(proposal.state), must_gain) if self.polish else ""

    def _note(self, fold: Fold | None) -> None:
        """Add a folded block to the history, and any change of ids to the events."""
        tracker, now, measured = self._state.tracker, self._moment(), None
        if fold:
            now = fold.moment
            if tracker.ids and len(now.latest):
                measured = self._measure(fold.block, rows_to_measure(len(now.latest)))
        self._chronicle = self._chronicle.following(tracker, self._roll, now, measured)
        self._published = None

    def _moment(self) -> Moment:
        clock = self._progress.clock
        time = clock.apparent_time if isinstance(self.half_life, timedelta) else None
        return Moment(self.n_seen, time, clock.plausible_times())

    def _next_refresh(self) -> int:
        schedule = self._first_refreshes, self._longest_wait
        return next_refresh(self.n_seen, self.refresh_every, *schedule)

    def _random(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._progress.entropy, purpose, self.n_seen])
