"""What the topic estimators share. Each adds only its way of solving the sketches."""

import abc
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np
from river import base

from streamspec.errors import Unsolvable
from streamspec.models.clock import HalfLife, Time, short_of_oblivion
from streamspec.models.lifecycle import Estimator, Proposal
from streamspec.models.settings import check_integer
from streamspec.models.topics import mixing, records
from streamspec.models.topics.block import Block
from streamspec.models.topics.corpus import Corpus, Plan
from streamspec.models.topics.polishing import polished
from streamspec.models.topics.snapshot import TopicSnapshot
from streamspec.models.topics.state import TopicState
from streamspec.models.topics.succession import head_start, succeed
from streamspec.models.topics.topics import Topics
from streamspec.solvers.device import Device, choose
from streamspec.solvers.solution import Solution
from streamspec.text.tokenizer import Tokenizer
from streamspec.types import Floats, Integers, Token

DEFAULT_VOCABULARY = 30_000
DOCUMENTS_TO_RETIRE = 30
"""Recent documents a topic that it takes before a smaller model may replace the current one."""


class Estimate(NamedTuple):
    """A spectral solver's answer."""

    topics: Topics
    residuals: dict[str, float]
    prior_parameter: float | None = None
    remark: str = ""


class TopicModel(Estimator[TopicState, TopicSnapshot], base.MiniBatchTransformer):
    family = "topics"
    _max_topics: ClassVar[int] = 1000
    _third_moment: ClassVar[bool] = False
    _block: Block

    def __init__(
        self,
        n_topics: int = 20,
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
        check_integer("n_topics", n_topics, 1, self._max_topics)
        check_integer("max_vocabulary", max_vocabulary, max(n_topics, 2), 1_000_000)
        if tokenizer is not None and not isinstance(tokenizer, Tokenizer):
            raise TypeError("tokenizer must be a streamspec.Tokenizer, which can be saved")
        super().__init__(seed, half_life, refresh_every, polish, device)
        self.n_topics = n_topics
        self.max_vocabulary = max_vocabulary
        self.filter_words = filter_words
        self.tokenizer = tokenizer
        self._block, self._state = Block(), TopicState()

    def learn_one(self, x: Any, t: Time | None = None) -> None:
        """Learn from `{token: count}`, or from text if the model has a tokenizer."""
        tokens, counts = records.read_one(x, self.tokenizer)
        self._count(self._timestamp(t), self._block.append(tokens, counts))

    def learn_many(self, X: Any, t: Any = None, words: Sequence[Token] | None = None) -> None:
        """`learn_one` for each row of a frame or matrix; if any row is bad, for none.

        A matrix's tokens are its column numbers, unless `words` names them. With a tokenizer, a
        list or series of texts will do too.
        """
        tokens, counts = records.read_many(X, words, self.tokenizer)
        times, names = self._timestamps(t, counts.shape[0]), np.fromiter(tokens, object)
        for timestamp, (start, end) in zip(times, pairwise(counts.indptr.tolist()), strict=True):
            row = names[counts.indices[start:end]], counts.data[start:end]
            self._count(timestamp, self._block.append(*row))

    def transform_one(self, x: Any, t: Time | None = None) -> dict[Any, float]:
        """Each topic's share of a document, as `{"topic_7": 0.91, ...}`; `{}` until ready."""
        return self._current().transform_one(x)

    def predict_one(self, x: Any, t: Time | None = None) -> int | None:
        """The id of a document's main topic; None until ready."""
        return self._current().predict_one(x)

    def transform_many(self, X: Any, words: Sequence[Token] | None = None) -> Any:
        """`transform_one` for each row: a frame for a frame, an array for a matrix."""
        return self._current().transform_many(X, words)

    @abc.abstractmethod
    def _solve(self, corpus: Corpus, k: int, device: Device, rng: np.random.Generator) -> Estimate:
        """Up to k topics from the moments alone."""

    @property
    def _prior_is_fixed(self) -> bool:
        """Whether the user has said what α0 is."""
        return False

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"n_topics": 3}

    # The life cycle's hooks

    def _folded(
        self, block: Block, decay: float, weights: Floats, rng: np.random.Generator
    ) -> TopicState:
        state = self._state
        decay = short_of_oblivion(decay, state.corpus.documents)
        corpus, move, lesson = state.corpus.decayed(decay).absorbed(
            block.table(), weights, self._plan, self._pinned(), rng
        )
        topics = state.topics.decayed(decay).renumbered(move)
        identity = state.identity.renumbered(move)
        if self.polish and len(topics) and lesson.weights.any():
            topics = topics.taught(lesson, None if self.half_life else corpus.totals)
            identity = identity.following(
                topics.signatures, np.arange(len(topics)), self._evidence(corpus)
            )
        return replace(state, corpus=corpus, topics=topics, identity=identity)

    def _propose(self, provisional: bool, rng: np.random.Generator) -> Proposal[TopicState]:
        corpus, old = self._state.corpus, self._state.topics
        k = min(self.n_topics, corpus.pairs.supported_rank())
        if not k:
            raise Unsolvable("too few documents: no words occur together more than by chance")
        if k < len(old) and corpus.documents < DOCUMENTS_TO_RETIRE * len(old) and self.half_life:
            raise Unsolvable("too few recent documents to replace the current topics")
        device = choose(self.device, corpus.vocabulary.size * k)
        topics, residuals, parameter, remark = self._solve(corpus, k, device, rng)
        if self.polish:
            polish = self._polish(_finite(topics), parameter, provisional, device, rng)
            topics, residuals["polish"] = polish.value, polish.residual
        topics = _finite(topics).distinct()
        reason = f"the data supports {len(topics)} of {self.n_topics} topics{remark}"
        topics, continued = succeed(old, topics, self.n_topics, self.half_life is not None)
        identity = self._state.identity.following(
            topics.signatures, continued, self._evidence(corpus)
        )
        retires = identity.retires_any_of(self._state.identity)
        return Proposal(TopicState(corpus, topics, identity, parameter), reason, residuals, retires)

    def _judge(self, proposed: TopicState) -> tuple[Floats, Floats]:
        judges, current = self._state.corpus.judges, self._state.topics
        if not len(current):
            return np.zeros(0), np.zeros(0)
        gains = proposed.topics.completion_scores(judges) - current.completion_scores(judges)
        return gains, judges.unbiased_weights

    def _merged(self, other: TopicState, rng: np.random.Generator) -> TopicState:
        state = self._state
        corpus, move = state.corpus.merged(other.corpus, self._plan, self._pinned(), rng)
        topics, identity = state.topics.renumbered(move), state.identity.renumbered(move)
        return replace(state, corpus=corpus, topics=topics, identity=identity)

    def _publish(self, reason: str) -> TopicSnapshot:
        return self._state.snapshot(self.n_seen, reason, self.polish, self.tokenizer)

    # Internals

    def _polish(
        self,
        topics: Topics,
        concentration: float | None,
        provisional: bool,
        device: Device,
        rng: np.random.Generator,
    ) -> Solution[Topics]:
        """Trust the estimate and its prior if the moments hold no more topics than were asked."""
        corpus = self._state.corpus
        fits = corpus.pairs.supported_rank() <= self.n_topics
        if fits:
            concentration = concentration or mixing.concentration(corpus.pairs, topics.shapes)
        elif not self._prior_is_fixed:
            concentration = None
        blur, mean_length = 0.05 if fits else 0.3, float(corpus.totals.sum()) / corpus.documents
        start = head_start(self._state.topics, topics.distinct(), blur, mean_length)
        return polished(start, corpus, concentration, provisional, device, rng)

    @property
    def _plan(self) -> Plan:
        sizes = int(self.n_topics), int(self.max_vocabulary)
        return Plan(*sizes, self.filter_words, self._third_moment, self.polish)

    def _evidence(self, corpus: Corpus) -> float | None:
        return corpus.documents if self.half_life else None

    def _pinned(self) -> Integers:
        """Words that must not be evicted, so that a quiet topic keeps its own."""
        return self._state.topics.top_rows(self.max_vocabulary // 2)


def _finite(topics: Topics) -> Topics:
    if not all(np.isfinite(part).all() for part in (topics.shapes, topics.mass, topics.alpha)):
        raise Unsolvable("the solver gave numbers that are not finite")
    return topics
