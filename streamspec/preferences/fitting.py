"""From a spectral estimate to a model of votes that held-out users bear out."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from streamspec.preferences import polishing, pruning
from streamspec.preferences.mixture import Mixture, log_likelihoods
from streamspec.preferences.panel import Panel, Quiz
from streamspec.preferences.spectral import Estimate
from streamspec.sketches.tallies import Wins
from streamspec.sketches.taste_moment import TasteMoment
from streamspec.solvers import factors, mallows
from streamspec.solvers.memberships import Votes
from streamspec.solvers.solution import Solution
from streamspec.types import Floats, float32

SUREST_RATE = 0.9
FEW_VOTES = 10
MOST_TRUST, SOME_TRUST = 2.0, 0.1
VOTES_TO_REORDER = 30
"""For each item in each group."""
TRIAL_VOTES, VOTES_A_SCORE = 100_000, 120
"""The larger is enough to learn from before the testers choose."""


def single(model: Mixture, wins: Wins) -> Mixture:
    """One group. Its dispersion comes from the table of wins, which has every vote."""
    pairs = wins.matrix.tocoo()
    some = slice(None, None, pairs.nnz // (5 * polishing.DISPERSION_VOTES) + 1)
    items, weights = np.column_stack(pairs.coords)[some].astype(np.int32), float32(pairs.data[some])
    votes = Votes(np.array([0, len(items)]), items, np.ones_like(weights), weights.copy())
    scores, one = model.overall[:, None].copy(), np.ones(1)
    dispersions = mallows.fit_dispersions(votes, one[None], scores).value
    return replace(model, scores=scores, weights=one, dispersions=dispersions, firmness=0 * scores)


def started(model: Mixture, estimate: Estimate, moment: TasteMoment, wins: Wins) -> Mixture:
    """Turn rates of winning into scores, allowing for the strength of each item's opponents."""

    def log_odds(rates: Floats) -> Floats:
        return float32(2 * np.arctanh(rates / np.maximum(abs(rates).max(axis=0) / SUREST_RATE, 1)))

    overall, matrix = model.overall, wins.matrix
    opponents = (matrix @ overall + overall @ matrix) / (wins.counts + 1e-9)
    mean, lead = log_odds(estimate.rates @ estimate.weights), (overall - opponents) * wins.counts
    stretch = np.clip(lead @ mean / (wins.counts @ mean**2 + 1e-9), 1, 3)
    votes = np.outer(moment.exposure, estimate.weights)
    firmness = float32(votes / (votes + FEW_VOTES))
    scores = stretch * log_odds(estimate.rates) + opponents[:, None]
    scores = firmness * scores + (1 - firmness) * overall[:, None]
    unknown = np.ones(len(estimate.weights))
    parts = (scores, estimate.weights, unknown, None, firmness, model.ridge, estimate.concentration)
    return Mixture(overall, *parts)


def bare(model: Mixture, panel: Panel) -> Mixture | None:
    """The scores stay as the moments gave them. None if the groups are not borne out."""
    model = polishing.with_dependence(pruning.distinct(model, panel), panel)
    found = _calibrated(model, panel.testers().quiz())
    return None if found is None else polishing.with_dispersions(found, panel)


def polished(model: Mixture, panel: Panel, loadings: Floats) -> Solution[Mixture | None]:
    """Fit without the testers, let them choose, and then fit with them."""
    quiz, enough = panel.testers().quiz(), max(TRIAL_VOTES, VOTES_A_SCORE * model.scores.size)
    learners = panel.without(panel.testers()).at_most(enough)
    model = polishing.with_dependence(model, learners)
    model = polishing.with_dependence(polishing.improved(model, learners, 5).model, learners)
    trial = polishing.improved(model, learners, 10)
    reordering = _gains_by_reordering(trial, learners, quiz)
    model = pruning.fewest(pruning.distinct(trial.model, learners), learners, quiz)
    if quiz.is_telling:
        model = polishing.with_factors(model, learners, factors.start_from(loadings), 6)
    if (found := _calibrated(model, quiz)) is None:
        return Solution(None, "deficient", 0.0)

    learners = panel.without(panel.judges())
    final = polishing.improved(found, learners, 7)
    model = polishing.reordered(final, learners) if reordering else final.model
    if model.factors:
        model = polishing.with_factors(model, learners, model.factors, 4)
    return Solution(polishing.with_dispersions(model, panel), "solved", final.residual)


def _calibrated(model: Mixture, quiz: Quiz) -> Mixture | None:
    """With the trust that predicts the testers best; None if it is no gain on a single ranking."""
    if not quiz.is_telling:
        is_ambiguous = model.dependence and len(model.overall) <= 3  # any lists would fit
        return None if len(model) == 1 or is_ambiguous else model
    hidden, weights = quiz.hidden, quiz.weights / quiz.weights.sum()
    base, *terms = model.terms(model.profiles(quiz.shown).each(hidden), hidden.items)
    corrections = np.array(terms)

    def fits(trust: Floats) -> Floats:
        return log_likelihoods(base + trust @ corrections, hidden.values)

    def loss(trust: Floats) -> tuple[float, Floats]:
        errors = expit(base + trust @ corrections) - hidden.values
        return -weights @ fits(trust), corrections @ (weights * errors)

    trust = minimize(loss, (1, 0), jac=True, bounds=[(0, MOST_TRUST)] * 2, tol=1e-6).x
    if trust[1] < SOME_TRUST:
        model, trust[1] = replace(model, factors=None), 0
    # A small quiz proves little, so it is also enough that the groups as they stand do no harm.
    unfitted, none = fits(np.array([1.0, 0.0])), fits(0 * trust)
    is_gain = quiz.bears_out(fits(trust) - none) or weights @ (unfitted - none) > 0
    is_personal = len(model) > 1 or model.factors
    return replace(model, trust=tuple(trust.tolist())) if is_gain and is_personal else None


def _gains_by_reordering(trial: polishing.Improved, learners: Panel, quiz: Quiz) -> bool:
    """Whether more of the testers' votes agree with the new orders of their groups."""
    model, hidden = trial.model, quiz.hidden
    if not quiz.is_telling or learners.ballots.items.size < VOTES_TO_REORDER * model.scores.size:
        return False
    left, right = hidden.items.T
    orders = (polishing.reordered(trial, learners).scores, model.scores)
    new, old = (np.sign(scores[left] - scores[right]) for scores in orders)
    turned = np.vecdot(model.profiles(quiz.shown).each(hidden).mixes, new - old)
    return quiz.bears_out(turned * (hidden.values - 0.5), fitted=False)
