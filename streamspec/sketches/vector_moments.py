"""The first three central moments of dense vectors, the third in a few leading directions.

They are merged as in Pébay, "Formulas for Robust, One-Pass Parallel Computation of Covariances and
Arbitrary-Order Statistical Moments".
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamspec.solvers.whitening import three_placements, transform_cube
from streamspec.storage.codec import stored
from streamspec.types import Floats, float32

SUBSPACE_STEPS, SPARE_DIRECTIONS = 4, 10
MAX_CUBE_DIRECTIONS = 56


@stored("vector_moments")
@dataclass(frozen=True)
class VectorMoments:
    """Weighted sums over vectors of d dimensions. All but the third moment are exact."""

    weight: float = 0.0
    squared_weight: float = 0.0
    mean: Floats = field(default_factory=lambda: np.zeros(0))  # (d,)
    scatter: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # (d, d)
    basis: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # (d, r); its top eigenvectors
    cubes: Floats = field(default_factory=lambda: np.zeros((0, 0, 0)))  # in the first of those

    @classmethod
    def of(cls, vectors: Floats, weights: Floats, rank: int, rng: np.random.Generator) -> Self:
        """Sum a batch of (n, d) vectors, and find `rank` leading directions."""
        weight = float(weights.sum())
        if not weight:
            return cls()
        mean = weights @ vectors / weight
        centred = float32(vectors - mean)
        scatter = (centred.T * float32(weights)) @ centred
        basis = _find_basis(scatter, rng.normal(size=(len(mean), rank + SPARE_DIRECTIONS)), rank)
        points = centred @ float32(basis[:, :MAX_CUBE_DIRECTIONS])
        weighted = points.T * float32(weights)
        cubes = np.array([(weighted * each) @ points for each in points.T], float)
        return cls(weight, float(weights @ weights), mean, scatter, basis, cubes)

    @property
    def effective_size(self) -> float:
        """The number of vectors of equal weight that would give as much evidence."""
        return self.weight**2 / (self.squared_weight + 1e-300)

    @property
    def variance(self) -> float:
        """The mean squared distance from the mean."""
        return float(np.trace(self.scatter, dtype=float)) / (self.weight + 1e-300)

    @property
    def spectrum(self) -> Floats:
        """The variance along each direction of the basis, descending."""
        values: Floats = ((self.scatter @ self.basis) * self.basis).sum(axis=0) / self.weight
        return values

    def decay(self, factor: float) -> Self:
        """Multiply every weight by a factor."""
        return replace(
            self,
            weight=self.weight * factor,
            squared_weight=self.squared_weight * factor**2,
            scatter=self.scatter * np.float32(factor),
            cubes=self.cubes * factor,
        )

    def merge(self, other: Self, rank: int) -> Self:
        """Add another's sums. Each third moment loses what lies outside the new basis."""
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, step = self.weight + other.weight, other.mean - self.mean
        mean = self.mean + other.weight / weight * step
        between = self.weight * other.weight / weight * np.outer(step, step)
        scatter = self.scatter + other.scatter + float32(between)
        basis = _find_basis(scatter, np.column_stack([self.basis, other.basis, step]), rank)
        axes = basis[:, :MAX_CUBE_DIRECTIONS]
        cubes = self._cubes_around(mean, axes) + other._cubes_around(mean, axes)
        squared_weight = self.squared_weight + other.squared_weight
        return type(self)(weight, squared_weight, mean, scatter, basis, cubes)

    def _cubes_around(self, centre: Floats, axes: Floats) -> Floats:
        """Return the third moment around another point, in other axes."""
        offset, squares = (self.mean - centre) @ axes, axes.T @ self.scatter @ axes
        cubes: Floats = transform_cube(self.cubes, self.basis[:, : len(self.cubes)].T @ axes)
        cubes += three_placements(squares[:, :, None] * offset)
        cubes += self.weight * np.einsum("i,j,k->ijk", offset, offset, offset)
        return cubes


def _find_basis(scatter: Floats, start: Floats, rank: int) -> Floats:
    """Find the top eigenvectors by subspace iteration, which is cheap even if d is thousands."""
    basis = np.linalg.qr(start)[0]
    for _ in range(SUBSPACE_STEPS):
        basis = np.linalg.qr(scatter @ basis)[0]
    leading: Floats = basis @ np.linalg.eigh(basis.T @ scatter @ basis)[1][:, ::-1][:, :rank]
    return leading
