"""The coordinates in which a table is sketched, and the exact way from one set to another."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.token_stats import Hashes
from streamspec.storage.codec import ByFields, stored
from streamspec.types import Floats, Integers, Mask, Token

TAIL = 0.02
"""This share of a column at either end is clipped before its centre and scale are taken."""
SMALLEST_SCALE = 1e-30


@stored("row_sample")
@dataclass(frozen=True)
class RowSample(Reservoir):
    """Whole rows of a table. The capacity counts rows."""

    hashes: Hashes = field(default_factory=lambda: np.zeros(0, np.uint64))
    """Of each row as it came, with the cells that were no features. 0 if that is unknown."""

    def __post_init__(self) -> None:
        if len(self.hashes) != len(self.rows):
            object.__setattr__(self, "hashes", np.zeros(len(self.rows), np.uint64))

    def decay(self, factor: float) -> Self:
        return replace(super().decay(factor), hashes=self.hashes)

    def merge(self, other: Self, capacity: int, surcharge: int = 0) -> Self:
        both = super().merge(other, capacity, surcharge)
        kept = np.concatenate([self.priorities, other.priorities]) > both.threshold
        return replace(both, hashes=np.concatenate([self.hashes, other.hashes])[kept])

    def where(self, kept: Mask) -> Self:
        return replace(super().where(kept), hashes=self.hashes[kept])

    def _costs(self) -> Integers:
        return np.ones(len(self.rows), np.intp)

    def _chosen(self, more: Floats, kept: Mask) -> Floats:
        return np.concatenate([self.rows, more]).compress(kept, axis=0)


@stored("frame")
@dataclass(frozen=True)
class Frame(ByFields):
    """A raw row has a cell for each feature, NaN where it is absent, and then the target.

    Its point is (1, gaps, values). A feature that has ever been absent has a gap, which is 1
    there. One that has ever varied has a standardised value, which is 0 there. So a category is
    just a gap, a constant is nothing, and to a late feature all earlier rows are gaps. The arrays
    have an entry for the target too, whose value comes last.
    """

    features: tuple[Token, ...]
    lowest: Floats
    highest: Floats
    gappy: Mask
    centres: Floats
    scales: Floats

    @classmethod
    def of(cls, features: tuple[Token, ...], rows: Floats) -> "Frame":
        """One that has room for these rows, and is still to be centred."""
        lowest, highest = (
            np.fmin.reduce(rows, initial=np.inf),
            np.fmax.reduce(rows, initial=-np.inf),
        )
        ones = np.ones(len(features) + 1)
        return cls(features, lowest, highest, np.logical_or.reduce(np.isnan(rows)), 0 * ones, ones)

    @cached_property
    def varying(self) -> Mask:
        is_more_than_rounding = self.highest - self.lowest > 4e-15 * np.abs(self.highest)
        return np.append(is_more_than_rounding[:-1], True)

    @cached_property
    def gap_columns(self) -> Integers:
        """Where each feature's gap is in a point, if it has one."""
        return np.cumsum(self.gappy)

    @cached_property
    def value_columns(self) -> Integers:
        columns: Integers = self.gappy.sum() + np.cumsum(self.varying)
        return columns

    @property
    def width(self) -> int:
        return int(self.value_columns[-1]) + 1

    def points(self, rows: Floats) -> Floats:
        """As columns."""
        cells, points = rows.T, np.ones((self.width, len(rows)))
        gaps, values = np.split(points[1:], [self.gap_columns[-1]])
        np.isnan(cells[self.gappy], out=gaps)
        np.subtract(cells[self.varying], self.centres[self.varying, None], out=values)
        values /= self.scales[self.varying, None]
        if len(gaps):
            values[np.isnan(values)] = 0
        return points

    def arranged(self, cells: Floats, features: tuple[Token, ...], absent: float) -> Floats:
        """Move the last axis from this frame's features to others."""
        if features == self.features:
            return cells
        index = {feature: i for i, feature in enumerate(self.features)}
        places = [index.get(feature, -1) for feature in features]
        padded = np.concatenate([cells, np.full((*cells.shape[:-1], 1), absent)], axis=-1)
        return padded.take([*places, len(self.features)], axis=-1)

    def joined(self, other: "Frame", features: tuple[Token, ...]) -> "Frame":
        """One with room for the rows of both, centred like this one."""
        sides = [side for side in (self, other) if np.isfinite(side.lowest[-1])] or [self]
        return Frame(
            features,
            np.min([side.arranged(side.lowest, features, np.inf) for side in sides], axis=0),
            np.max([side.arranged(side.highest, features, -np.inf) for side in sides], axis=0),
            np.any([side.arranged(side.gappy * 1.0, features, 1) for side in sides], axis=0),
            self.arranged(self.centres, features, 0),
            self.arranged(self.scales, features, 1),
        )

    def has_columns_of(self, other: "Frame") -> bool:
        """Given that it has room for the other's rows."""
        return (self.features, self.width) == (other.features, other.width)

    def centred(self, rows: Floats, scarce: Mask) -> "Frame":
        """On a sample of rows. A feature that does not vary there is scaled by its range. A few
        values may be close by chance, so a scarce one is scaled by its size if that is more."""
        ordered, counts = np.sort(rows, axis=0), (~np.isnan(rows)).sum(axis=0)
        columns, tail = np.arange(rows.shape[1]), (TAIL * counts).astype(int)
        low, middle, high = (ordered[at, columns] for at in (tail, counts // 2, counts - 1 - tail))
        middle = np.where(counts, middle, np.nan_to_num(self.lowest, posinf=0))
        offsets, counts = rows.clip(low, high) - middle, np.maximum(counts, 1)
        shifts = np.nansum(offsets, axis=0) / counts
        scales = np.sqrt(np.nansum((offsets - shifts) ** 2, axis=0) / counts)
        ranges = np.where(self.lowest < self.highest, (self.highest - self.lowest) / 2, 1)
        least = np.maximum(scarce * np.abs(middle) / 2, SMALLEST_SCALE)
        scales = np.maximum(np.where(scales > 0, scales, ranges), least)
        return replace(self, centres=middle + shifts, scales=scales)

    def in_terms_of(self, other: "Frame") -> Floats:
        """The matrix that takes the other's point for a row to this one's."""
        unit = np.eye(other.width)
        gaps, values, centres = (
            other.arranged(cells, self.features, 0)
            for cells in (
                unit[:, other.gap_columns] * other.gappy,
                unit[:, other.value_columns] * other.varying * other.scales,
                other.centres,
            )
        )
        gaps[0] += other.arranged(np.zeros_like(other.centres), self.features, 1)
        values = (values + (unit[:, :1] - gaps) * (centres - self.centres)) / self.scales
        return np.vstack([unit[0], gaps.T[self.gappy], values.T[self.varying]])
