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

from streamspec.kernels import regression as kernels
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
"""For wider points it is faster to call BLAS, and to skip those that have next to no weight."""
MAX_MISSING_INFORMATION = 0.98
MIN_INFORMATION_POINTS = 3.0
"""The inflation leaves out directions with less information, in which a stray point decides it."""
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
        return bool(np.count_nonzero(self.gate[:, 1:]))

    def with_weights(self, weights: Floats) -> "ExpertParams":
        """Replace the gate by constant mixing weights in these proportions."""
        weights = weights / (weights.sum() + 1e-300) + MIN_MIXING_WEIGHT
        gate = np.zeros(self.lines.shape)
        gate[:, 0] = np.log(weights / weights.sum())
        return ExpertParams(self.lines, self.variances, gate)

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


def gate_probabilities(gate: Floats, inputs: Floats) -> Floats:
    """Return the (k, n) probabilities of the experts, or (k, 1) if the gate has no slopes."""
    logits = gate @ inputs if np.count_nonzero(gate[:, 1:]) else gate[:, :1].copy()
    kernels.softmax(logits, np.empty((2, logits.shape[1])))
    return logits


def e_step(params: ExpertParams, data: WeightedPoints) -> ExpertPosterior:
    """Compute each point's density, and the experts' responsibilities for it."""
    z, y = data.inputs, data.targets
    residuals = params.lines @ z
    np.subtract(y, residuals, out=residuals)
    variances = params.variances[:, :1].copy()
    if len(data.indicators):
        variances = variances + params.variances[:, data.indicators] @ z[data.indicators].clip(0)
    gate = gate_probabilities(params.gate, z)
    responsibilities, densities = np.empty(residuals.shape), OUTLIER_WEIGHT / np.pi / (1 + y * y)
    kernels.assign_points(residuals, variances, gate, densities, responsibilities)
    return ExpertPosterior(responsibilities, gate, residuals, variances, np.log(densities))


def weighted_grams(points: Floats, weights: Floats) -> Floats:
    """Return Σ w vvᵀ for each row of the (k, n) weights."""
    grams = np.zeros((len(weights), len(points), len(points)))
    if len(points) <= MAX_DENSE_WIDTH:
        points, weights = np.ascontiguousarray(points), np.ascontiguousarray(weights)
        kernels.add_grams(points, weights, np.empty(kernels.CHUNK_POINTS), grams)
        return grams
    for gram, roots in zip(grams, np.sqrt(weights), strict=True):
        kept = roots > 1e-3 * roots.max(initial=0)
        scaled = points.compress(kept, axis=1)
        scaled *= roots[kept]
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
    ridge = _line_ridges(grams, noise, prior)
    return np.linalg.inv(grams[:, :-1, :-1] + ridge[:, None] * np.eye(ridge.shape[1])), ridge


def fit_lines(grams: Floats, noise: Floats, prior: LinePrior) -> tuple[Floats, Floats, Floats]:
    """Return each Gram matrix's line, its degrees of freedom, and its sum of squared residuals."""
    gradients = grams[:, :-1, -1] - grams[:, :-1, :-1] @ prior.mean
    steps, dof = _solve_ridges(grams, _line_ridges(grams, noise, prior), gradients)
    lines = prior.mean + steps
    rows = np.empty(grams.shape[:2])
    rows[:, :-1], rows[:, -1] = lines, -1
    squares = (rows[:, None] @ grams @ rows[..., None]).ravel()
    return lines, dof, np.maximum(squares, 0)


def m_step(
    params: ExpertParams, grams: Floats, counts: Floats, prior: LinePrior
) -> tuple[ExpertParams, Floats]:
    """Update the lines and their noise, and return them with each line's degrees of freedom.

    `counts` is the total responsibility of each expert. The gate has its own step.
    """
    lines, dof, squares = fit_lines(grams, params.noise, prior)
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
    posterior: ExpertPosterior, data: WeightedPoints, precision: float, max_error: float
) -> tuple[Floats, Floats]:
    """Return the gate's (k, D) gradient, and the (k, D, D) diagonal blocks of its curvature.

    The objective is EM's, less `precision` times half the squared errors of the mixture's mean,
    which are capped at `max_error`. That term's curvature is Gauss and Newton's.
    """
    responsibilities, gate, residuals = posterior[:3]
    k, n = residuals.shape
    if gate.shape[1] < n:
        gate = gate.repeat(n, axis=1)
    scratch, derivatives = np.zeros((2, n)), np.empty((2, k, n))
    kernels.differentiate_logits(
        responsibilities, gate, residuals, data.weights, precision, max_error, scratch, derivatives
    )
    return derivatives[0] @ data.inputs.T, weighted_grams(data.inputs, derivatives[1])


def gate_step(gradient: Floats, curvature: Floats) -> Floats:
    """Return the gate's Newton step, damped because all the experts step at once."""
    k = len(gradient)
    ridges = GATE_PRECISION + 1e-11 * curvature.diagonal(0, 1, 2)
    steps, _ = _solve_ridges(curvature, ridges, gradient.copy())
    step: Floats = (steps - steps.sum(axis=0) / k) * ((k - 1) / k)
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


def _line_ridges(grams: Floats, noise: Floats, prior: LinePrior) -> Floats:
    ridges: Floats = 1e-11 * (grams.diagonal(0, 1, 2)[:, :-1] + 1)
    ridges[:, 1:] += noise[:, None] / (2 * prior.variance)
    return ridges


def _solve_ridges(matrices: Floats, ridges: Floats, vectors: Floats) -> tuple[Floats, Floats]:
    """Return the solutions, for which `vectors` may be reused, and their degrees of freedom."""
    k, width = ridges.shape
    matrices, ridges, vectors = map(np.ascontiguousarray, (matrices, ridges, vectors))
    dof = np.zeros(k)
    kernels.solve_ridges(matrices, ridges, vectors, np.empty((2, width, width)), dof)
    return vectors, dof


def _whitened_scores(inputs: Floats, residuals: Floats, weights: Floats) -> Floats:
    """Return one expert's scores for its coefficients, and then for its noise and its weight.

    They are scaled so that the complete-data information is the identity.
    """
    gram = (inputs * weights) @ inputs.T
    values, vectors = np.linalg.eigh(gram)
    of_one_point = gram[0, 0] / (weights.sum() + 1e-9)
    is_identified = values > MIN_INFORMATION_POINTS * of_one_point + 1e-9 * values[-1] + 1e-30
    whitening = vectors[:, is_identified] / np.sqrt(values[is_identified])
    of_line = whitening.T @ inputs * residuals
    of_others = np.array([(residuals**2 - 1) / 2**0.5, np.ones_like(residuals)])
    return np.vstack([of_line, of_others / np.sqrt(weights.sum() + 1e-9)])
