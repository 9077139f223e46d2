"""A mixture with the statistics that it rests on, which online EM keeps up to date.

After Cappé and Moulines, "On-line Expectation-Maximization Algorithm for Latent Data Models".
"""

from dataclasses import dataclass, replace

import numpy as np

from streamspec.models.experts.fits import Fit, Fitter, prior_around
from streamspec.solvers import regimes as em
from streamspec.solvers.information import variance_inflation
from streamspec.solvers.regimes import Expectation, Regimes, Rows
from streamspec.solvers.ridge import Line
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers

WORTHWHILE = 0.99
"""The mixture predicts only while its squared error is below this share of the line's."""
RECENT_ROWS = 4096
LARGEST_ERROR = 30.0
"""Standard deviations of y. One wild target must not hide which predicts the others better."""
FASTEST = 12.0


@stored("experts")
@dataclass(frozen=True)
class Experts:
    """The statistics are means over the stream, with an entry for each expert."""

    regimes: Regimes
    grams: Floats
    claims: Floats  # the rows behind each Gram matrix; a quiet expert keeps some
    shares: Floats
    curvature: Floats  # the gate's
    inflation: Floats  # of the variance of the coefficients, by not knowing whose each row is
    dof: Floats
    weight: float
    squared_weight: float
    errors: Floats  # the recent mean squared errors of the line and of the mixture

    @classmethod
    def of(cls, fit: Fit, fitter: Fitter, weight: float) -> "Experts":
        """From a fit to a sample that stands for so much weight."""
        seen, rows, n = fit.seen, fitter.rows, fitter.n
        grams, shares = em.line_grams(seen, fit.regimes, rows) / n, fit.counts / n
        curvature = em.gate_terms(seen.responsibilities, seen.chances, rows)[1] / n
        statistics = grams, shares, shares, curvature, variance_inflation(seen, rows), fit.dof
        return cls(fit.regimes, *statistics, weight, weight**2 / n, _sample_errors(fit, fitter))

    def __len__(self) -> int:
        return len(self.regimes)

    @property
    def count(self) -> float:
        return self.weight**2 / self.squared_weight

    @property
    def pays(self) -> bool:
        return bool(self.errors[1] < WORTHWHILE * self.errors[0])

    def decayed(self, factor: float) -> "Experts":
        return replace(
            self, weight=self.weight * factor, squared_weight=self.squared_weight * factor**2
        )

    def reframed(self, forth: Floats, back: Floats) -> "Experts":
        """`forth` takes old points to new ones, and `back` new ones to old."""
        old, unit, inputs = self.regimes, back[-1, -1], back[:-1, :-1]
        lines = (old.lines @ inputs - back[-1, :-1]) / unit
        variances = old.variances @ inputs / unit**2
        return replace(
            self,
            regimes=Regimes(lines, variances, old.gate @ inputs),
            grams=forth @ self.grams @ forth.T,
            curvature=forth[:-1, :-1] @ self.curvature @ forth[:-1, :-1].T,
            errors=self.errors / unit**2,
        )

    def taught(self, rows: Rows, line: Line) -> "Experts":
        """One step of EM with a block, which first tests the predictions of both models.

        EM is slow where lines overlap. Taking steps as much longer makes up for it.
        """
        regimes, weight = self.regimes, float(rows.weights.sum())
        rows = rows._replace(weights=rows.weights / weight)
        seen, share = em.expect(regimes, rows), weight / (self.weight + weight)
        step = 1 - (1 - share) ** min(2 * self.inflation.max() - 1, FASTEST)
        recency = 1 - (1 - share) ** max(4, self.count / RECENT_ROWS)
        claims = seen.responsibilities @ rows.weights
        kept = np.maximum(
            1 - step, np.minimum((self.dof + 3) / (self.claims * self.count + 1e-9), 1)
        )
        new = replace(
            self,
            grams=kept[:, None, None] * self.grams + step * em.line_grams(seen, regimes, rows),
            claims=kept * self.claims + step * claims,
            shares=(1 - step) * self.shares + step * claims,
            weight=self.weight + weight,
            squared_weight=self.squared_weight + weight**2 * float(rows.weights @ rows.weights),
            errors=self.errors + recency * (_squared_errors(seen, rows, line) - self.errors),
        )
        if regimes.is_gated:
            gradient, curvature = em.gate_terms(seen.responsibilities, seen.chances, rows)
            curvature = (1 - step) * self.curvature + step * curvature
            gate = regimes.gate + em.gate_step(gradient * step * new.count, curvature * new.count)
            new = replace(new, regimes=replace(regimes, gate=gate), curvature=curvature)
        return new._maximised(line)

    def merged(self, other: "Experts", line: Line) -> "Experts":
        """With the same experts, in the same order, from another shard."""
        weight = self.weight + other.weight

        def mean(mine: Floats, theirs: Floats) -> Floats:
            return mine + other.weight / weight * (theirs - mine)

        names = ("grams", "claims", "shares", "curvature", "errors")
        return replace(
            self,
            regimes=replace(self.regimes, gate=mean(self.regimes.gate, other.regimes.gate)),
            weight=weight,
            squared_weight=self.squared_weight + other.squared_weight,
            **{name: mean(getattr(self, name), getattr(other, name)) for name in names},
        )._maximised(line)

    def taken(self, experts: Integers) -> "Experts":
        parts = {name: getattr(self, name)[experts] for name in _BY_EXPERT}
        return replace(self, regimes=self.regimes.taken(experts), **parts)

    def sparing(self, quiet: "Experts") -> "Experts":
        """With experts that have no rows just now, and next to no weight."""
        quiet = replace(quiet, shares=0 * quiet.shares, curvature=0 * quiet.curvature)
        parts = {n: np.concatenate([getattr(self, n), getattr(quiet, n)]) for n in _BY_EXPERT}
        gate = np.tile(self.shares @ self.regimes.gate, (len(quiet), 1))
        gate[:, 0] += np.log(em.LEAST_SHARE)
        return replace(
            self, regimes=self.regimes.joined(replace(quiet.regimes, gate=gate)), **parts
        )

    def _maximised(self, line: Line) -> "Experts":
        sums = self.grams * self.count, self.claims * self.count
        regimes, dof = em.maximise(self.regimes, *sums, prior_around(line))
        regimes = regimes if regimes.is_gated else regimes.weighted(self.shares)
        return replace(self, regimes=regimes, dof=dof)


_BY_EXPERT = ("grams", "claims", "shares", "curvature", "inflation", "dof")


def _sample_errors(fit: Fit, fitter: Fitter) -> Floats:
    """What the line and the mixture can expect on new rows, by generalised cross-validation."""
    gate_dof = fit.is_gated * (len(fit.dof) - 1) * len(fitter.line.variances)
    used = np.array([fitter.line.dof, fit.dof.sum() + gate_dof]) / fitter.n
    errors = _squared_errors(fit.seen, fitter.rows, fitter.line) / fitter.n
    expected: Floats = errors / np.maximum(1 - used, 1e-3) ** 2
    return expected


def _squared_errors(seen: Expectation, rows: Rows, line: Line) -> Floats:
    of_line = rows.points[-1] - line.coefficients @ rows.points[:-1]
    errors = np.array([of_line, (seen.chances * seen.errors).sum(axis=0)])
    total: Floats = np.minimum(errors**2, LARGEST_ERROR**2) @ rows.weights
    return total
