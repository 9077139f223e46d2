"""All that is kept of a stream of rows: token counts, moments and a bounded sample."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from streamspec.sketches.date_names import MAX_PART_FEATURES, find_trends
from streamspec.sketches.encoding import Feature, RowEncoder
from streamspec.sketches.features import MIN_DISTINCT_ROWS, locate_features, select_features
from streamspec.sketches.gram import Gram
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.residual_moments import MomentConfig, ResidualMoments
from streamspec.sketches.token_stats import Hashes, TokenStats, no_hashes
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.solvers.mixture_regression import WeightedPoints
from streamspec.solvers.ridge import RidgeLine
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Mask

MIN_SAMPLE_ROWS = 6000
"""The least capacity of the sample. The greatest is four times as much."""
SAMPLE_ROWS_PER_COEFFICIENT = 12


class RegressionSketchConfig(NamedTuple):
    """The settings that bound a sketch."""

    max_features: int
    moments: MomentConfig


@stored("row_sample")
@dataclass(frozen=True)
class RowSample(Reservoir):
    """A priority sample of raw rows, with a hash of each. Its capacity counts rows."""

    hashes: Hashes = field(default_factory=no_hashes)
    """Of each row as it came, including the cells that were not features. 0 if that is unknown."""

    def __post_init__(self) -> None:
        if len(self.hashes) != len(self.rows):
            object.__setattr__(self, "hashes", np.zeros(len(self.rows), np.uint64))

    def decay(self, factor: float) -> Self:
        """Multiply every row's weight by a factor."""
        return replace(super().decay(factor), hashes=self.hashes)

    def merge(self, other: Self, capacity: int, record_cost: int = 0) -> Self:
        """Keep the rows of both that have the highest priorities."""
        both = super().merge(other, capacity, record_cost)
        kept = np.concatenate([self.priorities, other.priorities]) > both.threshold
        return replace(both, hashes=np.concatenate([self.hashes, other.hashes])[kept])

    def where(self, kept: Mask) -> Self:
        """Keep some of the rows."""
        return replace(super().where(kept), hashes=self.hashes[kept])

    def _costs(self) -> Integers:
        return np.ones(len(self.rows), np.intp)

    def _select_rows(self, more: Floats, kept: Mask) -> Floats:
        return np.concatenate([self.rows, more]).compress(kept, axis=0)


@stored("table", encoder="frame", mean_squares="powers")
@dataclass(frozen=True)
class RegressionSketch:
    """A bounded summary of weighted rows, which can be decayed and merged.

    `gram` and `moments` are sums over the encoder's points. When the features or their scales
    change, so does the encoder, and the sums are mapped to the new coordinates exactly.
    """

    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    encoder: RowEncoder = field(default_factory=lambda: RowEncoder.from_rows((), np.zeros((0, 1))))
    gram: Gram = field(default_factory=lambda: Gram.from_points(np.zeros((2, 0)), np.zeros(0), 1))
    sample: RowSample = field(default_factory=lambda: RowSample(np.zeros((0, 1))))
    moments: ResidualMoments | None = None  # None while the sample holds every row
    mean_squares: Floats = field(default_factory=lambda: np.zeros(0))  # when last standardised
    stats: TokenStats = field(default_factory=TokenStats)

    @property
    def line(self) -> RidgeLine:
        """The least-squares line, in the encoder's coordinates."""
        return self.gram.line

    def encode(self, raw: Floats, weights: Floats) -> WeightedPoints:
        """Turn raw rows into the points that EM takes."""
        encoder = self.encoder
        indicators = encoder.indicator_positions[encoder.has_missing & encoder.has_value]
        return WeightedPoints(encoder.encode(raw), weights, indicators)

    def residual_moments(self, config: MomentConfig) -> ResidualMoments:
        """Return the moments of the whole stream, on the best axes that are known."""
        if self.moments:
            return self.moments.update_axes(self.gram, self.line, config)
        return self._moments_of_sample(self.line, config)

    def decay(self, factor: float) -> "RegressionSketch":
        """Multiply every row's weight by a factor."""
        if factor == 1:
            return self
        return replace(
            self,
            vocabulary=self.vocabulary.decay(factor),
            stats=replace(self.stats, text_columns=self.stats.text_columns.decay(factor)),
            gram=self.gram.decay(factor),
            sample=self.sample.decay(factor),
            moments=self.moments.decay(factor) if self.moments else None,
        )

    # The rows of a buffer or a shard are added in three steps: tokens, encoder, and sums.

    def add_tokens(
        self, vocabulary: Vocabulary, stats: TokenStats, max_features: int
    ) -> tuple["RegressionSketch", tuple[Feature, ...]]:
        """Add the token counts of new rows. Return the sketch, and the features from now on."""
        has_dates = find_trends(self.encoder.features)
        capacity = max_features + (MAX_PART_FEATURES if has_dates else 0)
        merged = self.vocabulary.merge(vocabulary, capacity).vocabulary
        stats = self.stats.merge(stats, self.vocabulary, vocabulary, merged)
        features = select_features(merged, stats, self.encoder.features, max_features)
        return replace(self, vocabulary=merged, stats=stats), features

    def adapt_encoder(
        self, encoder: RowEncoder, raw: Floats, weights: Floats
    ) -> "RegressionSketch":
        """Switch to an encoder that also covers new raw rows.

        It is standardised again if its layout is new, or a mean square has doubled or halved.
        """
        if self.gram.weight and encoder.has_layout_of(self.encoder):
            drift = np.log2(self._measure_mean_squares(raw, weights) / self.mean_squares)
            if np.abs(drift).max() < 1:
                return replace(self, encoder=encoder)
        sampled = self.encoder.align(self.sample.rows, encoder.features, np.nan)
        encoder = encoder.standardise(np.concatenate([sampled, raw]), self._is_scarce(encoder))
        sketch = self.reencode(encoder)
        return replace(sketch, mean_squares=sketch._measure_mean_squares(raw, weights))

    def reencode(self, encoder: RowEncoder) -> "RegressionSketch":
        """Map the sums and the sample to another encoder's coordinates."""
        to_new, to_old = encoder.matrix_from(self.encoder), self.encoder.matrix_from(encoder)
        rows = self.encoder.align(self.sample.rows, encoder.features, np.nan)
        return replace(
            self,
            encoder=encoder,
            gram=self.gram.transform(to_new),
            sample=replace(self.sample, rows=rows),
            moments=self.moments.transform(to_new, to_old) if self.moments else None,
        )

    def backfill(self, old_features: tuple[Feature, ...]) -> "RegressionSketch":
        """Enter each category that has just become a feature in the sampled rows that had it.

        It takes some rows to tell a category from an identifier. Without this they would count as
        rows with no category, which would be most of a small or a sorted table.
        """
        encoder, sample = self.encoder, self.sample
        if encoder.features == old_features:
            return self
        raw = self.enter_categories(sample.rows, sample.hashes, old_features)
        is_entered = np.isnan(sample.rows) & ~np.isnan(raw)
        is_changed, is_new = is_entered.any(axis=1), is_entered.any(axis=0)
        minimum, maximum = (np.where(is_new, 1, end) for end in (encoder.minimum, encoder.maximum))
        # The Gram matrix gains w (new newᵀ - old oldᵀ), in a form that cancels no large terms.
        old, new = encoder.encode(sample.rows[is_changed]), encoder.encode(raw[is_changed])
        half = ((new - old) * sample.weights[is_changed]) @ (new + old).T / 2
        return replace(
            self,
            encoder=replace(encoder, minimum=minimum, maximum=maximum),
            gram=replace(self.gram, sums=self.gram.sums + half + half.T),
            sample=replace(sample, rows=raw),
        )

    def enter_categories(
        self, raw: Floats, hashes: Hashes, old_features: tuple[Feature, ...]
    ) -> Floats:
        """Return earlier raw rows with the categories that they had before those were features."""
        features, known = self.encoder.features, set(old_features)
        if features == old_features:
            return raw
        raw, positions = raw.copy(), locate_features(self.vocabulary, features).tolist()
        for column, feature in enumerate(features):
            if len(feature) > 1 and feature not in known:
                raw[np.isin(hashes, self.stats.row_hashes(positions[column])), column] = 1
        return raw

    def update(
        self,
        raw: Floats,
        hashes: Hashes,
        data: WeightedPoints,
        config: RegressionSketchConfig,
        rng: np.random.Generator,
    ) -> "RegressionSketch":
        """Add rows to the sums and the sample. `data` is the same rows, encoded."""
        points, weights = data.points, data.weights
        new_rows = replace(RowSample.of(raw, weights, rng), hashes=hashes[weights > 0])
        sample = self.sample.merge(new_rows, self._sample_capacity(config))
        gram = self.gram.merge(Gram.from_points(points, weights, 1))
        moments = None
        if self.moments:
            moments = self.moments.update(points, weights, gram.line)
            if 2 * moments.age > gram.weight:  # the stream has doubled since the axes were chosen
                moments = moments.update_axes(gram, gram.line, config.moments)
        elif len(sample.rows) < len(self.sample.rows) + len(raw):
            # The sample drops rows for the first time, so the moments start, from all the rows.
            points = np.hstack([self.encoder.encode(self.sample.rows), points])
            weights = np.append(self.sample.weights, weights)
            moments = ResidualMoments.from_points(points, weights, gram.line, config.moments)
        return replace(self, gram=gram, sample=sample, moments=moments)

    def merge(
        self, other: "RegressionSketch", config: RegressionSketchConfig
    ) -> "RegressionSketch":
        """Add the sums and the sample of a shard that has the same encoder."""
        sample = self.sample.merge(other.sample, self._sample_capacity(config))
        gram = self.gram.merge(other.gram)
        has_dropped_rows = len(sample.rows) < len(self.sample.rows) + len(other.sample.rows)
        moments = None
        if has_dropped_rows or self.moments or other.moments:
            mine = self.moments or self._moments_of_sample(gram.line, config.moments)
            theirs = other.moments or other._moments_of_sample(gram.line, config.moments)
            moments = mine.merge(theirs, gram, gram.line, config.moments)
        return replace(self, gram=gram, sample=sample, moments=moments)

    def _moments_of_sample(self, line: RidgeLine, config: MomentConfig) -> ResidualMoments:
        points = self.encoder.encode(self.sample.rows)
        return ResidualMoments.from_points(points, self.sample.weights, line, config)

    def _sample_capacity(self, config: RegressionSketchConfig) -> int:
        width = self.encoder.width
        for_coefficients = SAMPLE_ROWS_PER_COEFFICIENT * config.moments.n_experts * width
        # Narrow rows are cheap, and their lines cross in ways that few rows cannot tell apart.
        for_narrow_rows = MIN_SAMPLE_ROWS * 100 // width**2
        return min(max(MIN_SAMPLE_ROWS, for_coefficients, for_narrow_rows), 4 * MIN_SAMPLE_ROWS)

    def _measure_mean_squares(self, raw: Floats, weights: Floats) -> Floats:
        """Return each standardised value's mean square, with new rows. Any drift changes it."""
        encoder = self.encoder
        sums = np.diag(self.gram.sums) + encoder.encode(raw) ** 2 @ weights
        of_values = sums[encoder.indicator_positions[-1] + 1 :]
        mean_squares: Floats = np.abs(of_values) / (sums[0] or 1) + 1e-100
        # With this marker, a feature is standardised again as soon as it stops being scarce.
        mean_squares[self._is_scarce(encoder)[encoder.has_value]] = 1e-200
        return mean_squares

    def _is_scarce(self, encoder: RowEncoder) -> Mask:
        """Say of each feature, and of the target, whether it is missing in all but a few rows."""
        support = self.vocabulary.support[locate_features(self.vocabulary, encoder.features)]
        is_scarce: Mask = encoder.has_missing & np.append(support <= MIN_DISTINCT_ROWS, False)
        return is_scarce
