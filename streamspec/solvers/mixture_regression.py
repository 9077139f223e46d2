"""The steps of EM for a mixture of linear regressions with a softmax gate.

After Jacobs, Jordan, Nowlan and Hinton, "Adaptive Mixtures of Local Experts". There are k experts
and n points. A point is a column v = (z, y), where the inputs z = (1, x) have D entries, and x and
y are scaled to vary by about 1. The density of y is

    Σₕ softmax(gate @ z)ₕ · Normal(y; linesₕ @ z, variancesₕ @ z) + OUTLIER_WEIGHT · Cauchy(y).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers

OUTLIER_WEIGHT = 1e-4
"""The weight of the Cauchy component, which takes the points that are far from every line."""
NOISE_PRIOR = 0.1
"""Each expert has a pseudo-point with this share of the pooled variance, so none can collapse."""
GATE_PRECISION = 0.05
"""The precision of the Gaussian prior on the gate's slopes."""
MIN_MIXING_WEIGHT = 1e-5
MAX_DENSE_WIDTH = 24
"""For wider points it is faster to skip those that have next to no weight."""
MAX_MISSING_INFORMATION = 0.98
MAX_INFORMATION_PARAMETERS = 200
"""With more coefficients, the inflation is measured on the first inputs, which are typical."""


class WeightedPoints(NamedTuple):
    """The data that EM fits."""

    points: Floats  # (D + 1, n)
    weights: Floats  # (n,); they add up to the effective sample size
    indicators: Integers  # the inputs that are 1 where a value is missing, which adds noise

    @property
    def inputs(self) -> Floats:
        """The (D, n) inputs z."""
        return self.points[:-1]

    @property
    def targets(self) -> Floats:
        """The (n,) targets y."""
        targets: Floats = self.points[-1]
        return targets


class LinePrior(NamedTuple):
    """A Gaussian prior on each expert's slopes, around those of the least-squares line."""

    mean: Floats  # (D,)
    variance: float  # of the points around that line, which is about how much the experts differ

    @property
    def min_noise(self) -> float:
        """The floor on an expert's noise variance."""
        return 1e-6 * min(self.variance, 1) + 1e-14


class ExpertPosterior(NamedTuple):
    """The result of an E-step."""

    responsibilities: Floats  # (k, n); what a column lacks of 1 belongs to the outlier component
    gate_probabilities: Floats  # (k, n), or (k, 1) without a gate
    residuals: Floats  # (k, n)
    variances: Floats  # (k, n), or (k, 1) without missing values
    log_densities: Floats  # (n,)


@stored("regimes")
@dataclass(frozen=True)
class ExpertParams:
    """The mixture's parameters. Each is (k, D), and each of its rows is a linear function of z."""

    lines: Floats
    variances: Floats  # the noise, and what each missing value adds to it
    gate: Floats  # the logits; without slopes, these are the logarithms of the mixing weights

    def __len__(self) -> int:
        return len(self.lines)

    @classmethod
    def without_gate(
        cls, lines: Floats, noise: Floats | float, weights: Floats | None = None
    ) -> "ExpertParams":
        """Build a mixture with constant noise variances and mixing weights, by default equal."""
        variances = np.zeros_like(lines)
        variances[:, 0] = noise
        weights = np.ones(len(lines)) if weights is None else weights
        return cls(lines, variances, np.zeros_like(lines)).with_weights(weights)

    @property
    def noise(self) -> Floats:
        """Each expert's noise variance where no value is missing."""
        return self.variances[:, 0]

    @property
    def is_gated(self) -> bool:
        """Whether the experts' probabilities depend on x."""
        return bool(self.gate[:, 1:].any())

    def with_weights(self, weights: Floats) -> "ExpertParams":
        """Replace the gate by constant mixing weights in these proportions."""
        weights = weights / (weights.sum() + 1e-300) + MIN_MIXING_WEIGHT
        gate = np.zeros_like(self.lines)
        gate[:, 0] = np.log(weights / weights.sum())
        return replace(self, gate=gate)

    def take(self, experts: Integers) -> "ExpertParams":
        """Select experts by position."""
        return ExpertParams(self.lines[experts], self.variances[experts], self.gate[experts])

    def concatenate(self, other: "ExpertParams") -> "ExpertParams":
        """Append another mixture's experts."""
        return ExpertParams(
            np.vstack([self.lines, other.lines]),
            np.vstack([self.variances, other.variances]),
            np.vstack([self.gate, other.gate]),
        )


def log_softmax(logits: Floats) -> Floats:
    """Normalise each column of logits. The floor avoids subnormal numbers, which are slow."""
    shifted: Floats = logits - logits.max(axis=0)
    shifted -= np.log(np.exp(np.maximum(shifted, -100)).sum(axis=0))
    return np.maximum(shifted, -100)


def e_step(params: ExpertParams, data: WeightedPoints) -> ExpertPosterior:
    """Compute each point's density, and the experts' responsibilities for it."""
    z, y = data.inputs, data.targets
    residuals = y - params.lines @ z
    variances = params.variances[:, :1]
    if len(data.indicators):
        variances = variances + params.variances[:, data.indicators] @ z[data.indicators].clip(0)
    log_gate = log_softmax(params.gate @ z if params.is_gated else params.gate[:, :1])
    log_joint = residuals * residuals
    log_joint *= -0.5 / variances
    log_joint += log_gate - np.log(2 * np.pi * variances) / 2
    joint = np.exp(np.maximum(log_joint, -200, out=log_joint))
    joint *= log_joint > -200
    densities = joint.sum(axis=0) + OUTLIER_WEIGHT / np.pi / (1 + y * y)
    joint /= densities
    return ExpertPosterior(joint, np.exp(log_gate), residuals, variances, np.log(densities))


def weighted_grams(points: Floats, weights: Floats) -> Floats:
    """Return Σ w vvᵀ for each row of the (k, n) weights."""
    grams = np.empty((len(weights), len(points), len(points)))
    for gram, roots in zip(grams, np.sqrt(weights), strict=True):
        if len(points) > MAX_DENSE_WIDTH:
            kept = roots > 1e-3 * roots.max(initial=0)
            scaled = points.compress(kept, axis=1)
            scaled *= roots[kept]
        else:
            scaled = points * roots
        np.matmul(scaled, scaled.T, out=gram)
    return grams


def expert_grams(posterior: ExpertPosterior, params: ExpertParams, data: WeightedPoints) -> Floats:
    """Return the (k, D + 1, D + 1) sufficient statistics of the lines.

    A point counts for less, the more noise its missing values add.
    """
    weights = posterior.responsibilities * data.weights
    if len(data.indicators):
        weights *= params.noise[:, None] / posterior.variances
    return weighted_grams(data.points, weights)


def invert_grams(grams: Floats, noise: Floats, prior: LinePrior) -> tuple[Floats, Floats]:
    """Return each line's posterior covariance over its noise, and the prior's (k, D) ridge."""
    inputs = grams[:, :-1, :-1]
    ridge = 1e-11 * (np.einsum("kii->ki", inputs) + 1)
    ridge[:, 1:] += noise[:, None] / (2 * prior.variance)
    return np.linalg.inv(inputs + ridge[:, None] * np.eye(ridge.shape[1])), ridge


def m_step(
    params: ExpertParams, grams: Floats, counts: Floats, prior: LinePrior
) -> tuple[ExpertParams, Floats]:
    """Update the lines and their noise, and return them with each line's degrees of freedom.

    `counts` is the total responsibility of each expert. The gate has its own step.
    """
    inverses, ridge = invert_grams(grams, params.noise, prior)
    gradients = grams[:, :-1, -1] - grams[:, :-1, :-1] @ prior.mean
    lines = prior.mean + np.einsum("kij,kj->ki", inverses, gradients)
    dof = (1 - np.einsum("kii->ki", inverses) * ridge).sum(axis=1)

    residual_rows = np.column_stack([-lines, np.ones(len(lines))])
    squares = np.einsum("ki,kij,kj->k", residual_rows, grams, residual_rows).clip(0)
    residual_dof = np.maximum(counts - dof, 0)
    pooled = (squares.sum() + 1e-3 * params.noise.max()) / (residual_dof.sum() + 1e-3)
    noise = (squares + NOISE_PRIOR * pooled) / (residual_dof + 1)
    variances = params.variances.copy()
    variances[:, 0] = np.maximum(noise, prior.min_noise)
    return ExpertParams(lines, variances, params.gate), dof


def update_missing_noise(
    params: ExpertParams, posterior: ExpertPosterior, data: WeightedPoints
) -> ExpertParams:
    """Update the noise that each missing value adds.

    It is scaled by the ratio of observed to expected squared residuals where the value is missing.
    """
    precisions = posterior.responsibilities * data.weights / posterior.variances
    is_missing = data.points[data.indicators].clip(0).T
    pseudocounts = 1 / posterior.variances.max(axis=1, keepdims=True)
    observed = (precisions * posterior.residuals**2 / posterior.variances) @ is_missing
    expected = precisions @ is_missing
    variances = params.variances.copy()
    before = np.maximum(variances[:, data.indicators], 0.01 * params.noise[:, None])
    variances[:, data.indicators] = before * (observed + pseudocounts) / (expected + pseudocounts)
    return replace(params, variances=variances)


def gate_derivatives(
    responsibilities: Floats, gate_probabilities: Floats, data: WeightedPoints
) -> tuple[Floats, Floats]:
    """Return the gate's (k, D) gradient, and the (k, D, D) diagonal blocks of its curvature."""
    totals = responsibilities.sum(axis=0)
    errors = responsibilities - gate_probabilities * totals
    curvatures = gate_probabilities * (1 - gate_probabilities) * totals
    # A saturated gate has next to no curvature where it is wrong, and Newton's step would diverge.
    curvatures = np.maximum(curvatures, np.abs(errors) / 4)
    curvatures *= curvatures > 1e-3  # they only set the length of a step
    gradient = (errors * data.weights) @ data.inputs.T
    return gradient, weighted_grams(data.inputs, curvatures * data.weights)


def gate_step(gradient: Floats, curvature: Floats) -> Floats:
    """Return the gate's Newton step, damped because all the experts step at once."""
    k, width = gradient.shape
    ridge = GATE_PRECISION + 1e-11 * np.einsum("kii->ki", curvature)
    hessians = curvature + ridge[:, None] * np.eye(width)
    steps = np.linalg.solve(hessians, gradient[..., None])[..., 0]
    step: Floats = (steps - steps.mean(axis=0)) * (k - 1) / k
    return step


def variance_inflation(posterior: ExpertPosterior, data: WeightedPoints) -> Floats:
    """Return each line's coefficient variance, over what it would be if the points had labels.

    After Louis, "Finding the Observed Information Matrix when Using the EM Algorithm". The missing
    information is the posterior covariance of the complete-data score.
    """
    n_inputs = max(MAX_INFORMATION_PARAMETERS // len(posterior.residuals), 2)
    z = data.inputs[:n_inputs]
    second_moments, mean_scores, is_coefficient = [], [], []
    for responsibilities, residuals, variances in zip(
        posterior.responsibilities, posterior.residuals, posterior.variances, strict=True
    ):
        weights = responsibilities * data.weights
        standardised = np.where(responsibilities > 0, residuals / np.sqrt(variances), 0)
        scores = _whitened_scores(z / np.sqrt(variances), standardised, weights)
        second_moments.append((scores * weights) @ scores.T)
        mean_scores.append(scores * responsibilities * np.sqrt(data.weights))
        is_coefficient.append(np.arange(len(scores))[None] < len(scores) - 2)
    means = np.vstack(mean_scores)
    missing, vectors = np.linalg.eigh(block_diag(*second_moments) - means @ means.T)
    inflation = vectors**2 @ (1 / (1 - missing.clip(0, MAX_MISSING_INFORMATION)))
    by_line = block_diag(*is_coefficient)
    mean: Floats = np.maximum(by_line @ inflation / np.maximum(by_line.sum(axis=1), 1), 1)
    return mean


def _whitened_scores(inputs: Floats, residuals: Floats, weights: Floats) -> Floats:
    """Return one expert's scores for its coefficients, and then for its noise and its weight.

    They are scaled so that the complete-data information is the identity.
    """
    values, vectors = np.linalg.eigh((inputs * weights) @ inputs.T)
    is_identified = values > 1e-9 * values[-1] + 1e-30
    whitening = vectors[:, is_identified] / np.sqrt(values[is_identified])
    of_line = whitening.T @ inputs * residuals
    of_others = np.array([(residuals**2 - 1) / 2**0.5, np.ones_like(residuals)])
    return np.vstack([of_line, of_others / np.sqrt(weights.sum() + 1e-9)])
