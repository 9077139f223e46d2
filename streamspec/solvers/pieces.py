"""Ragged rows cut into pieces of one size, so that sums along them are batched matrix products."""

from typing import NamedTuple

from array_api_compat import array_namespace, device

from streamspec.solvers.sparse import sum_runs
from streamspec.types import Array

SMALLEST, LARGEST = 4, 64


class Pieces(NamedTuple):
    entries: Array  # (pieces, size): positions, with one past the last entry as padding
    owners: Array  # (pieces,): each one's row
    bounds: Array  # (rows + 1,): where each row's pieces start

    @classmethod
    def of(cls, starts: Array) -> "Pieces":
        """This waits for the device, to learn how many there are. Nothing that uses them does."""
        xp, on, n_entries = array_namespace(starts), device(starts), int(starts[-1])
        starts = xp.astype(starts, xp.int64)
        size = min(max(n_entries // (2 * starts.shape[0]), SMALLEST), LARGEST)
        counts = (starts[1:] - starts[:-1] + (size - 1)) // size
        bounds = xp.cumulative_sum(counts, include_initial=True)
        numbers = xp.arange(int(bounds[-1]), device=on)
        owners = xp.searchsorted(bounds, numbers, side="right") - 1
        firsts = xp.take(starts, owners) + (numbers - xp.take(bounds, owners)) * size
        entries = firsts[:, None] + xp.arange(size, device=on)
        is_padding = entries >= xp.take(starts, owners + 1)[:, None]
        return cls(xp.where(is_padding, n_entries, entries), owners, bounds)

    def laid_out(self, values: Array) -> Array:
        """(pieces, size), from a value for each entry; the padding is zero."""
        xp = array_namespace(values)
        zero = xp.zeros(1, dtype=values.dtype, device=device(values))
        return gather(xp.concat([values, zero]), self.entries)

    def sums(self, factors: Array, vectors: Array, scale: Array | None = None) -> Array:
        """Σ factor · vector over each row's entries, times that row of `scale`.

        `factors` is (pieces, size) and `vectors` is (pieces, size, k).
        """
        partial = (factors[:, None, :] @ vectors)[:, 0, :]
        if scale is not None:  # before the sum, whose running total then stays small
            partial = partial * gather(scale, self.owners)
        return sum_runs(partial, self.bounds)


def gather(values: Array, indices: Array) -> Array:
    """`values[indices]`, which the array API standard has only for flat indices."""
    xp = array_namespace(values)
    flat = xp.take(values, xp.reshape(indices, (-1,)), axis=0)
    return xp.reshape(flat, (*indices.shape, *values.shape[1:]))
