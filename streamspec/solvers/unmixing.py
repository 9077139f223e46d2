"""Topics from three moments, when documents mix them by one of the laws in `priors`.

After Anandkumar, Foster, Hsu, Kakade and Liu, "A Spectral Algorithm for Latent Dirichlet
Allocation".
"""

import math
from typing import NamedTuple

from array_api_compat import array_namespace

from streamspec.solvers.power import find_simplex
from streamspec.solvers.priors import DIRICHLET, PriorFamily
from streamspec.solvers.solution import Solution
from streamspec.solvers.whitening import three_placements, transform_cube, whiten
from streamspec.types import Array


class Moments(NamedTuple):
    """The first three moments, in r coordinates."""

    first: Array  # (r,)
    second: Array  # (r, r)
    third: Array  # (r, r, r)

    def central(self) -> "Moments":
        """Return the cumulants, which are the mean and the other two moments about it."""
        mean, square = self.first, self.first[..., None] * self.first[..., None, :]
        mixed = (self.second - square * (2 / 3))[..., None] * mean[..., None, None, :]
        return Moments(mean, self.second - square, self.third - three_placements(mixed))


class Components(NamedTuple):
    """Components with their weights, and the law by which records mix them."""

    topics: Array  # (r, k), in the coordinates of the moments
    weights: Array  # (k,)
    parameter: float
    skew: float  # that the moments show, whether or not the family has a law for it


def unmix(
    moments: Moments, probes: Array, parameter: float | None, family: PriorFamily = DIRICHLET
) -> Solution[Components]:
    """Find up to k topics, for `probes` of shape (starts, k); learn the parameter unless given.

    The residual is the power method's.
    """
    mean, covariance, central = moments.central()
    whitening = whiten(covariance, probes.shape[1] - 1)
    forward, back = whitening.value
    k = forward.shape[1] + 1
    skewness = transform_cube(central, forward)
    if k > 2:
        skew = _skew(skewness)
        parameter = family.parameter(skew) if parameter is None else parameter
    else:
        parameter = family.assumed if parameter is None else parameter
        skew = family.skew(parameter)
    found = find_simplex(skewness / family.skew(parameter), probes[:, :k])
    weights, vertices = found.value
    topics = mean[:, None] + math.sqrt(1 + family.concentration(parameter)) * (back @ vertices)
    status = found.status if whitening.status == "solved" else whitening.status
    return Solution(Components(topics, weights, parameter, skew), status, found.residual)


def _skew(skewness: Array) -> float:
    """Estimate ρ from ‖K‖² - ‖trace K‖² = ρ² (k - 1)(k - 2), which holds for any weights."""
    xp = array_namespace(skewness)
    d = skewness.shape[0]
    excess = float(xp.sum(skewness**2) - xp.sum(xp.linalg.trace(skewness) ** 2))
    return math.sqrt(max(excess, 0) / (d * (d - 1)))
