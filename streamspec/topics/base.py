"""What the models of bags of words share. Each adds only its way of solving the sketches."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, ClassVar, Self

import numpy as np
from river import base

from streamspec.core.algorithm import Proposal
from streamspec.core.clock import HalfLife, Time
from streamspec.core.history import Mixtures
from streamspec.core.progress import Fold
from streamspec.core.schedule import SPARSE_REFRESHES
from streamspec.core.settings import check_integer, check_size
from streamspec.core.suggestion import Size
from streamspec.sketches.extreme_points import ExtremePoints
from streamspec.sketches.reservoir import Reservoir
from streamspec.solvers.device import Device
from streamspec.solvers.solution import Solution
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics import mixing, records
from streamspec.topics.anchoring import split_by_anchors
from streamspec.topics.block import Block, Capacity
from streamspec.topics.clustering import affordable_runs, cluster_sample
from streamspec.topics.core import Estimate, TopicCore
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


class TopicModel(TopicCore[Corpus], base.Transformer):
    _third_moment: ClassVar[bool] = False
    _block: Block

    def __init__(
        self,
        n_topics: Size = 20,
        *,
        max_vocabulary: int = DEFAULT_VOCABULARY,
        filter_words: bool = True,
        tokenizer: Tokenizer | None = None,
        half_life: HalfLife = None,
        refresh_every: int | None = None,
        polish: bool = True,
        device: str = "auto",
        seed: int | None = 0,
    ) -> None:
        check_size("n_topics", n_topics, self._max_topics)
        check_words(max_vocabulary, n_topics, tokenizer)
        super().__init__(seed, half_life, refresh_every, polish, device)
        self.n_topics = n_topics
        self.max_vocabulary = max_vocabulary
        self.filter_words = filter_words
        self.tokenizer = tokenizer
        if self._k > FEW_TOPICS and not half_life:  # under which topics must mature early
            self._first_refreshes = SPARSE_REFRESHES
        self._capacity = Capacity.for_topics(self._k, int(max_vocabulary))
        self._block, self._state = Block(), self._empty_state()

    def learn_one(self, x: Any, t: Time | None = None) -> None:
        """Learn from `{token: count}`, or from text if the model has a tokenizer."""
        timestamp, block = self._timestamp(t), self._block
        block.read(x, self.tokenizer)
        self._count(timestamp, block.is_full(self._capacity))

    def learn_many(self, X: Any, t: Any = None, words: Sequence[Token] | None = None) -> None:
        """`learn_one` for each row of a frame or matrix; if any row is bad, for none.

        A matrix's tokens are its column numbers, unless `words` names them. With a tokenizer, a
        list or series of texts will do too.
        """
        table = records.read_many(X, words, self.tokenizer)
        self._count_rows(self._timestamps(t, table.counts.shape[0]), table, self._capacity)

    def transform_many(self, X: Any, words: Sequence[Token] | None = None) -> Any:
        """`transform_one` for each row: a frame for a frame, an array for a matrix."""
        return self._current().transform_many(X, words)

    def _empty_state(self) -> TopicState[Corpus]:
        return TopicState(Corpus())

    @property
    def _prior_is_fixed(self) -> bool:
        """Whether the user has given the prior's parameter."""
        return False

    @property
    def _plan(self) -> Plan:
        sizes = self._k, int(self.max_vocabulary)
        return Plan(*sizes, self.filter_words, self._third_moment, self.polish)

    @property
    def _most(self) -> int:
        rank = max(self._k, self._state.corpus.triples.basis.shape[1])
        return min(super()._most, rank) if self._third_moment else super()._most

    def _rank(self, corpus: Corpus) -> Rank:
        return corpus.rank

    def _supported(self, corpus: Corpus) -> int:
        rank = min(corpus.rank.most, len(corpus.pairs.values))
        return min(rank, corpus.triples.basis.shape[1] or rank) if self._third_moment else rank

    def _sized(self, k: int) -> Self:
        new = super()._sized(k)
        new._recount()
        return new

    def _prepare_refresh(self) -> Fold | None:
        last = super()._prepare_refresh()
        corpus = self._state.corpus.with_rank(self._plan, self._random(5))
        self._state = replace(self._state, corpus=corpus)
        self._recount()
        return last

    def _recount(self) -> None:
        corpus = self._state.corpus.recounted(self._plan, self._random(4))
        self._state = replace(self._state, corpus=corpus)

    def _for_trials(self, rng: np.random.Generator) -> Corpus | None:
        """The sketch has seen which rare words a judge uses, which would flatter a large k."""
        corpus = super()._for_trials(rng)
        corpus = corpus and corpus.of_sample_alone(rng)
        return corpus if corpus and len(corpus.pairs.values) else None

    def _extremes(self) -> ExtremePoints:
        return self._state.corpus.extremes

    def _by_anchors(self, corpus: Corpus, k: int, device: Device) -> Estimate:
        rank, steps = corpus.n_corners(self._plan), 5 if self.polish else 40  # EM goes on
        rows, totals = corpus.pairs.rows(rank), corpus.pairs.totals
        counts, residuals = split_by_anchors(rows, totals, corpus.extremes, steps, device)
        return Estimate(Topics.heaviest(counts, k, totals), residuals)

    def _rough(self, corpus: Corpus, device: Device, rng: np.random.Generator) -> Topics:
        """By anchors whatever the model, since they are by far the quickest."""
        start = self._by_anchors(corpus, self._k, device).topics.blurred(0.1)
        return polished(start, corpus, None, True, device, rng).value

    def _polish(
        self, estimate: Estimate, provisional: bool, device: Device, rng: np.random.Generator
    ) -> Solution[Topics]:
        """Trust the estimate and its prior if the model fits."""
        corpus, topics, concentration = self._state.corpus, estimate.topics, estimate.concentration
        if self._defies_em(corpus, estimate.findings.get("prior_parameter")):
            return lightly_polished(topics, corpus, device, rng)
        fits = self._fits(corpus)
        if fits:
            concentration = concentration or mixing.concentration(corpus.pairs, topics.shapes)
        elif not self._prior_is_fixed:
            concentration = None
        if not fits and (runs := affordable_runs(corpus.sample, self._k, provisional)):
            k, current = min(self._k, self._supported(corpus)), self._state.topics
            # A wide search pays once. After it, a refresh that follows soon must be quick.
            is_settled = len(current) == k and not self._progress.provisional
            runs = 1 if provisional or is_settled else runs
            start = cluster_sample(corpus.sample, topics, current, k, runs, rng)
            return polished(start.blurred(0.05), corpus, concentration, provisional, device, rng)
        blur, mean_length = 0.05 if fits else 0.3, float(corpus.totals.sum()) / corpus.documents
        start = head_start(self._state.topics, topics.distinct(), blur, mean_length)
        return polished(start, corpus, concentration, provisional, device, rng)

    def _renewed(
        self, k: int, provisional: bool, device: Device, rng: np.random.Generator
    ) -> Proposal[TopicState[Corpus]]:
        """Under a half-life a model changes a topic at a time, unless a whole solve is harmless."""
        corpus, old, tracker = self._state.corpus, self._state.topics, self._state.tracker
        if not (self.half_life and self.polish and 0 < len(old) <= self._k):
            return super()._renewed(k, provisional, device, rng)
        is_young = tracker.is_maturing(corpus.documents)
        if is_young or self._fits(corpus):
            whole = super()._renewed(k, provisional, device, rng)
            in_use = set(compress(tracker.ids, ~old.quiet))
            keeps_ids = self._fits(corpus) and in_use <= set(whole.state.tracker.ids)
            if keeps_ids or (is_young and not self._objection(whole)):
                return whole
        roomy = self._sized(min(self._k + SPARE_TOPICS, self._most))
        roomy._state = replace(roomy._state, topics=old.take(np.arange(0)))  # nothing to inherit
        fresh, estimate = roomy._solved(min(roomy._k, self._supported(corpus)), True, device, rng)
        kept, leaving = grafted(old, fresh.distinct(), tracker, corpus.sample, self._k)
        both = polished(kept.joined(leaving).blurred(0.02), corpus, None, True, device, rng).value
        topics = both.take(np.arange(len(kept)))
        return replace(self._proposal(topics, estimate), retires_ids=False)  # the graft was tested

    def _taught(self, topics: Topics, lesson: Reservoir, corpus: Corpus) -> Topics:
        fresh, totals = topics.word_counts(lesson), None if self.half_life else corpus.totals
        if self._defies_em(corpus, self._state.prior_parameter):
            return topics.reweighted(fresh)
        return topics.taught(fresh, totals)

    def _measure(self, block: Block, records: Integers) -> Mixtures:
        corpus, topics = self._state.corpus, self._state.topics
        rows = block.over(corpus.vocabulary.words, corpus.totals > 0, records)
        return Mixtures(topics.mixes(as_counts(rows)), np.diff(rows.indptr).clip(max=1) * 1.0)

    def _roll(self) -> tuple[dict[int, str], dict[int, float]]:
        """Without a snapshot, which would cost more than the rest of an early refresh."""
        corpus, topics, ids = self._state.corpus, self._state.topics, self._state.tracker.ids
        words, weights = corpus.vocabulary.words, topics.weights
        rare = rare_words(corpus.vocabulary)
        labels = labels_of(words, topics.shapes.T.copy(), weights, corpus.background.mask | rare)
        return dict(zip(ids, labels, strict=True)), dict(zip(ids, weights.tolist(), strict=True))

    def _defies_em(self, corpus: Corpus, parameter: float | None) -> bool:
        """Whether the model fits, and its mixes are not the Dirichlet ones that EM assumes."""
        return False

    def _fits(self, corpus: Corpus) -> bool:
        """Whether the moments hold no more topics than were asked for."""
        return corpus.rank.fits(self._k)

    def _scores(self, topics: Topics) -> Floats:
        return topics.completion_scores(self._state.corpus.judges)

    def _publish(self, reason: str) -> TopicSnapshot:
        return published(self._state, self.n_seen, reason, self.polish, self.tokenizer)


def check_words(max_vocabulary: int, k: Size, tokenizer: Tokenizer | None) -> None:
    check_integer("max_vocabulary", max_vocabulary, 2 if k == "auto" else max(k, 2), 1_000_000)
    if tokenizer is not None and not isinstance(tokenizer, Tokenizer):
        raise TypeError("tokenizer must be a streamspec.Tokenizer, which can be saved")
