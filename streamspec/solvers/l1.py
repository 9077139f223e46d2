"""The sparsest vectors of a subspace, by l1 minimisation, and when they are identifiable.

After Anandkumar, Hsu, Javanmard and Kakade, "Learning Linear Bayesian Networks with Latent
Variables".
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from array_api_compat import array_namespace, device
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from streamspec.solvers.device import eye
from streamspec.solvers.solution import Solution
from streamspec.solvers.spanning import independent_columns, unit_columns
from streamspec.types import Array, Mask

N_ROW_SETS = 2
TILTS = (10.0, 10.0, 3.0)
"""What a negative entry costs in each round. A high cost finds non-negative vectors that are too
dense for plain l1, but lifts their zeros above the noise; a last round at 1 undoes that."""
RELAXATION = 1.7
FIRST_THRESHOLD, LAST_THRESHOLD = 2.0, 0.3
"""ADMM's soft threshold, in multiples of the mean entry."""

L1Solver: TypeAlias = Callable[[Array, Array, float], Solution[Array]]


def least_l1(basis: Array, constraints: Array, tilt: float, steps: int = 60) -> Solution[Array]:
    """For each column b of `constraints`, minimise Σ max(x, -tilt·x) over x = basis @ z, b·z = 1.

    By ADMM. `basis` is (n, k) with orthonormal columns; `constraints` and the value are (k, m).
    The residual is the largest l1 gap between ADMM's two iterates, as a share of ‖x‖₁.
    """
    xp = array_namespace(basis, constraints)
    nearest = constraints / (xp.sum(constraints**2, axis=0) + 1e-30)
    # One array holds both the sparse iterate (what exceeds the threshold) and the dual (the rest).
    state = basis @ nearest
    threshold = FIRST_THRESHOLD * xp.mean(xp.abs(state), axis=0)
    shrinking = (LAST_THRESHOLD / FIRST_THRESHOLD) ** (1 / steps)
    for _ in range(steps):
        dual = xp.minimum(xp.maximum(state, -tilt * threshold), threshold)
        sparse, dual, threshold = state - dual, dual * shrinking, threshold * shrinking
        free = basis.T @ (sparse - dual)
        z = free + nearest * (1 - xp.sum(constraints * free, axis=0))
        state = basis @ (RELAXATION * z) + (1 - RELAXATION) * sparse + dual
    x = basis @ z
    gap = float(xp.max(xp.sum(xp.abs(x - sparse), axis=0) / (xp.sum(xp.abs(x), axis=0) + 1e-30)))
    return Solution(z, "solved" if gap < 0.02 else "inexact", gap)


def sparsest_basis(
    basis: Array, solve: L1Solver = least_l1, is_exact: bool = True
) -> Solution[Array]:
    """Find k independent unit columns z that make `basis @ z` sparse and nearly non-negative.

    The paper's programs, which each fix one row's entry at 1, give a first set. Then each vector
    is solved for again with its own coefficient fixed and any mix of the others allowed, which
    also fills the places for which no row led to anything new. Unless the span is taken to be
    exact, plain l1 is left out: it would fit two topics into one vector, with opposite signs.
    The residual is the last round's.
    """
    xp, k = array_namespace(basis), basis.shape[1]
    constraints, found = _pivot_rows(basis), basis[:0, :].T
    spares = eye(k, basis)
    for tilt in (*TILTS, 1.0) if is_exact else TILTS:
        solution = solve(basis, constraints, tilt)
        found = xp.concat([found, unit_columns(solution.value)], axis=1)
        x = basis @ found
        found = xp.take(found, xp.argsort(xp.sum(xp.maximum(x, -tilt * x), axis=0)), axis=1)
        found = xp.concat([found, spares], axis=1)
        found = xp.take(found, independent_columns(found, k), axis=1)
        found = found * xp.sign(xp.sum((basis @ found) ** 3, axis=0) + 1e-20)
        constraints = xp.linalg.inv(found).T
    return Solution(found, solution.status, solution.residual)


def expansion_margin(supports: Mask) -> int:
    """Return the slack in the expansion condition, under which topics are the sparsest vectors.

    That is the least |N(S)| - |S| - d over all sets S of two or more columns of a (words, k) mask.
    N(S) is the words that they use, and d the most that any one column does. By Hall's theorem,
    the worst set that holds a given pair follows from a matching of the other columns.
    """
    k, sizes = supports.shape[1], supports.sum(axis=0)
    shared = (supports.T.astype(np.float32) @ supports).astype(int)
    firsts, seconds = np.triu_indices(k, 1)
    unions = sizes[firsts] + sizes[seconds] - shared[firsts, seconds]
    columns, least = csr_array(supports.T), int(unions.min()) - 2
    for pair in np.argsort(unions):
        if unions[pair] - k >= least:
            break
        rest = columns[:, ~(supports[:, firsts[pair]] | supports[:, seconds[pair]])]
        n_matched = np.count_nonzero(maximum_bipartite_matching(rest, "column") >= 0)
        least = min(least, unions[pair] + n_matched - k)
    return int(least - sizes.max())


def _pivot_rows(basis: Array) -> Array:
    """Pick disjoint sets of k rows by pivoted Gram-Schmidt, and return them as columns."""
    xp, picks = array_namespace(basis), []
    unused = xp.ones_like(basis[:, :1])
    numbers = xp.arange(basis.shape[0], device=device(basis))[:, None]
    for _ in range(N_ROW_SETS):
        unspanned = basis * unused
        for _ in range(basis.shape[1]):
            picks.append(xp.reshape(xp.argmax(xp.vecdot(unspanned, unspanned)), (1,)))
            direction = unit_columns(xp.take(unspanned, picks[-1], axis=0).T)
            unspanned = unspanned - (unspanned @ direction) * direction.T
            unused = xp.where(numbers == picks[-1], 0.0, unused)
    return xp.take(basis, xp.concat(picks), axis=0).T
