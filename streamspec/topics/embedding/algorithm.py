"""Topics as clusters of sentence embeddings: from moments, and then by EM.

Each topic's words are counted beside its vectors. They give its label, and its id follows them.
"""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from streamspec.core.algorithm import Context, Proposal
from streamspec.core.history import Mixtures
from streamspec.core.schedule import PROMPT_SCHEDULE, Schedule
from streamspec.core.suggestion import Suggestion, candidate_ks
from streamspec.core.tokens import MIN_SHARED_SUPPORT
from streamspec.errors import Unsolvable
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.vector_moments import SPARE_DIRECTIONS, VectorMoments
from streamspec.solvers.device import CPU
from streamspec.solvers.directions import (
    Clustering,
    assign_to_centres,
    to_responsibilities,
    to_unit_length,
)
from streamspec.storage.codec import stored
from streamspec.topics.algorithm import TOO_FEW_RECENT, TopicAlgorithm
from streamspec.topics.counting import within_copy_limit
from streamspec.topics.curation.choices import Curation
from streamspec.topics.embedding.clusters import Clusters, find_origin, find_temperature, sample_em
from streamspec.topics.embedding.records import EmbeddingBuffer, Encoder
from streamspec.topics.embedding.seeding import SeededTexts
from streamspec.topics.embedding.sketch import EmbeddedRows, EmbeddedSample, EmbeddingSketch
from streamspec.topics.embedding.snapshot import EmbeddingSnapshot
from streamspec.topics.embedding.spectral import count_signals, find_centres, has_gap
from streamspec.topics.matching import continue_ids
from streamspec.topics.parameters import Topics
from streamspec.topics.seeding import check_room, seeded_remark
from streamspec.topics.selection import TrialScore
from streamspec.topics.sketch import SketchConfig
from streamspec.topics.snapshot import fields_of
from streamspec.topics.state import BaseTopicState
from streamspec.types import Floats, Integers, float32

MAX_TOPICS = 300
SAMPLE_ENTRIES = 2_400_000
FEW_DIMENSIONS = 15
SEARCH_ROWS, MOVED_TOPICS = 10_000, 5
PROVISIONAL_ROWS, PROVISIONAL_MOVED_TOPICS = 2500, 1
REPLACEMENT_STANDARD_ERRORS = 3.0
"""A mature model gives way only to one that fits the sample so much better."""


@stored("embedding_state")
@dataclass(frozen=True)
class EmbeddingState(BaseTopicState[EmbeddingSketch, Clusters]):
    """What an `EmbeddingTopics` has learnt."""


State: TypeAlias = EmbeddingState


@dataclass(frozen=True, kw_only=True)
class EmbeddingAlgorithm(TopicAlgorithm[State, EmbeddingSnapshot]):
    """The algorithm of `EmbeddingTopics`."""

    encoder: Encoder = None

    @property
    def max_topics(self) -> int:
        """The most topics that a user may ask for."""
        return MAX_TOPICS

    @property
    def sketch_config(self) -> SketchConfig:
        """The words need no moments or sample of their own."""
        return SketchConfig(
            k=1,
            max_vocabulary=int(self.max_vocabulary),
            sample_entries=0,
            filter_words=self.filter_words,
            vector_rank=self.k + SPARE_DIRECTIONS,
            vector_entries=int(self.sample_size or SAMPLE_ENTRIES),
        )

    @property
    def schedule(self) -> Schedule:
        """The times of refreshes, which under a half-life are frequent."""
        if self.half_life and self.polish:
            return PROMPT_SCHEDULE
        return Schedule()

    @property
    def monitors_shares(self) -> bool:
        """Whether surges are the monitor's to find, as they are in a stream that decays."""
        return bool(self.half_life)

    def initial_state(self) -> State:
        """Return the state before any document."""
        return EmbeddingState(EmbeddingSketch(), Clusters())

    def new_buffer(self, previous: Any = None) -> EmbeddingBuffer:
        """Return an empty buffer, which knows the length of the vectors."""
        return EmbeddingBuffer(previous.dimension if previous else 0)

    def update(
        self, state: State, buffer: Any, decay: float, weights: Floats, rng: np.random.Generator
    ) -> State:
        """Count the buffer's words, add its vectors to the sketch, and take an online step."""
        state, config = super().update(state, buffer, decay, weights, rng), self.sketch_config
        corpus, vectors = state.corpus, buffer.to_vectors()
        weights = weights * vectors.any(axis=1) * within_copy_limit(buffer.to_table().counts)
        if not weights.any():
            return state
        rows = EmbeddedRows(
            corpus.select(buffer, ~corpus.background.mask, np.arange(len(vectors))), vectors
        )
        moments = VectorMoments.of(vectors, weights, config.vector_rank, rng)
        sample = EmbeddedSample.of(rows, weights, rng)
        corpus = corpus.add_vectors(moments, sample, config.vector_rank, config.vector_entries)
        state = replace(state, corpus=corpus)
        if not (self.polish and len(state.topics)) or self.is_starved(state):
            return state
        step = Clusters.of(rows, self._assign(state, vectors) * float32(weights))
        return self.keep_seeds(replace(state, topics=state.topics.add(step)), rng)

    def check_seeds(self, curation: Curation) -> None:
        """Raise `ValueError` unless this model can have these seeded topics."""
        check_room(curation.seeds, self.k, self.polish)

    def keep_seeds(self, state: State, rng: np.random.Generator) -> State:
        """Between solves, centre each seed's topic on its texts, or make one if it lacks one."""
        if not (state.curation.seeds and len(state.topics)) or self.is_starved(state):
            return state
        seeded, ids = SeededTexts.find(state.curation.seeds, state.corpus), state.tracker.ids
        if set(seeded.ids) <= set(ids):
            columns = np.array([ids.index(i) for i in seeded.ids], int)
            return replace(state, topics=state.topics.with_centres(columns, seeded.centres))
        origin, is_other = find_origin(state.corpus.moments, len(ids)), ~np.isin(ids, seeded.ids)
        k = min(len(ids) + seeded.count_new(state.topics.centres, origin), self.k)
        em = sample_em(state.corpus, origin, seeded)
        fit = em.evaluate(seeded.prepend(state.topics.centres[is_other], origin))
        is_curated = np.isin([*seeded.ids, *np.array(ids)[is_other]], state.curation.ids)
        fit = em.evaluate(em.drop(fit, max(k, len(seeded.ids)), is_curated))
        return self._count_topics(state, fit, seeded, seeded.centres)

    def online_step(self, state: State, minibatch: Reservoir) -> Clusters:
        """Leave the topics as they are, since a minibatch of words has no vectors."""
        return state.topics

    def follow_stream(self, state: State, before: Topics, rng: np.random.Generator) -> State:
        """Leave the ids to the next refresh."""
        return state

    def merge(self, state: State, other: State, rng: np.random.Generator) -> State:
        """Return the first state's topics with the sketches of both."""
        mine, theirs = (len(each.corpus.moments.mean) for each in (state, other))
        if mine and theirs and mine != theirs:
            raise ValueError(
                f"cannot merge: embeddings have {mine} numbers here and {theirs} there"
            )
        return super().merge(state, other, rng)

    def prepare(self, state: State, context: Context) -> State:
        """Count the latest phrases. No anchors are needed."""
        phrases = state.phrases.count(state.corpus.list_background, min_batch=1)
        return replace(state, phrases=phrases)

    def resize(self, state: State, k: int, context: Context) -> tuple[Self, State]:
        """Return the algorithm for k topics."""
        return replace(self, size=k), state

    def max_k(self, state: State) -> int:
        """Return the most topics that can be solved for. EM adds any that the moments lack."""
        return MAX_TOPICS if self.polish else max(self.k, len(state.corpus.moments.cubes))

    def count_supported(self, state: State) -> int:
        """Count the topics that the sketch can give, or raise `Unsolvable` if there are none."""
        corpus, moments = state.corpus, state.corpus.moments
        n_by_documents = int(moments.effective_size / MIN_SHARED_SUPPORT + 1e-6)
        if not n_by_documents:
            raise Unsolvable("too few documents with an embedding")
        if not corpus.embedded.rows.counts.nnz:
            raise Unsolvable("the texts have no words that could describe a topic")
        n_topics = count_signals(moments)[0] + 1
        # The spectrum sets no limit if it is not seen to end, or if d is too small to show noise.
        is_open = n_topics > len(moments.spectrum) or len(moments.mean) <= max(
            self.k, FEW_DIMENSIONS
        )
        return min(n_by_documents, MAX_TOPICS if is_open and moments.variance > 1e-6 else n_topics)

    def propose(self, state: State, context: Context, rng: np.random.Generator) -> Proposal[State]:
        """Solve the moments, polish the result on the sample, and count each topic's words."""
        corpus, k = state.corpus, min(self.k, self.count_supported(state))
        if self.is_starved(state) or self.would_shrink_too_soon(state, k):
            raise Unsolvable(TOO_FEW_RECENT)
        if self.size == "auto":
            return self.propose_suggested_k(state, context, rng)
        device = self.choose_device(corpus.moments.cubes.size)
        centres, residuals = find_centres(corpus.moments, k, device, rng)
        if state.curation.seeds:
            self.check_seeds(state.curation)  # since the model may have been resized
        seeded = SeededTexts.find(state.curation.seeds, corpus)
        n_new = seeded.count_new(centres, find_origin(corpus.moments, k))
        k = max(min(k + n_new, self.k), len(seeded.ids))
        origin = find_origin(corpus.moments, k)
        em = sample_em(corpus, origin, seeded)
        fit = em.evaluate(seeded.prepend(centres, origin))
        if self.polish:
            fit = self._polish(state, fit.directions, seeded, k, context, rng)
            residuals["polish"] = 1 - fit.objective / float(np.linalg.norm(em.points, axis=1).max())
        solved = self._count_topics(state, fit, seeded, seeded.centres if self.polish else centres)
        reason = f"the data supports {len(solved.topics)} of {self.k} topics"
        reason += seeded_remark(len(seeded.ids))
        return Proposal(solved, reason, residuals, solved.tracker.retires_any_of(state.tracker))

    def suggest_k(self, state: State, context: Context, rng: np.random.Generator) -> Suggestion:
        """Read k off the spectrum if that shows it, and else find the best separated topics."""
        corpus, limit = state.corpus, max(self.k, self.auto_k)
        n_supported, spectrum = self.count_supported(state), corpus.moments.spectrum
        n_signals, noise = count_signals(corpus.moments)
        k, reason = n_supported, "the spectrum of the embeddings shows so many"
        if n_supported > min(limit, n_signals + 1) or not has_gap(spectrum, n_signals):
            ks = candidate_ks(min(limit, n_supported))[1:]
            trials = [replace(self, size=each).run_trial(state, context, rng) for each in ks]
            k, _ = max(trials, key=lambda trial: trial[1], default=(1, 0))
            reason = "with so many, held-out texts lie most clearly in one topic"
        k = max(k, min(len(state.curation.seeds) + 1, limit))
        return Suggestion(k, reason, limit, tuple(spectrum.tolist()), noise)

    def run_trial(self, state: State, context: Context, rng: np.random.Generator) -> TrialScore:
        """Fit half of a subsample, and measure by how much the rest prefer their own topics."""
        corpus = state.corpus
        origin = find_origin(corpus.moments, self.k)
        em = sample_em(corpus, origin, SeededTexts.find((), corpus), 2 * PROVISIONAL_ROWS)
        training, held_out = (
            replace(em, points=em.points[half::2], weights=2 * em.weights[half::2])
            for half in (0, 1)
        )
        centres, _ = find_centres(corpus.moments, self.k, CPU, rng)
        fit = training.resize(training.run(to_unit_length(centres - origin)), self.k, rng)
        second, best = np.partition(held_out.evaluate(fit.directions).scores, -2, axis=0)[-2:]
        return TrialScore(self.k, float((best - second.clip(0)) @ held_out.weights))

    def infer_mixtures(self, state: State, buffer: Any, rows: Integers) -> Mixtures:
        """Find the topics' responsibilities for these rows of a flushed buffer."""
        vectors = buffer.to_vectors()[rows]
        return Mixtures(self._assign(state, vectors).T, vectors.any(axis=1) * 1.0)

    def publish(self, state: State, n_seen: int, reason: str) -> EmbeddingSnapshot:
        """Return the topics as a snapshot. Their correlation is the cosine of their directions."""
        clusters, moments = state.topics.take(state.tracker.order), state.corpus.moments
        topics, origin = clusters.as_distributions(), find_origin(moments, len(clusters))
        centres = clusters.centres.reshape(len(clusters), len(origin))
        directions = to_unit_length(centres - moments.mean).astype(float)
        correlation = (directions @ directions.T).clip(-1, 1)
        np.fill_diagonal(correlation, 1)
        words = self.build_snapshot(
            state,
            topics,
            n_seen,
            reason,
            topic_word=topics.word_topic.T,
            correlation=correlation,
            background=state.corpus.background.mask,
        )
        return EmbeddingSnapshot(
            **fields_of(words),
            encoder=self.encoder,
            centres=centres,
            origin=origin,
            temperature=find_temperature(moments),
        )

    def _assign(self, state: State, vectors: Floats) -> Floats:
        """Return the (k, n) responsibilities."""
        moments = state.corpus.moments
        origin = find_origin(moments, len(state.topics))
        return assign_to_centres(vectors, state.topics.centres, origin, find_temperature(moments))

    def _count_topics(
        self, state: State, fit: Clustering, seeded: SeededTexts, first_centres: Floats
    ) -> State:
        """Sum the sample by topic, and continue the ids. The first topics' centres are given."""
        corpus, n_given = state.corpus, len(first_centres)
        members = to_responsibilities(fit.scores, find_temperature(corpus.moments))
        topics = Clusters.of(corpus.embedded.rows, members * corpus.embedded.unbiased_weights)
        topics = topics.with_centres(np.arange(n_given), first_centres)
        # The centre of a few documents would give them away. That of a seed always has enough.
        sizes = members.sum(axis=1).round()
        sizes[: len(seeded.ids)] = MIN_SHARED_SUPPORT
        topics = topics.take(np.flatnonzero(sizes >= min(MIN_SHARED_SUPPORT, sizes.max())))
        old, new = state.topics.as_distributions(), topics.as_distributions()
        # Online steps may have given a topic to another subject, so only its origin keeps its id.
        tracker = continue_ids(state.tracker, old, new, self.evidence(corpus), np.inf, seeded.ids)
        return replace(state, topics=topics, tracker=tracker)

    def _polish(
        self,
        state: State,
        start: Floats,
        seeded: SeededTexts,
        k: int,
        context: Context,
        rng: np.random.Generator,
    ) -> Clustering:
        """Search from the better of the moments' estimate and the current topics."""
        corpus, origin = state.corpus, find_origin(state.corpus.moments, k)
        is_brief = context.is_provisional and not self.half_life
        part = sample_em(corpus, origin, seeded, PROVISIONAL_ROWS if is_brief else SEARCH_ROWS)
        whole = sample_em(corpus, origin, seeded)
        others = state.topics.centres[~np.isin(state.tracker.ids, seeded.ids)]
        starts = [start, seeded.prepend(others, origin)] if state.topics else [start]
        fits = [part.resize(part.run(each), k, rng) for each in starts]
        n_moved = PROVISIONAL_MOVED_TOPICS if context.is_provisional else MOVED_TOPICS
        best = part.search(max(fits, key=lambda fit: fit.objective), n_moved, rng)
        best = whole.run(best.directions)
        if self.half_life:
            is_mature = not state.tracker.is_maturing(self.evidence(corpus))
        else:
            is_mature = not context.replaces_provisional
        if not (state.topics and (is_mature or state.curation.ids)):
            return best
        # Real texts have many clusterings of one quality, and moving among them would cost ids.
        current = whole.run(fits[-1].directions)
        gains = best.scores.max(axis=0) - current.scores.max(axis=0)
        gain = best.objective - current.objective
        error = np.linalg.norm((gains - gain) * whole.weights)
        return best if gain > REPLACEMENT_STANDARD_ERRORS * error else current
