"""Word co-occurrence at low rank."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from streamspec.compiled import kernel
from streamspec.sketches.counts import row_sums, self_pairs
from streamspec.sketches.renumbering import Renumbering
from streamspec.storage.codec import stored
from streamspec.types import Array, Floats, Sparse

PROBES = 8
"""Fresh directions tried at each fold: without them a topic of new words could never enter."""
NOISE_MARGIN = 1.5
REG=1.0
STEPS=2


@stored("second_moment")
@dataclass(frozen=True)
class SecondMoment:
    """Q = Σ w (c cᵀ - diag c) ≈ F diag(values) Fᵀ, with w such that Q's rows sum to the counts.

    The rank is cut where D Q D has least weight, for D = diag(scale). DF is orthonormal after each
    fold or merge, but F is what is stored, because D moves with the counts.
    """

    factors: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # F: (V, r)
    values: Floats = field(default_factory=lambda: np.zeros(0))  # (r,), descending
    totals: Floats = field(default_factory=lambda: np.zeros(0))  # (V,) each word's count
    variance: float = 0.0  # Σ (w L)², which sets the size of the sampling noise

    @property
    def scale(self) -> Floats:
        return _scale(self.totals)

    def rows(self, rank: int) -> Floats:
        """Each word's distribution of neighbours, in the top `rank` coordinates."""
        return self.factors[:, :rank] * self.values[:rank] / (self.totals[:, None] + 1e-200)

    def frame(self, rank: int) -> tuple[Floats, Floats]:
        """A basis of the top directions, and the dual basis that gives coordinates in it."""
        basis = np.ascontiguousarray(self.factors[:, :rank])
        return basis, basis * self.scale[:, None] ** 2

    def supported_rank(self) -> int:
        """How many eigenvalues stand clear of those that sampling noise alone would give."""
        words = self.totals @ self.scale**2
        noise = 2 * np.sqrt(words * self.variance) / (self.totals.sum() + 1e-200)
        return int(np.count_nonzero(self.values > NOISE_MARGIN * noise + 1e-6))

    def decayed(self, factor: float) -> "SecondMoment":
        # D grows as the counts shrink, so putting the decay in F keeps DF orthonormal.
        faded = self.factors * np.sqrt(factor)
        return SecondMoment(faded, self.values, self.totals * factor, self.variance * factor**2)

    def renumbered(self, move: Renumbering) -> "SecondMoment":
        factors, totals = move.rows(self.factors), move.rows(self.totals)
        return SecondMoment(factors, self.values, totals, self.variance)

    def absorbed(
        self, counts: Sparse, weights: Floats, rank: int, rng: np.random.Generator
    ) -> "SecondMoment":
        """Fold in documents; one of weight 1 and length L adds L to the total count."""
        lengths, selves = row_sums(counts), row_sums(counts, self_pairs(counts.data))
        pairs = lengths**2 - selves
        weights = np.where(pairs > 1e-3 * lengths, weights, 0)
        pair_weights = weights * lengths / np.maximum(pairs, 1e-30)
        totals = self.totals + weights @ counts
        scale = _scale(totals)
        old = self.factors * scale[:, None]
        block = (counts.indptr.astype(np.int32), counts.indices.astype(np.int32), counts.data)

        def operator(basis: Floats) -> Floats:
            image: Floats = old @ (self.values[:, None] * (old.T @ basis))
            add_pairs(block, pair_weights, scale, basis, image)
            return image

        # Random mixes of the new documents lie closer to new topics than random words would.
        signs = rng.standard_normal((len(weights), rank + PROBES - old.shape[1]))
        basis = np.hstack([old, scale[:, None] * (counts.T @ (signs * pair_weights[:, None] ** 0.5))])
        for _ in range(STEPS):
            basis = operator(_orthonormal(basis))
        variance = self.variance + float(np.sum((pair_weights * selves) ** 2))
        return SecondMoment(*_top_pairs(operator, basis, scale, rank), totals, variance)

    def merged(self, other: "SecondMoment", rank: int) -> "SecondMoment":
        totals, values = self.totals + other.totals, np.concatenate([self.values, other.values])
        scale = _scale(totals)
        both = np.hstack([self.factors, other.factors]) * scale[:, None]
        top = _top_pairs(lambda basis: (both * values) @ (both.T @ basis), both, scale, rank)
        return SecondMoment(*top, totals, self.variance + other.variance)


@kernel
def add_pairs(
    block: tuple[Array, Array, Array], weights: Array, scale: Array, basis: Array, image: Array
) -> None:
    """image += D (Σ weight · (c cᵀ - diag self_pairs(c))) D basis, over the block's rows c."""
    starts, words, counts = block
    r = basis.shape[1]
    projection = np.empty(r)
    for d in range(len(weights)):
        projection[:] = 0
        for j in range(starts[d], starts[d + 1]):
            word = np.uint64(words[j])
            amount = counts[j] * scale[word]
            for i in range(r):
                projection[i] += amount * basis[word, i]
        for j in range(starts[d], starts[d + 1]):
            word = np.uint64(words[j])
            amount = weights[d] * counts[j] * scale[word]
            own = min(counts[j], 1.0) * scale[word]
            for i in range(r):
                image[word, i] += amount * (projection[i] - own * basis[word, i])


def _scale(totals: Floats) -> Floats:
    """Evens out the words' variances, except that rare words, being noisy, stay small."""
    typical = totals.sum() / max(np.count_nonzero(totals), 1)
    return 1 / np.sqrt(totals + REG*typical + 1e-200)


def _orthonormal(vectors: Floats) -> Floats:
    """An orthonormal basis of the columns' span, which may have fewer columns."""
    gram = vectors.T @ vectors
    inverse_norms = 1 / np.sqrt(np.diag(gram) + 1e-200)
    values, rotation = np.linalg.eigh(gram * inverse_norms * inverse_norms[:, None])
    kept = values > 1e-10
    basis: Floats = vectors @ (inverse_norms[:, None] * rotation[:, kept] / np.sqrt(values[kept]))
    return basis


def _top_pairs(
    operator: Callable[[Floats], Floats], span: Floats, scale: Floats, rank: int
) -> tuple[Floats, Floats]:
    """Rayleigh-Ritz: the unscaled factors and values of the best fit within a span."""
    basis = _orthonormal(span)
    values, rotation = np.linalg.eigh(basis.T @ operator(basis))
    top = np.flatnonzero(values > 1e-12)[::-1][:rank]
    return basis @ rotation[:, top] / scale[:, None], values[top]
