"""Tell a missing value from the other features, as if all were jointly Gaussian."""

from dataclasses import dataclass

import numpy as np

from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Mask

RIDGE = 1e-6


@stored("imputer")
@dataclass(frozen=True)
class Imputer:
    features: Integers  # those that it covers
    means: Floats
    deviations: Floats
    correlation: Floats

    def fill(self, cells: Floats) -> tuple[Integers, Floats]:
        """Replace the NaNs that it covers. Returns where they were, and their covariance."""
        scores = (cells[self.features] - self.means) / self.deviations
        missing = np.isnan(scores)
        known, rows = self.correlation[~missing], self.correlation[missing]
        ridge = RIDGE * np.eye(len(known))
        slopes = np.linalg.solve(known[:, ~missing] + ridge, known[:, missing]).T
        deviations, filled = self.deviations[missing], self.features[missing]
        cells[filled] = self.means[missing] + deviations * (slopes @ scores[~missing])
        left = rows[:, missing] - slopes @ known[:, missing]
        return filled, left * np.outer(deviations, deviations)

    def of_only(self, kept: Mask) -> "Imputer":
        own = kept[self.features]
        parts = self.means[own], self.deviations[own], self.correlation[np.ix_(own, own)]
        return Imputer((np.cumsum(kept) - 1)[self.features[own]], *parts)
