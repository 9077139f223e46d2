"""The model as of the latest record: that of the last flush, and a step for each entry since.

It is a cache. It follows from the state and the buffers alone, and is brought up to date only when
it is read, so learning does not pay for it and a file need not hold it.
"""

import abc
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from streamspec.core.tokens import swap_number_and_digits
from streamspec.kernels import online
from streamspec.kernels.factors import N_SUMS
from streamspec.preferences.buffer import ANONYMOUS, PreferenceBuffer, hash_users
from streamspec.preferences.factor_model import RatingFactorModel
from streamspec.preferences.mixture import RankingMixture
from streamspec.preferences.model import PreferenceModelT, UserProfiles
from streamspec.preferences.predictor import Predictor, RatingPredictor, Taste, VotePredictor
from streamspec.preferences.recency import RecentResiduals
from streamspec.preferences.records import discount_list
from streamspec.preferences.state import PreferenceState
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.user_histories import UserHistories
from streamspec.solvers.factors import VECTOR_SIZE, to_natural_parameters
from streamspec.solvers.influence import MAX_SHIFT
from streamspec.types import Floats, Token, float32

MIN_CAPACITY = 256
MAX_CACHED_RATERS = 4096
PredictorT = TypeVar("PredictorT", bound=Predictor[Any])


class LiveModel(abc.ABC, Generic[PreferenceModelT, PredictorT]):
    """Arrays with room for more items, users and entries than the buffers had at the start."""

    predictor_class: ClassVar[type[Predictor[Any]]]

    def __init__(
        self, state: PreferenceState[PreferenceModelT], max_items: int, room: tuple[int, int]
    ) -> None:
        sketch, (n_entries, n_new_items) = state.sketch, room
        n_items, n_active = sketch.items.size, len(sketch.active.users)
        self.state, self.room, self.max_items = state, room, max_items
        self.n_records = 0  # that have been read from the buffers
        self.items, self.users = list(sketch.items.words), dict(sketch.active.index)
        self.rows = dict(zip(self.items, range(n_items), strict=True))
        self.names = dict(zip(self.items, sketch.names, strict=False))
        self.cells: dict[tuple[int, int], int] = {}  # by user and item
        self.limits = state.evidence.weigh(sketch.active.histories.keys).tolist()
        self.limits += [1.0] * (n_entries + 1)  # the last is for no user
        self.n_user_rows = n_active + n_entries
        self._last_taste: tuple[Any, Taste] | None = None

        padding = Reindexing(np.arange(n_items), min(n_items + n_new_items, max_items) + 1)
        self.flushed = state.model.take_groups(state.tracker.order).reindex(padding)
        self.model = replace(self.flushed, overall=self.flushed.overall.copy())
        columns = (state.evidence.information, state.evidence.n_users, sketch.totals.counts)
        evidence = padding.rows(np.column_stack(columns))
        cells = np.zeros((n_entries * sketch.width, 3))
        ridge = float(self.model.ridge)
        self.arrays = online.ScoreArrays(self.model.overall, evidence, cells, ridge, MAX_SHIFT)

    @classmethod
    def of(
        cls,
        state: PreferenceState[PreferenceModelT],
        buffers: Sequence[PreferenceBuffer],
        max_items: int,
        cached: Self | None = None,
    ) -> Self:
        """Return the cached model if it is of this state and has room, or else a new one."""
        n_entries = n_items = 0
        for buffer in buffers:
            n_entries += len(buffer.values)
            n_items += len(buffer.items)
        if cached is None or cached.state is not state:
            n_expected = state.sketch.active.histories.n_entries // 4
            room = n_entries + n_expected + MIN_CAPACITY, n_items + state.sketch.items.size + 16
            return cls(state, max_items, room)
        if n_entries > cached.room[0] or n_items > cached.room[1]:
            return cls(
                state, max_items, (2 * n_entries + cached.room[0], 2 * n_items + cached.room[1])
            )
        return cached

    @cached_property
    def predictor(self) -> PredictorT:
        """It shares the arrays that are updated here."""
        ids, counts = tuple(sorted(self.state.tracker.ids)), self.arrays.evidence[:, online.COUNT]
        predictor: Any = self.predictor_class(
            self.model, ids, self.items, self.rows, counts, self.names
        )
        return predictor  # type: ignore[no-any-return]

    @abc.abstractmethod
    def catch_up(self, buffers: Sequence[PreferenceBuffer]) -> None:
        """Take a step for each entry that has come since the last call."""

    def infer_profiles(
        self, model: PreferenceModelT, users: Sequence[Token], histories: UserHistories
    ) -> UserProfiles:
        """Infer the profiles of these users, whose histories are over the items of that model."""
        return model.infer_profiles(histories)

    def find_taste(self, user: Any, buffers: Sequence[PreferenceBuffer]) -> Taste:
        """Infer a taste from the user's history, and from their records that are still buffered."""
        if user not in self.users:
            user = swap_number_and_digits(user)
        if user not in self.users:
            return self.predictor.stranger
        if self._last_taste is None or self._last_taste[0] != user:
            self._last_taste = user, self._infer_taste(user, buffers)
        return self._last_taste[1]

    def _infer_taste(self, user: Token, buffers: Sequence[PreferenceBuffer]) -> Taste:
        predictor, histories = self.predictor, self.state.sketch.active.histories
        start = min(self.users[user], len(histories))
        parts = [histories.view(start, min(start + 1, len(histories))).columns]
        for buffer in buffers:
            if user in buffer.users:
                numbers, *columns = buffer.read_user(user, predictor.width)
                items = map(buffer.items.names.__getitem__, numbers.ravel().tolist())
                rows = [self.rows.get(item, predictor.unknown_row) for item in items]
                parts.append((np.array(rows, np.int32).reshape(numbers.shape), *columns))  # type: ignore[arg-type]
        history = predictor.to_history(*map(np.concatenate, zip(*parts, strict=True)))
        return predictor.infer_taste(history, self.infer_profiles(self.model, [user], history))

    def _read_new_records(
        self, buffers: Sequence[PreferenceBuffer]
    ) -> Iterator[tuple[PreferenceBuffer, int, int]]:
        """Yield the buffer, the position there and the user's number, for each unread record."""
        n_skipped, users = self.n_records, self.users
        for buffer in buffers:
            n = len(buffer.starts) - 1
            for record in range(n_skipped, n):
                self.n_records += 1
                self._last_taste = None
                if buffer.weights[record]:
                    user = buffer.record_users[record]
                    if user != ANONYMOUS:
                        user = users.setdefault(buffer.users.names[user], len(users))
                    yield buffer, record, user
            n_skipped = max(n_skipped - n, 0)

    def _locate(self, buffer: PreferenceBuffer, position: int, user: int) -> tuple[int, int]:
        """Return the row of an entry's item, or -1 if there is no room for it, and its cell."""
        number = buffer.entry_items[position]
        item = buffer.items.names[number]
        row = self.rows.get(item, -1)
        if row < 0 and len(self.items) < self.max_items:
            row = self.rows[item] = len(self.items)
            self.items.append(item)
        if number < len(buffer.names) and buffer.names[number]:
            self.names[item] = buffer.names[number]
        return row, -1 if user < 0 else self.cells.setdefault((user, row), len(self.cells))


class LiveRankings(LiveModel[RankingMixture, VotePredictor]):
    """The overall ranking as of the latest vote."""

    predictor_class = VotePredictor

    def __init__(
        self, state: PreferenceState[RankingMixture], max_items: int, room: tuple[int, int]
    ) -> None:
        super().__init__(state, max_items, room)
        self.model = replace(self.model, scores=self.model.scores.copy())
        precisions = state.evidence.information + self.model.ridge
        self.total_precision = np.array([precisions.sum() + 1e-9])

    def catch_up(self, buffers: Sequence[PreferenceBuffer]) -> None:
        """Take a step for each new vote. The groups' scores follow as far as they are shrunk."""
        votes = []
        for buffer, record, user in self._read_new_records(buffers):
            start, stop = buffer.starts[record], buffer.starts[record + 1]
            share = self.limits[user] * (1 if stop - start == 1 else discount_list(stop - start))
            weight, has_sides = buffer.weights[record], buffer.has_sides[record]
            for entry in range(start, stop):
                first = self._locate(buffer, 2 * entry, user)
                second = self._locate(buffer, 2 * entry + 1, user)
                if first[0] >= 0 and second[0] >= 0:
                    outcome = buffer.values[entry]
                    votes.append((user, outcome, weight, share, *first, has_sides, *second))
        if not votes:
            return
        entries, model = np.array(votes, np.float64), self.model
        online.learn_votes(entries, self.arrays, model.position_bias, self.total_precision)
        if len(model) > 1:
            rows = entries[:, (online.ITEM, online.SECOND_ITEM)].astype(np.intp).ravel()
            model.scores[rows] = scores = self.flushed.follow_overall(model.overall, rows)
            model.packed_groups.set_scores(rows, scores)


class LiveRatings(LiveModel[RatingFactorModel, RatingPredictor]):
    """The items' means and the users' profiles as of the latest rating."""

    predictor_class = RatingPredictor
    _NO_ENTRIES = np.zeros((0, online.CELL + 1))

    def __init__(
        self, state: PreferenceState[RatingFactorModel], max_items: int, room: tuple[int, int]
    ) -> None:
        super().__init__(state, max_items, room)
        model, histories = self.model, state.sketch.active.histories
        factors, n_slots = model.gaussian, min(self.n_user_rows, MAX_CACHED_RATERS)
        self.factors = online.FactorArrays(
            factors.items.means,
            factors.items.variances,
            np.array(to_natural_parameters(factors.user_prior)),
            *model.groups,
            *map(float, (factors.noise, model.mean, model.rating_std, model.unit)),
        )
        recent = np.zeros((self.n_user_rows, online.N_RATES))
        recent[: len(histories)] = state.recent.look_up(histories.keys)
        regression = np.zeros((online.N_RATES, online.N_RATES + 2))
        regression[:, -1] = state.recent.solve(model.unit)
        self.raters = online.RaterArrays(
            history=model.standardize(histories)[:],
            log=np.empty((room[0], 4)),
            links=np.full((self.n_user_rows, 3), -1),
            recent=recent,
            sums=np.empty((n_slots, N_SUMS, VECTOR_SIZE), np.float32),
            slots=np.full((n_slots, 2), -1.0),
            counters=np.zeros(2, np.int64),
            regression=regression,
        )

    def catch_up(self, buffers: Sequence[PreferenceBuffer]) -> None:
        """Take a step for each new rating."""
        if len(entries := self._read_ratings(buffers)):
            online.learn_ratings(entries, self.arrays, self.raters, self.factors, -1, 0)

    def predict_rating(
        self, user: "Token | None", item: Token, buffers: Sequence[PreferenceBuffer]
    ) -> float:
        """Catch up and predict a rating, in one call of the kernel."""
        entries, model = self._read_ratings(buffers), self.model
        number, row = self.users.get(user), self.rows.get(item)  # type: ignore[arg-type]
        if number is None:
            number = self.users.get(swap_number_and_digits(user), -1)
        if row is None:
            row = self.rows.get(swap_number_and_digits(item), len(model.overall) - 1)
        rating = online.learn_ratings(entries, self.arrays, self.raters, self.factors, number, row)
        if model.deviation_scale and self._has_rated(number, row):
            return self.predictor.predict_rating(self.find_taste(user, buffers), item)
        lowest, highest = model.rating_range
        return max(lowest, min(rating, highest))

    def infer_profiles(
        self, model: RatingFactorModel, users: Sequence[Token], histories: UserHistories
    ) -> UserProfiles:
        """Read the profiles that the steps have kept, with the users' recent residuals."""
        numbers = np.array([self.users.get(user, -1) for user in users], np.int64)
        mixes = np.tile(float32(model.weights), (len(users), 1))
        vectors = np.empty((len(users), VECTOR_SIZE), np.float32)
        online.infer_raters(numbers, self.raters, self.factors, mixes, vectors)
        return UserProfiles(mixes, vectors)

    def collect_residuals(self) -> RecentResiduals:
        """Return each user's moving means, and the statistics of the ratings that were read."""
        keys = self.state.sketch.active.histories.keys
        keys = np.append(keys, hash_users(list(self.users)[len(keys) :]))
        order = np.argsort(keys, kind="stable")
        statistics = self.raters.regression[:, :-1].copy()
        return RecentResiduals(keys[order], self.raters.recent[order], statistics)

    def _infer_taste(self, user: Token, buffers: Sequence[PreferenceBuffer]) -> Taste:
        """Add the rated items that a long history has had no room for."""
        taste, sketch = super()._infer_taste(user, buffers), self.state.sketch
        if not taste.known or self.users[user] >= len(sketch.active.users):
            return taste
        _, rated = sketch.totals.list_cells(sketch.active.histories.keys[[self.users[user]]])
        return replace(taste, rated=np.append(taste.rated, rated))

    def _has_rated(self, user: int, row: int) -> bool:
        starts, items, _, _ = self.raters.history
        is_in_history = (
            0 <= user < len(starts) - 1 and row in items[starts[user] : starts[user + 1]]
        )
        return is_in_history or (user, row) in self.cells

    def _read_ratings(self, buffers: Sequence[PreferenceBuffer]) -> Floats:
        """List the new ratings. Only a flush can tell a wider range from an outlier."""
        ratings, (lowest, highest) = [], self.model.rating_range
        for buffer, record, user in self._read_new_records(buffers):
            entry = buffer.starts[record]
            row, cell = self._locate(buffer, entry, user)
            if row >= 0:
                rating = max(lowest, min(buffer.values[entry], highest))
                ratings.append((user, rating, buffer.weights[record], self.limits[user], row, cell))
        return np.array(ratings, np.float64) if ratings else self._NO_ENTRIES
