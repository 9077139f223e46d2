"""All that is kept of a stream of rows."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from streamspec.sketches.features import REPEATED, admitted, places_of, support_of
from streamspec.sketches.frame import Frame, RowSample
from streamspec.sketches.gram import Gram
from streamspec.sketches.residual_moments import Aim, ResidualMoments
from streamspec.sketches.token_stats import Hashes, TokenStats
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.solvers.regimes import Rows
from streamspec.solvers.ridge import Line
from streamspec.storage.codec import stored
from streamspec.types import Floats, Mask, Token

SAMPLED_ROWS, ROWS_A_COEFFICIENT = 6000, 12


class Plan(NamedTuple):
    max_features: int
    aim: Aim


@stored("table")
@dataclass(frozen=True)
class Table:
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    frame: Frame = field(default_factory=lambda: Frame.of((), np.zeros((0, 1))))
    gram: Gram = field(default_factory=lambda: Gram.of(np.zeros((2, 0)), np.zeros(0), 1))
    sample: RowSample = field(default_factory=lambda: RowSample(np.zeros((0, 1))))
    moments: ResidualMoments | None = None  # not needed while the sample holds every row
    powers: Floats = field(default_factory=lambda: np.zeros(0))  # when the frame was centred
    stats: TokenStats = field(default_factory=TokenStats)

    @property
    def line(self) -> Line:
        return self.gram.line

    def rows(self, raw: Floats, weights: Floats) -> Rows:
        frame = self.frame
        return Rows(frame.points(raw), weights, frame.gap_columns[frame.gappy & frame.varying])

    def residual_moments(self, aim: Aim) -> ResidualMoments:
        if self.moments:
            return self.moments.aimed(self.gram, self.line, aim)
        return self._moments_under(self.line, aim)

    def decay(self, factor: float) -> "Table":
        if factor == 1:
            return self
        return replace(
            self,
            vocabulary=self.vocabulary.decay(factor),
            stats=replace(self.stats, text_columns=self.stats.text_columns.decay(factor)),
            gram=self.gram.decay(factor),
            sample=self.sample.decay(factor),
            moments=self.moments and self.moments.decay(factor),
        )

    def admitting(
        self, more: Vocabulary, stats: TokenStats, plan: Plan
    ) -> tuple["Table", tuple[Token, ...]]:
        """This table with the tokens of both, and those that are features from now on."""
        vocabulary = self.vocabulary.merge(more, plan.max_features).vocabulary
        stats = self.stats.merge(stats, self.vocabulary, more, vocabulary)
        features = admitted(vocabulary, stats, self.frame.features, plan.max_features)
        return replace(self, vocabulary=vocabulary, stats=stats), features

    def widened(self, frame: Frame, raw: Floats, weights: Floats) -> "Table":
        """Ready for these raw rows of a block or a shard, for which `frame` has room too."""
        is_alike = self.gram.weight and frame.has_columns_of(self.frame)
        if is_alike and np.abs(np.log2(self._powers(raw, weights) / self.powers)).max() < 1:
            return replace(self, frame=frame)
        mine = self.frame.arranged(self.sample.rows, frame.features, np.nan)
        table = self.reframed(frame.centred(np.concatenate([mine, raw]), self._scarce(frame)))
        return replace(table, powers=table._powers(raw, weights))

    def reframed(self, frame: Frame) -> "Table":
        forth, back = frame.in_terms_of(self.frame), self.frame.in_terms_of(frame)
        rows = self.frame.arranged(self.sample.rows, frame.features, np.nan)
        return replace(
            self,
            frame=frame,
            gram=self.gram.transformed(forth),
            sample=replace(self.sample, rows=rows),
            moments=self.moments and self.moments.reframed(forth, back),
        )

    def backfill(self, before: tuple[Token, ...]) -> "Table":
        """Enter each category that was not a feature `before` in the sampled rows that had it.

        It takes some rows to tell a category from an identifier. Without this they would count as
        rows with no category, which would be most of a small or a sorted table.
        """
        features: Any = self.frame.features
        if features == before:
            return self
        frame, sample, known = self.frame, self.sample, set(before)
        raw, lowest, highest = sample.rows.copy(), frame.lowest.copy(), frame.highest.copy()
        is_changed = np.zeros(len(raw), bool)
        for column, place in enumerate(places_of(self.vocabulary, features).tolist()):
            if len(features[column]) > 1 and features[column] not in known:
                had_it = np.isin(sample.hashes, self.stats.rows_with(place))
                raw[had_it, column] = lowest[column] = highest[column] = 1
                is_changed |= had_it
        # The Gram matrix gains w (new newᵀ - old oldᵀ), in a form that cancels no large terms.
        old, new = (frame.points(rows[is_changed]) for rows in (sample.rows, raw))
        half = ((new - old) * sample.weights[is_changed]) @ (new + old).T / 2
        return replace(
            self,
            frame=replace(frame, lowest=lowest, highest=highest),
            gram=replace(self.gram, sums=self.gram.sums + half + half.T),
            sample=replace(sample, rows=raw),
        )

    def update(
        self, raw: Floats, hashes: Hashes, rows: Rows, plan: Plan, rng: np.random.Generator
    ) -> "Table":
        """Add a block, in this table's frame."""
        points, weights, _ = rows
        block = replace(RowSample.of(raw, weights, rng), hashes=hashes[weights > 0])
        sample = self.sample.merge(block, self._capacity(plan))
        table = replace(self, gram=self.gram.merge(Gram.of(points, weights, 1)), sample=sample)
        if self.moments:
            moments = self.moments.update(points, weights, table.line)
            if 2 * moments.age > table.gram.weight:
                moments = moments.aimed(table.gram, table.line, plan.aim)
        elif len(table.sample.rows) < len(self.sample.rows) + len(raw):
            points = np.hstack([self.frame.points(self.sample.rows), points])
            weights = np.append(self.sample.weights, weights)
            moments = ResidualMoments.of(points, weights, table.line, plan.aim)
        else:
            return table
        return replace(table, moments=moments)

    def merge(self, other: "Table", plan: Plan) -> "Table":
        """Add a shard, in this table's frame."""
        sample = self.sample.merge(other.sample, self._capacity(plan))
        table = replace(self, gram=self.gram.merge(other.gram), sample=sample)
        is_whole = len(sample.rows) == len(self.sample.rows) + len(other.sample.rows)
        if is_whole and not (self.moments or other.moments):
            return table
        mine, theirs = (side._moments_under(table.line, plan.aim) for side in (self, other))
        return replace(table, moments=mine.merge(theirs, table.gram, table.line, plan.aim))

    def _moments_under(self, line: Line, aim: Aim) -> ResidualMoments:
        if self.moments:
            return self.moments
        points = self.frame.points(self.sample.rows)
        return ResidualMoments.of(points, self.sample.weights, line, aim)

    def _capacity(self, plan: Plan) -> int:
        """Narrow rows are cheap, and their lines cross in ways that few rows cannot tell apart."""
        width = self.frame.width
        wanted = max(
            ROWS_A_COEFFICIENT * plan.aim.n_experts * width, SAMPLED_ROWS * 100 // width**2
        )
        return min(max(SAMPLED_ROWS, wanted), 4 * SAMPLED_ROWS)

    def _powers(self, raw: Floats, weights: Floats) -> Floats:
        """Each value's mean square with these rows, which any drift of centre or scale changes."""
        sums = np.diag(self.gram.sums) + self.frame.points(raw) ** 2 @ weights
        powers: Floats = np.abs(sums[self.frame.gap_columns[-1] + 1 :]) / (sums[0] or 1) + 1e-100
        powers[self._scarce(self.frame)[self.frame.varying]] = 1e-200  # until it is no longer
        return powers

    def _scarce(self, frame: Frame) -> Mask:
        is_few = support_of(self.vocabulary, frame.features) <= REPEATED
        scarce: Mask = frame.gappy & np.append(is_few, False)
        return scarce
