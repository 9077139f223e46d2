"""The parameters of a topic model, and what the second moment says of how its topics mix."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from array_api_compat import array_namespace

from streamspec.sketches.counts import row_sums, with_values
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.second_moment import SecondMoment
from streamspec.solvers import em
from streamspec.solvers.device import CPU, Device, contiguous, device_of, put_like, take, to_host
from streamspec.solvers.inference import Documents, EStep, TopicPrior, expect, infer_proportions
from streamspec.solvers.priors import MAX_CONCENTRATION
from streamspec.solvers.sparse import DeviceCsr
from streamspec.storage.codec import stored
from streamspec.types import Array, Floats, Integers, Mask, Sparse, float32

QUIET_SHARE = 0.3
"""Under a half-life, a topic with less than this part of an equal share learns slowly."""
DUPLICATE_SIMILARITY = 0.9
"""Topics whose signatures are more similar than this are one topic."""
MAX_PINNED_WORDS = 100
INITIAL_ALPHA = 0.05
MIN_CONCENTRATION = 0.3
"""The α0 of the lightest prior that inference uses. A few words outweigh it."""


@stored("topics", word_topic="shapes", token_counts="mass", is_single="single")
@dataclass(frozen=True)
class Topics:
    """Distributions over the vocabulary's words, with their weights and a prior on their mixes."""

    # (V, k): each column sums to 1. It may be on any device, and every step runs there.
    word_topic: Array = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    token_counts: Floats = field(default_factory=lambda: np.zeros(0))  # (k,), decayed
    alpha: Floats = field(default_factory=lambda: np.zeros(0, np.float32))  # (k,)
    is_single: bool = False  # whether a document has just one topic

    @classmethod
    def from_counts(cls, counts: Array, prior: TopicPrior) -> Self:
        """Normalise (V, k) counts of words in topics."""
        token_counts = em.count_by_topic(counts) + 1e-200
        word_topic = counts * put_like(1 / np.maximum(token_counts, 1e-30), counts)
        return cls(contiguous(word_topic, "float32"), token_counts, *prior.to(CPU))

    @classmethod
    def from_heaviest(cls, counts: Array, k: int, totals: Floats) -> "Topics":
        """Keep the k heaviest distinct topics of a solve, and give them the others' words."""
        prior = TopicPrior(np.full(counts.shape[1], INITIAL_ALPHA))
        topics = cls.from_counts(counts, prior).deduplicate()
        return topics.take(np.arange(k)).match_totals(totals) if len(topics) > k else topics

    def __len__(self) -> int:
        return len(self.token_counts)

    @property
    def device(self) -> Device:
        """The device that holds the topics."""
        return device_of(self.word_topic)

    @property
    def prior(self) -> TopicPrior:
        """The distribution from which a document draws its topics."""
        return TopicPrior(self.alpha, self.is_single)

    @property
    def weights(self) -> Floats:
        """Each topic's share of the tokens."""
        return self.token_counts / float(self.token_counts.sum())

    @property
    def signatures(self) -> Array:
        """Unit vectors whose cosines are the topics' Bhattacharyya coefficients."""
        return array_namespace(self.word_topic).sqrt(self.word_topic)

    @property
    def splits(self) -> Array:
        """How each word divides among the topics, (V, k): each row sums to 1."""
        joint = (self.word_topic + 1e-12) * self.put(self.weights)
        return em.rescale_rows(joint, array_namespace(joint).ones_like(joint[:, 0]))

    @property
    def is_quiet(self) -> Mask:
        """Whether each topic has far less than an equal share."""
        return self.weights * len(self) < QUIET_SHARE

    def to(self, on: Device) -> Self:
        """Move the topics to a device."""
        return replace(self, word_topic=on.put(self.word_topic))

    def put(self, factors: Floats) -> Array:
        """Send factors to the topics' device, as float32."""
        return self.device.put(float32(factors))

    def as_distributions(self) -> Self:
        """Return the topics, which unlike an NMF's components are distributions already."""
        return self

    def smoothed_word_topic(self) -> Array:
        """Return `word_topic` with EM's pseudo-counts, which may not drown a decayed topic."""
        pseudo_counts = 2 * em.SMOOTHING * self.word_topic.shape[0]
        floor = max(QUIET_SHARE * float(self.token_counts.mean()), pseudo_counts)
        return em.smooth(self.word_topic * self.put(np.maximum(self.token_counts, floor)))

    def top_rows(self, limit: int) -> Integers:
        """Return the rows of each topic's top words, at most `limit` in all."""
        n = min(MAX_PINNED_WORDS, limit // max(len(self), 1), self.word_topic.shape[0])
        if not n or not len(self):
            return np.zeros(0, np.intp)
        keys = -contiguous(self.word_topic.T, "float32")
        if self.device is CPU:
            return np.argpartition(keys, n - 1)[:, :n].ravel()
        return np.ravel(to_host(array_namespace(keys).argsort(keys)[:, :n]))  # it has no partition

    def decay(self, factor: float) -> Self:
        """Multiply the token counts by a factor."""
        return replace(self, token_counts=self.token_counts * factor + 1e-200)

    def reindex(self, reindexing: Reindexing) -> Self:
        """Follow a change in the vocabulary."""
        word_topic = reindexing.rows(self.word_topic)
        if word_topic is not self.word_topic and len(self):
            word_topic = word_topic / (em.column_sums(word_topic) + 1e-30)
        return replace(self, word_topic=word_topic)

    def take(self, columns: Integers) -> "Topics":
        """Select topics."""
        word_topic = take(self.word_topic, columns, axis=1)
        return Topics(word_topic, self.token_counts[columns], self.alpha[columns], self.is_single)

    def append(self, other: "Topics") -> "Topics":
        """Put more topics after these."""
        word_topic = array_namespace(self.word_topic).concat(
            [self.word_topic, other.word_topic], axis=1
        )
        token_counts = np.append(self.token_counts, other.token_counts)
        return Topics(word_topic, token_counts, np.append(self.alpha, other.alpha), self.is_single)

    def deduplicate(self, max_similarity: float = DUPLICATE_SIMILARITY) -> "Topics":
        """Sort the heaviest first, drop the empty, and add each duplicate to a heavier topic."""
        signatures, order = self.signatures, np.argsort(-self.token_counts, kind="stable")
        similarity = to_host(signatures.T @ signatures)
        if np.triu(similarity, 1).max(initial=0) <= max_similarity and (self.weights > 1e-6).all():
            return self if (np.diff(order) > 0).all() else self.take(order)
        kept: list[int] = []
        pooling = np.zeros((len(self), len(self)))
        for topic in order[self.weights[order] > 1e-6]:
            target = next((j for j in kept if similarity[topic, j] > max_similarity), topic)
            pooling[topic, target] = 1
            if target == topic:
                kept.append(topic)
        pooling = pooling[:, kept]
        counts = self.word_topic @ self.device.put(pooling * self.token_counts[:, None])
        return Topics.from_counts(counts, TopicPrior(self.alpha @ pooling, self.is_single))

    def smooth_with_unigram(self, share: float) -> Self:
        """Mix this share of the stream's word distribution into each topic."""
        unigram = (self.word_topic @ self.put(self.weights))[:, None]
        return replace(self, word_topic=(1 - share) * self.word_topic + share * unigram)

    def interpolate(self, other: "Topics", step: float) -> "Topics":
        """Go this part of the way to other topics, and take their prior."""
        word_topic = self.word_topic + float(step) * (other.word_topic - self.word_topic)
        token_counts = self.token_counts + step * (other.token_counts - self.token_counts)
        return replace(other, word_topic=word_topic, token_counts=token_counts)

    def match_totals(self, totals: Floats) -> "Topics":
        """Keep how each word splits among the topics, and give it its exact count."""
        return self.with_splits((self.word_topic + 1e-12) * self.put(self.weights), totals)

    def with_splits(self, splits: Array, totals: Floats) -> "Topics":
        """Divide each word's total among the topics in proportion to its row of `splits`."""
        joint = em.rescale_rows(splits, self.put(totals / totals.sum()))
        topics = Topics.from_counts(joint, self.prior)
        return replace(topics, token_counts=topics.token_counts * totals.sum())

    def expect_word_counts(self, minibatch: Reservoir, e_step: EStep = expect) -> Array:
        """Run an E-step, and return each word's tokens from each topic, (V, k)."""
        documents = Documents.of(minibatch.rows, minibatch.weights, self.device)
        model = self.smoothed_word_topic(), self.prior.to(self.device)
        return e_step(documents, *model, em.COLD_STEPS, None).word_counts

    def maximise(self, word_counts: Array, totals: Floats) -> "Topics":
        """Take an online M-step towards a minibatch's word counts.

        Each topic steps by its own share of new tokens, so a burst on one subject leaves the
        others as they are. The result matches the stream's `totals`.
        """
        gained = em.count_by_topic(word_counts)
        grown = replace(self, token_counts=self.token_counts + gained)
        step = np.minimum(em.MAX_STEP, em.STEP_GAIN * gained / grown.token_counts) * (gained > 1e-9)
        old_weight, new_weight = self.put(1 - step), self.put(step / (gained + 1e-30))
        grown = replace(grown, word_topic=self.word_topic * old_weight + word_counts * new_weight)
        return grown.match_totals(totals)

    def reweight(self, word_counts: Array) -> Self:
        """Update the weights alone, for a model whose word probabilities EM would bias."""
        return replace(self, token_counts=self.token_counts + em.count_by_topic(word_counts))

    def infer_mixes(self, rows: Sparse, steps: int = em.COLD_STEPS) -> Array:
        """Return each document's shares, (n, k), under a prior as light as that of predictions."""
        prior = TopicPrior(float32(self.weights * MIN_CONCENTRATION), self.is_single)
        return infer_proportions(rows, self.smoothed_word_topic(), prior, steps)

    def score_completion(self, documents: Reservoir) -> Floats:
        """Return each document's log-likelihood for every second word, given the others."""
        rows, word_topic = DeviceCsr.of(documents.rows, self.device), self.smoothed_word_topic()
        xp, is_hidden = array_namespace(word_topic), rows.number_entries() % 2 == 1
        shown = with_values(rows, xp.where(is_hidden, 0.0, rows.data))
        # The prior of predictions. EM's own is exaggerated, and more so with each pass.
        prior = TopicPrior(float32(self.weights * self.alpha.sum()), self.is_single)
        mixes = contiguous(
            infer_proportions(shown, word_topic, prior, 2 * em.COLD_STEPS), "float32"
        )
        hidden = rows.keep_entries(is_hidden)
        probabilities = xp.vecdot(take(word_topic, hidden.indices), hidden.spread_rows(mixes))
        return row_sums(hidden, hidden.data * xp.log(probabilities + 1e-30))


def to_topic_coordinates(pairs: SecondMoment, word_topic: Array) -> Floats:
    """Write each vector of `pairs.frame` as a sum of topics, (k, r), by weighted least squares."""
    spread = np.where(pairs.spread > 0, pairs.spread, np.inf)
    scaled = word_topic * pairs.device.put(float32(pairs.spread.max(initial=0) / spread)[:, None])
    gram, overlap = to_host(scaled.T @ scaled).astype(np.float64), to_host(scaled.T @ pairs.basis)
    coordinates: Floats = np.linalg.pinv(gram, 1e-6, hermitian=True) @ overlap
    return coordinates


def mix_moments(pairs: SecondMoment, word_topic: Array) -> tuple[Floats, Floats]:
    """Return the mean and covariance of a document's mix h, from E[hhᵀ] = Φ⁺ Q Φ⁺ᵀ."""
    coordinates = to_topic_coordinates(pairs, word_topic)
    second = (coordinates * pairs.values) @ coordinates.T
    second /= second.sum() + 1e-200
    mean = second.sum(axis=0)
    return mean, second - np.outer(mean, mean)


def mix_correlation(pairs: SecondMoment, word_topic: Floats) -> Floats:
    """Return the correlation of the topics' shares across documents, (k, k)."""
    _, covariance = mix_moments(pairs, word_topic)
    deviations = np.sqrt(np.maximum(np.diag(covariance), 1e-12))
    correlation: Floats = np.clip(covariance / np.outer(deviations, deviations), -1, 1)
    np.fill_diagonal(correlation, 1)
    return correlation


def mix_concentration(pairs: SecondMoment, word_topic: Array) -> float:
    """Return the α0 of the Dirichlet distribution under which the mix would vary as it does."""
    mean, covariance = mix_moments(pairs, word_topic)
    concentration = (1 - mean @ mean) / (np.trace(covariance) + 1e-9) - 1
    return float(np.clip(concentration, 0, MAX_CONCENTRATION))
