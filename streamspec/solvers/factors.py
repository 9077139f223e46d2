"""A Gaussian factor model of a sparse table, by variational Bayes.

After Lim and Teh, "Variational Bayesian Approach to Movie Rating Prediction". A cell is the inner
product of its user's vector and its item's. The first coordinate is 1 for every user, so there an
item has its own offset; the second is 1 for every item. The priors' variances are learnt.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamspec.kernels.factors import regress_rows
from streamspec.kernels.simd import LANES
from streamspec.solvers.solution import Solution
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, float32

WIDTH = LANES
ITEM_OFFSET, USER_OFFSET, TASTE = 0, 1, slice(2, WIDTH)
LEAST_LOADING = 0.012
"""Variational Bayes switches off weak factors too soon, so their prior variance has a floor."""
N_FACTORS = WIDTH - 2
FIXED = 1e-12
"""The prior variance of a coordinate that is 1."""
LEAST_VARIANCE = 1e-4


class Cells(NamedTuple):
    """The rows of a sparse table. A cell's noise has the common variance over its weight."""

    indptr: Integers
    columns: Integers
    targets: Floats
    weights: Floats

    def transposed(self, n_columns: int) -> "Cells":
        order = np.argsort(self.columns, kind="stable")
        rows = np.repeat(np.arange(len(self.indptr) - 1, dtype=np.int32), np.diff(self.indptr))
        indptr = np.append(0, np.cumsum(np.bincount(self.columns, minlength=n_columns)))
        return Cells(indptr, rows[order], self.targets[order], self.weights[order])


@stored("vectors")
@dataclass(frozen=True)
class Vectors:
    """One side of the table: each row's posterior, and the prior of all."""

    means: Floats  # (rows, WIDTH)
    variances: Floats  # (rows, WIDTH)
    prior: Floats  # (WIDTH,) variances


@stored("factors")
@dataclass(frozen=True)
class Fit:
    items: Vectors
    user_prior: Floats
    noise: float

    def moved(self, rows: Callable[[Floats], Floats]) -> "Fit":
        """With the items' rows moved; one that is all zeros is of an item not yet known."""
        means, variances = rows(self.items.means).copy(), rows(self.items.variances).copy()
        new = means[:, USER_OFFSET] == 0
        means[new, USER_OFFSET], variances[new] = 1, self.items.prior
        return replace(self, items=Vectors(means, variances, self.items.prior))


def start_from(loadings: Floats) -> Fit:
    """Standard normal factors, one for each column, for targets of about unit variance."""
    means = np.zeros((len(loadings), WIDTH), np.float32)
    means[:, USER_OFFSET], means[:, 2 : 2 + loadings.shape[1]] = 1, loadings
    item_prior = np.full(WIDTH, LEAST_LOADING)
    user_prior = np.where(np.arange(WIDTH) < 2 + loadings.shape[1], 1, LEAST_VARIANCE)
    item_prior[:2], user_prior[:2] = (0.1, FIXED), (FIXED, 0.3)
    return Fit(Vectors(means, np.zeros_like(means), item_prior), user_prior, 0.6)


def users_of(cells: Cells, fit: Fit) -> Vectors:
    return _regress(cells, fit.items, fit.user_prior, fit.noise)[0]


def refine(cells: Cells, influence: Floats, fit: Fit, steps: int) -> Solution[Fit]:
    """Alternate between users and items, on which each user has the given `influence`.

    The residual is the relative change of the noise in the last step.
    """
    weights = cells.weights * np.repeat(float32(influence), np.diff(cells.indptr))
    by_item, change = cells._replace(weights=weights).transposed(len(fit.items.means)), 0.0
    n_cells = float(influence @ np.diff(cells.indptr))
    for _ in range(steps if n_cells else 0):
        users = users_of(cells, fit)
        items, misfit = _regress(by_item, users, fit.items.prior, fit.noise)
        noise = max(misfit / n_cells, LEAST_VARIANCE)
        prior, change = _learnt(items), abs(noise / fit.noise - 1)
        user_prior = _learnt(users)
        prior[TASTE] = max(prior[TASTE].mean(), LEAST_LOADING)
        user_prior[TASTE] = fit.user_prior[TASTE]
        fit = Fit(replace(items, prior=prior), user_prior, noise)
    return Solution(fit, "solved" if change < 1e-3 else "inexact", change)


def _learnt(side: Vectors) -> Floats:
    """MacKay's update, in which a row counts as far as the data has determined it."""
    determined = np.sum(1 - side.variances / float32(side.prior), axis=0, dtype=np.float64)
    sizes = np.einsum("ij,ij->j", side.means, side.means, dtype=np.float64)
    variances = (sizes + side.prior) / (np.maximum(determined, 0) + 1)
    return np.where(side.prior > FIXED, np.maximum(variances, LEAST_VARIANCE), FIXED)


def _regress(cells: Cells, other: Vectors, prior: Floats, noise: float) -> tuple[Vectors, float]:
    means, variances = np.empty((2, len(cells.indptr) - 1, WIDTH), np.float32)
    precise = cells._replace(weights=cells.weights / np.float32(noise))
    natural = float32((prior <= FIXED) / prior), float32(1 / prior)
    misfit = regress_rows(precise[:], (other.means, other.variances), natural, (means, variances))
    return Vectors(means, variances, prior), misfit * noise
