"""What the estimators of votes and of ratings share: buffering, and looking a user up."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from streamspec.core.batches import read_all
from streamspec.core.estimator import Estimator
from streamspec.core.settings import check_choice, check_integer, check_size
from streamspec.preferences.algorithm import (
    MAX_GROUPS,
    PreferenceAlgorithm,
    PreferenceSnapshotT,
    PreferenceState,
)
from streamspec.preferences.base_snapshot import PreferenceSnapshot, Taste, choose_spelling
from streamspec.preferences.buffer import PreferenceBuffer
from streamspec.preferences.model import PreferenceModelT
from streamspec.preferences.records import ParsedRecord, as_user
from streamspec.preferences.sketch import SKETCH_BY_METHOD
from streamspec.sketches.active_users import ActiveUsers
from streamspec.sketches.item_totals import TotalsT
from streamspec.sketches.reindexing import Reindexing
from streamspec.types import Token

DEFAULT_MAX_USERS, DEFAULT_MAX_ITEMS = 100_000, 50_000
MAX_BUFFER_ENTRIES = 262_144


class _CachedTaste(NamedTuple):
    """The last user that was looked up, which holds until the next record or the next model."""

    snapshot: PreferenceSnapshot[Any]
    key: tuple["Token | None", int]  # the user, and the number of records seen
    taste: Taste


class PreferenceEstimator(
    Estimator[PreferenceState[TotalsT, PreferenceModelT], PreferenceBuffer, PreferenceSnapshotT]
):
    """An estimator whose answers about a user rest on all their entries, even the latest."""

    # A flush rewrites all the active users, so a buffer waits for 1 / this of the stream so far.
    _buffer_divisor: ClassVar[int]
    _cached_taste: _CachedTaste | None = None

    def __init__(
        self,
        algorithm: PreferenceAlgorithm[Any, PreferenceModelT, PreferenceSnapshotT],
        refresh_every: int | None,
        seed: int | None,
    ) -> None:
        check_size(self._size_setting, algorithm.size, MAX_GROUPS)
        check_choice("method", algorithm.method, SKETCH_BY_METHOD)
        check_integer("max_users", algorithm.max_users, 1, 10_000_000)
        check_integer("max_items", algorithm.max_items, 2, 1_000_000)
        super().__init__(algorithm, refresh_every, seed)
        self.max_users = algorithm.max_users
        self.max_items = algorithm.max_items

    def memberships(self, user: Any) -> dict[int, float]:
        """Return a user's share in each group.

        Parameters
        ----------
        user : str, int, tuple, Taste or None
            The user's name, or a result of a snapshot's `taste`.

        Returns
        -------
        dict
            The shares, by id. It is empty until the model is ready, and for an unknown user it
            has the groups' weights.
        """
        return self._current().memberships(self._find_taste(user))

    def rank(self, user: Any, items: Iterable[Any] | None = None, x: Any = None) -> list[Any]:
        """Sort items by how much a user will like them.

        Parameters
        ----------
        user : str, int, tuple, Taste or None
            The user's name, or a result of a snapshot's `taste`.
        items : iterable, optional
            By default every item, including those that the user has seen.
        x : optional
            The context that river's rankers take. It is ignored.

        Returns
        -------
        list
            The items as they were given, the best first.
        """
        return self._current().rank(self._find_taste(user), items)

    def snapshot(self) -> PreferenceSnapshotT:
        """Return the current model, with a profile of each active user.

        Returns
        -------
        RankingSnapshot or RatingSnapshot
            An immutable model that predicts by itself. Later learning does not touch it.
        """
        snapshot = super().snapshot()
        active, n_items = self._state.sketch.active, len(snapshot.items)
        rng = np.random.default_rng(0)  # it only shuffles each user's entries
        for buffer in self._learner.buffers:
            batch = buffer.to_batch(snapshot.width, np.ones(len(buffer.record_users)), rng)
            rows = snapshot.find_exact_rows(batch.items.tokens)
            to_snapshot_rows = Reindexing(np.where(rows < n_items, rows, -1), n_items)
            histories = batch.histories.view(0, len(batch.users)).reindex(to_snapshot_rows)
            n_users = len(active.users) + len(batch.users)  # so that nobody is evicted
            active, _ = active.merge(
                ActiveUsers(batch.users, histories), n_users, rng, is_later=True
            )
        return snapshot.with_users(active.users, active.histories)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_cached_taste": None}

    def _answer(self, x: Mapping[str, Any]) -> Mapping[str, Any]:
        return super()._answer({**x, "user": self._find_taste(x.get("user"))})

    def _learn_record(self, record: ParsedRecord, timestamp: float | None) -> None:
        buffer = self._learner.buffer
        buffer.append(record)
        is_large = len(buffer.record_users) * self._buffer_divisor > self._learner.n_seen
        self._learner.count(timestamp, is_large or len(buffer.values) >= MAX_BUFFER_ENTRIES)

    def _learn_batch(
        self, X: Any, y: Any, t: Any, w: Any, read: Callable[..., ParsedRecord]
    ) -> None:
        """Check every row and every time, and only then learn them."""
        records = read_all(X, y, read, w=w)
        for record, timestamp in zip(records, self._timestamps(t, len(records)), strict=True):
            self._learn_record(record, timestamp)

    def _find_taste(self, user: Any) -> Taste:
        if isinstance(user, Taste):
            return user
        user, snapshot, cached = as_user(user), self._current(), self._cached_taste
        key = (user, self.n_seen)
        if cached is None or cached.snapshot is not snapshot or cached.key != key:
            cached = _CachedTaste(snapshot, key, self._infer_taste(user, snapshot))
            self._cached_taste = cached
        return cached.taste

    def _infer_taste(self, user: Any, snapshot: PreferenceSnapshotT) -> Taste:
        """Infer a taste from the user's history, and from their records that are still buffered."""
        active, buffers = self._state.sketch.active, self._learner.buffers
        user = choose_spelling(user, active.index, *(buffer.users for buffer in buffers))
        row = active.index.get(user)
        history = (
            active.histories.view(0, 0) if row is None else active.histories.view(row, row + 1)
        )
        parts = [history.columns]
        for buffer in buffers:
            if user in buffer.users:
                items, values, weights = buffer.read_user(user, snapshot.width)
                rows = snapshot.find_exact_rows(items).reshape(-1, snapshot.width)
                parts.append((rows, values, weights))
        return snapshot.infer_taste(*map(np.concatenate, zip(*parts, strict=True)))
