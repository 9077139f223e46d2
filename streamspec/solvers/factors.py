"""Fit a Gaussian factor model to a sparse table of users by items, by variational Bayes.

After Lim and Teh, "Variational Bayesian Approach to Movie Rating Prediction". A cell is the inner
product of its user's vector and its item's, plus noise. Coordinate 0 is fixed at 1 for every user,
so there each item has an offset. Coordinate 1 is fixed at 1 for every item, so there each user has
one. The other coordinates are the latent factors. Each coordinate's prior variance is learnt, so
factors that the data does not need fade (automatic relevance determination).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from streamspec.kernels.factors import regress_rows
from streamspec.kernels.simd import LANES
from streamspec.solvers.solution import Solution
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, float32

VECTOR_SIZE = LANES
N_FACTORS = VECTOR_SIZE - 2
ITEM_OFFSET, USER_OFFSET, LATENT = 0, 1, slice(2, VECTOR_SIZE)
"""The coordinates of a user's or an item's vector."""
FIXED_VARIANCE = 1e-12
"""The prior variance of a coordinate that is fixed at 1."""
MIN_VARIANCE = 1e-4
MIN_LOADING_VARIANCE = 0.012
"""Variational Bayes switches off weak factors too soon, so their prior variance has a floor."""


class ObservedCells(NamedTuple):
    """A sparse table in CSR form. A cell's noise variance is the common one over its weight."""

    indptr: Integers  # (n_rows + 1,)
    columns: Integers  # (n_cells,)
    targets: Floats  # (n_cells,)
    weights: Floats  # (n_cells,)

    def transpose(self, n_columns: int) -> "ObservedCells":
        """Return the same cells, grouped by column."""
        order = np.argsort(self.columns, kind="stable")
        rows = np.repeat(np.arange(len(self.indptr) - 1, dtype=np.int32), np.diff(self.indptr))
        indptr = np.append(0, np.cumsum(np.bincount(self.columns, minlength=n_columns)))
        return ObservedCells(indptr, rows[order], self.targets[order], self.weights[order])


@stored("vectors")
@dataclass(frozen=True)
class FactorPosterior:
    """The Gaussian posterior of each user's or each item's vector, and the prior they share."""

    means: Floats  # (n_rows, VECTOR_SIZE)
    variances: Floats  # (n_rows, VECTOR_SIZE)
    prior: Floats  # (VECTOR_SIZE,): variances


@stored("factors")
@dataclass(frozen=True)
class GaussianFactors:
    """The factor model without its users, whose vectors are inferred when they are needed."""

    items: FactorPosterior
    user_prior: Floats  # (VECTOR_SIZE,): variances
    noise: float  # the variance of a cell of weight 1

    def reindex(self, move_rows: Callable[[Floats], Floats]) -> Self:
        """Move the items' rows. A row that comes back as zeros is new, and gets the prior."""
        means = move_rows(self.items.means).copy()
        variances = move_rows(self.items.variances).copy()
        is_new = means[:, USER_OFFSET] == 0
        means[is_new, USER_OFFSET] = 1
        variances[is_new] = self.items.prior
        return replace(self, items=FactorPosterior(means, variances, self.items.prior))


def init_factors(loadings: Floats) -> GaussianFactors:
    """Start from item loadings, (n_items, at most N_FACTORS), for targets of unit variance.

    The users' factors are standard normal, and those without a column are switched off.
    """
    n_items, n_used = loadings.shape
    used = slice(LATENT.start, LATENT.start + n_used)
    means = np.zeros((n_items, VECTOR_SIZE), np.float32)
    means[:, USER_OFFSET] = 1
    means[:, used] = loadings
    item_prior = np.full(VECTOR_SIZE, MIN_LOADING_VARIANCE)
    item_prior[ITEM_OFFSET], item_prior[USER_OFFSET] = 0.1, FIXED_VARIANCE
    user_prior = np.full(VECTOR_SIZE, MIN_VARIANCE)
    user_prior[ITEM_OFFSET], user_prior[USER_OFFSET], user_prior[used] = FIXED_VARIANCE, 0.3, 1
    items = FactorPosterior(means, np.zeros_like(means), item_prior)
    return GaussianFactors(items, user_prior, noise=0.6)


def infer_users(cells: ObservedCells, model: GaussianFactors) -> FactorPosterior:
    """Return the posterior of the user in each row of the table."""
    return _regress(cells, model.items, model.user_prior, model.noise)[0]


def refine_factors(
    cells: ObservedCells, user_weights: Floats, model: GaussianFactors, steps: int
) -> Solution[GaussianFactors]:
    """Alternate between the users' posteriors and the items', and learn the priors and the noise.

    A user's weight applies only to the fit of the items. The residual is the relative change of
    the noise in the last step.
    """
    lengths = np.diff(cells.indptr)
    weights = cells.weights * np.repeat(float32(user_weights), lengths)
    cells_by_item = cells._replace(weights=weights).transpose(len(model.items.means))
    n_cells, change = float(user_weights @ lengths), 0.0
    for _ in range(steps if n_cells else 0):
        users = infer_users(cells, model)
        items, squared_error = _regress(cells_by_item, users, model.items.prior, model.noise)
        noise = max(squared_error / n_cells, MIN_VARIANCE)
        change = abs(noise / model.noise - 1)
        item_prior, user_prior = _estimate_prior(items), _estimate_prior(users)
        item_prior[LATENT] = np.maximum(item_prior[LATENT], MIN_LOADING_VARIANCE)
        user_prior[LATENT] = model.user_prior[LATENT]  # only one side's scale is identifiable
        model = GaussianFactors(replace(items, prior=item_prior), user_prior, noise)
    return Solution(model, "solved" if change < 1e-3 else "inexact", change)


def to_natural_parameters(prior: Floats) -> tuple[Floats, Floats]:
    """Turn prior variances into the precision times the mean, and the precision."""
    mean = prior <= FIXED_VARIANCE  # 1 for the fixed coordinate, and otherwise 0
    return float32(mean / prior), float32(1 / prior)


def _estimate_prior(posterior: FactorPosterior) -> Floats:
    """Apply MacKay's update, in which a row counts as far as the data has determined it."""
    means, prior = posterior.means, posterior.prior
    n_determined = np.sum(1 - posterior.variances / float32(prior), axis=0, dtype=np.float64)
    squares = np.einsum("ij,ij->j", means, means, dtype=np.float64)
    variances = (squares + prior) / (np.maximum(n_determined, 0) + 1)
    return np.where(prior > FIXED_VARIANCE, np.maximum(variances, MIN_VARIANCE), FIXED_VARIANCE)


def _regress(
    cells: ObservedCells, columns: FactorPosterior, prior: Floats, noise: float
) -> tuple[FactorPosterior, float]:
    """Return the rows' posterior given the columns', and the expected sum of squared errors."""
    means, variances = np.empty((2, len(cells.indptr) - 1, VECTOR_SIZE), np.float32)
    precisions = cells.weights / np.float32(noise)
    error = regress_rows(
        (cells.indptr, cells.columns, cells.targets, precisions),
        (columns.means, columns.variances),
        to_natural_parameters(prior),
        (means, variances),
    )
    return FactorPosterior(means, variances, prior), error * noise
