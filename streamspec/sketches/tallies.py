"""What all users say together. Every entry counts here, whoever it came from."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from streamspec.sketches.ballots import Ballots
from streamspec.sketches.counts import with_values
from streamspec.sketches.reindexing import Reindexing
from streamspec.storage.codec import ByFields, stored
from streamspec.types import Floats, Integers, Sparse

MOST_PAIRS = 1_500_000
THINNED_TO = 0.8


@stored("wins")
@dataclass(frozen=True)
class Wins(ByFields):
    """How often each item beat each other; a tie is half a win for both."""

    matrix: Sparse = field(default_factory=lambda: csr_array((0, 0)))

    @classmethod
    def of(cls, ballots: Ballots, size: int) -> "Wins":
        wins = np.append(ballots.values, 1 - ballots.values) * np.tile(ballots.weights, 2)
        winners, losers = np.hstack([ballots.items.T, ballots.items.T[::-1]])[:, wins > 0]
        return cls(coo_array((wins[wins > 0], (winners, losers)), (size, size), np.float64).tocsr())

    @cached_property
    def counts(self) -> Floats:
        """How many votes each item was in."""
        counts: Floats = self.matrix.sum(axis=0) + self.matrix.sum(axis=1)
        return counts

    def islands(self) -> Integers:
        """A label that the items share which votes connect; -1 for an item with no votes."""
        return np.where(self.counts > 0, connected_components(self.matrix, directed=False)[1], -1)

    def decay(self, factor: float) -> "Wins":
        matrix = self.matrix * factor
        matrix.data[matrix.data < 1e-9] = 0
        matrix.eliminate_zeros()
        return Wins(matrix)

    def reindex(self, move: Reindexing) -> "Wins":
        if move.in_place and move.size == self.matrix.shape[0]:
            return self
        return Wins(move.columns(move.columns(self.matrix).T.tocsr()).T.tocsr())

    def merge(self, other: "Wins", rng: np.random.Generator) -> "Wins":
        """Past the limit, a priority sample of the pairs, in which those of rare items stay."""
        whole = Wins(self.matrix + other.matrix)
        matrix = whole.matrix
        if matrix.nnz <= MOST_PAIRS:
            return whole
        rarity = 1 / (whole.counts + 1e-300)
        claims = matrix.data * (np.repeat(rarity, np.diff(matrix.indptr)) + rarity[matrix.indices])
        priorities = claims / (1 - rng.random(matrix.nnz))
        threshold = np.quantile(priorities, 1 - THINNED_TO * MOST_PAIRS / matrix.nnz)
        inflation = np.maximum(threshold / claims, 1) * (priorities > threshold)
        sample = with_values(matrix, matrix.data * inflation)
        sample.eliminate_zeros()
        return Wins(sample)


@stored("totals")
@dataclass(frozen=True)
class Totals:
    """For each item, the weight, the mean, and the sum of squared deviations of its ratings."""

    counts: Floats = field(default_factory=lambda: np.zeros(0))
    means: Floats = field(default_factory=lambda: np.zeros(0))
    scatter: Floats = field(default_factory=lambda: np.zeros(0))
    lowest: float | None = None
    highest: float | None = None

    @classmethod
    def of(cls, ballots: Ballots, size: int) -> "Totals":
        items, ratings = ballots.items[:, 0], ballots.values.astype(np.float64)
        counts = np.bincount(items, ballots.weights, size).astype(np.float64)
        means = np.bincount(items, ballots.weights * ratings, size) / (counts + 1e-300)
        scatter = np.bincount(items, ballots.weights * (ratings - means[items]) ** 2, size)
        scale = (float(ratings.min()), float(ratings.max())) if len(ratings) else (None, None)
        return cls(counts, means, scatter.astype(np.float64), *scale)

    def within(self, low: float, high: float) -> "Totals":
        """As near as can be to what ratings within these limits would have given."""
        if self.lowest is None or self.highest is None:
            return self
        scatter = np.minimum(self.scatter, self.counts * (high - low) ** 2 / 4)
        means = np.where(self.counts > 0, np.clip(self.means, low, high), 0)
        return Totals(self.counts, means, scatter, max(self.lowest, low), min(self.highest, high))

    def decay(self, factor: float) -> "Totals":
        faded = (self.counts * factor, self.means, self.scatter * factor)
        return Totals(*faded, self.lowest, self.highest)

    def reindex(self, move: Reindexing) -> "Totals":
        counts, means, scatter = map(move.rows, (self.counts, self.means, self.scatter))
        return Totals(counts, means, scatter, self.lowest, self.highest)

    def merge(self, other: "Totals", rng: np.random.Generator) -> "Totals":
        counts, gap = self.counts + other.counts, other.means - self.means
        share = other.counts / (counts + 1e-300)
        scatter = self.scatter + other.scatter + gap**2 * self.counts * share
        ends = (self.lowest, self.highest, other.lowest, other.highest)
        seen = [end for end in ends if end is not None]
        scale = min(seen, default=None), max(seen, default=None)
        return Totals(counts, self.means + share * gap, scatter, *scale)
