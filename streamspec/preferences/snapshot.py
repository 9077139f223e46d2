"""The snapshots of a model of votes and of a model of ratings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
from scipy.special import expit

from streamspec.errors import BadRecord, excerpt
from streamspec.preferences import records
from streamspec.preferences.answers import RankingAnswer, RatingAnswer
from streamspec.preferences.base_snapshot import PreferenceSnapshot, Taste
from streamspec.preferences.factor_model import RatingFactorModel
from streamspec.preferences.mixture import RankingMixture
from streamspec.sketches.user_histories import RATING_WIDTH, VOTE_WIDTH
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Token

MAX_LOG_ODDS = 30.0
"""Log-odds are clipped to this size, so that no probability rounds to 1."""


@stored("ranking_snapshot", island_labels="island_of")
@dataclass(frozen=True, eq=False, repr=False)
class RankingSnapshot(PreferenceSnapshot[RankingMixture]):
    """The rankings of a `MixedRankings` at one point in its stream.

    Attributes
    ----------
    ids : tuple of int
        The groups, in ascending order.
    weights : ndarray of shape (n_groups,)
        Each group's share of the votes.
    items : tuple
        The items' names.
    counts : ndarray of shape (n_items,)
        The decayed number of votes on each item.
    scores : ndarray of shape (n_groups, n_items)
        A group prefers item a to item b with probability σ(score a - score b).
    orders : list of list
        For each group, the items with the best first.
    dispersions : ndarray of shape (n_groups,)
        Mallows's φ, from 0 for perfect agreement with the order to 1 for none.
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
    width = VOTE_WIDTH

    island_labels: Integers  # (n_items,): -1 for an item with no votes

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
            With the items "left" and "right", and perhaps a "user".

        Returns
        -------
        dict
            Under True, the probability that the user prefers left, and under False, right.
        """
        pair = self._find_rows(records.read_pair(x))[None]
        profile = self._find_taste(x.get("user")).profile
        log_odds = float(self._padded_model.predict_log_odds(profile, pair)[0])
        log_odds = max(-MAX_LOG_ODDS, min(log_odds, MAX_LOG_ODDS))
        return {False: float(expit(-log_odds)), True: float(expit(log_odds))}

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
            rank, and how many "top" ones to give. With neither, the best ten items are given.

        Returns
        -------
        dict
            JSON data.
        """
        taste = self._read_asker(x)
        if "left" not in x and "right" not in x:
            return cast(RankingAnswer, self._answer_for(taste, x, ranks_all=True))
        left_wins = round(self.predict_proba_one({**x, "user": taste})[True], 6)
        return {"left_wins": left_wins, **self._answer_for(taste, x, ranks_all=False)}

    def shareable(self) -> Self:
        """Return this snapshot without its rare items, and without its users unless asked."""
        return replace(super().shareable(), island_labels=self.island_labels[~self.rare])

    def _read_record(self, record: Any) -> records.ParsedRecord:
        return records.read_vote(*_unpack(record, "(x, y)"))


@stored("rating_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class RatingSnapshot(PreferenceSnapshot[RatingFactorModel]):
    """The taste groups and the predictions of a `RatingRanker` at one point in its stream.

    Attributes
    ----------
    ids : tuple of int
        The groups, in ascending order.
    weights : ndarray of shape (n_groups,)
        Each group's share of the users.
    items : tuple
        The items' names.
    counts : ndarray of shape (n_items,)
        The decayed number of ratings of each item.
    scores : ndarray of shape (n_groups, n_items)
        The rating that each group would give each item.
    orders : list of list
        For each group, the items with the best first. If all ratings are equal, that is the one
        with the most.
    dispersions : ndarray of shape (n_groups,)
        The standard deviation of the ratings of a group's users around its scores.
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
    width = RATING_WIDTH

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
        rows = self._find_rows([records.as_name(item)])
        rating = self._padded_model.predict_unclipped(self._find_taste(user).profile, rows)[0]
        lowest, highest = self.model.rating_range
        return max(lowest, min(float(rating), highest))

    def answer(self, x: Mapping[str, Any]) -> RatingAnswer:
        """Answer a question as the server does.

        Parameters
        ----------
        x : dict
            With a "user" or a "history". It may name an "item" to rate, or "items" to rank, and
            how many "top" ones to give. With neither, the best ten items are given.

        Returns
        -------
        dict
            JSON data.
        """
        taste = self._read_asker(x)
        if "item" not in x:
            return cast(RatingAnswer, self._answer_for(taste, x, ranks_all=True))
        rating = float(f"{self.predict_one(taste, x['item']):.7g}")
        return {"rating": rating, **self._answer_for(taste, x, ranks_all=False)}

    def _read_record(self, record: Any) -> records.ParsedRecord:
        return records.read_rating(None, *_unpack(record, "(item, rating)"))

    def _sort_items(self, taste: Taste, rows: Integers) -> Integers:
        if self.model.is_constant:
            return np.argsort(-np.append(self.counts, 0)[rows], kind="stable")
        return super()._sort_items(taste, rows)

    def _list_best(self, scores: Floats, n: int | None) -> list[Token]:
        return super()._list_best(self.counts if self.model.is_constant else scores, n)


def _unpack(record: Any, form: str) -> tuple[Any, Any]:
    if not isinstance(record, tuple | list) or len(record) != 2:
        raise BadRecord(f"a history is a list of {form}, and {excerpt(record)} is not one")
    return record[0], record[1]
