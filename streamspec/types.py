"""Names for the types that cross layers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Token: TypeAlias = "str | int | tuple[Token, ...]"

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]

Array: TypeAlias = Any
"""An array of any library that follows the array API standard, on any device."""

Sparse: TypeAlias = Any
"""A `scipy.sparse.csr_array` with one row a record, or on a GPU a `DeviceCsr`."""


def float32(values: ArrayLike) -> Floats:
    """Convert a factor of a large float32 array, so that the product stays in float32."""
    return np.asarray(values, np.float32)


def sum_by_index(indices: Integers, values: Floats, n: int) -> Floats:
    """Add up the values at each of n indices. `bincount` would give integers if there are none."""
    return np.asarray(np.bincount(indices, values, n), np.float64)
