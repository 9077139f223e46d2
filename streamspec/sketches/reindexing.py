"""How rows move when a vocabulary admits and evicts words, or joins another."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numba.cpython.unsafe import numbers
from scipy.sparse import csr_array

from streamspec.kernels.compiling import kernel
from streamspec.sketches.counts import arrays_of
from streamspec.types import Array, Integers, Mask, Sparse

trailing_zeros: Any = numbers.trailing_zeros


@dataclass(frozen=True)
class Reindexing:
    targets: Integers  # each old row's new number, or -1 if it is dropped
    size: int

    @classmethod
    def keeping(cls, kept: Mask) -> "Reindexing":
        """Drop some rows and leave the others where they are."""
        return cls(np.where(kept, np.arange(len(kept)), -1), len(kept))

    @classmethod
    def selecting(cls, kept: Mask) -> "Reindexing":
        """Drop some rows and close the gaps."""
        return cls(np.where(kept, np.cumsum(kept) - 1, -1), int(kept.sum()))

    def rows(self, array: Array) -> Array:
        """The array with its rows moved; rows that are new are zero."""
        if self.in_place and self.size == len(array):
            return array
        moved = np.zeros((self.size + 1, *array.shape[1:]), array.dtype)
        moved[self.targets] = array  # the dropped all land in the spare last row
        return moved[:-1]

    def columns(self, matrix: Sparse) -> Sparse:
        """The matrix with its columns moved. Rows keep their order of entries."""
        if self.in_place and self.size == matrix.shape[1]:
            return matrix
        starts, columns = (np.asarray(part, np.int32) for part in (matrix.indptr, matrix.indices))
        data = matrix.data
        if not self.in_place:
            moved = (np.empty_like(starts), np.empty_like(columns), np.empty_like(data))
            n = _move_entries((starts, columns, data), self.targets.astype(np.int32), moved)
            starts, columns, data = moved[0], moved[1][:n], moved[2][:n]
        return csr_array((data, columns, starts), shape=(matrix.shape[0], self.size))

    @cached_property
    def in_place(self) -> bool:
        return np.array_equal(self.targets, np.arange(len(self.targets)))


@kernel
def _move_entries(
    matrix: tuple[Array, Array, Array], targets: Array, moved: tuple[Array, Array, Array]
) -> int:
    """Fill `moved` with the entries whose column has a target, and return how many there are."""
    (starts, columns, data), (new_starts, new_columns, new_data) = matrix, moved
    n = new_starts[0] = 0
    for row in range(len(starts) - 1):
        for j in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            # Written whether or not it is kept, since a branch here cannot be predicted.
            target = targets[np.uint64(columns[j])]
            new_columns[np.uint64(n)], new_data[np.uint64(n)] = target, data[j]
            n += target >= 0
        new_starts[row + 1] = n
    return n


def in_column_order(matrix: Sparse) -> Sparse:
    """Sort each row, so that sums do not depend on the order in which its keys came."""
    starts, columns, data = given = arrays_of(matrix)
    ordered = np.empty_like(starts), np.empty_like(columns), np.empty_like(data)
    marks = np.zeros(matrix.shape[1] // 64 + 1, np.uint64)
    scratch = (
        np.zeros(matrix.shape[1], np.float32),
        marks,
        np.zeros(len(marks) // 64 + 1, np.uint64),
    )
    n = _sort_entries(given, scratch, ordered)
    return csr_array((ordered[2][:n], ordered[1][:n], ordered[0]), shape=matrix.shape)


@kernel
def _sort_entries(
    matrix: tuple[Array, Array, Array],
    scratch: tuple[Array, Array, Array],
    ordered: tuple[Array, Array, Array],
) -> int:
    """Mark a row's columns in a bit set, and its used words in another; then read them off."""
    (starts, columns, data), (new_starts, new_columns, new_data) = matrix, ordered
    (values, marks, groups), one = scratch, np.uint64(1)
    n = new_starts[0] = 0
    for row in range(len(starts) - 1):
        for j in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column = np.uint32(columns[j])
            values[column] += data[j]
            marks[np.uint32(column >> 6)] |= one << np.uint64(column & 63)
            groups[np.uint32(column >> 12)] |= one << np.uint64((column >> 6) & 63)
        for group in range(len(groups)):
            while groups[group]:
                word = np.uint32(64 * group + np.int64(trailing_zeros(groups[group])))
                column = np.uint32(64 * word + np.int64(trailing_zeros(marks[word])))
                marks[word] &= marks[word] - one
                groups[group] &= groups[group] - np.uint64(marks[word] == 0)  # with no branch
                new_columns[np.uint64(n)], new_data[np.uint64(n)] = column, values[column]
                values[column] = 0
                n += 1
        new_starts[row + 1] = n
    return n
