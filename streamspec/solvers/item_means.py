"""Fit each item's mean rating, allowing for how high its users rate everything.

A rating is its item's score, plus its user's offset, plus Gaussian noise. The scores and the
offsets have Gaussian priors, whose precisions are given as numbers of ratings.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from streamspec.solvers.conjugate_gradients import solve_positive_definite
from streamspec.solvers.solution import Solution
from streamspec.types import Floats, Integers, sum_by_index

MIN_PRIOR_COUNT, MAX_PRIOR_COUNT = 0.01, 10.0
TOLERANCE = 1e-5
"""In standard deviations of a rating."""


class RatingCells(NamedTuple):
    """The ratings of each user for each item, by ascending user."""

    indptr: Integers  # (n_users + 1,)
    users: Integers  # (n_cells,)
    items: Integers
    counts: Floats
    means: Floats
    scatter: Floats
    offset_priors: Floats  # (n_users,): infinite for ratings that have no offset

    def sum_by_user(self, values: Floats) -> Floats:
        """Sum a number for each cell over each user."""
        return sum_by_index(self.users, values, len(self.offset_priors))

    def fit_offsets(self, scores: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the users' offsets, and each cell's residual and effective count given those."""
        precisions = self.sum_by_user(self.counts) + self.offset_priors
        residuals = self.means - scores[self.items]
        offsets = self.sum_by_user(self.counts * residuals) / precisions
        effective_counts = self.counts * (1 - self.counts / precisions[self.users])
        return offsets, residuals - offsets[self.users], effective_counts


class ItemMeans(NamedTuple):
    """The items' scores, with the parameters of the prior and of the noise."""

    scores: Floats  # (n_items,)
    mean: float  # of the prior
    prior_count: float
    noise: float  # the standard deviation of a rating about its item's score and its user's offset


def fit_item_means(
    cells: RatingCells, user_weights: Floats, noise_weights: Floats, start: ItemMeans, steps: int
) -> Solution[ItemMeans]:
    """Alternate between a Newton step in the scores and MacKay's update of their prior.

    The offsets are eliminated from that step. `noise_weights` are the users' weights in the
    estimate of the noise. The residual is the largest change of a score, relative to the noise.
    """
    n_items, weights = len(start.scores), user_weights[cells.users]
    matrix = csr_array((cells.counts, cells.items, cells.indptr), (len(user_weights), n_items))
    transposed, item_counts = matrix.T, sum_by_index(cells.items, weights * cells.counts, n_items)
    user_counts = cells.sum_by_user(cells.counts)
    shares = user_weights / (user_counts + cells.offset_priors)
    _, residuals, effective_counts = cells.fit_offsets(start.scores)
    information = sum_by_index(cells.items, weights * effective_counts, n_items)
    capped_counts = noise_weights[cells.users] * cells.counts
    n_capped, capped_scatter = capped_counts.sum(), noise_weights[cells.users] @ cells.scatter
    level = capped_counts @ cells.means / n_capped
    total_variance = (capped_counts @ (cells.means - level) ** 2 + capped_scatter) / n_capped
    min_noise = 1e-6 * abs(level) if not total_variance else 1e-3 * np.sqrt(total_variance)

    current, change = start, 0.0
    for _ in range(steps):
        scores, _, prior_count, _ = current

        def multiply(x: Floats, ridge: float = prior_count) -> Floats:
            by_offsets = transposed @ (shares * (matrix @ x))
            image: Floats = item_counts * x - by_offsets + ridge * (x - x.mean())
            return image

        gradient = sum_by_index(cells.items, weights * cells.counts * residuals, n_items)
        gradient -= prior_count * (scores - scores.mean())
        step = solve_positive_definite(multiply, information + prior_count, gradient, 8 + steps)
        scores = scores + step
        _, residuals, _ = cells.fit_offsets(scores)

        # Each variance has a prior of one observation, so that a few ratings cannot make it zero.
        n_determined = np.sum(information / (information + prior_count))
        squares = capped_counts @ (residuals * (cells.means - scores[cells.items])) + capped_scatter
        freedom = n_capped * max(1 - n_determined / item_counts.sum(), 0)
        variance = (max(squares, 0) + total_variance) / (freedom + 1)
        noise = float(max(np.sqrt(variance), min_noise)) or 1.0
        change = float(np.abs(step).max() / noise)
        if change < TOLERANCE and abs(current.noise / noise - 1) < 1e-3:
            break
        score_variance = (n_items * scores.var() + noise**2) / (n_determined + 1)
        prior_count = float(np.clip(noise**2 / score_variance, MIN_PRIOR_COUNT, MAX_PRIOR_COUNT))
        current = ItemMeans(scores, float(scores.mean()), prior_count, noise)
    return Solution(current, "solved" if change < 1e-3 else "inexact", change)
