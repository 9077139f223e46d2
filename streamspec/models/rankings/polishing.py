"""Improve the groups of a model of votes on the sampled users."""

from dataclasses import replace

import numpy as np

from streamspec.models.rankings import dependence
from streamspec.models.rankings.dependence import Standings
from streamspec.models.rankings.mixture import Mixture
from streamspec.models.rankings.panel import Panel
from streamspec.sketches.ballots import Ballots
from streamspec.solvers import factors, mallows
from streamspec.solvers.memberships import expect, infer
from streamspec.solvers.solution import Solution
from streamspec.types import Floats, float32

MOMENTUM = 0.5
RIDGES = (0.05, 5.0)
FEW_VOTES = 10
GLANCE = 60_000
"""Votes that are enough to measure one number."""
DISPERSION_VOTES, FACTOR_VOTES = 150_000, 600_000
ALIKE, NEGLIGIBLE = 0.05, 1e-3
"""Groups are one if their chances differ by less than the first; one below the second is none."""


def with_dependence(model: Mixture, panel: Panel) -> Mixture:
    ballots = panel.at_most(GLANCE).ballots
    chances = model.chances(_usage(model, ballots), ballots)
    return replace(model, dependence=dependence.measure(ballots, chances, len(model.overall)))


def improved(model: Mixture, panel: Panel, steps: int) -> Solution[Mixture]:
    """EM with a diagonal Newton step, and a learnt ridge that draws groups to the single ranking.

    The residual is the root mean square of the last step.
    """
    votes, influence = _tempered(model, panel.ballots).votes, float32(panel.influence)
    usage, step = infer(votes, model.groups, 3), np.zeros_like(model.scores)
    ridge = 1.0
    for _ in range(steps):
        usage, gradient, curvature = expect(votes, model.groups, usage, influence)
        offsets = model.scores - model.overall[:, None]
        determined = curvature / (curvature + ridge)
        ridge = float(np.clip(determined.sum() / (np.vdot(offsets, offsets) + 1e-9), *RIDGES))
        step = MOMENTUM * step + np.clip((gradient - ridge * offsets) / (curvature + ridge), -2, 2)
        used = influence @ usage + model.weights
        model = replace(model, scores=model.scores + step, weights=used / used.sum())
    residual = float(np.sqrt(np.mean(step**2)))
    return Solution(model, "solved" if residual < 0.02 else "inexact", residual)


def distinct(model: Mixture, panel: Panel) -> Mixture:
    """Join groups that vote alike, as those do that were only shown different items."""
    left, right = panel.at_most(GLANCE // 20).ballots.items.T
    chances = np.tanh((model.scores[left] - model.scores[right]) / 2).T / 2
    kept, weights = list[int](), model.weights.copy()
    for group in np.argsort(-weights, kind="stable").tolist():
        gaps = np.abs(chances[kept] - chances[group]).mean(axis=1)
        if kept and (gaps.min() < ALIKE or weights[group] < NEGLIGIBLE):
            weights[kept[gaps.argmin()]] += weights[group]
        else:
            kept.append(group)
    return replace(model, weights=weights).taken(np.array(kept))


def with_factors(model: Mixture, panel: Panel, start: factors.Fit, steps: int) -> Mixture:
    panel = panel.at_most(FACTOR_VOTES)
    cells = Standings.against(panel.ballots, model.overall).cells(model.dependence)
    return replace(model, factors=factors.refine(cells, panel.influence, start, steps).value)


def with_dispersions(model: Mixture, panel: Panel) -> Mixture:
    panel = panel.at_most(DISPERSION_VOTES)
    fit = mallows.fit_dispersions(panel.ballots.votes, _mixes(model, panel), model.scores)
    return replace(model, dispersions=fit.value)


def reordered(model: Mixture, panel: Panel, rounds: int) -> Mixture:
    """Kemeny's order, which is the better one if votes follow an order more than they do scores."""
    mixes, scores = _mixes(model, panel), model.scores
    for _ in range(rounds):
        leads = mallows.leads_of(panel.ballots.votes, mixes, scores, model.dispersions)
        scores = mallows.reordered(scores, leads)
    return replace(model, scores=scores)


def firmness_of(games: Floats, weights: Floats) -> Floats:
    votes = np.outer(games, weights)
    return float32(votes / (votes + FEW_VOTES))


def _mixes(model: Mixture, panel: Panel) -> Floats:
    return model.mixes(_usage(model, panel.ballots)) * panel.influence[:, None]


def _usage(model: Mixture, ballots: Ballots) -> Floats:
    return infer(_tempered(model, ballots).votes, model.groups, 12)


def _tempered(model: Mixture, ballots: Ballots) -> Ballots:
    return Standings.against(ballots, model.overall).tempered(ballots, model.dependence)
