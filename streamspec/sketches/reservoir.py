"""A bounded weighted sample of records.

After Duffield, Lund and Thorup, "Priority Sampling for Estimation of Arbitrary Subset Sums".
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from streamspec.sketches.reindexing import Reindexing
from streamspec.solvers.device import Device
from streamspec.solvers.sparse import put_sparse, stack_rows
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Mask, Sparse

MIN_RELATIVE_WEIGHT = 0.1
"""Records that weigh less than this share of the heaviest are thinned even if there is room."""
ENTRIES_PER_RECORD = 8
"""What a record costs beyond its own entries."""
MIN_COVERAGE = 2 / 3
"""A sample that holds less of its stream has been outgrown."""


@stored("reservoir")
@dataclass(frozen=True)
class Reservoir:
    """Every record whose priority, its weight over a uniform draw, exceeds a threshold.

    A subclass may keep other rows than a sparse matrix's.
    """

    rows: Sparse = field(default_factory=lambda: csr_array((0, 0), dtype=np.float32))
    weights: Floats = field(default_factory=lambda: np.zeros(0))
    priorities: Floats = field(default_factory=lambda: np.zeros(0))
    threshold: float = 0.0

    @classmethod
    def of(cls, rows: Sparse, weights: Floats, rng: np.random.Generator) -> Self:
        """Draw priorities for a batch, and keep every record that has any weight."""
        priorities = weights / (1 - rng.random(len(weights)))
        kept = priorities > 0
        return cls(rows if kept.all() else rows[kept], weights[kept], priorities[kept])

    @property
    def unbiased_weights(self) -> Floats:
        """Weights under which sums over the sample estimate sums over the stream."""
        return np.maximum(self.weights, self.threshold)

    @property
    def coverage(self) -> float:
        """The estimated share of the stream's weight that the sample holds."""
        return float(self.weights.sum() / self.unbiased_weights.sum()) if len(self.weights) else 1

    @property
    def is_outgrown(self) -> bool:
        """Whether much of the stream is missing, so that the sketches know more than the sample."""
        return self.coverage < MIN_COVERAGE

    def to(self, on: Device) -> Self:
        """Move the rows to a device."""
        return replace(self, rows=put_sparse(self.rows, on))

    def decay(self, factor: float) -> Self:
        """Multiply every weight by a factor."""
        decayed = (self.weights * factor, self.priorities * factor)
        return type(self)(self.rows, *decayed, self.threshold * factor)

    def reindex(self, move: Reindexing) -> Self:
        """Follow a change in the columns."""
        return replace(self, rows=move.columns(self.rows))

    def merge(self, other: Self, capacity: int, record_cost: int = 0) -> Self:
        """Keep the highest priorities of both samples, within a capacity in entries.

        `record_cost` is added to the cost of each record.
        """
        costs = np.concatenate([self._costs(), other._costs()]) + record_cost
        weights = np.concatenate([self.weights, other.weights])
        priorities = np.concatenate([self.priorities, other.priorities])
        order = np.argsort(-priorities)
        overflow = order[np.cumsum(costs[order]) > capacity]
        limits = MIN_RELATIVE_WEIGHT * weights.max(initial=0), priorities[overflow].max(initial=0)
        threshold = float(max(self.threshold, other.threshold, *limits))
        kept = priorities > threshold
        return type(self)(
            self._select_rows(other.rows, kept), weights[kept], priorities[kept], threshold
        )

    def thin(self, capacity: int) -> Self:
        """Subsample to a smaller capacity."""
        return self.merge(type(self)(self.rows[:0]), capacity)

    def where(self, kept: Mask) -> Self:
        """Select some records."""
        parts = self.rows[kept], self.weights[kept], self.priorities[kept]
        return type(self)(*parts, self.threshold)

    def _costs(self) -> Integers:
        """Return the cost of each record: its entries, and a few for itself."""
        costs: Integers = np.diff(self.rows.indptr) + ENTRIES_PER_RECORD
        return costs

    def _select_rows(self, more: Sparse, kept: Mask) -> Sparse:
        """Append more rows, and select among all of them."""
        rows = stack_rows(self.rows, more)
        return rows if kept.all() else rows[kept]
