"""Run EM on a sample of rows, and score its fits so that those of any size can be compared.

A fit's score is its log-likelihood, less BIC's penalty for each expert and a penalty for the gate.
A gated fit also gains by how much it lowers the squared error, and its gate is fitted to both.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamspec.solvers.mixture_regression import (
    GATE_PRECISION,
    NOISE_PRIOR,
    ExpertParams,
    ExpertPosterior,
    LinePrior,
    WeightedPoints,
    e_step,
    expert_grams,
    gate_derivatives,
    gate_probabilities,
    gate_step,
    m_step,
    update_missing_noise,
    weighted_grams,
)
from streamspec.solvers.ridge import RidgeLine
from streamspec.types import Floats

GATE_PENALTY = 1.5
"""Nats for each of the gate's slopes. By chance alone, a slope gains half a nat."""
SQUARED_ERROR_WEIGHT = 3.0
"""How many times a gated fit's squared error counts in its score.

Likelihood alone would rather split a tight line in two than explain the large errors.
"""
MAX_FREE_MSE_RATIO = 2.0
"""A gated fit that predicts worse than the line loses nothing for it, since the line then predicts.

Beyond this ratio it does lose, or it would gain by leaving whole regimes to the outlier component.
"""
SPIKE_WEIGHT = 8.0
"""How many times the rows of the target's largest spike, such as a flat price, count in a score.

A point mass is infinitely likelier than any density, but the prior on the noise hides that.
"""
MIN_SPIKE_ROWS, MIN_SPIKE_SHARE, MIN_SPIKE_RATIO = 8, 0.01, 4.0
"""A spike has so many rows, this share of all, and so many times the rows of each neighbour."""
MAX_ERROR = 30.0
"""Errors are capped at so many standard deviations of y, so that no outlier decides a score."""
MAX_MOMENTUM = 1.0
N_FIRST_GATE_STEPS = 3
"""A start takes so many Newton steps for its gate, or the first E-step would blur its rows."""
STEPS_PER_ROUND, MAX_ROUNDS = 5, 30
TOLERANCE = 0.003
"""A fit has converged when a step gains less than so many nats for each coefficient."""
SMALL_SAMPLE_ROWS = 1500
PATIENCE = 25
"""A fit is dropped if, at its present rate, it needs more steps than this to reach the best."""


def prior_from_line(line: RidgeLine) -> LinePrior:
    """Centre the experts' prior on the line, or on zero if outliers have ruined the line."""
    is_sound = line.noise_variance < MAX_ERROR**2
    return LinePrior(line.coefficients * is_sound, line.noise_variance if is_sound else 1)


def find_spikes(targets: Floats) -> Floats:
    """Return the target values that repeat far more often than rounding explains, commonest first.

    >>> find_spikes(np.repeat([1.0, 2, 3, 4, 5, 6], [40, 30, 20, 5, 90, 2]))
    array([5.])
    """
    values, counts = np.unique(targets, return_counts=True)
    padded = np.concatenate([[0, 0], counts, [0, 0]])
    neighbours = np.max([padded[:-4], padded[1:-3], padded[3:-1], padded[4:]], axis=0)
    least = max(MIN_SPIKE_ROWS, MIN_SPIKE_SHARE * len(targets))
    is_spike = counts >= np.maximum(least, MIN_SPIKE_RATIO * neighbours)
    spikes: Floats = values[is_spike][np.argsort(-counts[is_spike], kind="stable")]
    return spikes


def emphasise_spike(targets: Floats, spikes: Floats) -> Floats:
    """Return how many times each row's log-likelihood counts in a score."""
    return np.where(targets == spikes[0], SPIKE_WEIGHT, 1) if len(spikes) else np.ones(len(targets))


def squared_errors(posterior: ExpertPosterior, data: WeightedPoints, line: RidgeLine) -> Floats:
    """Return the (2, n) capped squared errors of the line, and of the mixture's mean."""
    of_line = data.targets - line.coefficients @ data.inputs
    return _square_and_cap(np.array([of_line, _errors_of_mean(posterior)]))


def differentiate_score(
    posterior: ExpertPosterior, data: WeightedPoints, mse: float
) -> tuple[Floats, Floats]:
    """Return the score's gradient and curvature in the gate, given the mixture's squared error."""
    return gate_derivatives(posterior, data, SQUARED_ERROR_WEIGHT / (mse + 1e-14), MAX_ERROR)


def _errors_of_mean(posterior: ExpertPosterior) -> Floats:
    errors: Floats = np.einsum("kn,kn->n", posterior.gate_probabilities, posterior.residuals)
    return errors


def _square_and_cap(errors: Floats) -> Floats:
    return np.minimum(errors * errors, MAX_ERROR**2)


def _extrapolate(new: ExpertParams, old: ExpertParams | None, momentum: float) -> ExpertParams:
    if old is None or not momentum:
        return new
    lines = new.lines + momentum * (new.lines - old.lines)
    gate = new.gate + momentum * (new.gate - old.gate) if new.is_gated else new.gate
    return ExpertParams(lines, new.variances, gate)


class SampleFit(NamedTuple):
    """A mixture, with its E-step and its score on the sample."""

    params: ExpertParams
    is_gated: bool  # whether EM fits a gate, which may still have no slopes
    posterior: ExpertPosterior
    counts: Floats  # (k,); each expert's total responsibility
    dof: Floats  # (k,); each line's degrees of freedom
    log_likelihood: float
    mse: float  # of the mixture's mean on new rows, if it has a gate
    score: float
    last_gain: float = np.inf  # by how much the last step changed the score
    plain_step: ExpertParams | None = None  # where the last step led before momentum was added
    n_ascents: int = 0  # the steps since the score last fell

    @property
    def k(self) -> int:
        """The number of experts."""
        return len(self.params)


@dataclass(frozen=True)
class SampleEM:
    """EM on fixed data, with the least-squares line of the whole stream as prior and baseline."""

    data: WeightedPoints
    line: RidgeLine
    spikes: Floats = field(default_factory=lambda: np.zeros(0))  # as from `find_spikes`
    tolerance: float = 0.0  # nats a row; see `has_converged`

    @cached_property
    def prior(self) -> LinePrior:
        """The prior on each expert's line."""
        return prior_from_line(self.line)

    @cached_property
    def n(self) -> float:
        """The effective sample size."""
        return float(self.data.weights.sum())

    @property
    def single_expert(self) -> ExpertParams:
        """The prior's mean as a mixture of one expert."""
        return ExpertParams.without_gate(self.prior.mean[None], self.prior.variance)

    def evaluate(
        self, params: ExpertParams, dof: Floats | None = None, is_gated: bool = False
    ) -> SampleFit:
        """Run an E-step, and score the parameters. By default each has the line's `dof`."""
        posterior = e_step(params, self.data)
        is_gated = is_gated or params.is_gated
        if dof is None:
            dof = np.full(len(params), self.line.dof)
        counts = posterior.responsibilities @ self.data.weights
        penalty = (float(dof.sum()) + 2 * len(dof)) * math.log(self.n + 1) / 2
        if is_gated:
            penalty += GATE_PENALTY * ((len(dof) - 1) * self.line.rank + 2)
        log_likelihood = float(posterior.log_densities @ self.data.weights)
        score = float(posterior.log_densities @ self.score_weights) - penalty
        mse = math.inf
        if is_gated:
            mse = self.estimate_mse(posterior, dof, is_gated)[1]
            score += self._score_squared_error(mse, posterior, counts)
        if not math.isfinite(score):
            score = -1e300
        return SampleFit(params, is_gated, posterior, counts, dof, log_likelihood, mse, score)

    def adopt(self, fit: SampleFit) -> SampleFit:
        """Score a fit that was made to other rows."""
        return self.evaluate(fit.params, fit.dof, fit.is_gated)

    def thin(self, n_rows: int) -> "SampleEM":
        """Return EM on so many evenly spaced rows, or on all if that would save little."""
        points, weights, indicators = self.data
        if self.n < 1.5 * n_rows:
            return self
        rows = np.linspace(0, len(weights) - 1, int(n_rows * len(weights) / self.n)).astype(int)
        thinned = WeightedPoints(points.take(rows, axis=1), weights[rows], indicators)
        return replace(self, data=thinned)

    def estimate_mse(
        self, posterior: ExpertPosterior, dof: Floats, is_gated: bool
    ) -> tuple[float, float]:
        """Estimate the mean squared errors of the line and of the mixture on new rows.

        This is generalised cross-validation. The parameters that the mixture adds count twice,
        since it was picked from many.
        """
        gate_dof = (len(dof) - 1) * self.line.rank if is_gated else 0
        mixture_dof = 2 * (float(dof.sum()) + gate_dof) - self.line.dof
        return self._line_mse, self._cross_validate(_errors_of_mean(posterior), mixture_dof)

    def fit_to_responsibilities(
        self,
        responsibilities: Floats,
        template: ExpertParams,
        is_gated: bool,
        gate: Floats | None = None,
    ) -> SampleFit:
        """Start with an M-step from (k, n) responsibilities, and the template's first noise.

        The gate's Newton steps start from `gate`, or else from constant weights.
        """
        responsibilities = np.ascontiguousarray(responsibilities)
        counts = responsibilities @ self.data.weights
        start = template.take(np.zeros(len(counts), np.intp)).with_weights(counts)
        grams = weighted_grams(self.data.points, responsibilities * self.data.weights)
        params, dof = m_step(start, grams, counts, self.prior)
        if is_gated:
            params = params if gate is None else replace(params, gate=gate)
            posterior = e_step(params, self.data)._replace(responsibilities=responsibilities)
            for _ in range(N_FIRST_GATE_STEPS):
                probabilities = gate_probabilities(params.gate, self.data.inputs)
                posterior = posterior._replace(gate_probabilities=probabilities)
                params = self._update_gate(params, posterior)
        return self.evaluate(params, dof, is_gated)

    def fit_noise(self, params: ExpertParams) -> SampleFit:
        """Fit the noise of a mixture without a gate, and leave its lines and weights alone."""
        fit = self.evaluate(params)
        weights = np.exp(params.gate[:, 0])
        for _ in range(4):
            posterior = fit.posterior
            squares = (posterior.responsibilities * posterior.residuals**2) @ self.data.weights
            prior_square = NOISE_PRIOR * squares.sum() / (fit.counts.sum() + 1e-9)
            noise = (squares + prior_square) / (fit.counts + 1) + self.prior.min_noise
            fit = self.evaluate(ExpertParams.without_gate(params.lines, noise, weights))
        return fit

    def fit_missing_noise(self, fit: SampleFit) -> SampleFit:
        """Fit only the noise that missing values add, which online EM cannot learn."""
        for _ in range(STEPS_PER_ROUND if len(self.data.indicators) else 0):
            params = update_missing_noise(fit.params, fit.posterior, self.data)
            fit = self.evaluate(params, fit.dof, fit.is_gated)
        return fit

    def step(self, fit: SampleFit) -> SampleFit:
        """Take one step of EM, with one Newton step for the gate.

        Plain EM sharpens a gate very slowly. So steps have momentum until the score falls, as
        in O'Donoghue and Candès, "Adaptive Restart for Accelerated Gradient Schemes".
        """
        params, posterior = fit.params, fit.posterior
        grams = expert_grams(posterior, params, self.data)
        if len(self.data.indicators):
            params = update_missing_noise(params, posterior, self.data)
        params, dof = m_step(params, grams, fit.counts, self.prior)
        if fit.is_gated:
            params = self._update_gate(params, posterior, fit.mse)
        else:
            params = params.with_weights(fit.counts)
        momentum = MAX_MOMENTUM * fit.n_ascents / (fit.n_ascents + 2)
        new = self.evaluate(_extrapolate(params, fit.plain_step, momentum), dof, fit.is_gated)
        n_ascents = fit.n_ascents + 1 if new.score > fit.score else 0
        if momentum and not n_ascents:
            new = self.evaluate(params, dof, fit.is_gated)
        gain = new.score - fit.score
        return new._replace(last_gain=gain, plain_step=params, n_ascents=n_ascents)

    def has_converged(self, fit: SampleFit) -> bool:
        """Say whether the last step gained too little to take another."""
        least = TOLERANCE * float(fit.dof.sum()) * (3 if fit.is_gated else 1)
        # A gate goes on sharpening long after that matters, and a small sample is imprecise anyway.
        # The noise of gaps converges slowly, however, and online EM would keep its bias.
        if fit.is_gated or (self.n < SMALL_SAMPLE_ROWS and not len(self.data.indicators)):
            least = max(least, self.tolerance * max(self.n, SMALL_SAMPLE_ROWS))
        return fit.last_gain < least

    def run(self, starts: list[SampleFit]) -> SampleFit:
        """Run EM from several starts by successive halving, and return the best fit."""
        fits = starts
        for _ in range(MAX_ROUNDS):
            best_score = max(fit.score for fit in fits)
            fits = [self._run_round(fit, best_score) for fit in fits]
            best, *others = sorted(fits, key=lambda fit: -fit.score)
            others = [f for f in others if f.score + PATIENCE * f.last_gain > best.score + 1]
            fits = [best, *others][: max(len(fits) // 2 + 1, 2)]
            if all(self.has_converged(fit) for fit in fits):
                break
        return fits[0]

    def _run_round(self, fit: SampleFit, best_score: float) -> SampleFit:
        for _ in range(STEPS_PER_ROUND):
            can_catch_up = fit.score + 2 * PATIENCE * fit.last_gain > best_score
            if self.has_converged(fit) or not can_catch_up:
                break
            fit = self.step(fit)
        return fit

    @cached_property
    def score_weights(self) -> Floats:
        """The weight of each row's log density in a score."""
        return self.data.weights * emphasise_spike(self.data.targets, self.spikes)

    @cached_property
    def _line_mse(self) -> float:
        errors = self.data.targets - self.line.coefficients @ self.data.inputs
        return self._cross_validate(errors, self.line.dof)

    def _cross_validate(self, errors: Floats, dof: float) -> float:
        mse = float(_square_and_cap(errors) @ self.data.weights) / self.n
        return (mse + self.prior.min_noise) / max(1 - dof / self.n, 1e-3) ** 2

    def _update_gate(
        self, params: ExpertParams, posterior: ExpertPosterior, mse: float = math.inf
    ) -> ExpertParams:
        gradient, curvature = differentiate_score(posterior, self.data, mse)
        gradient[:, 1:] -= GATE_PRECISION * params.gate[:, 1:]
        gate = params.gate + gate_step(gradient, curvature)
        return ExpertParams(params.lines, params.variances, gate)

    def _score_squared_error(self, mse: float, posterior: ExpertPosterior, counts: Floats) -> float:
        """Return what a gated fit gains by predicting better than one line."""
        # Outliers may have ruined the line. The mean of the experts is then the better baseline.
        baseline = min(
            self._line_mse, self._cross_validate(counts / self.n @ posterior.residuals, 0)
        )
        ratio = baseline / mse
        if ratio < 1:
            ratio = min(MAX_FREE_MSE_RATIO * ratio, 1)
        return SQUARED_ERROR_WEIGHT * self.n / 2 * math.log(ratio + 1e-300)
