"""The Gram matrix of all monomials of one degree, which holds every moment up to twice that.

The monomials of degree p in v are the distinct entries of the symmetric tensor v⊗…⊗v. Each is
scaled by the root of how often it occurs there, so that a vector of coefficients has the same norm
as its tensor.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement, permutations
from typing import NamedTuple

import numpy as np

from streamspec.solvers.ridge import RidgeLine, fit_line
from streamspec.solvers.tensor_regression import Regression
from streamspec.storage.codec import ByFields, stored
from streamspec.types import Floats, Integers

CHUNK_POINTS = 512


class Monomials(NamedTuple):
    """The m monomials of one degree."""

    n_variables: int
    factors: Integers  # (degree, m); the variables that each one multiplies
    scales: Floats  # (m,)

    def evaluate(self, points: Floats) -> Floats:
        """Return the (m, n) values at (n_variables, n) points."""
        values: Floats = points[self.factors[0]] * self.scales[:, None]
        for factor in self.factors[1:]:
            values *= points[factor]
        return values

    def basis(self) -> Floats:
        """Return an orthonormal symmetric tensor for each, as (n_variables, ..., m)."""
        basis = np.zeros((self.n_variables,) * len(self.factors) + self.scales.shape)
        for order in permutations(self.factors):
            basis[(*order, np.arange(len(self.scales)))] = 1 / self.scales
        return basis

    def induced_map(self, matrix: Floats) -> Floats:
        """Return the matrix that takes the monomials of v to those of `matrix @ v`."""
        degree = len(self.factors)
        tensors = self.basis()
        for axis in range(degree):
            tensors = np.moveaxis(np.tensordot(matrix, tensors, (1, axis)), 0, axis)
        new = monomials(len(matrix), degree)
        induced: Floats = tensors[tuple(new.factors)] * new.scales[:, None]
        return induced


@lru_cache(64)
def monomials(n_variables: int, degree: int) -> Monomials:
    """List the monomials in lexical order, which ends with the power of the last variable.

    >>> monomials(2, 2).evaluate(np.array([[1.0], [3.0]])).ravel().round(2)
    array([1.  , 4.24, 9.  ])
    """
    factors = list(combinations_with_replacement(range(n_variables), degree))
    multiplicities = [len(set(permutations(each))) for each in factors]
    return Monomials(n_variables, np.array(factors).T, np.sqrt(multiplicities))


@stored("gram", n_variables="size")
@dataclass(frozen=True)
class Gram(ByFields):
    """Σ w φ(v) φ(v)ᵀ, for the monomials φ of weighted points v.

    The first variable is the constant 1, which brings in all the lower degrees.
    """

    n_variables: int
    degree: int
    sums: Floats  # (m, m)
    squared_weight: float  # Σ w²

    @classmethod
    def from_points(cls, points: Floats, weights: Floats, degree: int) -> "Gram":
        """Sketch (n_variables, n) points."""
        terms = monomials(len(points), degree)
        sums = np.zeros((len(terms.scales), len(terms.scales)))
        for start in range(0, len(weights), CHUNK_POINTS):
            chunk = slice(start, start + CHUNK_POINTS)
            values = terms.evaluate(points[:, chunk] * weights[chunk] ** (0.5 / degree))
            sums += values @ values.T
        return cls(len(points), degree, sums, float(weights @ weights))

    @property
    def weight(self) -> float:
        """The total weight of the points."""
        return float(self.sums[0, 0])

    @property
    def effective_size(self) -> float:
        """The effective sample size, (Σ w)² / Σ w²."""
        return self.weight**2 / self.squared_weight if self.squared_weight else 0.0

    @property
    def means(self) -> Floats:
        """The sums over the total weight."""
        return self.sums / (self.weight or 1)

    @cached_property
    def line(self) -> RidgeLine:
        """The regression of the last variable on the others. The degree must be 1."""
        return fit_line(self.means, max(self.effective_size, 1))

    def decay(self, factor: float) -> "Gram":
        """Multiply every point's weight by a factor."""
        squared_weight = self.squared_weight * factor**2
        return replace(self, sums=self.sums * factor, squared_weight=squared_weight)

    def merge(self, other: "Gram") -> "Gram":
        """Add another sketch's points."""
        squared_weight = self.squared_weight + other.squared_weight
        return replace(self, sums=self.sums + other.sums, squared_weight=squared_weight)

    def transform(self, matrix: Floats) -> "Gram":
        """Return the exact sketch of the points `matrix @ v`."""
        induced = monomials(self.n_variables, self.degree).induced_map(matrix)
        return replace(self, n_variables=len(matrix), sums=induced @ self.sums @ induced.T)

    def lower_degree(self) -> "Gram":
        """Return the sketch of the same points, of one degree less."""
        lower = monomials(self.n_variables, self.degree - 1).scales
        m = len(lower)  # the first m monomials are those that have the constant as a factor
        ratios = lower / monomials(self.n_variables, self.degree).scales[:m]
        sums = self.sums[:m, :m] * np.outer(ratios, ratios)
        return replace(self, degree=self.degree - 1, sums=sums)

    def regression(self) -> Regression:
        """Pose the regression of the last variable's power on the monomials of the others."""
        last = self.n_variables - 1
        is_regressor = monomials(self.n_variables, self.degree).factors[-1] < last
        means = self.means[is_regressor]
        basis = monomials(self.n_variables - 1, self.degree).basis()
        return Regression(means[:, is_regressor], means[:, -1], basis)
