"""The first three moments of the rates at which documents use words, lengths and all."""

from dataclasses import dataclass, field, replace

import numpy as np

from streamspec.sketches.counts import row_sums
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.third_moment import ThirdMoment
from streamspec.storage.codec import stored
from streamspec.types import Floats, Sparse

LOTS = 16
OUTSIZED = 20.0
"""A document this many times the typical length is left out: its cube could outweigh a stream."""

_NO_BASIS = np.zeros((0, 0))


@stored("rate_moments")
@dataclass(frozen=True)
class RateMoments:
    """If counts are Poisson, sums over distinct tokens estimate the moments of their rates.

    Documents fall at random into lots, whose differences show the sampling error.
    """

    basis: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # (V, r), for all the lots
    lots: tuple[ThirdMoment, ...] = field(default_factory=lambda: (ThirdMoment(),) * LOTS)
    lengths: Floats = field(default_factory=lambda: np.zeros(3))  # Σ w, Σ w L and Σ w L²
    logs: Floats = field(default_factory=lambda: np.zeros(2))  # Σ w and Σ w log L, where L > 0

    @property
    def dispersion(self) -> float:
        """The lengths' variance over their mean, which is 1 if the total rate never varies."""
        n, total, squares = self.lengths + 1e-300
        return float(squares / total - total / n)

    def decay(self, factor: float) -> "RateMoments":
        lots = tuple(lot.decay(factor) for lot in self.lots)
        return RateMoments(self.basis, lots, self.lengths * factor, self.logs * factor)

    def reindex(self, move: Reindexing) -> "RateMoments":
        return replace(self, basis=move.rows(self.basis))

    def rotate(self, basis: Floats, dual: Floats) -> "RateMoments":
        change = self.basis.T @ dual
        lots = tuple(lot.mapped(_NO_BASIS, change) for lot in self.lots)
        return replace(self, basis=basis, lots=lots)

    def merge(self, other: "RateMoments") -> "RateMoments":
        """Add a sketch that is in the same basis."""
        lots = tuple(a.merge(b) for a, b in zip(self.lots, other.lots, strict=True))
        return RateMoments(self.basis, lots, self.lengths + other.lengths, self.logs + other.logs)

    def update(
        self, counts: Sparse, weights: Floats, basis: Floats, dual: Floats, rng: np.random.Generator
    ) -> "RateMoments":
        """Move to a new basis, and add a block. Empty documents count too."""
        counts, lengths = counts.astype(np.float64), row_sums(counts)
        logs = np.array([weights @ (lengths > 0), weights @ np.log(np.maximum(lengths, 1))])
        n, total = self.logs + logs
        weights = weights * (lengths <= OUTSIZED * np.exp(total / (n + 1e-300)))
        lot_of = rng.permutation(len(weights) + LOTS)[: len(weights)] % LOTS
        lots = []
        for rows in (np.flatnonzero(lot_of == lot) for lot in range(LOTS)):
            alike, weight = [weights[rows]] * 3, float(weights[rows].sum())
            lots.append(ThirdMoment.of_weighted(counts[rows], alike, weight, _NO_BASIS, dual))
        block = RateMoments(basis, tuple(lots), weights @ lengths[:, None] ** np.arange(3), logs)
        return self.rotate(basis, dual).merge(block)
