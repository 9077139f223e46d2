"""Rotate factors until each has few large loadings: maximise Σ (L R)⁴ over orthogonal R.

This is the quartimax criterion, which for sparse factors of equal length is Kaiser's varimax. See
Rohe and Zeng, "Vintage Factor Analysis with Varimax Performs Statistical Inference".
"""

from array_api_compat import array_namespace

from streamspec.solvers.device import eye
from streamspec.solvers.solution import Solution
from streamspec.types import Array

MAX_STEPS, TOLERANCE = 40, 1e-4


def rotate_to_sparse(loadings: Array) -> Solution[Array]:
    """Find the (k, k) rotation of (n, k) loadings, with the signs that skew each factor positively.

    Each step takes the orthogonal matrix nearest to the gradient, and so raises the objective.
    Nothing is random. The residual is the objective's relative rise in the last step.
    """
    xp = array_namespace(loadings)
    loadings = loadings / (xp.max(xp.abs(loadings)) + 1e-30)
    rotation, objective, rise = eye(loadings.shape[1], loadings), 0.0, 1.0
    for _ in range(MAX_STEPS):
        factors = loadings @ rotation
        left, values, right = xp.linalg.svd(loadings.T @ (factors * factors * factors))
        rotation, before, objective = left @ right, objective, float(xp.sum(values))
        rise = abs(objective - before) / (objective + 1e-30)
        if rise < TOLERANCE:
            break
    factors = loadings @ rotation
    skew = xp.sum(factors * factors * factors, axis=0)
    rotation = xp.where(skew < 0, -rotation, rotation)
    return Solution(rotation, "solved" if rise < TOLERANCE else "inexact", rise)
