"""Statistics of the items over all users together: wins, ratings and distinct users.

Every entry counts here at its whole weight, whoever it came from.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from streamspec.sketches.counts import with_values
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.user_histories import UserHistories
from streamspec.storage.codec import ByFields, stored
from streamspec.types import Array, Floats, Integers, Sparse

MAX_WIN_PAIRS = 1_500_000
THINNED_SHARE = 0.8
"""A table of wins that overflows is thinned to this share of the limit."""


@stored("wins")
@dataclass(frozen=True)
class WinCounts(ByFields):
    """How often each item has beaten each other item. A tie is half a win for both."""

    matrix: Sparse = field(default_factory=lambda: csr_array((0, 0)))  # winners by losers

    @classmethod
    def from_histories(cls, histories: UserHistories, n_items: int) -> "WinCounts":
        """Count the wins in these votes."""
        wins = np.append(histories.values, 1 - histories.values) * np.tile(histories.weights, 2)
        both_ways = np.hstack([histories.items.T, histories.items.T[::-1]])
        winners, losers = both_ways[:, wins > 0]
        matrix = coo_array((wins[wins > 0], (winners, losers)), (n_items, n_items), np.float64)
        return cls(matrix.tocsr())

    @cached_property
    def counts(self) -> Floats:
        """The weight of the votes that name each item."""
        counts: Floats = self.matrix.sum(axis=0) + self.matrix.sum(axis=1)
        return counts

    @property
    def is_all_ties(self) -> bool:
        """Whether the two items of every pair have beaten each other equally often."""
        return not (self.matrix != self.matrix.T).nnz

    def label_islands(self) -> Integers:
        """Label the connected components of the graph of votes. An item with no votes gets -1."""
        labels = connected_components(self.matrix, directed=False)[1]
        return np.where(self.counts > 0, labels, -1)

    def decay(self, factor: float) -> "WinCounts":
        """Multiply the counts by a factor, and drop those that become negligible."""
        matrix = self.matrix * factor
        matrix.data[matrix.data < 1e-9] = 0
        matrix.eliminate_zeros()
        return WinCounts(matrix)

    def reindex(self, reindexing: Reindexing) -> "WinCounts":
        """Renumber the items."""
        if reindexing.in_place and reindexing.size == self.matrix.shape[0]:
            return self
        by_loser = reindexing.columns(self.matrix).T.tocsr()
        return WinCounts(reindexing.columns(by_loser).T.tocsr())

    def merge(self, other: "WinCounts", rng: np.random.Generator) -> "WinCounts":
        """Add the counts. Past the limit, keep a priority sample of the pairs.

        A pair's importance is its share of each of its items' votes, so rare items keep theirs.
        """
        total = WinCounts(self.matrix + other.matrix)
        matrix = total.matrix
        if matrix.nnz <= MAX_WIN_PAIRS:
            return total
        rarity = 1 / (total.counts + 1e-300)
        pair_rarity = np.repeat(rarity, np.diff(matrix.indptr)) + rarity[matrix.indices]
        importance = matrix.data * pair_rarity
        priorities = importance / (1 - rng.random(matrix.nnz))
        threshold = np.quantile(priorities, 1 - THINNED_SHARE * MAX_WIN_PAIRS / matrix.nnz)
        # Dividing by the probability of being kept leaves each count unbiased.
        inflation = np.maximum(threshold / importance, 1) * (priorities > threshold)
        sample = with_values(matrix, matrix.data * inflation)
        sample.eliminate_zeros()
        return WinCounts(sample)


@stored("totals")
@dataclass(frozen=True)
class RatingTotals:
    """The weight, mean and scatter of each item's ratings, and the range of all ratings."""

    counts: Floats = field(default_factory=lambda: np.zeros(0))  # (n_items,)
    means: Floats = field(default_factory=lambda: np.zeros(0))  # (n_items,)
    scatter: Floats = field(default_factory=lambda: np.zeros(0))  # Σ weight · (rating - mean)²
    lowest: float | None = None
    highest: float | None = None

    @classmethod
    def from_histories(cls, histories: UserHistories, n_items: int) -> "RatingTotals":
        """Summarise these ratings."""
        items, weights = histories.items[:, 0], histories.weights
        ratings = histories.values.astype(np.float64)
        counts = np.bincount(items, weights, n_items).astype(np.float64)
        means = np.bincount(items, weights * ratings, n_items) / (counts + 1e-300)
        scatter = np.bincount(items, weights * (ratings - means[items]) ** 2, n_items)
        totals = cls(counts, means, scatter.astype(np.float64))
        if not len(ratings):
            return totals
        return replace(totals, lowest=float(ratings.min()), highest=float(ratings.max()))

    def clip(self, low: float, high: float) -> "RatingTotals":
        """Approximate the totals that ratings within these limits would have given."""
        if self.lowest is None or self.highest is None:
            return self
        scatter = np.minimum(self.scatter, self.counts * (high - low) ** 2 / 4)
        means = np.where(self.counts > 0, np.clip(self.means, low, high), 0)
        lowest, highest = max(self.lowest, low), min(self.highest, high)
        return RatingTotals(self.counts, means, scatter, lowest, highest)

    def decay(self, factor: float) -> "RatingTotals":
        """Multiply the ratings' weights by a factor."""
        return replace(self, counts=self.counts * factor, scatter=self.scatter * factor)

    def reindex(self, reindexing: Reindexing) -> "RatingTotals":
        """Renumber the items."""
        counts, means, scatter = map(reindexing.rows, (self.counts, self.means, self.scatter))
        return RatingTotals(counts, means, scatter, self.lowest, self.highest)

    def merge(self, other: "RatingTotals", rng: np.random.Generator) -> "RatingTotals":
        """Pool the two exactly. The generator is taken only to match `WinCounts.merge`."""
        counts, gap = self.counts + other.counts, other.means - self.means
        share = other.counts / (counts + 1e-300)
        scatter = self.scatter + other.scatter + gap**2 * self.counts * share
        ends = (self.lowest, self.highest, other.lowest, other.highest)
        seen = [end for end in ends if end is not None]
        lowest, highest = min(seen, default=None), max(seen, default=None)
        return RatingTotals(counts, self.means + share * gap, scatter, lowest, highest)


TotalsT = TypeVar("TotalsT", WinCounts, RatingTotals)


@stored("item_users")
@dataclass(frozen=True)
class ItemUsers:
    """The hashes of up to `limit` distinct users of each item. Nothing here decays.

    A collision of two hashes, like the eviction of an item, can only lower a count.
    """

    hashes: Array  # (n_items, limit), uint32; a row fills from the left, and 0 is an empty slot

    @classmethod
    def empty(cls, n_items: int, limit: int) -> "ItemUsers":
        """Return the table before any user."""
        return cls(np.zeros((n_items, limit), np.uint32))

    @property
    def limit(self) -> int:
        """The largest number that can be counted."""
        return int(self.hashes.shape[1])

    @property
    def counts(self) -> Integers:
        """The number of each item's users, up to the limit."""
        counts: Integers = np.count_nonzero(self.hashes, axis=1)
        return counts

    @property
    def total(self) -> int:
        """The number of users of all items together, up to the limit."""
        if self.hashes[:, -1].any():
            return self.limit
        return min(int(np.count_nonzero(np.unique(self.hashes))), self.limit)

    def update(self, histories: UserHistories) -> "ItemUsers":
        """Count each history's user for the items that it names."""
        hashes = (histories.keys * 2.0**32).astype(np.uint32) | 1  # odd, and so never 0
        return self._add(
            histories.items.ravel(), hashes.repeat(histories.lengths * histories.width)
        )

    def merge(self, other: "ItemUsers") -> "ItemUsers":
        """Take the union of each item's users."""
        items, slots = np.nonzero(other.hashes)
        return self._add(items, other.hashes[items, slots])

    def reindex(self, reindexing: Reindexing) -> "ItemUsers":
        """Renumber the items."""
        return ItemUsers(reindexing.rows(self.hashes))

    def _add(self, items: Integers, hashes: Array) -> "ItemUsers":
        """Add pairs of an item and a user's hash."""
        has_free_slot = (self.hashes[:, -1] == 0)[items]
        if not has_free_slot.any():
            return self
        items, hashes = items[has_free_slot].astype(np.int64), hashes[has_free_slot]

        # Pack each old and new pair into one integer, so that one sort finds the distinct ones.
        touched = np.flatnonzero(np.bincount(items))
        old_pairs = (touched[:, None] << 32 | self.hashes[touched])[self.hashes[touched] > 0]
        pairs = np.sort(np.append(old_pairs, items << 32 | hashes))
        items, hashes = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], 2**32)

        slots = np.arange(len(items)) - np.searchsorted(items, items)
        fits, table = slots < self.limit, self.hashes.copy()
        table[items[fits], slots[fits]] = hashes[fits]
        return ItemUsers(table)
