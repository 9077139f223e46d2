"""The taste groups behind ratings: points among the users' factors."""

from dataclasses import replace

import numpy as np

from streamspec.preferences.model import Profiles
from streamspec.preferences.panel import Panel
from streamspec.preferences.spectral import Estimate
from streamspec.preferences.stars import Stars
from streamspec.sketches.ballots import Ballots
from streamspec.solvers import factors, kmeans
from streamspec.solvers.factors import ITEM_OFFSET, TASTE, USER_OFFSET
from streamspec.types import Floats, Integers

LEAST_BREADTH = 0.3
ALIKE, NEARBY = 0.1, 0.25
"""Groups are one if their scores differ by less than the first, in standard deviations of a
rating, or by less than the second times the widest gap between groups."""
GLANCE = 300_000
TELLING, FEWEST_MEMBERS = 50, 3
"""So many ratings place a user as well as any more, and so many users make a group."""


def placed(model: Stars, estimate: Estimate, counts: Floats) -> Stars:
    """With the moments' groups, as points among the factors."""
    offsets = estimate.rates - (estimate.rates @ estimate.weights)[:, None]
    return replace(model, centres=model.centres_of(offsets, counts), weights=estimate.weights)


def centred(model: Stars, k: int, counts: Floats, panel: Panel) -> Stars:
    """Each group in the middle of its users: the model's, or k fresh ones if they fit better."""
    panel = panel.at_most(GLANCE)
    plain = replace(model, trust=(0.0, 1.0)).profiles(panel.ballots)
    places = plain.factors[:, TASTE].astype(np.float64)
    mass = panel.influence * np.minimum(panel.ballots.sums(panel.ballots.weights), TELLING)
    starts = [kmeans.nearest(places, model.centres)] + [kmeans.bisected(places, mass, k)] * (k > 1)
    fit = min((kmeans.settle(places, mass, start) for start in starts), key=lambda f: f.residual)
    members = np.bincount(kmeans.nearest(places, fit.value), minlength=fit.value.shape[1])
    centres = fit.value[:, members >= min(FEWEST_MEMBERS, members.max())]
    labels = _distinct(model, centres, counts)[kmeans.nearest(places, centres)]
    fit = kmeans.settle(places, mass, labels)
    weights = np.bincount(kmeans.nearest(places, fit.value), panel.influence, fit.value.shape[1])
    weights, breadth = np.maximum(weights / weights.sum(), 1e-6), max(fit.residual, LEAST_BREADTH)
    return replace(model, centres=fit.value, weights=weights, breadth=breadth)


def described(model: Stars, panel: Panel) -> Stars:
    """With each group's stars, and how far from them its users' ratings fall."""
    assert model.factors
    vectors = np.zeros((len(model), factors.WIDTH))
    vectors[:, ITEM_OFFSET], vectors[:, TASTE] = 1, model.centres.T
    cells = model.unit * (model.factors.items.means @ vectors.T)
    scores = cells + (model.bases(slice(None)) - model.mean)[:, None]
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


def _distinct(model: Stars, centres: Floats, counts: Floats) -> Integers:
    """For each group, the first that gives much the same stars."""
    assert model.factors
    loadings = model.factors.items.means[:, TASTE]
    gram, gaps = (loadings.T * (counts / counts.sum())) @ loadings, centres.T[:, None] - centres.T
    distances = np.sqrt(np.maximum(np.vecdot(gaps @ gram, gaps), 0))
    first: Integers = np.argmax(distances < max(ALIKE, NEARBY * distances.max()), axis=1)
    return first
