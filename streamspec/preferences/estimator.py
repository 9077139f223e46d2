"""What the estimators of votes and of ratings share: buffering, and current answers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from streamspec.core.batches import read_all
from streamspec.core.estimator import Estimator
from streamspec.core.settings import check_choice, check_integer, check_size
from streamspec.errors import BadRecord
from streamspec.preferences.algorithm import MAX_GROUPS, PreferenceAlgorithm
from streamspec.preferences.buffer import PreferenceBuffer
from streamspec.preferences.deviations import infer_deviations
from streamspec.preferences.leaderboard import Disagreement
from streamspec.preferences.live import LiveModel
from streamspec.preferences.model import PreferenceModelT
from streamspec.preferences.predictor import DEFAULT_LIST_LENGTH, Taste
from streamspec.preferences.prequential import LiveAnswers, PreferenceAnswerer
from streamspec.preferences.records import ParsedRecord, as_user
from streamspec.preferences.sketch import SKETCH_BY_METHOD
from streamspec.preferences.state import PreferenceSnapshotT, PreferenceState
from streamspec.preferences.tables import PreferenceTable
from streamspec.sketches.user_histories import RATING_WIDTH
from streamspec.types import Token

DEFAULT_MAX_USERS, DEFAULT_MAX_ITEMS = 100_000, 50_000

LiveT = TypeVar("LiveT", bound=LiveModel[Any, Any])


class PreferenceEstimator(
    Estimator[PreferenceState[PreferenceModelT], PreferenceBuffer, PreferenceSnapshotT],
    Generic[PreferenceModelT, PreferenceSnapshotT, LiveT],
):
    """An estimator whose answers rest on every entry, even the latest."""

    _live_class: ClassVar[type[LiveModel[Any, Any]]]
    _answers_class: ClassVar[type[LiveAnswers]]

    def __init__(
        self,
        algorithm: PreferenceAlgorithm[PreferenceModelT, PreferenceSnapshotT],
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
        with self._reading() as live:
            shares: dict[int, float] = live.predictor.memberships(self._find_taste(live, user))
            return shares

    def rank(self, user: Any, items: Iterable[Any] | None = None, x: Any = None) -> list[Any]:
        """Sort items by how much a user will like them.

        Parameters
        ----------
        user : str, int, tuple, Taste or None
            The user's name, or a result of a snapshot's `taste`. An unknown user gets the order of
            the leaderboard.
        items : iterable, optional
            By default every item, including those that the user has seen.
        x : optional
            The context that river's rankers take. It is ignored.

        Returns
        -------
        list
            The items as they were given, the best first.
        """
        with self._reading() as live:
            ranking: list[Any] = live.predictor.rank(self._find_taste(live, user), items)
            return ranking

    def recommend(
        self, user: Any, n: int | None = DEFAULT_LIST_LENGTH, exclude: Iterable[Any] = ()
    ) -> list[Token]:
        """List the items that a user will like most, but for those that they have rated.

        Parameters
        ----------
        user : str, int, tuple, Taste or None
            The user's name, or a result of a snapshot's `taste`.
        n : int or None, default 10
            The largest number of items to give.
        exclude : iterable, optional
            More items to leave out. A vote on an item does not leave it out.

        Returns
        -------
        list
            The items, the best first.

        Examples
        --------
        >>> import streamspec
        >>> model = streamspec.RatingRanker()
        >>> for record in [(1, "tea", 5), (2, "milk", 4), (2, "cola", 1), (2, "rum", 2)]:
        ...     model.learn_one(*record)
        >>> model.recommend(1, exclude=["rum"])
        ['milk', 'cola']
        """
        with self._reading() as live:
            best: list[Token] = live.predictor.recommend(self._find_taste(live, user), n, exclude)
            return best

    def disagreeing_users(self, n: int | None = DEFAULT_LIST_LENGTH) -> list[Disagreement]:
        """List the active users whose entries are furthest from the leaderboard.

        This is personal data, and so no snapshot has it.

        Parameters
        ----------
        n : int or None, default 10
            The largest number of users to give.

        Returns
        -------
        list of Disagreement
            The one who disagrees most comes first.
        """
        if n is not None:
            check_integer("n", n, 0)
        with self._reading() as live:
            state = self._preview_flush(live)
        fit, totals, active = state.fit_overall(steps=0), state.sketch.totals, state.sketch.active
        names = dict(zip(active.histories.keys.tolist(), active.users, strict=True))
        columns = (
            totals.sum_by_user(totals.cell_counts),
            fit.measure_disagreement(),
            fit.mean_weights,
        )
        rows = zip(totals.keys.tolist(), *(column.tolist() for column in columns), strict=True)
        found = [Disagreement(names[key], *numbers) for key, *numbers in rows if key in names]
        return sorted(found, key=lambda row: -row.ratio)[:n]

    def snapshot(self) -> PreferenceSnapshotT:
        """Return the model as of the latest record, with a profile of each active user.

        Returns
        -------
        RankingSnapshot or RatingSnapshot
            An immutable model that predicts by itself. Later learning does not touch it.
        """
        with self._reading() as live:
            state = self._preview_flush(live)
            if state.sketch is not live.state.sketch:
                state = state.equalize_ties()
            snapshot = replace(self._learner.engine, state=state, n_seen=self.n_seen).snapshot
            users, histories = state.sketch.active.users, state.sketch.active.histories
            histories = histories.normalize_weights()[0]
            profiles = live.infer_profiles(snapshot.model, users, histories)
        snapshot = replace(snapshot, errors=state.measure_errors())
        deviations = infer_deviations(snapshot.model, profiles, histories)
        if histories.width == RATING_WIDTH:  # a long history lacks some items that the totals have
            rows, items = state.sketch.totals.list_cells(histories.keys)
            rows, items = np.append(rows, histories.owners), np.append(items, histories.items)
            deviations = deviations.add_cells(rows, items)
        return snapshot.with_users(users, profiles, deviations)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_live"}

    def _answer(self, x: Mapping[str, Any]) -> Mapping[str, Any]:
        with self._reading() as live:
            if "history" in x:
                taste = live.predictor.read_history(x["history"])
            else:
                taste = self._find_taste(live, x.get("user"))
            answer: Mapping[str, Any] = live.predictor.answer(taste, x)
            return answer

    def _new_answerer(self, is_prequential: bool) -> PreferenceAnswerer:
        return PreferenceAnswerer(self._learner, is_prequential, self._answers_class)

    def _learn_record(self, record: ParsedRecord, timestamp: float | None) -> None:
        learner = self._learner
        buffer = learner.buffer
        buffer.append(record)
        is_wider = len(record[1]) == RATING_WIDTH and buffer.widen_range(record[2][0])
        learner.count(timestamp, is_wider or buffer.count_room(learner.n_seen + 1) <= 0)

    def _learn_batch(
        self,
        X: Any,
        y: Any,
        t: Any,
        w: Any,
        read: Callable[..., ParsedRecord],
        read_table: Callable[..., PreferenceTable],
    ) -> None:
        """Check every row and every time, and only then learn them."""
        learner, table = self._learner, None
        with suppress(BadRecord):
            table = read_table(X, y, w)
        if table:
            learner.extend(
                table,
                self._timestamps(t, len(table.values)),
                lambda start: learner.buffer.count_rows_to_fill(table, start, learner.n_seen),
            )
            return
        records = read_all(X, y, read, w=w)
        for record, timestamp in zip(records, self._timestamps(t, len(records)), strict=True):
            self._learn_record(record, timestamp)

    def _take_live(self, buffers: list[PreferenceBuffer]) -> LiveT:
        """Take the live model out of its cache, for the caller to put back.

        So an interrupt cannot leave half a step there, and two threads never share one.
        """
        cached = vars(self).pop("_live", None)
        live: Any = self._live_class.of(self._state, buffers, self.max_items, cached)
        return live  # type: ignore[no-any-return]

    @contextmanager
    def _reading(self) -> Iterator[LiveT]:
        buffers = self._learner.buffers
        live = self._take_live(buffers)
        live.catch_up(buffers)
        try:
            yield live
        finally:
            vars(self)["_live"] = live

    def _find_taste(self, live: LiveT, user: Any) -> Taste:
        if isinstance(user, Taste):
            taste: Taste = live.predictor.adopt(user)
            return taste
        return live.find_taste(as_user(user), self._learner.buffers)

    def _preview_flush(self, live: LiveT) -> PreferenceState[PreferenceModelT]:
        """Return the state with the buffers in its sketch, and with the live overall scores."""
        state: PreferenceState[PreferenceModelT] = live.state
        algorithm: Any = self._learner.engine.algorithm
        rng = np.random.default_rng(0)  # it only shuffles each user's entries
        for buffer in self._learner.buffers:
            if buffer.values:
                n_users = len(state.sketch.active.users) + len(buffer.users)  # so none is evicted
                limits = algorithm.limits._replace(max_users=max(n_users, self.max_users))
                batch = buffer.to_batch(state.sketch.width, np.ones(len(buffer.weights)), rng)
                state = state.replace_sketch(*state.sketch.update(batch, limits, rng))
        rows = np.array([live.rows.get(item, -1) for item in state.sketch.items.words], np.intp)
        return replace(state, model=state.model.with_overall(live.model.overall[rows]))
