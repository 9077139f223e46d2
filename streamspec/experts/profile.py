"""How the features are distributed in each expert's rows, which is what makes a line readable."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamspec.experts.prediction import Imputer
from streamspec.sketches.encoding import Feature, is_category
from streamspec.storage.codec import stored
from streamspec.types import Floats, Mask


@stored("expert_profile")
@dataclass(frozen=True)
class FeatureProfile:
    """Statistics of n features in the rows of k experts. Each array is (k, n)."""

    presence: Floats  # the share of the rows that have the feature
    means: Floats  # of a number where it is present; 0 for a category
    deviations: Floats
    reaches: Floats  # no row of the stream is further from the mean; infinite if that is unknown
    is_fixed: Mask  # it does not vary in these rows, and the expert has no coefficient for it

    @classmethod
    def from_imputer(cls, features: tuple[Feature, ...], imputer: Imputer, shifts: Floats) -> Self:
        """Estimate the profile of a snapshot that was stored without one."""
        is_number, known = ~is_category(features), imputer.features
        means, deviations = np.zeros_like(shifts), np.zeros_like(shifts)
        means[:, known] = imputer.means + shifts[:, known] * imputer.deviations
        deviations[:, known] = imputer.deviations
        return cls(
            presence=np.where(deviations > 0, np.where(is_number, 1, means.clip(0, 1)), 0.5),
            means=means * is_number,
            deviations=deviations * is_number,
            reaches=np.where(deviations > 0, (4 + np.abs(shifts)) * deviations, np.inf),
            is_fixed=np.zeros(shifts.shape, bool),
        )

    def keep_features(self, kept: Mask) -> Self:
        """Restrict the profile to some of the features."""
        return type(self)(**{name: array[:, kept] for name, array in vars(self).items()})
