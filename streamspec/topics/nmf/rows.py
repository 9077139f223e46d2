"""All that is remembered of a stream of non-negative rows."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streamspec.sketches.counts import reduce_rows, row_sums, self_pairs, with_values
from streamspec.sketches.extreme_points import ExtremePoints
from streamspec.sketches.low_rank import sketch_rank
from streamspec.sketches.reindexing import Reindexing, in_column_order
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.second_moment import SecondMoment
from streamspec.sketches.vocabulary import Pinned, Vocabulary
from streamspec.storage.codec import stored
from streamspec.topics.background import Background
from streamspec.topics.corpus import JUDGE_ENTRIES, JUDGE_SHARE, SPARE_CORNERS, admitted
from streamspec.topics.influence import COPIED, length_weights, within_copy_limit
from streamspec.topics.rank import Rank, estimate_rank
from streamspec.topics.records import Table
from streamspec.topics.sharing import upgrade_vocabulary
from streamspec.types import Floats, Mask, Sparse

OUTSIZED, LONGEST_SHARE, LONGEST_ROWS = 3.0, 0.01, 3
"""A row weighs at most as one this many times as long as all but the longest few. In prose, where
length says nothing of importance, it weighs at most as the median row."""
LENGTHS = 2 ** np.arange(-40, 52, 0.25)
PROSE = 10
"""Function words that show a stream to be prose. A table's columns may well be "a", "in", "out"."""
UNCOUNTED = 1e6
"""Real values are scaled up to this sum, so that the allowance for counting noise vanishes."""
STEADY = 0.85
"""Whole numbers are not counts if the moment leaves them less than this of a Poisson variance."""


class Plan(NamedTuple):
    n_components: int
    max_vocabulary: int
    filter_words: bool
    sampled_entries: int
    row_cost: int


@stored("nmf_rows")
@dataclass(frozen=True)
class Rows:
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    background: Background = field(default_factory=Background)
    pairs: SecondMoment = field(default_factory=SecondMoment)  # Σ x xᵀ, with 0 in the gaps
    extremes: ExtremePoints = field(default_factory=ExtremePoints)
    sums: Floats = field(default_factory=lambda: np.zeros((0, 3)))  # x, x², and x in rows of counts
    sample: Reservoir = field(default_factory=Reservoir)
    judges: Reservoir = field(default_factory=Reservoir)
    sizes: Floats = field(default_factory=lambda: np.zeros(len(LENGTHS)))  # a histogram of ‖x‖
    documents: float = 0.0
    estimated_rank: Rank | None = None  # at the last refresh, if the rows are counts

    def __post_init__(self) -> None:
        upgrade_vocabulary(self)

    @property
    def ignored(self) -> Mask:
        mask, tokens = self.background.mask, self.vocabulary.tokens
        function_words = np.flatnonzero(mask & (self.background.as_function > 0))
        return mask & (sum(len(str(tokens[row])) > 1 for row in function_words) >= PROSE)

    @property
    def rank(self) -> Rank:
        return self.estimated_rank or Rank.of_sketch(self.pairs)

    def with_rank(self, plan: Plan, rng: np.random.Generator) -> "Rows":
        """Real values have no noise of counting, so for them the sketch's own rank stands."""
        rank = None
        if self._are_counts:
            sample = replace(self.sample, rows=zero_filled(self.sample.rows))
            rank = estimate_rank(replace(self, sample=sample), sketch_rank(plan.n_components), rng)
        return replace(self, estimated_rank=rank)

    @property
    def _are_counts(self) -> bool:
        total, _, counts = self.sums.sum(axis=0)
        return bool(len(self.pairs.values) and counts >= 0.99 * total)

    def counted_rank(self) -> int | None:
        """If the rows are counts, the most components that are not just the noise of counting."""
        (total, squares, counts), pairs = self.sums.T, self.pairs
        if not self._are_counts or squares.sum() < 1.0001 * total.sum():  # flags are no counts
            return None
        rank = self.rank.clear
        left = squares - pairs.basis[:, :rank] ** 2 @ pairs.values[:rank] * pairs.spread**2
        too_steady = left < counts * (STEADY - 4 / np.sqrt(self.documents))
        return None if counts @ too_steady > 0.05 * counts.sum() else self.rank.most

    def n_corners(self, plan: Plan) -> int:
        return min(plan.n_components + SPARE_CORNERS, self.rank.most, len(self.pairs.values))

    def decay(self, factor: float) -> "Rows":
        names = ("vocabulary", "background", "pairs", "sample", "judges")
        faded = {name: getattr(self, name).decay(factor) for name in names}
        return replace(
            self, **faded, **{n: getattr(self, n) * factor for n in ("sums", "sizes", "documents")}
        )

    def update(
        self, block: Table, weights: Floats, plan: Plan, pinned: Pinned, rng: np.random.Generator
    ) -> tuple["Rows", Reindexing, Reservoir]:
        """Also returns how the features moved, and the block's rows that HALS may see."""
        known = zero_filled(block.counts)
        entries = np.where(_norms(known) > self._outsized, COPIED, np.diff(known.indptr))
        weights, capacity = weights * within_copy_limit(known, entries), plan.max_vocabulary
        union = admitted(self.vocabulary, self.documents, block, weights, capacity, pinned)
        rows = in_column_order(union.theirs.columns(block.counts))
        new = self._renumbered(union.mine, union.vocabulary)
        if plan.filter_words:
            new = new._examining(rows, weights)
        rows = Reindexing.keeping(~new.ignored).columns(rows)
        new, weights = new._sizing(zero_filled(rows), weights * (np.diff(rows.indptr) > 0))

        judging = rng.random(len(weights)) < JUDGE_SHARE
        lesson = Reservoir.of(rows, weights * ~judging, rng)
        if plan.sampled_entries:
            new = new._with_samples(lesson, Reservoir.of(rows, weights * judging, rng), plan)
        return new._with_moments(zero_filled(rows), weights, plan, rng), union.mine, lesson

    def merge(
        self, other: "Rows", plan: Plan, pinned: Pinned, rng: np.random.Generator
    ) -> tuple["Rows", Reindexing]:
        union = self.vocabulary.merge(other.vocabulary, plan.max_vocabulary, pinned)
        new = self._renumbered(union.mine, union.vocabulary)
        other = other._renumbered(union.theirs, union.vocabulary)
        joined = replace(
            new._with_samples(other.sample, other.judges, plan),
            background=new.background.merge(other.background),
            pairs=new.pairs.merge(other.pairs, sketch_rank(plan.n_components)),
            **{n: getattr(new, n) + getattr(other, n) for n in ("sums", "sizes", "documents")},
        )
        return joined._without_ignored(), union.mine

    def recounted(self, plan: Plan, rng: np.random.Generator) -> "Rows":
        frequency, k = self.vocabulary.evidence, self.n_corners(plan)
        extremes = ExtremePoints.recount(self.pairs, frequency, k, rng, self.rank.fits(k))
        return replace(self, extremes=extremes)

    def _sizing(self, rows: Sparse, weights: Floats) -> tuple["Rows", Floats]:
        """Count the rows by their lengths, and weigh the outsized ones down."""
        norms, documents = _norms(rows), self.documents + float(weights.sum())
        bins = np.searchsorted(LENGTHS[:-1], norms)
        sizes = self.sizes + np.bincount(bins, weights * (norms > 0), len(LENGTHS))
        new = replace(self, sizes=sizes, documents=documents)
        longest = new._length_below(0.5) if new.ignored.any() else new._outsized
        return new, weights * length_weights(norms, longest) ** 2

    @property
    def _outsized(self) -> float:
        return OUTSIZED * self._length_below(LONGEST_SHARE)

    def _length_below(self, share: float) -> float:
        """That of the longest row once this share of the rows, or a few, are set aside."""
        longer = np.cumsum(self.sizes[::-1])[::-1]
        return float(LENGTHS[np.count_nonzero(longer > max(share * longer[0], LONGEST_ROWS)) - 1])

    def _examining(self, rows: Sparse, weights: Floats) -> "Rows":
        counts = zero_filled(rows)
        weights = weights * length_weights(row_sums(counts))
        background = self.background.counted(counts, weights)
        background = background.examined(counts, weights, self.vocabulary.words)
        return replace(self, background=background)._without_ignored()

    def _without_ignored(self) -> "Rows":
        return self._moved(Reindexing.keeping(~(self.ignored & self.sums.any(axis=1))))

    def _renumbered(self, move: Reindexing, vocabulary: Vocabulary) -> "Rows":
        background = self.background.reindex(move)
        return replace(self._moved(move), vocabulary=vocabulary, background=background)

    def _moved(self, move: Reindexing) -> "Rows":
        names = ("pairs", "extremes", "sample", "judges")
        moved = {name: getattr(self, name).reindex(move) for name in names}
        return replace(self, sums=move.rows(self.sums), **moved)

    def _with_samples(self, sample: Reservoir, judges: Reservoir, plan: Plan) -> "Rows":
        sample = self.sample.merge(sample, plan.sampled_entries, plan.row_cost)
        return replace(
            self, sample=sample, judges=self.judges.merge(judges, JUDGE_ENTRIES, plan.row_cost)
        )

    def _with_moments(
        self, known: Sparse, weights: Floats, plan: Plan, rng: np.random.Generator
    ) -> "Rows":
        are_counts = reduce_rows(np.maximum, known.indptr, known.data % 1) == 0
        squares = with_values(known, known.data.astype(np.float64) ** 2)
        sums = np.column_stack([weights @ known, weights @ squares, (weights * are_counts) @ known])
        factors = np.where(are_counts, 1, UNCOUNTED / (row_sums(known) + 1e-100))
        values = known.data * np.repeat(factors, np.diff(known.indptr))
        scaled = with_values(known, values.astype(np.float32))
        # The sketch divides a row's pairs by their number per token, which these weights undo.
        lengths = row_sums(scaled)
        per_token = lengths - row_sums(scaled, self_pairs(scaled.data)) / np.maximum(lengths, 1)
        rank = sketch_rank(plan.n_components)
        pairs = self.pairs.update(scaled, weights * per_token / factors**2, rank, rng)
        return replace(self, pairs=pairs, sums=self.sums + sums)


def zero_filled(rows: Sparse) -> Sparse:
    return with_values(rows, np.nan_to_num(rows.data))


def _norms(rows: Sparse) -> Floats:
    return np.sqrt(row_sums(rows, rows.data.astype(np.float64) ** 2))
