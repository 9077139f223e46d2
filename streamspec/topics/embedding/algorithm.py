"""Topics as clusters of sentence embeddings: from moments, and then by EM.

A vector is its topic's centre plus spherical noise. The covariance less that noise is then the
centres' own, and so is the third central moment. Whitening and the tensor power method find the
centres, as in Hsu and Kakade, "Learning Mixtures of Spherical Gaussians". Each topic's words are
counted beside its vectors. They give its label, and its id follows them.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np

from streamspec.core.algorithm import Context, Proposal
from streamspec.core.history import Mixtures
from streamspec.core.schedule import FIRST_REFRESHES, Schedule
from streamspec.core.suggestion import Suggestion, candidate_ks
from streamspec.core.tokens import MIN_SHARED_SUPPORT
from streamspec.errors import Unsolvable
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.vector_moments import SPARE_DIRECTIONS, VectorMoments
from streamspec.solvers.device import CPU, Device, to_host
from streamspec.solvers.directions import (
    Clustering,
    DirectionEM,
    to_responsibilities,
    to_unit_length,
)
from streamspec.solvers.inference import TopicPrior
from streamspec.solvers.power import find_simplex
from streamspec.solvers.whitening import transform_cube, whiten
from streamspec.storage.codec import stored
from streamspec.topics.algorithm import TOO_FEW_RECENT, TopicAlgorithm
from streamspec.topics.embedding.records import EmbeddingBuffer, Encoder
from streamspec.topics.embedding.sketch import EmbeddedRows, EmbeddedSample, EmbeddingSketch
from streamspec.topics.embedding.snapshot import EmbeddingSnapshot
from streamspec.topics.matching import continue_ids
from streamspec.topics.parameters import Topics
from streamspec.topics.selection import TrialScore
from streamspec.topics.sketch import SketchConfig
from streamspec.topics.snapshot import fields_of
from streamspec.topics.state import BaseTopicState
from streamspec.types import Floats, Integers, float32

MAX_TOPICS = 300
SAMPLE_ENTRIES = 2_400_000
TEMPERATURE = 0.02
"""Of the responsibilities, as a share of the vectors' root mean square distance from their mean."""
NOISE_MARGIN = 1.1
"""An eigenvalue is a topic's if it exceeds by this factor the largest that noise would give."""
FEW_DIMENSIONS = 15
N_PROBES = 4
SEARCH_ROWS, MOVED_TOPICS = 10_000, 5
PROVISIONAL_ROWS, PROVISIONAL_MOVED_TOPICS = 2500, 1
REPLACEMENT_STANDARD_ERRORS = 3.0
"""A mature model gives way only to one that fits the sample so much better."""


@stored("clusters")
@dataclass(frozen=True)
class Clusters:
    """The sufficient statistics of k topics, which online EM adds to."""

    sums: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # (k, d); of the vectors
    documents: Floats = field(default_factory=lambda: np.zeros(0))  # (k,)
    word_counts: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # (V, k)

    @classmethod
    def of(cls, rows: EmbeddedRows, members: Floats) -> Self:
        """Sum some documents under (k, n) weights."""
        sums, word_counts = members @ float32(rows.vectors), rows.counts.T @ members.T
        return cls(sums.astype(float), members.sum(axis=1, dtype=float), float32(word_counts))

    def __len__(self) -> int:
        return len(self.documents)

    @property
    def centres(self) -> Floats:
        """The mean vectors, (k, d)."""
        return float32(self.sums / (self.documents[:, None] + 1e-300))

    def add(self, other: Self) -> Self:
        """Add the statistics of more documents."""
        return type(self)(
            self.sums + other.sums,
            self.documents + other.documents,
            self.word_counts + other.word_counts,
        )

    def decay(self, factor: float) -> Self:
        """Multiply every weight by a factor. A topic keeps one document's, and so its centre."""
        factors = np.maximum(factor, np.minimum(1 / (self.documents + 1e-300), 1))
        return type(self)(
            self.sums * factors[:, None],
            self.documents * factors,
            self.word_counts * float32(factors),
        )

    def reindex(self, reindexing: Reindexing) -> Self:
        """Follow a change in the vocabulary."""
        return replace(self, word_counts=reindexing.rows(self.word_counts))

    def take(self, columns: Integers) -> Self:
        """Select topics."""
        return type(self)(self.sums[columns], self.documents[columns], self.word_counts[:, columns])

    def as_distributions(self) -> Topics:
        """Return each topic's words, with its share of the documents as its weight."""
        topics = Topics.from_counts(self.word_counts + 1e-12, TopicPrior(np.ones(len(self)), True))
        return replace(topics, token_counts=self.documents + 1e-200)


@stored("embedding_state")
@dataclass(frozen=True)
class EmbeddingState(BaseTopicState[EmbeddingSketch, Clusters]):
    """What an `EmbeddingTopics` has learnt."""


State: TypeAlias = EmbeddingState


def find_origin(moments: VectorMoments, k: int) -> Floats:
    """Return the point from which directions are compared.

    What all texts share says nothing of a topic, so it is the stream's mean. One part in k is left
    out, since that much of the mean is a topic's own.
    """
    return float32(moments.mean * (1 - 1 / max(k, 1)))


def find_temperature(moments: VectorMoments) -> float:
    """Return the inverse of the components' concentration."""
    return float(TEMPERATURE * moments.variance**0.5 + 1e-6)


def count_signals(moments: VectorMoments) -> tuple[int, float]:
    """Count the eigenvalues above the Marchenko-Pastur edge. Also return the noise's variance."""
    values = moments.spectrum
    n_left = len(moments.mean) - np.arange(len(values))
    noise = (moments.variance - np.cumsum(values) + values) / n_left + 1e-9
    edges = NOISE_MARGIN * noise * (1 + np.sqrt(n_left / moments.effective_size)) ** 2
    n_signals = int(np.flatnonzero(values > edges).max(initial=-1)) + 1
    return n_signals, float(noise[min(n_signals, len(noise) - 1)])


def find_centres(
    moments: VectorMoments, k: int, device: Device, rng: np.random.Generator
) -> tuple[Floats, dict[str, float]]:
    """Find up to k centres from the moments alone. Also return the solvers' residuals."""
    size, noise = len(moments.cubes), count_signals(moments)[1]
    covariance = np.diag(moments.spectrum[:size] - noise)
    if k == 1 or covariance.max() <= 0:
        return moments.mean[None], {}
    whitening = whiten(device.put(covariance), k - 1)
    skewness = transform_cube(device.put(moments.cubes / moments.weight), whitening.value.forward)
    probes = device.put(rng.normal(size=(N_PROBES, skewness.shape[0] + 1)))
    simplex = find_simplex(skewness, probes)
    offsets = moments.basis[:, :size] @ to_host(whitening.value.back @ simplex.value.vertices)
    return moments.mean + offsets.T, {"whitening": whitening.residual, "power": simplex.residual}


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
            return Schedule(first=FIRST_REFRESHES[:2], is_prompt=True)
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
        weights = weights * vectors.any(axis=1)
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
        return replace(state, topics=state.topics.add(step))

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
        origin = find_origin(corpus.moments, k)
        em = _sample_em(corpus, origin, len(corpus.embedded.weights))
        fit = em.evaluate(to_unit_length(centres - origin))
        if self.polish:
            fit = self._polish(state, fit.directions, k, context, rng)
            residuals["polish"] = 1 - fit.objective / float(np.linalg.norm(em.points, axis=1).max())

        members = to_responsibilities(fit.scores, em.temperature)
        topics = Clusters.of(corpus.embedded.rows, members * corpus.embedded.unbiased_weights)
        if not self.polish:
            topics = replace(topics, sums=centres * topics.documents[:, None])
        # The centre of a few documents would give them away.
        sizes = members.sum(axis=1).round()
        topics = topics.take(np.flatnonzero(sizes >= min(MIN_SHARED_SUPPORT, sizes.max())))
        old, new = state.topics.as_distributions(), topics.as_distributions()
        # Online steps may have given a topic to another subject, so only its origin keeps its id.
        tracker = continue_ids(state.tracker, old, new, self.evidence(corpus), unchanged=np.inf)
        reason = f"the data supports {len(topics)} of {self.k} topics"
        solved = replace(state, topics=topics, tracker=tracker)
        return Proposal(solved, reason, residuals, tracker.retires_any_of(state.tracker))

    def suggest_k(self, state: State, context: Context, rng: np.random.Generator) -> Suggestion:
        """Read k off the spectrum if that shows it, and else find the best separated topics."""
        corpus, limit = state.corpus, max(self.k, self.auto_k)
        n_supported, spectrum = self.count_supported(state), corpus.moments.spectrum
        n_signals, noise = count_signals(corpus.moments)
        k, reason = n_supported, "the spectrum of the embeddings shows so many"
        if n_supported > min(limit, n_signals + 1) or not _has_gap(spectrum, n_signals):
            ks = candidate_ks(min(limit, n_supported))[1:]
            trials = [replace(self, size=each).run_trial(state, context, rng) for each in ks]
            k, _ = max(trials, key=lambda trial: trial[1], default=(1, 0))
            reason = "with so many, held-out texts lie most clearly in one topic"
        return Suggestion(k, reason, limit, tuple(spectrum.tolist()), noise)

    def run_trial(self, state: State, context: Context, rng: np.random.Generator) -> TrialScore:
        """Fit half of a subsample, and measure by how much the rest prefer their own topics."""
        corpus = state.corpus
        origin = find_origin(corpus.moments, self.k)
        em = _sample_em(corpus, origin, 2 * PROVISIONAL_ROWS)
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
        scores = to_unit_length(state.topics.centres - origin) @ (vectors - origin).T
        return to_responsibilities(scores, find_temperature(moments))

    def _polish(
        self, state: State, start: Floats, k: int, context: Context, rng: np.random.Generator
    ) -> Clustering:
        """Search from the better of the moments' estimate and the current topics."""
        corpus, origin = state.corpus, find_origin(state.corpus.moments, k)
        is_brief = context.is_provisional and not self.half_life
        part = _sample_em(corpus, origin, PROVISIONAL_ROWS if is_brief else SEARCH_ROWS)
        whole = _sample_em(corpus, origin, len(corpus.embedded.weights))
        starts = [start, to_unit_length(state.topics.centres - origin)] if state.topics else [start]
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


def _sample_em(corpus: EmbeddingSketch, origin: Floats, n_rows: int) -> DirectionEM:
    """Return EM on the sampled vectors of the highest priority."""
    sample = corpus.embedded
    rows = np.sort(np.argsort(-sample.priorities, kind="stable")[:n_rows])
    threshold = np.delete(sample.priorities, rows).max(initial=sample.threshold)
    weights = np.maximum(sample.weights[rows], threshold)
    points = sample.rows.vectors[rows] - origin
    return DirectionEM(points, float32(weights / weights.sum()), find_temperature(corpus.moments))


def _has_gap(spectrum: Floats, n_signals: int) -> bool:
    """Say whether the last eigenvalue above the noise is twice the next, or there is none."""
    return not n_signals or bool(spectrum[n_signals - 1] > 2 * spectrum[n_signals:].max(initial=0))
