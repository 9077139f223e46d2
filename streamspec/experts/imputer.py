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
    columns: Integers  # the same for the categories of one column, which are missing together
    means: Floats
    deviations: Floats
    correlation: Floats

    def fill(self, cells: Floats) -> tuple[Integers, Floats] | None:
        """Fill in the columns that are all NaN. Returns those features, and their covariance."""
        own = cells[self.features]
        missing = np.bincount(self.columns, own == own)[self.columns] == 0
        if not missing.any():
            return None
        scores = (np.nan_to_num(own) - self.means) / self.deviations
        known, rows = self.correlation[~missing], self.correlation[missing]
        ridge = RIDGE * np.eye(len(known))
        slopes = np.linalg.solve(known[:, ~missing] + ridge, known[:, missing]).T
        deviations, filled = self.deviations[missing], self.features[missing]
        cells[filled] = self.means[missing] + deviations * (slopes @ scores[~missing])
        left = rows[:, missing] - slopes @ known[:, missing]
        return filled, left * np.outer(deviations, deviations)

    def of_only(self, kept: Mask) -> "Imputer":
        own = kept[self.features]
        parts = self.columns[own], self.means[own], self.deviations[own]
        features = (np.cumsum(kept) - 1)[self.features[own]]
        return Imputer(features, *parts, self.correlation[np.ix_(own, own)])
