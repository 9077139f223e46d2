"""The bounded summary of a stream of documents: a vocabulary, moments and samples."""

import abc
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.sparse import vstack

from streamspec.sketches.extreme_points import ExtremePoints
from streamspec.sketches.low_rank import sketch_rank
from streamspec.sketches.reindexing import Reindexing, sort_columns
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.second_moment import SecondMoment
from streamspec.sketches.vocabulary import MergedVocabulary, Pinned, Vocabulary
from streamspec.solvers.device import CPU
from streamspec.topics.background import BackgroundWords
from streamspec.topics.buffer import DocumentBuffer
from streamspec.topics.counting import (
    add_fingerprints,
    count_tokens,
)
from streamspec.topics.passage_search import PassageSketch
from streamspec.topics.passages import Passage, PassageFilter, strip_samples
from streamspec.topics.records import DocumentTable
from streamspec.topics.selection import RankEstimate
from streamspec.types import Floats, Integers, Mask, Sparse, Token

VALIDATION_SHARE, MAX_VALIDATION_ENTRIES = 0.02, 150_000
MAX_TRIAL_ENTRIES, TRIAL_FOLDS, MIN_HELD_OUT_DOCUMENTS = 400_000, 6, 10
"""The trials that select k use a subsample of this size, and hold out one of its folds."""


class SketchConfig(NamedTuple):
    """What an algorithm asks of its sketch."""

    k: int
    max_vocabulary: int
    sample_entries: int  # with 0, neither a sample nor a validation set is kept
    record_cost: int = 0  # what a sampled record costs beyond its entries
    filter_words: bool = False
    is_text: bool = False  # whether a tokenizer says so
    has_third_moment: bool = False
    boundaries: str = "auto"  # of runs, for tokens in order
    vector_rank: int = 0  # the directions in which embeddings' moments are kept
    vector_entries: int = 0  # the capacity of their sample

    @property
    def rank(self) -> int:
        """The number of directions in which the second moment is kept."""
        return sketch_rank(self.k)


class WordSketch(abc.ABC):
    """What every topic model keeps of its stream. Each part has a row or a column for each word.

    A subclass is a frozen dataclass, and lists all its fields in the order that files have them.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    vocabulary: Vocabulary
    pairs: SecondMoment
    extremes: ExtremePoints  # the candidates for anchors, as of the last refresh
    sample: Reservoir  # for the polish
    validation: Reservoir  # for the acceptance test: in the moments, but never in the polish
    documents: float  # their decayed number

    def __post_init__(self) -> None:
        if self.vocabulary.fingerprints is None and self.vocabulary.tokens:  # from an older file
            rows = sort_columns(vstack([self.sample.rows, self.validation.rows], format="csr"))
            object.__setattr__(self, "vocabulary", add_fingerprints(self.vocabulary, rows))

    @property
    @abc.abstractmethod
    def rank(self) -> RankEstimate:
        """What the spectrum says of the number of topics."""

    @property
    def passages(self) -> tuple[Passage, ...]:
        """The repeated passages that are left out of the documents."""
        return ()

    def list_background(self) -> list[Token]:
        """List the words that say nothing of a subject."""
        return []

    @abc.abstractmethod
    def update(
        self,
        table: DocumentTable,
        weights: Floats,
        config: SketchConfig,
        pinned: Pinned,
        rng: np.random.Generator,
    ) -> tuple[Self, Reindexing, Reservoir]:
        """Add a batch. Also return how the words moved, and the minibatch for the online step."""

    def decay(self, factor: float) -> Self:
        """Multiply every weight by a factor."""
        return replace(
            self,
            vocabulary=self.vocabulary.decay(factor),
            pairs=self.pairs.decay(factor),
            sample=self.sample.decay(factor),
            validation=self.validation.decay(factor),
            documents=self.documents * factor,
        )

    def merge(self, other: Self, config: SketchConfig, pinned: Pinned) -> tuple[Self, Reindexing]:
        """Add another shard's sketch. Also return how this one's words moved."""
        union = self.vocabulary.merge(other.vocabulary, config.max_vocabulary, pinned)
        mine = self._reindex(union.mine, union.vocabulary)
        theirs = other._reindex(union.theirs, union.vocabulary)
        return mine._add(theirs, config), union.mine

    def erase(self, erasure: Reindexing) -> Self:
        """Return the sketch as if some words had never occurred. They keep their rows."""
        frequency = self.vocabulary.frequency.copy()
        frequency[: erasure.size] *= erasure.targets >= 0
        new = self._reindex(erasure, replace(self.vocabulary, frequency=frequency))
        if not new.pairs.totals.any():  # so that a solve finds no documents, and not zeros
            no_rows = Reindexing(np.zeros(0, np.intp), len(new.pairs.totals))
            return replace(new, pairs=SecondMoment().reindex(no_rows))
        # Solvers divide by the spread, which even for an unused word is positive.
        spread = np.maximum(new.pairs.spread, self.pairs.spread.min(initial=np.inf))
        return replace(new, pairs=replace(new.pairs, spread=spread))

    def update_rank(self, config: SketchConfig, rng: np.random.Generator) -> Self:
        """Estimate the rank before a solve, if the sketch stores such an estimate."""
        return self

    def update_extremes(self, config: SketchConfig, rng: np.random.Generator) -> Self:
        """Find the candidates for anchors before a solve, if the sketch has any."""
        return self

    def hold_out(self, rng: np.random.Generator) -> Self | None:
        """Split a subsample for the trials that select k, or return None if it is too small."""
        sample = self.sample.thin(MAX_TRIAL_ENTRIES)
        is_held_out = np.arange(len(sample.weights)) % TRIAL_FOLDS == 0
        if is_held_out.sum() < MIN_HELD_OUT_DOCUMENTS:
            return None
        train, validation = sample.where(~is_held_out), sample.where(is_held_out)
        return replace(self, sample=train, validation=validation)

    @abc.abstractmethod
    def _reindex(self, reindexing: Reindexing, vocabulary: Vocabulary) -> Self:
        """Move to a new vocabulary."""

    @abc.abstractmethod
    def _add(self, other: Self, config: SketchConfig) -> Self:
        """Add a sketch over the same vocabulary."""

    def _add_common_fields(self, other: Self, config: SketchConfig) -> Self:
        return replace(
            self._merge_samples(other.sample, other.validation, config),
            pairs=self.pairs.merge(other.pairs, config.rank),
            documents=self.documents + other.documents,
        )

    def _admit(
        self, table: DocumentTable, weights: Floats, config: SketchConfig, pinned: Pinned
    ) -> MergedVocabulary:
        """Let a batch's tokens compete for rows of the vocabulary."""
        batch = count_tokens(table, weights, len(self.vocabulary.tokens))
        history = self.documents / (float(weights.sum()) + 1e-300)
        return self.vocabulary.merge(batch, config.max_vocabulary, pinned, history)

    def _split(
        self, rows: Sparse, weights: Floats, rng: np.random.Generator
    ) -> tuple[Reservoir, Floats]:
        """Split a batch at random: into a minibatch, and weights that select validation rows."""
        is_validation = rng.random(len(weights)) < VALIDATION_SHARE
        return self.sample.of(rows, weights * ~is_validation, rng), weights * is_validation

    def _merge_samples(
        self, sample: Reservoir, validation: Reservoir, config: SketchConfig
    ) -> Self:
        sample = self.sample.merge(sample, config.sample_entries, config.record_cost)
        validation = self.validation.merge(validation, MAX_VALIDATION_ENTRIES, config.record_cost)
        return replace(self, sample=sample, validation=validation)


class CountSketch(WordSketch):
    """A sketch of unordered rows, which has background words and candidates for anchors."""

    background: BackgroundWords
    estimated_rank: RankEstimate | None  # at the last refresh
    repeats: PassageSketch

    @property
    def passages(self) -> tuple[Passage, ...]:
        """The repeated passages that are left out of the documents."""
        return self.repeats.known

    @property
    def rank(self) -> RankEstimate:
        """What the spectrum says of the number of topics."""
        return self.estimated_rank or RankEstimate.from_sketch(self.pairs)

    def list_background(self) -> list[Token]:
        """List the words that say nothing of a subject."""
        return [
            self.vocabulary.tokens[row] for row in np.flatnonzero(self.background.mask).tolist()
        ]

    def select(self, buffer: DocumentBuffer, kept: Mask, rows: Integers) -> Sparse:
        """Return some rows of a buffer without their passages, as counts of the `kept` words."""
        if self.passages:
            table, buffer = buffer.to_table(), DocumentBuffer()
            table = PassageFilter(self.passages).strip(table._replace(counts=table.counts[rows]))
            buffer.extend(table, 0, len(rows))
            rows = np.arange(len(rows))
        return buffer.select(self.vocabulary.words, kept, rows)

    def count_anchors(self, k: int) -> int:
        """Return the number of anchors to look for, when k topics are wanted."""
        return min(k, self.rank.max_k, len(self.pairs.values))

    def update_extremes(self, config: SketchConfig, rng: np.random.Generator) -> Self:
        """Find the candidates for anchors."""
        frequency, n = self.vocabulary.evidence, self.count_anchors(config.k)
        extremes = ExtremePoints.recount(self.pairs, frequency, n, rng, self.rank.is_at_most(n))
        return replace(self, extremes=extremes)

    def decay(self, factor: float) -> Self:
        """Multiply every weight by a factor."""
        background, repeats = self.background.decay(factor), self.repeats.decay(factor)
        return replace(super().decay(factor), background=background, repeats=repeats)

    def merge(self, other: Self, config: SketchConfig, pinned: Pinned) -> tuple[Self, Reindexing]:
        """Add another shard's sketch. Each loses the passages that only the other had found."""
        repeats = self.repeats.merge(other.repeats)
        (mine, erasure), (theirs, _) = self._set_repeats(repeats), other._set_repeats(repeats)
        merged, reindexing = WordSketch.merge(mine, theirs, config, pinned)
        return merged, erasure.then(reindexing)

    def _strip(
        self, table: DocumentTable, weights: Floats, is_wanted: bool, rng: np.random.Generator
    ) -> tuple[Self, Reindexing, DocumentTable]:
        """Look for passages, and return the sketch, the erasure and the batch without them."""
        repeats = self.repeats
        if is_wanted:  # with a generator of its own, the search changes nothing unless it finds one
            repeats, table = repeats.update(table, weights, rng.spawn(1)[0])
        return *self._set_repeats(repeats), table

    def _set_repeats(self, repeats: PassageSketch) -> tuple[Self, Reindexing]:
        """Also take any new passage out of the samples, and by their evidence out of the counts.

        No document can be subtracted from a moment. So a word that has been mostly in such
        passages is erased from the moments, and from the topics by the map that is returned.
        """
        new, size = replace(self, repeats=repeats), self.vocabulary.size
        known = {each.words for each in self.passages}
        passages = [each for each in repeats.known if each.words not in known]
        if not passages:
            return new, Reindexing.drop_in_place(np.ones(size, bool))
        samples = (self.sample.to(CPU), self.validation.to(CPU))
        (sample, validation), kept = strip_samples(passages, self.vocabulary.words, samples)
        frequency = self.vocabulary.frequency.copy()
        frequency[:size] *= kept
        erasure = Reindexing.drop_in_place(kept > 0.5)
        new = replace(
            new._move_words(erasure),
            vocabulary=replace(self.vocabulary, frequency=frequency),
            background=self.background.decay(kept),
            sample=sample,
            validation=validation,
        )
        return new, erasure

    def _reindex(self, reindexing: Reindexing, vocabulary: Vocabulary) -> Self:
        background = self.background.reindex(reindexing)
        return replace(self._move_words(reindexing), vocabulary=vocabulary, background=background)

    def _move_words(self, reindexing: Reindexing) -> Self:
        """Reindex the parts from which background words are left out."""
        return replace(
            self,
            pairs=self.pairs.reindex(reindexing),
            extremes=self.extremes.reindex(reindexing),
            sample=self.sample.reindex(reindexing),
            validation=self.validation.reindex(reindexing),
        )
