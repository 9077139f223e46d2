"""Products with a block's matrix of word pairs, which is never formed."""

from collections.abc import Iterator

import numpy as np

from streamspec.kernels.simd import aligned_zeros, width_of
from streamspec.kernels.sparse import project_rows
from streamspec.sketches.counts import arrays_of, column_sums, self_pairs
from streamspec.types import Floats, Sparse, float32

STRIP = 64
"""Columns at a time: they fit the registers, and one compiled loop serves every rank."""


class Pairs:
    """D (Σ weight · (c cᵀ - diag self_pairs(c))) D, for D = diag(scale)."""

    def __init__(self, counts: Sparse, weights: Floats, scale: Floats) -> None:
        selves = column_sums(weights, counts, self_pairs(counts.data))
        # In float64 so far, since weights that have faded go with scales that have grown.
        self._rows = (*arrays_of(counts), np.sqrt(weights), scale)
        self._selves = float32(selves * scale**2)[:, None]

    def times(self, vectors: Floats) -> Floats:
        image = vectors * -self._selves
        for columns, _, gained in self._strips(vectors, spreading=True):
            image[:, columns] += gained
        return image

    def within(self, span: Floats) -> Floats:
        """spanᵀ times(span), for half the work."""
        seen = np.empty((len(self._rows[0]) - 1, span.shape[1]), np.float32)
        for columns, projections, _ in self._strips(span, spreading=False):
            seen[:, columns] = projections
        own = span * np.sqrt(self._selves)
        form: Floats = seen.T @ seen - own.T @ own
        return form

    def _strips(self, vectors: Floats, spreading: bool) -> Iterator[tuple[slice, Floats, Floats]]:
        strip = aligned_zeros((len(vectors), STRIP))
        image = aligned_zeros((len(vectors) * spreading, STRIP))
        projections = np.empty((len(self._rows[0]) - 1, STRIP), np.float32)
        for start in range(0, vectors.shape[1], STRIP):
            n = min(STRIP, vectors.shape[1] - start)
            strip[:, :n] = vectors[:, start : start + n]
            if start:
                image[:] = 0
            project_rows(self._rows, strip, projections, image, width_of(strip))
            yield slice(start, start + n), projections[:, :n], image[:, :n]
