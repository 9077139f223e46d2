"""All that is remembered of a stream of token lists."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from streamspec.sketches import symbols
from streamspec.sketches.counts import row_sums
from streamspec.sketches.lags import Lags
from streamspec.sketches.reindexing import Reindexing, in_column_order
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.second_moment import SecondMoment
from streamspec.sketches.vocabulary import Pinned, Union, Vocabulary
from streamspec.solvers.runs import Runs
from streamspec.storage.codec import ByFields, stored
from streamspec.topics.corpus import JUDGE_ENTRIES, JUDGE_SHARE, admitted
from streamspec.topics.influence import LONGEST_IN_MOMENTS, length_weights, within_copy_limit
from streamspec.topics.persistent.pieces import pieces
from streamspec.topics.persistent.records import MOST_WORDS
from streamspec.topics.rank import SMALL_SAMPLE, Rank, estimate_rank, sketch_pairs
from streamspec.topics.records import Table
from streamspec.topics.sharing import upgrade_vocabulary
from streamspec.types import Floats

SAMPLED_TOKENS = 600_000
UNBROKEN = Runs(1.0, 0.995, False)
"""Assumed while no runs show."""


class Plan(NamedTuple):
    rank: int
    max_vocabulary: int
    boundaries: str
    samples: bool


@stored("ordered_reservoir")
class OrderedReservoir(Reservoir):
    def reindex(self, move: Reindexing) -> Self:
        return replace(self, rows=symbols.in_place(move, self.rows))


@stored("sequences")
@dataclass(frozen=True)
class Sequences(ByFields):
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    totals: Floats = field(default_factory=lambda: np.zeros(0))  # each word's count
    lags: Lags = field(default_factory=Lags)
    pairs: SecondMoment = field(
        default_factory=SecondMoment
    )  # of symbols: a fourth moment of words
    sample: Reservoir = field(default_factory=OrderedReservoir)
    judges: Reservoir = field(default_factory=OrderedReservoir)
    documents: float = 0.0

    def __post_init__(self) -> None:
        upgrade_vocabulary(self)

    @property
    def spread(self) -> Floats:
        """About each word's standard deviation, to a common factor."""
        spread: Floats = np.sqrt(
            self.totals / (self.totals.sum() + 1e-300) + 0.1 / max(len(self.totals), 1)
        )
        return spread

    @cached_property
    def fewest_topics(self) -> int:
        return self.lags.rank(self.spread)

    @cached_property
    def bags(self) -> Reservoir:
        """The sample without the order of its tokens."""
        rows = in_column_order(self.sample.rows)
        return Reservoir(rows, self.sample.weights, self.sample.priorities, self.sample.threshold)

    @cached_property
    def bag_rank(self) -> Rank | None:
        """The rank of the bags, while the sample is small and they allow more topics than its runs.

        The fourth moment needs far more documents. Bags say nothing of topics that are nearly
        as many as the words.
        """
        is_small = 0 < self.sample.rows.nnz <= SMALL_SAMPLE
        if not is_small or 4 * self.fewest_topics >= np.count_nonzero(self.totals):
            return None
        bags, size, rng = self.bags, max(len(self.pairs.values), 2), np.random.default_rng(0)
        pairs = sketch_pairs(bags.rows, bags.unbiased_weights, size, rng)
        rank = estimate_rank(replace(self, pairs=pairs, sample=bags), size, rng)
        return rank if rank.most > self.fewest_topics else None

    @cached_property
    def share_past_limit(self) -> float:
        """Every record asks, until the model is established."""
        return self.vocabulary.share_beyond(MOST_WORDS)

    def runs(self, boundaries: str) -> Runs:
        return Runs() if boundaries == "pairs" else self.lags.runs(boundaries == "auto") or UNBROKEN

    def decay(self, factor: float) -> "Sequences":
        names = ("vocabulary", "lags", "pairs", "sample", "judges")
        faded = {name: getattr(self, name).decay(factor) for name in names}
        return Sequences(totals=self.totals * factor, documents=self.documents * factor, **faded)

    def update(
        self, block: Table, weights: Floats, plan: Plan, pinned: Pinned, rng: np.random.Generator
    ) -> tuple["Sequences", Reindexing, Reservoir]:
        """Also returns how the words moved, and the block's documents that EM may see."""
        bags = block.counts.copy()
        bags.sum_duplicates()
        weights = weights * within_copy_limit(bags)
        union = admitted(
            self.vocabulary,
            self.documents,
            Table(block.tokens, bags),
            weights,
            plan.max_vocabulary,
            pinned,
        )
        new, rows = (
            self._renumbered(union, union.mine),
            symbols.in_place(union.theirs, block.counts),
        )
        places, lengths = symbols.Places.of(rows), row_sums(rows)
        weights = weights * (lengths > 1)
        in_moments = weights * length_weights(lengths, LONGEST_IN_MOMENTS)
        weights = weights * length_weights(np.diff(rows.indptr))
        new = replace(new, lags=new.lags.merge(Lags.of(places, in_moments, rng)))
        cut = pieces(places, new.runs(plan.boundaries))
        pairs = new.pairs.update_pieces(*cut, in_moments, plan.rank, rng)

        judging = rng.random(len(weights)) < JUDGE_SHARE
        lesson = OrderedReservoir.of(rows, weights * ~judging, rng)
        if plan.samples:
            new = new._with_samples(lesson, OrderedReservoir.of(rows, weights * judging, rng))
        totals, documents = new.totals + weights @ rows, self.documents + float(weights.sum())
        return replace(new, totals=totals, pairs=pairs, documents=documents), union.mine, lesson

    def merge(
        self, other: "Sequences", plan: Plan, pinned: Pinned, rng: np.random.Generator
    ) -> tuple["Sequences", Reindexing]:
        union = self.vocabulary.merge(other.vocabulary, plan.max_vocabulary, pinned)
        new, other = self._renumbered(union, union.mine), other._renumbered(union, union.theirs)
        joined = replace(
            new._with_samples(other.sample, other.judges),
            totals=new.totals + other.totals,
            lags=new.lags.merge(other.lags),
            pairs=new.pairs.merge(other.pairs, plan.rank),
            documents=new.documents + other.documents,
        )
        return joined, union.mine

    def _renumbered(self, union: Union, move: Reindexing) -> "Sequences":
        by_symbol = symbols.of_symbols(move)
        moments = self.lags.reindex(by_symbol), self.pairs.reindex(by_symbol)
        samples = self.sample.reindex(move), self.judges.reindex(move)
        return Sequences(
            union.vocabulary, move.rows(self.totals), *moments, *samples, self.documents
        )

    def _with_samples(self, sample: Reservoir, judges: Reservoir) -> "Sequences":
        sample = self.sample.merge(sample, SAMPLED_TOKENS)
        return replace(self, sample=sample, judges=self.judges.merge(judges, JUDGE_ENTRIES))
