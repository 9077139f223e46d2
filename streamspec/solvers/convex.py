"""The convex problems in cvxpy: slower, and independent of the solvers that they check."""

from importlib import import_module
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from streamspec.errors import Unsolvable
from streamspec.solvers.solution import Solution
from streamspec.solvers.tensor_regression import Regression
from streamspec.types import Floats

TOLERANCE = 1e-7


def cvxpy() -> Any:
    """Import cvxpy, or say which extra has it."""
    try:
        return import_module("cvxpy")
    except ImportError:
        raise ValueError("solver='cvxpy' needs the extra: install streamspec[convex]") from None


def nuclear(problem: Regression, penalty: float) -> Solution[Floats]:
    """Solve `tensor_regression.nuclear` on the CPU. The residual is the tolerance asked for."""
    cp, (gram, cross, basis) = cvxpy(), problem
    values, vectors = np.linalg.eigh(gram)
    theta = cp.Variable(len(cross))
    entries = csr_array(basis.reshape(-1, len(cross))) @ theta
    loss = cp.sum_squares((vectors * np.sqrt(values.clip(0))).T @ theta) / 2 - cross @ theta
    norm = cp.normNuc(cp.reshape(entries, (len(basis), -1), order="C"))
    program = cp.Problem(cp.Minimize(loss + penalty * norm))
    solved = _solve(program, solver="SCS", eps=TOLERANCE, max_iters=20_000)
    return Solution(basis @ theta.value, "solved" if solved else "inexact", TOLERANCE)


def least_l1(basis: Floats, constraints: Floats, tilt: float) -> Solution[Floats]:
    """Solve `l1.least_l1` on the CPU. The residual is the tolerance asked for."""
    cp, solutions, solved = cvxpy(), [], True
    z, constraint = cp.Variable(len(constraints)), cp.Parameter(len(constraints))
    cost = cp.sum(basis @ z) + (1 + tilt) * cp.sum(cp.neg(basis @ z))
    program = cp.Problem(cp.Minimize(cost), [constraint @ z == 1])
    for constraint.value in constraints.T:
        solved &= _solve(program, solver="CLARABEL", tol_gap_rel=TOLERANCE)
        solutions.append(z.value)
    value = np.column_stack(solutions).astype(basis.dtype)
    return Solution(value, "solved" if solved else "inexact", TOLERANCE)


def _solve(program: Any, **options: Any) -> bool:
    """Solve a program, and say whether the tolerance was met."""
    cp = cvxpy()
    try:
        program.solve(**options)
    except cp.SolverError as error:
        raise Unsolvable(f"cvxpy failed: {error}") from None
    if program.variables()[0].value is None:
        raise Unsolvable(f"cvxpy found the problem {program.status}")
    return bool(program.status == cp.OPTIMAL)
