"""The rows of a leaderboard, and of the list of users who disagree with it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from streamspec.preferences.answers import StandingDescription
from streamspec.preferences.overall import ScoreErrors
from streamspec.types import Floats, Integers

INTERVAL_ERRORS = 1.959964
"""A 95% interval reaches this many standard errors to each side."""
TIE_ERRORS = 1e-3
"""Scores that are within this many standard errors are equal, but for the solver's tolerance."""
ELO_MEAN, ELO_PER_LOG_ODDS = 1000.0, 400 / math.log(10)


class Standing(NamedTuple):
    """One item's row of a leaderboard.

    Attributes
    ----------
    rank : int
        From 1 for the best. Items with equal scores share a rank.
    item : str, int or tuple
        The item.
    name : str
        Its display name, or else the item as text.
    score : float
        For votes, log-odds that are centred on zero, or Elo points. For ratings, the rating that
        an average user gives.
    low, high : float
        The 95% interval of the score.
    best_rank, worst_rank : int
        The range of ranks that the uncertainty of the scores allows.
    n : float
        The decayed number of the item's votes or ratings.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.MixedRankings()
    >>> model.learn_one({"winner": "tea", "loser": "coffee"})
    >>> [(r.item, r.best_rank, r.worst_rank) for r in model.snapshot().leaderboard()]
    [('tea', 1, 2), ('coffee', 1, 2)]
    """

    rank: int
    item: Any
    name: str
    score: float
    low: float
    high: float
    best_rank: int
    worst_rank: int
    n: float


class Disagreement(NamedTuple):
    """How far one user's votes or ratings are from the leaderboard.

    Attributes
    ----------
    user : str, int or tuple
        The user.
    n : float
        The decayed number of their entries. A vote from a list counts for less than one.
    ratio : float
        Their mean squared error about the overall scores, over the usual one. It is shrunk towards
        1 for a user with few entries.
    weight : float
        What each of their entries counts for, from 0 to 1. It is less than 1 only if they would
        otherwise move a score too far.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.MixedRankings()
    >>> for user in range(30):
    ...     model.learn_one({"user": user, "winner": "tea", "loser": "coffee"})
    >>> model.learn_one({"user": "bot", "winner": "coffee", "loser": "tea"}, w=500)
    >>> [(row.user, row.n, row.weight < 0.05) for row in model.disagreeing_users(1)]
    [('bot', 500.0, True)]
    """

    user: Any
    n: float
    ratio: float
    weight: float


class BoardColumns(NamedTuple):
    """The numbers of a leaderboard, with the best item first."""

    ranks: Integers
    scores: Floats  # (3, n_items): the score, and the ends of its interval
    best_ranks: Integers
    worst_ranks: Integers


def rank_items(scores: Floats, errors: ScoreErrors, order: Integers) -> BoardColumns:
    """Rank the items in this order, which is by descending score.

    An item is surely ahead of another if their intervals from the relative errors are apart.
    """
    scores, margins = scores[order], INTERVAL_ERRORS * errors.relative[order]
    places = np.arange(1, len(order) + 1)
    is_tied = -np.diff(scores, prepend=np.inf) <= TIE_ERRORS * errors.relative[order]
    lows, highs = scores - margins, scores + margins
    half_widths = INTERVAL_ERRORS * errors.absolute[order]
    return BoardColumns(
        np.maximum.accumulate(np.where(is_tied, 1, places)),
        np.array([scores, scores - half_widths, scores + half_widths]),
        1 + len(order) - np.searchsorted(np.sort(lows), highs, "right"),
        len(order) - np.searchsorted(np.sort(highs), lows, "left"),
    )


def list_standings(
    board: BoardColumns, items: Sequence[Any], names: Sequence[str], counts: Floats
) -> list[Standing]:
    """Make a row for each of the first items of a board, given those items, names and counts."""
    numbers = (*board.scores, board.best_ranks, board.worst_ranks, counts)
    columns = (column[: len(items)].tolist() for column in numbers)
    return list(map(Standing, board.ranks.tolist(), items, names, *columns))


def describe_standing(row: Standing) -> StandingDescription:
    """Return a row as JSON data, with seven significant digits."""
    numbers = {name: float(f"{getattr(row, name):.7g}") for name in ("score", "low", "high", "n")}
    return cast(StandingDescription, row._asdict() | numbers)
