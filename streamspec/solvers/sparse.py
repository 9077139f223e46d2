"""Sparse products for array libraries that have none, since the array API standard lacks them."""

from typing import NamedTuple, Self

import numpy as np
from array_api_compat import array_namespace, device

from streamspec.solvers.device import CPU, Device
from streamspec.types import Array, Sparse

MIN_CHUNK_SIZE, MAX_CHUNK_SIZE = 4, 64


class PortableCsr(NamedTuple):
    """A CSR matrix that multiplies dense matrices by standard array operations alone."""

    starts: Array
    columns: Array
    values: Array

    def __matmul__(self, dense: Array) -> Array:
        rows = array_namespace(dense).take(dense, self.columns, axis=0)
        return segment_sums(rows * self.values[:, None], self.starts)


def put_sparse(matrix: Sparse, on: Device, dtype: type = np.float64) -> Array:
    """Move a sparse matrix to a device, in the form that is fastest for `matrix @ x`."""
    matrix = matrix.astype(dtype)
    if on is CPU:
        return matrix.toarray() if 4 * matrix.nnz > np.prod(matrix.shape) else matrix
    matrix = matrix.tocsr()
    if on.csr_matrix:
        return on.csr_matrix(matrix)
    return PortableCsr(*map(on.put, (matrix.indptr, matrix.indices, matrix.data)))


class RowChunks(NamedTuple):
    """Ragged rows cut into chunks of one size, so that sums along them are batched products."""

    entries: Array  # (chunks, size): positions, with one past the last entry as padding
    rows: Array  # (chunks,): the row that each chunk is part of
    bounds: Array  # (rows + 1,): where each row's chunks start

    @classmethod
    def from_starts(cls, starts: Array) -> Self:
        """Cut the rows of a CSR matrix. This waits for the device, which no other method does."""
        xp, on, n_entries = array_namespace(starts), device(starts), int(starts[-1])
        starts = xp.astype(starts, xp.int64)
        size = min(max(n_entries // (2 * starts.shape[0]), MIN_CHUNK_SIZE), MAX_CHUNK_SIZE)
        n_chunks = (starts[1:] - starts[:-1] + (size - 1)) // size
        bounds = xp.cumulative_sum(n_chunks, include_initial=True)
        numbers = xp.arange(int(bounds[-1]), device=on)
        rows = xp.searchsorted(bounds, numbers, side="right") - 1
        firsts = xp.take(starts, rows) + (numbers - xp.take(bounds, rows)) * size
        entries = firsts[:, None] + xp.arange(size, device=on)
        is_padding = entries >= xp.take(starts, rows + 1)[:, None]
        return cls(xp.where(is_padding, n_entries, entries), rows, bounds)

    def arrange(self, values: Array) -> Array:
        """Arrange a value for each entry as (chunks, size), with zeros for the padding."""
        xp = array_namespace(values)
        zero = xp.zeros(1, dtype=values.dtype, device=device(values))
        return gather(xp.concat([values, zero]), self.entries)

    def sum_rows(self, factors: Array, vectors: Array, scale: Array | None = None) -> Array:
        """Sum factor · vector over each row's entries, and multiply by that row of `scale`.

        `factors` is (chunks, size) and `vectors` is (chunks, size, k).
        """
        partial = (factors[:, None, :] @ vectors)[:, 0, :]
        if scale is not None:  # before the sum, whose running total then stays small
            partial = partial * gather(scale, self.rows)
        return segment_sums(partial, self.bounds)


def segment_sums(values: Array, bounds: Array) -> Array:
    """Sum the rows between successive bounds, without the scatter that the standard lacks."""
    xp = array_namespace(values)
    running = xp.cumulative_sum(values, axis=0, dtype=xp.float64, include_initial=True)
    at_bounds = xp.take(running, bounds, axis=0)
    return xp.astype(at_bounds[1:, :] - at_bounds[:-1, :], values.dtype)


def gather(values: Array, indices: Array) -> Array:
    """Return `values[indices]`, which the standard has only for flat indices."""
    xp = array_namespace(values)
    flat = xp.take(values, xp.reshape(indices, (-1,)), axis=0)
    return xp.reshape(flat, (*indices.shape, *values.shape[1:]))
