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

GRID_SIZE, GRID_SPACING = 12, 0.4
"""E[s²] is searched through log_snr = log(μᵀ C⁻¹ μ), for h's mean μ and covariance C. The grid
starts a little below its value for s·h."""
NEWTON_WIDTHS = (0.2, 0.1, 0.05)
"""The finite differences of the Newton steps that follow the grid search."""


class LinearNetwork(NamedTuple):
    """A fitted network for each of b samples."""

    weights: Array  # (b, k, k): Λ, with a child in each row
    skews: Array  # (b, k): of η
    dependence: Array  # (b, k, k, k): the rest of η's standardised third cumulant
    square: Array  # (b,): E[s²]
    cube: Array  # (b,): E[s³]

    @property
    def misfit(self) -> Array:
        """The share of η's squared third cumulant that lies off the diagonal, (b,)."""
        xp = array_namespace(self.skews)
        rest = xp.sum(self.dependence**2, axis=(1, 2, 3))
        return rest / (rest + xp.sum(self.skews**2, axis=1) + 1e-300)


def fit_networks(moments: Moments) -> Solution[LinearNetwork]:
    """Fit a network to each sample's moments, starting from the best multiplier for the first.

    The second moments must be positive definite, and exceed the squared means. The residual is
    the first sample's misfit.
    """
    xp = array_namespace(moments.first)
    whole = Moments(*(part[:1, ...] for part in moments))
    share = _mean_share(whole)
    steps = xp.arange(-1, GRID_SIZE - 1, dtype=share.dtype, device=device(share))
    grid = xp.log(share / (1 - share)) + GRID_SPACING * steps
    cube = _fit(whole, grid, _identity(whole)).cube
    order = _causal_order(_cumulants(whole, grid, cube))
    best = xp.reshape(xp.argmin(_fit(whole, grid, order).misfit), (1,))
    log_snr, order = xp.take(grid, best), xp.take(order, best, axis=0)
    for width in NEWTON_WIDTHS:
        low, here, high = (_fit(moments, log_snr + width * i, order).misfit for i in (-1, 0, 1))
        step = (low - high) / (2 * xp.maximum(low + high - 2 * here, 1e-300))
        log_snr = log_snr + width * xp.clip(step, -2, 2)
        order = _causal_order(_cumulants(moments, log_snr, _fit(moments, log_snr, order).cube))
    network = _fit(moments, log_snr, order)
    return Solution(network, "solved", float(network.misfit[0]))


def _fit(moments: Moments, log_snr: Array, order: Array) -> LinearNetwork:
    """Regress each node on those before it, and choose E[s³] by least squares."""
    xp = array_namespace(log_snr)
    _, covariance, rest = _cumulants(moments, log_snr, xp.full_like(log_snr, xp.inf))
    lower = xp.linalg.cholesky(order @ covariance @ order.mT)
    whitening = order.mT @ xp.linalg.inv(lower) @ order
    raw, rest = _transform_cubes(moments.third, whitening), _transform_cubes(rest, whitening)
    identity = _identity(moments)
    off = 1 - identity[..., None] * identity[:, None, ...]
    scale = -xp.sum(raw * rest * off, axis=(1, 2, 3)) / xp.sum(raw**2 * off, axis=(1, 2, 3))
    third = raw * scale[:, None, None, None] + rest
    weights = identity - whitening / xp.linalg.diagonal(whitening)[..., None]
    skews = xp.linalg.diagonal(xp.linalg.diagonal(third))
    return LinearNetwork(
        weights, skews, third * off, _multiplier_square(moments, log_snr), 1 / scale
    )


def _cumulants(moments: Moments, log_snr: Array, cube: Array) -> Moments:
    """Return the cumulants of h, given the moments of s·h and E[s³]."""
    second = moments.second / _multiplier_square(moments, log_snr)[:, None, None]
    return Moments(moments.first, second, moments.third / cube[:, None, None, None]).central()


def _multiplier_square(moments: Moments, log_snr: Array) -> Array:
    return 1 / ((1 + array_namespace(log_snr).exp(-log_snr)) * _mean_share(moments))


def _mean_share(moments: Moments) -> Array:
    """Return μᵀ M⁻¹ μ, for the mean μ and the second moment M."""
    xp, mean = array_namespace(moments.first), moments.first
    return xp.vecdot(mean, xp.linalg.solve(moments.second, mean[..., None])[..., 0])


def _identity(moments: Moments) -> Array:
    return eye(moments.first.shape[1], moments.first)[None, ...]


def _causal_order(cumulants: Moments) -> Array:
    """Order the nodes from the roots down, as permutation matrices.

    A root is independent of what regression on it leaves of the others.
    """
    xp, (_, second, third) = array_namespace(cumulants.second), cumulants
    identity, roots = _identity(cumulants), []
    remaining = xp.ones_like(second[:, 0, :])
    for _ in range(second.shape[1]):
        spread = xp.sqrt(xp.maximum(xp.linalg.diagonal(second), 1e-300))
        # For standardised nodes a and b, r is E[ab], abb is E[ab²], and so on.
        a, b = spread[:, :, None], spread[:, None, :]
        r, abb = second / (a * b), xp.linalg.diagonal(third) / (a * b**2)
        aab, aaa, unexplained = abb.mT, xp.linalg.diagonal(abb)[..., None], 1 - r**2 + 1e-9
        dependence = (aab - r * aaa) ** 2 / unexplained
        dependence = dependence + ((abb - 2 * r * aab + r**2 * aaa) / unexplained) ** 2
        evidence_against = xp.sum(
            xp.maximum(dependence - dependence.mT, 0.0) * remaining[:, None, :], axis=2
        )
        best = xp.argmin(xp.where(remaining > 0, evidence_against, xp.inf), axis=1)
        root = xp.take(identity[0, ...], best, axis=0)
        remaining = remaining - root
        roots.append(root)
        column = (second @ root[..., None])[..., 0]
        slopes = remaining * column / xp.vecdot(column, root)[:, None]
        removal = identity - slopes[:, :, None] * root[:, None, :]
        second, third = removal @ second @ removal.mT, _transform_cubes(third, removal)
    return xp.stack(roots, axis=1)


def _transform_cubes(cubes: Array, matrices: Array) -> Array:
    """Return the third moments of Mx, from those of x."""
    xp, k = array_namespace(cubes), cubes.shape[1]
    for _ in range(3):
        cubes = xp.reshape(xp.reshape(cubes, (-1, k, k * k)).mT @ matrices.mT, (-1, k, k, k))
    return cubes
