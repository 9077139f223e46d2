"""The sparsest vectors of a subspace, by l1 minimisation.

After Anandkumar, Hsu, Javanmard and Kakade, "Learning Linear Bayesian Networks with Latent
Variables".
"""

from collections.abc import Callable
from typing import TypeAlias

from array_api_compat import array_namespace, device

from streamspec.solvers.device import eye
from streamspec.solvers.solution import Solution
from streamspec.solvers.spanning import independent_columns, unit_columns
from streamspec.types import Array

STARTS = 2
TILTS = (10.0, 10.0, 3.0)
"""What a negative entry costs in each round. A high cost finds non-negative vectors that are too
dense for plain l1, but lifts their zeros above the noise; a last round at 1 undoes that."""
RELAXATION = 1.7
FIRST_BOUND, LAST_BOUND = 2.0, 0.3
"""ADMM's soft threshold, in multiples of the mean entry."""

Solver: TypeAlias = Callable[[Array, Array, float], Solution[Array]]


def least_l1(basis: Array, constraints: Array, tilt: float, steps: int = 60) -> Solution[Array]:
    """For each column b of `constraints`, minimise Σ max(x, -tilt·x) over x = basis @ z, b·z = 1.

    By ADMM. `basis` is (n, k) with orthonormal columns; `constraints` and the value are (k, m).
    The residual is the largest l1 gap between ADMM's two iterates, as a share of ‖x‖₁.
    """
    xp = array_namespace(basis, constraints)
    nearest = constraints / (xp.sum(constraints**2, axis=0) + 1e-30)
    # One array holds both the sparse iterate (what exceeds the bound) and the dual (the rest).
    state = basis @ nearest
    bound = FIRST_BOUND * xp.mean(xp.abs(state), axis=0)
    shrinking = (LAST_BOUND / FIRST_BOUND) ** (1 / steps)
    for _ in range(steps):
        dual = xp.minimum(xp.maximum(state, -tilt * bound), bound)
        sparse, dual, bound = state - dual, dual * shrinking, bound * shrinking
        free = basis.T @ (sparse - dual)
        z = free + nearest * (1 - xp.sum(constraints * free, axis=0))
        state = basis @ (RELAXATION * z) + (1 - RELAXATION) * sparse + dual
    x = basis @ z
    gap = float(xp.max(xp.sum(xp.abs(x - sparse), axis=0) / (xp.sum(xp.abs(x), axis=0) + 1e-30)))
    return Solution(z, "solved" if gap < 0.02 else "inexact", gap)


def sparsest_basis(basis: Array, solve: Solver = least_l1, exact: bool = True) -> Solution[Array]:
    """k independent unit columns z, each of which makes basis @ z sparse and next to non-negative.

    The paper's programs, which each fix one row's entry at 1, give a first set. Then each vector
    is solved for again with its own coefficient fixed and any mix of the others allowed, which
    also fills the places for which no row led to anything new. Unless the span is taken to be
    `exact`, plain l1 is left out: it would fit two topics into one vector, with opposite signs.
    The residual is the last round's.
    """
    xp, k = array_namespace(basis), basis.shape[1]
    constraints, found = _leading_rows(basis), basis[:0, :].T
    spares = eye(k, basis)
    for tilt in (*TILTS, 1.0) if exact else TILTS:
        solution = solve(basis, constraints, tilt)
        found = xp.concat([found, unit_columns(solution.value)], axis=1)
        x = basis @ found
        found = xp.take(found, xp.argsort(xp.sum(xp.maximum(x, -tilt * x), axis=0)), axis=1)
        found = xp.concat([found, spares], axis=1)
        found = xp.take(found, independent_columns(found, k), axis=1)
        found = found * xp.sign(xp.sum((basis @ found) ** 3, axis=0) + 1e-20)
        constraints = xp.linalg.inv(found).T
    return Solution(found, solution.status, solution.residual)


def _leading_rows(basis: Array) -> Array:
    """As columns, STARTS sets of k rows, each adding most to the span of those before it."""
    xp, picks = array_namespace(basis), []
    unused = xp.ones_like(basis[:, :1])
    numbers = xp.arange(basis.shape[0], device=device(basis))[:, None]
    for _ in range(STARTS):
        unspanned = basis * unused
        for _ in range(basis.shape[1]):
            picks.append(xp.reshape(xp.argmax(xp.vecdot(unspanned, unspanned)), (1,)))
            direction = unit_columns(xp.take(unspanned, picks[-1], axis=0).T)
            unspanned = unspanned - (unspanned @ direction) * direction.T
            unused = xp.where(numbers == picks[-1], 0.0, unused)
    return xp.take(basis, xp.concat(picks), axis=0).T
