"""How the pairs of a document's tokens change as they get further apart, which shows its runs."""

from dataclasses import dataclass, field

import numpy as np

from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.symbols import Places, as_matrices, n_symbols
from streamspec.solvers.runs import Runs
from streamspec.storage.codec import stored
from streamspec.types import Floats

DISTANT = 5
KINDS = ((1, (0,)), (1, (1,)), (2, (0, 1)), (DISTANT, (0, 1)))
"""Each kind of pair's lag, and the parities of its first position."""
STANDARD_ERRORS = 5.0
ALIGNED = 0.2
"""Runs are pairs from the first token on if odd neighbours show under this of even ones' tie."""
RARE_NEIGHBOURS = 0.02
SHORTEST, LONGEST = 0.05, 0.99
"""Limits on the chance that a run goes on. At 1, a change of topic would have no likelihood."""


@stored("lags")
@dataclass(frozen=True)
class Lags:
    """Documents fall into two lots, since a product of their sums is free of squared noise."""

    counts: Floats = field(
        default_factory=lambda: np.zeros((0, 2, len(KINDS)))
    )  # symbol, lot, kind

    def decay(self, factor: float) -> "Lags":
        return Lags(self.counts * factor)

    def reindex(self, move: Reindexing) -> "Lags":
        return Lags(move.rows(self.counts))

    def merge(self, other: "Lags") -> "Lags":
        return Lags(self.counts + other.counts)

    @classmethod
    def of(cls, places: Places, weights: Floats, rng: np.random.Generator) -> "Lags":
        """A document weighs the same in every kind, so that its mix of topics cancels."""
        size, lots = n_symbols(places.documents.shape[1]), rng.integers(2, size=len(weights))
        parities, most = places.positions % 2, np.maximum(places.lengths - 1, 3)
        found = [places.pairs(np.isin(parities, at), np.minimum(lag, most)) for lag, at in KINDS]
        numbers = [np.bincount(places.owners[at], minlength=len(weights)) for at, _ in found]
        weights = weights * np.all(numbers, axis=0) * numbers[2]
        counts = []
        for (firsts, symbols), n in zip(found, numbers, strict=True):
            owners = places.owners[firsts]
            counts.append(
                np.bincount(2 * symbols + lots[owners], weights[owners] / n[owners], 2 * size)
            )
        return cls(np.stack(counts, axis=1).reshape(size, 2, len(KINDS)).astype(np.float64))

    def rank(self, spread: Floats) -> int:
        """Of the neighbours' matrix, above its noise: there are at least this many topics."""
        neighbours = self.counts[..., :2].sum(axis=(1, 2))
        n = neighbours.sum() + 1e-100
        matrix = as_matrices(neighbours[:, None] / n, len(spread))[0] / np.outer(spread, spread)
        return int(np.sum(np.linalg.eigvalsh(matrix) > 3 * np.sqrt(len(spread) / n)))

    def runs(self, may_be_aligned: bool) -> Runs | None:
        """None while neighbours are no more alike than distant tokens."""
        shares = self.counts / (self.counts.sum(axis=0) + 1e-300)
        scale = np.sqrt(shares.mean(axis=(1, 2)) + 0.1 / max(len(shares), 1))
        even, odd, two, far = (shares / scale[:, None, None]).T
        one = (even + odd) / 2
        tie = one - far

        def along_tie(difference: Floats) -> float:
            return float(np.sum(difference * tie[::-1])) / 2

        if along_tie(tie) <= STANDARD_ERRORS * np.sqrt(np.sum((tie[0] - tie[1]) ** 4) / 12):
            return None
        if may_be_aligned and abs(along_tie(odd - far)) < ALIGNED * along_tie(even - far):
            return Runs()
        laters, first_drop = np.linspace(0, LONGEST, 199), max(along_tie(one - two), 1e-100)
        drops = np.sum(laters[:, None] ** np.arange(DISTANT - 1), axis=1)
        later = float(np.interp(along_tie(tie) / first_drop, drops, laters))
        return Runs(float(np.clip(self._least_second(), max(later, SHORTEST), 1)), later, False)

    def _least_second(self) -> float:
        """Words that share no topic meet only across a break, which is 1 + second times likelier
        two apart than side by side. Each lot picks such pairs for the other to measure."""
        one, two = self.counts[..., :2].mean(axis=2), self.counts[..., 2]
        order = np.argsort((one + 2 * np.sqrt(one) + 2) / (two + 1e-9), axis=0)[:, ::-1]
        one, two = (np.take_along_axis(part, order, axis=0) for part in (one, two))
        picked = np.cumsum(two, axis=0) - two < RARE_NEIGHBOURS * two.sum(axis=0)
        near, far = one[picked].sum() + 1, two[picked].sum() + 1
        return float(far / near * (1 - 2 * np.sqrt(1 / near + 1 / far)) - 1)
