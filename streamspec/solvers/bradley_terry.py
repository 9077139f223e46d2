"""Fit one Bradley-Terry ranking, and take the E-step for a mixture of such rankings.

Within one ranking, P(a beats b) = σ(score[a] - score[b]) (Bradley and Terry, "Rank Analysis of
Incomplete Block Designs"). In the mixture, each user has Dirichlet shares of k groups, and each
vote follows the ranking of one group, which is drawn with those shares.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from streamspec.kernels.simd import aligned_zeros, widen, width_of
from streamspec.kernels.votes import infer_memberships
from streamspec.solvers.solution import Solution
from streamspec.types import Floats, Integers, Sparse

MIN_RIDGE, MAX_RIDGE = 0.02, 1.0
MAX_NEWTON_STEP = 2.0
MAX_SCORE = 40.0
"""Scores are clipped to this size, so that their exponentials fit single precision."""


class Strengths(NamedTuple):
    """One ranking, with the precision of the Gaussian prior on its scores."""

    scores: Floats  # (n_items,)
    ridge: float


def fit_strengths(wins: Sparse, start: Strengths, steps: int) -> Solution[Strengths]:
    """Maximise Σ wins[a, b] log σ(s[a] - s[b]) - ridge ‖s‖² / 2 by Newton's method.

    The ridge keeps the score of an unbeaten item finite, and is itself learnt (MacKay, "Bayesian
    Interpolation"). The residual is the largest change of a score in the last step.
    """
    scores, ridge = start
    n_items, change = wins.shape[0], 0.0
    ones = np.ones(n_items)
    for _ in range(steps if wins.nnz else 0):
        # For each pair, the probability that the loser wins. The arrays are large, and so reused.
        p_upset = scores[wins.indices]
        p_upset -= np.repeat(scores, np.diff(wins.indptr))
        expit(p_upset, out=p_upset)
        edges = csr_array((wins.data * p_upset, wins.indices, wins.indptr), wins.shape)
        gradient = edges @ ones - ones @ edges - ridge * scores

        # The Hessian is a graph Laplacian, whose edges weigh wins · p · (1 - p).
        edges.data *= np.subtract(1, p_upset, out=p_upset)
        degrees = edges @ ones + ones @ edges
        step = _solve_laplacian(edges, degrees + ridge, gradient, 10 * steps)
        change = float(np.abs(step).max())
        scores = scores + np.clip(step, -MAX_NEWTON_STEP, MAX_NEWTON_STEP)
        if change < 1e-6:  # this tight because neighbours in a long chain differ by very little
            break
        if change > 1e-3:
            best_ridge = np.sum(degrees / (degrees + ridge)) / (scores @ scores + 1e-9 * n_items)
            ridge = float(np.clip(np.sqrt(ridge * best_ridge), MIN_RIDGE, MAX_RIDGE))
    return Solution(Strengths(scores, ridge), "solved" if change < 1e-3 else "inexact", change)


def _solve_laplacian(edges: Sparse, diagonal: Floats, target: Floats, steps: int) -> Floats:
    """Solve (diag(diagonal) - edges - edgesᵀ) x = target by Jacobi-scaled conjugate gradients."""
    scale, transposed = diagonal**-0.5, edges.T

    def multiply(vector: Floats) -> Floats:
        scaled = scale * vector
        image: Floats = vector - scale * (edges @ scaled + transposed @ scaled)
        return image

    operator = LinearOperator(edges.shape, multiply, dtype=np.float64)
    solution: Floats = scale * cg(operator, scale * target, rtol=1e-7, maxiter=steps)[0]
    return solution


class Votes(NamedTuple):
    """Pairwise comparisons, grouped by user."""

    indptr: Integers  # (n_users + 1,): where each user's votes start
    items: Integers  # (n_votes, 2)
    outcomes: Floats  # (n_votes,): the first item's share of the win
    weights: Floats  # (n_votes,)


class PackedGroups(NamedTuple):
    """The parameters of a mixture, padded to the width that the kernel needs."""

    strengths: Floats  # (n_items, width): the exponentials of the scores
    alpha: Floats  # (1, width): the Dirichlet prior
    k: int

    @classmethod
    def from_scores(cls, scores: Floats, alpha: Floats) -> Self:
        """Pack scores, (n_items, k), and a Dirichlet prior, (k,)."""
        padded = widen(np.clip(scores, -MAX_SCORE, MAX_SCORE), 16)
        return cls(np.exp(padded, out=padded), widen(alpha[None], 16), len(alpha))


class VoteExpectation(NamedTuple):
    """The result of an E-step. The derivatives are of the expected log-likelihood in the scores."""

    group_counts: Floats  # (n_users, k)
    gradient: Floats  # (n_items, k)
    curvature: Floats  # (n_items, k): the diagonal of the negative Hessian


def infer_group_counts(votes: Votes, groups: PackedGroups, steps: int) -> Floats:
    """Return the expected weight of each user's votes in each group, (n_users, k).

    This is collapsed variational inference, in which a vote is no evidence for its own group
    (Asuncion, Welling, Smyth and Teh, "On Smoothing and Inference for Topic Models").
    """
    unused = np.zeros((0, groups.strengths.shape[1]), np.float32)
    no_derivatives = (np.zeros(0, np.float32), unused, unused)
    return _run_kernel(votes, groups, steps, None, no_derivatives)


def take_e_step(
    votes: Votes, groups: PackedGroups, group_counts: Floats, user_weights: Floats
) -> VoteExpectation:
    """Take one more step of that inference, and sum the derivatives with these user weights."""
    gradient = aligned_zeros(groups.strengths.shape)
    curvature = aligned_zeros(groups.strengths.shape)
    group_counts = _run_kernel(votes, groups, 1, group_counts, (user_weights, gradient, curvature))
    return VoteExpectation(group_counts, gradient[:, : groups.k], curvature[:, : groups.k])


def _run_kernel(
    votes: Votes,
    groups: PackedGroups,
    steps: int,
    start: Floats | None,
    derivatives: tuple[Floats, Floats, Floats],
) -> Floats:
    strengths, alpha, k = groups
    counts = np.zeros((len(votes.indptr) - 1, strengths.shape[1]), np.float32)
    if start is not None:
        counts[:, :k] = start
    infer_memberships(votes[:], (strengths, alpha), counts, steps, derivatives, width_of(strengths))
    return counts[:, :k]
