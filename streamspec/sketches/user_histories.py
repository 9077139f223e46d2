"""The votes or ratings of many users, in flat arrays, and a bounded sample of such users.

An *entry* is one vote or one rating. A *history* is the entries of one user.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from streamspec.kernels.votes import SIDES_BIT, take_from_two
from streamspec.sketches.counts import concatenate_ranges, reduce_rows
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.reservoir import Reservoir
from streamspec.solvers.vote_mixture import Votes
from streamspec.storage.codec import stored
from streamspec.types import Array, Floats, Integers, Mask, Sparse, float32

VOTE_WIDTH, RATING_WIDTH = 2, 1
"""The width of an entry is the number of items that it names."""
N_RECORD_LABELS = 128
MAX_USER_WEIGHT = 300
"""A history counts for no more entries than this, so that no one user outweighs the others."""


@stored("ballots")
@dataclass(frozen=True)
class UserHistories:
    """Entries, grouped by user as in a CSR matrix.

    The entries of a history are in random order, so any slice of them is a fair sample.
    """

    indptr: Integers  # (n_users + 1,): where each history starts
    keys: Floats  # (n_users,): uniform on [0, 1), and the same for a user on every shard
    items: Integers  # (n_entries, width)
    values: Floats  # (n_entries,): a rating, or else the first item's share of the win
    weights: Floats  # (n_entries,)
    tags: Integers = field(default_factory=lambda: np.zeros(0, np.uint8))
    """(n_entries,): see `draw_tags`."""

    def __post_init__(self) -> None:
        if len(self.tags) < len(self.values):
            vars(self).update(tags=np.zeros(len(self.values), np.uint8))

    @classmethod
    def empty(cls, width: int) -> Self:
        """Return the histories of no users."""
        items, numbers = np.zeros((0, width), np.int32), np.zeros(0, np.float32)
        return cls(np.zeros(1, np.int64), np.zeros(0), items, numbers, numbers)

    @classmethod
    def from_entries(cls, items: Integers, values: Floats, weights: Floats, tags: Integers) -> Self:
        """Return one history that holds all these entries."""
        return cls(np.array([0, len(values)]), np.zeros(1), items, values, weights, tags)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def width(self) -> int:
        """The number of items that an entry names."""
        return int(self.items.shape[1])

    @property
    def n_entries(self) -> int:
        """The number of entries in all the histories."""
        return len(self.values)

    @property
    def lengths(self) -> Integers:
        """The number of entries in each history."""
        return np.diff(self.indptr)

    @property
    def columns(self) -> tuple[Integers, Floats, Floats, Integers]:
        """The arrays that have a row for each entry."""
        return self.items, self.values, self.weights, self.tags

    @property
    def has_sides(self) -> Mask:
        """Whether each entry is a vote whose first item was shown on the left."""
        has_sides: Mask = self.tags & SIDES_BIT > 0
        return has_sides

    @property
    def record_labels(self) -> Integers:
        """A random number below `N_RECORD_LABELS` that the entries of one record share."""
        return self.tags >> 1

    @property
    def owners(self) -> Integers:
        """The row of each entry's history."""
        owners: Integers = self.repeat_per_entry(np.arange(len(self)))
        return owners

    @property
    def votes(self) -> Votes:
        """The entries in the form that the solvers of rankings take."""
        return Votes(self.indptr, *self.columns)

    def sum_by_user(self, per_entry: Floats | Mask) -> Floats:
        """Sum a number for each entry over each history, in float64."""
        return reduce_rows(np.add, self.indptr, per_entry)

    def repeat_per_entry(self, per_user: Array) -> Array:
        """Repeat a number or a row for each user, once for each of the user's entries."""
        return np.repeat(per_user, self.lengths, axis=0)

    def view(self, start: int, stop: int) -> "UserHistories":
        """Return the histories from `start` up to `stop`, without copying their entries."""
        entries = slice(self.indptr[start], self.indptr[stop])
        indptr = self.indptr[start : stop + 1] - entries.start
        items, values, weights = self.items[entries], self.values[entries], self.weights[entries]
        tags = self.tags[entries]
        return UserHistories(indptr, self.keys[start:stop], items, values, weights, tags)

    def iter_chunks(self, n_entries: int) -> Iterator["UserHistories"]:
        """Yield views of whole histories, with about this many entries in each view."""
        cuts = np.searchsorted(self.indptr[:-1], np.arange(0, self.n_entries, n_entries))
        for start, stop in pairwise(np.union1d(cuts, [0, len(self)]).tolist()):
            yield self.view(start, stop)

    def take(self, users: Mask | Integers, more: "UserHistories | None" = None) -> "UserHistories":
        """Select histories from these and from `more`, which are numbered after them."""
        more = more or self.view(0, 0)
        indptr = np.append(self.indptr, self.indptr[-1] + more.indptr[1:])
        lengths, keys = np.diff(indptr)[users], np.append(self.keys, more.keys)[users]
        return self.gather(concatenate_ranges(indptr[:-1][users], lengths), lengths, keys, more)

    def concatenate(self, other: "UserHistories") -> "UserHistories":
        """Return these histories, followed by the other's."""
        return self.take(np.arange(len(self) + len(other)), other)

    def filter_entries(self, is_kept: Mask) -> "UserHistories":
        """Drop some entries. Every history stays, even if it becomes empty."""
        if is_kept.all():
            return self
        lengths = self.sum_by_user(is_kept).astype(np.int64)
        return self.gather(np.flatnonzero(is_kept), lengths, self.keys)

    def gather(
        self,
        entries: Integers,
        lengths: Integers,
        keys: Floats,
        more: "UserHistories | None" = None,
    ) -> "UserHistories":
        """Build histories of these lengths and keys from the entries at these positions.

        The positions run on into `more`. Nothing is copied but the chosen entries.
        """
        entries = entries.astype(np.int32, copy=False)
        columns = []
        for first, second in zip(self.columns, (more or self).columns, strict=True):
            column: Array = np.empty((len(entries), *first.shape[1:]), first.dtype)
            take_from_two(_pack_rows(first), _pack_rows(second), entries, _pack_rows(column))
            columns.append(column)
        return UserHistories(np.append(0, np.cumsum(lengths)), keys, *columns)

    def reindex(self, reindexing: Reindexing) -> "UserHistories":
        """Renumber the items, and drop each entry that names an item which is dropped."""
        if reindexing.in_place:
            return self
        items = reindexing.targets.astype(np.int32)[self.items]
        return replace(self, items=items).filter_entries((items[:, 0] >= 0) & (items[:, -1] >= 0))

    def normalize_weights(self) -> tuple["UserHistories", Floats]:
        """Scale each history so that its heaviest entry weighs 1, and also return the divisors."""
        heaviest = reduce_rows(np.maximum, self.indptr, self.weights)
        if (heaviest == 1).all():
            return self, heaviest
        weights = self.weights / self.repeat_per_entry(float32(heaviest))
        return replace(self, weights=weights), heaviest

    def cap_factors(self) -> Floats:
        """Return the factor that brings each history's weight down to at most MAX_USER_WEIGHT."""
        return MAX_USER_WEIGHT / np.maximum(self.sum_by_user(self.weights), MAX_USER_WEIGHT)

    def contrasts(self, n_items: int) -> Sparse:
        """Return each entry's contrast times its weight, (n_entries, n_items).

        A vote's contrast is 1 at the winner and -1 at the loser. That of a rating is the rating
        less its user's mean, at the item.
        """
        if self.width == VOTE_WIDTH:
            margins = (2 * self.values - 1) * self.weights
            data = np.column_stack([margins, -margins]).ravel()
        else:
            totals = self.sum_by_user(self.values * self.weights)
            means = totals / (self.sum_by_user(self.weights) + 1e-300)
            data = float32(self.values - self.repeat_per_entry(means)) * self.weights
        starts = np.arange(self.n_entries + 1, dtype=np.int32) * self.width
        columns = self.items.flatten()  # a copy, since SciPy may sort it in place
        return csr_array((data, columns, starts), (self.n_entries, n_items))


def draw_tags(has_sides: Integers, rng: np.random.Generator) -> Integers:
    """Give each record a byte: its `SIDES_BIT`, and above that a random label."""
    return has_sides | rng.integers(N_RECORD_LABELS, size=len(has_sides), dtype=np.uint8) << 1


def _pack_rows(column: Array) -> Array:
    """View each row's bytes as one integer, so that a pair of items is copied in one step."""
    return column.view(f"i{column.itemsize * math.prod(column.shape[1:])}").reshape(-1)


@stored("ballot_sample")
@dataclass(frozen=True)
class HistorySample(Reservoir):
    """A priority sample of users. A user's weight is that of their heaviest entry."""

    rows: UserHistories = field(default_factory=lambda: UserHistories.empty(VOTE_WIDTH))

    @classmethod
    def from_histories(cls, histories: UserHistories) -> Self:
        """Give each history its priority, ready for a merge, which does the sampling.

        The user's key serves as the uniform draw, so that successive samples hold much the same
        users. A history of one entry has priority zero.
        """
        rows, weights = histories.normalize_weights()
        return cls(rows, weights, weights * (rows.lengths > 1) / (1 - rows.keys))

    def reindex(self, move: Reindexing) -> Self:
        """Renumber the items."""
        return replace(self, rows=self.rows.reindex(move))

    def _select_rows(self, more: UserHistories, kept: Mask) -> UserHistories:
        return self.rows.take(kept, more)
