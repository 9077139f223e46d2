"""The life of a model whose topics are distributions of words, whatever its records look like."""

import abc
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Generic, NamedTuple

import numpy as np
from river import base

from streamspec.core.algorithm import Proposal
from streamspec.core.clock import Time, limit_decay
from streamspec.core.estimator import Estimator
from streamspec.core.suggestion import Size, Suggestion
from streamspec.errors import Unsolvable
from streamspec.sketches.counts import row_sums
from streamspec.sketches.extreme_points import ExtremePoints
from streamspec.sketches.reservoir import Reservoir
from streamspec.solvers.device import Device, choose
from streamspec.solvers.solution import Solution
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


class TopicCore(
    Estimator[TopicState[Remembered], TopicSnapshot], base.Transformer, Generic[Remembered]
):
    family = "topics"
    ordered: ClassVar[bool] = False
    """Whether a record is a list of tokens, and not their counts."""
    _duplicate: ClassVar[float] = DUPLICATE
    _size, _auto = "n_topics", 50
    _max_topics: ClassVar[int] = 1000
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

    # What a kind of record, and a model of it, supply

    @property
    @abc.abstractmethod
    def _plan(self) -> Any:
        """What the corpus is to keep."""

    @abc.abstractmethod
    def _rank(self, corpus: Remembered) -> Rank:
        """What the spectrum says of the number of topics."""

    @abc.abstractmethod
    def _supported(self, corpus: Remembered) -> int:
        """How many topics to look for, if enough were asked."""

    @abc.abstractmethod
    def _solve(
        self, corpus: Remembered, k: int, device: Device, rng: np.random.Generator
    ) -> Estimate:
        """Up to k topics from the moments alone."""

    @abc.abstractmethod
    def _polish(
        self, estimate: Estimate, provisional: bool, device: Device, rng: np.random.Generator
    ) -> Solution[Topics]:
        """The estimate, improved on the sample."""

    def _rough(self, corpus: Remembered, device: Device, rng: np.random.Generator) -> Topics:
        """Topics that are good enough to tell how many there should be."""
        return self._polish(self._solve(corpus, self._k, device, rng), True, device, rng).value

    def _for_trials(self, rng: np.random.Generator) -> Remembered | None:
        corpus: Remembered | None = with_more_judges(self._state.corpus)
        return corpus

    def _extremes(self) -> ExtremePoints:
        return ExtremePoints()

    def _renewed(
        self, k: int, provisional: bool, device: Device, rng: np.random.Generator
    ) -> Proposal[TopicState[Remembered]]:
        """A whole new set of up to k topics."""
        return self._proposal(*self._solved(k, provisional, device, rng))

    @abc.abstractmethod
    def _taught(self, topics: Topics, lesson: Reservoir, corpus: Remembered) -> Topics:
        """The topics after one step of online EM."""

    @abc.abstractmethod
    def _scores(self, topics: Topics) -> Floats:
        """Each judge's log-likelihood for one part of it, given the other."""

    # The life cycle's hooks

    def _folded(
        self, block: Any, decay: float, weights: Floats, rng: np.random.Generator
    ) -> TopicState[Remembered]:
        state = self._state
        decay = limit_decay(decay, state.corpus.documents)
        corpus, move, lesson = state.corpus.decay(decay).update(
            block.table(), weights, self._plan, self._pinned, rng
        )
        topics = state.topics.decay(decay).reindex(move)
        tracker = state.tracker.reindex(move)
        if self.polish and len(topics) and lesson.weights.any():
            taught = self._taught(topics, lesson, corpus)
            evidence = self._evidence(corpus)
            held = strays(tracker, taught, evidence, lesson, corpus.totals)
            held |= self._is_starved(corpus)
            shapes = np.where(held, topics.shapes, taught.shapes) if held.any() else taught.shapes
            topics = replace(taught, shapes=shapes)
            tracker = followed(tracker, topics, evidence, decay)
        return replace(state, corpus=corpus, topics=topics, tracker=tracker)

    def _propose(
        self, provisional: bool, rng: np.random.Generator
    ) -> Proposal[TopicState[Remembered]]:
        corpus, old = self._state.corpus, self._state.topics
        if not (k := min(self._k, self._supported(corpus))):
            raise Unsolvable(TOO_FEW)
        if self.polish and self._is_starved(corpus):
            raise Unsolvable(TOO_FEW_RECENT)
        if self.n_topics == "auto":
            is_young = self._state.tracker.is_maturing(self._evidence(corpus))
            return automatic(self, old, is_young, provisional, rng)
        if k < len(old) and corpus.documents < DOCUMENTS_TO_RETIRE * len(old) and self.half_life:
            raise Unsolvable(TOO_FEW_RECENT)
        device = choose(self.device, len(corpus.pairs.totals) * k)
        return self._renewed(k, provisional, device, rng)

    def _judge(self, proposed: TopicState[Remembered]) -> tuple[Floats, Floats]:
        current = self._state.topics
        may_shrink = self.n_topics == "auto" or len(current) > self._k  # at some loss, always
        if not len(current) or (may_shrink and len(proposed.topics) < len(current)):
            return np.zeros(0), np.zeros(0)
        gains = self._scores(proposed.topics) - self._scores(current)
        return gains, self._state.corpus.judges.unbiased_weights

    def _merged(
        self, other: TopicState[Remembered], rng: np.random.Generator
    ) -> TopicState[Remembered]:
        state = self._state
        corpus, move = state.corpus.merge(other.corpus, self._plan, self._pinned, rng)
        topics, tracker = state.topics.reindex(move), state.tracker.reindex(move)
        return replace(state, corpus=corpus, topics=topics, tracker=tracker)

    @property
    def _most(self) -> int:
        room = room_in(self._state.corpus.pairs, self._k)
        return min(room, self._max_topics, self.max_vocabulary)

    def _suggest(self, rng: np.random.Generator) -> Suggestion:
        state = self._state
        if not self._supported(state.corpus):
            raise Unsolvable(TOO_FEW)
        tester, none = self.twin(), state.topics.take(np.arange(0))
        if corpus := self._for_trials(rng):
            tester._state = replace(state, corpus=corpus, topics=none)

        def trial(k: int) -> tuple[int, float] | None:
            return tester._sized(k)._trial(rng) if corpus else None

        most = min(self._most, self._auto) if self.n_topics == "auto" else self._most
        in_use = len(state.topics) * (self.n_topics == "auto")
        rank = self._rank(state.corpus)
        return suggestion(state.corpus.pairs, rank, self._extremes(), most, in_use, trial)

    # Internals

    def _solved(
        self, k: int, provisional: bool, device: Device, rng: np.random.Generator
    ) -> tuple[Topics, Estimate]:
        estimate = self._solve(self._state.corpus, k, device, rng)
        topics = _finite(estimate.topics)
        if self.polish:
            polish = self._polish(estimate, provisional, device, rng)
            topics, estimate.residuals["polish"] = polish.value, polish.residual
        return topics, estimate

    def _trial(self, rng: np.random.Generator) -> tuple[int, float]:
        corpus = self._state.corpus
        topics = self._rough(corpus, choose(self.device, len(corpus.totals) * self._k), rng)
        weights = corpus.judges.unbiased_weights
        asked = weights @ row_sums(corpus.judges.rows) / 2
        return len(topics), float(weights @ self._scores(topics) / (asked + 1e-300))

    def _proposal(self, topics: Topics, estimate: Estimate) -> Proposal[TopicState[Remembered]]:
        old, topics = self._state, _finite(topics).distinct(self._duplicate)
        remark = self._rank(old.corpus).remark(len(topics), self._k) + estimate.remark
        reason = f"the data supports {len(topics)} of {self._k} topics{remark}"
        origins = old.tracker if self.half_life else None
        topics, continued = succeed(old.topics, topics, self._k, origins)
        tracker = named(old.tracker, topics, continued, self._evidence(old.corpus))
        state = replace(old, topics=topics, tracker=tracker, **estimate.findings)
        return Proposal(state, reason, estimate.residuals, tracker.retires_any_of(old.tracker))

    def _is_starved(self, corpus: Remembered) -> bool:
        """As after a gap, when a handful of documents would rewrite every topic."""
        usual, needed = self._state.tracker.evidence, DOCUMENTS_TO_RETIRE * len(self._state.topics)
        return corpus.documents < min(needed, usual / 4)

    def _evidence(self, corpus: Remembered) -> float | None:
        return corpus.documents if self.half_life else None

    def _pinned(self) -> Integers:
        """Words that must not be evicted, so that a quiet topic keeps its own."""
        return self._state.topics.top_rows(self.max_vocabulary // 2)


def _finite(topics: Topics) -> Topics:
    if not all(np.isfinite(part).all() for part in (topics.shapes, topics.mass, topics.alpha)):
        raise Unsolvable("the solver gave numbers that are not finite")
    return topics
