"""A symmetric matrix that is kept at low rank while sums are added to it.

The basis may be on any device. Only the small eigenproblems of an update come to the host.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol, Self, TypeAlias

import numpy as np
from array_api_compat import array_namespace
from typing_extensions import override

from streamspec.solvers.device import (
    Device,
    contiguous,
    device_of,
    leading_columns,
    put_like,
    to_host,
)
from streamspec.types import Array, Floats

PROBES = 16
"""Random directions in each update. Without them a component of new rows could never enter."""

Operator: TypeAlias = Callable[[Array], Array]


class Term(Protocol):
    """A symmetric matrix that is to be added. It may be on any device."""

    def times(self, vectors: Array) -> Array:
        """Multiply some columns by the matrix."""

    def within(self, span: Array) -> Array:
        """Project the matrix onto some columns, which is `span.T @ times(span)`."""


@dataclass(frozen=True)
class OperatorTerm(Term):
    """A term of which only the product is known."""

    operator: Operator

    @override
    def times(self, vectors: Array) -> Array:
        return self.operator(vectors)

    @override
    def within(self, span: Array) -> Array:
        return span.T @ self.operator(span)


def sketch_rank(k: int) -> int:
    """Return the number of directions that a second moment keeps for k components."""
    return max(2 * k, third_moment_rank(k))


def third_moment_rank(k: int) -> int:
    """Return the number of directions that a third moment keeps for k components."""
    return k + 10


@dataclass(frozen=True)
class LowRank:
    """F diag(values) Fᵀ, where F is `basis` with each row times its `spread`.

    The spread is each row's standard deviation. The rank is cut after dividing by it, so that
    noisy rows do not dominate, and each update leaves `basis` orthonormal.
    """

    basis: Array = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # (V, r)
    spread: Floats = field(default_factory=lambda: np.zeros(0))  # (V,)
    values: Floats = field(default_factory=lambda: np.zeros(0))  # (r,), descending

    @property
    def device(self) -> Device:
        """The device that holds the basis, and so runs every update."""
        return device_of(self.basis)

    def to(self, on: Device) -> Self:
        """Move the basis to a device."""
        return replace(self, basis=on.put(self.basis))

    def frame(self, rank: int, dtype: type = np.float64) -> tuple[Array, Array]:
        """Return a basis of the top directions, and the dual basis that gives coordinates in it."""
        spread = (self.spread / (self.spread.max(initial=0) + 1e-300)).astype(dtype)[:, None]
        basis, put = leading_columns(self.basis, rank), self.device.put
        return basis * put(spread), basis / put(np.where(spread, spread, 1))

    def _add_term(
        self, added: Term, spread: Floats, probes: Array, rank: int, steps: int
    ) -> tuple[Array, Floats]:
        """Add a term by 1 + `steps` subspace iterations, and return the new basis and values.

        `added` and `probes` are already divided by the new spread.
        """
        old, values = self._basis_for(spread), put_like(self.values[:, None], self.basis)

        def operator(vectors: Array) -> Array:
            image = old @ (values * (old.T @ vectors))
            image += added.times(vectors)
            return image

        def within(span: Array) -> Array:
            overlap = old.T @ span
            return overlap.T @ (values * overlap) + added.within(span)

        span = operator(array_namespace(old).concat([old, probes], axis=1))
        for _ in range(steps):
            span = operator(span @ _orthonormaliser(span))
        return _top_eigenpairs(within, span, rank)

    def _iterate(self, matrix: Term, spread: Floats, rank: int, steps: int) -> "LowRank":
        """Find the top eigenpairs of a similar matrix, which is already divided by its spread.

        This is subspace iteration with momentum (Xu et al., "Accelerated Stochastic Power
        Iteration"), which damps all that is smaller than the least eigenvalue in the subspace.
        """
        span = leading_columns(self._basis_for(spread), rank)
        span = span @ _orthonormaliser(span)
        image = matrix.times(span)
        momentum = float(np.linalg.eigvalsh(to_host(span.T @ image)).min(initial=1)) ** 2 / 4
        for _ in range(steps - 1):
            change = _orthonormaliser(image)
            span, previous = image @ change, span @ change
            image = matrix.times(span) - momentum * previous
        basis, values = _top_eigenpairs(matrix.within, image, rank)
        return LowRank(basis, spread, values)

    def _add_low_rank(self, other: "LowRank", spread: Floats, rank: int) -> tuple[Floats, Floats]:
        """Add another low-rank matrix on the CPU, and return the new basis and values."""
        values = np.append(self.values, other.values)
        both = np.hstack([self._basis_for(spread), other._basis_for(spread)], dtype=np.float64)

        def within(span: Floats) -> Floats:
            overlap = span.T @ both
            form: Floats = overlap * values @ overlap.T
            return form

        return _top_eigenpairs(within, both, rank)

    def _basis_for(self, spread: Floats) -> Array:
        return self.basis * put_like(np.minimum(self.spread / spread, 1e6)[:, None], self.basis)


def _orthonormaliser(span: Array) -> Array:
    """Return a matrix that makes the columns orthonormal, and drops those that add nothing."""
    gram = to_host(span.T @ span)
    precision, gram = np.finfo(gram.dtype).eps, gram.astype(np.float64)
    inverse_norms = 1 / np.sqrt(np.diag(gram) + 1e-30)
    values, rotation = np.linalg.eigh(gram * inverse_norms * inverse_norms[:, None])
    kept = values > 300 * precision
    return put_like(inverse_norms[:, None] * rotation[:, kept] / np.sqrt(values[kept]), span)


def _top_eigenpairs(within: Operator, span: Array, rank: int) -> tuple[Array, Floats]:
    """Find the largest positive eigenpairs of a matrix within a span, by Rayleigh-Ritz."""
    # This comes first, or the product's rounding errors would be magnified into eigenvalues.
    span = span @ _orthonormaliser(span)
    values, rotation = np.linalg.eigh(to_host(within(span)).astype(np.float64))
    top = np.flatnonzero(values > 1e-6)[::-1][:rank]
    return contiguous(span @ put_like(rotation[:, top], span), "float32"), values[top]
