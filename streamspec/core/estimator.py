"""The public methods that every estimator has. They check their arguments and call a learner."""

import copy
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar, cast

import numpy as np
from river import base

from streamspec.core.algorithm import Algorithm, BufferT, SnapshotT, StateT
from streamspec.core.answering import Answerer
from streamspec.core.batches import read_each
from streamspec.core.clock import seconds
from streamspec.core.engine import SOLVER_FAILURES, Refresh
from streamspec.core.events import Event
from streamspec.core.learner import Learner
from streamspec.core.settings import check_integer, check_mergeable, check_resumable, check_size
from streamspec.core.suggestion import Size, Suggestion
from streamspec.errors import BadRecord
from streamspec.solvers.device import choose_device, usable_device
from streamspec.storage import files
from streamspec.storage.atomic import PRIVATE

MethodT = TypeVar("MethodT", bound=Callable[..., Any])

ESTIMATOR_CLASSES: dict[str, type["AnyEstimator"]] = {}
"""Every subclass that has been imported, by the name that files store."""


def exclusive(method: MethodT) -> MethodT:
    """Refuse a call, before it changes anything, while another thread is in such a method."""

    @functools.wraps(method)
    def guarded(self: "AnyEstimator", *args: Any, **kwargs: Any) -> Any:
        learner = self._learner
        learner.runner.check()
        if not learner.lock.acquire(False):
            raise RuntimeError(
                f"{method.__name__} was called while another thread was changing this estimator. "
                "Put a lock around the calls, or give each thread an estimator and merge them"
            )
        try:
            return method(self, *args, **kwargs)
        finally:
            learner.lock.release()

    return cast(MethodT, guarded)


class Estimator(base.Estimator, Generic[StateT, BufferT, SnapshotT]):
    """The methods that every streamspec estimator has.

    An estimator buffers its records, flushes them into bounded sketches, and from time to time
    refreshes its model by solving those. The same seed, records and calls of `refresh` give the
    same model, and reading never changes it.

    Examples
    --------
    >>> import streamspec
    >>> shards = [streamspec.AnchorTopics(2), streamspec.AnchorTopics(2)]
    >>> for _ in range(100):
    ...     shards[0].learn_one({"rocket": 2, "orbit": 1})
    ...     shards[1].learn_one({"goal": 1, "team": 2})
    >>> shards[0].merge(shards[1])
    >>> shards[0].n_seen, shards[0].refresh().reason
    (200, 'the data supports 2 of 2 topics')
    """

    # A subclass passes its algorithm to `__init__`, and keeps each of its own arguments in an
    # attribute of the same name, as river requires. Its `learn_one` checks a record, puts it in
    # `self._learner.buffer`, and calls `self._learner.count`.

    family: ClassVar[str]
    _size_setting: ClassVar[str]  # the argument that gives the number of components
    _unsaved_edits: tuple[Any, ...] = ()  # a user's, which no state folder has yet

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        ESTIMATOR_CLASSES.setdefault(cls.__name__, cls)
        for name in vars(cls).keys() & {"learn_one", "learn_many"}:
            setattr(cls, name, exclusive(vars(cls)[name]))

    def __init__(
        self,
        algorithm: Algorithm[StateT, BufferT, SnapshotT],
        refresh_every: int | None,
        seed: int | None,
    ) -> None:
        if seed is not None:
            check_integer("seed", seed, 0)
        if refresh_every is not None:
            check_integer("refresh_every", refresh_every, 1)
        choose_device(
            algorithm.device, 0
        )  # a missing GPU is an error now, not at the first refresh
        self.half_life = algorithm.half_life
        self.polish = algorithm.polish
        self.device = algorithm.device
        self.refresh_every = refresh_every
        self.seed = seed
        entropy = int.from_bytes(os.urandom(6)) if seed is None else int(seed)
        self._learner = Learner(algorithm, refresh_every, entropy)

    @property
    def n_seen(self) -> int:
        """The number of records that have been learnt."""
        return self._learner.n_seen

    @property
    def n_unsolved(self) -> int:
        """The number of records that have come since the last refresh."""
        return self._learner.n_unsolved

    @property
    def events(self) -> tuple[Event, ...]:
        """The latest 500 alerts and changes among the components, oldest first."""
        return self._learner.engine.events

    @exclusive
    def refresh(self) -> Refresh:
        """Solve the sketches now, without waiting for the schedule.

        The model stays as it is if the solve fails, or is clearly worse on the validation set.

        Returns
        -------
        Refresh
            Whether the solution was adopted, and why.
        """
        return self._learner.refresh()

    def snapshot(self) -> SnapshotT:
        """Return the current model.

        Returns
        -------
        Snapshot
            An immutable model that predicts by itself. Later learning does not touch it.
        """
        return replace(self._current(), n_seen=self.n_seen)

    def suggest_k(self) -> Suggestion:
        """Suggest a number of components from the stored state, without changing it.

        Returns
        -------
        Suggestion
            The number, with the evidence for it.

        Raises
        ------
        ValueError
            If there are too few records.
        """
        learner = self._learner.copy()
        try:
            return learner.engine.suggest_k(learner.batch())
        except SOLVER_FAILURES as failure:
            raise ValueError(f"no k can be suggested: {failure}") from None

    def resized(self, k: Size) -> Self:
        """Return a copy that is solved for another number of components.

        Parameters
        ----------
        k : int or "auto"
            The number. With "auto" it is that of `suggest_k`.

        Returns
        -------
        Estimator
            A copy that can go on learning. The components that it finds again keep their ids.

        Raises
        ------
        ValueError
            If the sketches are too small for k, or there are too few records.
        """
        engine = self._learner.engine
        check_size("k", k, engine.algorithm.max_k(engine.state))
        k = self.suggest_k().k if k == "auto" else int(k)
        resized = self.clone({self._size_setting: k})
        resized._learner = self._learner.copy()
        try:
            resized._learner.resize(k)
        except SOLVER_FAILURES as failure:
            raise ValueError(f"cannot solve for k = {k}: {failure}") from None
        return resized

    @exclusive
    def merge(self, other: Self) -> None:
        """Add the sketches of another estimator, which is left as it was.

        This estimator keeps its model and its ids. Its next refresh solves the joined sketches.

        Parameters
        ----------
        other : Estimator
            Of the same class and settings, except for `seed`, `refresh_every`, `device` and
            `false_alarm_rate`.

        Raises
        ------
        TypeError
            If the class differs.
        ValueError
            If a setting differs, or `other` is this estimator.
        """
        check_mergeable(self, other)
        self._learner.merge(other._learner)

    @exclusive
    def save(self, path: str | os.PathLike[str], notes: dict[str, Any] | None = None) -> None:
        """Write the whole state atomically, for `streamspec.load` to read.

        Only the file's owner can read it, since it holds records. To share a model, save its
        `snapshot` instead.

        Parameters
        ----------
        path : str or path
            The file to write or replace.
        notes : dict, optional
            JSON data to go in the same file, such as how far each source has been read.
        """
        settings = tuple((name, getattr(self, name)) for name in self._get_params())
        sections = {"kind": type(self).__name__, "settings": settings}
        files.write(Path(path), sections | self._learner.to_sections(), notes or {}, PRIVATE)

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """Return a new estimator with the same settings, as in river.

        Parameters
        ----------
        new_params : dict, optional
            Settings to change.
        include_attributes : bool, default False
            Whether the clone goes on from what this estimator has learnt.

        Returns
        -------
        Estimator
            An estimator that shares nothing mutable with this one.
        """
        other: Self = super().clone(new_params, include_attributes)
        if include_attributes and new_params:  # the learner that was copied has the old settings
            other._learner = super().clone(new_params)._learner
            other._learner.restore(self._learner.copy().to_sections())
        return other

    def __setattr__(self, name: str, value: object) -> None:
        """Refuse to change a setting, since the algorithm would go on with the old value."""
        if not name.startswith("_") and name in vars(self) and name in self._get_params():
            raise AttributeError(
                f"{name} cannot be changed: use clone({{{name!r}: ...}}) for a new estimator, "
                "resized(k) for another size, or load(path, device=...) for another device"
            )
        super().__setattr__(name, value)

    def __copy__(self) -> Self:
        """Return an independent estimator, which shares only what is immutable."""
        other = object.__new__(type(self))
        vars(other).update(self.__getstate__(), _learner=self._learner.copy())
        return other

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Fall back from a GPU that the machine of the pickle had, and this one lacks."""
        vars(self).update(state, device=usable_device(state["device"]))
        engine = self._learner.engine
        algorithm = replace(engine.algorithm, device=self.device)
        self._learner.engine = replace(engine, algorithm=algorithm)

    @property
    def _state(self) -> StateT:
        return self._learner.runner.engine.state

    def _current(self) -> SnapshotT:
        """Return the snapshot that predictions come from, without the cost of `snapshot`."""
        return self._learner.runner.engine.snapshot

    def _answer(self, x: Any) -> Mapping[str, Any]:
        """Predict for a record, as JSON data."""
        return self._current().answer(x)

    def _new_answerer(self, is_prequential: bool) -> Answerer:
        """Return what does `_answer` for a run's records, in batches."""
        return Answerer(self._learner, is_prequential)

    def _resume(self, stored: "AnyEstimator") -> None:
        """Go on from another estimator, with this one's device and rate of false alarms."""
        check_resumable(self, stored)
        self._learner.restore(copy.copy(stored)._learner.to_sections())

    def _edit(self, edits: Sequence[Any]) -> None:
        """Apply all of a user's edits in order, or else raise and apply none."""
        raise ValueError("only a topic model can be curated")

    def _forget_edits(self) -> None:
        vars(self).pop("_unsaved_edits", None)

    def _timestamp(self, t: object) -> float | None:
        """Check a record's time. Call this before the record changes anything."""
        return seconds(t) if self._learner.is_dated else None

    def _timestamps(self, t: object, n_records: int) -> Sequence[float | None]:
        """Check a batch's times, of which there is one in all or one for each record."""
        if not self._learner.is_dated or isinstance(t, str) or not np.iterable(t):
            return [self._timestamp(t)] * n_records
        times = read_each(seconds, t)
        if len(times) != n_records:
            raise BadRecord(f"t has {len(times)} timestamps for {n_records} records")
        return times


AnyEstimator: TypeAlias = Estimator[Any, Any, Any]
