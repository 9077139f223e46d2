"""Find the best mixture on the sample: race the starts, then try moves out of a local optimum."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from streamspec.experts.fits import Fit, Fitter
from streamspec.solvers.regimes import Regimes
from streamspec.types import Floats

RANDOM_STARTS, SWAPS, SLICES = 3, 4, 2
PROMISING = 0.03
"""Nats a row. After a smaller gain, further moves wait for the next refresh."""
FEW_INPUTS = 8
"""With more, lines seldom come close over a whole region, and so seldom trade their tails.
Random starts seldom win there either."""


@dataclass(frozen=True)
class Search:
    fitter: Fitter
    k: int
    rng: np.random.Generator

    def best(self, starts: list[Fit]) -> Fit:
        fitter, size = self.fitter, min(self.k, 1 + max(len(fit.regimes) for fit in starts))
        tries = RANDOM_STARTS if len(fitter.line.variances) <= FEW_INPUTS else 1
        random = [self._random(size) for _ in range(tries * (size > 1))]
        best = self._distinct(fitter.race(starts + random))
        for _ in range(self.k + 2):
            before, best = best, self._distinct(fitter.race([best, *self._moves(best)]))
            is_new = len(best.regimes) != len(before.regimes) or best.is_gated != before.is_gated
            if best.score < before.score + 2 + PROMISING * fitter.n * (not is_new):
                return max(before, best, key=lambda fit: fit.score)
        return best

    def _random(self, size: int) -> Fit:
        """Each line goes through a few rows."""
        fitter, (width, n) = self.fitter, self.fitter.rows.points.shape
        claims = self.rng.random((size, n)) < (width + 1) / n
        lines = fitter.claiming(claims * 1.0, fitter.single, False).regimes.lines
        return fitter.start(Regimes.of(lines, fitter.prior.variance / size))

    def _moves(self, fit: Fit) -> Iterator[Fit]:
        fitter, size, claims = self.fitter, len(fit.regimes), fit.seen.responsibilities
        roomy = fit
        if size > 1:
            yield fitter.claiming(claims, fit.regimes, not fit.is_gated)
            needs = -np.log(np.maximum(1 - claims, 1e-12)) @ fitter.rows.weights
            yield (smaller := self._without(fit, int(np.argmin(needs))))
            roomy = fit if size < self.k else smaller
        if len(roomy.regimes) < self.k:
            yield from self._grown(roomy)
        if fit.is_gated and len(fitter.line.variances):
            yield from (self._sliced(fit) for _ in range(SLICES))
        if size > 1 and 0 < len(fitter.line.variances) <= FEW_INPUTS:
            yield from (self._swapped(fit) for _ in range(SWAPS))

    def _sliced(self, fit: Fit) -> Fit:
        """A fresh start for a gate: each expert has a slice of one input."""
        side = self._telling(fit.seen.errors[0], np.ones(fit.seen.errors.shape[1]))
        side = side + 1e-6 * self.fitter.rows.points[-1]
        cuts = np.quantile(side, np.sort(self.rng.uniform(0.1, 0.9, len(fit.counts) - 1)))
        claims = np.eye(len(fit.counts))[:, np.searchsorted(cuts, side)]
        return self.fitter.claiming(claims, fit.regimes, True)

    def _grown(self, fit: Fit) -> Iterator[Fit]:
        """A new expert takes the rows that fit worst, or half of those of the loosest expert."""
        seen, claims = fit.seen, fit.seen.responsibilities
        worst = seen.log_densities <= np.quantile(seen.log_densities, 0.03)
        worst |= claims.sum(axis=0) < 0.5
        yield self.fitter.claiming(np.vstack([claims * ~worst, worst]), fit.regimes, fit.is_gated)
        loosest = self._drawn(fit.counts * np.sqrt(fit.regimes.noise))
        cuts = [(seen.errors[loosest] > 0, fit.is_gated)]
        if len(self.fitter.line.variances):
            fitted = self.fitter.rows.points[-1] - seen.errors[loosest]
            for side in (fitted, self._telling(seen.errors[loosest], claims[loosest])):
                cuts.append((side > np.average(side, weights=claims[loosest] + 1e-9), True))
        for cut, is_gated in cuts:
            split = np.vstack([claims, claims[loosest] * cut])
            split[loosest] *= ~cut
            yield self.fitter.claiming(split, fit.regimes, is_gated)

    def _telling(self, errors: Floats, claims: Floats) -> Floats:
        """The input that says most about the size of the errors, or one at random."""
        inputs, weights = self.fitter.rows.points[1:-1], claims * self.fitter.rows.weights + 1e-12
        inputs = inputs - np.average(inputs, 1, weights)[:, None]
        told = (inputs @ (weights * np.abs(errors))) ** 2 / (inputs**2 @ weights + 1e-12)
        side: Floats = inputs[self._drawn(told)]
        return side

    def _swapped(self, fit: Fit) -> Fit:
        """Two experts trade their rows beyond a place where they meet."""
        claims, points = fit.seen.responsibilities.copy(), self.fitter.rows.points
        pair = self.rng.choice(len(claims), 2, replace=False)
        side = points[self.rng.integers(1, len(points) - 1)]
        beyond = side > side[self._drawn(claims[pair].prod(axis=0))]
        claims[pair] = np.where(beyond, claims[pair[::-1]], claims[pair])
        return self.fitter.claiming(claims, fit.regimes, fit.is_gated)

    def _distinct(self, fit: Fit) -> Fit:
        """Experts that differ only in their noise, or have hardly more rows than they need to
        fit exactly, are no laws."""
        while len(fit.regimes) > 1:
            spare: list[int] = np.flatnonzero(fit.counts < 1.3 * fit.dof + 3).tolist()
            spare += [h for pair in self._duplicates(fit) for h in pair]
            if not spare:
                break
            fit = self.fitter.race([self._without(fit, min(spare, key=fit.counts.__getitem__))])
        return fit

    def _duplicates(self, fit: Fit) -> Iterator[tuple[int, int]]:
        doubts = fit.regimes.noise * fit.dof / np.maximum(fit.counts, 1)
        for a, b in combinations(range(len(doubts)), 2):
            weights = fit.seen.responsibilities[[a, b]].sum(axis=0) + 1e-200
            apart = np.average((fit.seen.errors[a] - fit.seen.errors[b]) ** 2, weights=weights)
            if apart < (doubts[a] + doubts[b]) * np.log(self.fitter.n + 1):
                yield a, b

    def _without(self, fit: Fit, expert: int) -> Fit:
        kept = np.delete(np.arange(len(fit.regimes)), expert)
        regimes, is_gated = fit.regimes.take(kept), fit.is_gated and len(kept) > 1
        regimes = regimes if is_gated else regimes.weighted(fit.counts[kept])
        return self.fitter.start(regimes, fit.dof[kept], is_gated)

    def _drawn(self, odds: Floats) -> int:
        odds = odds + 1e-200
        return int(self.rng.choice(len(odds), p=odds / odds.sum()))
