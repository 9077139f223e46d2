"""EM on the sample, for many candidates at once, with the effort going to the leaders."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamspec.solvers import regimes as em
from streamspec.solvers.regimes import Expectation, Prior, Regimes, Rows
from streamspec.solvers.ridge import Line
from streamspec.types import Floats

GATE_COST = 1.5
"""Nats for each of the gate's slopes. By chance alone, one gains a half."""
ACCURACY = 3.0
"""Likelihood alone would rather split a tight line in two than explain the large errors. So a
gated fit is also scored by its squared error, which counts this many times."""
LARGEST_ERROR = 30.0
"""Standard deviations of y. One wild target must not hide what predicts the others better."""
HEAT, MOST_HEATS = 5, 30
"""Steps between the cuts of a race, and how many such heats a fit may run."""
SETTLED = 0.003
"""Nats a step, for each coefficient."""
PATIENCE = 25
"""A fit is dropped if, at its pace, it needs more steps than this to catch up."""


def prior_around(line: Line) -> Prior:
    """A flat one, if wild targets have ruined the line."""
    is_sound = line.variance < LARGEST_ERROR**2
    return Prior(line.coefficients * is_sound, line.variance if is_sound else 1)


def squared_errors(seen: Expectation, rows: Rows, line: Line) -> Floats:
    """Of the line's prediction for each row, and of the mixture's."""
    of_line = rows.points[-1] - line.coefficients @ rows.points[:-1]
    return _capped_squares(np.array([of_line, (seen.chances * seen.errors).sum(axis=0)]))


def _capped_squares(errors: Floats) -> Floats:
    return np.minimum(errors * errors, LARGEST_ERROR**2)


class Fit(NamedTuple):
    regimes: Regimes
    is_gated: bool
    seen: Expectation
    counts: Floats
    dof: Floats
    score: float  # the log-likelihood, less a cost for each parameter
    pace: float = np.inf  # the last step's gain

    @property
    def is_settled(self) -> bool:
        return bool(self.pace < SETTLED * self.dof.sum() * (1 + 2 * self.is_gated))


@dataclass(frozen=True)
class Fitter:
    rows: Rows
    line: Line

    @cached_property
    def prior(self) -> Prior:
        return prior_around(self.line)

    @property
    def n(self) -> float:
        return float(self.rows.weights.sum())

    @property
    def single(self) -> Regimes:
        return Regimes.of(self.prior.centre[None], self.prior.variance)

    def start(self, regimes: Regimes, dof: Floats | None = None, is_gated: bool = False) -> Fit:
        seen, is_gated = em.expect(regimes, self.rows), is_gated or regimes.is_gated
        dof = np.full(len(regimes), self.line.dof) if dof is None else dof
        cost = (dof.sum() + 2 * len(dof)) * np.log(self.n + 1) / 2
        cost += is_gated * GATE_COST * ((len(dof) - 1) * len(self.line.variances) + 2)
        score = float(seen.log_densities @ self.rows.weights - cost)
        counts = seen.responsibilities @ self.rows.weights
        if is_gated:
            of_line, of_mixture = self.errors(seen, dof, is_gated)
            ungated = _capped_squares(counts @ seen.errors / self.n) @ self.rows.weights / self.n
            of_line = min(of_line, ungated + of_mixture / 1e9)  # in case the line is ruined
            score += ACCURACY * self.n / 2 * max(float(np.log(of_line / of_mixture)), 0)
        return Fit(regimes, is_gated, seen, counts, dof, score if np.isfinite(score) else -1e300)

    def errors(self, seen: Expectation, dof: Floats, is_gated: bool) -> Floats:
        """What the line and the mixture can expect on new rows, by generalised cross-validation.
        The mixture's own parameters count twice, since it was picked from many."""
        gate_dof = is_gated * (len(dof) - 1) * len(self.line.variances)
        used = np.array([self.line.dof, 2 * (dof.sum() + gate_dof) - self.line.dof]) / self.n
        errors = squared_errors(seen, self.rows, self.line) @ self.rows.weights / self.n
        expected: Floats = (errors + self.prior.least_noise) / np.maximum(1 - used, 1e-3) ** 2
        return expected

    def claiming(self, claims: Floats, like: Regimes, is_gated: bool) -> Fit:
        """A start in which each expert has these shares of the rows. `like` lends its noise."""
        counts, k = claims @ self.rows.weights, len(claims)
        blank = like.take(np.zeros(k, np.intp)).weighted(counts)
        grams = em.weighted_grams(self.rows.points, claims * self.rows.weights)
        regimes, dof = em.maximise(blank, grams, counts, self.prior)
        for _ in range(2 * is_gated):
            chances = np.exp(em.log_softmax(regimes.gate @ self.rows.points[:-1]))
            regimes = self._gated(regimes, claims, chances)
        return self.start(regimes, dof, is_gated)

    def step(self, fit: Fit) -> Fit:
        regimes, seen, rows = fit.regimes, fit.seen, self.rows
        grams = em.line_grams(seen, regimes, rows)
        if len(rows.gaps):
            regimes = replace(regimes, variances=em.with_gap_noise(regimes, seen, rows))
        new, dof = em.maximise(regimes, grams, fit.counts, self.prior)
        if fit.is_gated:
            new = self._gated(new, seen.responsibilities, seen.chances)
        stepped = self.start(new if fit.is_gated else new.weighted(fit.counts), dof, fit.is_gated)
        return stepped._replace(pace=abs(stepped.score - fit.score))

    def attuned(self, fit: Fit) -> Fit:
        """With the noise of its gaps fitted, and all else as it is."""
        for _ in range(HEAT * bool(len(self.rows.gaps))):
            variances = em.with_gap_noise(fit.regimes, fit.seen, self.rows)
            fit = self.start(replace(fit.regimes, variances=variances), fit.dof)
        return fit

    def race(self, fits: list[Fit]) -> Fit:
        """The best once it has settled. After each heat the slower half drops out."""
        for _ in range(MOST_HEATS):
            lead = max(fit.score for fit in fits)
            fits = sorted((self._heat(fit, lead) for fit in fits), key=lambda fit: -fit.score)
            hopeful = (f for f in fits[1:] if f.score + PATIENCE * f.pace > fits[0].score + 1)
            fits = [fits[0], *hopeful][: max(len(fits) // 2 + 1, 2)]
            if all(fit.is_settled for fit in fits):
                break
        return fits[0]

    def _heat(self, fit: Fit, lead: float) -> Fit:
        for _ in range(HEAT):
            if not fit.is_settled and fit.score + 2 * PATIENCE * fit.pace > lead:
                fit = self.step(fit)
        return fit

    def _gated(self, regimes: Regimes, claims: Floats, chances: Floats) -> Regimes:
        gradient, curvature = em.gate_terms(claims, chances, self.rows)
        gradient[:, 1:] -= em.GATE_PRECISION * regimes.gate[:, 1:]
        return replace(regimes, gate=regimes.gate + em.gate_step(gradient, curvature))
