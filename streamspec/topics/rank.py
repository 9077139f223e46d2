"""How many topics the spectrum shows, and whether it rules out more.

A topic that cannot be proved may still be there. So a user gets the number asked for, unless the
eigenvalues drop clearly into the sampling noise before it. Those of real text fall smoothly.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from streamspec.sketches.counts import row_sums
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.second_moment import DOCUMENTS_A_TOPIC, SecondMoment
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.storage.codec import stored
from streamspec.topics.influence import LONGEST_IN_MOMENTS, length_weights
from streamspec.types import Floats, Sparse

SMALL_SAMPLE = 100_000
"""Tokens. With fewer, held-out documents cannot tell how many topics there should be."""
MOST_SHUFFLED, MOST_TESTED = 25_000, 20
"""With more tokens, or more clear eigenvalues, the sketch's formula for the noise will do."""
OVERVIEW = 10
"""In a small sample "auto" takes at least √(documents / 5) topics, up to this many."""
MARGIN = 1.2
"""An eigenvalue is clear at this multiple of the largest that shuffled documents give by chance."""
OBVIOUS = 4.0
"""A drop into the noise by this factor needs no test."""
LEAST_POWER, GAP, WEAK = 1.7, 1.3, 2.0
"""See `_drops_into_noise`."""


class Sketched(Protocol):
    @property
    def pairs(self) -> SecondMoment: ...

    @property
    def sample(self) -> Reservoir: ...

    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def documents(self) -> float: ...


@stored("topic_rank")
@dataclass(frozen=True)
class Rank:
    clear: int  # eigenvalues above the sampling noise
    most: int  # topics that the data does not speak against
    is_exact: bool  # whether the spectrum shows that there are no more than the clear ones
    fewest: int = 0  # that "auto" takes; 0 where the evidence can decide
    noise: float | None = None  # the largest eigenvalue by chance, if shuffling measured it

    @classmethod
    def of_sketch(cls, pairs: SecondMoment) -> "Rank":
        """Take the sketch's count of clear eigenvalues for the number of topics."""
        return cls(clear := pairs.supported_rank(), clear, True)

    def fits(self, k: int) -> bool:
        """Whether the spectrum shows that there are no more than k topics."""
        return self.is_exact and self.clear <= k

    def remark(self, found: int, asked: int, noun: str = "topics") -> str:
        """What `reason` adds where some of the topics that were found are not clear."""
        if self.is_exact or (found <= self.clear and asked <= self.most):
            return ""
        if self.most < asked:
            return ", but the evidence is thin: it takes more documents to find more"
        return (
            f", but the evidence is thin: {self.clear or 'none'} "
            f"{'stand' if self.clear > 1 else 'stands'} clear of sampling noise, "
            f"and more documents or fewer {noun} would make them steadier"
        )


def estimate_rank(corpus: Sketched, size: int, rng: np.random.Generator) -> Rank:
    """Read the rank from the sketch of `size` directions, or from the sample while it is small."""
    pairs, sample, vocabulary = corpus.pairs, corpus.sample, corpus.vocabulary
    room = int(corpus.documents / DOCUMENTS_A_TOPIC)
    if not (room and len(pairs.values)):
        return Rank(0, 0, False)
    supported = pairs.supported_rank()
    sampled = np.ceil(sample.rows.data).sum()
    clear, values = supported, np.append(pairs.values, 0)
    is_exact = _drops_into_noise(pairs.values, clear, values[0], pairs.noise)
    is_obvious = is_exact and values[clear - 1] > OBVIOUS * max(values[clear], pairs.noise)
    noise = None
    if 0 < sampled <= MOST_SHUFFLED and not is_obvious:
        tested = min(size, MOST_TESTED)
        found, ends, noise = _test_by_shuffling(sample, vocabulary, tested, rng)
        if found < tested:
            clear, is_exact = found, ends
        elif clear < found:
            clear, is_exact = found, False
        clear = min(clear, room, len(pairs.values))
    if is_exact and clear < size:
        return Rank(clear, clear, True, 0, noise)
    shared = (pairs.totals > 0) & (vocabulary.support[: vocabulary.size] > 1)
    most = max(clear, min(room, len(pairs.values), int(shared.sum()) // 2), min(supported, 1))
    is_small = (sampled or pairs.totals.sum()) <= SMALL_SAMPLE
    fewest = min(round(room**0.5), OVERVIEW, most) if is_small else 0
    return Rank(clear, most, False, fewest, noise)


def _test_by_shuffling(
    sample: Reservoir, vocabulary: Vocabulary, size: int, rng: np.random.Generator
) -> tuple[int, bool, float]:
    """Horn's parallel analysis: compare with the same tokens dealt to the documents at random.

    Returns how many eigenvalues are clear, whether the spectrum ends there, and the noise.
    """
    rows, weights = sample.rows, sample.unbiased_weights
    # An n-gram always comes with its own words, which is no evidence of a topic.
    is_word = np.array([not isinstance(word, tuple) for word in vocabulary.words])
    words = Reindexing.keeping(is_word).columns(rows)
    rows = words if words.nnz else rows
    is_used = np.bincount(rows.indices, minlength=len(is_word)) > 0
    rows = Reindexing.selecting(is_used).columns(rows)
    values, by_chance = (
        _spectrum(each, weights, size, rng) for each in (rows, _shuffle(rows, rng))
    )
    mean, noise = by_chance[:2] + 1e-4  # the first is that of the mean document
    clear = int(np.sum(values > MARGIN * noise))
    return clear, _drops_into_noise(values, clear, mean, noise), float(noise)


def _drops_into_noise(values: Floats, clear: int, mean: float, noise: float) -> bool:
    """Whether the spectrum ends after its `clear` eigenvalues, as that of a few topics does.

    Noise within LEAST_POWER of the `mean` document's eigenvalue could hide any topic. Otherwise
    there must be a GAP, or next to no eigenvalues within WEAK of the noise. A topic that is
    rising or fading passes through there alone, while real text leaves ever more as noise falls.
    """
    following = values[clear] if clear < len(values) else 0.0
    noise = max(noise, following)
    if not clear or mean < LEAST_POWER * noise:
        return False
    has_gap = clear > 1 and following and values[clear - 1] > GAP * following
    return bool(has_gap or np.sum(values[:clear] < WEAK * noise) <= mean / noise - WEAK)


def sketch_pairs(
    rows: Sparse, weights: Floats, size: int, rng: np.random.Generator
) -> SecondMoment:
    """The second moment of these documents alone, in `size` directions."""
    weights = weights * length_weights(row_sums(rows), LONGEST_IN_MOMENTS)
    empty = SecondMoment().reindex(Reindexing(np.zeros(0, np.intp), rows.shape[1]))
    return empty.update(rows, weights, size, rng)


def _spectrum(rows: Sparse, weights: Floats, size: int, rng: np.random.Generator) -> Floats:
    values = sketch_pairs(rows, weights, size, rng).values
    return np.pad(values, (0, size - len(values)))


def _shuffle(rows: Sparse, rng: np.random.Generator) -> Sparse:
    """Each document keeps its length, and each word its count."""
    tokens = np.ceil(rows.data).astype(np.intp)
    owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    values = np.repeat(rows.data / np.maximum(tokens, 1), tokens).astype(np.float32)
    words = rng.permutation(np.repeat(rows.indices, tokens))
    return csr_array((values, (np.repeat(owners, tokens), words)), rows.shape)
