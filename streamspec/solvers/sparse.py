"""Sparse matrices on any device, which the array API standard lacks."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from array_api_compat import array_namespace, device, is_numpy_array
from scipy.sparse import csr_array, vstack

from streamspec.solvers.device import CPU, Device, device_of, to_host
from streamspec.types import Array, Integers, Mask, Sparse


@dataclass(frozen=True, eq=False)
class DeviceCsr:
    """A CSR matrix whose entries are on a device. It has those of SciPy's members that steps use.

    The rows' bounds stay on the host, so that sizes are known without waiting for the device.
    Products are the device's own, such as cuSPARSE's.
    """

    data: Array
    indices: Array  # int32
    indptr: Integers
    shape: tuple[int, int]
    is_transposed: bool = False  # only a product heeds this

    @classmethod
    def of(cls, matrix: Sparse, on: Device) -> Self:
        """Send a CSR matrix to a device, unless it is there."""
        indices = matrix.indices
        indices = np.asarray(indices, np.int32) if is_numpy_array(indices) else indices
        return cls(on.put(matrix.data), on.put(indices), matrix.indptr, matrix.shape)

    @classmethod
    def from_dense(cls, dense: Array) -> Self:
        """Keep the entries that are not zero."""
        xp, (n_rows, n_columns) = array_namespace(dense), dense.shape
        flat = xp.reshape(dense, (-1,))
        (places,) = xp.nonzero(flat != 0)
        indptr = _count_below(places, np.arange(n_rows + 1) * n_columns)
        indices = xp.astype(places % n_columns, xp.int32)
        return cls(xp.take(flat, places), indices, indptr, (n_rows, n_columns))

    @property
    def nnz(self) -> int:
        """The number of entries."""
        return int(self.indptr[-1])

    @cached_property
    def T(self) -> Self:
        """The transpose, for a product."""
        return replace(self, is_transposed=not self.is_transposed)

    @cached_property
    def owners(self) -> Array:
        """The row of each entry."""
        if is_numpy_array(self.data):
            return np.repeat(np.arange(self.shape[0]), np.diff(self.indptr))
        xp, ends = array_namespace(self.data), self._put(self.indptr[1:].astype(np.int64))
        return xp.searchsorted(ends, xp.arange(self.nnz, device=device(ends)), side="right")

    def number_entries(self, firsts: Integers | None = None) -> Array:
        """Give the entries of each row consecutive numbers, from its own first or from 0."""
        offsets = (0 if firsts is None else firsts) - self.indptr[:-1].astype(np.int64)
        xp = array_namespace(self.data)
        return xp.arange(self.nnz, device=device(self.data)) + self.spread_rows(offsets)

    def spread_rows(self, values: Array) -> Array:
        """Give each entry its row's value."""
        return array_namespace(self.data).take(self._put(values), self.owners, axis=0)

    def keep_entries(self, is_kept: Array) -> "DeviceCsr":
        """Drop the entries that are not marked."""
        xp = array_namespace(is_kept)
        (places,) = xp.nonzero(is_kept)
        indptr = _count_below(places, self.indptr)
        data, indices = xp.take(self.data, places), xp.take(self.indices, places)
        return DeviceCsr(data, indices, indptr, self.shape)

    def __getitem__(self, rows: Integers | Mask | slice) -> "DeviceCsr":
        firsts, lengths = self.indptr[:-1][rows], np.diff(self.indptr)[rows]
        indptr = np.append(0, np.cumsum(lengths))
        layout = replace(self, indptr=indptr, shape=(len(firsts), self.shape[1]))
        xp, places = array_namespace(self.data), layout.number_entries(firsts)
        return replace(
            layout, data=xp.take(self.data, places), indices=xp.take(self.indices, places)
        )

    def __matmul__(self, dense: Array) -> Array:
        if not (self.nnz and dense.size):  # which not every sparse library takes
            xp, shape = array_namespace(dense), (self.shape[self.is_transposed], *dense.shape[1:])
            return xp.zeros(shape, dtype=xp.result_type(self.data, dense), device=device(dense))
        return self._native @ dense

    @cached_property
    def _native(self) -> Any:
        arrays = self.data, self.indices, self._put(self.indptr.astype(np.int32))
        native = device_of(self.data).csr_matrix(arrays, shape=self.shape)
        return native.T if self.is_transposed else native

    def _put(self, array: Array) -> Array:
        return device_of(self.data).put(array)


def put_sparse(matrix: Sparse, on: Device) -> Sparse:
    """Move a CSR matrix to a device. On the CPU it is SciPy's, and elsewhere a `DeviceCsr`."""
    if on is not CPU:
        return DeviceCsr.of(matrix, on)
    if not isinstance(matrix, DeviceCsr):
        return matrix
    arrays = to_host(matrix.data), to_host(matrix.indices), matrix.indptr.astype(np.int32)
    return csr_array(arrays, shape=matrix.shape)


def stack_rows(upper: Sparse, lower: Sparse) -> Sparse:
    """Put one CSR matrix below another, on the device of the lower."""
    on = device_of(lower.data)
    upper = put_sparse(upper, on)
    if on is CPU:
        return vstack([upper, lower], format="csr")
    xp = array_namespace(lower.data)
    data, indices = xp.concat([upper.data, lower.data]), xp.concat([upper.indices, lower.indices])
    indptr = np.append(upper.indptr, upper.nnz + lower.indptr[1:])
    return DeviceCsr(data, indices, indptr, (len(indptr) - 1, lower.shape[1]))


def move_device_columns(matrix: DeviceCsr, targets: Integers, size: int) -> DeviceCsr:
    """Give each column its new number, of which there are `size`, and drop those with -1."""
    on = device_of(matrix.data)
    indices = array_namespace(matrix.data).take(on.put(targets.astype(np.int32)), matrix.indices)
    moved = DeviceCsr(matrix.data, indices, matrix.indptr, (matrix.shape[0], size))
    return moved.keep_entries(indices >= 0)


def _count_below(places: Array, bounds: Integers) -> Integers:
    """Count the ascending places below each bound."""
    if not places.size:  # CuPy's search would read outside the array
        return np.zeros_like(bounds)
    sent = device_of(places).put(bounds.astype(np.int64))
    counts: Integers = to_host(array_namespace(places).searchsorted(places, sent))
    return counts
