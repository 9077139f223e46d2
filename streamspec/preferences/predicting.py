"""Predict batches, in the same way for an estimator and for its snapshots."""

from collections.abc import Callable
from typing import Any

from streamspec.core.batches import read_all, write_column
from streamspec.preferences.records import read_user_and_item


class VoteBatches:
    """The batch predictions of `MixedRankings` and of `RankingSnapshot`."""

    predict_one: Callable[..., bool]

    def predict_many(self, X: Any) -> Any:
        """Do `predict_one` for each vote of a batch.

        Parameters
        ----------
        X : DataFrame or list of dict
            A row for each vote, with the items "left" and "right", and perhaps a "user".

        Returns
        -------
        series or list
            Whether each user prefers left: a series for a frame, and otherwise a list.

        Raises
        ------
        BadRecord
            If any row is malformed.

        Examples
        --------
        >>> import streamspec
        >>> model = streamspec.MixedRankings()
        >>> model.learn_one({"ranking": ["tea", "cocoa", "rum"]})
        >>> model.predict_many([{"left": "tea", "right": "rum"}, {"left": "rum", "right": "tea"}])
        [True, False]
        """
        return write_column(read_all(X, None, lambda x, _: self.predict_one(x)), "left_wins", X)


class RatingBatches:
    """The batch predictions of `RatingRanker` and of `RatingSnapshot`."""

    predict_one: Callable[..., float]

    def predict_many(self, X: Any) -> Any:
        """Do `predict_one` for each row of a batch.

        Parameters
        ----------
        X : DataFrame or list of dict
            A row for each rating to predict, with its "user" and its "item".

        Returns
        -------
        series or list
            The ratings: a series for a frame, and otherwise a list.

        Raises
        ------
        BadRecord
            If any row is malformed.

        Examples
        --------
        >>> import streamspec
        >>> model = streamspec.RatingRanker()
        >>> rows = [{"user": user, "item": item} for user in range(20) for item in ("tea", "rum")]
        >>> model.learn_many(rows, [5, 2] * 20)
        >>> [round(rating) for rating in model.predict_many(rows[:2])]
        [5, 2]
        """
        ratings = read_all(X, None, lambda x, _: self.predict_one(*read_user_and_item(x)))
        return write_column(ratings, "rating", X)
