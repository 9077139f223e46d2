"""How the features are distributed in each expert's rows, which is what makes a line readable."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamspec.experts.prediction import Imputer
from streamspec.sketches.encoding import Feature, is_category
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Mask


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

    def centre_lines(self, lines: Floats, imputer: Imputer) -> Floats:
        """Give fixed features no coefficient again, after others of their columns were dropped."""
        lines = lines.copy()
        for i, is_fixed in enumerate(self.is_fixed):
            is_absent = is_fixed & (self.presence[i] < 0.5)
            line, features = lines[i : i + 1], imputer.features
            centre_categories(line, features, imputer.columns, is_absent, is_absent)
        return lines


def centre_categories(
    functions: Floats, features: Integers, columns: Integers, is_fixed: Mask, is_absent: Mask
) -> None:
    """In each column with a fixed category, make the coefficients of those present sum to zero.

    This edits (r, 1 + 2n) linear functions in place. `columns` numbers those of the `features`.
    """
    for column in set(columns[is_fixed[features]].tolist()):
        members = features[columns == column]
        present = 1 + members[~is_absent[members]]
        if len(present):
            mean = functions[:, present].mean(axis=1)
            functions[:, 0] += mean
            functions[:, present] -= mean[:, None]
        functions[:, 1 + members[is_absent[members]]] = 0
