"""The convex problems in cvxpy: slower, and independent of the solvers that they check."""

from importlib import import_module
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from streamspec.errors import Unsolvable
from streamspec.solvers.solution import Solution
from streamspec.solvers.tensor_regression import Regression
from streamspec.types import Floats


def cvxpy() -> Any:
    try:
        return import_module("cvxpy")
    except ImportError:
        raise ValueError("solver='cvxpy' needs the extra: install streamspec[convex]") from None


def nuclear(problem: Regression, penalty: float) -> Solution[Floats]:
    """As `tensor_regression.nuclear`, on the CPU. The residual is the tolerance asked for."""
    cp, (gram, cross, basis), tolerance = cvxpy(), problem, 1e-7
    values, vectors = np.linalg.eigh(gram)
    theta = cp.Variable(len(cross))
    entries = csr_array(basis.reshape(-1, len(cross))) @ theta
    loss = cp.sum_squares((vectors * np.sqrt(values.clip(0))).T @ theta) / 2 - cross @ theta
    norm = cp.normNuc(cp.reshape(entries, (len(basis), -1), order="C"))
    program = cp.Problem(cp.Minimize(loss + penalty * norm))
    try:
        program.solve(solver="SCS", eps=tolerance, max_iters=20_000)
    except cp.SolverError as error:
        raise Unsolvable(f"cvxpy failed: {error}") from None
    if theta.value is None:
        raise Unsolvable(f"cvxpy found the problem {program.status}")
    solved = program.status == cp.OPTIMAL
    return Solution(basis @ theta.value, "solved" if solved else "inexact", tolerance)
