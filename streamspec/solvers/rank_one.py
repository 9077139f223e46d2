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

POWER_STEPS, ALS_SWEEPS = 30, 80
MAX_RESTARTS, RESTART_GAIN = 4, 0.97
"""The weakest vector is restarted so often at most, while that cuts the residual to this share."""
RIDGE = 1e-4


def rank_one_vectors(matrices: Array, weights: Array, starts: Array) -> Solution[Array]:
    """Find k unit columns x whose x xᵀ span the k orthonormal symmetric `matrices` (k, n, n).

    Power iteration takes each of the `starts` (n, m) to a vector whose x xᵀ is locally nearest the
    span. The best are then fitted jointly to the matrices times their `weights`, which separates
    topics so alike that they share a maximum. The residual is the share that this leaves over.
    """
    xp, k = array_namespace(matrices, starts), matrices.shape[0]
    maxima = _find_maxima(matrices, starts)
    picks = independent_columns(unit_columns(_coordinates(matrices, maxima)), k)
    weighted = matrices * weights[:, None, None]
    best = _fit_jointly(weighted, xp.take(maxima, picks, axis=1))
    for _ in range(MAX_RESTARTS):
        other = _fit_jointly(weighted, _restart_weakest(weighted, best.value, starts[:, :k]))
        if other.residual > RESTART_GAIN * best.residual:
            return min(best, other, key=lambda fit: fit.residual)
        best = other
    return best


def _find_maxima(matrices: Array, starts: Array) -> Array:
    """Take each start to a local maximum of Σ (xᵀBx)², and return the highest first."""
    xp, found = array_namespace(matrices), unit_columns(starts)
    for _ in range(POWER_STEPS):
        images = _images(matrices, found)
        gradient = xp.sum(images * xp.sum(images * found, axis=1, keepdims=True), axis=0)
        found = unit_columns(gradient)
    return xp.take(found, xp.argsort(-xp.sum(_coordinates(matrices, found) ** 2, axis=0)), axis=1)


def _fit_jointly(matrices: Array, vectors: Array) -> Solution[Array]:
    """Fit Bⱼ ≈ Σᵢ cⱼᵢ xᵢ xᵢᵀ by alternating least squares."""
    xp, identity = array_namespace(matrices), eye(matrices.shape[0], matrices)
    for _ in range(ALS_SWEEPS):
        images, gram = _images(matrices, vectors), vectors.T @ vectors
        coordinates = xp.sum(images * vectors, axis=1)
        loadings = xp.linalg.solve(gram**2 + RIDGE * identity, coordinates.T).T
        normal = (loadings.T @ loadings) * gram
        gradient = xp.sum(images * loadings[:, None, :], axis=0) - vectors @ normal
        step = xp.linalg.solve(normal * (1 + RIDGE * identity) + 1e-20 * identity, gradient.T).T
        vectors = unit_columns(vectors + step)
    residual = 1 - float(xp.sum(loadings * coordinates) / xp.sum(matrices**2))
    return Solution(vectors, "solved" if residual < 0.05 else "inexact", residual)


def _restart_weakest(matrices: Array, vectors: Array, starts: Array) -> Array:
    """Move the vector that would be missed least to the maximum of what the fit leaves over."""
    xp, identity = array_namespace(matrices), eye(matrices.shape[0], matrices)
    inverse = xp.linalg.inv((vectors.T @ vectors) ** 2 + RIDGE * identity)
    loadings = _coordinates(matrices, vectors) @ inverse
    remainder = matrices - (vectors * loadings[:, None, :]) @ vectors.T
    importance = xp.sum(loadings**2, axis=0) / xp.linalg.diagonal(inverse)
    return xp.where(
        importance == xp.min(importance), _find_maxima(remainder, starts)[:, :1], vectors
    )


def _coordinates(matrices: Array, vectors: Array) -> Array:
    """Return xᵀBx for each matrix and vector, (k, m)."""
    return array_namespace(matrices).sum(_images(matrices, vectors) * vectors, axis=1)


def _images(matrices: Array, vectors: Array) -> Array:
    """Return Bx for each matrix and vector, (k, n, m)."""
    xp, (k, n, _) = array_namespace(matrices), matrices.shape
    return xp.reshape(xp.reshape(matrices, (k * n, n)) @ vectors, (k, n, -1))
