"""A linear network h = Λh + η with independent, skewed η, from three moments of s·h.

The multiplier s is independent of h, with mean 1, and its other two moments are fitted too. Given
a causal order, Λ follows from the covariance, and the third cumulant of η must be diagonal. The
order is found as in Shimizu et al., "DirectLiNGAM", but from cumulants. Every array has a leading
axis, so that many samples are solved at once.
"""

from typing import NamedTuple

from array_api_compat import array_namespace, device

from streamspec.solvers.device import eye
from streamspec.solvers.solution import Solution
from streamspec.solvers.unmixing import Moments
from streamspec.types import Array

GRID, SPACING = 12, 0.4
"""Trials of log(μᵀ C⁻¹ μ), for h's mean μ and covariance C, from a little below that of s·h."""
STENCILS = (0.2, 0.1, 0.05)


class Network(NamedTuple):
    weights: Array  # (b, k, k): Λ, with a child in each row
    skews: Array  # (b, k): of η
    dependence: Array  # (b, k, k, k): the rest of η's standardised third cumulant
    square: Array  # (b,): E[s²]
    cube: Array  # (b,): E[s³]

    @property
    def misfit(self) -> Array:
        xp = array_namespace(self.skews)
        rest = xp.sum(self.dependence**2, axis=(1, 2, 3))
        return rest / (rest + xp.sum(self.skews**2, axis=1) + 1e-300)


def fit_networks(moments: Moments) -> Solution[Network]:
    """Each sample's search starts from the best multiplier for the first.

    The second moments must be positive definite, and exceed the squared means. The residual is
    the share of the first sample's squared third cumulant that lies off the diagonal.
    """
    xp = array_namespace(moments.first)
    whole = Moments(*(part[:1, ...] for part in moments))
    share = _mean_share(whole)
    steps = xp.arange(-1, GRID - 1, dtype=share.dtype, device=device(share))
    trials = xp.log(share / (1 - share)) + SPACING * steps
    order = _causal_order(_cumulants(whole, trials, _fit(whole, trials, _any_order(whole)).cube))
    best = xp.reshape(xp.argmin(_fit(whole, trials, order).misfit), (1,))
    trial, order = xp.take(trials, best), xp.take(order, best, axis=0)
    for width in STENCILS:
        low, here, high = (_fit(moments, trial + width * i, order).misfit for i in (-1, 0, 1))
        step = (low - high) / (2 * xp.maximum(low + high - 2 * here, 1e-300))
        trial = trial + width * xp.clip(step, -2, 2)
        order = _causal_order(_cumulants(moments, trial, _fit(moments, trial, order).cube))
    network = _fit(moments, trial, order)
    return Solution(network, "solved", float(network.misfit[0]))


def _fit(moments: Moments, trial: Array, order: Array) -> Network:
    """Regress each node on those before it, and choose E[s³] by least squares."""
    xp = array_namespace(trial)
    _, covariance, rest = _cumulants(moments, trial, xp.full_like(trial, xp.inf))
    lower = xp.linalg.cholesky(order @ covariance @ order.mT)
    whitening = order.mT @ xp.linalg.inv(lower) @ order
    raw, rest = _transformed(moments.third, whitening), _transformed(rest, whitening)
    identity = _any_order(moments)
    off = 1 - identity[..., None] * identity[:, None, ...]
    scale = -xp.sum(raw * rest * off, axis=(1, 2, 3)) / xp.sum(raw**2 * off, axis=(1, 2, 3))
    third = raw * scale[:, None, None, None] + rest
    weights = identity - whitening / xp.linalg.diagonal(whitening)[..., None]
    skews = xp.linalg.diagonal(xp.linalg.diagonal(third))
    return Network(weights, skews, third * off, _square(moments, trial), 1 / scale)


def _cumulants(moments: Moments, trial: Array, cube: Array) -> Moments:
    second = moments.second / _square(moments, trial)[:, None, None]
    return Moments(moments.first, second, moments.third / cube[:, None, None, None]).central()


def _square(moments: Moments, trial: Array) -> Array:
    return 1 / ((1 + array_namespace(trial).exp(-trial)) * _mean_share(moments))


def _mean_share(moments: Moments) -> Array:
    xp, mean = array_namespace(moments.first), moments.first
    return xp.vecdot(mean, xp.linalg.solve(moments.second, mean[..., None])[..., 0])


def _any_order(moments: Moments) -> Array:
    return eye(moments.first.shape[1], moments.first)[None, ...]


def _causal_order(cumulants: Moments) -> Array:
    """Permutation matrices. A root is independent of what regression on it leaves of the others."""
    xp, (_, second, third) = array_namespace(cumulants.second), cumulants
    identity, roots = _any_order(cumulants), []
    left = xp.ones_like(second[:, 0, :])
    for _ in range(second.shape[1]):
        spread = xp.sqrt(xp.maximum(xp.linalg.diagonal(second), 1e-300))
        a, b = spread[:, :, None], spread[:, None, :]
        r, abb = second / (a * b), xp.linalg.diagonal(third) / (a * b**2)
        aab, aaa, unexplained = abb.mT, xp.linalg.diagonal(abb)[..., None], 1 - r**2 + 1e-9
        tied = (aab - r * aaa) ** 2 / unexplained
        tied = tied + ((abb - 2 * r * aab + r**2 * aaa) / unexplained) ** 2
        against = xp.sum(xp.maximum(tied - tied.mT, 0.0) * left[:, None, :], axis=2)
        root = xp.take(
            identity[0, ...], xp.argmin(xp.where(left > 0, against, xp.inf), axis=1), axis=0
        )
        left = left - root
        roots.append(root)
        column = (second @ root[..., None])[..., 0]
        slopes = left * column / xp.vecdot(column, root)[:, None]
        removal = identity - slopes[:, :, None] * root[:, None, :]
        second, third = removal @ second @ removal.mT, _transformed(third, removal)
    return xp.stack(roots, axis=1)


def _transformed(cubes: Array, matrices: Array) -> Array:
    """The third moments of Mx, from those of x."""
    xp, k = array_namespace(cubes), cubes.shape[1]
    for _ in range(3):
        cubes = xp.reshape(xp.reshape(cubes, (-1, k, k * k)).mT @ matrices.mT, (-1, k, k, k))
    return cubes
