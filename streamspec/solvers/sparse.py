"""Sparse products, which the array API standard lacks."""

from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from streamspec.solvers.device import CPU, Device
from streamspec.types import Array, Sparse


class Operand(NamedTuple):
    """A matrix by rows, for an array library that has no sparse product of its own."""

    starts: Array
    columns: Array
    values: Array

    def __matmul__(self, dense: Array) -> Array:
        rows = array_namespace(dense).take(dense, self.columns, axis=0)
        return sum_runs(rows * self.values[:, None], self.starts)


def operand(matrix: Sparse, on: Device) -> Array:
    """Something that multiplies the device's float64 matrices from the left, as this does."""
    matrix = matrix.astype(np.float64)
    if on is CPU:
        return matrix.toarray() if 4 * matrix.nnz > np.prod(matrix.shape) else matrix
    matrix = matrix.tocsr()
    if on.namespace.__name__ == "cupy":
        from cupyx.scipy.sparse import csr_matrix

        return csr_matrix(matrix)
    return Operand(*map(on.put, (matrix.indptr, matrix.indices, matrix.data)))


def sum_runs(values: Array, bounds: Array) -> Array:
    """Sums of the rows between successive bounds: the standard has no scatter."""
    xp = array_namespace(values)
    running = xp.cumulative_sum(values, axis=0, dtype=xp.float64, include_initial=True)
    at_bounds = xp.take(running, bounds, axis=0)
    return xp.astype(at_bounds[1:, :] - at_bounds[:-1, :], values.dtype)
