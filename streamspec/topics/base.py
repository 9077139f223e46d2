"""What the models of bags of words share. Each adds only its way of solving the sketches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, ClassVar, Self

import numpy as np
from river import base

from streamspec.core.algorithm import Context, Proposal, Stream
from streamspec.core.clock import Time
from streamspec.core.history import Mixtures
from streamspec.core.schedule import FIRST_REFRESHES_OF_LARGE_MODELS, Schedule
from streamspec.core.settings import check_integer, check_size
from streamspec.core.suggestion import Size
from streamspec.core.tracking import Labels
from streamspec.sketches.extreme_points import ExtremePoints
from streamspec.sketches.reservoir import Reservoir
from streamspec.solvers.device import Device
from streamspec.solvers.solution import Solution
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics import mixing, records
from streamspec.topics.anchoring import split_by_anchors
from streamspec.topics.block import Block, Capacity
from streamspec.topics.clustering import affordable_runs, cluster_sample
from streamspec.topics.core import Estimate, TopicAlgorithm, TopicCore
from streamspec.topics.corpus import Corpus, Plan
from streamspec.topics.grafting import grafted
from streamspec.topics.influence import as_counts
from streamspec.topics.labels import labels_of
from streamspec.topics.polishing import lightly_polished, polished
from streamspec.topics.publishing import published
from streamspec.topics.rank import Rank
from streamspec.topics.sharing import rare_words
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.topics.state import TopicState
from streamspec.topics.succession import head_start
from streamspec.topics.topics import Topics
from streamspec.types import Floats, Integers, Token

DEFAULT_VOCABULARY = 30_000
FEW_TOPICS = 10
SPARE_TOPICS = 3
"""Without room for both, a solve would blend a new theme into an old one."""


@dataclass(frozen=True, kw_only=True)
class BagOfWordsAlgorithm(TopicAlgorithm[Corpus]):
    filter_words: bool
    tokenizer: Tokenizer | None

    _third_moment: ClassVar[bool] = False

    def initial_state(self) -> TopicState[Corpus]:
        return TopicState(Corpus())

    @property
    def _prior_is_fixed(self) -> bool:
        """Whether the user has given the prior's parameter."""
        return False

    @property
    def _plan(self) -> Plan:
        sizes = self.k, int(self.max_vocabulary)
        return Plan(*sizes, self.filter_words, self._third_moment, self.polish)

    def max_k(self, state: TopicState[Corpus]) -> int:
        rank = max(self.k, state.corpus.triples.basis.shape[1])
        return min(super().max_k(state), rank) if self._third_moment else super().max_k(state)

    def _rank(self, corpus: Corpus) -> Rank:
        return corpus.rank

    def _supported(self, state: TopicState[Corpus]) -> int:
        corpus = state.corpus
        rank = min(corpus.rank.most, len(corpus.pairs.values))
        return min(rank, corpus.triples.basis.shape[1] or rank) if self._third_moment else rank

    @property
    def schedule(self) -> Schedule:
        if self.k > FEW_TOPICS and not self.half_life:  # under which topics must mature early
            return Schedule(first=FIRST_REFRESHES_OF_LARGE_MODELS)
        return Schedule()

    def resize(
        self, state: TopicState[Corpus], k: int, context: Context
    ) -> tuple[Self, TopicState[Corpus]]:
        algorithm = replace(self, size=k)
        corpus = state.corpus.recounted(algorithm._plan, context.rng(Stream.RECOUNT))
        return algorithm, replace(state, corpus=corpus)

    def prepare(self, state: TopicState[Corpus], context: Context) -> TopicState[Corpus]:
        corpus = state.corpus.with_rank(self._plan, context.rng(Stream.RANK))
        return replace(state, corpus=corpus.recounted(self._plan, context.rng(Stream.RECOUNT)))

    def _for_trials(self, state: TopicState[Corpus], rng: np.random.Generator) -> Corpus | None:
        """The sketch has seen which rare words a judge uses, which would flatter a large k."""
        corpus = super()._for_trials(state, rng)
        corpus = corpus and corpus.of_sample_alone(rng)
        return corpus if corpus and len(corpus.pairs.values) else None

    def _extremes(self, state: TopicState[Corpus]) -> ExtremePoints:
        return state.corpus.extremes

    def _by_anchors(self, corpus: Corpus, k: int, device: Device) -> Estimate:
        rank, steps = corpus.n_corners(self._plan), 5 if self.polish else 40  # EM goes on
        rows, totals = corpus.pairs.rows(rank), corpus.pairs.totals
        counts, residuals = split_by_anchors(rows, totals, corpus.extremes, steps, device)
        return Estimate(Topics.heaviest(counts, k, totals), residuals)

    def _rough(
        self, state: TopicState[Corpus], context: Context, device: Device, rng: np.random.Generator
    ) -> Topics:
        """By anchors whatever the model, since they are by far the quickest."""
        corpus = state.corpus
        start = self._by_anchors(corpus, self.k, device).topics.blurred(0.1)
        return polished(start, corpus, None, True, device, rng).value

    def _polish(
        self,
        state: TopicState[Corpus],
        context: Context,
        estimate: Estimate,
        device: Device,
        rng: np.random.Generator,
    ) -> Solution[Topics]:
        """Trust the estimate and its prior if the model fits."""
        corpus, topics, concentration = state.corpus, estimate.topics, estimate.concentration
        provisional = context.is_provisional
        if self._defies_em(corpus, estimate.findings.get("prior_parameter")):
            return lightly_polished(topics, corpus, device, rng)
        fits = self._fits(corpus)
        if fits:
            concentration = concentration or mixing.concentration(corpus.pairs, topics.shapes)
        elif not self._prior_is_fixed:
            concentration = None
        if not fits and (runs := affordable_runs(corpus.sample, self.k, provisional)):
            k, current = min(self.k, self._supported(state)), state.topics
            # A wide search pays once. After it, a refresh that follows soon must be quick.
            is_settled = len(current) == k and not context.replaces_provisional
            runs = 1 if provisional or is_settled else runs
            start = cluster_sample(corpus.sample, topics, current, k, runs, rng)
            return polished(start.blurred(0.05), corpus, concentration, provisional, device, rng)
        blur, mean_length = 0.05 if fits else 0.3, float(corpus.totals.sum()) / corpus.documents
        start = head_start(state.topics, topics.distinct(), blur, mean_length)
        return polished(start, corpus, concentration, provisional, device, rng)

    def _renewed(
        self,
        state: TopicState[Corpus],
        context: Context,
        k: int,
        device: Device,
        rng: np.random.Generator,
    ) -> Proposal[TopicState[Corpus]]:
        """Under a half-life a model changes a topic at a time, unless a whole solve is harmless."""
        corpus, old, tracker = state.corpus, state.topics, state.tracker
        if not (self.half_life and self.polish and 0 < len(old) <= self.k):
            return super()._renewed(state, context, k, device, rng)
        is_young = tracker.is_maturing(corpus.documents)
        if is_young or self._fits(corpus):
            whole = super()._renewed(state, context, k, device, rng)
            in_use = set(compress(tracker.ids, ~old.quiet))
            keeps_ids = self._fits(corpus) and in_use <= set(whole.state.tracker.ids)
            if keeps_ids or (is_young and not self.test_proposal(state, whole, context)):
                return whole
        roomy, blank = self.resize(state, min(self.k + SPARE_TOPICS, self.max_k(state)), context)
        blank = replace(blank, topics=old.take(np.arange(0)))  # nothing to inherit
        fresh, estimate = roomy._solved(
            blank,
            context._replace(is_provisional=True),
            min(roomy.k, self._supported(state)),
            device,
            rng,
        )
        kept, leaving = grafted(old, fresh.distinct(), tracker, corpus.sample, self.k)
        both = polished(kept.joined(leaving).blurred(0.02), corpus, None, True, device, rng).value
        topics = both.take(np.arange(len(kept)))
        return replace(
            self._proposal(state, topics, estimate), retires_ids=False
        )  # the graft was tested

    def _taught(
        self, state: TopicState[Corpus], topics: Topics, lesson: Reservoir, corpus: Corpus
    ) -> Topics:
        fresh, totals = topics.word_counts(lesson), None if self.half_life else corpus.totals
        if self._defies_em(corpus, state.prior_parameter):
            return topics.reweighted(fresh)
        return topics.taught(fresh, totals)

    def infer_mixtures(
        self, state: TopicState[Corpus], block: Block, records: Integers
    ) -> Mixtures:
        corpus, topics = state.corpus, state.topics
        rows = block.over(corpus.vocabulary.words, corpus.totals > 0, records)
        return Mixtures(topics.mixes(as_counts(rows)), np.diff(rows.indptr).clip(max=1) * 1.0)

    def label(self, state: TopicState[Corpus], n_seen: int) -> Labels:
        """Without a snapshot, which would cost more than the rest of an early refresh."""
        corpus, topics, ids = state.corpus, state.topics, state.tracker.ids
        words, weights = corpus.vocabulary.words, topics.weights
        rare = rare_words(corpus.vocabulary)
        labels = labels_of(words, topics.shapes.T.copy(), weights, corpus.background.mask | rare)
        return Labels(
            dict(zip(ids, labels, strict=True)), dict(zip(ids, weights.tolist(), strict=True))
        )

    def _defies_em(self, corpus: Corpus, parameter: float | None) -> bool:
        """Whether the model fits, and its mixes are not the Dirichlet ones that EM assumes."""
        return False

    def _fits(self, corpus: Corpus) -> bool:
        """Whether the moments hold no more topics than were asked for."""
        return corpus.rank.fits(self.k)

    def _scores(self, state: TopicState[Corpus], topics: Topics) -> Floats:
        return topics.completion_scores(state.corpus.judges)

    def publish(self, state: TopicState[Corpus], n_seen: int, reason: str) -> TopicSnapshot:
        return published(state, n_seen, reason, self.polish, self.tokenizer)


class TopicModel(TopicCore[Corpus], base.Transformer):
    def __init__(
        self, algorithm: BagOfWordsAlgorithm, refresh_every: int | None, seed: int | None
    ) -> None:
        check_size("n_topics", algorithm.size, algorithm.max_topics)
        check_words(algorithm.max_vocabulary, algorithm.size, algorithm.tokenizer)
        super().__init__(algorithm, refresh_every, seed)
        self.n_topics = algorithm.size
        self.max_vocabulary = algorithm.max_vocabulary
        self.filter_words = algorithm.filter_words
        self.tokenizer = algorithm.tokenizer
        self._capacity = Capacity.for_topics(algorithm.k, int(algorithm.max_vocabulary))

    def learn_one(self, x: Any, t: Time | None = None) -> None:
        """Learn from `{token: count}`, or from text if the model has a tokenizer."""
        timestamp, block = self._timestamp(t), self._learner.buffer
        block.read(x, self.tokenizer)
        self._learner.count(timestamp, block.is_full(self._capacity))

    def learn_many(self, X: Any, t: Any = None, words: Sequence[Token] | None = None) -> None:
        """`learn_one` for each row of a frame or matrix; if any row is bad, for none.

        A matrix's tokens are its column numbers, unless `words` names them. With a tokenizer, a
        list or series of texts will do too.
        """
        table = records.read_many(X, words, self.tokenizer)
        self._learner.extend(table, self._timestamps(t, table.counts.shape[0]), self._capacity)

    def transform_many(self, X: Any, words: Sequence[Token] | None = None) -> Any:
        """`transform_one` for each row: a frame for a frame, an array for a matrix."""
        return self._current().transform_many(X, words)


def check_words(max_vocabulary: int, k: Size, tokenizer: Tokenizer | None) -> None:
    check_integer("max_vocabulary", max_vocabulary, 2 if k == "auto" else max(k, 2), 1_000_000)
    if tokenizer is not None and not isinstance(tokenizer, Tokenizer):
        raise TypeError("tokenizer must be a streamspec.Tokenizer, which can be saved")
