"""Symmetric tensors, and the monomials that are their distinct entries.

Each monomial is scaled by the root of how often it occurs, so that a vector of coefficients has
the same norm as its tensor.
"""

from functools import lru_cache
from itertools import combinations_with_replacement, permutations
from typing import NamedTuple

import numpy as np

from streamspec.types import Floats, Integers


class Monomials(NamedTuple):
    size: int  # how many variables
    factors: Integers  # (degree, monomials): which variables each one multiplies
    roots: Floats

    def of(self, points: Floats) -> Floats:
        """For points as columns."""
        values: Floats = points[self.factors[0]] * self.roots[:, None]
        for factor in self.factors[1:]:
            values *= points[factor]
        return values

    def basis(self) -> Floats:
        """(size, ..., size, monomials): orthonormal tensors, one for each monomial."""
        basis = np.zeros((self.size,) * len(self.factors) + self.roots.shape)
        for order in permutations(self.factors):
            basis[(*order, np.arange(len(self.roots)))] = 1 / self.roots
        return basis

    def induced(self, change: Floats) -> Floats:
        """The matrix that takes the monomials of v to those of `change @ v`."""
        new, tensors = monomials(len(change), len(self.factors)), self.basis()
        for axis in range(len(self.factors)):
            tensors = np.moveaxis(np.tensordot(change, tensors, (1, axis)), 0, axis)
        induced: Floats = tensors[tuple(new.factors)] * new.roots[:, None]
        return induced


@lru_cache(64)
def monomials(size: int, degree: int) -> Monomials:
    """In lexical order, so those with the first variable come first, and the last's power last.

    >>> monomials(2, 2).of(np.array([[1.0], [3.0]])).ravel().round(2)
    array([1.  , 4.24, 9.  ])
    """
    factors = list(combinations_with_replacement(range(size), degree))
    orders = [len(set(permutations(each))) for each in factors]
    return Monomials(size, np.array(factors).T, np.sqrt(orders))
