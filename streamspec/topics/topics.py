"""The working model: topics over the vocabulary's rows, between one refresh and the next."""

from dataclasses import dataclass, field, replace

import numpy as np

from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.symbols import Places
from streamspec.solvers import em
from streamspec.solvers.inference import Documents, EStep, Prior, expect, proportions, usage_of
from streamspec.storage.codec import stored
from streamspec.topics.mixing import LEAST_CONCENTRATION
from streamspec.types import Floats, Integers, Mask, Sparse, float32

QUIET = 0.3
"""Under a half-life, a topic with less than this part of an even share stops learning."""
DUPLICATE = 0.9
"""Topics whose signatures are more alike than this are one topic."""
FADING_HASTE = 1.5
"""In place of `em.HASTE`, under which topics would rest on the last few blocks alone."""
PINNED_WORDS = 100
STARTING_ALPHA = 0.05


@stored("topics")
@dataclass(frozen=True)
class Topics:
    shapes: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # P(word | topic)
    mass: Floats = field(default_factory=lambda: np.zeros(0))  # each topic's tokens, decayed
    alpha: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    single: bool = False

    @classmethod
    def of(cls, counts: Floats, prior: Prior) -> "Topics":
        mass = em.column_sums(counts).astype(np.float64) + 1e-200
        shapes = counts * (1 / np.maximum(mass, 1e-30)).astype(counts.dtype)
        return cls(
            np.ascontiguousarray(shapes, np.float32),
            mass,
            prior.alpha.astype(np.float32),
            prior.single,
        )

    @classmethod
    def heaviest(cls, counts: Floats, k: int, totals: Floats) -> "Topics":
        """At most k distinct topics from a solve with spares, whose words go to those kept."""
        topics = cls.of(counts, Prior(np.full(counts.shape[1], STARTING_ALPHA))).distinct()
        return topics.take(np.arange(k)).matching(totals) if len(topics) > k else topics

    def __len__(self) -> int:
        return len(self.mass)

    @property
    def prior(self) -> Prior:
        return Prior(self.alpha, self.single)

    @property
    def weights(self) -> Floats:
        return self.mass / float(self.mass.sum())

    @property
    def signatures(self) -> Floats:
        """Unit vectors whose cosines are the topics' Bhattacharyya coefficients."""
        return np.sqrt(self.shapes)

    @property
    def quiet(self) -> Mask:
        return self.weights * len(self) < QUIET

    def smoothed(self) -> Floats:
        """The shapes with EM's pseudo-counts, which may not drown a topic whose mass has faded."""
        floor = max(QUIET * float(self.mass.mean()), 2 * em.SMOOTHING * len(self.shapes))
        smooth: Floats = em.smooth(self.shapes * np.maximum(self.mass, floor).astype(np.float32))
        return smooth

    def top_rows(self, limit: int) -> Integers:
        """The rows of each topic's main words, `limit` in all at most."""
        n = min(PINNED_WORDS, limit // max(len(self), 1), len(self.shapes))
        if not n or not len(self):
            return np.zeros(0, np.intp)
        return np.argpartition(-self.shapes.T.copy(), n - 1)[:, :n].ravel()

    def decay(self, factor: float) -> "Topics":
        return replace(self, mass=self.mass * factor + 1e-200)

    def reindex(self, move: Reindexing) -> "Topics":
        shapes = move.rows(self.shapes)
        if shapes is self.shapes or not len(self):
            return replace(self, shapes=shapes)
        return replace(self, shapes=shapes / (em.column_sums(shapes) + 1e-30))

    def blurred(self, share: float) -> "Topics":
        """With this share of the unigram mixed into each topic."""
        unigram = (self.shapes @ float32(self.weights))[:, None]
        return replace(self, shapes=(1 - share) * self.shapes + share * unigram)

    def take(self, columns: Integers) -> "Topics":
        shapes = self.shapes.take(columns, axis=1)
        return Topics(shapes, self.mass[columns], self.alpha[columns], self.single)

    def joined(self, other: "Topics") -> "Topics":
        shapes, mass = np.hstack([self.shapes, other.shapes]), np.append(self.mass, other.mass)
        return Topics(shapes, mass, np.append(self.alpha, other.alpha), self.single)

    def distinct(self, duplicate: float = DUPLICATE) -> "Topics":
        """Heaviest first, without the empty topics, and with each duplicate added to its twin."""
        signatures, order = self.signatures, np.argsort(-self.mass, kind="stable")
        likeness = signatures.T @ signatures
        if np.triu(likeness, 1).max(initial=0) <= duplicate and (self.weights > 1e-6).all():
            return self if (np.diff(order) > 0).all() else self.take(order)
        kept: list[int] = []
        pooling = np.zeros((len(self), len(self)))
        for topic in order[self.weights[order] > 1e-6]:
            twin = next((other for other in kept if likeness[topic, other] > duplicate), topic)
            pooling[topic, twin] = 1
            if twin == topic:
                kept.append(topic)
        pooling = pooling[:, kept]
        counts = self.shapes @ (pooling * self.mass[:, None])
        return Topics.of(counts, Prior(self.alpha @ pooling, self.single))

    def word_counts(self, lesson: Reservoir, e_step: EStep = expect) -> Floats:
        """(V, k): how many of these documents' words come from each topic."""
        documents = Documents.of(lesson.rows, lesson.weights)
        counts: Floats = e_step(
            documents, self.smoothed(), self.prior, em.COLD_STEPS, None
        ).word_counts
        return counts

    def mixes(self, rows: Sparse) -> Floats:
        """Each document's shares, under a prior as light as that of predictions."""
        prior = Prior(float32(self.weights * LEAST_CONCENTRATION), self.single)
        documents = Documents.of(rows, np.ones(rows.shape[0]))
        return proportions(usage_of(documents, self.smoothed(), prior, em.COLD_STEPS), prior)

    def taught(self, fresh: Floats, totals: Floats | None) -> "Topics":
        """Step towards a block's word counts, and the stream's exact `totals` unless it decays.

        Each topic steps by its own share of new tokens, so a burst on one subject leaves the
        others as they are.
        """
        gained = em.column_sums(fresh).astype(np.float64)
        grown = replace(self, mass=self.mass + gained)
        haste = FADING_HASTE if totals is None else em.HASTE
        step = np.minimum(em.MAX_STEP, haste * gained / grown.mass) * (gained > 1e-9)
        if totals is None:
            step[grown.quiet] = 0
        kept, added = float32(1 - step), float32(step / (gained + 1e-30))
        grown = replace(grown, shapes=self.shapes * kept + fresh * added)
        return grown if totals is None else grown.matching(totals)

    def reweighted(self, fresh: Floats) -> "Topics":
        """In place of `taught`, where EM's model of a mix is wrong and would bias the words."""
        return replace(self, mass=self.mass + em.column_sums(fresh))

    def towards(self, other: "Topics", step: float) -> "Topics":
        shapes = self.shapes + np.float32(step) * (other.shapes - self.shapes)
        return replace(other, shapes=shapes, mass=self.mass + step * (other.mass - self.mass))

    def matching(self, totals: Floats) -> "Topics":
        """Keep how each word splits among the topics, and give it its exact count."""
        weights = self.weights.astype(np.float32)
        shares = float32(totals / totals.sum())
        joint = em.rescale_rows((self.shapes + 1e-12) * weights, shares)
        return replace(topics := Topics.of(joint, self.prior), mass=topics.mass * totals.sum())

    def completion_scores(self, judges: Reservoir) -> Floats:
        """Each document's log-likelihood for every other word, given the ones between."""
        rows, topics = judges.rows, self.smoothed()
        _, owners, positions, _ = Places.of(rows)
        asked = positions % 2 == 1
        shown = Documents.of(rows, judges.weights)._replace(counts=rows.data * ~asked)
        mixes = proportions(usage_of(shown, topics, self.prior, 2 * em.COLD_STEPS), self.prior)
        owners, mixes = owners[asked], mixes.astype(np.float32)
        chances = np.einsum("et,et->e", topics[rows.indices[asked]], mixes[owners])
        scores = rows.data[asked] * np.log(chances + 1e-30)
        return np.bincount(owners, scores, rows.shape[0]).astype(np.float64)
