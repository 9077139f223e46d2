"""A symmetric matrix that is kept at low rank while sums are added to it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import numpy as np

from streamspec.types import Floats, float32

PROBES = 16
"""Fresh directions tried at each fold: without them a component of new rows could never enter."""

Operator: TypeAlias = Callable[[Floats], Floats]


class Term(Protocol):
    """A symmetric matrix that is to be added."""

    def times(self, vectors: Floats) -> Floats: ...

    def within(self, span: Floats) -> Floats:
        """spanᵀ times(span)."""


@dataclass(frozen=True)
class Applied:
    """A term of which only the product is known."""

    operator: Operator

    def times(self, vectors: Floats) -> Floats:
        return self.operator(vectors)

    def within(self, span: Floats) -> Floats:
        return span.T @ self.operator(span)


def sketch_rank(k: int) -> int:
    """The directions that a second moment keeps for k components."""
    return max(2 * k, frame_rank(k))


def frame_rank(k: int) -> int:
    """Those of them in which a third moment is kept."""
    return k + 10


@dataclass(frozen=True)
class LowRank:
    """F diag(values) Fᵀ, where F is `basis` with each row times its `spread`.

    Dividing by the spread evens out the rows' variances, and that is where the rank is cut, so
    each fold leaves `basis` orthonormal.
    """

    basis: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # (V, r)
    spread: Floats = field(default_factory=lambda: np.zeros(0))  # (V,)
    values: Floats = field(default_factory=lambda: np.zeros(0))  # (r,), descending

    def frame(self, rank: int) -> tuple[Floats, Floats]:
        """A basis of the top directions, and the dual basis that gives coordinates in it."""
        spread = (self.spread / (self.spread.max(initial=0) + 1e-300))[:, None]
        return self.basis[:, :rank] * spread, self.basis[:, :rank] / np.where(spread, spread, 1)

    def _plus(
        self, added: Term, spread: Floats, probes: Floats, rank: int, steps: int
    ) -> tuple[Floats, Floats]:
        """The basis and values of a sum, after `steps` more subspace iterations than one.

        `added` and `probes` are already divided by the new spread.
        """
        old, values = self._basis_for(spread), float32(self.values)[:, None]

        def operator(vectors: Floats) -> Floats:
            image: Floats = old @ (values * (old.T @ vectors))
            image += added.times(vectors)
            return image

        def within(span: Floats) -> Floats:
            overlap = old.T @ span
            form: Floats = overlap.T @ (values * overlap) + added.within(span)
            return form

        span = operator(np.hstack([old, probes]))
        for _ in range(steps):
            span = operator(span @ _orthonormaliser(span))
        return _top_pairs(within, span, rank)

    def _joined(self, other: "LowRank", spread: Floats, rank: int) -> tuple[Floats, Floats]:
        values = np.append(self.values, other.values)
        both = np.hstack([self._basis_for(spread), other._basis_for(spread)], dtype=np.float64)
        return _top_pairs(lambda span: (seen := span.T @ both) * values @ seen.T, both, rank)

    def _basis_for(self, spread: Floats) -> Floats:
        return self.basis * float32(np.minimum(self.spread / spread, 1e6))[:, None]


def _orthonormaliser(span: Floats) -> Floats:
    """A matrix that makes the columns orthonormal, and drops those that add nothing."""
    gram = (span.T @ span).astype(np.float64)
    inverse_norms = 1 / np.sqrt(np.diag(gram) + 1e-30)
    values, rotation = np.linalg.eigh(gram * inverse_norms * inverse_norms[:, None])
    kept = values > 300 * np.finfo(span.dtype).eps
    change: Floats = inverse_norms[:, None] * rotation[:, kept] / np.sqrt(values[kept])
    return change.astype(span.dtype)


def _top_pairs(within: Operator, span: Floats, rank: int) -> tuple[Floats, Floats]:
    """Rayleigh-Ritz: the largest positive eigenpairs of a matrix, as seen within a span."""
    # First, or the product's rounding errors would be magnified into eigenvalues of their own.
    span = span @ _orthonormaliser(span)
    values, rotation = np.linalg.eigh(within(span).astype(np.float64))
    top = np.flatnonzero(values > 1e-6)[::-1][:rank]
    return float32(span @ rotation[:, top].astype(span.dtype)), values[top]
