"""One line by least squares, shrunk as far as the evidence asks, which soon is not at all."""

from typing import NamedTuple

import numpy as np

from streamspec.types import Floats

RIDGES = np.logspace(-12, 3, 31)
"""The prior strengths to average over, in rows."""
COLLINEAR = 1e-11
"""A direction with less variance than this does not vary."""
LEAST_VARIANCE = 1e-14


class Line(NamedTuple):
    coefficients: Floats  # (D,), the intercept first
    variance: float  # of the noise
    dof: float
    whitening: Floats  # (rank, D): rows that give uncorrelated inputs of mean 0 and variance 1
    variances: Floats  # (rank,): of those directions before whitening
    doubts: Floats  # (D, D): at z, the line is off by about ‖doubts @ z‖ times the noise

    @property
    def residual(self) -> Floats:
        """The row that takes (1, x, y) to its residual, in standard deviations."""
        residual: Floats = np.append(-self.coefficients, 1) / np.sqrt(self.variance)
        return residual


def fit_line(moments: Floats, n: float) -> Line:
    """From the mean of vvᵀ over n rows v = (1, x, y), in which x and y vary by about 1."""
    mean = moments[0, 1:]
    covariance = moments[1:, 1:] - np.outer(mean, mean)
    spread = np.sqrt(np.maximum(np.diag(covariance)[:-1], 1))  # one wild column hides no other
    values, vectors = np.linalg.eigh(covariance[:-1, :-1] / np.outer(spread, spread))
    varying = (values > COLLINEAR) & (n > 2.5)  # two rows do not even show the inputs' scale
    directions = np.column_stack([-mean[:-1] / spread @ vectors, vectors.T / spread])
    everywhere, values = values * varying, values[varying]
    cross, total = directions[varying, 1:] @ covariance[-1, :-1], max(covariance[-1, -1], 0)

    ridges = RIDGES[:, None] / n
    gains = 1 / (values + ridges)
    left = np.maximum(total - gains @ cross**2, LEAST_VARIANCE * max(total, 1))
    evidence = -((n - 1) * np.log(left) + np.log1p(values / ridges).sum(axis=1)) / 2
    evidence -= np.abs(np.log(RIDGES)) / 2  # with fewer rows than inputs, any line would fit
    chances = np.exp(evidence - evidence.max())
    chances /= chances.sum()

    intercept, ridge = np.eye(1, len(mean)), max(np.exp(chances @ np.log(RIDGES)), 1e-6)
    return Line(
        mean[-1] * intercept[0] + (chances @ gains * cross) @ directions[varying],
        float(chances @ left) * n / max(n - 3, 0.5),
        1 + float(chances @ gains @ values),
        directions[varying] / np.sqrt(values)[:, None],
        values,
        np.vstack([intercept / n**0.5, directions / np.sqrt(n * everywhere + ridge)[:, None]]),
    )
