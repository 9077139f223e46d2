"""Totals of each user's entries on each item or pair, from which the overall scores are fitted.

A history is a sample, but these totals count every entry. They tell users apart, so that a user's
weight can be lowered at any time. A user who leaves is added to a pool, at their last weight.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from streamspec.kernels.votes import join_cells, sum_own_weights
from streamspec.sketches.counts import concatenate_ranges
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.user_histories import MAX_USER_WEIGHT, VOTE_WIDTH, UserHistories
from streamspec.solvers.bradley_terry import PairTotals
from streamspec.solvers.influence import CrowdSums, limit_exposure, measure_crowding
from streamspec.storage.codec import ByFields, stored
from streamspec.types import Floats, Integers, Mask, sum_by_index

MAX_USER_CELLS, MAX_POOL_CELLS = 1_000_000, 1_000_000
THINNED_SHARE = 0.8
"""A table that overflows is cut to this share of its limit."""
MIN_COUNT = 1e-9
POOL_KEY = -1.0
"""It sorts before every user's key, so the pool is user 0."""

# A cell's code has, from the highest bits: its user's row, its items, and whether it has sides.
_ITEM_BITS = 20
_USER_SHIFT, _FIRST_SHIFT = 2 * _ITEM_BITS + 1, _ITEM_BITS + 1
_ITEM_MASK, _PAIR_MASK = (1 << _ITEM_BITS) - 1, (1 << _USER_SHIFT) - 1


def _no_numbers() -> Floats:
    return np.zeros(0)


@stored("user_totals")
@dataclass(frozen=True, eq=False)
class UserTotals(ByFields):
    """The count, mean and scatter of the values in each cell, by ascending code."""

    width: int
    keys: Floats = field(default_factory=lambda: np.full(1, POOL_KEY))  # (n_users,), ascending
    sizes: Floats = field(default_factory=lambda: np.ones(1))  # the people that each user is
    codes: Integers = field(default_factory=lambda: np.zeros(0, np.int64))  # (n_cells,)
    cell_counts: Floats = field(default_factory=_no_numbers)
    means: Floats = field(default_factory=_no_numbers)
    scatter: Floats = field(default_factory=_no_numbers)  # Σ weight · (value - mean)²
    counts: Floats = field(default_factory=_no_numbers)  # (n_items,): of entries, at whole weight
    pool_sums: Floats = field(default_factory=lambda: np.zeros((0, 3)))  # (n_items, 3)
    lowest: float | None = None
    highest: float | None = None
    usual_range: float = 0.0  # of the ratings without their outliers, once that is known

    @classmethod
    def from_histories(
        cls, histories: UserHistories, sizes: Floats, shares: Floats, n_items: int
    ) -> Self:
        """Add up histories, of which several may have one key.

        For each history, `sizes` has its number of people, and `shares` the part of an independent
        entry that each of its entries is worth.
        """
        keys, first, rows = np.unique(np.append(POOL_KEY, histories.keys), True, True)
        codes = histories.repeat_per_entry(rows[1:].astype(np.int64)) << _USER_SHIFT
        codes |= _encode_items(histories.items) | histories.has_sides
        values, weights = histories.values.astype(np.float64), histories.weights
        counts = sum_by_index(histories.items.ravel(), weights.repeat(histories.width), n_items)
        totals = cls(
            histories.width,
            keys,
            np.append(1.0, sizes)[first],
            counts=counts,
            pool_sums=np.zeros((n_items, 3)),
            lowest=float(values.min()) if len(values) else None,
            highest=float(values.max()) if len(values) else None,
        )
        cell_counts = weights * histories.repeat_per_entry(shares)
        return totals._with_cells(codes, cell_counts, values, np.zeros(len(values)))

    @cached_property
    def users(self) -> Integers:
        """The row of each cell's user."""
        return self.codes >> _USER_SHIFT

    @cached_property
    def indptr(self) -> Integers:
        """Where each user's cells start, (n_users + 1,)."""
        return np.searchsorted(self.codes, np.arange(len(self.keys) + 1) << _USER_SHIFT)

    @cached_property
    def items(self) -> Integers:
        """The items of each cell, (n_cells, width)."""
        return _decode_items(self.codes, self.width)

    @property
    def has_sides(self) -> Mask:
        """Whether the first item of each cell was shown on the left."""
        return (self.codes & 1).astype(bool)

    @cached_property
    def ties(self) -> Floats:
        """The weight of each cell's ties, which are what keeps its scatter below a coin's."""
        shortfall = self.cell_counts * self.means * (1 - self.means) - self.scatter
        return np.where(shortfall < 1e-9 * self.cell_counts, 0, 4 * shortfall)

    @property
    def pool(self) -> CrowdSums:
        """What is remembered of the pooled users as individuals."""
        return CrowdSums(*self.pool_sums.T)

    def sum_by_user(self, per_cell: Floats) -> Floats:
        """Sum a number for each cell over each user."""
        return sum_by_index(self.users, per_cell, len(self.keys))

    def cap_weights(self, weights: Floats) -> Floats:
        """Lower the users' weights so that none counts for more than `MAX_USER_WEIGHT` entries."""
        limits = MAX_USER_WEIGHT * self.sizes
        caps = limits / np.maximum(self.sum_by_user(self.cell_counts), limits)
        return np.append(1, np.minimum(weights, caps)[1:])

    def discount_floods(self) -> tuple[Self, float]:
        """Lower the counts that `limit_exposure` limits. Also return the board's crowding."""
        n_items, sizes = len(self.counts), self.sizes[self.users]
        exposures = self.cell_counts / self.width**2  # a vote has a quarter of a rating's
        own = sum_own_weights(self.indptr, self.items, exposures / sizes, n_items)
        items, is_apart = self.items.ravel(), self.users > 0
        as_users = ((exposures * is_apart)[:, None] / (own + 1)).ravel()
        crowding = measure_crowding(sum_by_index(items, as_users, n_items) + self.pool.n_users)
        total = sum_by_index(items, exposures.repeat(self.width), n_items)
        by_side = limit_exposure(own, total[self.items], crowding)
        shares = np.where(is_apart, np.minimum(by_side[:, 0], by_side[:, -1]), 1)
        if (shares == 1).all():
            return self, crowding
        counts, scatter = self.cell_counts * shares, self.scatter * shares
        return replace(self, cell_counts=counts, scatter=scatter), crowding

    def sum_by_pair(self, weights: Floats) -> PairTotals:
        """Add up the votes of all users, at these weights."""
        codes, numbers = self._pairs
        weighted = self.cell_counts * weights[self.users]
        first, second = _decode_items(codes, VOTE_WIDTH).T.astype(np.intp, order="C")
        counts = sum_by_index(numbers, weighted, len(codes))
        wins = sum_by_index(numbers, weighted * self.means, len(codes))
        ties = sum_by_index(numbers, weights[self.users] * self.ties, len(codes))
        has_sides = (codes & 1).astype(bool)
        return PairTotals(len(self.counts), first, second, has_sides, counts, wins, ties)

    def list_cells(self, keys: Floats) -> tuple[Integers, Integers]:
        """Return the position in `keys` and the first item, for each cell of those users."""
        starts, stops = self.indptr[
            [self.keys.searchsorted(keys), self.keys.searchsorted(keys, "right")]
        ]
        cells = concatenate_ranges(starts, stops - starts)
        return np.repeat(np.arange(len(keys)), stops - starts), self.items[cells, 0]

    def decay(self, factor: float) -> Self:
        """Multiply every entry's weight by a factor."""
        return replace(
            self,
            cell_counts=self.cell_counts * factor,
            scatter=self.scatter * factor,
            counts=self.counts * factor,
            pool_sums=self.pool_sums * [factor, factor**2, factor**2],
        )

    def clip(self, low: float, high: float) -> Self:
        """Approximate the totals that values within these limits would have given."""
        if (
            self.lowest is None
            or self.highest is None
            or low <= self.lowest <= self.highest <= high
        ):
            return self
        return replace(
            self,
            means=np.clip(self.means, low, high),
            scatter=np.minimum(self.scatter, self.cell_counts * (high - low) ** 2 / 4),
            lowest=max(self.lowest, low),
            highest=min(self.highest, high),
        )

    def reindex(self, reindexing: Reindexing) -> Self:
        """Renumber the items, and drop each cell that names an item which is dropped."""
        counts, pool_sums = reindexing.rows(self.counts), reindexing.rows(self.pool_sums)
        new = replace(self, counts=counts, pool_sums=pool_sums)
        if reindexing.in_place:
            return new
        items = reindexing.targets[self.items]
        codes = self.users << _USER_SHIFT | _encode_items(items.clip(0)) | self.codes & 1
        is_kept = (items[:, 0] >= 0) & (items[:, -1] >= 0)
        if self.width == VOTE_WIDTH:  # two spellings of one item may have been joined
            is_kept &= items[:, 0] != items[:, 1]
        return new._with_cells(codes, self.cell_counts * is_kept, self.means, self.scatter)

    def merge(self, other: Self) -> Self:
        """Add other totals, over the same items. The result is exact."""
        keys = np.union1d(self.keys, other.keys)
        sizes, codes = np.ones(len(keys)), []
        for part in (self, other):
            rows = np.searchsorted(keys, part.keys)
            sizes[rows] = part.sizes
            codes.append(rows[part.users] << _USER_SHIFT | part.codes & _PAIR_MASK)
        ends = (self.lowest, self.highest, other.lowest, other.highest)
        seen = [end for end in ends if end is not None]
        new = replace(
            self,
            keys=keys,
            sizes=sizes,
            counts=self.counts + other.counts,
            pool_sums=self.pool_sums + other.pool_sums,
            lowest=min(seen, default=None),
            highest=max(seen, default=None),
            usual_range=max(self.usual_range, other.usual_range),
        )
        return new._with_cells(
            np.concatenate(codes),
            np.append(self.cell_counts, other.cell_counts),
            np.append(self.means, other.means),
            np.append(self.scatter, other.scatter),
        )

    def choose_leaving(self, active_keys: Floats) -> Mask:
        """Mark the users who are not active, and then the lightest until the others' cells fit."""
        is_leaving = ~np.isin(self.keys, np.append(POOL_KEY, active_keys))
        lengths = np.diff(self.indptr) * ~is_leaving
        if lengths[1:].sum() > MAX_USER_CELLS:
            heaviest = 1 + np.argsort(-self.sum_by_user(self.cell_counts)[1:], kind="stable")
            is_leaving[heaviest] |= np.cumsum(lengths[heaviest]) > THINNED_SHARE * MAX_USER_CELLS
        return is_leaving

    def move_to_pool(
        self,
        is_leaving: Mask,
        counts: Floats,
        means: Floats,
        sums: CrowdSums,
        rng: np.random.Generator,
    ) -> Self:
        """Pool these users, whose cells enter at these counts and means, (n_cells,)."""
        rows = np.where(is_leaving, 0, np.cumsum(~is_leaving) - 1)
        is_moved = is_leaving[self.users]
        counts = np.where(is_moved, counts, self.cell_counts)
        new = replace(
            self,
            keys=self.keys[~is_leaving],
            sizes=self.sizes[~is_leaving],
            pool_sums=self.pool_sums + np.column_stack(sums),
        )._with_cells(
            rows[self.users] << _USER_SHIFT | self.codes & _PAIR_MASK,
            counts,
            np.where(is_moved, means, self.means),
            self.scatter * (counts / self.cell_counts),
        )
        return new._thin_pool(rng) if new.indptr[1] > MAX_POOL_CELLS else new

    @cached_property
    def _pairs(self) -> tuple[Integers, Integers]:
        """The codes of the distinct pairs, and the position of each cell's among them."""
        return np.unique(self.codes & _PAIR_MASK, return_inverse=True)

    def _with_cells(self, codes: Integers, counts: Floats, means: Floats, scatter: Floats) -> Self:
        """Take cells in any order, join those with one code, and drop the negligible ones."""
        order = np.argsort(codes, kind="stable")  # which is quick for runs that are sorted already
        new_codes, numbers = np.empty_like(codes), np.empty((3, len(codes)))
        n = join_cells((codes, counts, means, scatter), order, MIN_COUNT, (new_codes, *numbers))
        codes, (counts, means, scatter) = new_codes[:n], numbers[:, :n]
        return replace(self, codes=codes, cell_counts=counts, means=means, scatter=scatter)

    def _thin_pool(self, rng: np.random.Generator) -> Self:
        """Keep a priority sample of the pool's cells.

        A cell's importance is its share of each of its items' entries, so rare items keep theirs.
        """
        n = int(self.indptr[1])
        importance = self.cell_counts[:n] * (1 / self.counts[self.items[:n]]).sum(axis=1)
        priorities = importance / (1 - rng.random(n))
        threshold = np.quantile(priorities, 1 - THINNED_SHARE * MAX_POOL_CELLS / n)
        # Dividing by the probability of being kept leaves each count unbiased.
        factors = np.ones(len(self.codes))
        factors[:n] = np.maximum(threshold / importance, 1) * (priorities > threshold)
        counts, scatter = self.cell_counts * factors, self.scatter * factors
        return self._with_cells(self.codes, counts, self.means, scatter)


def _encode_items(items: Integers) -> Integers:
    codes = items[:, 0].astype(np.int64) << _FIRST_SHIFT
    return codes | items[:, 1].astype(np.int64) << 1 if items.shape[1] == VOTE_WIDTH else codes


def _decode_items(codes: Integers, width: int) -> Integers:
    items = np.empty((len(codes), width), np.int32)
    for side, shift in enumerate((_FIRST_SHIFT, 1)[:width]):
        items[:, side] = codes >> shift & _ITEM_MASK
    return items
