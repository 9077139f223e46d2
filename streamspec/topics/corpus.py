"""All that is remembered of a stream of documents, over one vocabulary."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from streamspec.sketches.counts import column_sums, row_sums
from streamspec.sketches.extreme_points import ExtremePoints
from streamspec.sketches.low_rank import frame_rank, sketch_rank
from streamspec.sketches.rate_moments import RateMoments
from streamspec.sketches.reindexing import Reindexing, in_column_order
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.second_moment import SecondMoment
from streamspec.sketches.third_moment import ThirdMoment
from streamspec.sketches.vocabulary import Pinned, Union, Vocabulary
from streamspec.storage.codec import stored
from streamspec.topics.background import Background
from streamspec.topics.influence import (
    LONGEST_IN_MOMENTS,
    as_counts,
    length_weights,
    within_copy_limit,
)
from streamspec.topics.rank import Rank, estimate_rank, sketch_pairs
from streamspec.topics.records import Table
from streamspec.topics.sharing import fingerprint_block, upgrade_vocabulary
from streamspec.types import Floats, Sparse

SAMPLE_A_TOPIC, SMALLEST_SAMPLE, LARGEST_SAMPLE = 50_000, 1_200_000, 6_000_000
"""Entries. More topics take more documents to polish."""
JUDGE_ENTRIES = 150_000
JUDGE_SHARE = 0.02
SPARE_CORNERS = 3

_BY_WORD = ("background", "pairs", "triples", "sample", "judges", "extremes")


class Plan(NamedTuple):
    """What an estimator asks of its sketches."""

    n_topics: int
    max_vocabulary: int
    filter_words: bool
    third_moment: bool
    samples: bool

    @property
    def rank(self) -> int:
        return sketch_rank(self.n_topics)

    @property
    def corners(self) -> int:
        """Spare anchors are found, so that no topic is wasted on a duplicate or a small clique."""
        return self.n_topics + SPARE_CORNERS

    @property
    def sample_entries(self) -> int:
        return min(max(SAMPLE_A_TOPIC * self.n_topics, SMALLEST_SAMPLE), LARGEST_SAMPLE)

    @property
    def third_rank(self) -> int:
        return frame_rank(self.n_topics)


@stored("corpus")
@dataclass(frozen=True)
class Corpus:
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    background: Background = field(default_factory=Background)
    pairs: SecondMoment = field(default_factory=SecondMoment)
    triples: ThirdMoment | RateMoments = field(default_factory=ThirdMoment)
    extremes: ExtremePoints = field(default_factory=ExtremePoints)
    sample: Reservoir = field(default_factory=Reservoir)  # for the polish
    judges: Reservoir = field(default_factory=Reservoir)  # in the moments, but never in EM
    documents: float = 0.0  # how many, decayed
    estimated_rank: Rank | None = None  # at the last refresh

    def __post_init__(self) -> None:
        upgrade_vocabulary(self)

    def decay(self, factor: float) -> "Corpus":
        if factor == 1:
            return self
        faded = {name: getattr(self, name).decay(factor) for name in ("vocabulary", *_BY_WORD[:-1])}
        return replace(self, documents=self.documents * factor, **faded)

    def update(
        self, block: Table, weights: Floats, plan: Plan, pinned: Pinned, rng: np.random.Generator
    ) -> tuple["Corpus", Reindexing, Reservoir]:
        """Also returns how the words moved, and the block's documents that EM may see."""
        original = within_copy_limit(block.counts)
        new, move, counts = self._admitting(block, weights * original, plan, pinned)
        every = weights * original
        weights = every * (row_sums(counts) > 1)  # one token says nothing of what goes together
        new, counts = new._filtering(counts, weights, plan)
        lengths = row_sums(counts)
        in_moments = weights * length_weights(lengths, LONGEST_IN_MOMENTS)
        weights = weights * length_weights(lengths) * (lengths > 0)

        judging = rng.random(len(weights)) < JUDGE_SHARE
        lesson = Reservoir.of(counts, weights * ~judging, rng)
        pairs, triples = new.pairs.update(counts, in_moments, plan.rank, rng), new.triples
        if isinstance(triples, RateMoments):
            triples = triples.update(counts, every, *pairs.frame(plan.third_rank), rng)
        elif plan.third_moment:
            frame = pairs.frame(plan.third_rank)
            triples = triples.rotate(*frame).merge(ThirdMoment.of(counts, in_moments, *frame))
        if plan.samples:
            new = new._with_samples(lesson, Reservoir.of(counts, weights * judging, rng), plan)
        documents = self.documents + float(weights.sum())
        return replace(new, pairs=pairs, triples=triples, documents=documents), move, lesson

    def merge(
        self, other: "Corpus", plan: Plan, pinned: Pinned, rng: np.random.Generator
    ) -> tuple["Corpus", Reindexing]:
        union = self.vocabulary.merge(other.vocabulary, plan.max_vocabulary, pinned)
        new = self._renumbered(union.mine, union.vocabulary)
        other = other._renumbered(union.theirs, union.vocabulary)
        background = new.background.merge(other.background)
        new, other = new._with_background(background), other._with_background(background)
        pairs, triples = new.pairs.merge(other.pairs, plan.rank), new.triples
        if plan.third_moment:
            frame = pairs.frame(plan.third_rank)
            triples = triples.rotate(*frame).merge(other.triples.rotate(*frame))  # type: ignore[arg-type]
        new = new._with_samples(other.sample, other.judges, plan)
        documents = self.documents + other.documents
        return replace(new, pairs=pairs, triples=triples, documents=documents), union.mine

    def of_sample_alone(self, rng: np.random.Generator) -> "Corpus":
        """With a second moment and word counts that owe nothing to the judges."""
        rows, weights = self.sample.rows, self.sample.unbiased_weights
        blank = Reindexing(np.zeros(0, np.intp), rows.shape[1])
        pairs = sketch_pairs(rows, weights, len(self.pairs.values), rng)
        background = Background().reindex(blank).counted(rows, weights)
        # An unseen word gets only pseudo-counts, of which more topics have more.
        judges = self.judges.reindex(Reindexing.keeping(background.uses > 0))
        return replace(self, pairs=pairs, background=background, judges=judges)

    @property
    def totals(self) -> Floats:
        """Each word's count, or zero for the background."""
        return self.background.uses * ~self.background.mask

    @property
    def rank(self) -> Rank:
        return self.estimated_rank or Rank.of_sketch(self.pairs)

    def with_rank(self, plan: Plan, rng: np.random.Generator) -> "Corpus":
        return replace(self, estimated_rank=estimate_rank(self, plan.rank, rng))

    def n_corners(self, plan: Plan) -> int:
        """How many anchors to look for."""
        return min(plan.corners, self.rank.most, len(self.pairs.values))

    def _admitting(
        self, block: Table, weights: Floats, plan: Plan, pinned: Pinned
    ) -> tuple["Corpus", Reindexing, Sparse]:
        """Let the block's tokens compete for rows, and put its counts in those rows."""
        union = admitted(
            self.vocabulary, self.documents, block, weights, plan.max_vocabulary, pinned
        )
        counts = as_counts(in_column_order(union.theirs.columns(block.counts)))
        return self._renumbered(union.mine, union.vocabulary), union.mine, counts

    def _filtering(self, counts: Sparse, weights: Floats, plan: Plan) -> tuple["Corpus", Sparse]:
        """Count the words' uses, and take the background out of the documents."""
        weights = weights * length_weights(row_sums(counts))
        background = self.background.counted(counts, weights)
        if plan.filter_words:
            background = background.examined(counts, weights, self.vocabulary.words)
        content = Reindexing.keeping(~background.mask).columns(counts)
        return self._with_background(background), content

    def _renumbered(self, move: Reindexing, vocabulary: Vocabulary) -> "Corpus":
        return replace(self, vocabulary=vocabulary, **self._moved(move, _BY_WORD))

    def _with_background(self, background: Background) -> "Corpus":
        """Also erases from the other sketches any word that has only now become background."""
        in_sketches = ~self.background.mask & (self.background.uses > 0)
        move = Reindexing.keeping(~(in_sketches & background.mask))
        return replace(self, background=background, **self._moved(move, _BY_WORD[1:]))

    def _moved(self, move: Reindexing, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: getattr(self, name).reindex(move) for name in names}

    def _with_samples(self, sample: Reservoir, judges: Reservoir, plan: Plan) -> "Corpus":
        sample = self.sample.merge(sample, plan.sample_entries)
        return replace(self, sample=sample, judges=self.judges.merge(judges, JUDGE_ENTRIES))

    def recounted(self, plan: Plan, rng: np.random.Generator) -> "Corpus":
        frequency, k = self.vocabulary.evidence, self.n_corners(plan)
        extremes = ExtremePoints.recount(self.pairs, frequency, k, rng, self.rank.fits(k))
        return replace(self, extremes=extremes)


def admitted(
    vocabulary: Vocabulary,
    past: float,
    block: Table,
    weights: Floats,
    capacity: int,
    pinned: Pinned,
) -> Union:
    """Let a block's tokens compete for rows, after documents of the weight `past`."""
    counts, present = block.counts, np.ones(block.counts.nnz, np.float32)
    frequency = column_sums(weights * length_weights(np.diff(counts.indptr)), counts, present)
    support = column_sums(weights > 0, counts, present)
    fingerprints = fingerprint_block(block, len(vocabulary.tokens))
    seen = Vocabulary(tuple(block.tokens), frequency, support, len(block.tokens), fingerprints)
    return vocabulary.merge(seen, capacity, pinned, past / (float(weights.sum()) + 1e-300))
