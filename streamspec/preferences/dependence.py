"""A user's votes, gathered by item. Those that name the same item are seldom independent."""

from dataclasses import replace

import numpy as np

from streamspec.kernels.votes import count_distinct_items, sum_by_item
from streamspec.sketches.ballots import Ballots
from streamspec.solvers.factors import Cells
from streamspec.types import Floats, Integers, float32

MOST_DEPENDENCE = 0.5
"""Reached if the votes come from one list or from ratings, since a vote names two items."""
LEAST_DEPENDENCE = 0.02
"""Less is taken for none."""


def measure(ballots: Ballots, chances: Floats, size: int) -> float:
    """The correlation between the errors of two votes that share a user and an item."""
    errors = ballots.values - chances
    surprise, squares, games = _by_item(ballots, errors, errors**2 * ballots.weights, size)[2]
    excess, most = np.sum(surprise**2 - squares), np.sum(squares * np.maximum(games - 1, 0))
    dependence = float(excess / (most + 1))
    return min(dependence, MOST_DEPENDENCE) if dependence > LEAST_DEPENDENCE else 0.0


def tempered(ballots: Ballots, dependence: float, size: int) -> Ballots:
    """The ballots, with each vote at the weight of the news that it brings."""
    if not dependence:
        return ballots
    distinct = count_distinct_items(ballots.indptr, ballots.items, size)
    redundancy = _redundancy(
        2 * ballots.sums(ballots.weights) / np.maximum(distinct, 1), dependence
    )
    return replace(ballots, weights=ballots.weights / ballots.each(float32(redundancy)))


def cells(ballots: Ballots, dependence: float, overall: Floats) -> Cells:
    """How far each user rates each item above the single ranking, in units of two logits."""
    leads = float32(overall[ballots.items[:, 0]] - overall[ballots.items[:, 1]])
    chances = (1 + np.tanh(leads / 2)) / 2
    variances = chances * (1 - chances) + np.float32(0.02)  # or an upset would count without limit
    found = _by_item(ballots, ballots.values - chances, variances, len(overall))
    indptr, columns, (surprise, variance, games) = found
    weights = float32(4 * variance / _redundancy(games, dependence))
    return Cells(indptr, columns, surprise / (2 * variance), weights)


def _redundancy(games: Floats, dependence: float) -> Floats:
    return 1 + dependence * np.maximum(games - 1, 0)


def _by_item(
    ballots: Ballots, signed: Floats, plain: Floats, size: int
) -> tuple[Integers, Integers, Floats]:
    """For each item of each ballot, three weighted sums over the votes that name it: of `signed`,
    which is turned round for the second item, of `plain`, and of 1."""
    room = min(ballots.items.size, len(ballots) * size)
    indptr, columns = np.zeros(len(ballots) + 1, np.int64), np.empty(room, np.int32)
    sums, terms = (
        np.zeros((3, room), np.float32),
        (float32(signed), float32(plain), ballots.weights),
    )
    sum_by_item(ballots.indptr, ballots.items, terms, size, (indptr, columns, sums))
    return indptr, columns[: indptr[-1]], sums[:, : indptr[-1]]
