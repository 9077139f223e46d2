"""All that is kept of a stream of rows."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from streamspec.sketches.frame import Frame, RowSample
from streamspec.sketches.gram import Gram
from streamspec.sketches.residual_moments import Aim, ResidualMoments
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.solvers.regimes import Rows
from streamspec.solvers.ridge import Line
from streamspec.storage.codec import stored
from streamspec.types import Floats, Mask, Token

SAMPLED_ROWS, ROWS_A_COEFFICIENT, MOST_SAMPLED_ROWS = 6000, 12, 24_000
FEW_CATEGORIES, REPEATED, COMMON = 12, 5, 0.003
"""A column with more values than this may hold ids. Then a value is a feature only once it has
been in so many rows, and in such a share of them."""


class Plan(NamedTuple):
    max_features: int
    aim: Aim


@stored("table")
@dataclass(frozen=True)
class Table:
    """A numeric feature is known by the token (name,), and a category by (name, value)."""

    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    frame: Frame = field(default_factory=lambda: Frame.of((), np.zeros((0, 1))))
    gram: Gram = field(default_factory=lambda: Gram.of(np.zeros((2, 0)), np.zeros(0), 1))
    sample: RowSample = field(default_factory=lambda: RowSample(np.zeros((0, 1))))
    moments: ResidualMoments | None = None  # not needed while the sample holds every row
    powers: Floats = field(default_factory=lambda: np.zeros(0))  # when the frame was centred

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

    def decayed(self, factor: float) -> "Table":
        if factor == 1:
            return self
        return replace(
            self,
            vocabulary=self.vocabulary.decayed(factor),
            gram=self.gram.decayed(factor),
            sample=self.sample.decayed(factor),
            moments=self.moments and self.moments.decayed(factor),
        )

    def admitting(self, more: Vocabulary, plan: Plan) -> tuple[Vocabulary, tuple[Token, ...]]:
        """The counts of both, and the tokens that are features from now on."""
        vocabulary = self.vocabulary.merged(more, plan.max_features).vocabulary
        tokens: Any = vocabulary.tokens
        rivals, known = Counter(token[:-1] for token in tokens), set(self.frame.features)
        totals = dict.fromkeys(rivals, 0.0)
        for token, frequency in zip(tokens, vocabulary.frequency.tolist(), strict=True):
            totals[token[:-1]] += frequency

        def is_admitted(token: Any, support: float, frequency: float) -> bool:
            if not (column := token[:-1]):
                return support >= REPEATED or rivals[column] <= plan.max_features
            is_common = frequency >= COMMON * totals[column] / (1 + (token in known))
            return rivals[column] <= FEW_CATEGORIES or (support >= REPEATED and is_common)

        rows = zip(vocabulary.words, vocabulary.support, vocabulary.frequency, strict=False)
        admitted = {row[0] for row in rows if is_admitted(*row)}
        if admitted == known:
            return vocabulary, self.frame.features
        return vocabulary, tuple(sorted(admitted, key=_natural_order))

    def left_out(self) -> list[Token]:
        """The columns that are in enough rows to matter, and yet have no feature."""
        features: Any = self.frame.features
        tokens: Any = self.vocabulary.tokens
        rows = Counter[Token]()
        for token, support in zip(tokens, self.vocabulary.support.tolist(), strict=True):
            rows[token[0]] += support
        used = {feature[0] for feature in features}
        return [name for name, count in rows.items() if count >= REPEATED and name not in used]

    def widened(
        self, vocabulary: Vocabulary, frame: Frame, raw: Floats, weights: Floats
    ) -> "Table":
        """Ready for these raw rows of a block or a shard, for which `frame` has room too."""
        table = replace(self, vocabulary=vocabulary)
        is_alike = self.gram.weight and frame.has_columns_of(self.frame)
        if is_alike and np.abs(np.log2(table._powers(raw, weights) / self.powers)).max() < 1:
            return replace(table, frame=frame)
        mine = self.frame.arranged(self.sample.rows, frame.features, np.nan)
        table = table.reframed(frame.centred(np.concatenate([mine, raw]), table._scarce(frame)))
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

    def absorbed(self, raw: Floats, rows: Rows, plan: Plan, rng: np.random.Generator) -> "Table":
        """Add a block, in this table's frame."""
        points, weights, _ = rows
        new, offered = (
            self.gram.merged(Gram.of(points, weights, 1)),
            RowSample.of(raw, weights, rng),
        )
        table = replace(self, gram=new, sample=self.sample.merged(offered, self._capacity(plan)))
        if self.moments:
            moments = self.moments.absorbed(points, weights, table.line)
            if 2 * moments.age > new.weight:
                moments = moments.aimed(new, table.line, plan.aim)
        elif len(table.sample.rows) < len(self.sample.rows) + len(raw):
            points = np.hstack([self.frame.points(self.sample.rows), points])
            weights = np.append(self.sample.weights, weights)
            moments = ResidualMoments.of(points, weights, table.line, plan.aim)
        else:
            return table
        return replace(table, moments=moments)

    def merged(self, other: "Table", plan: Plan) -> "Table":
        """Add a shard, in this table's frame."""
        sample = self.sample.merged(other.sample, self._capacity(plan))
        table = replace(self, gram=self.gram.merged(other.gram), sample=sample)
        is_whole = len(sample.rows) == len(self.sample.rows) + len(other.sample.rows)
        if is_whole and not (self.moments or other.moments):
            return table
        mine, theirs = (side._moments_under(table.line, plan.aim) for side in (self, other))
        return replace(table, moments=mine.merged(theirs, table.gram, table.line, plan.aim))

    def _moments_under(self, line: Line, aim: Aim) -> ResidualMoments:
        if self.moments:
            return self.moments
        points = self.frame.points(self.sample.rows)
        return ResidualMoments.of(points, self.sample.weights, line, aim)

    def _capacity(self, plan: Plan) -> int:
        wanted = ROWS_A_COEFFICIENT * plan.aim.n_experts * self.frame.width
        return min(max(SAMPLED_ROWS, wanted), MOST_SAMPLED_ROWS)

    def _powers(self, raw: Floats, weights: Floats) -> Floats:
        """Each value's mean square with these rows, which any drift of centre or scale changes."""
        sums = np.diag(self.gram.sums) + self.frame.points(raw) ** 2 @ weights
        powers: Floats = np.abs(sums[self.frame.gap_columns[-1] + 1 :]) / (sums[0] or 1) + 1e-100
        powers[self._scarce(self.frame)[self.frame.varying]] = 1e-200  # until it is no longer
        return powers

    def _scarce(self, frame: Frame) -> Mask:
        support = dict(zip(self.vocabulary.words, self.vocabulary.support.tolist(), strict=False))
        is_few = [support[feature] <= REPEATED for feature in frame.features]
        scarce: Mask = frame.gappy & np.array([*is_few, False])
        return scarce


def _natural_order(token: Any) -> tuple[list[str], str]:
    """x9 comes before x10."""
    return [re.sub(r"\d+", lambda run: run[0].zfill(20), str(part)) for part in token], repr(token)
