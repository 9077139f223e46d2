"""The steps that fit a mixture of rankings. `rankings` puts them in order."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import expit

from streamspec.preferences.holdout import HeldOutSplit, UserSample
from streamspec.preferences.mixture import (
    RankingMixture,
    compute_residual_cells,
    discount_votes,
    estimate_dependence,
    score_outcomes,
)
from streamspec.preferences.spectral import GroupEstimate
from streamspec.sketches.contrast_moments import ContrastMoment
from streamspec.solvers import mallows
from streamspec.solvers.bradley_terry import PairTotals
from streamspec.solvers.factors import GaussianFactors, refine_factors
from streamspec.solvers.vote_mixture import Votes, infer_group_counts, take_e_step
from streamspec.types import Floats, float32

MAX_RATE = 0.9
"""A group's rates are scaled down to this size, so that their log-odds are finite."""
SCORE_PRIOR_COUNT = 10
"""A group's first score for an item is shrunk to the overall score by this many votes."""

EM_MOMENTUM = 0.5
MIN_GROUP_RIDGE, MAX_GROUP_RIDGE = 0.05, 1.0
MIN_REORDERING_VOTES = 30
"""Kemeny's order is tried only with this many votes on each item in each group."""

MIN_GROUP_DISTANCE, MIN_GROUP_WEIGHT = 0.05, 1e-3
"""A group that is nearer than this to another, or lighter than this, is merged."""
MIN_GAIN, MIN_RELATIVE_GAIN = 0.002, 0.15
"""A further group must add the first to a vote's log-likelihood, and the second times the mean
gain of the groups before it."""
BLEND_WEIGHT_GRID = (0.25, 0.5, 0.75, 1.0, 1.4, 2.0)
MAX_BLEND_WEIGHT = 2.0
MIN_FACTORS_WEIGHT = 0.1
"""A factor model whose blend weight is smaller is dropped."""

# The sizes of the subsamples that some steps use, in votes.
DISTANCE_VOTES = 4000
DEPENDENCE_VOTES = 20_000
DISPERSION_VOTES_PER_GROUP = 15_000
FACTOR_VOTES = 600_000


class MixtureEmResult(NamedTuple):
    """The model after some steps of EM."""

    model: RankingMixture
    mixes: Floats  # (n_users, k): of the users that it was fitted to
    residual: float  # the root mean square of the last step


# The first model and the fallback


def init_groups(
    baseline: RankingMixture, estimate: GroupEstimate, moment: ContrastMoment, pairs: PairTotals
) -> RankingMixture:
    """Turn the groups' rates of winning into scores, allowing for each item's opponents."""
    overall, matrix = baseline.overall, pairs.to_matrix(pairs.counts)
    counts = pairs.sum_by_item(pairs.counts)
    mean_opponent = (matrix @ overall + overall @ matrix) / (counts + 1e-9)

    # Log-odds against a mix of opponents understate a score. Regression measures by how much.
    mean_log_odds = _convert_to_log_odds(estimate.rates @ estimate.weights)
    weighted_lead = (overall - mean_opponent) * counts
    slope = np.clip(weighted_lead @ mean_log_odds / (counts @ mean_log_odds**2 + 1e-9), 1, 3)
    scores = slope * _convert_to_log_odds(estimate.rates) + mean_opponent[:, None]

    n_votes = np.outer(moment.item_weights, estimate.weights)
    shrinkage = float32(n_votes / (n_votes + SCORE_PRIOR_COUNT))
    return replace(
        baseline,
        scores=shrinkage * scores + (1 - shrinkage) * overall[:, None],
        weights=estimate.weights,
        dispersions=np.ones(len(estimate.weights)),  # until they are fitted
        shrinkage=shrinkage,
        concentration=1.0,
        dependence=0.0,
    )


def _convert_to_log_odds(rates: Floats) -> Floats:
    divisors = np.maximum(abs(rates).max(axis=0) / MAX_RATE, 1)
    return float32(2 * np.arctanh(rates / divisors))


def collapse_to_one_group(model: RankingMixture, pairs: PairTotals) -> RankingMixture:
    """Make the overall ranking the only group.

    Its dispersion is fitted to the win counts, which also hold the votes that name no user.
    """
    taken = slice(None, None, len(pairs.counts) // (5 * DISPERSION_VOTES_PER_GROUP) + 1)
    items = np.column_stack([pairs.first, pairs.second])[taken].astype(np.int32)
    wins, losses = pairs.wins[taken], (pairs.counts - pairs.wins)[taken]
    counts, n = float32(np.append(wins, losses)), 2 * len(items)
    items, tags = np.vstack([items, items[:, ::-1]]), np.zeros(n, np.uint8)
    votes = Votes(np.array([0, n]), items, np.ones_like(counts), counts, tags)
    scores, weights = model.overall[:, None].copy(), np.ones(1)
    dispersions = mallows.fit_dispersions(votes, weights[None], scores).value
    return replace(
        model, scores=scores, weights=weights, dispersions=dispersions, shrinkage=0 * scores
    )


# Fitting to the training users


def fit_dependence(model: RankingMixture, users: UserSample) -> RankingMixture:
    """Measure how far a user's votes on one item repeat each other, beyond what groups explain."""
    histories, groups = users.subsample(DEPENDENCE_VOTES).histories, model.drop_factors()
    probabilities = expit(groups.predict_entries(groups.infer_profiles(histories), histories))
    dependence = estimate_dependence(histories, probabilities, len(model.overall))
    return replace(model, dependence=dependence)


def run_em(model: RankingMixture, users: UserSample, steps: int) -> MixtureEmResult:
    """Fit the groups' scores and weights by EM, whose M-step is one diagonal Newton step.

    A ridge, which is learnt by MacKay's update, draws the scores towards the overall ranking.
    """
    votes = discount_votes(users.histories, model.dependence, len(model.overall)).votes
    user_weights = float32(users.weights)
    counts = infer_group_counts(votes, model.packed_groups, steps=3)
    step, ridge = np.zeros_like(model.scores), 1.0
    for _ in range(steps):
        counts, gradient, curvature = take_e_step(votes, model.packed_groups, counts, user_weights)
        offsets = model.scores - model.overall[:, None]
        n_determined = np.sum(curvature / (curvature + ridge))
        best_ridge = n_determined / (np.vdot(offsets, offsets) + 1e-9)
        ridge = float(np.clip(best_ridge, MIN_GROUP_RIDGE, MAX_GROUP_RIDGE))
        newton_step = np.clip((gradient - ridge * offsets) / (curvature + ridge), -2, 2)
        step = EM_MOMENTUM * step + newton_step
        totals = user_weights @ counts + model.weights
        model = replace(model, scores=model.scores + step, weights=totals / totals.sum())
    return MixtureEmResult(model, model.compute_mixes(counts), float(np.sqrt(np.mean(step**2))))


def fit_factors(
    model: RankingMixture, users: UserSample, start: GaussianFactors, steps: int
) -> RankingMixture:
    """Fit the factor model to what the overall ranking leaves unexplained."""
    users = users.subsample(FACTOR_VOTES)
    cells = compute_residual_cells(users.histories, model)
    return replace(model, factors=refine_factors(cells, users.weights, start, steps).value)


def fit_dispersions(model: RankingMixture, users: UserSample) -> RankingMixture:
    """Fit each group's Mallows dispersion.

    A user's mix is inferred from other votes of theirs, or it would explain away those that stray.
    """
    users = users.subsample(DISPERSION_VOTES_PER_GROUP * len(model))
    split = users.hold_out_items() if model.dependence else users.hold_out_half()
    mixes = model.drop_factors().infer_profiles(split.observed).mixes
    weighted_mixes = mixes * split.history_weights[:, None]
    solution = mallows.fit_dispersions(split.held_out.votes, weighted_mixes, model.scores)
    return replace(model, dispersions=solution.value)


def reorder_groups(result: MixtureEmResult, users: UserSample) -> RankingMixture:
    """Permute each group's scores towards Kemeny's order for the users that EM was run on.

    That order is the better one if votes follow a ranking more closely than they follow scores.
    """
    scores, mixes = result.model.scores, result.mixes * users.weights[:, None]
    net_wins = mallows.count_net_wins(users.histories.votes, mixes, scores)
    return replace(result.model, scores=mallows.reorder(scores, net_wins))


# Merging groups


def merge_similar_groups(model: RankingMixture, users: UserSample) -> RankingMixture:
    """Merge groups that vote alike, such as those that were only shown different items."""
    while len(model) > 1:
        distances = _measure_distances(model, users)
        is_redundant = (distances < MIN_GROUP_DISTANCE) | (model.weights < MIN_GROUP_WEIGHT)
        is_candidate = np.isfinite(distances) & is_redundant
        if not is_candidate.any():
            break
        model = _merge_nearest_pair(model, np.where(is_candidate, distances, np.inf))
    return model


def prune_groups(model: RankingMixture, users: UserSample, split: HeldOutSplit) -> RankingMixture:
    """Merge down to the fewest groups that predict the held-out votes about as well as any number.

    Only dependent votes need this. Lists scatter around even one order in patterns, and in the
    moments those look like further groups.
    """
    if not (model.dependence and split.is_large_enough):
        return model
    models = [model]  # by ascending number of groups
    while len(model) > 1:
        merged = _merge_nearest_pair(model, _measure_distances(model, users))
        model = run_em(merged, users, steps=4).model
        models.insert(0, model)
    by_vote = [_score_at_best_blend(candidate, split) for candidate in models]
    means = [float(np.average(scores, weights=split.entry_weights)) for scores in by_vote]

    def is_clearly_better(larger: int, smaller: int) -> bool:
        gain_per_group = max(
            MIN_GAIN, MIN_RELATIVE_GAIN * (means[smaller] - means[0]) / max(smaller, 1)
        )
        is_large = means[larger] - means[smaller] > gain_per_group * (larger - smaller)
        return is_large and split.is_significant(by_vote[larger] - by_vote[smaller])

    chosen = 0
    while any(is_clearly_better(larger, chosen) for larger in range(chosen + 1, len(models))):
        chosen += 1
    return models[chosen]


def _measure_distances(model: RankingMixture, users: UserSample) -> Floats:
    """Return the mean gap between two groups' win probabilities, (k, k); ∞ on the diagonal."""
    left, right = users.subsample(DISTANCE_VOTES).histories.items.T
    centred = np.tanh((model.scores[left] - model.scores[right]) / 2).T / 2  # σ - 1/2
    distances = np.array([np.abs(centred - group).mean(axis=1) for group in centred])
    np.fill_diagonal(distances, np.inf)
    return distances


def _merge_nearest_pair(model: RankingMixture, distances: Floats) -> RankingMixture:
    """Merge the two groups that are nearest by Ward's criterion."""
    costs = distances**2 / np.add.outer(1 / model.weights, 1 / model.weights)
    kept, dropped = divmod(int(costs.argmin()), len(model))
    scores, weights, pair = model.scores.copy(), model.weights.copy(), [kept, dropped]
    scores[:, kept] = scores[:, pair] @ weights[pair] / weights[pair].sum()
    weights[kept] = weights[pair].sum()
    others = np.delete(np.arange(len(model)), dropped)
    return replace(model, scores=scores, weights=weights).take_groups(others)


def _score_at_best_blend(model: RankingMixture, split: HeldOutSplit) -> Floats:
    """Return each held-out vote's log-likelihood, at the best blend weight on a grid."""
    overall, by_groups, _ = _compute_held_out_terms(model, split)
    outcomes = split.held_out.values
    trials = (score_outcomes(overall + w * by_groups, outcomes) for w in BLEND_WEIGHT_GRID)
    return max(trials, key=lambda scores: float(split.entry_weights @ scores))


# Tests on the calibration set


def calibrate_blend(model: RankingMixture, split: HeldOutSplit) -> RankingMixture | None:
    """Fit the blend weights to held-out votes, or return None if the overall ranking is as good."""
    if not split.is_large_enough:
        is_unidentifiable = model.dependence and len(model.overall) <= 3  # any lists would fit
        return None if len(model) == 1 or is_unidentifiable else model
    overall, *terms = _compute_held_out_terms(model, split)
    corrections, outcomes = np.array(terms), split.held_out.values
    weights = split.entry_weights / split.entry_weights.sum()

    def score(blend: Floats) -> Floats:
        return score_outcomes(overall + blend @ corrections, outcomes)

    def loss_and_gradient(blend: Floats) -> tuple[float, Floats]:
        errors = expit(overall + blend @ corrections) - outcomes
        return -weights @ score(blend), corrections @ (weights * errors)

    bounds = [(0, MAX_BLEND_WEIGHT)] * 2
    blend = scipy.optimize.minimize(loss_and_gradient, (1, 0), jac=True, bounds=bounds, tol=1e-6).x
    if blend[1] < MIN_FACTORS_WEIGHT:
        model, blend[1] = replace(model, factors=None), 0
    if len(model) == 1 and not model.factors:
        return None

    # A small set shows little, so it is also enough that the groups do no harm without blending.
    baseline, unblended = score(np.zeros(2)), score(np.array([1.0, 0.0]))
    if split.is_significant(score(blend) - baseline) or weights @ (unblended - baseline) > 0:
        return replace(model, blend_weights=tuple(blend.tolist()))
    return None


def is_reordering_better(result: MixtureEmResult, users: UserSample, split: HeldOutSplit) -> bool:
    """Say whether clearly more held-out votes agree with their groups after `reorder_groups`."""
    model, held_out = result.model, split.held_out
    votes_on_items = users.histories.items.size
    if not split.is_large_enough or votes_on_items < MIN_REORDERING_VOTES * model.scores.size:
        return False
    left, right = held_out.items.T
    old, new = model.scores, reorder_groups(result, users).scores
    changes = np.sign(new[left] - new[right]) - np.sign(old[left] - old[right])
    mixes = held_out.repeat_per_entry(model.infer_profiles(split.observed).mixes)
    gains = np.vecdot(mixes, changes) * (held_out.values - 0.5)
    return split.is_significant(gains, standard_errors=2.0)


def _compute_held_out_terms(
    model: RankingMixture, split: HeldOutSplit
) -> tuple[Floats, Floats, Floats]:
    profiles = model.infer_profiles(split.observed).repeat_per_entry(split.held_out)
    overall, by_groups, by_factors = model.compute_terms(profiles, split.held_out.items)
    return overall + model.position_bias * split.held_out.has_sides, by_groups, by_factors
