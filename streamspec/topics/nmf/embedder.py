"""Embed new rows, exactly."""

import numpy as np
from scipy.optimize import nnls

from streamspec.types import Floats, Integers


class Embedder:
    def __init__(
        self,
        topic_word: Floats,
        absent_is_gap: bool,
        penalties: tuple[Floats, Floats],
        belief: tuple[Floats, Floats, Floats],
    ) -> None:
        self.absent_is_gap, (self.l1, l2), (mean, covariance, self.noise) = (
            absent_is_gap,
            penalties,
            belief,
        )
        self.components = np.ascontiguousarray(topic_word.T, np.float64)
        self.whole = _factors(self.components.T @ self.components + np.diag(l2))
        self.scaled = self.components / self.noise[:, None]
        self.precision = np.linalg.inv(covariance)
        self.pull, self.evidence = self.precision @ mean, self.scaled.T @ self.components

    def __call__(self, columns: Integers, values: Floats) -> Floats:
        """A row with gaps gets its likeliest embedding, and any other the one of least loss."""
        order = np.argsort(columns)[np.count_nonzero(columns < 0) :]
        columns, values = columns[order], values[order]
        gaps, known = columns[np.isnan(values)], np.nan_to_num(values)
        if self.absent_is_gap and len(columns) < len(self.components):
            evidence = self.scaled[columns].T @ self.components[columns]
        elif len(gaps):
            evidence = self.evidence - self.scaled[gaps].T @ self.components[gaps]
        else:
            return _least(self.whole, known @ self.components[columns] - self.l1)
        return _least(_factors(evidence + self.precision), known @ self.scaled[columns] + self.pull)

    def gaps(self, columns: Integers, values: Floats) -> Integers:
        if self.absent_is_gap:
            return np.setdiff1d(np.arange(len(self.components)), columns)
        return columns[np.isnan(values) & (columns >= 0)]


def _factors(curvature: Floats) -> tuple[Floats, Floats]:
    """R with RᵀR = the curvature, and R⁻ᵀ. A small ridge parts components that are alike."""
    scales = np.sqrt(np.abs(np.diag(curvature))) + 1e-100
    values, vectors = np.linalg.eigh(curvature / np.outer(scales, scales))
    roots = np.sqrt(np.maximum(values, 1e-12))[:, None]
    return roots * vectors.T * scales, vectors.T / roots / scales


def _least(factors: tuple[Floats, Floats], pull: Floats) -> Floats:
    """The u ≥ 0 that minimises ½ uᵀRᵀRu - pull·u."""
    root, inverse = factors
    found: Floats = nnls(root, inverse @ pull, maxiter=50 * len(pull))[0]
    return found
