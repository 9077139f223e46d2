"""The Gram matrix of all monomials of one degree, which holds every moment up to twice that."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamspec.solvers.monomials import monomials
from streamspec.solvers.ridge import Line, fit_line
from streamspec.solvers.tensor_regression import Regression
from streamspec.storage.codec import ByFields, stored
from streamspec.types import Floats

CHUNK = 512


@stored("gram")
@dataclass(frozen=True)
class Gram(ByFields):
    """Of points v = (1, ...), given as columns. The 1 brings in the lower degrees."""

    size: int
    degree: int
    sums: Floats
    squared_weight: float

    @classmethod
    def of(cls, points: Floats, weights: Floats, degree: int) -> "Gram":
        terms = monomials(len(points), degree)
        sums = np.zeros(terms.roots.shape * 2)
        for start in range(0, len(weights), CHUNK):
            chunk = slice(start, start + CHUNK)
            values = terms.of(points[:, chunk] * weights[chunk] ** (0.5 / degree))
            sums += values @ values.T
        return cls(len(points), degree, sums, float(weights @ weights))

    @property
    def weight(self) -> float:
        return float(self.sums[0, 0])

    @property
    def count(self) -> float:
        """How many rows of equal weight would be as good evidence."""
        return self.weight**2 / self.squared_weight if self.squared_weight else 0.0

    @property
    def means(self) -> Floats:
        return self.sums / (self.weight or 1)

    @cached_property
    def line(self) -> Line:
        """Of the last variable on the others, if the degree is 1."""
        return fit_line(self.means, max(self.count, 1))

    def decay(self, factor: float) -> "Gram":
        return replace(
            self, sums=self.sums * factor, squared_weight=self.squared_weight * factor**2
        )

    def merge(self, other: "Gram") -> "Gram":
        squared_weight = self.squared_weight + other.squared_weight
        return replace(self, sums=self.sums + other.sums, squared_weight=squared_weight)

    def transformed(self, change: Floats) -> "Gram":
        """Exactly the sketch of the points `change @ v`."""
        induced = monomials(self.size, self.degree).induced(change)
        return replace(self, size=len(change), sums=induced @ self.sums @ induced.T)

    def lowered(self) -> "Gram":
        """The sketch of the same points, of one degree less."""
        lower = monomials(self.size, self.degree - 1).roots
        scale = lower / monomials(self.size, self.degree).roots[: len(lower)]
        sums = self.sums[: len(lower), : len(lower)] * np.outer(scale, scale)
        return replace(self, degree=self.degree - 1, sums=sums)

    def regression(self) -> Regression:
        """Of the last variable's power on the monomials of the others."""
        others = monomials(self.size, self.degree).factors[-1] < self.size - 1
        means, basis = self.means[others], monomials(self.size - 1, self.degree).basis()
        return Regression(means[:, others], means[:, -1], basis)
