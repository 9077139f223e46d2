"""EM on the sample, for many candidates at once, with the effort going to the leaders."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamspec.solvers import regimes as em
from streamspec.solvers.regimes import Expectation, Prior, Regimes, Rows
from streamspec.solvers.ridge import Line
from streamspec.types import Floats

GATE_COST = 1.5
"""Nats for each of the gate's slopes. By chance alone, one gains a half."""
HEAT, MOST_HEATS = 5, 30
"""Steps between the cuts of a race, and how many such heats a fit may run."""
SETTLED = 0.03
"""Nats a step."""
PATIENCE = 25
"""A fit is dropped if, at its pace, it needs more steps than this to catch up."""


def prior_around(line: Line) -> Prior:
    """Lines differ by about as much as the common line errs."""
    precision = np.append(0, np.full(len(line.coefficients) - 1, 0.5 / line.variance))
    return Prior(line.coefficients, precision, 1e-6 * min(line.variance, 1) + 1e-14)


class Fit(NamedTuple):
    regimes: Regimes
    is_gated: bool
    seen: Expectation
    counts: Floats
    dof: Floats
    score: float  # the log-likelihood, less a cost for each parameter
    pace: float = np.inf  # the last step's gain


@dataclass(frozen=True)
class Fitter:
    rows: Rows
    line: Line
    prior: Prior

    @property
    def n(self) -> float:
        return float(self.rows.weights.sum())

    def start(self, regimes: Regimes, dof: Floats | None = None, is_gated: bool = False) -> Fit:
        seen, is_gated = em.expect(regimes, self.rows), is_gated or regimes.is_gated
        dof = np.full(len(regimes), self.line.dof) if dof is None else dof
        cost = (dof.sum() + 2 * len(dof)) * np.log(self.n + 1) / 2
        cost += is_gated * GATE_COST * ((len(dof) - 1) * len(self.line.variances) + 2)
        score = float(seen.log_densities @ self.rows.weights - cost)
        counts = seen.responsibilities @ self.rows.weights
        return Fit(regimes, is_gated, seen, counts, dof, score if np.isfinite(score) else -1e300)

    def claiming(self, claims: Floats, like: Regimes, is_gated: bool) -> Fit:
        """A start in which each expert has these shares of the rows. `like` lends its noise."""
        counts, k = claims @ self.rows.weights, len(claims)
        blank = like.taken(np.zeros(k, np.intp)).weighted(counts)
        grams = em.weighted_grams(self.rows.points, claims * self.rows.weights)
        regimes, dof = em.maximise(blank, grams, counts, self.prior)
        for _ in range(2 * is_gated):
            chances = np.exp(em.log_softmax(regimes.gate @ self.rows.points[:-1]))
            regimes = self._gated(regimes, claims, chances)
        return self.start(regimes, dof, is_gated)

    def step(self, fit: Fit) -> Fit:
        regimes, seen, rows = fit.regimes, fit.seen, self.rows
        new, dof = em.maximise(regimes, em.line_grams(seen, regimes, rows), fit.counts, self.prior)
        if len(rows.gaps):
            new.variances[:, rows.gaps] = em.gap_variances(seen, regimes, rows)
        if fit.is_gated:
            new = self._gated(new, seen.responsibilities, seen.chances)
        stepped = self.start(new if fit.is_gated else new.weighted(fit.counts), dof, fit.is_gated)
        return stepped._replace(pace=abs(stepped.score - fit.score))

    def race(self, fits: list[Fit]) -> Fit:
        """The best once it has settled. After each heat the slower half drops out."""
        for _ in range(MOST_HEATS):
            fits = sorted(map(self._heat, fits), key=lambda fit: -fit.score)
            hopeful = (f for f in fits[1:] if f.score + PATIENCE * f.pace > fits[0].score + 1)
            fits = [fits[0], *hopeful][: max(len(fits) // 2 + 1, 2)]
            if all(fit.pace < SETTLED for fit in fits):
                break
        return fits[0]

    def _heat(self, fit: Fit) -> Fit:
        for _ in range(HEAT):
            if fit.pace >= SETTLED:
                fit = self.step(fit)
        return fit

    def _gated(self, regimes: Regimes, claims: Floats, chances: Floats) -> Regimes:
        gradient, curvature = em.gate_terms(claims, chances, self.rows)
        gradient[:, 1:] -= em.GATE_PRECISION * regimes.gate[:, 1:]
        return replace(regimes, gate=regimes.gate + em.gate_step(gradient, curvature))
