"""The first three moments of the documents, in a small basis that follows the stream."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from array_api_compat import array_namespace, device, is_numpy_array

from streamspec.sketches.counts import row_sums, self_pairs, self_triples, with_values
from streamspec.sketches.reindexing import Reindexing
from streamspec.solvers.device import contiguous, device_of, take, to_host
from streamspec.solvers.unmixing import Moments
from streamspec.solvers.whitening import three_placements, transform_cube
from streamspec.storage.codec import stored
from streamspec.types import Array, Floats, Sparse

ROWS_IN_CACHE = 1024


@stored("third_moment")
@dataclass(frozen=True)
class ThirdMoment:
    """Sums over single tokens, pairs and triples, with a vector of words written as basis @ z.

    The lower moments are kept here too: centring cancels large terms, and that works only if
    all three weigh documents alike and have been through the same changes of basis. The basis
    may be on any device. The sums, whose size does not depend on the words, are on the host.
    """

    basis: Array = field(default_factory=lambda: np.zeros((0, 0)))  # (V, r)
    weight: float = 0.0
    first: Floats = field(default_factory=lambda: np.zeros(0))
    second: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    third: Floats = field(default_factory=lambda: np.zeros((0, 0, 0)))

    def moments(self) -> Moments:
        """Divide the sums by their weight."""
        return Moments(
            *(total / (self.weight or 1) for total in (self.first, self.second, self.third))
        )

    def decay(self, factor: float) -> "ThirdMoment":
        """Multiply every sum by a factor."""
        sums = (self.first * factor, self.second * factor, self.third * factor)
        return ThirdMoment(self.basis, self.weight * factor, *sums)

    def reindex(self, reindexing: Reindexing) -> "ThirdMoment":
        """Follow a change of the vocabulary."""
        return replace(self, basis=reindexing.rows(self.basis))

    def rotate(self, basis: Array, dual: Array) -> "ThirdMoment":
        """Move to a new basis, in which the coordinates of x are dual.T @ x."""
        return self.transform(basis, to_host(self.basis.T @ dual))

    def transform(self, basis: Array, change: Floats) -> "ThirdMoment":
        """Move to a new basis, in which old coordinates z become z @ change."""
        second, third = change.T @ self.second @ change, transform_cube(self.third, change)
        return ThirdMoment(basis, self.weight, self.first @ change, second, third)

    def merge(self, other: "ThirdMoment") -> "ThirdMoment":
        """Add a sketch that is in the same basis."""
        sums = (self.first + other.first, self.second + other.second, self.third + other.third)
        return ThirdMoment(self.basis, self.weight + other.weight, *sums)

    @classmethod
    def of(cls, counts: Sparse, weights: Floats, basis: Array, dual: Array) -> "ThirdMoment":
        """Sketch a matrix of counts. Documents of fewer than three tokens are left out."""
        counts = with_values(counts, contiguous(counts.data, "float64"))
        lengths, n_self_pairs = row_sums(counts), row_sums(counts, self_pairs(counts.data))
        pairs = lengths**2 - n_self_pairs
        triples = (
            lengths**3 - 3 * lengths * n_self_pairs + row_sums(counts, self_triples(counts.data))
        )
        token_weights = np.where(triples > 1e-3 * lengths, weights * lengths, 0)
        by_order = [token_weights / np.maximum(ways, 1e-30) for ways in (lengths, pairs, triples)]
        return cls.of_weighted(counts, by_order, float(token_weights.sum()), basis, dual)

    @classmethod
    def of_weighted(
        cls, counts: Sparse, by_order: Sequence[Floats], weight: float, basis: Array, dual: Array
    ) -> "ThirdMoment":
        """Sketch counts, given each document's weights for its single tokens, pairs and triples."""
        w1, w2, w3 = map(device_of(dual).put, by_order)
        twice = with_values(counts, self_pairs(counts.data))
        thrice = with_values(counts, self_triples(counts.data))
        projected = counts @ dual
        second = (projected.T * w2) @ projected - (dual.T * (twice.T @ w2)) @ dual
        repeats = twice.T @ (projected * w3[:, None]) - dual * (thrice.T @ w3)[:, None] / 3
        present = np.flatnonzero(to_host(counts.T @ w3))
        third = _sum_of_cubes(projected, projected * w3[:, None])
        third -= three_placements(_sum_of_cubes(take(dual, present), take(repeats, present)))
        return cls(basis, weight, to_host(w1 @ projected), to_host(second), third)

    @classmethod
    def of_views(cls, views: Floats, weights: Floats, basis: Floats) -> "ThirdMoment":
        """Sketch records that each give three independent estimates of their own mean.

        `views` is (3, records, r), in the coordinates of `basis`.
        """
        total, weighted = views.sum(axis=0), views * weights[:, None]
        weighted_total = total * weights[:, None]
        second = weighted_total.T @ total - sum(
            a.T @ b for a, b in zip(weighted, views, strict=True)
        )
        third = _sum_of_cubes(total, weighted_total)
        for view, weighted_view in zip(
            views, weighted, strict=True
        ):  # remove terms with a view twice
            third -= three_placements(_sum_of_cubes(view, weighted_total - weighted_view * (2 / 3)))
        return cls(
            basis, float(weights.sum()), weighted_total.sum(axis=0) / 3, second / 6, third / 6
        )


def _sum_of_cubes(a: Array, b: Array) -> Floats:
    """Sum a⊗a⊗b over rows, a slice at a time so that nothing of size rows x r² is held."""
    xp, (n_rows, rank) = array_namespace(a), a.shape
    upper = xp.zeros((rank,) * 3, dtype=xp.float64, device=device(a))
    step = ROWS_IN_CACHE if is_numpy_array(a) else max(n_rows, 1)
    for start in range(0, n_rows, step):
        part = slice(start, min(start + step, n_rows))
        columns = contiguous(a[part, :].T, "float64")
        for i in range(rank):
            upper[i, i:, :] += (columns[i:, :] * columns[i, :]) @ b[part, :]
    total: Floats = to_host(upper)
    for i in range(len(total)):
        total[i:, i] = total[i, i:]
    return total
