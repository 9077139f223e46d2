"""The snapshots of a model of votes and of a model of ratings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from streamspec.core.settings import check_choice
from streamspec.preferences import records, tabulating
from streamspec.preferences.answers import RankingAnswer, RatingAnswer
from streamspec.preferences.base_snapshot import PreferenceSnapshot
from streamspec.preferences.factor_model import RatingFactorModel
from streamspec.preferences.leaderboard import ELO_MEAN, ELO_PER_LOG_ODDS, Standing
from streamspec.preferences.mixture import RankingMixture
from streamspec.preferences.predicting import RatingBatches, VoteBatches
from streamspec.preferences.predictor import RatingPredictor, VotePredictor
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Token


@stored("ranking_snapshot", island_labels="island_of")
@dataclass(frozen=True, eq=False, repr=False)
class RankingSnapshot(VoteBatches, PreferenceSnapshot[RankingMixture]):
    """The leaderboard and the rankings of a `MixedRankings` at one point in its stream.

    Attributes
    ----------
    ids : tuple of int
        The groups, in ascending order.
    weights : ndarray of shape (n_groups,)
        Each group's share of the votes.
    items : tuple
        The items.
    names : tuple of str
        Their display names, with "" for none. It is empty if no item has one.
    counts : ndarray of shape (n_items,)
        The decayed number of votes on each item.
    scores : ndarray of shape (n_groups, n_items)
        A group prefers item a to item b with probability σ(score a - score b).
    orders : list of list
        For each group, the items with the best first.
    dispersions : ndarray of shape (n_groups,)
        Mallows's φ, from 0 for perfect agreement with the order to 1 for none.
    score_history : ScoreHistory
        The leaderboard's scores over time, under a half-life.
    users : tuple
        The active users. `save` leaves them out, unless it is called on `sharing_users()`.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.MixedRankings()
    >>> model.learn_one({"user": "ann", "ranking": ["tea", "cocoa", "coffee"]})
    >>> _ = model.refresh()
    >>> snapshot = model.snapshot()
    >>> snapshot.orders, snapshot.predict_one({"left": "coffee", "right": "tea"})
    ([['tea', 'cocoa', 'coffee']], False)
    """

    family = "rankings"
    _predictor_class = VotePredictor

    island_labels: Integers  # (n_items,): -1 for an item with no votes

    @property
    def position_bias(self) -> float:
        """The log-odds in favour of the left item. It is 0 unless the votes show a clear bias."""
        return self.model.position_bias

    @property
    def tie_rate(self) -> float:
        """The probability of a tie between two equal items."""
        return self.model.tie_rate

    @property
    def islands(self) -> list[list[Token]]:
        """The sets of items that votes connect, the largest first. Across two, order is a guess."""
        islands: dict[int, list[Token]] = {}
        for item, label in zip(self.items, self.island_labels.tolist(), strict=True):
            if label >= 0:
                islands.setdefault(label, []).append(item)
        return sorted(islands.values(), key=len, reverse=True)

    def predict_proba_one(self, x: Mapping[str, Any]) -> dict[bool, float]:
        """Return the probability of each outcome of a vote.

        Parameters
        ----------
        x : dict
            With the items "left" and "right", and perhaps a "user". To leave the position bias
            out, name the items "winner" and "loser".

        Returns
        -------
        dict
            Under True, the probability that the user prefers left, and under False, right. A tie
            counts half for each.
        """
        return self._votes.predict_shares(self._find_taste(records.read_asker(x)), x)

    def predict_outcomes(self, x: Mapping[str, Any]) -> dict[str, float]:
        """Return the probabilities of a win for either side, and of a tie.

        Parameters
        ----------
        x : dict
            As for `predict_proba_one`.

        Returns
        -------
        dict
            The probabilities under "left", "tie" and "right".
        """
        return self._votes.predict_outcomes(self._find_taste(records.read_asker(x)), x)

    def predict_one(self, x: Mapping[str, Any]) -> bool:
        """Predict the outcome of a vote.

        Parameters
        ----------
        x : dict
            With the items "left" and "right", and perhaps a "user".

        Returns
        -------
        bool
            Whether the user prefers left.
        """
        probabilities = self.predict_proba_one(x)
        return probabilities[True] > probabilities[False]

    def answer(self, x: Mapping[str, Any]) -> RankingAnswer:
        """Answer a question as the server does.

        Parameters
        ----------
        x : dict
            With a "user" or a "history". It may name a pair, as "left" and "right", or "items" to
            rank, how many "top" ones to give, and items to "exclude". With no pair and no items,
            the best ten are given.

        Returns
        -------
        dict
            JSON data.
        """
        return self._votes.answer(self._read_asker(x), x)

    def tabulate(self, questions: Sequence[Any]) -> dict[str, list[Any]]:
        """Return each pair's likelier winner or each list's order, and the user's group."""
        return tabulating.tabulate(self, questions, tabulating.flatten_vote)

    def shareable(self) -> Self:
        """Return this snapshot without its rare items, and without its users unless asked."""
        return replace(super().shareable(), island_labels=self.island_labels[~self.rare])

    @property
    def _votes(self) -> VotePredictor:
        return cast(VotePredictor, self._predictor)

    def _rescale(self, scores: Floats, scale: str | None) -> Floats:
        if scale is None:
            return scores
        check_choice("scale", scale, ["elo"])
        return ELO_MEAN + ELO_PER_LOG_ODDS * scores


@stored("rating_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class RatingSnapshot(RatingBatches, PreferenceSnapshot[RatingFactorModel]):
    """The leaderboard and the taste groups of a `RatingRanker` at one point in its stream.

    Attributes
    ----------
    ids : tuple of int
        The groups, in ascending order.
    weights : ndarray of shape (n_groups,)
        Each group's share of the users.
    items : tuple
        The items.
    names : tuple of str
        Their display names, with "" for none. It is empty if no item has one.
    counts : ndarray of shape (n_items,)
        The decayed number of ratings of each item.
    scores : ndarray of shape (n_groups, n_items)
        The rating that each group would give each item.
    orders : list of list
        For each group, the items with the best first. If all ratings are equal, that is the one
        with the most.
    dispersions : ndarray of shape (n_groups,)
        The standard deviation of the ratings of a group's users around its scores.
    score_history : ScoreHistory
        The leaderboard's scores over time, under a half-life.
    users : tuple
        The active users. `save` leaves them out, unless it is called on `sharing_users()`.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.RatingRanker()
    >>> for user in range(10):
    ...     model.learn_many([{"user": user, "item": item} for item in ("tea", "milk")], [5, 2])
    >>> _ = model.refresh()
    >>> snapshot = model.snapshot()
    >>> round(snapshot.predict_one(snapshot.taste([("tea", 5)]), "milk"))
    2
    """

    family = "ratings"
    _predictor_class = RatingPredictor

    @property
    def scores(self) -> Floats:
        """The rating that each group would give each item, (n_groups, n_items)."""
        return self.model.scores.T + self.model.mean

    def predict_one(self, user: Any, item: Any) -> float:
        """Predict a rating.

        Parameters
        ----------
        user : str, int, tuple, Taste or None
            The user's name, or a result of `taste`.
        item : str, int or tuple
            An unknown item is taken to be average.

        Returns
        -------
        float
            The rating, within the range that has been seen.
        """
        return cast(RatingPredictor, self._predictor).predict_rating(self._find_taste(user), item)

    def answer(self, x: Mapping[str, Any]) -> RatingAnswer:
        """Answer a question as the server does.

        Parameters
        ----------
        x : dict
            With a "user" or a "history". It may name an "item" to rate, or "items" to rank,
            how many "top" ones to give, and items to "exclude". With no item and no items, the
            best ten that the user has not rated are given.

        Returns
        -------
        dict
            JSON data.
        """
        return cast(RatingAnswer, self._predictor.answer(self._read_asker(x), x))

    def tabulate(self, questions: Sequence[Any]) -> dict[str, list[Any]]:
        """Return each predicted rating, the item's overall score and rank, and the user's group."""
        return tabulating.tabulate(self, questions, self._flatten_rating)

    def _flatten_rating(self, x: Mapping[str, Any], answer: Mapping[str, Any]) -> dict[str, Any]:
        if "rating" not in answer:
            return {}
        standing = self._standings.get(int(self._predictor.find_rows([x["item"]])[0]))
        return {
            "predicted_rating": answer["rating"],
            "item_score": standing and float(f"{standing.score:.7g}"),
            "item_rank": standing and standing.rank,
        }

    @cached_property
    def _standings(self) -> dict[int, Standing]:
        """The leaderboard, by each item's row."""
        return dict(zip(self._board.rows.tolist(), self.leaderboard(), strict=True))

    def _rescale(self, scores: Floats, scale: str | None) -> Floats:
        if scale is not None:
            raise ValueError(f"ratings keep their own scale, and {scale!r} is for votes alone")
        clipped: Floats = np.clip(scores, *self.model.rating_range)
        return clipped

    def _list_best(self, scores: Floats, n: int | None) -> list[Token]:
        return super()._list_best(self.counts if self.model.is_constant else scores, n)
