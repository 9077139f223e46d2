"""The rows of a leaderboard, and of the list of users who disagree with it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import ndtr

from streamspec.preferences.answers import StandingDescription
from streamspec.preferences.overall import ScoreErrors
from streamspec.types import Floats, Integers

INTERVAL_ERRORS = 1.959964
"""A 95% interval reaches this many standard errors to each side."""
TIE_TOLERANCE = 1e-6
"""Scores that are this close, in the model's unit, differ only by the solver's error."""
GRID_POINTS = 200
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

    rows: Integers  # of the items
    ranks: Integers
    scores: Floats  # (3, n_items): the score, and the ends of its interval
    best_ranks: Integers
    worst_ranks: Integers


def rank_with_ties(keys: Floats) -> tuple[Integers, Integers]:
    """Return the order of descending keys, and each key's rank from 1, which ties share."""
    order, ranks = np.argsort(-keys, kind="stable"), np.empty(len(keys), np.intp)
    is_tied = -np.diff(keys[order], prepend=np.inf) <= TIE_TOLERANCE
    ranks[order] = np.maximum.accumulate(np.where(is_tied, 1, np.arange(1, len(keys) + 1)))
    return order, ranks


def rank_items(scores: Floats, errors: ScoreErrors, sort_keys: Floats) -> BoardColumns:
    """Rank the items by descending keys, which are their scores in the model's unit as a rule."""
    order, ranks = rank_with_ties(sort_keys)
    ranks = ranks[order]
    scores, relative = scores[order], errors.relative[order]
    best = 1 + _count_surely_ahead(scores, relative)
    worst = len(order) - _count_surely_ahead(-scores, relative)
    margins = INTERVAL_ERRORS * errors.absolute[order]
    intervals = np.array([scores, scores - margins, scores + margins])
    return BoardColumns(order, ranks, intervals, np.minimum(best, ranks), np.maximum(worst, ranks))


def _count_surely_ahead(scores: Floats, errors: Floats) -> Integers:
    """Give a lower bound on the number of items whose true score is above each item's.

    One bound counts the intervals that lie wholly above the item's. Among thousands of uncertain
    items, many more are ahead although it cannot be said which. So a second bound is the lower 95%
    limit of the number above a level that the item surely does not reach.
    """
    if not len(scores):
        return np.zeros(0, np.intp)
    margins = INTERVAL_ERRORS * errors
    n_apart = len(scores) - np.searchsorted(np.sort(scores - margins), scores + margins, "right")

    levels = scores + margins + margins.min()
    grid, limits = (
        np.unique(np.quantile(levels, np.linspace(0, 1, GRID_POINTS), method="higher")),
        [],
    )
    for level in grid:
        chances = ndtr((scores - level) / (errors + 1e-300))
        limits.append(chances.sum() - INTERVAL_ERRORS * np.sqrt(chances @ (1 - chances)))
    counts: Integers = np.maximum(n_apart, np.interp(levels, grid, limits).astype(np.intp))
    return counts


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
