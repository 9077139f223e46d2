"""The first three moments of the rates at which documents use words, not normalised by length."""

from dataclasses import dataclass, field, replace

import numpy as np

from streamspec.sketches.counts import row_sums, with_values
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.third_moment import ThirdMoment
from streamspec.solvers.device import contiguous, to_host
from streamspec.storage.codec import stored
from streamspec.types import Array, Floats, Sparse

N_FOLDS = 16
MAX_RELATIVE_LENGTH = 20.0
"""A document this many times the typical length is left out: its cube could outweigh a stream."""

_NO_BASIS = np.zeros((0, 0))


@stored("rate_moments", folds="lots", log_lengths="logs")
@dataclass(frozen=True)
class RateMoments:
    """Sums over distinct tokens, which for Poisson counts estimate the moments of their rates.

    Documents fall at random into folds, whose differences show the sampling error.
    """

    basis: Array = field(default_factory=lambda: np.zeros((0, 0)))  # (V, r), for all the folds
    folds: tuple[ThirdMoment, ...] = field(default_factory=lambda: (ThirdMoment(),) * N_FOLDS)
    lengths: Floats = field(default_factory=lambda: np.zeros(3))  # Σ w, Σ w L and Σ w L²
    log_lengths: Floats = field(default_factory=lambda: np.zeros(2))  # Σ w and Σ w log L, if L > 0

    @property
    def dispersion(self) -> float:
        """The lengths' variance over their mean, which is 1 if the total rate never varies."""
        n, total, squares = self.lengths + 1e-300
        return float(squares / total - total / n)

    def decay(self, factor: float) -> "RateMoments":
        """Multiply every weight by a factor."""
        folds = tuple(fold.decay(factor) for fold in self.folds)
        return RateMoments(self.basis, folds, self.lengths * factor, self.log_lengths * factor)

    def reindex(self, reindexing: Reindexing) -> "RateMoments":
        """Follow a change in the vocabulary."""
        return replace(self, basis=reindexing.rows(self.basis))

    def rotate(self, basis: Array, dual: Array) -> "RateMoments":
        """Move to a new basis, in which the coordinates of x are `dual.T @ x`."""
        change = to_host(self.basis.T @ dual)
        folds = tuple(fold.transform(_NO_BASIS, change) for fold in self.folds)
        return replace(self, basis=basis, folds=folds)

    def merge(self, other: "RateMoments") -> "RateMoments":
        """Add a sketch that is in the same basis."""
        folds = tuple(a.merge(b) for a, b in zip(self.folds, other.folds, strict=True))
        return RateMoments(
            self.basis, folds, self.lengths + other.lengths, self.log_lengths + other.log_lengths
        )

    def update(
        self, counts: Sparse, weights: Floats, basis: Array, dual: Array, rng: np.random.Generator
    ) -> "RateMoments":
        """Move to a new basis, and add a batch. Empty documents count too."""
        counts, lengths = with_values(counts, contiguous(counts.data, "float64")), row_sums(counts)
        log_lengths = np.array([weights @ (lengths > 0), weights @ np.log(np.maximum(lengths, 1))])
        n, total = self.log_lengths + log_lengths
        weights = weights * (lengths <= MAX_RELATIVE_LENGTH * np.exp(total / (n + 1e-300)))
        fold_of = rng.permutation(len(weights) + N_FOLDS)[: len(weights)] % N_FOLDS
        folds = []
        for rows in (np.flatnonzero(fold_of == fold) for fold in range(N_FOLDS)):
            by_order, weight = [weights[rows]] * 3, float(weights[rows].sum())
            folds.append(ThirdMoment.of_weighted(counts[rows], by_order, weight, _NO_BASIS, dual))
        length_moments = weights @ lengths[:, None] ** np.arange(3)
        batch = RateMoments(basis, tuple(folds), length_moments, log_lengths)
        return self.rotate(basis, dual).merge(batch)
