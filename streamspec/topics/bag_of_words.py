"""The refresh of a model of bags of words: solve the moments, refine by EM, and keep the ids.

The anchor, tensor, sparse and network models each supply `solve`.
"""

import abc
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, ClassVar, TypeVar

import numpy as np
from array_api_compat import array_namespace

from streamspec.core.algorithm import Context, Proposal
from streamspec.core.history import Mixtures
from streamspec.core.schedule import FIRST_REFRESHES_OF_LARGE_MODELS, PROMPT_SCHEDULE, Schedule
from streamspec.core.tracking import Labels
from streamspec.errors import Unsolvable
from streamspec.sketches.reservoir import Reservoir
from streamspec.solvers import em
from streamspec.solvers.device import CPU, Device, to_host
from streamspec.solvers.solution import Solution
from streamspec.topics.algorithm import (
    TOO_FEW_DOCUMENTS,
    TOO_FEW_RECENT,
    TopicAlgorithm,
    TopicEstimate,
    TopicState,
    score_per_token,
)
from streamspec.topics.background import BackgroundWords
from streamspec.topics.buffer import DocumentBuffer
from streamspec.topics.counting import rare_words, scale_to_counts
from streamspec.topics.curation.choices import Curation
from streamspec.topics.document_sketch import DocumentSketch
from streamspec.topics.labels import label_topics
from streamspec.topics.matching import continue_ids, fill_places
from streamspec.topics.online import add_counts
from streamspec.topics.parameters import Topics, mix_correlation
from streamspec.topics.refine import (
    START_SMOOTHING,
    RefinementGoal,
    default_sample_size,
    refine,
    refine_within_error,
    run_em,
)
from streamspec.topics.replacement import replace_topics
from streamspec.topics.seeding import (
    Keywords,
    check_room,
    find_keywords,
    pin_keywords,
    seed_topics,
    seeded_remark,
)
from streamspec.topics.selection import TrialScore
from streamspec.topics.sketch import SketchConfig
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.types import Floats, Integers, float32

MAX_SMALL_MODEL_TOPICS = 10
WARM_START_SMOOTHING = 0.02
"""In place of `START_SMOOTHING`, for a start that EM has fitted before."""
MAX_TURNOVER = 0.1
"""New subjects are sought whenever online steps may have replaced this share of some topic."""

BagStateT = TypeVar("BagStateT", bound=TopicState[DocumentSketch[Any]])


@dataclass(frozen=True, kw_only=True)
class BagOfWordsAlgorithm(TopicAlgorithm[BagStateT, TopicSnapshot]):
    """All of a model of bags of words but its spectral solver."""

    has_third_moment: ClassVar[bool] = False

    @abc.abstractmethod
    def solve(self, state: BagStateT, k: int, rng: np.random.Generator) -> TopicEstimate[BagStateT]:
        """Find up to k topics from the moments alone, or raise `Unsolvable`."""

    @abc.abstractmethod
    def solve_for_trial(self, corpus: DocumentSketch[Any]) -> Topics:
        """Find up to `self.k` topics from the second moment, which is all that a trial has."""

    @property
    def has_fixed_prior(self) -> bool:
        """Whether the user has given the prior's parameter."""
        return False

    @property
    def monitors_shares(self) -> bool:
        """Whether surges are the monitor's to find, as they are in a stream that decays."""
        return bool(self.half_life)

    def is_em_biased(self, state: BagStateT) -> bool:
        """Say whether the model fits the data with mixes that are not Dirichlet, as EM's are."""
        return False

    def score(self, topics: Topics, validation: Reservoir) -> Floats:
        """Return each document's log-likelihood for half of its words, given the others."""
        return topics.score_completion(validation)

    @property
    def sketch_config(self) -> SketchConfig:
        """What the sketch is to keep."""
        return SketchConfig(
            self.k,
            int(self.max_vocabulary),
            sample_entries=self.sample_entries(default_sample_size(self.k)),
            filter_words=self.filter_words,
            has_third_moment=self.has_third_moment,
        )

    @property
    def schedule(self) -> Schedule:
        """The times of refreshes. Under a half-life even a large model must mature early."""
        if self.half_life and self.polish:
            return PROMPT_SCHEDULE
        if self.k > MAX_SMALL_MODEL_TOPICS and not self.half_life:
            return Schedule(first=FIRST_REFRESHES_OF_LARGE_MODELS)
        return Schedule()

    def place(self, state: BagStateT) -> BagStateT:
        """Return the state on the device that suits its size."""
        return _move(state, self.choose_device(state.corpus.vocabulary.size * self.k))

    def fetch(self, state: BagStateT) -> BagStateT:
        """Return the state in the host's memory."""
        return _move(state, CPU)

    def max_k(self, state: BagStateT) -> int:
        """Return the most topics that the sketch can be solved for."""
        max_k = super().max_k(state)
        if self.has_third_moment:
            max_k = min(max_k, max(self.k, state.corpus.triples.basis.shape[1]))
        return max_k

    def count_supported(self, state: BagStateT) -> int:
        """Count the topics that the sketch can give, or raise `Unsolvable` if there are none."""
        corpus = state.corpus
        n_topics = min(corpus.rank.max_k, len(corpus.pairs.values))
        if self.has_third_moment:
            n_topics = min(n_topics, corpus.triples.basis.shape[1] or n_topics)
        if not n_topics:
            raise Unsolvable(TOO_FEW_DOCUMENTS)
        return n_topics

    def propose(
        self, state: BagStateT, context: Context, rng: np.random.Generator
    ) -> Proposal[BagStateT]:
        """Solve the moments and refine the result, or refine the topics of a mature model."""
        corpus, k = state.corpus, min(self.k, self.count_supported(state))
        if self.polish and self.is_starved(state):
            raise Unsolvable(TOO_FEW_RECENT)
        if self.size == "auto":
            return self.propose_suggested_k(state, context, rng)
        if self.would_shrink_too_soon(state, k):
            raise Unsolvable(TOO_FEW_RECENT)
        if self.half_life:  # any solve may be the last, so none is provisional
            context = context._replace(is_provisional=False, replaces_provisional=False)
        has_topics = self.polish and 0 < len(state.topics) <= self.k
        if not (self.half_life and has_topics) or self.is_em_biased(state):
            return self.build_proposal(state, self._fit(state, context, rng))

        # Unless the spectrum shows that k topics are all there are, each solve would pick others.
        # It may seem to by chance, so even then a mature model gives up no topic that is in use.
        is_maturing = state.tracker.is_maturing(corpus.documents)
        if is_maturing or corpus.rank.is_at_most(self.k):
            solved = self.build_proposal(state, self._fit(state, context, rng))
            in_use = set(compress(state.tracker.ids, ~state.topics.is_quiet))
            keeps_ids = in_use <= set(solved.state.tracker.ids)
            is_adopted = (
                not self.test_proposal(state, solved, context) if is_maturing else keeps_ids
            )
            if is_adopted:
                return solved
        return self.build_proposal(state, self._refit(state, k, rng))

    def _refit(
        self, state: BagStateT, k: int, rng: np.random.Generator
    ) -> TopicEstimate[BagStateT]:
        """Run EM from the current topics, and fill any free places from a solve."""
        start, estimate = state.topics, TopicEstimate(state, {})
        # Not the stream's totals, or the words of a retired topic would enter the others.
        totals = to_host(start.word_topic @ start.device.put(start.token_counts))
        if len(start) < k:
            estimate, totals = self.solve(state, k, rng), state.corpus.totals
            estimate.check_finite()
            start = fill_places(start, estimate.state.topics, k)
        start = start.smooth_with_unigram(WARM_START_SMOOTHING)
        refined = run_em(start, state.corpus.sample, totals, rng)
        return estimate.with_topics(refined.value, polish=refined.residual)

    def _fit(
        self, state: BagStateT, context: Context, rng: np.random.Generator
    ) -> TopicEstimate[BagStateT]:
        estimate = self.solve(state, min(self.k, self.count_supported(state)), rng)
        estimate.check_finite()
        if not self.polish:
            return estimate
        refined = self.refine(state, estimate, context, rng)
        return estimate.with_topics(refined.value, polish=refined.residual)

    def refine(
        self,
        state: BagStateT,
        estimate: TopicEstimate[BagStateT],
        context: Context,
        rng: np.random.Generator,
    ) -> Solution[Topics]:
        """Run EM on the sample, from a spectral estimate."""
        corpus, spectral = state.corpus, estimate.state.topics
        if self.is_em_biased(estimate.state):
            return refine_within_error(corpus, spectral, rng)
        fits = corpus.rank.is_at_most(self.k)
        concentration = estimate.concentration if fits or self.has_fixed_prior else None
        goal = RefinementGoal(min(self.k, self.count_supported(state)), fits, concentration)
        return refine(corpus, spectral, state.topics, goal, context, rng)

    def check_seeds(self, curation: Curation) -> None:
        """Raise `ValueError` unless this model can have these seeded topics."""
        check_room(curation.seeds, self.k, self.polish)

    def keep_seeds(self, state: BagStateT, rng: np.random.Generator) -> BagStateT:
        """Between solves, give a topic to each seed that lacks one."""
        if not (state.curation.seeds and len(state.topics)):
            return state
        keywords, ids = _find_keywords(state), state.tracker.ids
        if keywords.keys() <= set(ids):
            pinned = pin_keywords(state.topics.to(CPU), keywords, ids)
            return replace(state, topics=pinned.to(state.topics.device))
        return self._seed(state, state, keywords, rng)

    def add_seeds(
        self, state: BagStateT, proposal: Proposal[BagStateT], rng: np.random.Generator
    ) -> Proposal[BagStateT]:
        """Put the seeded topics among those that a solve has found."""
        if not state.curation.seeds:
            return proposal
        self.check_seeds(state.curation)  # since the model may have been resized
        if not (keywords := _find_keywords(state)):
            return proposal
        seeded = self._seed(state, proposal.state, keywords, rng)
        reason = proposal.reason + seeded_remark(len(keywords))
        return Proposal(
            seeded, reason, proposal.residuals, seeded.tracker.retires_any_of(state.tracker)
        )

    def _seed(
        self, current: BagStateT, solved: BagStateT, keywords: Keywords, rng: np.random.Generator
    ) -> BagStateT:
        """Add seeded topics to those of a state, and continue the current state's ids."""
        current, solved = self.fetch(current), self.fetch(solved)
        ids, corpus = solved.tracker.ids, current.corpus
        k = max(len(ids), len(keywords) + 1) if self.size == "auto" else self.k
        is_curated = np.isin(ids, current.curation.ids)
        topics = seed_topics(solved.topics, ids, is_curated, keywords, corpus, k, rng)
        tracker = continue_ids(
            current.tracker, current.topics, topics, self.evidence(corpus), first_ids=list(keywords)
        )
        return replace(solved, topics=topics, tracker=tracker)

    def validate(self, current: BagStateT, proposed: BagStateT) -> tuple[Floats, Floats]:
        """Return each validation document's gain in log-likelihood, and its weight."""
        validation = current.corpus.validation
        return self.compare_scores(
            current, proposed.topics, lambda topics: self.score(topics, validation)
        )

    def run_trial(self, state: BagStateT, context: Context, rng: np.random.Generator) -> TrialScore:
        """Solve quickly for `self.k` topics, and score them on the validation set."""
        corpus = state.corpus
        start = self.solve_for_trial(corpus).smooth_with_unigram(START_SMOOTHING)
        topics = run_em(start, corpus.sample, corpus.totals, rng).value
        scores = self.score(topics, corpus.validation)
        return TrialScore(len(topics), score_per_token(scores, corpus.validation))

    def online_step(self, state: BagStateT, minibatch: Reservoir) -> Topics:
        """Take a step of online EM. On too few recent documents, it changes only the weights."""
        topics = state.topics
        word_counts = topics.expect_word_counts(minibatch)
        if self.is_em_biased(state) or self.is_starved(state):
            return topics.reweight(word_counts)
        if self.half_life:
            return add_counts(topics, word_counts)
        return topics.maximise(word_counts, state.corpus.totals)

    def follow_stream(
        self, state: BagStateT, before: Topics, rng: np.random.Generator
    ) -> BagStateT:
        """Give a new subject a topic of its own, before it has taken over an old one."""
        corpus, topics = state.corpus, state.topics
        change = topics.word_topic - before.word_topic
        steps = em.count_by_topic(array_namespace(change).abs(change)) / 2
        turnover = state.turnover + float(steps.max())
        if turnover < MAX_TURNOVER:
            return replace(state, turnover=turnover)
        k = len(topics) if self.size == "auto" else self.k
        topics = replace_topics(topics, corpus.sample, corpus.totals, k, rng)
        new = replace(state, topics=topics, turnover=0.0)
        if topics is state.topics and steps.max() < MAX_TURNOVER:
            return new  # the ids cannot have changed, and the next refresh finds any shift
        return super().follow_stream(new, before, rng)

    def infer_mixtures(self, state: BagStateT, buffer: DocumentBuffer, rows: Integers) -> Mixtures:
        """Find how these rows of a flushed buffer mix the topics."""
        counts = state.corpus.select(
            buffer, (state.corpus.totals > 0) & self.mark_kept(state), rows
        )
        has_words = np.diff(counts.indptr) > 0
        mixes = to_host(state.topics.infer_mixes(scale_to_counts(counts)))
        return Mixtures(mixes, has_words * 1.0)

    def label(self, state: BagStateT, n_seen: int) -> Labels:
        """Label the topics without a snapshot, which costs more than all of an early refresh."""
        corpus, topics, ids = state.corpus, state.topics, state.tracker.ids
        hidden = corpus.background.mask | rare_words(corpus.vocabulary) | ~self.mark_kept(state)
        words, weights = corpus.vocabulary.words, topics.weights
        topic_word = to_host(topics.word_topic).T.copy()
        labels = label_topics(
            words, topic_word, float32(weights) @ topic_word, hidden, state.phrases.found
        )
        return Labels(
            dict(zip(ids, labels, strict=True)), dict(zip(ids, weights.tolist(), strict=True))
        )

    def publish(self, state: BagStateT, n_seen: int, reason: str) -> TopicSnapshot:
        """Return the topics as a snapshot."""
        corpus, topics = state.corpus, state.topics.take(state.tracker.order)
        is_smoothed = self.polish and len(topics)
        word_topic = topics.smoothed_word_topic() if is_smoothed else topics.word_topic
        return self.build_snapshot(
            state,
            topics,
            n_seen,
            reason,
            topic_word=_add_background(word_topic, corpus.background),
            correlation=mix_correlation(corpus.pairs, topics.word_topic),
            background=corpus.background.mask,
        )


def _move(state: BagStateT, on: Device) -> BagStateT:
    tracker = replace(state.tracker, origins=on.put(state.tracker.origins))
    return replace(state, corpus=state.corpus.to(on), topics=state.topics.to(on), tracker=tracker)


def _add_background(word_topic: Floats, background: BackgroundWords) -> Floats:
    """Return (k, V) distributions in which each background word has its share of the stream."""
    is_background = background.mask
    common = is_background * background.uses / (background.uses.sum() + 1e-200)
    content = word_topic.T * ~is_background + np.where(is_background, 0, 1e-300)
    content *= max(1 - common.sum(), 1e-6) / (content.sum(axis=1, keepdims=True) + 1e-300)
    return np.ascontiguousarray(content + common, np.float32)


def _find_keywords(state: TopicState[DocumentSketch[Any]]) -> Keywords:
    corpus = state.corpus
    return find_keywords(state.curation.seeds, corpus.vocabulary.words, corpus.sample.to(CPU).rows)
