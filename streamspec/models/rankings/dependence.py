"""A user's votes, gathered by item. Those that name the same item are seldom independent."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from streamspec.compiled import kernel
from streamspec.sketches.ballots import Ballots
from streamspec.solvers.factors import Cells
from streamspec.types import Array, Floats, Integers, float32

MOST_DEPENDENCE = 0.5
"""Reached if the votes come from one list or from ratings, since a vote names two items."""


class Standings(NamedTuple):
    """For each item in each ballot, sums over the votes that name it."""

    indptr: Integers
    columns: Integers
    surprise: Floats  # wins less expected wins
    variance: Floats
    games: Floats

    @classmethod
    def of(cls, ballots: Ballots, surprise: Floats, variance: Floats, size: int) -> "Standings":
        room = min(ballots.items.size, len(ballots) * size)
        indptr, columns = np.zeros(len(ballots) + 1, np.int64), np.empty(room, np.int32)
        sums = np.zeros((3, room), np.float32)
        terms = float32(surprise), float32(variance), ballots.weights
        _gather(ballots.indptr, ballots.items, terms, np.full(size, -1), (indptr, columns, sums))
        return cls(indptr, columns[: indptr[-1]], *sums[:, : indptr[-1]])

    @classmethod
    def against(cls, ballots: Ballots, overall: Floats) -> "Standings":
        chances = expit(overall[ballots.items[:, 0]] - overall[ballots.items[:, 1]])
        return cls.of(ballots, ballots.values - chances, chances * (1 - chances), len(overall))

    def cells(self, dependence: float) -> Cells:
        """How far a user rates each item above the overall ranking, in units of two logits."""
        variance = self.variance + np.float32(0.02) * self.games
        weights = 4 * variance / _redundancy(self.games, dependence)
        return Cells(self.indptr, self.columns, self.surprise / (2 * variance), float32(weights))

    def tempered(self, ballots: Ballots, dependence: float) -> Ballots:
        """The ballots, with each vote at the weight of the news that it brings."""
        games = 2 * ballots.sums(ballots.weights) / np.maximum(np.diff(self.indptr), 1)
        redundancy = float32(_redundancy(games, dependence))
        return replace(ballots, weights=ballots.weights / ballots.each(redundancy))


def measure(ballots: Ballots, chances: Floats, size: int) -> float:
    """The correlation between the errors of two votes that share a user and an item."""
    errors = ballots.values - chances
    _, _, surprise, squares, games = Standings.of(
        ballots, errors, errors**2 * ballots.weights, size
    )
    excess, most = np.sum(surprise**2 - squares), np.sum(squares * np.maximum(games - 1, 0))
    return float(np.clip(excess / (most + 1), 0, MOST_DEPENDENCE))


def _redundancy(games: Floats, dependence: float) -> Floats:
    return 1 + dependence * np.maximum(games - 1, 0)


@kernel
def _gather(
    starts: Array, items: Array, terms: tuple[Array, ...], slots: Array, found: tuple[Array, ...]
) -> None:
    (surprise, variance, weights), (indptr, columns, sums), n = terms, found, 0
    for ballot in range(len(starts) - 1):
        for j in range(starts[ballot], starts[ballot + 1]):
            for side in range(2):
                item = items[j, side]
                if slots[item] < indptr[ballot]:
                    slots[item], columns[n], n = n, item, n + 1
                sums[0, slots[item]] += weights[j] * surprise[j] * (1 - 2 * side)
                sums[1, slots[item]] += weights[j] * variance[j]
                sums[2, slots[item]] += weights[j]
        indptr[ballot + 1] = n
