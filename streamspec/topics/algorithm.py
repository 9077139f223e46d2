"""The steps that all topic models share: flush, merge, resize, select k, and publish.

Each kind of model writes its own `propose`, which is the whole of a solve from top to bottom:
see `bag_of_words`, `nmf.algorithm` and `persistent.algorithm`.
"""

import abc
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import ClassVar, Generic, Self, TypeVar

import numpy as np
from array_api_compat import array_namespace

from streamspec.core.alerts import WordRoles
from streamspec.core.algorithm import Context, Proposal, Stream
from streamspec.core.clock import limit_decay
from streamspec.core.settings import check_integer, check_size
from streamspec.core.suggestion import Suggestion
from streamspec.core.tracking import MIN_SIMILARITY
from streamspec.errors import Unsolvable
from streamspec.sketches.counts import row_sums
from streamspec.sketches.low_rank import sketch_rank
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.reservoir import Reservoir
from streamspec.solvers.device import CPU, Device, choose_device
from streamspec.storage.codec import stored
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.alerts.monitor import BurstMonitor, SavedMonitor
from streamspec.topics.alerts.words import describe_words, find_nearest
from streamspec.topics.buffer import DocumentBuffer
from streamspec.topics.counting import rare_words
from streamspec.topics.curated_algorithm import CuratedAlgorithm
from streamspec.topics.matching import continue_ids, keep_quiet_topics
from streamspec.topics.parameters import DUPLICATE_SIMILARITY, Topics
from streamspec.topics.publishing import erase_words, find_anchor_words
from streamspec.topics.selection import TrialScore, select_k
from streamspec.topics.sketch import SketchConfig, WordSketch
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.topics.state import BaseTopicState, SketchT, TopicParameters
from streamspec.types import Array, Floats, Integers, Mask

DEFAULT_VOCABULARY, MAX_VOCABULARY = 30_000, 1_000_000
MIN_RECENT_DOCUMENTS_PER_TOPIC = 30
"""With fewer, a smaller model may not replace the current one."""
TOO_FEW_DOCUMENTS = "too few documents: no words occur together more than by chance"
TOO_FEW_RECENT = "too few recent documents to replace the current topics"


@stored("topic_state", tracker="identity")
@dataclass(frozen=True)
class TopicState(BaseTopicState[SketchT, Topics]):
    """The state of a probabilistic topic model, which is any but the NMF."""

    topics: Topics = field(default_factory=Topics)
    prior_parameter: float | None = None  # learnt by `TensorTopics`
    turnover: float = 0.0  # how far online steps have moved topics since new subjects were sought


StateT = TypeVar("StateT", bound=BaseTopicState[WordSketch, TopicParameters])
TopicStateT = TypeVar("TopicStateT", bound=TopicState[WordSketch])
TopicSnapshotT = TypeVar("TopicSnapshotT", bound=TopicSnapshot)


@dataclass(frozen=True)
class TopicEstimate(Generic[TopicStateT]):
    """The result of a spectral solve."""

    state: TopicStateT  # with the new topics and whatever else was found, but the old ids
    residuals: dict[str, float]
    remark: str = ""  # a caveat, for the `reason`
    concentration: float | None = None  # α0 of the Dirichlet distribution nearest to the prior

    def check_finite(self) -> None:
        """Raise `Unsolvable` if the solve broke down."""
        topics = self.state.topics
        arrays = (topics.word_topic, topics.token_counts, topics.alpha)
        if not all(map(_is_finite, arrays)):
            raise Unsolvable("the solver gave numbers that are not finite")

    def with_topics(self, topics: Topics, **residuals: float) -> Self:
        """Return the estimate after a further step, which has these residuals."""
        state = replace(self.state, topics=topics)
        return replace(self, state=state, residuals=self.residuals | residuals)


@dataclass(frozen=True, kw_only=True)
class TopicAlgorithm(CuratedAlgorithm[StateT, TopicSnapshotT]):
    """The settings of any topic model, and its steps other than the solve."""

    max_vocabulary: int
    filter_words: bool = False
    sample_size: int | None = None

    auto_k = 50
    noun: ClassVar[str] = "topics"

    @property
    def max_topics(self) -> int:
        """The most topics that a user may ask for."""
        return 1000

    @property
    @abc.abstractmethod
    def sketch_config(self) -> SketchConfig:
        """What the sketch is to keep."""

    @abc.abstractmethod
    def count_supported(self, state: StateT) -> int:
        """Count the topics that the sketch can give, or raise `Unsolvable` if there are none."""

    @abc.abstractmethod
    def online_step(self, state: StateT, minibatch: Reservoir) -> TopicParameters:
        """Return the topics after a step on a minibatch, which the sketch has just taken in."""

    @abc.abstractmethod
    def run_trial(self, state: StateT, context: Context, rng: np.random.Generator) -> TrialScore:
        """Solve quickly for `self.k` topics, and score them on the validation set."""

    def check_settings(self) -> None:
        """Raise an error that names the first bad setting."""
        check_size(f"n_{self.noun}", self.size, self.max_topics)
        min_words = 2 if self.size == "auto" else max(self.k, 2)
        check_integer("max_vocabulary", self.max_vocabulary, min_words, MAX_VOCABULARY)
        if self.tokenizer is not None and not isinstance(self.tokenizer, Tokenizer):
            raise TypeError("tokenizer must be a streamspec.Tokenizer, which can be saved")

    def sample_entries(self, default: int) -> int:
        """Return the capacity of the sample, which only the polish needs."""
        return int(self.sample_size or default) if self.polish else 0

    def new_buffer(self, previous: DocumentBuffer | None = None) -> DocumentBuffer:
        """Return an empty buffer."""
        return DocumentBuffer()

    def update(
        self,
        state: StateT,
        buffer: DocumentBuffer,
        decay: float,
        weights: Floats,
        rng: np.random.Generator,
    ) -> StateT:
        """Decay the state, add the buffer to the sketch, and take an online step."""
        decay = limit_decay(decay, state.corpus.documents)
        corpus, reindexing, minibatch = state.corpus.decay(decay).update(
            buffer.to_table(), weights, self.sketch_config, lambda: self._pinned_words(state), rng
        )
        topics = state.topics.decay(decay).reindex(reindexing)
        tracker = state.tracker.reindex(reindexing)
        phrases = state.phrases.update(buffer.excerpts, decay, weights)
        phrases = phrases.count(corpus.list_background)
        new = replace(state, corpus=corpus, topics=topics, tracker=tracker, phrases=phrases)
        if not (self.polish and len(topics) and minibatch.weights.any()):
            return new
        whole, new = new, self.restrict(new)
        if new is not whole:
            minibatch = minibatch.reindex(Reindexing.drop_in_place(self.mark_kept(whole)))
            if not row_sums(minibatch.rows).any():
                return whole
        before, new = new.topics, replace(new, topics=self.online_step(new, minibatch))
        if self.half_life:
            new = self.follow_stream(new, before.as_distributions(), rng)
            new = replace(new, tracker=new.tracker.follow_evidence(corpus.documents, decay))
        return self.restore(self.keep_seeds(new, rng), whole)

    def follow_stream(self, state: StateT, before: Topics, rng: np.random.Generator) -> StateT:
        """Under a half-life, bring the ids up to date after an online step from `before`.

        A topic that matches one of those keeps its id. The step never counts as maturing, or every
        burst of records would hide a drift.
        """
        tracker, topics = state.tracker, state.topics.as_distributions()
        tracker = continue_ids(tracker, before, topics, tracker.evidence, unchanged=MIN_SIMILARITY)
        return replace(state, tracker=tracker)

    def merge(self, state: StateT, other: StateT, rng: np.random.Generator) -> StateT:
        """Return the first state's topics with the sketches of both."""
        corpus, reindexing = state.corpus.merge(
            other.corpus, self.sketch_config, lambda: self._pinned_words(state)
        )
        topics, tracker = state.topics.reindex(reindexing), state.tracker.reindex(reindexing)
        phrases = state.phrases.merge(other.phrases)
        phrases = phrases.count(corpus.list_background)
        return replace(state, corpus=corpus, topics=topics, tracker=tracker, phrases=phrases)

    def prepare(self, state: StateT, context: Context) -> StateT:
        """Estimate the rank, find the candidates for anchors, and count the latest phrases."""
        corpus = state.corpus.update_rank(self.sketch_config, context.rng(Stream.RANK))
        corpus = corpus.update_extremes(self.sketch_config, context.rng(Stream.RECOUNT))
        phrases = state.phrases.count(corpus.list_background, min_batch=1)
        return replace(state, corpus=corpus, phrases=phrases)

    def max_k(self, state: StateT) -> int:
        """Return the most topics that the sketch can be solved for."""
        # A model that has just been enlarged still has the sketch of the smaller one.
        n_directions = min(sketch_rank(self.k), len(state.corpus.pairs.values))
        return min(max(self.k, n_directions), self.max_topics, self.max_vocabulary)

    def resize(self, state: StateT, k: int, context: Context) -> tuple[Self, StateT]:
        """Return the algorithm for k topics, and the state with candidates for as many anchors."""
        algorithm = replace(self, size=k)
        corpus = state.corpus.update_extremes(algorithm.sketch_config, context.rng(Stream.RECOUNT))
        return algorithm, replace(state, corpus=corpus)

    def suggest_k(self, state: StateT, context: Context, rng: np.random.Generator) -> Suggestion:
        """Select the number of topics from the spectrum, and from trials on held-out documents."""
        self.count_supported(state)
        corpus, split = state.corpus, state.corpus.hold_out(rng)

        def run_trial(k: int) -> TrialScore | None:
            if split is None:
                return None
            blank = replace(state, corpus=split, topics=state.topics.take(np.arange(0)))
            algorithm, resized = self.resize(blank, k, context)
            return algorithm.run_trial(resized, context, rng)

        max_k, current_k = self.max_k(state), 0
        if self.size == "auto":
            max_k, current_k = min(max_k, self.auto_k), len(state.topics)
        return select_k(corpus.pairs, corpus.rank, corpus.extremes, max_k, current_k, run_trial)

    def new_monitor(self, half_life: float, saved: SavedMonitor | None = None) -> BurstMonitor:
        """Start the fast state that raises alerts, or go on from a saved one."""
        is_dated = isinstance(self.half_life, timedelta)
        return BurstMonitor(float(self.false_alarm_rate), half_life, is_dated, saved)

    def describe_words(self, state: StateT) -> WordRoles:
        """Tell the monitor the topics' top words, and the background."""
        ids = state.tracker.ids if self.monitors_shares else ()
        topics = state.topics.as_distributions().to(CPU)
        return describe_words(state.corpus, topics, ids, state.curation)

    def find_nearest(self, state: StateT, label: str) -> int | None:
        """Return the id of the topic that is nearest to an alert's words, if any is."""
        topics = state.topics.as_distributions().to(CPU)
        return find_nearest(label, state.corpus, topics, state.tracker.ids)

    # Parts for `propose`, `validate` and `publish`

    def propose_suggested_k(
        self, state: StateT, context: Context, rng: np.random.Generator
    ) -> Proposal[StateT]:
        """Solve for the suggested k. A mature model shrinks only by half or more."""
        k = self.suggest_k(state, context, context.rng(Stream.SUGGEST)).k
        is_mature = not state.tracker.is_maturing(self.evidence(state.corpus))
        if is_mature and 2 * k > np.sum(~state.topics.as_distributions().is_quiet):
            k = max(k, len(state.topics))
        algorithm, state = self.resize(state, k, context)
        proposal = algorithm.propose(state, context, rng)
        return replace(proposal, reason=f"{proposal.reason}; their number is chosen automatically")

    def choose_device(self, size: int) -> Device:
        """Return the device for a model of this many parameters."""
        return choose_device(self.device, size)

    def evidence(self, corpus: WordSketch) -> float | None:
        """Return the weight of the stream if it decays, which is what the tracker needs."""
        return corpus.documents if self.half_life else None

    def is_starved(self, state: StateT) -> bool:
        """Say whether, as after a pause, a handful of documents would rewrite every topic."""
        needed = MIN_RECENT_DOCUMENTS_PER_TOPIC * len(state.topics)
        return state.corpus.documents < min(needed, state.tracker.evidence / 4)

    def would_shrink_too_soon(self, state: StateT, k: int) -> bool:
        """Say whether a solve for k would retire topics on the evidence of too few documents."""
        is_thin = state.corpus.documents < MIN_RECENT_DOCUMENTS_PER_TOPIC * len(state.topics)
        return bool(self.half_life) and is_thin and k < len(state.topics)

    def keep_quiet_topics(self, old: Topics, new: Topics) -> Topics:
        """Under a half-life, add to a solve's topics the old ones that are too faint for it."""
        return keep_quiet_topics(old, new, self.k) if self.half_life and len(old) else new

    def build_proposal(
        self,
        current: TopicStateT,
        estimate: TopicEstimate[TopicStateT],
        max_similarity: float = DUPLICATE_SIMILARITY,
    ) -> Proposal[TopicStateT]:
        """Remove duplicates from the estimate's topics, and give them their ids."""
        estimate.check_finite()
        corpus, topics = current.corpus, estimate.state.topics.deduplicate(max_similarity)
        reason = corpus.rank.explain(len(topics), self.k, self.noun)
        if estimate.remark:
            reason += f"; {estimate.remark}"
        topics = self.keep_quiet_topics(current.topics, topics)
        tracker = continue_ids(current.tracker, current.topics, topics, self.evidence(corpus))
        state = replace(estimate.state, corpus=corpus, topics=topics, tracker=tracker)
        return Proposal(state, reason, estimate.residuals, tracker.retires_any_of(current.tracker))

    def compare_scores(
        self, current: TopicState[WordSketch], proposed: Topics, score: Callable[[Topics], Floats]
    ) -> tuple[Floats, Floats]:
        """Return each validation document's gain in `score`, and its weight."""
        old = current.topics
        is_meant_to_shrink = self.size == "auto" or len(old) > self.k  # which always loses a little
        if not len(old) or (is_meant_to_shrink and len(proposed) < len(old)):
            return np.zeros(0), np.zeros(0)
        return score(proposed) - score(old), current.corpus.validation.unbiased_weights

    def build_snapshot(
        self,
        state: StateT,
        topics: Topics,
        n_seen: int,
        reason: str,
        *,
        topic_word: Floats,
        correlation: Floats,
        background: Mask,
    ) -> TopicSnapshot:
        """Assemble the fields that every snapshot has, for topics in the order of their ids."""
        vocabulary = state.corpus.vocabulary
        n_words = vocabulary.size if len(topics) else 0
        is_stopped, stop_words = ~self.mark_kept(state), set(state.curation.stop_words)
        anchor_rows, solid_angles = find_anchor_words(state.corpus.extremes, topics, is_stopped)
        if is_stopped[:n_words].any():
            topic_word = erase_words(topic_word, background, is_stopped)
        return TopicSnapshot(
            ids=tuple(sorted(state.tracker.ids)),
            weights=topics.weights,
            n_seen=n_seen,
            reason=reason,
            words=vocabulary.words[:n_words],
            topic_word=np.ascontiguousarray(topic_word[:, :n_words]),
            topic_correlation=correlation,
            prior_parameter=None,
            tokenizer=self.tokenizer,
            single=topics.is_single,
            background=(background | is_stopped)[:n_words],
            rare=rare_words(vocabulary)[:n_words],
            anchor_rows=anchor_rows,
            solid_angles=solid_angles,
            passages=state.corpus.passages,
            device=self.device,
            phrases=tuple(
                each for each in state.phrases.found if stop_words.isdisjoint(map(str.lower, each))
            ),
        )

    def _pinned_words(self, state: StateT) -> Integers:
        """Return the words that must not be evicted, so that a quiet topic keeps its own."""
        return state.topics.as_distributions().top_rows(self.max_vocabulary // 2)


def score_per_token(scores: Floats, validation: Reservoir) -> float:
    """Average documents' completion scores over their hidden tokens, which are half of all."""
    weights = validation.unbiased_weights
    n_hidden = weights @ row_sums(validation.rows) / 2
    return float(weights @ scores / (n_hidden + 1e-300))


def _is_finite(array: Array) -> bool:
    xp = array_namespace(array)
    return bool(xp.all(xp.isfinite(array)))
