"""Least squares on the probability simplex, for many targets at once."""

from array_api_compat import array_namespace

from streamspec.solvers.device import eye
from streamspec.solvers.solution import Solution
from streamspec.types import Array


def simplex_least_squares(gram: Array, products: Array, steps: int) -> Solution[Array]:
    """For each target x, minimise ‖x - Aᵀw‖² over w ≥ 0 with Σw = 1, by ADMM.

    `gram` is AAᵀ (k, k) and `products` is XAᵀ (n, k); the value is (n, k). The residual is the
    mean l1 gap between ADMM's two iterates, which is zero at the optimum.
    """
    xp = array_namespace(gram, products)
    identity = eye(gram.shape[0], gram)
    # A penalty for each corner in its own scale, since corners differ much in length.
    penalty = 0.5 * xp.linalg.diagonal(gram)
    inverse = xp.linalg.inv(gram + identity * penalty)
    offset = xp.sum(inverse, axis=0) / xp.sum(inverse)
    within_plane = inverse - xp.sum(inverse, axis=1)[:, None] * offset
    base, feedback = products @ within_plane + offset, penalty[:, None] * within_plane
    # One array holds both the feasible iterate (its positive part) and the dual (the rest).
    state = on_plane = base
    for _ in range(steps - 1):
        on_plane = base + xp.abs(state) @ feedback
        state = on_plane + xp.minimum(state, 0.0)
    weights = xp.maximum(state, 0.0)
    residual = float(xp.sum(xp.abs(weights - on_plane))) / weights.shape[0]
    weights += 1e-12
    weights *= 1 / (weights @ xp.ones_like(offset))[:, None]
    return Solution(weights, "solved" if residual < 1e-2 else "inexact", residual)
