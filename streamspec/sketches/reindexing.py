"""How rows move when a vocabulary admits and evicts words, or joins another."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from array_api_compat import array_namespace, device, is_numpy_array
from scipy.sparse import csr_array

from streamspec.kernels.sparse import move_columns, sort_rows
from streamspec.sketches.counts import csr_arrays
from streamspec.solvers.device import take
from streamspec.solvers.sparse import DeviceCsr, move_device_columns
from streamspec.types import Array, Integers, Mask, Sparse


@dataclass(frozen=True)
class Reindexing:
    """A map from the old row numbers to the new, of which there are `size`."""

    targets: Integers  # each old row's new number, or -1 if it is dropped
    size: int

    @classmethod
    def drop_in_place(cls, kept: Mask) -> "Reindexing":
        """Drop some rows and leave the others where they are."""
        return cls(np.where(kept, np.arange(len(kept)), -1), len(kept))

    @classmethod
    def drop_and_compact(cls, kept: Mask) -> "Reindexing":
        """Drop some rows and close the gaps."""
        return cls(np.where(kept, np.cumsum(kept) - 1, -1), int(kept.sum()))

    def then(self, later: "Reindexing") -> "Reindexing":
        """Return the map that does this one and then another."""
        return Reindexing(np.append(later.targets, -1)[self.targets], later.size)

    def rows(self, array: Array) -> Array:
        """Move the rows of an array. New rows are zero."""
        if self.in_place and self.size == array.shape[0]:
            return array
        if not is_numpy_array(array):  # the standard cannot scatter, so each new row is fetched
            xp, shape = array_namespace(array), (1, *array.shape[1:])
            zeros = xp.zeros(shape, dtype=array.dtype, device=device(array))
            return take(xp.concat([zeros, array]), self.rows(np.arange(len(self.targets)) + 1))
        moved = np.zeros((self.size + 1, *array.shape[1:]), array.dtype)
        moved[self.targets] = array  # dropped rows all go to the spare last row
        return moved[:-1]

    def columns(self, matrix: Sparse) -> Sparse:
        """Move the columns of a sparse matrix. Each row keeps its order of entries."""
        if self.in_place and self.size == matrix.shape[1]:
            return matrix
        if isinstance(matrix, DeviceCsr):
            return move_device_columns(matrix, self.targets, self.size)
        starts, columns = (np.asarray(part, np.int32) for part in (matrix.indptr, matrix.indices))
        data = matrix.data
        if not self.in_place:
            moved = (np.empty_like(starts), np.empty_like(columns), np.empty_like(data))
            n = move_columns((starts, columns, data), self.targets.astype(np.int32), moved)
            starts, columns, data = moved[0], moved[1][:n], moved[2][:n]
        return csr_array((data, columns, starts), shape=(matrix.shape[0], self.size))

    @cached_property
    def in_place(self) -> bool:
        """Whether every old row keeps its number."""
        return np.array_equal(self.targets, np.arange(len(self.targets)))


def sort_columns(matrix: Sparse) -> Sparse:
    """Sort each row, so that sums do not depend on the order in which its keys came."""
    given = csr_arrays(matrix)
    starts, columns, data = given
    ordered = np.empty_like(starts), np.empty_like(columns), np.empty_like(data)
    n = sort_rows(given, matrix.shape[1], ordered)
    return csr_array((ordered[2][:n], ordered[1][:n], ordered[0]), shape=matrix.shape)
