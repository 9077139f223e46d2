"""Topics from three moments, when documents mix them by a Dirichlet law of total weight α0.

After Anandkumar, Foster, Hsu, Kakade and Liu, "A Spectral Algorithm for Latent Dirichlet
Allocation". Mixing shrinks the topics' covariance by 1 + α0 and their whitened third moment by
ρ = 2√(α0 + 1) / (α0 + 2). α0 = 0 is the model with one topic a document.
"""

import math
from typing import NamedTuple

from array_api_compat import array_namespace

from streamspec.solvers.power import find_simplex
from streamspec.solvers.solution import Solution
from streamspec.solvers.whitening import three_placements, transform_cube, whiten
from streamspec.types import Array

MAX_CONCENTRATION = 100.0
UNLEARNABLE_CONCENTRATION = 1.0
"""The α0 assumed for one or two topics, whose moments do not determine it."""


class Moments(NamedTuple):
    first: Array  # (r,)
    second: Array  # (r, r)
    third: Array  # (r, r, r)


class Mixture(NamedTuple):
    topics: Array  # (r, k), in the coordinates of the moments
    weights: Array  # (k,)
    concentration: float  # α0
    skew: float  # the ρ that the moments show; above 1, no Dirichlet law fits


def unmix(moments: Moments, probes: Array, concentration: float | None) -> Solution[Mixture]:
    """Find up to k topics, for `probes` of shape (starts, k); learn α0 unless it is given.

    The residual is the power method's.
    """
    mean, second, third = moments
    square = mean[:, None] * mean
    whitening = whiten(second - square, probes.shape[1] - 1)
    forward, back = whitening.value
    k = forward.shape[1] + 1
    central = third - three_placements((second - square * (2 / 3))[:, :, None] * mean)
    skewness = transform_cube(central, forward)
    skew = _skew(skewness) if k > 2 else _skew_of(UNLEARNABLE_CONCENTRATION)
    if concentration is None:
        concentration = _concentration_of(skew)
    found = find_simplex(skewness / _skew_of(concentration), probes[:, :k])
    weights, vertices = found.value
    topics = mean[:, None] + math.sqrt(1 + concentration) * (back @ vertices)
    status = found.status if whitening.status == "solved" else whitening.status
    return Solution(Mixture(topics, weights, concentration, skew), status, found.residual)


def _skew(skewness: Array) -> float:
    """ρ, from ‖K‖² - ‖trace K‖² = ρ² (k - 1)(k - 2), which holds whatever the topics' weights."""
    xp = array_namespace(skewness)
    d = skewness.shape[0]
    excess = float(xp.sum(skewness**2) - xp.sum(xp.linalg.trace(skewness) ** 2))
    return math.sqrt(max(excess, 0) / (d * (d - 1)))


def _skew_of(concentration: float) -> float:
    return 2 * math.sqrt(concentration + 1) / (concentration + 2)


def _concentration_of(skew: float) -> float:
    ratio = math.sqrt(max(1 - skew**2, 0))  # α0 / (α0 + 2)
    return min(2 * ratio / max(1 - ratio, 1e-9), MAX_CONCENTRATION)
