"""Solve a large positive definite system that is known only by its products."""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from streamspec.types import Floats


def solve_positive_definite(
    multiply: Callable[[Floats], Floats], diagonal: Floats, target: Floats, steps: int
) -> Floats:
    """Solve multiply(x) = target by conjugate gradients, scaled by the matrix's diagonal."""
    scale, shape = diagonal**-0.5, (len(target), len(target))
    operator = LinearOperator(shape, lambda x: scale * multiply(scale * x), dtype=np.float64)
    solution: Floats = scale * cg(operator, scale * target, rtol=1e-4, maxiter=steps)[0]
    return solution
