"""Learn to predict ratings, and find the taste groups among the users.

The second moment of the users' ratings gives the number of groups and the first loadings of a
factor model, which is then fitted by variational Bayes on a sample of users. The groups are k-means
clusters of the users' factors. Without the polish, the loadings stay as they are and the groups
come from the third moment. Held-out users decide how far predictions follow a user's groups and own
factors.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from river.reco.base import Ranker

from streamspec.core.algorithm import Context, Proposal
from streamspec.core.clock import HalfLife, Time
from streamspec.core.suggestion import Size
from streamspec.preferences import factor_fitting as fitting
from streamspec.preferences import records, tables
from streamspec.preferences.algorithm import FittedGroups, PreferenceAlgorithm
from streamspec.preferences.buffer import PreferenceBuffer
from streamspec.preferences.estimator import (
    DEFAULT_MAX_ITEMS,
    DEFAULT_MAX_USERS,
    PreferenceEstimator,
)
from streamspec.preferences.factor_model import RatingFactorModel
from streamspec.preferences.holdout import UserSample
from streamspec.preferences.live import LiveRatings
from streamspec.preferences.model import init_loadings
from streamspec.preferences.predicting import RatingBatches
from streamspec.preferences.predictor import Taste
from streamspec.preferences.prequential import RatingAnswers
from streamspec.preferences.sketch import PreferenceSketch
from streamspec.preferences.snapshot import RatingSnapshot
from streamspec.preferences.spectral import GroupEstimate, MomentAnalysis
from streamspec.preferences.state import PreferenceState
from streamspec.sketches.contrast_moments import ContrastMoment
from streamspec.sketches.user_histories import RATING_WIDTH
from streamspec.solvers.factors import N_FACTORS
from streamspec.solvers.solution import Solution
from streamspec.types import Floats

RatingState: TypeAlias = PreferenceState[RatingFactorModel]

RECENT_USERS_RATINGS = 40_000
"""The size of the sample on which a new model is compared with the old one."""


@dataclass(frozen=True, kw_only=True)
class RatingAlgorithm(PreferenceAlgorithm[RatingFactorModel, RatingSnapshot]):
    """The settings and the steps of `RatingRanker`."""

    @property
    def second_moment_only(self) -> bool:
        """With the polish, k-means finds the groups as well without a third moment to start it."""
        return self.polish

    def initial_state(self) -> RatingState:
        """Return the state before any rating."""
        sketch = PreferenceSketch.empty(RATING_WIDTH, self.method)
        return PreferenceState(sketch, RatingFactorModel.empty())

    def update(
        self,
        state: RatingState,
        buffer: PreferenceBuffer,
        decay: float,
        weights: Floats,
        rng: np.random.Generator,
    ) -> RatingState:
        """Also predict the buffer's ratings in their order, for the users' recent residuals."""
        live = LiveRatings.of(state, [buffer], self.max_items)
        live.catch_up([buffer])
        new = super().update(state, buffer, decay, weights, rng)
        active_keys = new.sketch.active.histories.keys
        recent = state.recent.decay(decay).merge(live.collect_residuals(), active_keys)
        return replace(new, recent=recent)

    def propose(
        self, state: RatingState, context: Context, rng: np.random.Generator
    ) -> Proposal[RatingState]:
        """Also adapt the prediction of residuals to the new model."""
        proposal, histories = super().propose(state, context, rng), state.sketch.active.histories
        first = int(np.searchsorted(histories.indptr, histories.n_entries - RECENT_USERS_RATINGS))
        latest = histories.view(first, len(histories))
        recent = state.recent.follow_model(state.model, proposal.state.model, latest)
        return replace(proposal, state=replace(proposal.state, recent=recent))

    def fit(
        self, state: RatingState, analysis: MomentAnalysis, users: UserSample
    ) -> FittedGroups[RatingFactorModel]:
        """Fit offsets, and factors and groups if they predict held-out users better."""
        moment, counts = analysis.moments.second, state.sketch.totals.counts
        baseline = fitting.drop_groups(state.model, state.sketch.totals)

        model, residuals = None, {}
        if self.polish and len(moment.values):
            start = fitting.init_factor_model(baseline, init_loadings(moment))
            solution = _fit_with_polish(start, analysis, users, counts)
            model, residuals = solution.value, {"polish": solution.residual}
        elif analysis.estimate:
            model = _fit_without_polish(baseline, analysis.estimate, moment, users)

        is_personal = model is not None
        if model is None:  # without loadings, it has only an offset for each item and each user
            model = fitting.init_factor_model(baseline, np.zeros((len(baseline.overall), 0)))
            if self.polish:
                model = fitting.run_variational_bayes(model, users, counts, steps=6).value
        return FittedGroups(fitting.describe_groups(model, users), residuals, is_personal)

    def publish(self, state: RatingState, n_seen: int, reason: str) -> RatingSnapshot:
        """Return the state's model as a snapshot."""
        return state.to_snapshot(RatingSnapshot, n_seen, reason)


def _fit_with_polish(
    model: RatingFactorModel, analysis: MomentAnalysis, users: UserSample, counts: Floats
) -> Solution[RatingFactorModel | None]:
    """Fit factors and groups to the sample. The value is None if they predict no better."""
    item_weights = analysis.moments.second.item_weights
    train, calibration = users.split_calibration()
    model = fitting.run_variational_bayes(model, train, counts, steps=6).value
    if analysis.k > 1:
        model = fitting.cluster_users(model, train, item_weights, k=analysis.k)
    calibrated = fitting.calibrate_blend(model, calibration.hold_out_items())
    if calibrated is None:
        return Solution(None, "deficient", 0.0)

    # Go on fitting with all but the validation set.
    train, _ = users.split_validation()
    solution = fitting.run_variational_bayes(calibrated, train, counts, steps=4)
    return replace(solution, value=fitting.cluster_users(solution.value, train, item_weights))


def _fit_without_polish(
    baseline: RatingFactorModel, estimate: GroupEstimate, moment: ContrastMoment, users: UserSample
) -> RatingFactorModel | None:
    """Keep the factors and groups of the moments, or return None if they predict no better."""
    n_factors = min(len(estimate.weights) - 1, N_FACTORS)
    loadings = moment.compute_loadings(n_factors) / baseline.rating_std
    model = fitting.init_factor_model(baseline, loadings)
    model = fitting.place_groups(model, estimate, moment.item_weights)
    model = replace(model, group_variance=fitting.MIN_GROUP_VARIANCE)
    _, calibration = users.split_calibration()
    return fitting.calibrate_blend(model, calibration.hold_out_items())


class RatingRanker(
    RatingBatches, PreferenceEstimator[RatingFactorModel, RatingSnapshot, LiveRatings], Ranker
):
    """Predict ratings, rank items, and find the taste groups among the users.

    Parameters
    ----------
    n_groups : int or "auto", default 5
        The largest number of groups to find, up to 64. "auto" allows 20. With `polish`,
        predictions hardly depend on it.
    max_users : int, default 100_000
        The largest number of active users. Beyond it, the one who has been away longest becomes
        unknown again, although their ratings stay in the model.
    max_items : int, default 50_000
        The largest number of items to keep. Frequent newcomers replace the rarest.
    half_life : float, timedelta or None, default None
        The age at which a record counts half, in records or in event time. With None, nothing
        fades.
    refresh_every : int or None, default None
        The number of records between refreshes. By default they come at doubling counts, and
        once in each half-life.
    polish : bool, default True
        Whether to fit the factors by variational Bayes and the groups by k-means, on a sample of
        users, and to reject a refresh that predicts held-out users worse. The second moment
        then gives the number of groups and the first loadings, and no third moment is kept.

        With False, the items' loadings come from the second moment, with one factor fewer than
        there are groups and at most 14, and the groups come from the third. The estimator still
        keeps the active users' ratings and the sample, so it needs as much memory. The sample is
        used only to fit the dispersions, and to decide how far predictions follow the groups and
        the factors, if at all.
    device : {"auto", "cpu", "cuda"}, default "auto"
        Where the third moment is decomposed, with ``polish=False``. The rest runs on the CPU.
    seed : int or None, default 0
        The same seed, records and refreshes give the same model. None draws a seed.

    Attributes
    ----------
    n_seen : int
        The number of records that have been learnt.
    events : tuple of Event
        The latest changes among the groups, and under a half-life the rises and falls of items.

    See Also
    --------
    RatingSnapshot : The leaderboard, and the ratings that the groups would give.
    MixedRankings : The same for votes and ranked lists.

    References
    ----------
    .. [1] Lim and Teh, "Variational Bayesian Approach to Movie Rating Prediction".
    .. [2] MacKay, "Bayesian Interpolation".

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.RatingRanker(n_groups=3)
    >>> for user in range(100):
    ...     for rating, item in enumerate("abcde" if user % 3 else "edcba", 1):
    ...         model.learn_one(user, item, rating)
    >>> model.refresh().reason
    'the data supports 2 of 3 groups'
    >>> model.learn_one("newcomer", "a", 5)
    >>> round(model.predict_one("newcomer", "e")), model.rank("newcomer", {"b", "d"})
    (1, ['b', 'd'])
    """

    family = "ratings"
    _size_setting = "n_groups"
    _live_class = LiveRatings
    _answers_class = RatingAnswers

    def __init__(
        self,
        n_groups: Size = 5,
        *,
        max_users: int = DEFAULT_MAX_USERS,
        max_items: int = DEFAULT_MAX_ITEMS,
        half_life: HalfLife = None,
        refresh_every: int | None = None,
        polish: bool = True,
        device: str = "auto",
        seed: int | None = 0,
    ) -> None:
        algorithm = RatingAlgorithm(
            size=n_groups,
            max_users=max_users,
            max_items=max_items,
            half_life=half_life,
            polish=polish,
            device=device,
        )
        super().__init__(algorithm, refresh_every, seed)
        self.n_groups = n_groups

    def learn_one(
        self,
        user: Any,
        item: Any,
        y: Any,
        x: Any = None,
        t: Time | None = None,
        w: float | None = None,
        name: Any = None,
    ) -> None:
        """Learn from one rating.

        Parameters
        ----------
        user : str, int, tuple or None
            Who gave the rating, if that is known.
        item : str, int or tuple
            What was rated.
        y : float
            The rating, on any scale on which more is better.
        x : optional
            The context that river's rankers take. It is ignored.
        t : datetime or float, optional
            The record's time, which a half-life in event time needs.
        w : float, optional
            How many times the record counts. By default it is 1.
        name : str, optional
            The item's display name. The latest one holds, and two items may have the same.

        Raises
        ------
        BadRecord
            If the record is malformed. The model is then unchanged.
        """
        self._learn_record(records.read_rating(user, item, y, w, name), self._timestamp(t))

    def learn_many(self, X: Any, y: Any, t: Any = None, w: Any = None) -> None:
        """Learn from many ratings, with the same result as `learn_one` on each.

        Parameters
        ----------
        X : DataFrame or list of dict
            A row for each rating, with its "user", its "item" and any "item_name", in a pandas or
            polars frame.
        y : sequence of float
            The ratings.
        t : datetime, float or sequence, optional
            One time in all, or one for each row.
        w : float or sequence, optional
            One weight in all, or one for each row.

        Raises
        ------
        BadRecord
            If any row is malformed. None of them is then learnt.
        """
        self._learn_batch(X, y, t, w, records.read_row, tables.read_ratings)

    def predict_one(self, user: Any, item: Any, x: Any = None, t: Time | None = None) -> float:
        """Predict a rating.

        Parameters
        ----------
        user : str, int, tuple, Taste or None
            The user's name, or a result of a snapshot's `taste`.
        item : str, int or tuple
            An unknown item is taken to be average.
        x, t : optional
            They are ignored.

        Returns
        -------
        float
            The rating, within the range that has been seen.
        """
        if isinstance(user, Taste):
            with self._reading() as live:
                return live.predictor.predict_rating(live.predictor.adopt(user), item)
        user, item, buffers = records.as_user(user), records.as_name(item), self._learner.buffers
        live = self._take_live(buffers)
        rating = live.predict_rating(user, item, buffers)
        vars(self)["_live"] = live
        return rating

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"n_groups": 3}
