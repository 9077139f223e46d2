"""The bounded summary of a stream of token lists."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from streamspec.sketches.counts import row_sums
from streamspec.sketches.extreme_points import ExtremePoints
from streamspec.sketches.reindexing import Reindexing, sort_columns
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.second_moment import SecondMoment
from streamspec.sketches.token_pairs import (
    LagCounts,
    TokenPositions,
    reindex_tokens,
    split_into_views,
    symbol_reindexing,
)
from streamspec.sketches.vocabulary import Pinned, Vocabulary
from streamspec.solvers.runs import RunLengths
from streamspec.storage.codec import ByFields, stored
from streamspec.topics.counting import MAX_LENGTH_IN_MOMENTS, length_weights, within_copy_limit
from streamspec.topics.persistent.records import MAX_WORDS
from streamspec.topics.records import DocumentTable
from streamspec.topics.selection import (
    SMALL_SAMPLE_TOKENS,
    RankEstimate,
    estimate_rank,
    sketch_sample,
)
from streamspec.topics.sketch import SketchConfig, WordSketch
from streamspec.types import Floats

ONE_LONG_RUN = RunLengths(1.0, 0.995, aligned=False)
"""What is assumed until the stream shows runs: a topic lasts for about a whole document."""


@stored("ordered_reservoir")
class OrderedReservoir(Reservoir):
    """A sample of documents whose entries are tokens in order."""

    def reindex(self, reindexing: Reindexing) -> Self:
        """Follow a change in the vocabulary, and leave a gap for each token that is dropped."""
        return replace(self, rows=reindex_tokens(self.rows, reindexing))


@stored("sequences", validation="judges")
@dataclass(frozen=True)
class SequenceSketch(WordSketch, ByFields):
    """The sketch of a stream of token lists.

    Its second moment is that of symbols, which are pairs of words. So it is a fourth moment of
    words, whose rank may exceed their number.
    """

    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    totals: Floats = field(default_factory=lambda: np.zeros(0))  # (V,): each word's count
    lags: LagCounts = field(default_factory=LagCounts)
    pairs: SecondMoment = field(default_factory=SecondMoment)
    sample: Reservoir = field(default_factory=OrderedReservoir)
    validation: Reservoir = field(default_factory=OrderedReservoir)
    documents: float = 0.0

    extremes = ExtremePoints()  # these topics have no anchor words

    @property
    def spread(self) -> Floats:
        """About each word's standard deviation, up to a common factor."""
        shares = self.totals / (self.totals.sum() + 1e-300)
        spread: Floats = np.sqrt(shares + 0.1 / max(len(self.totals), 1))
        return spread

    @property
    def rank(self) -> RankEstimate:
        """What the spectrum says of the number of topics."""
        return self.bag_rank or RankEstimate.from_sketch(self.pairs)

    @cached_property
    def neighbour_rank(self) -> int:
        """The rank of the matrix of neighbouring words. There are at least that many topics."""
        return self.lags.estimate_rank(self.spread)

    @property
    def may_be_overcomplete(self) -> bool:
        """Whether the topics might be nearly as many as the words, or more."""
        return 4 * self.neighbour_rank >= int(np.count_nonzero(self.totals))

    @cached_property
    def bags(self) -> Reservoir:
        """The sample without the order of its tokens."""
        rows = sort_columns(self.sample.rows)
        return Reservoir(rows, self.sample.weights, self.sample.priorities, self.sample.threshold)

    @cached_property
    def bag_rank(self) -> RankEstimate | None:
        """The rank of `bags`, if the sample is small and they show more topics than neighbours do.

        The fourth moment needs far more documents, but bags say nothing of overcomplete topics.
        """
        if not 0 < self.sample.rows.nnz <= SMALL_SAMPLE_TOKENS or self.may_be_overcomplete:
            return None
        bags, size, rng = self.bags, max(len(self.pairs.values), 2), np.random.default_rng(0)
        pairs = sketch_sample(bags.rows, bags.unbiased_weights, size, rng)
        rank = estimate_rank(pairs, bags, self.vocabulary, self.documents, size, rng)
        return rank if rank.max_k > self.neighbour_rank else None

    @cached_property  # since every record asks, until the model is established
    def share_past_limit(self) -> float:
        """The share of the words in use that no vocabulary of this model could hold."""
        return self.vocabulary.share_beyond(MAX_WORDS)

    def estimate_runs(self, boundaries: str) -> RunLengths:
        """Estimate how long a topic lasts, unless the setting `boundaries` says so."""
        if boundaries == "pairs":
            return RunLengths()
        return self.lags.estimate_runs(may_be_aligned=boundaries == "auto") or ONE_LONG_RUN

    def update(
        self,
        table: DocumentTable,
        weights: Floats,
        config: SketchConfig,
        pinned: Pinned,
        rng: np.random.Generator,
    ) -> tuple[Self, Reindexing, Reservoir]:
        """Add a batch. Also return how the words moved, and the minibatch for the online step."""
        bags = table.counts.copy()
        bags.sum_duplicates()
        weights = weights * within_copy_limit(bags)
        union = self._admit(DocumentTable(table.tokens, bags), weights, config, pinned)
        new = self._reindex(union.mine, union.vocabulary)
        rows = reindex_tokens(table.counts, union.theirs)

        tokens, lengths = TokenPositions.of(rows), row_sums(rows)
        weights = weights * (lengths > 1)
        moment_weights = weights * length_weights(lengths, MAX_LENGTH_IN_MOMENTS)
        weights = weights * length_weights(np.diff(rows.indptr))
        new = replace(new, lags=new.lags.merge(LagCounts.of(tokens, moment_weights, rng)))
        views, owners = split_into_views(tokens, new.estimate_runs(config.boundaries))
        pairs = new.pairs.update_from_views(views, owners, moment_weights, config.rank, rng)

        minibatch, validation_weights = self._split(rows, weights, rng)
        if config.sample_entries:
            validation = OrderedReservoir.of(rows, validation_weights, rng)
            new = new._merge_samples(minibatch, validation, config)
        totals, documents = new.totals + weights @ rows, self.documents + float(weights.sum())
        return replace(new, totals=totals, pairs=pairs, documents=documents), union.mine, minibatch

    def decay(self, factor: float) -> Self:
        """Multiply every weight by a factor."""
        totals, lags = self.totals * factor, self.lags.decay(factor)
        return replace(super().decay(factor), totals=totals, lags=lags)

    def _reindex(self, reindexing: Reindexing, vocabulary: Vocabulary) -> Self:
        symbols = symbol_reindexing(reindexing)
        return replace(
            self,
            vocabulary=vocabulary,
            totals=reindexing.rows(self.totals),
            lags=self.lags.reindex(symbols),
            pairs=self.pairs.reindex(symbols),
            sample=self.sample.reindex(reindexing),
            validation=self.validation.reindex(reindexing),
        )

    def _add(self, other: Self, config: SketchConfig) -> Self:
        totals, lags = self.totals + other.totals, self.lags.merge(other.lags)
        return replace(self._add_common_fields(other, config), totals=totals, lags=lags)
