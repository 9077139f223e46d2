"""Loops over sparse matrices of counts."""

from typing import Any, TypeAlias

import numpy as np
from numba.cpython.unsafe import numbers

from streamspec.kernels.compiling import kernel
from streamspec.kernels.simd import Width, load, store
from streamspec.types import Array

Csr: TypeAlias = tuple[Array, Array, Array]
"""A CSR matrix: int32 row starts (n_rows + 1,), then int32 columns and values (n_entries,)."""

_trailing_zeros: Any = numbers.trailing_zeros


@kernel
def sum_rows(matrix: Csr, sums: Array) -> None:
    """Write each row's sum to `sums`, (n_rows,) float64."""
    starts, _, values = matrix
    for row in range(len(sums)):
        total = 0.0
        for j in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += values[j]
        sums[row] = total


@kernel
def sum_columns(matrix: Csr, weights: Array, sums: Array) -> None:
    """Add `weights @ matrix` to `sums`, (n_columns,) float64."""
    starts, columns, values = matrix
    for row, weight in enumerate(weights):
        for j in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            sums[np.uint32(columns[j])] += weight * values[j]


@kernel
def hash_rows(matrix: Csr, keys: Array, hashes: Array) -> None:
    """Add to `hashes`, (n_rows,) uint64, a hash that ignores the order of each row's entries.

    The matrix's values are viewed as uint32, and `keys` has an odd uint64 for each column.
    """
    starts, columns, bits = matrix
    for row in range(len(hashes)):
        for j in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            hashes[row] += keys[np.uint32(columns[j])] * np.uint64(bits[j])


@kernel
def move_columns(matrix: Csr, targets: Array, result: Csr) -> int:
    """Write the matrix to `result` with its columns renumbered, and return the number of entries.

    `targets`, (n_columns,) int32, has each column's new number, or -1 to drop it. The arrays of
    `result` are as long as those of `matrix`.
    """
    starts, columns, values = matrix
    new_starts, new_columns, new_values = result
    n = new_starts[0] = 0
    for row in range(len(starts) - 1):
        for j in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            # The entry is written even if it is dropped, since a branch here is unpredictable.
            target = targets[np.uint64(columns[j])]
            new_columns[np.uint64(n)], new_values[np.uint64(n)] = target, values[j]
            n += target >= 0
        new_starts[row + 1] = n
    return n


@kernel
def sort_rows(matrix: Csr, n_columns: int, result: Csr) -> int:
    """Write the matrix to `result` with each row in column order, and return the number of entries.

    Entries of the same row and column are summed. The arrays of `result` are as long as those of
    `matrix`. A row's columns are marked in a bit set, whose nonzero 64-bit words are marked in a
    second one, so reading them off in order takes no comparisons and skips the empty stretches.
    """
    starts, columns, values = matrix
    new_starts, new_columns, new_values = result
    dense_row = np.zeros(n_columns, np.float32)
    column_bits = np.zeros(n_columns // 64 + 1, np.uint64)
    word_bits = np.zeros(len(column_bits) // 64 + 1, np.uint64)
    one = np.uint64(1)
    n = new_starts[0] = 0
    for row in range(len(starts) - 1):
        for j in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column = np.uint32(columns[j])
            dense_row[column] += values[j]
            column_bits[np.uint32(column >> 6)] |= one << np.uint64(column & 63)
            word_bits[np.uint32(column >> 12)] |= one << np.uint64((column >> 6) & 63)
        for group in range(len(word_bits)):
            while word_bits[group]:
                word = np.uint32(64 * group + np.int64(_trailing_zeros(word_bits[group])))
                column = np.uint32(64 * word + np.int64(_trailing_zeros(column_bits[word])))
                # Clear the column's bit and, without a branch, the word's if that was its last.
                column_bits[word] &= column_bits[word] - one
                word_bits[group] &= word_bits[group] - np.uint64(column_bits[word] == 0)
                new_columns[np.uint64(n)], new_values[np.uint64(n)] = column, dense_row[column]
                dense_row[column] = 0
                n += 1
        new_starts[row + 1] = n
    return n


@kernel
def project_rows(
    scaled: tuple[Array, Array, Array, Array, Array],
    vectors: Array,
    projections: Array,
    image: Array,
    width: Width,
) -> None:
    """Write `A @ vectors` to `projections`, and add `A.T @ projections` to `image`.

    `scaled` has the three arrays of a CSR matrix C, a scale for each row and one for each column:
    A = diag(row_scale) C diag(column_scale). `vectors` and `image` are (n_columns, width), and
    `projections` is (n_rows, width). An empty `image` skips the second product.
    """
    starts, columns, values, row_scale, column_scale = scaled
    for row in range(len(row_scale)):
        entries = range(np.uint64(starts[row]), np.uint64(starts[row + 1]))
        projection = load(vectors, 0, width) * 0.0
        for j in entries:
            column = np.uint32(columns[j])
            projection = projection + load(vectors, column, width) * (
                row_scale[row] * values[j] * column_scale[column]
            )
        store(projections, row, projection)
        if len(image):
            for j in entries:
                column = np.uint32(columns[j])
                term = projection * (row_scale[row] * values[j] * column_scale[column])
                store(image, column, load(image, column, width) + term)
