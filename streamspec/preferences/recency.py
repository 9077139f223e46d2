"""The moving means of each user's latest residuals, and what they say of the next rating."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamspec.kernels.online import N_RATES
from streamspec.storage.codec import stored
from streamspec.types import Floats

PRIOR_COUNT = 5.0
"""The ridge on the regression's coefficients, in squared standard deviations of a rating."""


@stored("recent_residuals")
@dataclass(frozen=True)
class RecentResiduals:
    """The moving means by user, and the statistics of the regression of a residual on them.

    All users share the coefficients. Those are near zero if the order of ratings means nothing.
    """

    keys: Floats = field(default_factory=lambda: np.zeros(0))  # (n_users,), ascending
    means: Floats = field(default_factory=lambda: np.zeros((0, N_RATES)))
    statistics: Floats = field(default_factory=lambda: np.zeros((N_RATES, N_RATES + 1)))

    def look_up(self, keys: Floats) -> Floats:
        """Return these users' moving means, which are zero for an unknown user."""
        rows = np.searchsorted(self.keys, keys)
        rows[np.append(self.keys, np.nan)[rows] != keys] = len(self.keys)
        means: Floats = np.vstack([self.means, np.zeros(N_RATES)])[rows]
        return means

    def solve(self, rating_std: float) -> Floats:
        """Return the coefficients of the moving means."""
        gram, moment = self.statistics[:, :-1], self.statistics[:, -1]
        ridge = PRIOR_COUNT * rating_std**2 + 1e-9 * np.trace(gram)
        return np.linalg.solve(gram + ridge * np.eye(N_RATES), moment)

    def decay(self, factor: float) -> Self:
        """Multiply the statistics by a factor."""
        return replace(self, statistics=self.statistics * factor)

    def merge(self, other: "RecentResiduals", active_keys: Floats) -> "RecentResiduals":
        """Add the statistics, and keep the active users' means. A user in both has the other's."""
        keys, rows = np.unique(np.append(other.keys, self.keys), return_index=True)
        is_active = np.isin(keys, active_keys)
        means = np.vstack([other.means, self.means])[rows[is_active]]
        return RecentResiduals(keys[is_active], means, self.statistics + other.statistics)
