"""How rows move when a vocabulary admits and evicts words, or joins another."""

from dataclasses import dataclass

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
        if self._idle():
            return array
        moved = np.zeros((self.size + 1, *array.shape[1:]), array.dtype)
        moved[self.targets] = array
        return moved[:-1]

    def columns(self, matrix: Sparse) -> Sparse:
        """The matrix with its columns moved, each row still in column order."""
        if self._idle():
            return matrix
        columns = self.targets.astype(np.int32)[matrix.indices]
        data = np.where(columns < 0, 0, matrix.data)
        parts = (data, np.maximum(columns, 0), matrix.indptr.astype(np.int32))
        moved = csr_array(parts, shape=(matrix.shape[0], max(self.size, 1)))
        moved.eliminate_zeros()
        moved.resize(matrix.shape[0], self.size)
        return in_column_order(moved)

    def _idle(self) -> bool:
        return np.array_equal(self.targets, np.arange(self.size))


def in_column_order(matrix: Sparse) -> Sparse:
    """Sort each row, so that sums do not depend on the order in which its keys came."""
    # Two transpositions are a counting sort, and faster than `sort_indices`.
    return matrix if matrix.has_sorted_indices else matrix.tocsc().tocsr()
