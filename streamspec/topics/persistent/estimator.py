"""The estimator of persistent topics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from river import base

from streamspec.core.algorithm import Context
from streamspec.core.batches import read_each
from streamspec.core.clock import HalfLife, Time
from streamspec.core.history import Mixtures
from streamspec.core.settings import check_choice, check_integer, check_size
from streamspec.core.suggestion import Size
from streamspec.errors import BadSource, Unsolvable
from streamspec.sketches.low_rank import sketch_rank
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.symbols import pair_shapes
from streamspec.solvers.device import CPU, Device
from streamspec.solvers.runs import Runs
from streamspec.solvers.solution import Solution
from streamspec.storage.codec import stored
from streamspec.topics import mixing
from streamspec.topics.block import Block, Capacity
from streamspec.topics.clustering import affordable_runs, cluster_sample
from streamspec.topics.core import TOO_FEW_RECENT, Estimate, TopicAlgorithm, TopicCore
from streamspec.topics.persistent import records, solving
from streamspec.topics.persistent.records import MOST_WORDS
from streamspec.topics.persistent.sequences import UNBROKEN, Plan, Sequences
from streamspec.topics.persistent.snapshot import PersistentSnapshot
from streamspec.topics.polishing import polished
from streamspec.topics.predictor import DOUBT
from streamspec.topics.rank import Rank
from streamspec.topics.records import Table
from streamspec.topics.sharing import rare_words
from streamspec.topics.state import TopicState
from streamspec.topics.topics import Topics
from streamspec.types import Floats, Integers, Token

BOUNDARIES = ("auto", "pairs", "unknown")
ON_TRIAL = 1024
"""Up to this record, and until there are topics, too large a vocabulary is refused."""
MOST_LEFT_OUT = 0.05
DOUBTFUL = 0.5
"""Directions down to this multiple of the noise are tried, and dropped if they give no topic."""
SYMBOLS_A_DOCUMENT = 5


@stored("persistent_state")
@dataclass(frozen=True)
class PersistentState(TopicState[Sequences]):
    runs: Runs = UNBROKEN


@dataclass(frozen=True, kw_only=True)
class PersistentAlgorithm(TopicAlgorithm[Sequences]):
    boundaries: str

    max_topics = 150
    _duplicate = solving.DUPLICATE

    def initial_state(self) -> PersistentState:
        return PersistentState(Sequences())

    def _is_established(self, state: TopicState[Sequences], n_seen: int) -> bool:
        return n_seen > ON_TRIAL and len(state.topics) > 0

    def _refusal(self, state: TopicState[Sequences], n_seen: int) -> str:
        corpus = state.corpus
        if self._is_established(state, n_seen) or corpus.share_past_limit <= MOST_LEFT_OUT:
            return ""
        return records.too_many(f"this stream has shown {len(corpus.vocabulary.tokens):,} already")

    @property
    def _plan(self) -> Plan:
        sizes = sketch_rank(self.k), int(self.max_vocabulary)
        return Plan(*sizes, self.boundaries, self.polish)

    def _rank(self, corpus: Sequences) -> Rank:
        return corpus.bag_rank or Rank.of_sketch(corpus.pairs)

    def _supported(self, state: TopicState[Sequences]) -> int:
        """Neighbours show a few topics long before the fourth moment can tell them apart."""
        corpus = state.corpus
        pairs = corpus.pairs
        if corpus.documents and not pairs.documents:
            raise Unsolvable("the documents are too short: it takes 6 tokens, or 4 in known pairs")
        k, shown = pairs.supported_rank(DOUBTFUL), corpus.fewest_topics
        is_thin = k < shown and corpus.documents * SYMBOLS_A_DOCUMENT < len(pairs.totals)
        is_unusual = corpus.documents < 0.8 * state.tracker.evidence
        if is_thin and is_unusual and len(state.topics) >= shown:
            raise Unsolvable(TOO_FEW_RECENT)
        k = max(k, shown, corpus.bag_rank.most if corpus.bag_rank else 0)
        return min(k, len(pairs.values))

    def _solve(
        self,
        state: TopicState[Sequences],
        context: Context,
        k: int,
        device: Device,
        rng: np.random.Generator,
    ) -> Estimate:
        corpus = state.corpus
        if refusal := self._refusal(state, context.n_seen):
            raise Unsolvable(refusal)
        found, runs = solving.topics_of(corpus, k, device, rng), corpus.runs(self.boundaries)
        concentration = mixing.concentration(corpus.pairs, pair_shapes(found.value.shapes))
        left_out = corpus.vocabulary.share_beyond(self.max_vocabulary)
        remark = "; no runs show, so each document is taken to have one topic" * (runs == UNBROKEN)
        remark += f"; {left_out:.0%} of the words in use are left out" * (left_out > MOST_LEFT_OUT)
        topics = solving.with_prior(found.value, concentration)
        return Estimate(topics, {"rank_one": found.residual}, remark, concentration, {"runs": runs})

    def _polish(
        self,
        state: TopicState[Sequences],
        context: Context,
        estimate: Estimate,
        device: Device,
        rng: np.random.Generator,
    ) -> Solution[Topics]:
        bare, e_step, corpus = estimate.topics, estimate.findings["runs"].expect, state.corpus
        provisional = context.is_provisional
        start, k = bare, min(self.k, corpus.bag_rank.most if corpus.bag_rank else 0)
        if is_short := len(bare) < k:
            runs = max(affordable_runs(corpus.bags, k, provisional), 1)
            start = cluster_sample(corpus.bags, bare, state.topics, k, runs, rng)
        start = start.blurred(DOUBT)
        fit = polished(start, corpus, estimate.concentration, provisional, CPU, rng, e_step)
        if is_short:  # the moments did not find these topics, and so cannot correct them
            return fit
        return replace(fit, value=solving.reconciled(bare, fit.value, corpus.pairs))

    def _taught(
        self, state: TopicState[Sequences], topics: Topics, lesson: Reservoir, corpus: Sequences
    ) -> Topics:
        assert isinstance(state, PersistentState)
        return topics.reweighted(topics.word_counts(lesson, state.runs.expect))

    def infer_mixtures(
        self, state: TopicState[Sequences], block: Block, records: Integers
    ) -> Mixtures:
        tokens, counts, _ = block.table()
        documents = [list(each) for each, _ in Table(tokens, counts[records]).rows()]
        mixes = self.publish(state, 0, "").transform_many(documents)
        return Mixtures(mixes[:, state.tracker.order.argsort()], np.ones(len(records)))

    def _scores(self, state: TopicState[Sequences], topics: Topics) -> Floats:
        corpus = state.corpus
        return solving.completion_scores(topics, corpus.judges, corpus.runs(self.boundaries))

    def publish(self, state: TopicState[Sequences], n_seen: int, reason: str) -> PersistentSnapshot:
        assert isinstance(state, PersistentState)
        vocabulary = state.corpus.vocabulary
        topics = state.topics.take(state.tracker.order)
        size = vocabulary.size if len(topics) else 0
        shapes = topics.smoothed() if self.polish and len(topics) else topics.shapes
        if len(topics) and (refusal := self._refusal(state, n_seen)):
            reason = f"the topics are those of the first records, since {refusal}"
        return PersistentSnapshot(
            ids=tuple(sorted(state.tracker.ids)),
            weights=topics.weights,
            n_seen=n_seen,
            reason=reason,
            words=vocabulary.words[:size],
            topic_word=np.ascontiguousarray(shapes.T[:, :size]),
            topic_correlation=mixing.correlation(state.corpus.pairs, pair_shapes(topics.shapes)),
            prior_parameter=None,
            tokenizer=None,
            single=False,
            background=np.zeros(size, bool),
            rare=rare_words(vocabulary)[:size],
            anchor_rows=np.full(len(topics), -1),
            solid_angles=np.zeros(len(topics)),
            concentration=float(topics.alpha.sum()),
            runs=state.runs,
        )


class PersistentTopics(TopicCore[Sequences]):
    """Topics from tokens in order, such as event codes. They may outnumber the words.

    It assumes that a document draws a topic for a run of tokens, and not for each.

    Parameters
    ----------
    boundaries
        "pairs": tokens 1 and 2 share a topic, as do 3 and 4, and so on. "unknown": runs may start
        anywhere, and their lengths are learnt. "auto" tells which from the stream.
    max_vocabulary
        At most 300, since the sketch grows with its square. A stream of more is refused.

    The other parameters are those of `AnchorTopics`.

    Examples
    --------
    >>> import random, streamspec
    >>> rng, model = random.Random(0), streamspec.PersistentTopics(n_topics=6)
    >>> for _ in range(4000):  # six topics over five words
    ...     habits = rng.sample(["ab", "bc", "cd", "de", "ea", "ac"], 2)
    ...     runs = [rng.choices(rng.choice(habits), k=2) for _ in range(20)]
    ...     model.learn_one([token for run in runs for token in run])
    >>> model.refresh().reason
    'the data supports 6 of 6 topics'
    >>> sorted(model.snapshot().top_words(2)[model.predict_one(list("cdddcc"))])
    ['c', 'd']
    """

    ordered = True
    tokenizer = None
    _capacity = Capacity()

    def __init__(
        self,
        n_topics: Size = 20,
        boundaries: str = "auto",
        *,
        max_vocabulary: int = MOST_WORDS,
        half_life: HalfLife = None,
        refresh_every: int | None = None,
        polish: bool = True,
        device: str = "auto",
        seed: int | None = 0,
    ) -> None:
        check_size("n_topics", n_topics, PersistentAlgorithm.max_topics)
        check_choice("boundaries", boundaries, BOUNDARIES)
        check_integer("max_vocabulary", max_vocabulary, 2, MOST_WORDS)
        self._algorithm = PersistentAlgorithm(
            size=n_topics,
            boundaries=boundaries,
            max_vocabulary=max_vocabulary,
            half_life=half_life,
            polish=polish,
            device=device,
        )
        super().__init__(self._algorithm, refresh_every, seed)
        self.n_topics = n_topics
        self.boundaries = boundaries
        self.max_vocabulary = max_vocabulary

    def learn_one(self, x: Any, t: Time | None = None) -> None:
        """Learn from a list of tokens in order, or from a text to be split at white space."""
        self._learn(records.learnable(x), self._timestamp(t))

    def learn_many(self, X: Any, t: Any = None) -> None:
        """`learn_one` for each document of a list, array or series; if any is bad, for none.

        A `BadSource` for too large a vocabulary may come partway: `n_seen` then says where.
        """
        documents = read_each(records.learnable, records.documents_of(X))
        for tokens, timestamp in zip(documents, self._timestamps(t, len(documents)), strict=True):
            self._learn(tokens, timestamp)

    def transform_many(self, X: Any) -> Any:
        """`transform_one` for each document: a frame for a series, an array otherwise."""
        return self._current().transform_many(X)

    def _more_tags(self) -> set[str]:
        return {base.tags.TEXT_INPUT}

    def _learn(self, tokens: Sequence[Token], timestamp: float | None) -> None:
        if not self._algorithm._is_established(self._state, self.n_seen):
            self._learner.collect()  # a refusal must not depend on how far another thread has come
        if refusal := self._algorithm._refusal(self._state, self.n_seen):
            raise BadSource(refusal)
        self._learner.buffer.append(tokens, np.ones(len(tokens), np.float32))
        self._learner.count(timestamp, self._learner.buffer.is_full(self._capacity))
