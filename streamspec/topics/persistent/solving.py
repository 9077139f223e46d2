"""Persistent topics from the sketches, and their score on held-out documents."""

from dataclasses import replace

import numpy as np

from streamspec.kernels.simd import widen
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.second_moment import WIDE_MARGIN, SecondMoment
from streamspec.sketches.symbols import Places, as_matrices, pair_shapes
from streamspec.solvers import em
from streamspec.solvers.device import Device, to_host
from streamspec.solvers.inference import Documents, Prior
from streamspec.solvers.rank_one import rank_one_vectors
from streamspec.solvers.runs import Runs
from streamspec.solvers.solution import Solution
from streamspec.solvers.spanning import unit_columns
from streamspec.topics import mixing
from streamspec.topics.persistent.sequences import Sequences
from streamspec.topics.topics import Topics
from streamspec.types import Floats, float32

STARTS_A_TOPIC = 6
DUPLICATE = 0.96
"""Many topics over few words may be much alike, and still be told apart."""
SPURIOUS = 0.25
"""A share of an even weight."""


def topics_of(
    corpus: Sequences, k: int, device: Device, rng: np.random.Generator
) -> Solution[Topics]:
    """Directions near the noise count only if they give topics, which noise leaves no weight."""
    shown = corpus.fewest_topics
    sure = max(corpus.pairs.supported_rank(WIDE_MARGIN), shown, 1)
    if 4 * shown < np.count_nonzero(corpus.totals):  # far from overcomplete, so that is all of them
        k = min(k, sure)
    found = _decomposed(corpus, k, device, rng)
    real = max(sure, int(np.sum(found.value.weights * k > SPURIOUS)))
    return _decomposed(corpus, real, device, rng) if real < k else found


def _decomposed(
    corpus: Sequences, k: int, device: Device, rng: np.random.Generator
) -> Solution[Topics]:
    """The fourth moment's top k directions span the topics' φφᵀ, whatever their mix."""
    pairs, spread = corpus.pairs, corpus.spread
    matrices = as_matrices(pairs.frame(k)[0], len(spread)) / np.outer(spread, spread)
    # The topics span k directions at most, which for a large vocabulary saves most of the work.
    matrices = _orthonormal(matrices)
    span = np.linalg.eigh(np.tensordot(matrices, matrices, ((0, 1), (0, 1))))[1][:, -k:]
    starts = rng.standard_normal((span.shape[1], STARTS_A_TOPIC * k + 8))
    problem = (_orthonormal(span.T @ matrices @ span), pairs.values[:k] / pairs.values[0], starts)
    found = rank_one_vectors(*(device.put(float32(part)) for part in problem))
    vectors = span @ to_host(found.value) * spread[:, None]
    shapes = np.maximum(vectors * np.sign(vectors.sum(axis=0)), 0) + 1e-12
    shapes /= shapes.sum(axis=0)
    weights = np.maximum(mixing.covariance(corpus.pairs, pair_shapes(shapes))[0], 1e-2 / k)
    counts = shapes * (weights * corpus.totals.sum() / weights.sum())
    return Solution(
        Topics.of(counts, Prior(weights)).distinct(DUPLICATE), found.status, found.residual
    )


def reconciled(bare: Topics, polished: Topics, pairs: SecondMoment) -> Topics:
    """Go as far towards EM's answer as the moments agree with it.

    A document shows little of its mix of so many topics, which leaves EM a bias that no amount of
    data removes. While the moments are the noisier, both answers are equally far from their span.
    """
    step = min(1.0, _distance(bare, pairs) / _distance(polished, pairs)) ** 2
    return bare.towards(polished, step)


def _distance(topics: Topics, pairs: SecondMoment) -> float:
    """The median squared distance of the topics' pairs from the moment's top directions."""
    vectors = unit_columns(
        pair_shapes(topics.shapes) * (pairs.spread.max() / pairs.spread)[:, None]
    )
    within = np.sum((pairs.basis[:, : len(topics)].T @ vectors) ** 2, axis=0)
    return max(float(np.median(1 - within)), 1e-9)


def with_prior(topics: Topics, concentration: float) -> Topics:
    alpha = topics.weights * max(concentration, mixing.LEAST_CONCENTRATION)
    return replace(topics, alpha=float32(alpha))


def completion_scores(topics: Topics, judges: Reservoir, runs: Runs) -> Floats:
    """Each document's log-likelihood for its second half, under the mix that its first shows."""
    places, whole = Places.of(judges.rows), Documents.of(judges.rows, judges.weights)
    middles = np.diff(whole.starts) // 4 * 2
    is_late = places.positions >= middles[places.owners]
    smooth, alpha = widen(topics.smoothed()), widen(topics.alpha)
    usage = widen(np.ones((len(middles), len(topics))))
    for kept, steps in ((~is_late, em.COLD_STEPS), (is_late, 1)):
        starts = np.append(0, np.cumsum(kept))[whole.starts].astype(np.int32)
        half = Documents(starts, whole.words[kept], whole.counts[kept], whole.weights)
        scores = runs.run_kernel(half, smooth, alpha, steps, usage, smooth[:0])
    return scores


def _orthonormal(matrices: Floats) -> Floats:
    flat = matrices.reshape(len(matrices), -1)
    return np.linalg.qr(flat.T)[0].T.reshape(matrices.shape)
