"""What each user's latest residuals say of their next rating. `kernels.raters` updates this."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamspec.kernels.raters import N_FEATURES, N_TRACKERS, SLOPE_GRAM, SLOPE_MOMENT
from streamspec.storage.codec import stored
from streamspec.types import Floats

PRIOR_COUNT = 30.0
"""The ridge on the regression's coefficients, in squared standard deviations of a rating."""


@stored("recent_residuals")
@dataclass(frozen=True)
class RecentResiduals:
    """Each user's trackers, and the statistics of the regression of a residual on them.

    All users share the coefficients. One that does not help stays near zero.
    """

    keys: Floats = field(default_factory=lambda: np.zeros(0))  # (n_users,), ascending
    trackers: Floats = field(default_factory=lambda: np.zeros((0, N_TRACKERS)))
    statistics: Floats = field(default_factory=lambda: np.zeros((N_FEATURES, N_FEATURES + 1)))

    def look_up(self, keys: Floats) -> Floats:
        """Return these users' trackers, which are zero for an unknown user."""
        rows = np.searchsorted(self.keys, keys)
        rows[np.append(self.keys, np.nan)[rows] != keys] = len(self.keys)
        trackers: Floats = np.vstack([self.trackers, np.zeros(N_TRACKERS)])[rows]
        return trackers

    def solve(self, rating_std: float) -> Floats:
        """Return the coefficients of the regression."""
        gram, moment = self.statistics[:, :-1], self.statistics[:, -1]
        ridge = PRIOR_COUNT * rating_std**2 + 1e-9 * np.trace(gram)
        return np.linalg.solve(gram + ridge * np.eye(N_FEATURES), moment)

    def decay(self, factor: float) -> Self:
        """Multiply the sums by a factor."""
        trackers = self.trackers.copy()
        trackers[:, [SLOPE_MOMENT, SLOPE_GRAM]] *= factor
        return replace(self, trackers=trackers, statistics=self.statistics * factor)

    def merge(self, other: "RecentResiduals", active_keys: Floats) -> "RecentResiduals":
        """Add the statistics, and keep the active users' trackers, the other's first."""
        keys, rows = np.unique(np.append(other.keys, self.keys), return_index=True)
        is_active = np.isin(keys, active_keys)
        trackers = np.vstack([other.trackers, self.trackers])[rows[is_active]]
        return RecentResiduals(keys[is_active], trackers, self.statistics + other.statistics)
