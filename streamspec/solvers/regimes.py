"""The steps of EM for a mixture of lines, each with its own noise, chosen by a softmax gate.

After Jacobs, Jordan, Nowlan and Hinton, "Adaptive Mixtures of Local Experts". A point is a column
v = (z, y) with z = (1, x), in which x and y vary by about 1.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers

STRAY = 1e-4
"""The weight of a Cauchy component that takes the rows far from every line, so they bend none."""
NOISE_PRIOR = 0.1
"""Each expert has one more row, with this share of the pooled variance, so none can collapse."""
GATE_PRECISION = 0.05
LEAST_SHARE = 1e-5
WIDE = 24
"""With more inputs, it pays to skip the rows that have next to no weight."""


class Rows(NamedTuple):
    points: Floats  # (D + 1, n)
    weights: Floats  # (n,), which add up to the rows' worth as evidence
    gaps: Integers  # the inputs that are 1 where a value is missing, which adds noise


class Prior(NamedTuple):
    """Where an expert has no evidence, it follows the common line."""

    centre: Floats
    variance: float  # of the rows around it, which is about how much the lines differ

    @property
    def least_noise(self) -> float:
        return 1e-6 * min(self.variance, 1) + 1e-14


class Expectation(NamedTuple):
    responsibilities: Floats  # (k, n); what a column lacks of 1 is stray
    chances: Floats  # the gate's, (k, n) or (k, 1)
    errors: Floats  # (k, n)
    variances: Floats  # (k, n) or (k, 1)
    log_densities: Floats  # (n,)


@stored("regimes")
@dataclass(frozen=True)
class Regimes:
    """Three linear functions of z for each expert, as rows."""

    lines: Floats
    variances: Floats  # the noise, and what each gap adds
    gate: Floats  # without slopes, the logarithms of the weights

    def __len__(self) -> int:
        return len(self.lines)

    @classmethod
    def of(cls, lines: Floats, noise: Floats | float, shares: Floats | None = None) -> "Regimes":
        variances = np.zeros_like(lines)
        variances[:, 0] = noise
        equal = np.ones(len(lines))
        return cls(lines, variances, variances).weighted(equal if shares is None else shares)

    @property
    def noise(self) -> Floats:
        return self.variances[:, 0]

    @property
    def is_gated(self) -> bool:
        return bool(self.gate[:, 1:].any())

    def weighted(self, shares: Floats) -> "Regimes":
        """With these weights in place of the gate."""
        gate, shares = np.zeros_like(self.lines), shares / (shares.sum() + 1e-300) + LEAST_SHARE
        gate[:, 0] = np.log(shares / shares.sum())
        return replace(self, gate=gate)

    def take(self, experts: Integers) -> "Regimes":
        return Regimes(self.lines[experts], self.variances[experts], self.gate[experts])

    def joined(self, other: "Regimes") -> "Regimes":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Regimes(*map(np.vstack, pairs))


def log_softmax(logits: Floats) -> Floats:
    shifted: Floats = logits - logits.max(axis=0)
    shifted -= np.log(np.exp(np.maximum(shifted, -100)).sum(axis=0))
    return np.maximum(shifted, -100)  # beyond that, arithmetic on subnormal numbers crawls


def expect(regimes: Regimes, rows: Rows) -> Expectation:
    z, y = rows.points[:-1], rows.points[-1]
    errors, variances = y - regimes.lines @ z, regimes.variances[:, :1]
    if len(rows.gaps):
        variances = variances + regimes.variances[:, rows.gaps] @ z[rows.gaps].clip(0)
    log_chances = log_softmax(regimes.gate @ z if regimes.is_gated else regimes.gate[:, :1])
    exponents = errors * errors
    exponents *= -0.5 / variances
    exponents += log_chances - np.log(2 * np.pi * variances) / 2
    joint = np.exp(np.maximum(exponents, -200, out=exponents))
    joint *= exponents > -200
    densities = joint.sum(axis=0) + STRAY / np.pi / (1 + y * y)
    joint /= densities
    return Expectation(joint, np.exp(log_chances), errors, variances, np.log(densities))


def weighted_grams(points: Floats, weights: Floats) -> Floats:
    """Σ w vvᵀ, for each row of weights."""
    grams = np.empty((len(weights), len(points), len(points)))
    for gram, root in zip(grams, np.sqrt(weights), strict=True):
        if len(points) > WIDE:
            kept = root > 1e-3 * root.max(initial=0)
            scaled = points.compress(kept, axis=1)
            scaled *= root[kept]
        else:
            scaled = points * root
        np.matmul(scaled, scaled.T, out=gram)
    return grams


def line_grams(seen: Expectation, regimes: Regimes, rows: Rows) -> Floats:
    """A row counts for less the more noise its gaps add."""
    weights = seen.responsibilities * rows.weights
    if len(rows.gaps):
        weights *= regimes.noise[:, None] / seen.variances
    return weighted_grams(rows.points, weights)


def posterior(grams: Floats, noise: Floats, prior: Prior) -> tuple[Floats, Floats]:
    """Each line's covariance over its noise, and the ridge that the prior added."""
    inputs = grams[:, :-1, :-1]
    ridge = 1e-11 * (np.einsum("kii->ki", inputs) + 1)
    ridge[:, 1:] += noise[:, None] / (2 * prior.variance)
    return np.linalg.inv(inputs + ridge[:, None] * np.eye(ridge.shape[1])), ridge


def maximise(
    regimes: Regimes, grams: Floats, counts: Floats, prior: Prior
) -> tuple[Regimes, Floats]:
    """New lines and noise, and each line's degrees of freedom."""
    inverse, ridge = posterior(grams, regimes.noise, prior)
    slope = grams[:, :-1, -1] - grams[:, :-1, :-1] @ prior.centre
    lines = prior.centre + np.einsum("kij,kj->ki", inverse, slope)
    dof = (1 - np.einsum("kii->ki", inverse) * ridge).sum(axis=1)
    residuals = np.column_stack([-lines, np.ones(len(lines))])
    squares = np.einsum("ki,kij,kj->k", residuals, grams, residuals).clip(0)
    spare = np.maximum(counts - dof, 0)
    pooled = (squares.sum() + 1e-3 * regimes.noise.max()) / (spare.sum() + 1e-3)
    variances = regimes.variances.copy()
    variances[:, 0] = np.maximum((squares + NOISE_PRIOR * pooled) / (spare + 1), prior.least_noise)
    return Regimes(lines, variances, regimes.gate), dof


def with_gap_noise(regimes: Regimes, seen: Expectation, rows: Rows) -> Floats:
    """The variances, each gap's scaled by how much larger than expected its rows' errors are."""
    trust = seen.responsibilities * rows.weights / seen.variances
    gaps, pseudo = rows.points[rows.gaps].clip(0).T, 1 / seen.variances.max(axis=1, keepdims=True)
    surprise = (trust * seen.errors**2 / seen.variances) @ gaps
    variances = regimes.variances.copy()
    before = np.maximum(variances[:, rows.gaps], 0.01 * regimes.noise[:, None])
    variances[:, rows.gaps] = before * (surprise + pseudo) / (trust @ gaps + pseudo)
    return variances


def gate_terms(claims: Floats, chances: Floats, rows: Rows) -> tuple[Floats, Floats]:
    """The gate's gradient, and each expert's block of its curvature."""
    z, claimed = rows.points[:-1], claims.sum(axis=0)
    misses = claims - chances * claimed
    # A sure gate has next to no curvature where it is wrong, and Newton's step would fly off.
    bends = np.maximum(chances * (1 - chances) * claimed, np.abs(misses) / 4)
    bends *= bends > 1e-3  # it only sets the length of a step
    return (misses * rows.weights) @ z.T, weighted_grams(z, bends * rows.weights)


def gate_step(gradient: Floats, curvature: Floats) -> Floats:
    """Newton's, shortened since all the experts step at once."""
    k, size = gradient.shape
    ridge = GATE_PRECISION + 1e-11 * np.einsum("kii->ki", curvature)
    steps = np.linalg.solve(curvature + ridge[:, None] * np.eye(size), gradient[..., None])[..., 0]
    step: Floats = (steps - steps.mean(axis=0)) * (k - 1) / k
    return step
