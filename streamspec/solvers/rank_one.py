"""The rank-one matrices in a span of symmetric ones, which may outnumber their rows.

The model is that of Anandkumar, Hsu, Janzamin and Kakade, "When are Overcomplete Topic Models
Identifiable?"; the search is after Kileel and Pereira, "Subspace Power Method for Symmetric Tensor
Decomposition".
"""

from array_api_compat import array_namespace

from streamspec.solvers.device import eye
from streamspec.solvers.solution import Solution
from streamspec.solvers.spanning import independent_columns, unit_columns
from streamspec.types import Array

CLIMBS, SWEEPS = 30, 80
RESCUES, GAIN = 4, 0.97
"""A vector is moved elsewhere this often at most, while that cuts the residual to this share."""
SHIFT = 0.3
"""Part of the old vector is kept in each climbing step, so that none can overshoot."""
NUDGE = 0.05
"""Two starts that reached one summit could otherwise never part."""
RIDGE = 1e-4


def rank_one_vectors(matrices: Array, trust: Array, starts: Array) -> Solution[Array]:
    """k unit columns x whose x xᵀ span the k orthonormal symmetric `matrices` (k, n, n).

    Each of the `starts` (n, m) climbs to a vector whose x xᵀ is nearest the span. The best are
    then fitted jointly, with each matrix weighted by its `trust`: that parts topics so alike that
    they have one summit. The residual is the share of the weighted matrices that is left over.
    """
    xp, k = array_namespace(matrices, starts), matrices.shape[0]
    summits = _summits(matrices, starts)
    picks = independent_columns(unit_columns(_coordinates(matrices, summits)), k)
    nudged = xp.take(summits, picks, axis=1) + NUDGE * unit_columns(starts[:, :k])
    weighted = matrices * trust[:, None, None]
    best = _fit_jointly(weighted, unit_columns(nudged))
    for _ in range(RESCUES):
        other = _fit_jointly(weighted, _reseeded(weighted, best.value, starts[:, :k]))
        if other.residual > GAIN * best.residual:
            return min(best, other, key=lambda fit: fit.residual)
        best = other
    return best


def _summits(matrices: Array, starts: Array) -> Array:
    """The local maxima of Σ (xᵀBx)² that the starts climb to, the highest first."""
    xp, found = array_namespace(matrices), unit_columns(starts)
    for _ in range(CLIMBS):
        images = _images(matrices, found)
        pull = xp.sum(images * xp.sum(images * found, axis=1, keepdims=True), axis=0)
        found = unit_columns(unit_columns(pull) + SHIFT * found)
    return xp.take(found, xp.argsort(-xp.sum(_coordinates(matrices, found) ** 2, axis=0)), axis=1)


def _fit_jointly(matrices: Array, vectors: Array) -> Solution[Array]:
    """Alternating least squares for Bⱼ ≈ Σᵢ cⱼᵢ xᵢ xᵢᵀ."""
    xp, identity = array_namespace(matrices), eye(matrices.shape[0], matrices)
    for _ in range(SWEEPS):
        images, gram = _images(matrices, vectors), vectors.T @ vectors
        coordinates = xp.sum(images * vectors, axis=1)
        loads = xp.linalg.solve(gram**2 + RIDGE * identity, coordinates.T).T
        normal = (loads.T @ loads) * gram
        gradient = xp.sum(images * loads[:, None, :], axis=0) - vectors @ normal
        step = xp.linalg.solve(normal * (1 + RIDGE * identity) + 1e-20 * identity, gradient.T).T
        vectors = unit_columns(vectors + step)
    residual = 1 - float(xp.sum(loads * coordinates) / xp.sum(matrices**2))
    return Solution(vectors, "solved" if residual < 0.05 else "inexact", residual)


def _reseeded(matrices: Array, vectors: Array, starts: Array) -> Array:
    """Move the vector that would be missed least to the summit of what the fit leaves over."""
    xp, identity = array_namespace(matrices), eye(matrices.shape[0], matrices)
    inverse = xp.linalg.inv((vectors.T @ vectors) ** 2 + RIDGE * identity)
    loads = _coordinates(matrices, vectors) @ inverse
    left_over = matrices - (vectors * loads[:, None, :]) @ vectors.T
    worth = xp.sum(loads**2, axis=0) / xp.linalg.diagonal(inverse)
    return xp.where(worth == xp.min(worth), _summits(left_over, starts)[:, :1], vectors)


def _coordinates(matrices: Array, vectors: Array) -> Array:
    return array_namespace(matrices).sum(_images(matrices, vectors) * vectors, axis=1)


def _images(matrices: Array, vectors: Array) -> Array:
    xp, (k, n, _) = array_namespace(matrices), matrices.shape
    return xp.reshape(xp.reshape(matrices, (k * n, n)) @ vectors, (k, n, -1))
