"""From the moments of ratings to a model that held-out users bear out."""

from dataclasses import replace

import numpy as np

from streamspec.models.rankings.model import Profiles
from streamspec.models.rankings.panel import Panel
from streamspec.models.rankings.spectral import Estimate
from streamspec.models.rankings.stars import N_FACTORS, Stars
from streamspec.sketches.ballots import Ballots
from streamspec.sketches.tallies import Totals
from streamspec.solvers import factors
from streamspec.solvers.factors import ITEM_OFFSET, TASTE, USER_OFFSET
from streamspec.types import Floats

DOUBTS = (0.5, 25.0)
MOST_TRUST = 1.2
ALIKE = 0.15
"""Groups are one if their scores differ by less than this many standard deviations of a rating."""
GLANCE = 300_000
ROUNDS = 15


def started(totals: Totals) -> Stars:
    """The items' means, shrunk as far as an analysis of variance says."""
    counts, total = totals.counts, totals.counts.sum()
    mean = counts @ totals.means / total
    between, within, items = (
        counts @ (totals.means - mean) ** 2,
        totals.scatter.sum(),
        np.sum(np.minimum(counts, 1)),
    )
    unit = float(np.sqrt((between + within) / total))
    noise = (within + unit**2) / (total - items + 1)
    doubt = noise * total / max(between - items * noise, 1e-300) if unit else 1
    zeros = np.zeros(len(counts))
    model = replace(Stars.empty(), overall=zeros, settled=zeros, scores=zeros[:, None][:, :0])
    unit = max(unit, 1e-6 * abs(mean)) or 1.0
    return replace(model, unit=unit, doubt=float(np.clip(doubt, *DOUBTS))).following(totals)


def with_factors(model: Stars, loadings: Floats) -> Stars:
    """And with one group, which is everyone."""
    one, centre = np.ones(1), np.zeros((N_FACTORS, 1))
    model = replace(model, weights=one, dispersions=one * model.unit, centres=centre)
    return replace(model, scores=model.overall[:, None], factors=factors.start_from(loadings))


def improved(model: Stars, panel: Panel, steps: int) -> tuple[Stars, float]:
    """The sample settles the items' offsets. `overall` adds only what the other ratings say."""
    assert model.factors
    ballots = panel.ballots
    weighted = replace(ballots, weights=ballots.weights * ballots.each(panel.influence))
    model = replace(model, settled=model.overall)
    solution = factors.refine(model.cells(ballots), panel.influence, model.factors, steps)
    settled = model.item_means(Totals.of(weighted, len(model.overall)))
    return replace(model, factors=solution.value, settled=settled), solution.residual


def calibrated(model: Stars, testers: Panel) -> Stars | None:
    """With the trust that predicts the testers best; None if the factors are no gain."""
    quiz = testers.quiz()
    if not quiz.is_telling:
        return model
    profiles, rows = model.profiles(quiz.shown).each(quiz.hidden), quiz.hidden.items[:, 0]
    personal = model.utilities(profiles, rows)
    profiles.factors[:, TASTE] = 0
    common = model.utilities(profiles, rows)
    terms, errors = (personal - common) / model.unit, (quiz.hidden.values - common) / model.unit
    slope = quiz.weights @ (terms * errors) / (quiz.weights @ terms**2 + 1e-9)
    trust = float(np.clip(slope, 0, MOST_TRUST))
    is_gain = quiz.bears_out(errors**2 - (errors - trust * terms) ** 2)
    return replace(model, trust=trust) if is_gain else None


def grouped(model: Stars, estimate: Estimate, counts: Floats, panel: Panel, rounds: int) -> Stars:
    """Place the moments' groups among the factors, and move each to the middle of its users."""
    offsets = estimate.rates - (estimate.rates @ estimate.weights)[:, None]
    centres, weights = model.centres_of(offsets, counts), estimate.weights
    panel = panel.at_most(GLANCE)
    places = replace(model, trust=1.0).profiles(panel.ballots).factors[:, TASTE].astype(np.float64)
    mass = panel.influence * panel.ballots.sums(panel.ballots.weights)
    for _ in range(rounds):
        members = _nearest(places, centres)[:, None] == np.arange(centres.shape[1])
        members = members[:, mass @ members > 0]
        centres = places.T @ (members * mass[:, None]) / (mass @ members)
        centres, weights = _distinct(model, centres, panel.influence @ members, counts)
    strays = places - centres.T[_nearest(places, centres)]
    breadth = max(float(mass @ np.mean(strays**2, axis=1) / mass.sum()), 0.1)
    return replace(model, centres=centres, weights=weights / weights.sum(), breadth=breadth)


def described(model: Stars, panel: Panel) -> Stars:
    """With each group's stars, and how far from them its users' ratings fall."""
    assert model.factors
    vectors = np.zeros((len(model), factors.WIDTH))
    vectors[:, ITEM_OFFSET], vectors[:, TASTE] = 1, model.centres.T
    cells = model.unit * (model.factors.items.means @ vectors.T)
    scores = cells + (model.overall - model.settled)[:, None]
    panel = panel.at_most(GLANCE)
    squares, mass = _misses(model, scores, model.profiles(panel.ballots), panel.ballots)
    variances = (panel.influence @ squares + model.unit**2) / (panel.influence @ mass + 1)
    return replace(model, scores=scores, dispersions=np.sqrt(variances))


def _misses(
    model: Stars, scores: Floats, users: Profiles, ballots: Ballots
) -> tuple[Floats, Floats]:
    """For each user and group: the squared errors and the ratings, by the user's share in it."""
    ratings = ballots.values - model.mean - model.unit * ballots.each(users.factors[:, USER_OFFSET])
    errors = ((ratings - column[ballots.items[:, 0]]) ** 2 for column in scores.T)
    squares = np.column_stack([ballots.sums(each * ballots.weights) for each in errors])
    return users.mixes * squares, users.mixes * ballots.sums(ballots.weights)[:, None]


def _nearest(places: Floats, centres: Floats) -> Floats:
    nearest: Floats = np.argmax(places @ centres - np.sum(centres**2, axis=0) / 2, axis=1)
    return nearest


def _distinct(
    model: Stars, centres: Floats, weights: Floats, counts: Floats
) -> tuple[Floats, Floats]:
    assert model.factors
    loadings = model.factors.items.means[:, TASTE]
    gram = (loadings.T * (counts / counts.sum())) @ loadings
    kept, weights = list[int](), weights.copy()
    for group in np.argsort(-weights, kind="stable").tolist():
        gaps = centres[:, kept].T - centres[:, group]
        distances = np.vecdot(gaps @ gram, gaps)
        if kept and distances.min() < ALIKE**2:
            weights[kept[distances.argmin()]] += weights[group]
        else:
            kept.append(group)
    return centres[:, kept], weights[kept]
