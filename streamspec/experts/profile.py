"""How the features are distributed in each expert's rows, which is what makes a line readable."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamspec.experts.inputs import Imputer
from streamspec.sketches.encoding import Feature, is_category
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Mask


@stored("expert_profile")
@dataclass(frozen=True)
class FeatureProfile:
    """Statistics of n features in the rows of k experts. Each array is (k, n)."""

    presence: Floats  # the share of the rows that have the feature; exactly 0 if it is lacking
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

    def pool(self, shares: Floats) -> Self:
        """Return the profile of all the rows, as if they were those of one expert."""
        presence = shares[None] @ self.presence
        parts = shares[:, None] * self.presence / (presence + 1e-300)
        means = (parts * self.means).sum(axis=0, keepdims=True)
        gaps = np.abs(self.means - means) * (parts > 0)
        return type(self)(
            presence=presence,
            means=means,
            deviations=np.sqrt((parts * (self.deviations**2 + gaps**2)).sum(axis=0, keepdims=True)),
            reaches=(self.reaches + gaps).max(axis=0, keepdims=True),
            is_fixed=np.zeros(means.shape, bool),
        )

    def fold(self, functions: Floats, columns: Integers) -> Floats:
        """Move the fixed features into the intercepts, with no change on each expert's own rows.

        `functions` holds (k, r, 1 + 2n) linear functions of the inputs. `columns`, (k, n) or (n,),
        numbers the column of each category if all the expert's rows have one of that column's, and
        is otherwise -1. If one of them is fixed, the coefficients of those present sum to zero.
        """
        if not self.is_fixed.any():
            return functions
        is_fixed, n = self.is_fixed[:, None], self.is_fixed.shape[1]
        folded = functions.copy()
        slopes = folded[:, :, 1 : 1 + n]
        constants = slopes * (self.means[:, None] * is_fixed)
        if_missing = folded[:, :, 1 + n :]
        if_missing -= constants
        is_lacking = self.presence[:, None] == 0
        constants += if_missing * is_lacking
        if_missing *= ~is_lacking
        if columns.max() >= 0:
            same_column = (columns[..., None] == columns[..., None, :]) * 1.0
            is_centred = ~is_lacking & (columns[..., None, :] >= 0) & (is_fixed @ same_column > 0)
            parts = is_centred / np.maximum(is_centred @ same_column, 1)
            constants += slopes * parts
            slopes -= (slopes * parts) @ same_column * is_centred
        folded[:, :, 0] += constants.sum(axis=2)
        np.copyto(slopes, 0, where=is_fixed)
        return folded

    def centre_lines(self, lines: Floats, imputer: Imputer) -> Floats:
        """Give fixed features no coefficient again, after others of their columns were dropped."""
        columns = np.full(self.is_fixed.shape[1], -1)
        has_others = np.bincount(imputer.columns)[imputer.columns] > 1
        columns[imputer.features[has_others]] = imputer.columns[has_others]
        return self.fold(lines[:, None], columns)[:, 0]
