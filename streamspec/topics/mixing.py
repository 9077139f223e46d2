"""How documents mix a set of topics, read from the second moment."""

import numpy as np

from streamspec.sketches.second_moment import SecondMoment
from streamspec.solvers.priors import MAX_CONCENTRATION
from streamspec.types import Floats, float32

LEAST_CONCENTRATION = 0.3
"""The lightest prior that inference uses; a few words outweigh it."""


def in_topics(pairs: SecondMoment, shapes: Floats) -> Floats:
    """(k, r): each vector of `pairs.frame` as a sum of the topics, by weighted least squares."""
    spread = np.where(pairs.spread > 0, pairs.spread, np.inf)
    scaled = shapes * float32(pairs.spread.max(initial=0) / spread)[:, None]
    gram = (scaled.T @ scaled).astype(np.float64)
    factors: Floats = np.linalg.pinv(gram, 1e-6, hermitian=True) @ (scaled.T @ pairs.basis)
    return factors


def covariance(pairs: SecondMoment, shapes: Floats) -> tuple[Floats, Floats]:
    """The mean and covariance of a document's mix h, from E[hhᵀ] = Φ⁺ Q Φ⁺ᵀ."""
    factors = in_topics(pairs, shapes)
    second = (factors * pairs.values) @ factors.T
    second /= second.sum() + 1e-200
    mean = second.sum(axis=0)
    return mean, second - np.outer(mean, mean)


def correlation(pairs: SecondMoment, shapes: Floats) -> Floats:
    _, between = covariance(pairs, shapes)
    spread = np.sqrt(np.maximum(np.diag(between), 1e-12))
    result: Floats = np.clip(between / np.outer(spread, spread), -1, 1)
    np.fill_diagonal(result, 1)
    return result


def concentration(pairs: SecondMoment, shapes: Floats) -> float:
    """The α0 of the Dirichlet law under which the mix would vary this much."""
    mean, between = covariance(pairs, shapes)
    return float(np.clip((1 - mean @ mean) / (np.trace(between) + 1e-9) - 1, 0, MAX_CONCENTRATION))
