"""From the moments of ratings to a model that held-out users bear out."""

from dataclasses import replace

import numpy as np
from scipy.optimize import lsq_linear

from streamspec.preferences.panel import Panel
from streamspec.preferences.spectral import Estimate
from streamspec.preferences.star_groups import LEAST_BREADTH, centred, placed
from streamspec.preferences.stars import Stars
from streamspec.sketches.tallies import Totals
from streamspec.sketches.taste_moment import TasteMoment
from streamspec.solvers import factors
from streamspec.solvers.factors import N_FACTORS
from streamspec.solvers.solution import Solution
from streamspec.types import Floats

DOUBTS = (0.5, 25.0)
ENOUGH_RATINGS = 50
"""With this many in the sample, where each user's weight is capped, an item needs no others."""
MOST_TRUST = 1.3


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
    between, within = counts @ (totals.means - mean) ** 2, totals.scatter.sum()
    items = np.minimum(counts, 1).sum()
    unit = float(np.sqrt((between + within) / total))
    noise = (within + unit**2) / (total - items + 1)
    doubt = noise * total / max(between - items * noise, noise * total / DOUBTS[1]) if unit else 1
    zeros = np.zeros(len(counts))
    model = replace(
        Stars.empty(),
        overall=zeros,
        firmness=zeros,
        anchors=zeros,
        scores=np.zeros((len(zeros), 0)),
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
