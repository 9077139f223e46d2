"""Ballots: the votes or ratings of one user each, in flat arrays."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise, starmap
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from streamspec.kernels.votes import take_from_two
from streamspec.sketches.counts import reduce_rows, stretches
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.reservoir import Reservoir
from streamspec.solvers.memberships import Votes
from streamspec.storage.codec import stored
from streamspec.types import Array, Floats, Integers, Mask, Sparse, float32

VOTES, RATINGS = 2, 1
"""How many items an entry names."""
LONGEST_IN_FULL = 300
"""A ballot counts for no more entries than this, so that no one user outweighs the others."""


@stored("ballots")
@dataclass(frozen=True)
class Ballots:
    """A vote's value is 1 if its first item won, 0 if it lost, and 0.5 for a tie.

    Each ballot's entries are in random order, so any stretch of them is a fair sample.
    """

    indptr: Integers  # (ballots + 1,)
    keys: Floats  # (ballots,): a draw from [0, 1) that is the same for a user on every shard
    items: Integers  # (entries, VOTES or RATINGS)
    values: Floats  # (entries,)
    weights: Floats  # (entries,)

    @classmethod
    def empty(cls, width: int) -> "Ballots":
        none = np.zeros(0, np.float32)
        return cls(np.zeros(1, np.int64), np.zeros(0), np.zeros((0, width), np.int32), none, none)

    def __len__(self) -> int:
        return len(self.keys)

    def chosen(self, which: Mask | Integers, more: "Ballots | None" = None) -> "Ballots":
        """Some of these ballots, and of the `more` that are numbered after them."""
        more = more or self.run(0, 0)
        indptr = np.append(self.indptr, self.indptr[-1] + more.indptr[1:])
        lengths, keys = np.diff(indptr)[which], np.append(self.keys, more.keys)[which]
        return self.gathered(stretches(indptr[:-1][which], lengths), lengths, keys, more)

    @property
    def lengths(self) -> Integers:
        return np.diff(self.indptr)

    @property
    def columns(self) -> tuple[Array, ...]:
        return self.items, self.values, self.weights

    @property
    def votes(self) -> Votes:
        return Votes(self.indptr, *self.columns)

    def sums(self, per_entry: Floats | Mask) -> Floats:
        return reduce_rows(np.add, self.indptr, per_entry)

    def each(self, per_ballot: Array) -> Array:
        """A ballot's number for each of its entries."""
        return np.repeat(per_ballot, self.lengths)

    def gathered(
        self, entries: Integers, lengths: Integers, keys: Floats, more: "Ballots | None" = None
    ) -> "Ballots":
        """The entries at these positions, which run on into `more`. Nothing else is copied."""
        mine, theirs = self.columns, (more or self).columns
        parts = tuple(np.empty((len(entries), *part.shape[1:]), part.dtype) for part in mine)
        entries = entries.astype(np.int32, copy=False)
        for sides in zip(mine, theirs, parts, strict=True):
            first, second, found = map(_as_words, sides)
            take_from_two(first, second, entries, found)
        return Ballots(np.append(0, np.cumsum(lengths)), keys, *parts)

    def where(self, kept: Mask) -> "Ballots":
        """The same ballots with just some of their entries."""
        if kept.all():
            return self
        return self.gathered(np.flatnonzero(kept), self.sums(kept).astype(np.int64), self.keys)

    def joined(self, other: "Ballots") -> "Ballots":
        return self.chosen(np.arange(len(self) + len(other)), other)

    def reindex(self, move: Reindexing) -> "Ballots":
        """An entry goes with either of its items."""
        if move.in_place:
            return self
        items = move.targets.astype(np.int32)[self.items]
        return replace(self, items=items).where((items[:, 0] >= 0) & (items[:, -1] >= 0))

    def rescaled(self) -> tuple["Ballots", Floats]:
        """Ballots whose freshest entry weighs 1, and what each of those did weigh."""
        freshest = reduce_rows(np.maximum, self.indptr, self.weights)
        if (freshest == 1).all():
            return self, freshest
        return replace(self, weights=self.weights / self.each(float32(freshest))), freshest

    def influence(self) -> Floats:
        """The factor that brings each ballot down to the weight that it may have."""
        return LONGEST_IN_FULL / np.maximum(self.sums(self.weights), LONGEST_IN_FULL)

    def contrasts(self, size: int) -> Sparse:
        """(entries, items): winner minus loser, or a rating less its user's mean; times weight."""
        n, width = self.items.shape
        if width == VOTES:
            lead = (2 * self.values - 1) * self.weights
            data = np.column_stack([lead, -lead]).ravel()
        else:
            means = self.sums(self.values * self.weights) / (self.sums(self.weights) + 1e-300)
            data = float32(self.values - self.each(means)) * self.weights
        starts = np.arange(n + 1, dtype=np.int32) * width
        return csr_array((data, self.items.flatten(), starts), (n, size))  # SciPy may sort in place

    def chunks(self, entries: int) -> Iterator["Ballots"]:
        """Runs of whole ballots of about that many entries, to bound the working memory."""
        cuts = np.unique(np.searchsorted(self.indptr[:-1], np.arange(0, len(self.values), entries)))
        return starmap(self.run, pairwise(np.union1d(cuts, [0, len(self)]).tolist()))

    def run(self, first: int, last: int) -> "Ballots":
        """The ballots from `first` up to `last`, without a copy."""
        start, end = self.indptr[first], self.indptr[last]
        parts = (part[start:end] for part in self.columns)
        return Ballots(self.indptr[first : last + 1] - start, self.keys[first:last], *parts)


@stored("ballot_sample")
@dataclass(frozen=True)
class BallotSample(Reservoir):
    rows: Ballots = field(default_factory=lambda: Ballots.empty(VOTES))

    @classmethod
    def drawn(cls, ballots: Ballots) -> Self:
        """To be merged. The draw is the key, so that samples stay alike; one entry has no claim."""
        rows, weights = ballots.rescaled()
        return cls(rows, weights, weights * (rows.lengths > 1) / (1 - rows.keys))

    def reindex(self, move: Reindexing) -> Self:
        return replace(self, rows=self.rows.reindex(move))

    def _chosen(self, more: Ballots, kept: Mask) -> Ballots:
        return self.rows.chosen(kept, more)


def _as_words(column: Array) -> Array:
    """Each entry's bytes as one integer, so that a pair of items moves in one step."""
    return column.view(f"i{column.itemsize * math.prod(column.shape[1:])}").reshape(-1)
