"""Regress a target on ⟨T, z⊗…⊗z⟩ for a symmetric tensor T of low rank, from a Gram matrix.

The nuclear norm is as in Chaganty and Liang, "Spectral Experts for Estimating Mixtures of Linear
Regressions".
"""

from collections.abc import Callable
from typing import NamedTuple

from array_api_compat import array_namespace

from streamspec.solvers.solution import Solution
from streamspec.types import Array

CHECK_EVERY = 10
"""Steps between looks at the residual, each of which makes a GPU wait."""
PULL = 0.03
"""Directions that the data pins down less than this, relative to the mean, follow the rank."""
MOMENTUM = 0.7


class Regression(NamedTuple):
    """The loss is ½ θᵀ gram θ - crossᵀ θ, for the tensor `basis @ θ`."""

    gram: Array  # (m, m)
    cross: Array  # (m,)
    basis: Array  # (d, ..., d, m), orthonormal


def nuclear(problem: Regression, penalty: float, steps: int = 1000) -> Solution[Array]:
    """Minimise the loss plus penalty · the sum of the singular values of T unfolded, by ADMM.

    The residual is the larger of the primal and the dual, relative to their first scale.
    """
    xp = array_namespace(*problem)
    fit, shape = _proximal(problem), problem.basis.shape[:-1]
    stiffness = float(xp.linalg.trace(problem.gram)) / problem.gram.shape[0]
    size = float(xp.linalg.vector_norm(problem.cross)) / stiffness + 1e-300
    pull = min(stiffness, 10 * penalty / size + 1e-9 * stiffness)
    low = dual = xp.reshape(problem.basis @ (0 * problem.cross), (shape[0], -1))
    for step in range(1, steps + 1):
        tensor, before = fit(low - dual, pull), low
        left, values, right = xp.linalg.svd(tensor + dual, full_matrices=False)
        low = (left * xp.maximum(values - penalty / pull, 0.0)) @ right
        dual = dual + tensor - low
        if step % CHECK_EVERY == 0:
            apart, moved = (float(xp.linalg.vector_norm(low - x)) / size for x in (tensor, before))
            if max(apart, moved) < 1e-6:
                break
            if not 0.2 * moved < apart < 5 * moved:  # balance the two
                factor = 2.0 if apart > moved else 0.5
                pull, dual = pull * factor, dual / factor
    residual = max(apart, moved)
    return Solution(xp.reshape(tensor, shape), "solved" if residual < 1e-6 else "inexact", residual)


def of_rank(problem: Regression, rank: int, steps: int = 30) -> Solution[Array]:
    """Least squares for a matrix. What collinear monomials leave open is filled in so that it is
    near a positive one of this rank. The residual is its relative distance from that one."""
    xp = array_namespace(*problem)
    fit = _proximal(problem)
    pull = PULL * float(xp.linalg.trace(problem.gram)) / problem.gram.shape[0]
    low = before = problem.basis @ (0 * problem.cross)
    for step in range(steps):
        matrix, before = fit(low + MOMENTUM * (step > 1) * (low - before), pull), low
        values, vectors = xp.linalg.eigh(matrix)
        top = vectors[:, -min(rank, low.shape[0]) :]
        low = (top * xp.maximum(values[-top.shape[1] :], 0.0)) @ top.T
    norms = [float(xp.linalg.vector_norm(x)) for x in (matrix - low, matrix)]
    return Solution(matrix, "solved", norms[0] / (norms[1] + 1e-300))


def least_squares(problem: Regression) -> Solution[Array]:
    """Of least norm, if monomials are collinear. The residual is the gradient's relative size."""
    xp, (gram, cross, basis) = array_namespace(*problem), problem
    theta = xp.linalg.pinv(gram, rtol=1e-10) @ cross
    norms = [float(xp.linalg.vector_norm(x)) for x in (gram @ theta - cross, cross)]
    return Solution(basis @ theta, "solved", norms[0] / (norms[1] + 1e-300))


def _proximal(problem: Regression) -> Callable[[Array, float], Array]:
    """Minimises the loss plus ½ pull ‖T - near‖², for any pull, from one eigendecomposition."""
    xp = array_namespace(*problem)
    values, vectors = xp.linalg.eigh(problem.gram)
    values, cross = xp.maximum(values, 0.0), problem.cross @ vectors
    basis = xp.reshape(problem.basis, (-1, values.shape[0]))

    def fit(near: Array, pull: float) -> Array:
        wanted = cross + pull * (xp.reshape(near, (-1,)) @ basis @ vectors)
        return xp.reshape(basis @ (vectors @ (wanted / (values + pull))), near.shape)

    return fit
