"""The arithmetic of counts that the moment sketches share.

A moment counts pairs or triples of *different* tokens, so a word that occurs c times pairs with
itself c(c - 1) times. A count below 1 is read as the chance of one occurrence, which has no pairs.
"""

from dataclasses import replace

import numpy as np
from array_api_compat import array_namespace, is_numpy_array
from scipy.sparse import csr_array

from streamspec.kernels.sparse import Csr, sum_columns, sum_rows
from streamspec.solvers.device import contiguous, device_of, to_host
from streamspec.solvers.sparse import DeviceCsr
from streamspec.types import Array, Floats, Integers, Mask, Sparse, float32

MAX_ENTRIES = 2**31 - 1


def with_values(matrix: Sparse, values: Array) -> Sparse:
    """Return a matrix of the same sparsity pattern, with other values."""
    if isinstance(matrix, DeviceCsr):
        return replace(matrix, data=values)
    return csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def row_sums(matrix: Sparse, values: Array | None = None) -> Floats:
    """Sum each row in float64. If `values` are given, they stand in for the matrix's entries."""
    values = matrix.data if values is None else values
    if not is_numpy_array(values):
        return _multiply_on_device(with_values(matrix, values), np.ones(matrix.shape[1]))
    if values.dtype != np.float32:  # each other type would be compiled anew
        return reduce_rows(np.add, matrix.indptr, values)
    sums = np.empty(matrix.shape[0])
    sum_rows(csr_arrays(matrix, values), sums)
    return sums


def column_sums(weights: Floats | Mask, matrix: Sparse, values: Array | None = None) -> Floats:
    """Compute `weights @ matrix` in float64, without SciPy's copy of the entries in that type."""
    weights, sums = np.ascontiguousarray(weights, np.float64), np.zeros(matrix.shape[1])
    if not is_numpy_array(matrix.data):
        matrix = matrix if values is None else with_values(matrix, values)
        return _multiply_on_device(matrix.T, weights)
    sum_columns(csr_arrays(matrix, values), weights, sums)
    return sums


def csr_arrays(matrix: Sparse, values: Floats | None = None) -> Csr:
    """Return a matrix's three arrays, in the one set of types that kernels are compiled for."""
    if matrix.indptr[-1] > MAX_ENTRIES:
        raise ValueError(f"a batch may hold {MAX_ENTRIES:,} entries: pass it in parts")
    starts, columns = (np.asarray(part, np.int32) for part in (matrix.indptr, matrix.indices))
    return starts, columns, float32(matrix.data if values is None else values)


def reduce_rows(operation: np.ufunc, indptr: Integers, entries: Floats | Mask) -> Floats:
    """Reduce each row of a CSR matrix with a ufunc, in float64. An empty row gives 0."""
    result, filled = np.zeros(len(indptr) - 1), np.flatnonzero(np.diff(indptr))
    result[filled] = operation.reduceat(entries, indptr[filled], dtype=np.float64)
    return result


def concatenate_ranges(starts: Integers, lengths: Integers) -> Integers:
    """Concatenate `range(start, start + length)` for each start and length."""
    positions = np.repeat((starts - np.cumsum(lengths) + lengths).astype(np.int32), lengths)
    positions += np.arange(len(positions), dtype=np.int32)
    return positions


def self_pairs(counts: Array) -> Array:
    """Return the part of each c² that pairs a token with itself."""
    xp = array_namespace(counts)
    return counts if xp.all(counts >= 1) else counts * xp.minimum(counts, 1.0)


def self_triples(counts: Array) -> Array:
    """Return what to add to c³ - 3c·self_pairs(c), which subtracts full repeats too often."""
    xp = array_namespace(counts)
    return xp.where(counts > 2, 2 * counts, counts**2 * xp.minimum(2 * counts, 3 - counts))


def _multiply_on_device(matrix: DeviceCsr, vector: Floats) -> Floats:
    precise = with_values(matrix, contiguous(matrix.data, "float64"))
    product: Floats = to_host(precise @ device_of(matrix.data).put(vector))
    return product
