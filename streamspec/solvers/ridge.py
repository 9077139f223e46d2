"""Bayesian ridge regression from a Gram matrix.

The penalty is not chosen but averaged over, by its marginal likelihood, so it vanishes once there
are enough rows. For that evidence see MacKay, "Bayesian Interpolation".
"""

from typing import NamedTuple

import numpy as np

from streamspec.types import Floats

PENALTIES = np.logspace(-12, 3, 31)
"""The ridge penalties to average over, in rows."""
MIN_EIGENVALUE = 1e-11
"""A direction of the inputs with less variance than this is taken to be constant."""
MIN_NOISE_VARIANCE = 1e-14


class RidgeLine(NamedTuple):
    """A linear model of y on z = (1, x), which has D entries."""

    coefficients: Floats  # (D,), the intercept first
    noise_variance: float
    dof: float  # the effective number of coefficients
    whitening: Floats  # (rank, D); takes z to uncorrelated inputs of mean 0 and variance 1
    input_variances: Floats  # (rank,); of those directions before whitening
    leverage_factors: Floats  # (D, D); the leverage at z is ‖leverage_factors @ z‖²

    @property
    def rank(self) -> int:
        """The number of independent directions in which x varies."""
        return len(self.input_variances)

    @property
    def residual_row(self) -> Floats:
        """The row that takes (1, x, y) to its residual, in standard deviations of the noise."""
        row: Floats = np.append(-self.coefficients, 1) / np.sqrt(self.noise_variance)
        return row


def fit_line(moments: Floats, n: float) -> RidgeLine:
    """Regress y on x, given the (D + 1, D + 1) mean of vvᵀ over n rows v = (1, x, y).

    Both x and y should be scaled to vary by about 1.
    """
    mean = moments[0, 1:]
    covariance = moments[1:, 1:] - np.outer(mean, mean)
    target_variance = max(covariance[-1, -1], 0)

    # Work on the principal axes of x. Scaling stops one huge column from hiding the others.
    scales = np.sqrt(np.maximum(np.diag(covariance)[:-1], 1))
    spectrum, vectors = np.linalg.eigh(covariance[:-1, :-1] / np.outer(scales, scales))
    varies = (spectrum > MIN_EIGENVALUE) & (n > 2.5)  # two rows do not even show the scale of x
    axes = np.column_stack([-mean[:-1] / scales @ vectors, vectors.T / scales])
    variances = spectrum[varies]
    cross = axes[varies, 1:] @ covariance[-1, :-1]

    # Each row of these arrays belongs to one penalty.
    ridges = PENALTIES[:, None] / n
    inverses = 1 / (variances + ridges)
    min_variance = MIN_NOISE_VARIANCE * max(target_variance, 1)
    unexplained = np.maximum(target_variance - inverses @ cross**2, min_variance)
    log_evidence = -((n - 1) * np.log(unexplained) + np.log1p(variances / ridges).sum(axis=1)) / 2
    # The penalty needs a prior, because any line would fit fewer rows than there are inputs.
    log_evidence -= np.abs(np.log(PENALTIES)) / 2
    posterior = np.exp(log_evidence - log_evidence.max())
    posterior /= posterior.sum()

    intercept = np.eye(1, len(mean))
    penalty = max(np.exp(posterior @ np.log(PENALTIES)), 1e-6)
    precisions = n * (spectrum * varies) + penalty
    return RidgeLine(
        coefficients=mean[-1] * intercept[0] + (posterior @ inverses * cross) @ axes[varies],
        noise_variance=float(posterior @ unexplained) * n / max(n - 3, 0.5),
        dof=1 + float(posterior @ inverses @ variances),
        whitening=axes[varies] / np.sqrt(variances)[:, None],
        input_variances=variances,
        leverage_factors=np.vstack([intercept / n**0.5, axes / np.sqrt(precisions)[:, None]]),
    )
