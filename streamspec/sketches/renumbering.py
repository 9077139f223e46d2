"""How rows move when a vocabulary admits and evicts words, or joins another."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from streamspec.types import Array, Integers, Mask, Sparse


@dataclass(frozen=True)
class Renumbering:
    targets: Integers  # each old row's new number, or -1 if it is dropped
    size: int

    @classmethod
    def keeping(cls, kept: Mask) -> "Renumbering":
        """Drop some rows and leave the others where they are."""
        return cls(np.where(kept, np.arange(len(kept)), -1), len(kept))

    def rows(self, array: Array) -> Array:
        """The array with its rows moved; rows that are new are zero."""
        if self._in_place and self.size == len(array):
            return array
        moved = np.zeros((self.size + 1, *array.shape[1:]), array.dtype)
        moved[self.targets] = array  # the dropped all land in the spare last row
        return moved[:-1]

    def columns(self, matrix: Sparse) -> Sparse:
        """The matrix with its columns moved. Rows keep their order of entries."""
        if self._in_place and self.size == matrix.shape[1]:
            return matrix
        data, columns, starts = matrix.data, matrix.indices, matrix.indptr
        if not self._in_place:
            columns = self.targets.astype(np.int32).take(columns)
            if columns.min(initial=0) < 0:
                kept = np.flatnonzero(columns >= 0)
                data, columns, starts = data[kept], columns[kept], np.searchsorted(kept, starts)
        return csr_array((data, columns, np.int32(starts)), shape=(matrix.shape[0], self.size))

    @cached_property
    def _in_place(self) -> bool:
        return np.array_equal(self.targets, np.arange(len(self.targets)))


def in_column_order(matrix: Sparse) -> Sparse:
    """Sort each row, so that sums do not depend on the order in which its keys came."""
    return matrix.tocsc().tocsr()  # a counting sort, and faster than `sort_indices`
