"""Encode rows of a table as standardised points, and map one encoding exactly to another."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from streamspec.storage.codec import ByFields, stored
from streamspec.types import Floats, Integers, Mask, Token

Feature: TypeAlias = "tuple[Token] | tuple[Token, str]"
"""The token of a numeric column, (name,), or of one category in a column, (name, value)."""

WINSORISED_SHARE = 0.02
"""This share of a column at either end is clipped before its centre and scale are taken."""
MIN_SCALE = 1e-30


def is_category(features: tuple[Feature, ...]) -> Mask:
    """Say of each feature whether it is a category, and not a number."""
    return np.array([len(feature) > 1 for feature in features], bool)


def align_cells(
    cells: Floats, old: tuple[Feature, ...], new: tuple[Feature, ...], fill: float
) -> Floats:
    """Reorder the last axis, which ends with the target, for other features. Fill in new ones."""
    if new == old:
        return cells
    index = {feature: i for i, feature in enumerate(old)}
    sources = [index.get(feature, -1) for feature in new]
    padded = np.concatenate([cells, np.full((*cells.shape[:-1], 1), fill)], axis=-1)
    return padded.take([*sources, len(old)], axis=-1)


@stored("frame", minimum="lowest", maximum="highest", has_missing="gappy")
@dataclass(frozen=True)
class RowEncoder(ByFields):
    """The map from raw rows to the points that are sketched.

    A raw row has a cell for each feature, NaN where it is missing, and then the target. A
    category's cell is 1 or missing. The row's point is (1, missing indicators, values):

    - A feature that has ever been missing has an indicator, which is 1 where it is missing.
    - A feature that has ever varied has a standardised value, which is 0 where it is missing.

    So a category has just an indicator, and a constant has nothing. A feature that appears late
    is missing in all earlier rows. Each array is (n_features + 1,), with the target last.
    """

    features: tuple[Feature, ...]
    minimum: Floats
    maximum: Floats
    has_missing: Mask
    centres: Floats
    scales: Floats

    @classmethod
    def from_rows(cls, features: tuple[Feature, ...], rows: Floats) -> "RowEncoder":
        """Build an encoder that covers these raw rows, and does not standardise them yet."""
        return cls(
            features,
            minimum=np.fmin.reduce(rows, initial=np.inf),
            maximum=np.fmax.reduce(rows, initial=-np.inf),
            has_missing=np.logical_or.reduce(np.isnan(rows)),
            centres=np.zeros(len(features) + 1),
            scales=np.ones(len(features) + 1),
        )

    @cached_property
    def has_value(self) -> Mask:
        """Whether each feature has varied by more than rounding. The target always counts."""
        varies = self.maximum - self.minimum > 4e-15 * np.abs(self.maximum)
        return np.append(varies[:-1], True)

    @cached_property
    def indicator_positions(self) -> Integers:
        """Where each feature's missing indicator is in a point, if it has one."""
        return np.cumsum(self.has_missing)

    @cached_property
    def value_positions(self) -> Integers:
        """Where each feature's value is in a point, if it has one."""
        positions: Integers = self.has_missing.sum() + np.cumsum(self.has_value)
        return positions

    @property
    def width(self) -> int:
        """The number of entries in a point."""
        return int(self.value_positions[-1]) + 1

    def encode(self, rows: Floats) -> Floats:
        """Turn (n, n_features + 1) raw rows into (width, n) points."""
        cells = rows.T
        points = np.ones((self.width, len(rows)))
        indicators, values = np.split(points[1:], [self.indicator_positions[-1]])
        np.isnan(cells[self.has_missing], out=indicators)
        np.subtract(cells[self.has_value], self.centres[self.has_value, None], out=values)
        values /= self.scales[self.has_value, None]
        if len(indicators):
            values[np.isnan(values)] = 0
        return points

    def align(self, cells: Floats, features: tuple[Feature, ...], fill: float) -> Floats:
        """Reorder the last axis from this encoder's features to others, and fill in new ones."""
        return align_cells(cells, self.features, features, fill)

    def merge(self, other: "RowEncoder", features: tuple[Feature, ...]) -> "RowEncoder":
        """Cover the rows of both encoders for these features, with this one's standardisation."""
        sides = [side for side in (self, other) if np.isfinite(side.minimum[-1])] or [self]
        return RowEncoder(
            features,
            np.min([side.align(side.minimum, features, np.inf) for side in sides], axis=0),
            np.max([side.align(side.maximum, features, -np.inf) for side in sides], axis=0),
            np.any([side.align(side.has_missing * 1.0, features, 1) for side in sides], axis=0),
            self.align(self.centres, features, 0),
            self.align(self.scales, features, 1),
        )

    def select(self, features: tuple[Feature, ...]) -> "RowEncoder":
        """Return the encoder of some of the features."""
        return self if features == self.features else self.merge(self, features)

    def has_layout_of(self, other: "RowEncoder") -> bool:
        """Say whether points have the same entries as under an encoder that this one covers."""
        return (self.features, self.width) == (other.features, other.width)

    def standardise(self, rows: Floats, is_scarce: Mask) -> "RowEncoder":
        """Take the centres and scales from a sample of raw rows, as winsorised moments.

        A feature that does not vary in the sample is scaled by its range. The few values of a
        scarce feature may be close by chance, so its scale is at least half its median.
        """
        ordered = np.sort(rows, axis=0)  # NaN goes last
        counts = (~np.isnan(rows)).sum(axis=0)
        columns = np.arange(rows.shape[1])
        n_clipped = (WINSORISED_SHARE * counts).astype(int)
        low, high = ordered[n_clipped, columns], ordered[counts - 1 - n_clipped, columns]
        fallback = np.nan_to_num(self.minimum, posinf=0)
        medians = np.where(counts, ordered[counts // 2, columns], fallback)

        offsets = rows.clip(low, high) - medians
        counts = np.maximum(counts, 1)
        mean_offsets = np.nansum(offsets, axis=0) / counts
        deviations = np.sqrt(np.nansum((offsets - mean_offsets) ** 2, axis=0) / counts)
        half_ranges = np.where(self.minimum < self.maximum, (self.maximum - self.minimum) / 2, 1)
        floors = np.maximum(is_scarce * np.abs(medians) / 2, MIN_SCALE)
        scales = np.maximum(np.where(deviations > 0, deviations, half_ranges), floors)
        return replace(self, centres=medians + mean_offsets, scales=scales)

    def matrix_from(self, other: "RowEncoder") -> Floats:
        """Return the (width, other.width) matrix that takes the other's points to this one's."""
        # Each column of these expresses one of this encoder's features in the other's entries.
        identity: Floats = np.eye(other.width)
        indicators = identity[:, other.indicator_positions] * other.has_missing
        indicators = other.align(indicators, self.features, 0)
        values: Floats = identity[:, other.value_positions] * other.has_value * other.scales
        values = other.align(values, self.features, 0)
        # A feature that the other lacks is always missing.
        indicators[0] += other.align(np.zeros_like(other.centres), self.features, 1)

        is_present = identity[:, :1] - indicators
        shifts = other.align(other.centres, self.features, 0) - self.centres
        values = (values + is_present * shifts) / self.scales
        return np.vstack([identity[0], indicators.T[self.has_missing], values.T[self.has_value]])
