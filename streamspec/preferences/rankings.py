"""Learn a mixture of rankings from pairwise votes and ranked lists.

The moments of the users' votes give each group's rate of winning with each item. Those rates are
turned into Bradley-Terry scores and polished by EM on a sample of users. Held-out users then decide
how far predictions follow the groups, a factor model, or just the overall ranking.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from river import base

from streamspec.core.clock import HalfLife, Time
from streamspec.core.suggestion import Size
from streamspec.preferences import mixture_fitting as fitting
from streamspec.preferences import records, tables
from streamspec.preferences.algorithm import FittedGroups, PreferenceAlgorithm
from streamspec.preferences.estimator import (
    DEFAULT_MAX_ITEMS,
    DEFAULT_MAX_USERS,
    PreferenceEstimator,
)
from streamspec.preferences.holdout import UserSample
from streamspec.preferences.live import LiveRankings
from streamspec.preferences.mixture import RankingMixture
from streamspec.preferences.model import init_loadings
from streamspec.preferences.predicting import VoteBatches
from streamspec.preferences.predictor import Taste
from streamspec.preferences.prequential import VoteAnswers
from streamspec.preferences.sketch import PreferenceSketch
from streamspec.preferences.snapshot import RankingSnapshot
from streamspec.preferences.spectral import MomentAnalysis
from streamspec.preferences.state import PreferenceState
from streamspec.sketches.user_histories import VOTE_WIDTH
from streamspec.solvers.factors import init_factors
from streamspec.solvers.solution import Solution
from streamspec.types import Floats

RankingState: TypeAlias = PreferenceState[RankingMixture]

MIN_SELECTION_VOTES, SELECTION_VOTES_PER_SCORE = 100_000, 120
"""The fit that chooses the model's form is cut to whichever of these is more votes."""


@dataclass(frozen=True, kw_only=True)
class RankingAlgorithm(PreferenceAlgorithm[RankingMixture, RankingSnapshot]):
    """The settings and the steps of `MixedRankings`."""

    def initial_state(self) -> RankingState:
        """Return the state before any vote."""
        sketch = PreferenceSketch.empty(VOTE_WIDTH, self.method)
        return PreferenceState(sketch, RankingMixture.empty())

    def fit(
        self, state: RankingState, analysis: MomentAnalysis, users: UserSample
    ) -> FittedGroups[RankingMixture]:
        """Fit the overall ranking, and the groups if they predict held-out users better."""
        totals, moment = state.sketch.totals, analysis.moments.second
        pairs = totals.sum_by_pair(state.evidence.weigh(totals.keys))
        baseline = state.model.drop_factors()

        personalised, residuals = None, {}
        if analysis.estimate:
            start = fitting.init_groups(baseline, analysis.estimate, moment, pairs)
            if self.polish:
                solution = _fit_with_polish(start, users, init_loadings(moment))
                personalised, residuals = solution.value, {"polish": solution.residual}
            else:
                personalised = _fit_without_polish(start, users)

        if personalised is None:
            model = fitting.collapse_to_one_group(baseline, pairs)
        elif len(personalised) == 1:  # only the factors tell users apart
            model = fitting.collapse_to_one_group(personalised, pairs)
        else:
            model = personalised

        notes = []
        n_islands = len(set(pairs.label_islands().tolist()) - {-1})
        if n_islands > 1:
            notes.append(f"the items form {n_islands:,} islands that no vote connects")
        if personalised is None and pairs.is_all_ties:
            notes.append("every pair of items is tied, so their order is arbitrary")
        return FittedGroups(model, residuals, personalised is not None, tuple(notes))

    def publish(self, state: RankingState, n_seen: int, reason: str) -> RankingSnapshot:
        """Return the state's model as a snapshot."""
        totals = state.sketch.totals
        labels = totals.sum_by_pair(np.ones(len(totals.keys))).label_islands()
        return state.to_snapshot(RankingSnapshot, n_seen, reason, island_labels=labels)


def _fit_with_polish(
    model: RankingMixture, users: UserSample, loadings: Floats
) -> Solution[RankingMixture | None]:
    """Improve the moment estimate on the sample. The value is None if it predicts no better."""
    train, calibration = users.split_calibration()
    train = train.subsample(max(MIN_SELECTION_VOTES, SELECTION_VOTES_PER_SCORE * model.scores.size))
    split = calibration.hold_out_items()

    # Fit the groups. The dependence is of their residuals, so it is measured again as they move.
    model = fitting.fit_dependence(model, train)
    model = fitting.run_em(model, train, steps=5).model
    model = fitting.fit_dependence(model, train)
    result = fitting.run_em(model, train, steps=10)

    # The calibration set chooses the kind of order, the number of groups and the blend weights.
    should_reorder = fitting.is_reordering_better(result, train, split)
    model = fitting.merge_similar_groups(result.model, train)
    model = fitting.prune_groups(model, train, split)
    if split.is_large_enough:
        model = fitting.fit_factors(model, train, init_factors(loadings), steps=6)
    calibrated = fitting.calibrate_blend(model, split)
    if calibrated is None:
        return Solution(None, "deficient", 0.0)

    # Go on fitting with all but the validation set.
    train, _ = users.split_validation()
    result = fitting.run_em(calibrated, train, steps=7)
    model = fitting.reorder_groups(result, train) if should_reorder else result.model
    if model.factors:
        model = fitting.fit_factors(model, train, model.factors, steps=4)
    return Solution(fitting.fit_dispersions(model, users), "solved", result.residual)


def _fit_without_polish(model: RankingMixture, users: UserSample) -> RankingMixture | None:
    """Keep the scores of the moment estimate, or return None if they predict no better."""
    model = fitting.merge_similar_groups(model, users)
    model = fitting.fit_dependence(model, users)
    _, calibration = users.split_calibration()
    calibrated = fitting.calibrate_blend(model, calibration.hold_out_items())
    return None if calibrated is None else fitting.fit_dispersions(calibrated, users)


class MixedRankings(
    VoteBatches, PreferenceEstimator[RankingMixture, RankingSnapshot, LiveRankings], base.Classifier
):
    """Keep a leaderboard of votes, find the rankings that users mix, and predict their votes.

    Parameters
    ----------
    n_rankings : int or "auto", default 10
        The largest number of rankings to find, up to 64. There are fewer while the data supports
        fewer. "auto" allows 20.
    method : {"tensor", "novel_pairs"}, default "tensor"
        How the moments are solved. "tensor" works on items, and scales to thousands of them.
        "novel_pairs" works on ordered pairs, and needs many votes on each.
    max_users : int, default 100_000
        The largest number of active users. Beyond it, the one who has been away longest becomes
        unknown again, although their votes stay in the model.
    max_items : int, default 50_000
        The largest number of items to keep. Frequent newcomers replace the rarest.
    half_life : float, timedelta or None, default None
        The age at which a record counts half, in records or in event time. With None, nothing
        fades.
    refresh_every : int or None, default None
        The number of records between refreshes. By default they come at doubling counts, and
        once in each half-life.
    polish : bool, default True
        Whether to improve on the moment estimate with EM and a factor model, on a sample of
        users, and to reject a refresh that predicts held-out users worse.

        With False, the groups' scores come from the moments, shrunk towards the overall
        Bradley-Terry ranking. The estimator still keeps the active users' votes and the sample,
        so it needs as much memory. The sample is used only to merge groups that vote alike, to
        measure the dependence between votes, to fit the dispersions, and to decide how far
        predictions follow the groups, if at all. Ranked lists may then show too many groups.
    device : {"auto", "cpu", "cuda"}, default "auto"
        Where the moments are solved.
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
    RankingSnapshot : The leaderboard, and the groups' rankings, weights and dispersions.
    RatingRanker : The same for ratings.

    References
    ----------
    .. [1] Ding, Ishwar and Saligrama, "A Topic Modeling Approach to Ranking".
    .. [2] Ding, Ishwar and Saligrama, "Learning Mixed Membership Mallows Models from Pairwise
       Comparisons".
    .. [3] Bradley and Terry, "Rank Analysis of Incomplete Block Designs".
    .. [4] Mallows, "Non-Null Ranking Models".

    Examples
    --------
    >>> import itertools, streamspec
    >>> model = streamspec.MixedRankings(n_rankings=3)
    >>> for user in range(100):
    ...     order = "abcdef" if user % 3 else "fedcba"
    ...     for better, worse in itertools.combinations(order, 2):
    ...         model.learn_one({"user": user, "left": better, "right": worse}, True)
    >>> model.refresh().reason
    'the data supports 2 of 3 groups'
    >>> sorted("".join(order) for order in model.snapshot().orders)
    ['abcdef', 'fedcba']
    >>> model.predict_one({"user": 3, "left": "b", "right": "e"}), model.rank(4, "fad")
    (False, ['a', 'd', 'f'])
    """

    family = "rankings"
    _size_setting = "n_rankings"
    _live_class = LiveRankings
    _answers_class = VoteAnswers

    def __init__(
        self,
        n_rankings: Size = 10,
        method: str = "tensor",
        *,
        max_users: int = DEFAULT_MAX_USERS,
        max_items: int = DEFAULT_MAX_ITEMS,
        half_life: HalfLife = None,
        refresh_every: int | None = None,
        polish: bool = True,
        device: str = "auto",
        seed: int | None = 0,
    ) -> None:
        algorithm = RankingAlgorithm(
            size=n_rankings,
            method=method,
            max_users=max_users,
            max_items=max_items,
            half_life=half_life,
            polish=polish,
            device=device,
        )
        super().__init__(algorithm, refresh_every, seed)
        self.n_rankings = n_rankings
        self.method = method

    def learn_one(
        self, x: Any, y: Any = None, t: Time | None = None, w: float | None = None
    ) -> None:
        """Learn from one vote or one ranked list.

        Parameters
        ----------
        x : dict
            A vote has the items "left" and "right", or "winner" and "loser" if it had no sides.
            Their display names may be under "left_name" and so on. A list has a "ranking", best
            first, in which an inner list is a tie. Either may have a "user".
        y : bool or float, optional
            True if left won, False if right won, and 0.5 for a tie. A list needs none, and nor does
            a winner.
        t : datetime or float, optional
            The record's time, which a half-life in event time needs.
        w : float, optional
            How many times the record counts. By default it is the "count" or "weight" in `x`, or
            else 1.

        Raises
        ------
        BadRecord
            If the record is malformed. The model is then unchanged.
        """
        self._learn_record(records.read_vote(x, y, w), self._timestamp(t))

    def learn_many(self, X: Any, y: Any = None, t: Any = None, w: Any = None) -> None:
        """Learn from many votes or lists, with the same result as `learn_one` on each.

        Parameters
        ----------
        X : DataFrame or list of dict
            A row for each record, in a pandas or polars frame.
        y : sequence, optional
            Each vote's outcome.
        t : datetime, float or sequence, optional
            One time in all, or one for each row.
        w : float or sequence, optional
            One weight in all, or one for each row.

        Raises
        ------
        BadRecord
            If any row is malformed. None of them is then learnt.
        """
        self._learn_batch(X, y, t, w, records.read_vote, tables.read_votes)

    def predict_proba_one(self, x: Any, t: Time | None = None, **_: Any) -> dict[Any, float]:
        """Return the probability of each outcome of a vote.

        Parameters
        ----------
        x : dict
            With the items "left" and "right", and perhaps a "user".
        t : datetime or float, optional
            It is ignored.

        Returns
        -------
        dict
            Under True, the probability that the user prefers left, and under False, right. A tie
            counts half for each.
        """
        with self._reading() as live:
            return live.predictor.predict_shares(self._find_voter(live, x), x)

    def predict_outcomes(self, x: Any) -> dict[str, float]:
        """Return the probabilities of a win for either side, and of a tie.

        Parameters
        ----------
        x : dict
            With the items "left" and "right", and perhaps a "user".

        Returns
        -------
        dict
            The probabilities under "left", "tie" and "right".

        Examples
        --------
        >>> import streamspec
        >>> model, x = streamspec.MixedRankings(), {"left": "tea", "right": "coffee"}
        >>> for y in [True, True, 0.5, False] * 256:
        ...     model.learn_one(x, y)
        >>> {outcome: round(p, 2) for outcome, p in model.predict_outcomes(x).items()}
        {'left': 0.5, 'tie': 0.25, 'right': 0.25}
        """
        with self._reading() as live:
            return live.predictor.predict_outcomes(self._find_voter(live, x), x)

    def predict_one(self, x: Any, t: Time | None = None, **_: Any) -> bool:
        """Predict the outcome of a vote.

        Parameters
        ----------
        x : dict
            With the items "left" and "right", and perhaps a "user".
        t : datetime or float, optional
            It is ignored.

        Returns
        -------
        bool
            Whether the user prefers left.
        """
        probabilities = self.predict_proba_one(x)
        return probabilities[True] > probabilities[False]

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"n_rankings": 3}

    def _find_voter(self, live: LiveRankings, x: Any) -> Taste:
        user = records.read_asker(x)
        if isinstance(user, Taste):
            return live.predictor.adopt(user)
        return live.find_voting_taste(records.as_user(user), self._learner.buffers)
