"""The refresh of persistent topics: decompose the fourth moment, and refine by EM over runs.

Two tokens of one run come from one topic φ, so the mean of their pair is φφᵀ. The top k directions
of the pairs' second moment therefore span the k matrices φφᵀ, whatever the topics' mix, and the
topics are the rank-one matrices of that span.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamspec.core.algorithm import Context, Proposal
from streamspec.core.history import Mixtures
from streamspec.core.settings import check_choice, check_integer, check_size
from streamspec.errors import Unsolvable
from streamspec.kernels.simd import widen
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.second_moment import WIDE_NOISE_MARGIN, SecondMoment
from streamspec.sketches.token_pairs import TokenPositions, symbol_probabilities, to_matrices
from streamspec.solvers import em
from streamspec.solvers.device import Device, to_host
from streamspec.solvers.inference import Documents, TopicPrior
from streamspec.solvers.rank_one import rank_one_vectors
from streamspec.solvers.runs import RunLengths
from streamspec.solvers.solution import Solution
from streamspec.solvers.spanning import unit_columns
from streamspec.storage.codec import stored
from streamspec.topics.algorithm import (
    TOO_FEW_DOCUMENTS,
    TOO_FEW_RECENT,
    TopicAlgorithm,
    TopicEstimate,
    TopicState,
    score_per_token,
)
from streamspec.topics.buffer import DocumentBuffer
from streamspec.topics.parameters import (
    MIN_CONCENTRATION,
    Topics,
    mix_concentration,
    mix_correlation,
    mix_moments,
)
from streamspec.topics.persistent.records import MAX_WORDS, explain_too_many_words
from streamspec.topics.persistent.sketch import ONE_LONG_RUN, SequenceSketch
from streamspec.topics.persistent.snapshot import PersistentSnapshot
from streamspec.topics.predictor import UNIGRAM_SMOOTHING
from streamspec.topics.records import DocumentTable
from streamspec.topics.refine import cluster_sample, count_clusterings, run_em
from streamspec.topics.selection import TrialScore
from streamspec.topics.sketch import SketchConfig
from streamspec.topics.snapshot import fields_of
from streamspec.types import Floats, Integers, float32

BOUNDARIES = ("auto", "pairs", "unknown")
MAX_SAMPLE_TOKENS = 600_000
VOCABULARY_CHECK_RECORDS = 1024
"""Up to this record, and until there are topics, too large a vocabulary is refused."""
MAX_LEFT_OUT_SHARE = 0.05
WEAK_DIRECTION_MARGIN = 0.5
"""Directions down to this multiple of the noise are tried, and dropped if they give no topic."""
MIN_TOPIC_SHARE = 0.25
"""Of an equal share. A lighter topic from such a direction is noise."""
SYMBOLS_PER_DOCUMENT = 5
"""With fewer documents than this implies, the fourth moment is too noisy to count topics."""
STARTS_PER_TOPIC = 6
DUPLICATE_SIMILARITY = 0.96
"""Many topics over few words may be much alike, and still be told apart."""


@stored("persistent_state")
@dataclass(frozen=True)
class PersistentState(TopicState[SequenceSketch]):
    """The state of a `PersistentTopics`."""

    runs: RunLengths = ONE_LONG_RUN


@dataclass(frozen=True, kw_only=True)
class PersistentAlgorithm(TopicAlgorithm[PersistentState, PersistentSnapshot]):
    """The algorithm of `PersistentTopics`."""

    boundaries: str

    max_topics = 150

    @property
    def sketch_config(self) -> SketchConfig:
        """What the sketch is to keep."""
        entries = self.sample_entries(MAX_SAMPLE_TOKENS)
        return SketchConfig(self.k, int(self.max_vocabulary), entries, boundaries=self.boundaries)

    def check_settings(self) -> None:
        """Raise an error that names the first bad setting. Topics may outnumber the words."""
        check_size("n_topics", self.size, self.max_topics)
        check_choice("boundaries", self.boundaries, BOUNDARIES)
        check_integer("max_vocabulary", self.max_vocabulary, 2, MAX_WORDS)

    def initial_state(self) -> PersistentState:
        """Return the state before any document."""
        return PersistentState(SequenceSketch())

    def count_supported(self, state: PersistentState) -> int:
        """Count the topics that the sketch can give, or raise `Unsolvable` if there are none."""
        corpus, pairs = state.corpus, state.corpus.pairs
        if corpus.documents and not pairs.documents:
            raise Unsolvable("the documents are too short: it takes 6 tokens, or 4 in known pairs")
        # Neighbours show a few topics long before the fourth moment can tell them apart.
        rank, min_rank = pairs.supported_rank(WEAK_DIRECTION_MARGIN), corpus.neighbour_rank
        is_noisy = rank < min_rank and corpus.documents * SYMBOLS_PER_DOCUMENT < len(pairs.totals)
        has_decayed = corpus.documents < 0.8 * state.tracker.evidence
        if is_noisy and has_decayed and len(state.topics) >= min_rank:
            raise Unsolvable(TOO_FEW_RECENT)
        rank = max(rank, min_rank, corpus.bag_rank.max_k if corpus.bag_rank else 0)
        if not rank or not len(pairs.values):
            raise Unsolvable(TOO_FEW_DOCUMENTS)
        return min(rank, len(pairs.values))

    def propose(
        self, state: PersistentState, context: Context, rng: np.random.Generator
    ) -> Proposal[PersistentState]:
        """Solve the moments and refine the result."""
        k = min(self.k, self.count_supported(state))
        if self.polish and self.is_starved(state):
            raise Unsolvable(TOO_FEW_RECENT)
        if self.size == "auto":
            return self.propose_suggested_k(state, context, rng)
        if self.would_shrink_too_soon(state, k):
            raise Unsolvable(TOO_FEW_RECENT)
        if problem := find_vocabulary_problem(state, context.n_seen):
            raise Unsolvable(problem)
        estimate = self.solve(state, k, self.choose_device(len(state.corpus.pairs.totals) * k), rng)
        estimate.check_finite()
        if self.polish:
            refined = self._refine(estimate, state.topics, context.is_provisional, rng)
            estimate = estimate.with_topics(refined.value, polish=refined.residual)
        return self.build_proposal(state, estimate, DUPLICATE_SIMILARITY)

    def solve(
        self, state: PersistentState, k: int, device: Device, rng: np.random.Generator
    ) -> TopicEstimate[PersistentState]:
        """Find up to k topics and the run lengths, from the moments alone."""
        corpus = state.corpus
        n_certain = max(corpus.pairs.supported_rank(WIDE_NOISE_MARGIN), corpus.neighbour_rank, 1)
        if not corpus.may_be_overcomplete:
            k = min(k, n_certain)
        found = _decompose(corpus, k, device, rng)
        # A direction near the noise counts only if it gave a topic of some weight.
        n_real = max(n_certain, int(np.sum(found.value.weights * k > MIN_TOPIC_SHARE)))
        if n_real < k:
            found = _decompose(corpus, n_real, device, rng)

        topics, runs = found.value, corpus.estimate_runs(self.boundaries)
        concentration = mix_concentration(corpus.pairs, symbol_probabilities(topics.word_topic))
        alpha = float32(topics.weights * max(concentration, MIN_CONCENTRATION))
        remarks, left_out = [], corpus.vocabulary.share_beyond(self.max_vocabulary)
        if runs == ONE_LONG_RUN:
            remarks.append("no runs show, so each document is taken to have one topic")
        if left_out > MAX_LEFT_OUT_SHARE:
            remarks.append(f"{left_out:.0%} of the words in use are left out")
        solved = replace(state, topics=replace(topics, alpha=alpha), runs=runs)
        residuals = {"rank_one": found.residual}
        return TopicEstimate(solved, residuals, "; ".join(remarks), concentration)

    def _refine(
        self,
        estimate: TopicEstimate[PersistentState],
        current: Topics,
        is_provisional: bool,
        rng: np.random.Generator,
    ) -> Solution[Topics]:
        """Run EM over runs, from clusters if the sample shows more topics than the moments."""
        corpus, spectral = estimate.state.corpus, estimate.state.topics
        start, k = spectral, min(self.k, corpus.bag_rank.max_k if corpus.bag_rank else 0)
        if len(spectral) < k:
            n_runs = max(count_clusterings(corpus.bags, k, is_provisional), 1)
            start = cluster_sample(corpus.bags, spectral, current, k, n_runs, rng)
        fit = run_em(
            start.smooth_with_unigram(UNIGRAM_SMOOTHING),
            corpus.sample,
            corpus.totals,
            rng,
            concentration=estimate.concentration,
            is_provisional=is_provisional,
            e_step=estimate.state.runs.expect,
        )
        if len(spectral) < k:  # the moments did not find these topics, and so cannot correct them
            return fit
        # A document shows little of its mix of so many topics, which leaves EM a bias that no
        # amount of data removes. So go only as far towards its answer as the moments agree.
        ratio = _span_distance(spectral, corpus.pairs) / _span_distance(fit.value, corpus.pairs)
        return replace(fit, value=spectral.interpolate(fit.value, min(1.0, ratio) ** 2))

    def validate(
        self, current: PersistentState, proposed: PersistentState
    ) -> tuple[Floats, Floats]:
        """Return each validation document's gain in log-likelihood, and its weight."""
        validation, runs = current.corpus.validation, current.corpus.estimate_runs(self.boundaries)
        return self.compare_scores(
            current, proposed.topics, lambda topics: _score_completion(topics, validation, runs)
        )

    def run_trial(
        self, state: PersistentState, context: Context, rng: np.random.Generator
    ) -> TrialScore:
        """Solve for `self.k` topics, refine them briefly, and score them on the validation set."""
        if problem := find_vocabulary_problem(state, context.n_seen):
            raise Unsolvable(problem)
        corpus = state.corpus
        estimate = self.solve(state, self.k, self.choose_device(len(corpus.totals) * self.k), rng)
        topics = self._refine(estimate, state.topics, True, rng).value
        scores = _score_completion(topics, corpus.validation, estimate.state.runs)
        return TrialScore(len(topics), score_per_token(scores, corpus.validation))

    def online_step(self, state: PersistentState, minibatch: Reservoir) -> Topics:
        """Update the topics' weights. Their words stay, since EM would bias those."""
        return state.topics.reweight(state.topics.expect_word_counts(minibatch, state.runs.expect))

    def infer_mixtures(
        self, state: PersistentState, buffer: DocumentBuffer, rows: Integers
    ) -> Mixtures:
        """Find how these rows of a flushed buffer mix the topics."""
        tokens, counts, *_ = buffer.to_table()
        documents = [list(each) for each, _ in DocumentTable(tokens, counts[rows]).rows()]
        mixes = self.publish(state, 0, "").transform_many(documents)
        return Mixtures(mixes[:, state.tracker.order.argsort()], np.ones(len(rows)))

    def publish(self, state: PersistentState, n_seen: int, reason: str) -> PersistentSnapshot:
        """Return the topics and their run lengths as a snapshot."""
        corpus, topics = state.corpus, state.topics.take(state.tracker.order)
        is_smoothed = self.polish and len(topics)
        word_topic = topics.smoothed_word_topic() if is_smoothed else topics.word_topic
        problem = find_vocabulary_problem(state, n_seen)
        if problem and len(topics):
            reason = f"the topics are those of the first records, since {problem}"
        snapshot = self.build_snapshot(
            state,
            topics,
            n_seen,
            reason,
            topic_word=word_topic.T,
            correlation=mix_correlation(corpus.pairs, symbol_probabilities(topics.word_topic)),
            background=np.zeros(corpus.vocabulary.size, bool),
        )
        concentration = float(topics.alpha.sum())
        return PersistentSnapshot(
            **fields_of(snapshot), concentration=concentration, runs=state.runs
        )


def is_established(state: PersistentState, n_seen: int) -> bool:
    """Say whether the model is past the start, at which too large a vocabulary is refused."""
    return n_seen > VOCABULARY_CHECK_RECORDS and len(state.topics) > 0


def find_vocabulary_problem(state: PersistentState, n_seen: int) -> str:
    """Return the reason to refuse a stream for its vocabulary, or "" if there is none."""
    if is_established(state, n_seen) or state.corpus.share_past_limit <= MAX_LEFT_OUT_SHARE:
        return ""
    n_tokens = len(state.corpus.vocabulary.tokens)
    return explain_too_many_words(f"this stream has shown {n_tokens:,} already")


def _decompose(
    corpus: SequenceSketch, k: int, device: Device, rng: np.random.Generator
) -> Solution[Topics]:
    """Find the rank-one matrices in the span of the fourth moment's top k directions."""
    pairs, spread = corpus.pairs, corpus.spread
    matrices = to_matrices(pairs.frame(k)[0], len(spread)) / np.outer(spread, spread)
    matrices = _orthonormalise(matrices)
    # The topics span k directions at most, which for a large vocabulary saves most of the work.
    span = np.linalg.eigh(np.tensordot(matrices, matrices, ((0, 1), (0, 1))))[1][:, -k:]
    starts = rng.standard_normal((span.shape[1], STARTS_PER_TOPIC * k + 8))
    problem = _orthonormalise(span.T @ matrices @ span), pairs.values[:k] / pairs.values[0], starts
    found = rank_one_vectors(*(device.put(float32(part)) for part in problem))

    vectors = span @ to_host(found.value) * spread[:, None]
    word_topic = np.maximum(vectors * np.sign(vectors.sum(axis=0)), 0) + 1e-12
    word_topic /= word_topic.sum(axis=0)
    weights = np.maximum(mix_moments(pairs, symbol_probabilities(word_topic))[0], 1e-2 / k)
    counts = word_topic * (weights * corpus.totals.sum() / weights.sum())
    topics = Topics.from_counts(counts, TopicPrior(weights)).deduplicate(DUPLICATE_SIMILARITY)
    return Solution(topics, found.status, found.residual)


def _orthonormalise(matrices: Floats) -> Floats:
    flat = matrices.reshape(len(matrices), -1)
    return np.linalg.qr(flat.T)[0].T.reshape(matrices.shape)


def _span_distance(topics: Topics, pairs: SecondMoment) -> float:
    """Return the median squared distance of the topics' pairs from the moment's top directions."""
    scales = pairs.spread.max() / pairs.spread
    vectors = unit_columns(symbol_probabilities(topics.word_topic) * scales[:, None])
    within = np.sum((pairs.basis[:, : len(topics)].T @ vectors) ** 2, axis=0)
    return max(float(np.median(1 - within)), 1e-9)


def _score_completion(topics: Topics, documents: Reservoir, runs: RunLengths) -> Floats:
    """Return each document's log-likelihood for its second half, under the mix of its first."""
    tokens = TokenPositions.of(documents.rows)
    whole = Documents.of(documents.rows, documents.weights)
    middles = np.diff(whole.starts) // 4 * 2  # even, so that no aligned pair is cut
    is_late = tokens.positions >= middles[tokens.rows]
    word_topic, alpha = widen(topics.smoothed_word_topic()), widen(topics.alpha)
    usage = widen(np.ones((len(middles), len(topics))))
    for kept, steps in ((~is_late, em.COLD_STEPS), (is_late, 1)):
        starts = np.append(0, np.cumsum(kept))[whole.starts].astype(np.int32)
        half = Documents(starts, whole.words[kept], whole.counts[kept], whole.weights)
        scores = runs.expect_in_place(half, word_topic, alpha, steps, usage, word_topic[:0])
    return scores
