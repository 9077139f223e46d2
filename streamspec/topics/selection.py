"""Select the number of topics, from the spectrum and from held-out documents.

A topic that cannot be proved may still be there. So a user gets the number asked for, unless the
eigenvalues drop clearly into the sampling noise before it. Those of real text fall smoothly, and
then a number is suggested by what each further topic adds to the held-out likelihood.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from array_api_compat import array_namespace
from scipy.sparse import csr_array

from streamspec.core.suggestion import Suggestion, candidate_ks, gains_by_k
from streamspec.sketches.counts import row_sums
from streamspec.sketches.extreme_points import ExtremePoints
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.second_moment import MIN_DOCUMENTS_PER_TOPIC, SecondMoment
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.solvers.device import CPU, device_of
from streamspec.storage.codec import stored
from streamspec.topics.counting import MAX_LENGTH_IN_MOMENTS, length_weights
from streamspec.types import Floats, Sparse

SMALL_SAMPLE_TOKENS = 100_000
"""With fewer, held-out documents cannot tell how many topics there should be."""
MAX_SMALL_SAMPLE_K = 10
"""In a small sample "auto" takes at least √(documents / 5) topics, up to this many."""
MAX_SHUFFLED_TOKENS, MAX_TESTED_EIGENVALUES = 25_000, 20
"""Beyond either, the sketch's formula for the noise will do in place of the permutation test."""
PERMUTATION_MARGIN = 1.2
"""An eigenvalue is significant at this multiple of the largest that shuffled documents give."""
OBVIOUS_DROP = 4.0
"""A drop into the noise by this factor needs no test."""
MIN_SIGNAL_TO_NOISE, END_DROP, WEAK_EIGENVALUE = 1.7, 1.3, 2.0
"""See `_drops_into_noise`."""

PENALTY_PER_TOPIC = 0.005
"""What a topic must add to the held-out score, since on real text more always add something. It is
less in proportion where all of them together add under half a nat."""
TOLERANCE_TOPICS = 2
"""The current number stays while it is within the penalty of so many topics of the best."""
GAP, GAP_INTO_NOISE = 2.0, 1.4
"""Eigenvalues that drop by the first factor end the topics; by the second, if into the noise."""
FALLBACK_K = 20
MIN_TRIALS_TO_SMOOTH = 9


@stored("topic_rank", n_significant="clear", max_k="most", min_k="fewest")
@dataclass(frozen=True)
class RankEstimate:
    """What the second moment's spectrum says of the number of topics."""

    n_significant: int  # eigenvalues above the sampling noise
    max_k: int  # the most topics that the data does not speak against
    is_exact: bool  # whether the spectrum shows that there are no more than the significant ones
    min_k: int = 0  # the fewest that "auto" takes; 0 where the evidence can decide
    noise: float | None = None  # the largest eigenvalue by chance, if a permutation measured it

    @classmethod
    def from_sketch(cls, pairs: SecondMoment) -> Self:
        """Take the sketch's count of significant eigenvalues for the number of topics."""
        rank = pairs.supported_rank()
        return cls(rank, rank, is_exact=True)

    def is_at_most(self, k: int) -> bool:
        """Say whether the spectrum shows that there are no more than k topics."""
        return self.is_exact and self.n_significant <= k

    def explain(self, n_found: int, n_asked: int, noun: str) -> str:
        """Return the start of a `reason`, which warns if some topics are not significant."""
        reason = f"the data supports {n_found} of {n_asked} {noun}"
        if self.is_exact or (n_found <= self.n_significant and n_asked <= self.max_k):
            return reason
        if self.max_k < n_asked:
            return f"{reason}, but the evidence is thin: it takes more documents to find more"
        verb = "stand" if self.n_significant > 1 else "stands"
        return (
            f"{reason}, but the evidence is thin: {self.n_significant or 'none'} {verb} clear of "
            f"sampling noise, and more documents or fewer {noun} would make them steadier"
        )


class TrialScore(NamedTuple):
    """The result of a quick solve for one candidate number of topics."""

    n_found: int
    score: float  # the log-likelihood of a held-out token


def sketch_sample(
    rows: Sparse, weights: Floats, size: int, rng: np.random.Generator
) -> SecondMoment:
    """Sketch the second moment of these documents alone, in `size` directions."""
    weights = weights * length_weights(row_sums(rows), MAX_LENGTH_IN_MOMENTS)
    empty = SecondMoment().reindex(Reindexing(np.zeros(0, np.intp), rows.shape[1]))
    return empty.to(device_of(rows.data)).update(rows, weights, size, rng)


def estimate_rank(
    pairs: SecondMoment,
    sample: Reservoir,
    vocabulary: Vocabulary,
    n_documents: float,
    size: int,
    rng: np.random.Generator,
) -> RankEstimate:
    """Read the rank from a sketch of `size` directions, or from the sample of a short stream."""
    max_by_documents = int(n_documents / MIN_DOCUMENTS_PER_TOPIC)
    if not (max_by_documents and len(pairs.values)):
        return RankEstimate(0, 0, is_exact=False)
    limit = min(max_by_documents, len(pairs.values))
    n_significant = n_by_formula = pairs.supported_rank()
    xp = array_namespace(sample.rows.data)
    n_sampled = 0 if sample.is_outgrown else float(xp.sum(xp.ceil(sample.rows.data)))
    values = np.append(pairs.values, 0)
    is_exact = _drops_into_noise(pairs.values, n_significant, values[0], pairs.noise)
    following = max(values[n_significant], pairs.noise)
    is_obvious = is_exact and values[n_significant - 1] > OBVIOUS_DROP * following
    noise = None
    if 0 < n_sampled <= MAX_SHUFFLED_TOKENS and not is_obvious:
        n_tested = min(size, MAX_TESTED_EIGENVALUES)
        n_found, ends_there, noise = _test_by_permutation(sample.to(CPU), vocabulary, n_tested, rng)
        if n_found < n_tested:
            n_significant, is_exact = n_found, ends_there
        elif n_significant < n_found:
            n_significant, is_exact = n_found, False
        n_significant = min(n_significant, limit)
    if is_exact and n_significant < size:
        return RankEstimate(n_significant, n_significant, True, 0, noise)

    is_repeated = (pairs.totals > 0) & (vocabulary.support[: vocabulary.size] > 1)
    max_k = max(n_significant, min(limit, int(is_repeated.sum()) // 2), min(n_by_formula, 1))
    is_small = (n_sampled or pairs.totals.sum()) <= SMALL_SAMPLE_TOKENS
    min_k = min(round(max_by_documents**0.5), MAX_SMALL_SAMPLE_K, max_k) if is_small else 0
    return RankEstimate(n_significant, max_k, False, min_k, noise)


def select_k(
    pairs: SecondMoment,
    rank: RankEstimate,
    extremes: ExtremePoints,
    max_k: int,
    current_k: int,
    run_trial: Callable[[int], TrialScore | None],
) -> Suggestion:
    """Suggest the k at a gap in the spectrum, or else that of the best penalised held-out score.

    `current_k` is kept if it is about as good, and may be 0. `run_trial` gives None if there are
    too few documents to hold any out.
    """
    limit = max(min(max_k, len(pairs.values)), 1)
    n_supported = min(max(rank.n_significant, rank.min_k, 1), limit)
    min_k = min(rank.min_k, limit)
    gap = 0 if min_k else _find_last_gap(pairs, rank, n_supported)
    scores = gains_by_k(map(run_trial, candidate_ks(n_supported, gap, current_k)))
    penalty = PENALTY_PER_TOPIC * min(1, 2 * max(scores.values(), default=0))
    net = {k: score - penalty * k for k, score in _smooth(scores).items()}
    k = max(net, key=net.__getitem__, default=gap or min(n_supported, FALLBACK_K))

    gain_beyond_gap = scores[k] - scores[gap] if gap in scores else np.inf
    is_current_close = current_k in net and net[current_k] > net[k] - TOLERANCE_TOPICS * penalty
    if gap and (gap >= k or gain_beyond_gap <= penalty * (k - gap + TOLERANCE_TOPICS)):
        k, reason = gap, "the spectrum has a gap there"
    elif is_current_close and current_k >= min_k and current_k != k:
        k, reason = current_k, f"it is in use, and about as good on held-out documents as {k}"
    elif k <= min_k:
        k, reason = min_k, "there is too little text to tell, so this goes by its amount"
    elif not scores:
        reason = "the spectrum has no gap, and no documents could be held out, so this is a guess"
    elif k == max_k:
        reason = "held-out documents still gain there, so there may be more topics"
    elif k == n_supported:
        reason = "no more eigenvalues stand clear of the noise yet"
    else:
        reason = f"further topics improve held-out documents by less than {penalty:.2%} each"
    widest = np.sort(extremes.solid_angles[extremes.wins > 0])[::-1][: len(pairs.values)]
    spectrum, solid_angles = tuple(pairs.values.tolist()), tuple(widest.tolist())
    return Suggestion(k, reason, max_k, spectrum, rank.noise or pairs.noise, solid_angles, scores)


def _test_by_permutation(
    sample: Reservoir, vocabulary: Vocabulary, size: int, rng: np.random.Generator
) -> tuple[int, bool, float]:
    """Compare with the same tokens dealt to the documents at random: Horn's parallel analysis.

    The result is how many eigenvalues are significant, whether the spectrum ends there, and the
    largest eigenvalue of the noise.
    """
    rows, weights = sample.rows, sample.unbiased_weights
    # An n-gram always comes with its own words, which is no evidence of a topic.
    is_unigram = np.array([not isinstance(word, tuple) for word in vocabulary.words])
    unigrams = Reindexing.drop_in_place(is_unigram).columns(rows)
    rows = unigrams if unigrams.nnz else rows
    is_used = np.bincount(rows.indices, minlength=len(is_unigram)) > 0
    rows = Reindexing.drop_and_compact(is_used).columns(rows)
    shuffled = _shuffle(rows, rng)
    values = _spectrum(rows, weights, size, rng)
    mean, noise = _spectrum(shuffled, weights, size, rng)[:2] + 1e-4
    n_significant = int(np.sum(values > PERMUTATION_MARGIN * noise))
    return n_significant, _drops_into_noise(values, n_significant, mean, noise), float(noise)


def _drops_into_noise(values: Floats, n_significant: int, mean: float, noise: float) -> bool:
    """Say whether the spectrum ends after its significant eigenvalues, as a few topics' does.

    Noise within MIN_SIGNAL_TO_NOISE of the `mean` document's eigenvalue could hide any topic.
    Otherwise there must be a drop by END_DROP, or next to no eigenvalues within WEAK_EIGENVALUE of
    the noise. A rising or decaying topic passes through there alone, whereas real text has ever
    more there as the noise falls.
    """
    following = values[n_significant] if n_significant < len(values) else 0.0
    noise = max(noise, following)
    if not n_significant or mean < MIN_SIGNAL_TO_NOISE * noise:
        return False
    if n_significant > 1 and following and values[n_significant - 1] > END_DROP * following:
        return True
    n_weak = np.sum(values[:n_significant] < WEAK_EIGENVALUE * noise)
    return bool(n_weak <= mean / noise - WEAK_EIGENVALUE)


def _spectrum(rows: Sparse, weights: Floats, size: int, rng: np.random.Generator) -> Floats:
    values = sketch_sample(rows, weights, size, rng).values
    return np.pad(values, (0, size - len(values)))


def _shuffle(rows: Sparse, rng: np.random.Generator) -> Sparse:
    """Permute the tokens, so that each document keeps its length and each word its count."""
    n_tokens = np.ceil(rows.data).astype(np.intp)
    documents = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    values = np.repeat(rows.data / np.maximum(n_tokens, 1), n_tokens).astype(np.float32)
    words = rng.permutation(np.repeat(rows.indices, n_tokens))
    return csr_array((values, (np.repeat(documents, n_tokens), words)), rows.shape)


def _smooth(scores: dict[int, float]) -> dict[int, float]:
    """Fit a cubic in log k, since one trial's noise is as large as several topics' penalty."""
    if len(scores) < MIN_TRIALS_TO_SMOOTH:
        return scores
    logs = np.log(list(scores))
    curve = np.polynomial.Polynomial.fit(logs, list(scores.values()), 3)
    return dict(zip(scores, curve(logs).tolist(), strict=True))


def _find_last_gap(pairs: SecondMoment, rank: RankEstimate, n_supported: int) -> int:
    """Count the eigenvalues before the last gap in the spectrum, or return 0 if there is none."""
    values = np.append(pairs.values, 0)
    drops = values[:n_supported] / (values[1 : n_supported + 1] + 1e-12)
    # The first eigenvalue is that of the mean document, and so always stands apart.
    is_gap = (drops > GAP) & (np.arange(n_supported) > 0)
    if len(pairs.values) == n_supported:  # the sketch may have been cut here
        is_gap[-1] = False
    elif len(pairs.values) > n_supported > 1 and n_supported == rank.n_significant:
        is_gap[-1] |= drops[-1] > GAP_INTO_NOISE
    return int(np.flatnonzero(is_gap).max(initial=-1)) + 1
