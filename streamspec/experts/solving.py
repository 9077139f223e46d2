"""A refresh: from the table and the current experts to the next ones."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from streamspec.core.tracking import RECENT_WEIGHTS, trend
from streamspec.experts.experts import Experts
from streamspec.experts.fits import ACCURACY, Fit, Fitter, squared_errors
from streamspec.experts.search import FEW_INPUTS, Search
from streamspec.experts.spectral import Estimates
from streamspec.sketches.table import Table
from streamspec.solvers import regimes as em
from streamspec.solvers.regimes import Regimes, Rows
from streamspec.types import Floats, Mask

HELD_OUT = 7
JUDGES = 8
"""Once the stream has outgrown the sample, one row in so many is kept out of the search."""
ELSEWHERE = 3.0
"""Nats by which another optimum must beat that of the current experts."""
CLEARLY = 0.02
"""Nats a row, by which one expert must beat the line to be worth having."""


def polished(
    table: Table,
    current: Experts | None,
    estimates: Estimates,
    k: int,
    fading: bool,
    rng: np.random.Generator,
) -> Experts | None:
    """The current experts stay, with all that they learnt online, unless others fit the sample
    better than fitting its noise could explain."""
    fitter, survivors = _fitter(table), list[Fit]()
    if fading and current and len(current) == k:
        fitter, survivors = _without_an_ended_regime(table, fitter, current, rng)
    starts = [fitter.start(fitter.single), *survivors, *_best(fitter, estimates.from_slopes, 2)]
    if len(table.line.variances) <= max(FEW_INPUTS, k):
        starts += _best(fitter, estimates.guessed, 2)
    active = current and current.take(np.flatnonzero(current.counts >= 1))
    incumbent = fitter.attuned(fitter.start(active.regimes, active.dof)) if active else None
    refitted = [fitter.race([incumbent])] if incumbent else []
    best = Search(fitter, k, rng).best(starts + refitted)
    if active and incumbent and _has_outgrown_sample(table):
        luck = (incumbent.dof + 2).sum() * (1 + incumbent.is_gated) / 2
        margin = (luck + 3 * luck**0.5) * (1 + min(fitter.n / active.count, 1))
        lead = margin if incumbent.is_gated else ELSEWHERE
        if best.score < min(incumbent.score + margin, refitted[0].score + lead):
            return _unless_idle(active.reviewed(incumbent, fitter), incumbent, fitter)
    # The sample stands for the whole stream, but is no better evidence than its own rows.
    worth = table.gram.weight * min(fitter.n / table.gram.count, 1) ** 0.5
    return _unless_idle(Experts.of(best, fitter, worth), best, fitter)


def bare(table: Table, estimates: Estimates) -> Experts | None:
    """The lines and weights of the moments. The sample gives the noise, and picks their number."""
    fitter = _fitter(table)
    single, guessed = fitter.start(fitter.single), _best(fitter, estimates.guessed, 1)
    handicapped = [fit._replace(score=fit.score - CLEARLY * fitter.n) for fit in guessed]
    fits = [single, *_best(fitter, estimates.from_slopes, 1), *handicapped]
    if (best := max(fits, key=lambda fit: fit.score)) is single:
        return None
    # Their errors are at least as large as a step of EM would move them.
    experts, moved = Experts.of(best, fitter, table.gram.weight), fitter.step(best)
    gains = (best.seen.errors - moved.seen.errors) ** 2 / best.seen.variances
    surplus = (gains * best.seen.responsibilities) @ fitter.rows.weights / best.dof
    return replace(experts, inflation=experts.inflation + surplus)


def gains(table: Table, new: Experts, old: Experts) -> tuple[Floats, Floats]:
    """What each judge gains in the score of the search, and its weight. Just the recent ones judge,
    since the others may follow a regime that has ended."""
    judges = _rows(table, judging=True)
    seen = [em.expect(experts.regimes, judges) for experts in (new, old)]
    errors = np.array([squared_errors(each, judges, table.line)[1] for each in seen])
    typical = errors.mean(axis=0) @ judges.weights / (judges.weights.sum() + 1e-300) + 1e-300
    accuracy = ACCURACY * (errors[1] - errors[0]) / typical / 2
    weights = table.sample.weights
    is_recent = weights[_judging(table)] > RECENT_WEIGHTS[0] * weights.max(initial=0)
    return seen[0].log_densities - seen[1].log_densities + accuracy, judges.weights * is_recent


def split(table: Table) -> tuple[Table, Rows]:
    """The table with fewer sampled rows, and those that were taken out."""
    sample = table.sample
    held = np.arange(len(sample.rows)) % HELD_OUT == 0
    rows = table.rows(sample.rows[held], sample.unbiased_weights[held])
    return replace(table, sample=sample.where(~held)), rows


def score(experts: Experts, rows: Rows) -> tuple[int, float]:
    densities = em.expect(experts.regimes, rows).log_densities
    return len(experts), float(np.average(densities, weights=rows.weights))


def _without_an_ended_regime(
    table: Table, fitter: Fitter, current: Experts, rng: np.random.Generator
) -> tuple[Fitter, list[Fit]]:
    """While one regime gives way to another the sample holds one too many, and a line would go
    between the two. So the rows of the one that is ending are left out, and the others returned."""
    k = len(current)
    roomy = Search(fitter, k + 1, rng).best([fitter.start(current.regimes, current.dof)])
    claims, weights = roomy.seen.responsibilities, table.sample.weights[~_judging(table)]
    trends = np.array([trend(each, weights) for each in claims])
    if len(claims) <= k or trends.min() >= 1:
        return fitter, []
    ended = int(trends.argmin())
    rows = fitter.rows._replace(weights=fitter.rows.weights * (1 - claims[ended]))
    fitter, others = Fitter(rows, fitter.line), np.delete(claims, ended, axis=0)
    others /= others.sum(axis=0) + 1e-200
    return fitter, [fitter.claiming(others, roomy.regimes, roomy.is_gated and k > 1)]


def _judging(table: Table) -> Mask:
    judging: Mask = (np.arange(len(table.sample.rows)) % JUDGES == 0) & _has_outgrown_sample(table)
    return judging


def _rows(table: Table, judging: bool) -> Rows:
    sample, chosen = table.sample, _judging(table)
    weights = sample.unbiased_weights[chosen == judging]
    weights = weights / weights.max(initial=1e-300)
    worth = weights.sum() / (weights @ weights + 1e-300)
    return table.rows(sample.rows[chosen == judging], weights * worth)


def _has_outgrown_sample(table: Table) -> bool:
    weights = table.sample.unbiased_weights
    return bool(table.gram.count * (weights @ weights) > 1.2 * weights.sum() ** 2)


def _fitter(table: Table) -> Fitter:
    return Fitter(_rows(table, judging=False), table.line)


def _best(fitter: Fitter, candidates: Iterable[Regimes], n: int) -> list[Fit]:
    fits = (_with_noise(fitter, regimes) for regimes in candidates)
    return sorted(fits, key=lambda fit: -fit.score)[:n]


def _with_noise(fitter: Fitter, regimes: Regimes) -> Fit:
    fit = fitter.start(regimes)
    for _ in range(4):
        squares = (fit.seen.responsibilities * fit.seen.errors**2) @ fitter.rows.weights
        pooled = em.NOISE_PRIOR * squares.sum() / (fit.counts.sum() + 1e-9)
        noise = (squares + pooled) / (fit.counts + 1) + fitter.prior.least_noise
        fit = fitter.start(Regimes.of(regimes.lines, noise, np.exp(regimes.gate[:, 0])))
    return fit


def _unless_idle(experts: Experts, fit: Fit, fitter: Fitter) -> Experts | None:
    """A lone expert beats the line only if there are outliers, or rows with gaps are noisier."""
    rows, line = fitter.rows, fitter.line
    if len(experts) > 1:
        return experts
    if fit.counts[0] < 2 * rows.points.shape[0] + 10:  # it could fit the noise
        return None
    of_line = -((line.residual @ rows.points) ** 2 + np.log(2 * np.pi * line.variance)) / 2
    gain = (fit.seen.log_densities - of_line) @ rows.weights - fit.dof[0]
    return replace(experts, stands_by=bool(gain < CLEARLY * fitter.n + 5))
