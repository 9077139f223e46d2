"""Improve the groups of a model of votes on the sampled users."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamspec.preferences import dependence
from streamspec.preferences.mixture import Mixture
from streamspec.preferences.panel import Panel
from streamspec.solvers import factors, mallows
from streamspec.solvers.memberships import expect, infer
from streamspec.types import Floats, float32

MOMENTUM = 0.5
RIDGES = (0.05, 1.0)
DEPENDENT_CONCENTRATION = 1.0
"""The most α0 for votes that are weighted down, which a larger prior would drown."""
GLANCE = 20_000
"""Votes that are enough to measure one number."""
DISPERSION_VOTES, FACTOR_VOTES = 15_000, 600_000
"""The first is for each group."""


class Improved(NamedTuple):
    model: Mixture
    mixes: Floats  # of the panel's users
    residual: float  # the root mean square of the last step


def with_dependence(model: Mixture, panel: Panel) -> Mixture:
    ballots, plain = panel.at_most(GLANCE).ballots, model.groups_alone()
    chances = plain.chances(plain.profiles(ballots), ballots)
    found = dependence.measure(ballots, chances, len(model.overall))
    most = DEPENDENT_CONCENTRATION if found > dependence.MOST_DEPENDENCE / 2 else np.inf
    return replace(model, dependence=found, concentration=min(model.concentration, most))


def improved(model: Mixture, panel: Panel, steps: int) -> Improved:
    """EM with a diagonal Newton step. A learnt ridge draws the groups to the single ranking."""
    votes = dependence.tempered(panel.ballots, model.dependence, len(model.overall)).votes
    usage, step, ridge = infer(votes, model.groups, 3), np.zeros_like(model.scores), 1.0
    influence = float32(panel.influence)
    for _ in range(steps):
        usage, gradient, curvature = expect(votes, model.groups, usage, influence)
        offsets = model.scores - model.overall[:, None]
        determined = curvature / (curvature + ridge)
        ridge = float(np.clip(determined.sum() / (np.vdot(offsets, offsets) + 1e-9), *RIDGES))
        step = MOMENTUM * step + np.clip((gradient - ridge * offsets) / (curvature + ridge), -2, 2)
        used = influence @ usage + model.weights
        model = replace(model, scores=model.scores + step, weights=used / used.sum())
    return Improved(model, model.mixes(usage), float(np.sqrt(np.mean(step**2))))


def with_factors(model: Mixture, panel: Panel, start: factors.Fit, steps: int) -> Mixture:
    panel = panel.at_most(FACTOR_VOTES)
    cells = dependence.cells(panel.ballots, model.dependence, model.overall)
    return replace(model, factors=factors.refine(cells, panel.influence, start, steps).value)


def with_dispersions(model: Mixture, panel: Panel) -> Mixture:
    """A user's mix comes from other votes of theirs, or it would explain away those that stray."""
    panel = panel.at_most(DISPERSION_VOTES * len(model))
    quiz = panel.quiz() if model.dependence else panel.halves()
    mixes = model.groups_alone().profiles(quiz.shown).mixes * quiz.influences[:, None]
    fit = mallows.fit_dispersions(quiz.hidden.votes, mixes, model.scores)
    return replace(model, dispersions=fit.value)


def reordered(improved: Improved, panel: Panel) -> Mixture:
    """Kemeny's order, which is the better one if votes follow an order more than they do scores."""
    model, mixes = improved.model, improved.mixes * panel.influence[:, None]
    leads = mallows.leads_of(panel.ballots.votes, mixes, model.scores)
    return replace(model, scores=mallows.reordered(model.scores, leads))
