"""For each ordered pair of items, how those who voted that way vote otherwise."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse import csr_array

from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.taste_moment import Batch
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, float32

MOST_PAIRS = 250_000
"""All the ordered pairs of 500 items."""


@stored("pair_rows")
@dataclass(frozen=True)
class PairRows:
    """The co-occurrence of pairs, with its columns projected on a basis that follows the stream.

    Each vote adds the mean contrast of its user's other votes to the row of its own pair.
    """

    basis: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # (items, r)
    pairs: Integers = field(default_factory=lambda: np.zeros((0, 2), np.int32))  # winner, loser
    counts: Floats = field(default_factory=lambda: np.zeros(0))
    sums: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # (pairs, r)

    @classmethod
    def of(cls, batch: Batch, basis: Floats, dual: Floats) -> "PairRows":
        ballots = batch.ballots
        ways = np.append(ballots.values, 1 - ballots.values)  # a tie goes half to each order
        cast = np.flatnonzero(ways)
        votes = cast % len(ballots.values)
        owners = ballots.each(np.arange(len(ballots)))[votes]
        weights = ways[cast] * ballots.weights[votes] * batch.pair_weights[owners]
        pairs, rows = _distinct(np.vstack([ballots.items, ballots.items[:, ::-1]])[cast])
        by_ballot = csr_array((weights, (rows, owners)), (len(pairs), len(ballots)))
        by_vote = csr_array((weights, (rows, votes)), (len(pairs), len(ballots.values)))
        sums = by_ballot @ (batch.sums @ dual) - (by_vote @ batch.contrasts) @ dual
        return cls(
            basis, pairs, by_ballot @ batch.lengths - by_vote @ ballots.weights, float32(sums)
        )

    def decay(self, factor: float) -> "PairRows":
        return replace(self, counts=self.counts * factor, sums=self.sums * np.float32(factor))

    def reindex(self, move: Reindexing) -> "PairRows":
        pairs = move.targets.astype(np.int32)[self.pairs]
        kept = (pairs >= 0).all(axis=1)
        return PairRows(move.rows(self.basis), pairs[kept], self.counts[kept], self.sums[kept])

    def rotate(self, basis: Floats, dual: Floats) -> "PairRows":
        return replace(self, basis=basis, sums=self.sums @ float32(self.basis.T @ dual))

    def merge(self, other: "PairRows") -> "PairRows":
        """Add a sketch that is in the same basis. Past the limit, the rarest pairs go."""
        pairs, rows = _distinct(np.vstack([self.pairs, other.pairs]))
        ones, columns = np.ones(len(rows), np.float32), np.arange(len(rows))
        adding = csr_array((ones, (rows, columns)), (len(pairs), len(rows)))
        counts = adding @ np.append(self.counts, other.counts)
        kept = np.sort(np.argsort(-counts, kind="stable")[: min(MOST_PAIRS, np.sum(counts > 1e-9))])
        sums = adding[kept] @ np.vstack([self.sums, other.sums])
        return PairRows(self.basis, pairs[kept], counts[kept], sums)


def _distinct(pairs: Integers) -> tuple[Integers, Integers]:
    """The different pairs, and the place of each given one among them."""
    codes = np.ascontiguousarray(pairs, np.int32).view(np.int64).ravel()
    codes, places = np.unique(codes, return_inverse=True)
    return codes.view(np.int32).reshape(-1, 2), places
