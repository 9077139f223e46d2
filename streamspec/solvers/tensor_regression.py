"""Regress a target on ⟨T, z⊗…⊗z⟩ for a symmetric tensor T of low rank, from a Gram matrix.

The nuclear norm is as in Chaganty and Liang, "Spectral Experts for Estimating Mixtures of Linear
Regressions".
"""

from collections.abc import Callable
from typing import NamedTuple

from array_api_compat import array_namespace

from streamspec.solvers.solution import Solution
from streamspec.types import Array

TOLERANCE = 1e-6
CHECK_EVERY = 10
"""Steps between checks of the residual, each of which makes a GPU wait."""
RELATIVE_RHO = 0.03
"""The weight of the low-rank constraint, over the mean eigenvalue of the Gram matrix."""
MOMENTUM = 0.7


class Regression(NamedTuple):
    """The loss ½ θᵀ gram θ - crossᵀ θ, for the tensor `basis @ θ`."""

    gram: Array  # (m, m)
    cross: Array  # (m,)
    basis: Array  # (d, ..., d, m), orthonormal


def nuclear(problem: Regression, penalty: float, steps: int = 1000) -> Solution[Array]:
    """Minimise the loss plus penalty · the sum of the singular values of T unfolded, by ADMM.

    The residual is the larger of the primal and the dual, relative to their first scale.
    """
    xp = array_namespace(*problem)
    prox = _proximal_operator(problem)
    shape = problem.basis.shape[:-1]
    mean_eigenvalue = float(xp.linalg.trace(problem.gram)) / problem.gram.shape[0]
    scale = float(xp.linalg.vector_norm(problem.cross)) / mean_eigenvalue + 1e-300
    rho = min(mean_eigenvalue, 10 * penalty / scale + 1e-9 * mean_eigenvalue)
    low_rank = dual = xp.reshape(problem.basis @ (0 * problem.cross), (shape[0], -1))
    for step in range(1, steps + 1):
        tensor = prox(low_rank - dual, rho)
        previous = low_rank
        left, values, right = xp.linalg.svd(tensor + dual, full_matrices=False)
        low_rank = (left * xp.maximum(values - penalty / rho, 0.0)) @ right
        dual = dual + tensor - low_rank
        if step % CHECK_EVERY == 0 or step == steps:
            primal_residual = float(xp.linalg.vector_norm(low_rank - tensor)) / scale
            dual_residual = float(xp.linalg.vector_norm(low_rank - previous)) / scale
            residual = max(primal_residual, dual_residual)
            if residual < TOLERANCE:
                break
            if not 0.2 * dual_residual < primal_residual < 5 * dual_residual:  # balance the two
                factor = 2.0 if primal_residual > dual_residual else 0.5
                rho, dual = rho * factor, dual / factor
    solution = xp.reshape(tensor, shape)
    return Solution(solution, "solved" if residual < TOLERANCE else "inexact", residual)


def low_rank_least_squares(problem: Regression, rank: int, steps: int = 30) -> Solution[Array]:
    """Minimise the loss for a matrix, and fill in by low rank what collinear monomials leave open.

    Proximal steps alternate with projections on the positive semidefinite matrices of this rank.
    The residual is the result's relative distance from its projection.
    """
    xp = array_namespace(*problem)
    prox = _proximal_operator(problem)
    rho = RELATIVE_RHO * float(xp.linalg.trace(problem.gram)) / problem.gram.shape[0]
    low_rank = previous = problem.basis @ (0 * problem.cross)
    for step in range(steps):
        momentum = MOMENTUM if step > 1 else 0.0
        matrix = prox(low_rank + momentum * (low_rank - previous), rho)
        previous = low_rank
        values, vectors = xp.linalg.eigh(matrix)
        top = vectors[:, -min(rank, low_rank.shape[0]) :]
        low_rank = (top * xp.maximum(values[-top.shape[1] :], 0.0)) @ top.T
    return Solution(matrix, "solved", _relative_norm(matrix - low_rank, matrix))


def least_squares(problem: Regression) -> Solution[Array]:
    """Minimise the loss, by the solution of least norm if monomials are collinear.

    The residual is the gradient's relative size.
    """
    xp = array_namespace(*problem)
    gram, cross, basis = problem
    theta = xp.linalg.pinv(gram, rtol=1e-10) @ cross
    return Solution(basis @ theta, "solved", _relative_norm(gram @ theta - cross, cross))


def _proximal_operator(problem: Regression) -> Callable[[Array, float], Array]:
    """Return the minimiser of the loss plus ½ rho ‖T - centre‖², as a function of those two.

    One eigendecomposition serves every rho.
    """
    xp = array_namespace(*problem)
    values, vectors = xp.linalg.eigh(problem.gram)
    values = xp.maximum(values, 0.0)
    cross = problem.cross @ vectors
    basis = xp.reshape(problem.basis, (-1, values.shape[0]))

    def prox(centre: Array, rho: float) -> Array:
        right_side = cross + rho * (xp.reshape(centre, (-1,)) @ basis @ vectors)
        return xp.reshape(basis @ (vectors @ (right_side / (values + rho))), centre.shape)

    return prox


def _relative_norm(difference: Array, reference: Array) -> float:
    norm = array_namespace(difference, reference).linalg.vector_norm
    return float(norm(difference)) / (float(norm(reference)) + 1e-300)
