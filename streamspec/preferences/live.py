"""The model as of the latest record: that of the last flush, and a step for each entry since.

It is a cache. It follows from the state and the buffers alone, and is brought up to date only when
it is read, so learning does not pay for it and a file need not hold it.
"""

import abc
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from streamspec.core.tokens import swap_number_and_digits
from streamspec.kernels import online, raters
from streamspec.kernels.factors import N_SUMS
from streamspec.preferences.buffer import MAX_BUFFER_ENTRIES, PreferenceBuffer, hash_users
from streamspec.preferences.factor_model import RatingFactorModel
from streamspec.preferences.mixture import RankingMixture
from streamspec.preferences.model import PreferenceModelT, UserProfiles
from streamspec.preferences.predictor import Predictor, RatingPredictor, Taste, VotePredictor
from streamspec.preferences.recency import RecentResiduals
from streamspec.preferences.state import PreferenceState
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.user_histories import RATING_WIDTH, UserHistories
from streamspec.solvers.factors import VECTOR_SIZE, to_natural_parameters
from streamspec.solvers.influence import MAX_SHIFT
from streamspec.types import Token

MIN_CAPACITY = 256
MAX_CACHED_RATERS = 4096
PredictorT = TypeVar("PredictorT", bound=Predictor[Any])


class LiveModel(abc.ABC, Generic[PreferenceModelT, PredictorT]):
    """The state's model, in arrays that have `room` for so many more entries and items."""

    predictor_class: ClassVar[type[Predictor[Any]]]

    def __init__(
        self, state: PreferenceState[PreferenceModelT], max_items: int, room: tuple[int, int]
    ) -> None:
        sketch, (n_entries, n_new_items) = state.sketch, room
        n_items, n_active = sketch.items.size, len(sketch.active.users)
        self.state, self.room, self.max_items = state, room, max_items
        # How far the buffers have been read: which of them, and then its records, items and users.
        self._buffer_index = self._n_records = self._n_items = self._n_users = 0
        self.items, self.users = list(sketch.items.words), dict(sketch.active.index)
        self.rows = dict(zip(self.items, range(n_items), strict=True))
        self.names = dict(zip(self.items, sketch.names, strict=False))
        self.n_user_rows = n_active + n_entries
        self._last_taste: tuple[Any, Taste] | None = None

        padding = Reindexing(
            np.arange(n_items), max(min(n_items + n_new_items, max_items), n_items) + 1
        )
        self.flushed = state.model.take_groups(state.tracker.order).reindex(padding)
        self.model = replace(self.flushed, overall=self.flushed.overall.copy())
        columns = (state.evidence.information, state.evidence.n_users, sketch.totals.counts)
        limits = np.ones(self.n_user_rows + 1)
        limits[:n_active] = state.evidence.weigh(sketch.active.histories.keys)
        self.arrays = online.ScoreArrays(
            scores=self.model.overall,
            evidence=padding.rows(np.column_stack(columns)),
            cells=np.zeros((2 * n_entries * sketch.width + 1, online.N_CELL_COLUMNS)),
            limits=limits,
            item_rows=np.zeros(n_new_items, np.int64),
            user_rows=np.full(n_entries + 1, -1),
            ridge=float(self.model.ridge),
            max_shift=MAX_SHIFT,
            free_pull=float(self.model.compute_free_pull(sketch.totals)),
            crowding=float(state.evidence.crowding),
        )

    def __deepcopy__(self, memo: object) -> None:
        """Give a copy of an estimator no cache."""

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
            n_entries += len(buffer.values) + len(buffer.users)
            n_items += len(buffer.items)
        if cached is None or cached.state is not state:
            n_expected = min(state.sketch.active.histories.n_entries // 4, MAX_BUFFER_ENTRIES)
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

    def catch_up(self, buffers: Sequence[PreferenceBuffer]) -> None:
        """Take a step for each entry that has come since the last call."""
        records = self._read_records(buffers)
        if records[0]:
            self._learn(records)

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

    @abc.abstractmethod
    def _learn(self, records: online.Records) -> None:
        """Take a step for each of these records' entries."""

    def _read_records(
        self, buffers: Sequence[PreferenceBuffer], stop: int | None = None
    ) -> online.Records:
        """Learn what is left of all buffers but the last, and return that one's new records."""
        while self._buffer_index < len(buffers) - 1:
            self._learn(self._read_buffer(buffers[self._buffer_index]))
            self._buffer_index += 1
            self._n_records = self._n_items = self._n_users = 0
        return self._read_buffer(buffers[-1], stop)

    def _read_buffer(self, buffer: PreferenceBuffer, stop: int | None = None) -> online.Records:
        """Give rows to a buffer's new items and users, and return its new records up to `stop`."""
        start = self._n_records
        self._n_records = len(buffer.starts) - 1 if stop is None else stop
        for item in buffer.items.names[self._n_items :]:
            if item not in self.rows and len(self.items) < self.max_items:
                self.rows[item] = len(self.items)
                self.items.append(item)
            self.arrays.item_rows[self._n_items] = self.rows.get(item, -1)
            self._n_items += 1
        for user in buffer.users.names[self._n_users :]:
            self.arrays.user_rows[self._n_users] = self.users.setdefault(user, len(self.users))
            self._n_users += 1
        records = buffer.copy_records(start, self._n_records, self.predictor_class.width)
        if start < self._n_records:
            self._last_taste = None
        for number in set(records[2]) if buffer.names else ():
            if number < len(buffer.names) and buffer.names[number]:
                self.names[buffer.items.names[number]] = buffer.names[number]
        return records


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

    def find_voting_taste(self, user: Any, buffers: Sequence[PreferenceBuffer]) -> Taste:
        """Return a taste that predicts the user's votes. That needs no history if none differ."""
        model = self.model
        is_personal = len(model) > 1 or model.factors or model.deviation_scale
        return self.find_taste(user, buffers) if is_personal else self.predictor.stranger

    def _learn(self, records: online.Records) -> None:
        bias = float(self.model.position_bias)
        online.learn_votes(records, self.arrays, bias, self.total_precision)
        self._follow_overall(records)

    def _follow_overall(self, records: online.Records) -> None:
        """Move the groups' scores for these records' items, as far as they are shrunk."""
        model = self.model
        if len(model) > 1:
            rows = self.arrays.item_rows[records[2]]
            model.scores[rows] = scores = self.flushed.follow_overall(model.overall, rows)
            model.packed_groups.set_scores(rows, scores)


class LiveRatings(LiveModel[RatingFactorModel, RatingPredictor]):
    """The items' means and the users' profiles as of the latest rating."""

    predictor_class = RatingPredictor

    def __init__(
        self, state: PreferenceState[RatingFactorModel], max_items: int, room: tuple[int, int]
    ) -> None:
        super().__init__(state, max_items, room)
        model, histories = self.model, state.sketch.active.histories
        factors, n_slots = model.gaussian, min(self.n_user_rows, MAX_CACHED_RATERS)
        self.factor_arrays = raters.FactorArrays(
            factors.items.means,
            factors.items.variances,
            np.array(to_natural_parameters(factors.user_prior)),
            *model.groups,
            *map(float, (factors.noise, model.mean, model.rating_std, model.unit)),
            *map(float, (model.deviation_scale, *model.rating_range)),
        )
        trackers = np.zeros((self.n_user_rows, raters.N_TRACKERS))
        trackers[: len(histories)] = state.recent.look_up(histories.keys)
        regression = np.zeros((raters.N_FEATURES, raters.N_FEATURES + 2))
        regression[:, -1] = state.recent.solve(model.unit)
        self.rater_arrays = raters.RaterArrays(
            history=model.standardize(histories)[:],
            ratings=histories.values,
            log=np.empty((room[0], 4)),
            links=np.full((self.n_user_rows, 3), -1),
            trackers=trackers,
            sums=np.empty((n_slots, N_SUMS, VECTOR_SIZE), np.float32),
            slots=np.full((n_slots, 2), -1.0),
            counters=np.array([0, 0, -1]),
            scratch=np.empty((VECTOR_SIZE + 3, VECTOR_SIZE), np.float32),
            mix=np.empty((1, len(model)), np.float32),
            regression=regression,
        )
        self._all_arrays = (self.arrays, self.rater_arrays, self.factor_arrays)

    @cached_property
    def _learn_and_predict(self) -> Callable[..., float]:
        no_records = PreferenceBuffer().copy_records(0, 0, RATING_WIDTH)
        return raters.specialize_learn_ratings(no_records, *self._all_arrays, -1, 0)

    def predict_rating(
        self, user: "Token | None", item: Token, buffers: Sequence[PreferenceBuffer]
    ) -> float:
        """Catch up and predict a rating, in one call of the kernel."""
        records, model = self._read_records(buffers), self.model
        number, row = self.users.get(user), self.rows.get(item)  # type: ignore[arg-type]
        if number is None:
            number = self.users.get(swap_number_and_digits(user), -1)
        if row is None:
            row = self.rows.get(swap_number_and_digits(item), len(model.overall) - 1)
        return self._learn_and_predict(records, *self._all_arrays, number, row)

    def infer_profiles(
        self, model: RatingFactorModel, users: Sequence[Token], histories: UserHistories
    ) -> UserProfiles:
        """Read the profiles that the steps have kept, with the users' recent residuals."""
        numbers = np.array([self.users.get(user, -1) for user in users], np.int64)
        mixes = np.empty((len(users), len(model)), np.float32)
        vectors = np.empty((len(users), VECTOR_SIZE), np.float32)
        slopes = np.empty(len(users), np.float32)
        raters.infer_raters(
            numbers, self.rater_arrays, self.factor_arrays, (mixes, vectors, slopes)
        )
        return UserProfiles(mixes, vectors, slopes)

    def collect_residuals(self) -> RecentResiduals:
        """Return each user's trackers, and the statistics of the ratings that were read."""
        keys = self.state.sketch.active.histories.keys
        keys = np.append(keys, hash_users(list(self.users)[len(keys) :]))
        order = np.argsort(keys, kind="stable")
        statistics = self.rater_arrays.regression[:, :-1].copy()
        return RecentResiduals(keys[order], self.rater_arrays.trackers[order], statistics)

    def _infer_taste(self, user: Token, buffers: Sequence[PreferenceBuffer]) -> Taste:
        """Add the rated items that a long history has had no room for."""
        taste, sketch = super()._infer_taste(user, buffers), self.state.sketch
        if not taste.known or self.users[user] >= len(sketch.active.users):
            return taste
        _, rated = sketch.totals.list_cells(sketch.active.histories.keys[[self.users[user]]])
        return replace(taste, rated=np.append(taste.rated, rated))

    def _learn(self, records: online.Records) -> None:
        raters.learn_ratings(records, *self._all_arrays, -1, 0)
