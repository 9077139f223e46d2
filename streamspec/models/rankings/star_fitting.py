"""From the moments of ratings to a model that held-out users bear out."""

from dataclasses import replace

import numpy as np
from scipy.optimize import lsq_linear

from streamspec.models.rankings.model import Profiles
from streamspec.models.rankings.panel import Panel
from streamspec.models.rankings.spectral import Estimate
from streamspec.models.rankings.stars import Stars
from streamspec.sketches.ballots import Ballots
from streamspec.sketches.tallies import Totals
from streamspec.sketches.taste_moment import TasteMoment
from streamspec.solvers import factors, kmeans
from streamspec.solvers.factors import ITEM_OFFSET, N_FACTORS, TASTE, USER_OFFSET
from streamspec.solvers.solution import Solution
from streamspec.types import Floats, Integers

DOUBTS = (0.5, 25.0)
ENOUGH_RATINGS = 50
"""With this many in the sample, where each user's weight is capped, an item needs no others."""
MOST_TRUST = 1.3
LEAST_BREADTH = 0.3
ALIKE, NEARBY = 0.1, 0.25
"""Groups are one if their scores differ by less than the first, in standard deviations of a
rating, or by less than the second times the widest gap between groups."""
GLANCE = 300_000
TELLING, FEWEST_MEMBERS = 50, 3
"""So many ratings place a user as well as any more, and so many users make a group."""


def bare(common: Stars, estimate: Estimate, moment: TasteMoment, panel: Panel) -> Stars | None:
    """Factors and groups as the moments gave them. None if they are not borne out."""
    loadings = moment.loadings(min(len(estimate.weights) - 1, N_FACTORS)) / common.unit
    model = placed(with_factors(common, loadings), estimate, moment.exposure)
    return calibrated(replace(model, breadth=LEAST_BREADTH), panel.testers())


def polished(
    start: Stars, estimate: Estimate | None, k: int, counts: Floats, panel: Panel
) -> Solution[Stars | None]:
    """Fit without the testers, let them choose, and then fit with them."""
    learners = panel.without(panel.testers())
    model = improved(start, learners, 6).value
    if estimate:
        model = centred(placed(model, estimate, counts), k, counts, learners)
    if (found := calibrated(model, panel.testers())) is None:
        return Solution(None, "deficient", 0.0)
    learners = panel.without(panel.judges())
    final = improved(found, learners, 4)
    return replace(final, value=centred(final.value, 0, counts, learners))


def offsets_alone(common: Stars, panel: Panel, polish: bool) -> Stars:
    model = with_factors(common, np.zeros((len(common.overall), 0)))
    return improved(model, panel, 6).value if polish else model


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
    doubt = noise * total / max(between - items * noise, noise * total / DOUBTS[1]) if unit else 1
    zeros = np.zeros(len(counts))
    model = replace(
        Stars.empty(), overall=zeros, firmness=zeros, anchors=zeros, scores=zeros[:, None][:, :0]
    )
    unit = max(unit, 1e-6 * abs(mean)) or 1.0
    return replace(model, unit=unit, doubt=float(np.clip(doubt, *DOUBTS))).following(totals)


def with_factors(model: Stars, loadings: Floats) -> Stars:
    """And with one group, which is everyone."""
    one, centre = np.ones(1), np.zeros((N_FACTORS, 1))
    model = replace(model, weights=one, dispersions=one * model.unit, centres=centre)
    return replace(model, scores=model.overall[:, None], factors=factors.start_from(loadings))


def improved(model: Stars, panel: Panel, steps: int) -> Solution[Stars]:
    """The sample settles the items' offsets. `overall` adds only what the other ratings say."""
    ballots, start = panel.ballots, model.factors
    assert start
    weighted = replace(ballots, weights=ballots.weights * ballots.each(panel.influence))
    model = replace(model, anchors=model.overall)
    solution = factors.refine(model.cells(ballots), panel.influence, start, steps)
    sampled = Totals.of(weighted, len(model.overall))
    firmness, anchors = np.minimum(sampled.counts / ENOUGH_RATINGS, 1), model.item_means(sampled)
    model = replace(model, factors=solution.value, firmness=firmness, anchors=anchors)
    return Solution(model, solution.status, solution.residual)


def calibrated(model: Stars, testers: Panel) -> Stars | None:
    """With the trust that predicts the testers best; None if the factors are no gain."""
    quiz = testers.quiz()
    if not quiz.is_telling:
        return model
    hidden, rows = quiz.hidden, quiz.hidden.items[:, 0]
    common, *personal = (
        model.utilities(replace(model, trust=trust).profiles(quiz.shown).each(hidden), rows)
        for trust in ((0.0, 0.0), (1.0, 0.0), (0.0, 1.0))
    )
    terms, errors = (personal - common).T / model.unit, (hidden.values - common) / model.unit
    roots = np.sqrt(quiz.weights)
    trust = lsq_linear(terms * roots[:, None], errors * roots, (0, MOST_TRUST), "bvls").x
    is_gain = quiz.bears_out(errors**2 - (errors - terms @ trust) ** 2)
    return replace(model, trust=tuple(trust.tolist())) if is_gain else None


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
