"""The life of a model whose topics are distributions of words, whatever its records look like."""

import abc
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, NamedTuple

import numpy as np
from river import base

from streamspec.core.algorithm import Algorithm, Context, Proposal
from streamspec.core.clock import Time, limit_decay
from streamspec.core.estimator import Estimator
from streamspec.core.suggestion import Size, Suggestion
from streamspec.errors import Unsolvable
from streamspec.sketches.counts import row_sums
from streamspec.sketches.extreme_points import ExtremePoints
from streamspec.sketches.reservoir import Reservoir
from streamspec.solvers.device import Device, choose
from streamspec.solvers.solution import Solution
from streamspec.topics.block import Block
from streamspec.topics.choosing import automatic, room_in, suggestion, with_more_judges
from streamspec.topics.rank import Rank
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.topics.state import Remembered, TopicState
from streamspec.topics.succession import followed, named, strays, succeed
from streamspec.topics.topics import DUPLICATE, Topics
from streamspec.types import Floats, Integers

TOO_FEW = "too few documents: no words occur together more than by chance"
TOO_FEW_RECENT = "too few recent documents to replace the current topics"
DOCUMENTS_TO_RETIRE = 30
"""Recent documents a topic that it takes before a smaller model may replace the current one."""


class Estimate(NamedTuple):
    """A spectral solver's answer."""

    topics: Topics
    residuals: dict[str, float]
    remark: str = ""
    concentration: float | None = None  # of the Dirichlet law that comes closest to the prior
    findings: Mapping[str, Any] = {}  # for the state's fields of these names


@dataclass(frozen=True, kw_only=True)
class TopicAlgorithm(Algorithm[TopicState[Remembered], Any, TopicSnapshot]):
    max_vocabulary: int

    auto_k = 50
    max_topics: ClassVar[int] = 1000
    _duplicate: ClassVar[float] = DUPLICATE

    def new_buffer(self, previous: Block | None = None) -> Block:
        return Block()

    # What a kind of record, and a model of it, supply

    @property
    @abc.abstractmethod
    def _plan(self) -> Any:
        """What the corpus is to keep."""

    @abc.abstractmethod
    def _rank(self, corpus: Remembered) -> Rank:
        """What the spectrum says of the number of topics."""

    @abc.abstractmethod
    def _supported(self, state: TopicState[Remembered]) -> int:
        """How many topics to look for, if enough were asked."""

    @abc.abstractmethod
    def _solve(
        self,
        state: TopicState[Remembered],
        context: Context,
        k: int,
        device: Device,
        rng: np.random.Generator,
    ) -> Estimate:
        """Up to k topics from the moments alone."""

    @abc.abstractmethod
    def _polish(
        self,
        state: TopicState[Remembered],
        context: Context,
        estimate: Estimate,
        device: Device,
        rng: np.random.Generator,
    ) -> Solution[Topics]:
        """The estimate, improved on the sample."""

    def _rough(
        self,
        state: TopicState[Remembered],
        context: Context,
        device: Device,
        rng: np.random.Generator,
    ) -> Topics:
        """Topics that are good enough to tell how many there should be."""
        estimate = self._solve(state, context, self.k, device, rng)
        return self._polish(
            state, context._replace(is_provisional=True), estimate, device, rng
        ).value

    def _for_trials(
        self, state: TopicState[Remembered], rng: np.random.Generator
    ) -> Remembered | None:
        corpus: Remembered | None = with_more_judges(state.corpus)
        return corpus

    def _extremes(self, state: TopicState[Remembered]) -> ExtremePoints:
        return ExtremePoints()

    def _renewed(
        self,
        state: TopicState[Remembered],
        context: Context,
        k: int,
        device: Device,
        rng: np.random.Generator,
    ) -> Proposal[TopicState[Remembered]]:
        """A whole new set of up to k topics."""
        return self._proposal(state, *self._solved(state, context, k, device, rng))

    @abc.abstractmethod
    def _taught(
        self, state: TopicState[Remembered], topics: Topics, lesson: Reservoir, corpus: Remembered
    ) -> Topics:
        """The topics after one step of online EM."""

    @abc.abstractmethod
    def _scores(self, state: TopicState[Remembered], topics: Topics) -> Floats:
        """Each judge's log-likelihood for one part of it, given the other."""

    # The life cycle's hooks

    def update(
        self,
        state: TopicState[Remembered],
        block: Any,
        decay: float,
        weights: Floats,
        rng: np.random.Generator,
    ) -> TopicState[Remembered]:
        decay = limit_decay(decay, state.corpus.documents)
        corpus, move, lesson = state.corpus.decay(decay).update(
            block.table(), weights, self._plan, lambda: self._pinned(state), rng
        )
        topics = state.topics.decay(decay).reindex(move)
        tracker = state.tracker.reindex(move)
        if self.polish and len(topics) and lesson.weights.any():
            taught = self._taught(state, topics, lesson, corpus)
            evidence = self._evidence(corpus)
            held = strays(tracker, taught, evidence, lesson, corpus.totals)
            held |= self._is_starved(state, corpus)
            shapes = np.where(held, topics.shapes, taught.shapes) if held.any() else taught.shapes
            topics = replace(taught, shapes=shapes)
            tracker = followed(tracker, topics, evidence, decay)
        return replace(state, corpus=corpus, topics=topics, tracker=tracker)

    def propose(
        self, state: TopicState[Remembered], context: Context, rng: np.random.Generator
    ) -> Proposal[TopicState[Remembered]]:
        corpus, old = state.corpus, state.topics
        if not (k := min(self.k, self._supported(state))):
            raise Unsolvable(TOO_FEW)
        if self.polish and self._is_starved(state, corpus):
            raise Unsolvable(TOO_FEW_RECENT)
        if self.size == "auto":
            is_young = state.tracker.is_maturing(self._evidence(corpus))
            return automatic(self, state, context, old, is_young, rng)
        if k < len(old) and corpus.documents < DOCUMENTS_TO_RETIRE * len(old) and self.half_life:
            raise Unsolvable(TOO_FEW_RECENT)
        device = choose(self.device, len(corpus.pairs.totals) * k)
        return self._renewed(state, context, k, device, rng)

    def validate(
        self, state: TopicState[Remembered], proposed: TopicState[Remembered]
    ) -> tuple[Floats, Floats]:
        current = state.topics
        may_shrink = self.size == "auto" or len(current) > self.k  # at some loss, always
        if not len(current) or (may_shrink and len(proposed.topics) < len(current)):
            return np.zeros(0), np.zeros(0)
        gains = self._scores(state, proposed.topics) - self._scores(state, current)
        return gains, state.corpus.judges.unbiased_weights

    def merge(
        self, state: TopicState[Remembered], other: TopicState[Remembered], rng: np.random.Generator
    ) -> TopicState[Remembered]:
        corpus, move = state.corpus.merge(
            other.corpus, self._plan, lambda: self._pinned(state), rng
        )
        topics, tracker = state.topics.reindex(move), state.tracker.reindex(move)
        return replace(state, corpus=corpus, topics=topics, tracker=tracker)

    def max_k(self, state: TopicState[Remembered]) -> int:
        room = room_in(state.corpus.pairs, self.k)
        return min(room, self.max_topics, self.max_vocabulary)

    def suggest_k(
        self, state: TopicState[Remembered], context: Context, rng: np.random.Generator
    ) -> Suggestion:
        if not self._supported(state):
            raise Unsolvable(TOO_FEW)
        corpus, none = self._for_trials(state, rng), state.topics.take(np.arange(0))

        def trial(k: int) -> tuple[int, float] | None:
            if not corpus:
                return None
            algorithm, held = self.resize(replace(state, corpus=corpus, topics=none), k, context)
            return algorithm._trial(held, context, rng)

        most = min(self.max_k(state), self.auto_k) if self.size == "auto" else self.max_k(state)
        in_use = len(state.topics) * (self.size == "auto")
        rank = self._rank(state.corpus)
        return suggestion(state.corpus.pairs, rank, self._extremes(state), most, in_use, trial)

    # Internals

    def _solved(
        self,
        state: TopicState[Remembered],
        context: Context,
        k: int,
        device: Device,
        rng: np.random.Generator,
    ) -> tuple[Topics, Estimate]:
        estimate = self._solve(state, context, k, device, rng)
        topics = _finite(estimate.topics)
        if self.polish:
            polish = self._polish(state, context, estimate, device, rng)
            topics, estimate.residuals["polish"] = polish.value, polish.residual
        return topics, estimate

    def _trial(
        self, state: TopicState[Remembered], context: Context, rng: np.random.Generator
    ) -> tuple[int, float]:
        corpus = state.corpus
        topics = self._rough(state, context, choose(self.device, len(corpus.totals) * self.k), rng)
        weights = corpus.judges.unbiased_weights
        asked = weights @ row_sums(corpus.judges.rows) / 2
        return len(topics), float(weights @ self._scores(state, topics) / (asked + 1e-300))

    def _proposal(
        self, state: TopicState[Remembered], topics: Topics, estimate: Estimate
    ) -> Proposal[TopicState[Remembered]]:
        old, topics = state, _finite(topics).distinct(self._duplicate)
        remark = self._rank(old.corpus).remark(len(topics), self.k) + estimate.remark
        reason = f"the data supports {len(topics)} of {self.k} topics{remark}"
        origins = old.tracker if self.half_life else None
        topics, continued = succeed(old.topics, topics, self.k, origins)
        tracker = named(old.tracker, topics, continued, self._evidence(old.corpus))
        state = replace(old, topics=topics, tracker=tracker, **estimate.findings)
        return Proposal(state, reason, estimate.residuals, tracker.retires_any_of(old.tracker))

    def _is_starved(self, state: TopicState[Remembered], corpus: Remembered) -> bool:
        """As after a gap, when a handful of documents would rewrite every topic."""
        usual, needed = state.tracker.evidence, DOCUMENTS_TO_RETIRE * len(state.topics)
        return corpus.documents < min(needed, usual / 4)

    def _evidence(self, corpus: Remembered) -> float | None:
        return corpus.documents if self.half_life else None

    def _pinned(self, state: TopicState[Remembered]) -> Integers:
        """Words that must not be evicted, so that a quiet topic keeps its own."""
        return state.topics.top_rows(self.max_vocabulary // 2)


class TopicCore(
    Estimator[TopicState[Remembered], Block, TopicSnapshot], base.Transformer, Generic[Remembered]
):
    family = "topics"
    ordered: ClassVar[bool] = False
    """Whether a record is a list of tokens, and not their counts."""
    _size_setting = "n_topics"
    n_topics: Size
    max_vocabulary: int

    def transform_one(self, x: Any, t: Time | None = None) -> dict[Any, float]:
        """Each topic's share of a document, as `{"topic_7": 0.91, ...}`; `{}` until ready."""
        return self._current().transform_one(x)

    def predict_one(self, x: Any, t: Time | None = None) -> int | None:
        """The id of a document's main topic; None until ready."""
        return self._current().predict_one(x)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"n_topics": 3}


def _finite(topics: Topics) -> Topics:
    if not all(np.isfinite(part).all() for part in (topics.shapes, topics.mass, topics.alpha)):
        raise Unsolvable("the solver gave numbers that are not finite")
    return topics
