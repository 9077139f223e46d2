"""How rows move when a vocabulary admits and evicts words, or joins another."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from streamspec.compiled import kernel
from streamspec.types import Array, Integers, Mask, Sparse


@dataclass(frozen=True)
class Renumbering:
    targets: Integers  # each old row's new number, or -1 if it is dropped
    size: int

    @classmethod
    def keeping(cls, kept: Mask) -> "Renumbering":
        """Drop some rows and leave the others where they are."""
        return cls(np.where(kept, np.arange(len(kept)), -1), len(kept))

    @classmethod
    def selecting(cls, kept: Mask) -> "Renumbering":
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
    return matrix.tocsc().tocsr()  # a counting sort, and faster than `sort_indices`
