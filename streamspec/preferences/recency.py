"""What each user's latest residuals say of their next rating. `kernels.raters` updates this."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamspec.kernels.raters import (
    N_FEATURES,
    N_TRACKERS,
    SLOPE_GRAM,
    SLOPE_MOMENT,
    compute_features,
)
from streamspec.preferences.factor_model import RatingFactorModel
from streamspec.sketches.user_histories import UserHistories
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
        return np.linalg.solve(self._regularize(rating_std), self.statistics[:, -1])

    def follow_model(
        self, old: RatingFactorModel, new: RatingFactorModel, histories: UserHistories
    ) -> Self:
        """Stop predicting the part of the old model's residuals that a new model explains.

        That part is found by regressing the change in the predictions of some users' ratings.
        The new model has seen their noise too, which overstates it, so a coefficient stops at zero.
        """
        if not len(old):  # its residuals were those of a guess at the priors
            return replace(self, statistics=np.zeros_like(self.statistics))
        histories = histories.normalize_weights()[0]
        before, after = (
            m.predict_entries(m.infer_profiles(histories), histories) for m in (old, new)
        )
        trackers = histories.repeat_per_entry(self.look_up(histories.keys)).T
        scores = new.overall[histories.items[:, 0]]
        features = np.array(compute_features(trackers, scores, new.unit))
        explained = RecentResiduals(statistics=features @ np.vstack([features, after - before]).T)
        coefficients, statistics = self.solve(new.unit), self.statistics.copy()
        limits = np.minimum(coefficients, 0), np.maximum(coefficients, 0)
        rest = np.clip(coefficients - explained.solve(new.unit), *limits)
        statistics[:, -1] = self._regularize(new.unit) @ rest
        return replace(self, statistics=statistics)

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

    def _regularize(self, rating_std: float) -> Floats:
        gram = self.statistics[:, :-1]
        ridge: float = PRIOR_COUNT * rating_std**2 + 1e-9 * np.trace(gram)
        return gram + ridge * np.eye(N_FEATURES)
