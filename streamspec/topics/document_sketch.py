"""The sketch of a stream of bags of words, with its second and third moments."""

from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np

from streamspec.sketches.counts import row_sums
from streamspec.sketches.extreme_points import ExtremePoints
from streamspec.sketches.low_rank import third_moment_rank
from streamspec.sketches.rate_moments import RateMoments
from streamspec.sketches.reindexing import Reindexing, sort_columns
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.second_moment import SecondMoment
from streamspec.sketches.third_moment import ThirdMoment
from streamspec.sketches.vocabulary import Pinned, Vocabulary
from streamspec.solvers.device import Device
from streamspec.solvers.sparse import put_sparse, stack_rows
from streamspec.storage.codec import stored
from streamspec.topics.background import BackgroundWords
from streamspec.topics.counting import (
    MAX_LENGTH_IN_MOMENTS,
    length_weights,
    scale_to_counts,
    within_copy_limit,
)
from streamspec.topics.passage_search import PassageSketch
from streamspec.topics.records import DocumentTable
from streamspec.topics.selection import RankEstimate, estimate_rank, sketch_sample
from streamspec.topics.sketch import CountSketch, SketchConfig
from streamspec.types import Floats, Sparse

BACKLOG_SHARE = 0.2
"""Documents wait for a solve, or until they have so many entries for each of the moment's basis.

An update multiplies that basis by dense matrices, which costs the same for any number of them.
"""

TriplesT = TypeVar("TriplesT", bound=ThirdMoment | RateMoments)


@stored("corpus", validation="judges")
@dataclass(frozen=True, kw_only=True)
class DocumentSketch(CountSketch, Generic[TriplesT]):
    """The sketch of a stream of bags of words."""

    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    background: BackgroundWords = field(default_factory=BackgroundWords)
    pairs: SecondMoment = field(default_factory=SecondMoment)
    triples: TriplesT  # stays empty unless the algorithm asks for a third moment
    extremes: ExtremePoints = field(default_factory=ExtremePoints)
    sample: Reservoir = field(default_factory=Reservoir)
    validation: Reservoir = field(default_factory=Reservoir)
    documents: float = 0.0
    estimated_rank: RankEstimate | None = None
    repeats: PassageSketch = field(default_factory=PassageSketch)
    backlog: Reservoir = field(default_factory=Reservoir)  # documents that the moments lack

    @property
    def totals(self) -> Floats:
        """Each word's count, or zero for the background."""
        return self.background.uses * ~self.background.mask

    def to(self, on: Device) -> Self:
        """Move the bases of the moments, and the documents that are kept, to a device."""
        names = ("pairs", "sample", "validation", "backlog")
        moved = replace(self, **{name: getattr(self, name).to(on) for name in names})
        triples: ThirdMoment | RateMoments = self.triples
        return moved._set_triples(replace(triples, basis=on.put(triples.basis)))

    def update(
        self,
        table: DocumentTable,
        weights: Floats,
        config: SketchConfig,
        pinned: Pinned,
        rng: np.random.Generator,
    ) -> tuple[Self, Reindexing, Reservoir]:
        """Add a batch. Also return how the words moved, and the minibatch for the online step."""
        new, erasure, table = self._strip(table, weights, config.filter_words, rng)
        all_weights = weights * within_copy_limit(table.counts)
        union = new._admit(table, all_weights, config, pinned)
        counts = scale_to_counts(sort_columns(union.theirs.columns(table.counts)))
        weights = all_weights * (row_sums(counts) > 1)  # one token shows no co-occurrence
        new = new._reindex(union.mine, union.vocabulary)
        new = new._update_background(counts, weights, config.filter_words)
        counts = Reindexing.drop_in_place(~new.background.mask).columns(counts)

        lengths = row_sums(counts)
        weights = weights * length_weights(lengths) * (lengths > 0)
        counts = put_sparse(counts, new.pairs.device)  # every later step runs there
        minibatch, validation_weights = self._split(counts, weights, rng)
        rows = stack_rows(new.backlog.rows, counts)
        new = replace(new, backlog=Reservoir(rows, np.append(new.backlog.weights, all_weights)))
        size = max(rows.nnz, rows.shape[0])  # even an empty document takes memory
        if size >= BACKLOG_SHARE * rows.shape[1] * config.rank:
            new = new._update_moments(config, rng)
        if config.sample_entries:
            validation = Reservoir.of(counts, validation_weights, rng)
            new = new._merge_samples(minibatch, validation, config)
        documents = self.documents + float(weights.sum())
        return replace(new, documents=documents), erasure.then(union.mine), minibatch

    def decay(self, factor: float) -> Self:
        """Multiply every weight by a factor."""
        if factor == 1:
            return self
        new = replace(super().decay(factor), backlog=self.backlog.decay(factor))
        return new._set_triples(self.triples.decay(factor))

    def update_rank(self, config: SketchConfig, rng: np.random.Generator) -> Self:
        """Add the backlog to the moments, and estimate the rank."""
        new = self._update_moments(config, rng)
        rank = estimate_rank(new.pairs, new.sample, new.vocabulary, new.documents, config.rank, rng)
        return replace(new, estimated_rank=rank)

    def hold_out(self, rng: np.random.Generator) -> Self | None:
        """Split a subsample, and sketch its training part alone.

        The stream's sketch has seen which rare words a held-out document uses, which would favour
        a large k.
        """
        split = super().hold_out(rng)
        if split is None:
            return None
        rows, weights = split.sample.rows, split.sample.unbiased_weights
        pairs = sketch_sample(rows, weights, len(self.pairs.values), rng)
        if not len(pairs.values):
            return None
        empty = BackgroundWords().reindex(Reindexing(np.zeros(0, np.intp), rows.shape[1]))
        background = empty.count(rows, weights)
        # An unseen word gets only pseudo-counts, of which more topics have more.
        validation = split.validation.reindex(Reindexing.drop_in_place(background.uses > 0))
        return replace(split, pairs=pairs, background=background, validation=validation)

    def _add(self, other: Self, config: SketchConfig) -> Self:
        background = self.background.merge(other.background)
        mine, theirs = (
            each._set_background(background)._update_moments(config, np.random.default_rng(0))
            for each in (self, other)
        )
        merged = mine._add_common_fields(theirs, config)
        if not config.has_third_moment:
            return merged
        frame = merged.pairs.frame(third_moment_rank(config.k))
        added: Any = theirs.triples.rotate(*frame)  # of the same class as this sketch's
        return merged._set_triples(mine.triples.rotate(*frame).merge(added))

    def _update_moments(self, config: SketchConfig, rng: np.random.Generator) -> Self:
        """Add the backlog to the second moment, and to any third."""
        counts, all_weights = self.backlog.rows, self.backlog.weights
        if not len(all_weights):
            return self
        lengths = row_sums(counts)
        weights = all_weights * (lengths > 1) * length_weights(lengths, MAX_LENGTH_IN_MOMENTS)
        pairs = self.pairs.update(counts, weights, config.rank, rng)
        new = replace(self, pairs=pairs, backlog=Reservoir())
        if not config.has_third_moment:
            return new
        frame = pairs.frame(third_moment_rank(config.k))
        if isinstance(new.triples, RateMoments):  # which models the lengths, so none is capped
            return new._set_triples(new.triples.update(counts, all_weights, *frame, rng))
        batch = ThirdMoment.of(counts, weights, *frame)
        return new._set_triples(new.triples.rotate(*frame).merge(batch))

    def _set_triples(self, triples: ThirdMoment | RateMoments) -> Self:
        return replace(self, triples=cast(TriplesT, triples))  # no step changes their class

    def _move_words(self, reindexing: Reindexing) -> Self:
        new = replace(super()._move_words(reindexing), backlog=self.backlog.reindex(reindexing))
        return new._set_triples(self.triples.reindex(reindexing))

    def _update_background(self, counts: Sparse, weights: Floats, filter_words: bool) -> Self:
        weights = weights * length_weights(row_sums(counts))
        background = self.background.count(counts, weights)
        if filter_words:
            background = background.classify(counts, weights, self.vocabulary.words)
        return self._set_background(background)

    def _set_background(self, background: BackgroundWords) -> Self:
        """Also erase from the other parts any word that has only just become background."""
        is_sketched = ~self.background.mask & (self.background.uses > 0)
        erasure = Reindexing.drop_in_place(~(is_sketched & background.mask))
        return replace(self._move_words(erasure), background=background)
