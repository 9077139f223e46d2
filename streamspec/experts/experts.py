"""A mixture with the statistics that it rests on, which online EM keeps up to date.

After Cappé and Moulines, "On-line Expectation-Maximization Algorithm for Latent Data Models".
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamspec.experts.fits import Fit, Fitter, prior_around, squared_errors
from streamspec.solvers import regimes as em
from streamspec.solvers.information import variance_inflation
from streamspec.solvers.regimes import Regimes, Rows
from streamspec.solvers.ridge import Line
from streamspec.storage.codec import stored
from streamspec.types import Array, Floats, Integers, Mask

WORTHWHILE = 0.99
"""The mixture predicts only while its squared error is below this share of the line's."""
RECENT_ROWS = 4096
FASTEST = 12.0


@stored("experts")
@dataclass(frozen=True)
class Experts:
    """The statistics are means over the stream, with an entry for each expert."""

    regimes: Regimes
    grams: Floats
    shares: Floats
    curvature: Floats  # the gate's
    inflation: Floats  # of the variance of the coefficients, by not knowing whose each row is
    dof: Floats
    quiet: Mask  # such a line stays put until a refresh, or it would creep to the next new regime
    weight: float
    squared_weight: float
    errors: Floats  # the recent mean squared errors of the line and of the mixture
    stands_by: bool = False  # a lone expert that adds nothing, unless outliers ruin the line

    @classmethod
    def of(cls, fit: Fit, fitter: Fitter, weight: float) -> "Experts":
        """From a fit to a sample that stands for so much weight."""
        seen, rows, n = fit.seen, fitter.rows, fitter.n
        grams, shares = em.line_grams(seen, fit.regimes, rows) / n, fit.counts / n
        curvature = em.gate_terms(seen.responsibilities, seen.chances, rows)[1] / n
        statistics = grams, shares, curvature, variance_inflation(seen, rows), fit.dof
        quiet = np.zeros(len(shares), bool)
        errors = fitter.errors(seen, fit.dof, fit.is_gated)
        return cls(fit.regimes, *statistics, quiet, weight, weight**2 / n, errors)

    def __len__(self) -> int:
        return len(self.regimes)

    @property
    def count(self) -> float:
        return self.weight**2 / self.squared_weight

    @property
    def counts(self) -> Floats:
        return self.shares * self.count

    @property
    def pace(self) -> float:
        """EM is slow where lines overlap. Steps that are so much longer make up for it."""
        return min(2 * float(self.inflation.max()) - 1, FASTEST)

    @property
    def pays(self) -> bool:
        return bool(self.errors[1] < WORTHWHILE * self.errors[0])

    def decay(self, factor: float) -> "Experts":
        return replace(
            self, weight=self.weight * factor, squared_weight=self.squared_weight * factor**2
        )

    def reframed(self, forth: Floats, back: Floats, gaps: Integers, values: Integers) -> "Experts":
        """`forth` takes old points to new ones, and `back` new ones to old. The features with
        these values have just had their first gaps, which are taken to hide what they would add."""
        old, unit, inputs = self.regimes, back[-1, -1], back[:-1, :-1]
        lines = (old.lines @ inputs - back[-1, :-1]) / unit
        variances = old.variances @ inputs / unit**2
        variances[:, gaps] += lines[:, values] ** 2
        return replace(
            self,
            regimes=Regimes(lines, variances, old.gate @ inputs),
            grams=forth @ self.grams @ forth.T,
            curvature=forth[:-1, :-1] @ self.curvature @ forth[:-1, :-1].T,
            errors=self.errors / unit**2,
            stands_by=self.stands_by and bool(variances[0, gaps].sum() < variances[0, 0] / 4),
        )

    def taught(self, rows: Rows, before: Line, after: Line) -> "Experts":
        """One step of EM with a block, which first tests the predictions of both models.

        The lines are those without and with the block. The product of their errors adds up to
        the squared errors of a line that learns after every row, which is the one to beat.
        """
        regimes, weight = self.regimes, float(rows.weights.sum())
        rows = rows._replace(weights=rows.weights / weight)
        seen, share = em.expect(regimes, rows), weight / (self.weight + weight)
        step, recency = (
            1 - (1 - share) ** pace for pace in (self.pace, max(4, self.count / RECENT_ROWS))
        )
        (first, mixed), (last, _) = (squared_errors(seen, rows, line) for line in (before, after))
        errors = np.array([np.sqrt(first * last), mixed]) @ rows.weights
        new = replace(
            self,
            grams=(1 - step) * self.grams + step * em.line_grams(seen, regimes, rows),
            shares=(1 - step) * self.shares + step * seen.responsibilities @ rows.weights,
            weight=self.weight + weight,
            squared_weight=self.squared_weight + weight**2 * float(rows.weights @ rows.weights),
            errors=(1 - recency) * self.errors + recency * errors,
        )
        if regimes.is_gated:
            gradient, curvature = em.gate_terms(seen.responsibilities, seen.chances, rows)
            curvature = (1 - step) * self.curvature + step * curvature
            gate = regimes.gate + em.gate_step(gradient * step * new.count, curvature * new.count)
            new = replace(new, regimes=replace(regimes, gate=gate), curvature=curvature)
        return new._maximised(after)

    def merge(self, other: "Experts", line: Line) -> "Experts":
        """With the same experts, in the same order, from another shard."""
        weight = self.weight + other.weight

        def mean(mine: Array, theirs: Array) -> Array:
            return mine + other.weight / weight * (theirs - mine)

        names = ("grams", "shares", "curvature", "errors")
        return replace(
            self,
            regimes=replace(self.regimes, gate=mean(self.regimes.gate, other.regimes.gate)),
            weight=weight,
            squared_weight=self.squared_weight + other.squared_weight,
            **{name: mean(getattr(self, name), getattr(other, name)) for name in names},
        )._maximised(line)

    def reviewed(self, fit: Fit, fitter: Fitter) -> "Experts":
        """With what only the sample can tell, from their own fit to it."""
        new = Experts.of(fit, fitter, 1)
        return replace(
            self, regimes=new.regimes, inflation=new.inflation, quiet=new.quiet, errors=new.errors
        )

    def on_trial(self, before: "Experts") -> "Experts":
        """With its predecessor's record against the line, in place of the sample's promise."""
        line, mixture = before.errors + 1e-300
        return replace(self, errors=self.errors[0] * np.array([1, min(mixture / line, 1)]))

    def take(self, experts: Integers) -> "Experts":
        parts = {name: getattr(self, name)[experts] for name in _BY_EXPERT}
        return replace(self, regimes=self.regimes.take(experts), **parts)

    def sparing(self, quiet: "Experts") -> "Experts":
        """With experts that have no rows just now, and next to no weight."""
        quiet = replace(
            quiet,
            shares=0 * quiet.shares,
            curvature=0 * quiet.curvature,
            quiet=np.ones(len(quiet), bool),
        )
        parts: Any = {n: np.concatenate([getattr(self, n), getattr(quiet, n)]) for n in _BY_EXPERT}
        gate = np.tile(self.shares @ self.regimes.gate, (len(quiet), 1))
        gate[:, 0] += np.log(em.LEAST_SHARE)
        return replace(
            self, regimes=self.regimes.joined(replace(quiet.regimes, gate=gate)), **parts
        )

    def _maximised(self, line: Line) -> "Experts":
        """An expert with few recent rows waits, or it would melt into the common line."""
        old, sums = self.regimes, self.grams * self.count
        new, dof = em.maximise(old, sums, self.counts, prior_around(line))
        is_busy = (self.counts > 3 * (self.dof + 3)) & ~self.quiet
        regimes = old.joined(new).take(np.arange(len(old)) + len(old) * is_busy)
        regimes = regimes if regimes.is_gated else regimes.weighted(self.shares)
        return replace(self, regimes=regimes, dof=np.where(is_busy, dof, self.dof))


_BY_EXPERT = ("grams", "shares", "curvature", "inflation", "dof", "quiet")
