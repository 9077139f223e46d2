"""One ranking from a table of wins: P(a beats b) = σ(score a - score b).

After Bradley and Terry, "Rank Analysis of Incomplete Block Designs".
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from streamspec.solvers.solution import Solution
from streamspec.types import Floats, Sparse

RIDGES = (0.02, 1.0)
LONGEST_STEP = 2.0


class Strengths(NamedTuple):
    scores: Floats
    ridge: float


def fit_strengths(wins: Sparse, start: Strengths, steps: int) -> Solution[Strengths]:
    """Maximise Σ wins[a, b] log σ(sa - sb) - ridge ‖s‖² / 2 by Newton's method.

    The ridge keeps an unbeaten item finite, and is itself learnt (MacKay, "Bayesian
    Interpolation"). The residual is the largest change of a score in the last step.
    """
    (scores, ridge), size, moved = start, wins.shape[0], 0.0
    ones = np.ones(size)
    for _ in range(steps if wins.nnz else 0):
        upsets = scores[wins.indices]
        upsets -= np.repeat(scores, np.diff(wins.indptr))
        links = csr_array(
            (wins.data * expit(upsets, out=upsets), wins.indices, wins.indptr), wins.shape
        )
        gradient = links @ ones - ones @ links - ridge * scores
        links.data *= np.subtract(1, upsets, out=upsets)
        degrees = links @ ones + ones @ links
        step = _solve(links, degrees + ridge, gradient, 10 * steps)
        moved = float(np.abs(step).max())
        scores = scores + np.clip(step, -LONGEST_STEP, LONGEST_STEP)
        if moved < 1e-6:  # so exact, since in a long chain neighbours differ by very little
            break
        if moved > 1e-3:
            settled = np.sum(degrees / (degrees + ridge)) / (scores @ scores + 1e-9 * size)
            ridge = float(np.clip(np.sqrt(ridge * settled), *RIDGES))
    return Solution(Strengths(scores, ridge), "solved" if moved < 1e-3 else "inexact", moved)


def _solve(links: Sparse, diagonal: Floats, target: Floats, steps: int) -> Floats:
    """Conjugate gradients on diag(diagonal) - links - linksᵀ, scaled to a unit diagonal."""
    scale, back = diagonal**-0.5, links.T

    def times(vector: Floats) -> Floats:
        scaled = scale * vector
        image: Floats = vector - scale * (links @ scaled + back @ scaled)
        return image

    operator = LinearOperator(links.shape, times, dtype=np.float64)
    solution: Floats = scale * cg(operator, scale * target, rtol=1e-7, maxiter=steps)[0]
    return solution
