"""The variational update of a Gaussian factor model, whose vectors have LANES coordinates."""

import numpy as np

from streamspec.kernels.compiling import kernel
from streamspec.kernels.simd import LANES, load, row_sum, store
from streamspec.types import Array

_WIDTH = (0,)  # the `Width` of a row of LANES numbers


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
    input_means, input_variances = inputs
    prior_shift, prior_precision = prior
    means, variances = results
    # A row in registers cannot be indexed, so `scratch` holds two whose entries are needed.
    gram, covariance, scratch = np.empty((3, LANES, LANES), np.float32)
    zero, squared_error = load(prior_shift, 0, _WIDTH) * 0.0, 0.0
    for row in range(len(means)):
        gram.fill(0.0)
        moment, input_variance = zero, zero
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column, target = np.uint64(columns[cell]), targets[cell]
            weighted = load(input_means, column, _WIDTH) * precisions[cell]
            moment = moment + weighted * target
            input_variance = (
                input_variance + load(input_variances, column, _WIDTH) * precisions[cell]
            )
            squared_error += precisions[cell] * target * target
            for i in range(LANES):
                store(gram, i, load(gram, i, _WIDTH) + weighted * input_means[column, i])

        store(scratch, 0, input_variance)
        store(scratch, 1, moment + load(prior_shift, 0, _WIDTH))
        for i in range(LANES):
            gram[i, i] += scratch[0, i]
            store(covariance, i, load(gram, i, _WIDTH))
            covariance[i, i] += prior_precision[i]
        _invert(covariance)
        mean = zero
        for i in range(LANES):
            mean = mean + load(covariance, i, _WIDTH) * scratch[1, i]
            variances[row, i] = covariance[i, i]
        store(means, row, mean)

        # The rest of the expected error is tr(gram (mean meanᵀ + covariance)) - 2 meanᵀ moment.
        error = mean * moment * -2.0
        for i in range(LANES):
            error = error + load(gram, i, _WIDTH) * (
                mean * means[row, i] + load(covariance, i, _WIDTH)
            )
        squared_error += row_sum(error)
    return squared_error


@kernel
def _invert(matrix: Array) -> None:
    """Invert a positive definite matrix in place; at this size Gauss-Jordan beats LAPACK."""
    for p in range(LANES):
        pivot, matrix[p, p] = matrix[p, p], 1.0
        pivot_row = load(matrix, p, _WIDTH) / pivot
        for i in range(LANES):
            factor, matrix[i, p] = matrix[i, p], 0.0
            store(matrix, i, load(matrix, i, _WIDTH) + pivot_row * -factor)
        store(matrix, p, pivot_row)
