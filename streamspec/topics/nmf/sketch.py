"""The bounded summary of a stream of non-negative rows, which may be counts or real values."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamspec.sketches.counts import reduce_rows, row_sums, self_pairs, with_values
from streamspec.sketches.extreme_points import ExtremePoints
from streamspec.sketches.reindexing import Reindexing, sort_columns
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.second_moment import SecondMoment
from streamspec.sketches.vocabulary import Pinned, Vocabulary
from streamspec.storage.codec import stored
from streamspec.topics.background import BackgroundWords
from streamspec.topics.counting import MAX_COPIED_TOKENS, length_weights, within_copy_limit
from streamspec.topics.passage_search import PassageSketch
from streamspec.topics.records import DocumentTable
from streamspec.topics.selection import RankEstimate, estimate_rank
from streamspec.topics.sketch import CountSketch, SketchConfig
from streamspec.types import Floats, Mask, Sparse

OUTLIER_FACTOR, TOP_NORM_SHARE, MIN_TOP_ROWS = 3.0, 0.01, 3
"""A row weighs at most as one this many times as long as all but the longest few. In prose, where
length says nothing of importance, it weighs at most as the median row."""
NORM_BINS = 2 ** np.arange(-40, 52, 0.25)
MIN_PROSE_FUNCTION_WORDS = 10
"""Fewer do not show that a stream is prose: a table's columns may well be "a", "in" and "out"."""
REAL_ROW_SUM = 1e6
"""Real values are scaled up to this sum, so that the allowance for counting noise vanishes."""
MIN_POISSON_VARIANCE = 0.85
"""Whole numbers are not counts if the moment leaves them less than this of a Poisson variance."""
SPARE_ANCHORS = 3
"""The heaviest k of a few more components are a better start under an l1 penalty."""


@stored("nmf_rows", validation="judges", norm_histogram="sizes")
@dataclass(frozen=True)
class NmfSketch(CountSketch):
    """The sketch of a stream of rows x. Its words are the features, and its documents the rows."""

    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    background: BackgroundWords = field(default_factory=BackgroundWords)
    pairs: SecondMoment = field(default_factory=SecondMoment)  # Σ x xᵀ, with 0 in the gaps
    extremes: ExtremePoints = field(default_factory=ExtremePoints)
    # (features, 3): Σ x, Σ x², and Σ x over the rows of whole numbers
    sums: Floats = field(default_factory=lambda: np.zeros((0, 3)))
    sample: Reservoir = field(default_factory=Reservoir)
    validation: Reservoir = field(default_factory=Reservoir)
    norm_histogram: Floats = field(default_factory=lambda: np.zeros(len(NORM_BINS)))
    documents: float = 0.0
    estimated_rank: RankEstimate | None = None  # only for whole numbers
    repeats: PassageSketch = field(default_factory=PassageSketch)

    @property
    def ignored(self) -> Mask:
        """The background words if the stream is prose, and otherwise none."""
        mask, tokens = self.background.mask, self.vocabulary.tokens
        rows = np.flatnonzero(mask & (self.background.function_uses > 0))
        n_function_words = sum(len(str(tokens[row])) > 1 for row in rows)
        return mask & (n_function_words >= MIN_PROSE_FUNCTION_WORDS)

    def update(
        self,
        table: DocumentTable,
        weights: Floats,
        config: SketchConfig,
        pinned: Pinned,
        rng: np.random.Generator,
    ) -> tuple[Self, Reindexing, Reservoir]:
        """Add a batch. Also return how the words moved, and the minibatch for the online step."""
        # In a table, features that go together are a component, and no passage.
        is_text = config.is_text or bool(self.passages) or bool(self.ignored.any())
        new, erasure, table = self._strip(table, weights, config.filter_words and is_text, rng)
        filled = fill_gaps(table.counts)
        is_outlier = _norms(filled) > self._outlier_norm  # of which no copy counts
        lengths = np.where(is_outlier, MAX_COPIED_TOKENS, np.diff(filled.indptr))
        weights = weights * within_copy_limit(filled, lengths)
        union = new._admit(table, weights, config, pinned)
        rows = sort_columns(union.theirs.columns(table.counts))
        new = new._reindex(union.mine, union.vocabulary)
        if config.filter_words:
            new = new._update_background(fill_gaps(rows), weights)
        rows = Reindexing.drop_in_place(~new.ignored).columns(rows)

        filled, weights = fill_gaps(rows), weights * (np.diff(rows.indptr) > 0)
        norms = _norms(filled)
        new = new._update_histogram(norms, weights)
        max_norm = new._norm_below_top(0.5) if new.ignored.any() else new._outlier_norm
        weights = weights * length_weights(norms, max_norm) ** 2
        minibatch, validation_weights = self._split(rows, weights, rng)
        if config.sample_entries:
            validation = Reservoir.of(rows, validation_weights, rng)
            new = new._merge_samples(minibatch, validation, config)
        new = new._update_moments(filled, weights, config.rank, rng)
        return new, erasure.then(union.mine), minibatch

    def decay(self, factor: float) -> Self:
        """Multiply every weight by a factor."""
        sums, histogram = self.sums * factor, self.norm_histogram * factor
        return replace(super().decay(factor), sums=sums, norm_histogram=histogram)

    def update_rank(self, config: SketchConfig, rng: np.random.Generator) -> Self:
        """Estimate the rank of counts. Real values have no counting noise to allow for."""
        if not self._are_whole_numbers:
            return replace(self, estimated_rank=None)
        sample = replace(self.sample, rows=fill_gaps(self.sample.rows))
        rank = estimate_rank(self.pairs, sample, self.vocabulary, self.documents, config.rank, rng)
        return replace(self, estimated_rank=rank)

    def count_anchors(self, k: int) -> int:
        """Return the number of anchors to look for, when k components are wanted."""
        return super().count_anchors(k + SPARE_ANCHORS)

    def max_rank_of_counts(self) -> int | None:
        """Return the most components that are not just Poisson noise, or None if not counts."""
        (totals, squares, counts), pairs = self.sums.T, self.pairs
        if not self._are_whole_numbers or squares.sum() < 1.0001 * totals.sum():  # or only flags
            return None
        rank = self.rank.n_significant
        unexplained = squares - pairs.basis[:, :rank] ** 2 @ pairs.values[:rank] * pairs.spread**2
        min_variance = counts * (MIN_POISSON_VARIANCE - 4 / np.sqrt(self.documents))
        is_underdispersed = unexplained < min_variance
        return None if counts @ is_underdispersed > 0.05 * counts.sum() else self.rank.max_k

    @property
    def _are_whole_numbers(self) -> bool:
        total, _, in_whole_rows = self.sums.sum(axis=0)
        return bool(len(self.pairs.values) and in_whole_rows >= 0.99 * total)

    @property
    def _outlier_norm(self) -> float:
        return OUTLIER_FACTOR * self._norm_below_top(TOP_NORM_SHARE)

    def _norm_below_top(self, share: float) -> float:
        """Return the largest norm once this share of the rows, or a few, are set aside."""
        n_longer = np.cumsum(self.norm_histogram[::-1])[::-1]
        n_aside = max(share * n_longer[0], MIN_TOP_ROWS)
        return float(NORM_BINS[np.count_nonzero(n_longer > n_aside) - 1])

    def _add(self, other: Self, config: SketchConfig) -> Self:
        merged = replace(
            self._add_common_fields(other, config),
            background=self.background.merge(other.background),
            sums=self.sums + other.sums,
            norm_histogram=self.norm_histogram + other.norm_histogram,
        )
        return merged._erase_ignored()

    def _move_words(self, reindexing: Reindexing) -> Self:
        return replace(super()._move_words(reindexing), sums=reindexing.rows(self.sums))

    def _erase_ignored(self) -> Self:
        return self._move_words(Reindexing.drop_in_place(~(self.ignored & self.sums.any(axis=1))))

    def _update_background(self, counts: Sparse, weights: Floats) -> Self:
        weights = weights * length_weights(row_sums(counts))
        background = self.background.count(counts, weights)
        background = background.classify(counts, weights, self.vocabulary.words)
        return replace(self, background=background)._erase_ignored()

    def _update_histogram(self, norms: Floats, weights: Floats) -> Self:
        bins = np.searchsorted(NORM_BINS[:-1], norms)
        histogram = self.norm_histogram + np.bincount(bins, weights * (norms > 0), len(NORM_BINS))
        documents = self.documents + float(weights.sum())
        return replace(self, norm_histogram=histogram, documents=documents)

    def _update_moments(
        self, rows: Sparse, weights: Floats, rank: int, rng: np.random.Generator
    ) -> Self:
        is_whole = reduce_rows(np.maximum, rows.indptr, rows.data % 1) == 0
        squares = with_values(rows, rows.data.astype(np.float64) ** 2)
        sums = np.column_stack([weights @ rows, weights @ squares, (weights * is_whole) @ rows])
        factors = np.where(is_whole, 1, REAL_ROW_SUM / (row_sums(rows) + 1e-100))
        values = rows.data * np.repeat(factors, np.diff(rows.indptr))
        scaled = with_values(rows, values.astype(np.float32))
        # The sketch divides a row's pairs by their number per token, which these weights undo.
        lengths = row_sums(scaled)
        per_token = lengths - row_sums(scaled, self_pairs(scaled.data)) / np.maximum(lengths, 1)
        pairs = self.pairs.update(scaled, weights * per_token / factors**2, rank, rng)
        return replace(self, pairs=pairs, sums=self.sums + sums)


def fill_gaps(rows: Sparse) -> Sparse:
    """Replace each NaN by 0."""
    return with_values(rows, np.nan_to_num(rows.data))


def _norms(rows: Sparse) -> Floats:
    return np.sqrt(row_sums(rows, rows.data.astype(np.float64) ** 2))
