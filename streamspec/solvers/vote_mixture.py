"""The E-step for a mixture of Bradley-Terry rankings.

Each user has Dirichlet shares of k groups, and each vote follows the ranking of one group, which
is drawn with those shares.
"""

from typing import NamedTuple, Self

import numpy as np

from streamspec.kernels.simd import aligned_zeros, widen, width_of
from streamspec.kernels.votes import infer_memberships
from streamspec.types import Floats, Integers, float32

MAX_SCORE = 40.0
"""Scores are clipped to this size, so that their exponentials fit single precision."""


class Votes(NamedTuple):
    """Pairwise comparisons, grouped by user."""

    indptr: Integers  # (n_users + 1,): where each user's votes start
    items: Integers  # (n_votes, 2)
    outcomes: Floats  # (n_votes,): the first item's share of the win
    weights: Floats  # (n_votes,)
    tags: Integers  # (n_votes,): uint8, of which `SIDES_BIT` is read


class PackedGroups(NamedTuple):
    """The parameters of a mixture, padded to the width that the kernel needs."""

    strengths: Floats  # (n_items, width): the exponentials of the scores
    alpha: Floats  # (1, width): the Dirichlet prior
    side_odds: Floats  # (2,): the factor on the first item's odds, without sides and with them
    k: int

    @classmethod
    def from_scores(cls, scores: Floats, alpha: Floats, position_bias: float = 0.0) -> Self:
        """Pack scores, (n_items, k), and a Dirichlet prior, (k,)."""
        padded = widen(np.clip(scores, -MAX_SCORE, MAX_SCORE), 16)
        side_odds = float32(np.exp([0, position_bias]))
        return cls(np.exp(padded, out=padded), widen(alpha[None], 16), side_odds, len(alpha))

    def set_scores(self, rows: Integers, scores: Floats) -> None:
        """Replace the scores of some items, in place."""
        self.strengths[rows, : self.k] = np.exp(float32(scores).clip(-MAX_SCORE, MAX_SCORE))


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
    strengths, k = groups.strengths, groups.k
    counts = np.zeros((len(votes.indptr) - 1, strengths.shape[1]), np.float32)
    if start is not None:
        counts[:, :k] = start
    infer_memberships(votes[:], groups[:3], counts, steps, derivatives, width_of(strengths))
    return counts[:, :k]
