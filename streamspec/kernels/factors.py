"""The variational update of a Gaussian factor model, whose vectors have LANES coordinates."""

from typing import Any, TypeAlias

import numpy as np

from streamspec.kernels.compiling import kernel, subroutine
from streamspec.kernels.simd import LANES, load, row_sum, store
from streamspec.types import Array

_WIDTH = (0,)  # the `Width` of a row of LANES numbers
# A diagonal entry is changed through these, since a row is slow to load just after a part of it
# has been stored.
_IDENTITY = np.eye(LANES, dtype=np.float32)
_OFF_DIAGONAL = 1 - _IDENTITY
N_SUMS, _MOMENT, _INPUT_VARIANCE = LANES + 2, LANES, LANES + 1
"""A row's statistics are Σ p x xᵀ, and then two more rows: Σ p x y and Σ p var(x)."""

GroupArrays: TypeAlias = tuple[Array, Array, float, float, float]
"""The groups' centres, (n_factors, k), their log weights, the variance of a factor within a group,
and the blend weights of the centres and of a user's own factors."""


@kernel
def regress_rows(
    cells: tuple[Array, Array, Array, Array],
    inputs: tuple[Array, Array],
    prior: tuple[Array, Array],
    results: tuple[Array, Array],
) -> float:
    """Fit a Bayesian linear regression to each row of a sparse table.

    `cells` has the table's CSR starts and columns, and each cell's target and noise precision.
    `inputs` has the means and the variances of the columns' vectors, (n_columns, LANES). `prior`
    has the precision times the mean, and the precision, (LANES,). The posterior means and
    variances are written to `results`, (n_rows, LANES). All these numbers are float32.

    Returns the expected sum of squared errors, weighted by the precisions.
    """
    starts, columns, targets, precisions = cells
    means, variances = results
    sums = np.empty((N_SUMS, LANES), np.float32)
    covariance, squared_error = np.empty((LANES + 1, LANES), np.float32), 0.0
    for row in range(len(means)):
        sums.fill(0.0)
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            add_cell(sums, inputs, np.uint64(columns[cell]), targets[cell], precisions[cell])
            squared_error += precisions[cell] * targets[cell] * targets[cell]
        solve_posterior(sums, np.float32(1), prior, covariance, (means[row], variances[row]))

        # The rest of the expected error is tr(gram (mean meanᵀ + covariance)) - 2 meanᵀ moment.
        mean = load(means, row, _WIDTH)
        error = mean * load(sums, _MOMENT, _WIDTH) * -2.0
        for i in range(LANES):
            on_diagonal = load(_IDENTITY, i, _WIDTH) * load(sums, _INPUT_VARIANCE, _WIDTH)
            second_moment = mean * means[row, i] + load(covariance, i, _WIDTH)
            error = error + (load(sums, i, _WIDTH) + on_diagonal) * second_moment
        squared_error += row_sum(error)
    return squared_error


@subroutine
def add_cell(
    sums: Array, inputs: tuple[Array, Array], column: Any, target: Any, precision: Any
) -> None:
    """Add one cell to the sufficient statistics of a row's regression, (N_SUMS, LANES)."""
    means, variances = inputs
    weighted = load(means, column, _WIDTH) * precision
    for i in range(LANES):
        store(sums, i, load(sums, i, _WIDTH) + weighted * means[column, i])
    store(sums, _MOMENT, load(sums, _MOMENT, _WIDTH) + weighted * target)
    variance = load(variances, column, _WIDTH) * precision
    store(sums, _INPUT_VARIANCE, load(sums, _INPUT_VARIANCE, _WIDTH) + variance)


@subroutine
def solve_posterior(
    sums: Array,
    scale: Any,
    prior: tuple[Array, Array],
    covariance: Array,
    result: tuple[Array, Array],
) -> None:
    """Write the posterior mean and variances that `scale` times these statistics give.

    `covariance`, (LANES + 1, LANES), gets the posterior covariance. Its last row is scratch space.
    """
    prior_shift, prior_precision = prior
    mean, variances = result
    diagonal = load(sums, _INPUT_VARIANCE, _WIDTH) * scale + load(prior_precision, 0, _WIDTH)
    for i in range(LANES):
        on_diagonal = load(_IDENTITY, i, _WIDTH) * diagonal
        store(covariance, i, load(sums, i, _WIDTH) * scale + on_diagonal)
    _invert(covariance)
    store(covariance, LANES, load(sums, _MOMENT, _WIDTH) * scale + load(prior_shift, 0, _WIDTH))
    product = load(prior_shift, 0, _WIDTH) * 0.0
    for i in range(LANES):
        product = product + load(covariance, i, _WIDTH) * covariance[LANES, i]
        variances[i] = covariance[i, i]
    store(mean, 0, product)


@kernel
def blend_with_groups(
    means: Array, variances: Array, prior_precision: Array, groups: GroupArrays, mixes: Array
) -> None:
    """Write each user's shares of the groups, and blend their latent factors with the centres'.

    `means` and `variances` are the users' posteriors, (n_users, LANES), and `means` is updated in
    place. `mixes` is (n_users, k).
    """
    centres, log_weights, group_variance, centres_weight, own_weight = groups
    first = LANES - len(centres)  # the latent factors come last
    for user in range(len(means)):
        mix, largest, total = mixes[user], -1e30, 0.0
        for g in range(len(mix)):
            closeness = 0.0
            for i in range(first, LANES):
                # A factor counts as far as it is determined, so no ratings give the weights.
                determined = max(1 - variances[user, i] * prior_precision[i], 0.0)
                centre = centres[i - first, g]
                closeness += centre * (means[user, i] - determined * centre / 2)
            mix[g] = log_weights[g] + closeness / group_variance
            largest = max(largest, mix[g])
        for g in range(len(mix)):
            mix[g] = np.exp(mix[g] - largest)
            total += mix[g]
        for g in range(len(mix)):
            mix[g] /= total
        for i in range(first, LANES):
            centre = 0.0
            for g in range(len(mix)):
                centre += mix[g] * centres[i - first, g]
            means[user, i] = centres_weight * centre + own_weight * means[user, i]


@subroutine
def _invert(matrix: Array) -> None:
    """Invert a positive definite matrix in place; at this size Gauss-Jordan beats LAPACK."""
    for p in range(LANES):
        others = load(_OFF_DIAGONAL, p, _WIDTH)
        pivot_row = (load(matrix, p, _WIDTH) * others + load(_IDENTITY, p, _WIDTH)) / matrix[p, p]
        for i in range(LANES):
            store(matrix, i, load(matrix, i, _WIDTH) * others + pivot_row * -matrix[i, p])
        store(matrix, p, pivot_row)
