"""The E-step for votes: which taste group each vote of a user came from.

A vote follows group g with the user's share of g, and then P(a beats b) = σ(s[a, g] - s[b, g]).
Shares are found by collapsed variational inference, in which a vote does not vouch for itself
(Asuncion, Welling, Smyth and Teh, "On Smoothing and Inference for Topic Models").
"""

from typing import NamedTuple

import numpy as np

from streamspec.kernels.simd import (
    aligned_zeros,
    widen,
    width_of,
)
from streamspec.kernels.votes import infer_memberships
from streamspec.types import Floats, Integers

LARGEST_SCORE = 40.0


class Votes(NamedTuple):
    indptr: Integers  # (users + 1,)
    items: Integers  # (votes, 2)
    outcomes: Floats  # (votes,): the first item's share of the win
    weights: Floats  # (votes,)


class Expectation(NamedTuple):
    usage: Floats  # (users, k): the weight of each user's votes that each group explains
    gradient: Floats  # (items, k), of the log-likelihood
    curvature: Floats  # (items, k)


class Groups(NamedTuple):
    """Scores and a Dirichlet prior, laid out for the kernels."""

    odds: Floats
    prior: Floats
    k: int

    @classmethod
    def of(cls, scores: Floats, alpha: Floats) -> "Groups":
        odds = widen(np.clip(scores, -LARGEST_SCORE, LARGEST_SCORE), 16)
        return cls(np.exp(odds, out=odds), widen(alpha[None], 16), len(alpha))


def infer(votes: Votes, groups: Groups, steps: int, start: Floats | None = None) -> Floats:
    """Each user's usage, (users, k)."""
    nothing = np.zeros((0, groups.odds.shape[1]), np.float32)
    return _run(votes, groups, steps, start, np.zeros(0, np.float32), nothing, nothing)


def expect(votes: Votes, groups: Groups, start: Floats, influence: Floats) -> Expectation:
    """One step, in which each user also pulls on the scores as hard as their `influence`."""
    gradient, curvature = (aligned_zeros(groups.odds.shape) for _ in range(2))
    usage = _run(votes, groups, 1, start, influence, gradient, curvature)
    return Expectation(usage, gradient[:, : groups.k], curvature[:, : groups.k])


def _run(votes: Votes, groups: Groups, steps: int, start: Floats | None, *pulls: Floats) -> Floats:
    odds, prior, k = groups
    usage = np.zeros((len(votes.indptr) - 1, odds.shape[1]), np.float32)
    if start is not None:
        usage[:, :k] = start
    infer_memberships(votes[:], (odds, prior), usage, steps, pulls, width_of(odds))
    return usage[:, :k]
