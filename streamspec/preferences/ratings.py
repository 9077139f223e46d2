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

from streamspec.core.clock import HalfLife, Time
from streamspec.core.suggestion import Size
from streamspec.preferences import factor_fitting as fitting
from streamspec.preferences import records
from streamspec.preferences.algorithm import (
    FittedGroups,
    PreferenceAlgorithm,
    PreferenceState,
)
from streamspec.preferences.estimator import (
    DEFAULT_MAX_ITEMS,
    DEFAULT_MAX_USERS,
    PreferenceEstimator,
)
from streamspec.preferences.factor_model import RatingFactorModel
from streamspec.preferences.holdout import UserSample
from streamspec.preferences.model import init_loadings
from streamspec.preferences.sketch import PreferenceSketch
from streamspec.preferences.snapshot import RatingSnapshot
from streamspec.preferences.spectral import GroupEstimate, MomentAnalysis
from streamspec.sketches.contrast_moments import ContrastMoment
from streamspec.sketches.item_totals import RatingTotals
from streamspec.solvers.factors import N_FACTORS
from streamspec.solvers.solution import Solution

RatingState: TypeAlias = PreferenceState[RatingTotals, RatingFactorModel]


@dataclass(frozen=True, kw_only=True)
class RatingAlgorithm(PreferenceAlgorithm[RatingTotals, RatingFactorModel, RatingSnapshot]):
    """The settings and the steps of `RatingRanker`."""

    @property
    def second_moment_only(self) -> bool:
        """With the polish, k-means finds the groups as well without a third moment to start it."""
        return self.polish

    def initial_state(self) -> RatingState:
        """Return the state before any rating."""
        sketch = PreferenceSketch.empty(RatingTotals(), self.method)
        return PreferenceState(sketch, RatingFactorModel.empty())

    def fit(
        self, state: RatingState, analysis: MomentAnalysis, users: UserSample
    ) -> FittedGroups[RatingFactorModel]:
        """Fit the items' means, and factors and groups if they predict held-out users better."""
        totals, moment = state.sketch.totals, analysis.moments.second
        baseline = fitting.fit_item_means(totals)

        model, residuals = None, {}
        if self.polish and len(moment.values):
            start = fitting.init_factor_model(baseline, init_loadings(moment))
            solution = _fit_with_polish(start, analysis, users)
            model, residuals = solution.value, {"polish": solution.residual}
        elif analysis.estimate:
            model = _fit_without_polish(baseline, analysis.estimate, moment, users)

        why_one_group = self._explain_one_group(state.sketch, analysis.moments, model is not None)
        if totals.lowest == totals.highest:
            why_one_group = (
                f"every rating is {totals.lowest:g}, so items are ranked by how many they have. "
                "To find groups, add a lower rating for items that a user passed over"
            )

        if model is None:  # without loadings, it has only an offset for each item and each user
            model = fitting.init_factor_model(baseline, np.zeros((len(baseline.overall), 0)))
            if self.polish:
                model = fitting.run_variational_bayes(model, users, steps=6).value
        return FittedGroups(fitting.describe_groups(model, users), residuals, why_one_group)

    def publish(self, state: RatingState, n_seen: int, reason: str) -> RatingSnapshot:
        """Return the state's model as a snapshot."""
        return state.to_snapshot(RatingSnapshot, n_seen, reason)


def _fit_with_polish(
    model: RatingFactorModel, analysis: MomentAnalysis, users: UserSample
) -> Solution[RatingFactorModel | None]:
    """Fit factors and groups to the sample. The value is None if they predict no better."""
    item_weights = analysis.moments.second.item_weights
    train, calibration = users.split_calibration()
    model = fitting.run_variational_bayes(model, train, steps=6).value
    if analysis.k > 1:
        model = fitting.cluster_users(model, train, item_weights, k=analysis.k)
    calibrated = fitting.calibrate_blend(model, calibration.hold_out_items())
    if calibrated is None:
        return Solution(None, "deficient", 0.0)

    # Go on fitting with all but the validation set.
    train, _ = users.split_validation()
    solution = fitting.run_variational_bayes(calibrated, train, steps=4)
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


class RatingRanker(PreferenceEstimator[RatingTotals, RatingFactorModel, RatingSnapshot], Ranker):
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
        The latest births, retirements, shifts and surges of groups.

    See Also
    --------
    RatingSnapshot : The groups, their weights and the ratings that they would give.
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
    _buffer_divisor = 24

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

        Raises
        ------
        BadRecord
            If the record is malformed. The model is then unchanged.
        """
        self._learn_record(records.read_rating(user, item, y, w), self._timestamp(t))

    def learn_many(self, X: Any, y: Any, t: Any = None, w: Any = None) -> None:
        """Learn from many ratings, with the same result as `learn_one` on each.

        Parameters
        ----------
        X : DataFrame or list of dict
            A row for each rating, with its "user" and "item", in a pandas or polars frame.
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
        self._learn_batch(X, y, t, w, records.read_row)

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
        return self._current().predict_one(self._find_taste(user), item)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"n_groups": 3}
