"""The model of votes, and its allowance for votes of one user that are not independent."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import expit, log_expit

from streamspec.kernels.votes import count_distinct_items, sum_by_item
from streamspec.preferences.model import PreferenceModel, UserProfiles
from streamspec.sketches.item_totals import WinCounts
from streamspec.sketches.user_histories import UserHistories
from streamspec.solvers.bradley_terry import (
    PackedGroups,
    Strengths,
    fit_strengths,
    infer_group_counts,
)
from streamspec.solvers.factors import VECTOR_SIZE, ObservedCells, infer_users
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, float32

INFERENCE_STEPS = 15
MIN_PROBABILITY = 1e-4
"""The groups give neither outcome of a vote a smaller probability than this."""
N_RERANKED_ITEMS = 100
MIN_DEPENDENCE = 0.02
"""A smaller correlation between votes is taken for none."""
MAX_DEPENDENCE = 0.5
"""Votes that are made from one list or from ratings reach this, since a vote names two items."""


@stored("mixture", shrinkage="firmness", blend_weights="trust")
@dataclass(frozen=True, eq=False)
class RankingMixture(PreferenceModel[WinCounts]):
    """A mixture of Bradley-Terry rankings, blended with the overall ranking and a factor model.

    For a user with mix m and factors u, the log-odds that item a beats item b are

        z + w₁ (logit Σ m[g] σ(scores[a, g] - scores[b, g]) - z) + w₂ 2 u · (v[a] - v[b])

    where z = overall[a] - overall[b], v is an item's factors, and w is the blend weights.
    """

    item_fields = ("overall", "scores", "shrinkage")
    group_fields = ("scores", "shrinkage", "weights", "dispersions")

    shrinkage: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """For each score, a factor from 0 (it is the overall score) to 1 (it is the group's own)."""
    ridge: float = 1.0  # on the overall scores
    concentration: float = 1.0  # α0; only a model from an older file has another value
    dependence: float = 0.0  # see `estimate_dependence`
    blend_weights: tuple[float, float] = (1.0, 0.0)  # of the groups and of the factors

    @property
    def alpha(self) -> Floats:
        """The Dirichlet prior on a user's mix."""
        return self.weights * self.concentration

    @cached_property
    def packed_groups(self) -> PackedGroups:
        """The groups, as the E-step takes them."""
        return PackedGroups.from_scores(self.scores, self.alpha)

    def drop_factors(self) -> Self:
        """Return the model that predicts by the groups alone."""
        return replace(self, factors=None, blend_weights=(1.0, 0.0))

    def update_overall(self, totals: WinCounts, steps: int = 2) -> Self:
        """Take Newton steps on the overall ranking, and move the shrunken scores with it."""
        start = Strengths(self.overall, self.ridge)
        overall, ridge = fit_strengths(totals.matrix, start, steps).value
        scores = self.scores + (1 - self.shrinkage) * (overall - self.overall)[:, None]
        return replace(self, overall=overall, ridge=ridge, scores=scores)

    def infer_profiles(self, histories: UserHistories) -> UserProfiles:
        """Infer each user's mix and factors from their votes."""
        mixes: Floats = np.ones((len(histories), len(self)))
        factors: Floats = np.zeros((len(histories), VECTOR_SIZE))
        if len(self) > 1:
            votes = discount_votes(histories, self.dependence, len(self.overall)).votes
            counts = infer_group_counts(votes, self.packed_groups, INFERENCE_STEPS)
            mixes = self.compute_mixes(counts)
        if self.factors:
            cells = compute_residual_cells(histories, self.dependence, self.overall)
            factors = infer_users(cells, self.factors).means
        return UserProfiles(float32(mixes), float32(factors))

    def compute_mixes(self, group_counts: Floats) -> Floats:
        """Return the posterior mean of each user's mix, given their votes in each group."""
        totals = group_counts.sum(axis=1) + self.alpha.sum()
        mixes: Floats = (group_counts + self.alpha) / totals[:, None]
        return mixes

    def compute_terms(
        self, profiles: UserProfiles, pairs: Integers
    ) -> tuple[Floats, Floats, Floats]:
        """Return the overall log-odds, and the corrections by the groups and by the factors.

        `pairs` is (n_pairs, 2). There is one profile in all, or one for each pair.
        """
        left, right = pairs.T
        overall: Floats = self.overall[left] - self.overall[right]
        by_groups = by_factors = np.zeros_like(overall)
        if len(self) > 1:
            group_margins = np.tanh((self.scores[left] - self.scores[right]) / 2)  # 2σ - 1
            margins = np.vecdot(profiles.mixes, group_margins) * (1 - 2 * MIN_PROBABILITY)
            by_groups = 2 * np.arctanh(margins) - overall
        if self.factors:
            loadings = self.factors.items.means
            by_factors = 2 * np.vecdot(profiles.factors, loadings[left] - loadings[right])
        return overall, by_groups, by_factors

    def predict_log_odds(self, profiles: UserProfiles, pairs: Integers) -> Floats:
        """Return the log-odds that the first item of each pair wins."""
        overall, by_groups, by_factors = self.compute_terms(profiles, pairs)
        groups_weight, factors_weight = self.blend_weights
        log_odds: Floats = overall + groups_weight * by_groups + factors_weight * by_factors
        return log_odds

    def predict_probabilities(self, profiles: UserProfiles, histories: UserHistories) -> Floats:
        """Return the probability that the first item of each vote wins."""
        log_odds = self.predict_log_odds(profiles.repeat_per_entry(histories), histories.items)
        probabilities: Floats = expit(log_odds)
        return probabilities

    def score_entries(self, profiles: UserProfiles, histories: UserHistories) -> Floats:
        """Return the log-likelihood of each vote."""
        log_odds = self.predict_log_odds(profiles.repeat_per_entry(histories), histories.items)
        return score_outcomes(log_odds, histories.values)

    def sort_items(self, profile: UserProfiles, items: Integers) -> Integers:
        """Sort by mean score, and then the best items by their predicted wins against each other.

        A mean of scores alone would let a group with wide gaps outweigh the user's main group.
        """
        groups_weight, factors_weight = self.blend_weights
        utilities = self.overall[items]
        if len(self) > 1:
            utilities += min(groups_weight, 1) * (self.scores[items] @ profile.mixes[0] - utilities)
        if self.factors:
            utilities += 2 * factors_weight * (self.factors.items.means[items] @ profile.factors[0])
        order = np.argsort(-utilities, kind="stable")
        if len(self) > 1:
            best = order[:N_RERANKED_ITEMS]
            shape = (len(best), len(best))
            all_pairs = items[best][np.indices(shape).reshape(2, -1).T]
            margins = np.tanh(self.predict_log_odds(profile, all_pairs) / 2).reshape(shape)
            order[:N_RERANKED_ITEMS] = best[np.argsort(-margins.sum(axis=1), kind="stable")]
        return order

    def portable(self) -> dict[str, Any]:
        """Return the terms of the log-odds, under the keys of the export format."""
        return {
            "overall": self.overall,
            "trust": self.blend_weights,
            "slip": MIN_PROBABILITY,
            "loadings": self.factors.items.means if self.factors else None,
        }


def score_outcomes(log_odds: Floats, outcomes: Floats) -> Floats:
    """Return the Bernoulli log-likelihood of each outcome. A tie is half of each result."""
    log_likelihoods: Floats = log_expit(log_odds) - (1 - outcomes) * log_odds
    return log_likelihoods


def estimate_dependence(histories: UserHistories, probabilities: Floats, n_items: int) -> float:
    """Estimate the correlation between the residuals of two votes that share a user and an item."""
    residuals = histories.values - probabilities
    squares = residuals**2 * histories.weights
    _, _, (sums, square_sums, n_votes) = _sum_by_item(histories, residuals, squares, n_items)
    cross_products = np.sum(sums**2 - square_sums)
    if_fully_correlated = np.sum(square_sums * np.maximum(n_votes - 1, 0))
    dependence = float(cross_products / (if_fully_correlated + 1))
    return min(dependence, MAX_DEPENDENCE) if dependence > MIN_DEPENDENCE else 0.0


def discount_votes(histories: UserHistories, dependence: float, n_items: int) -> UserHistories:
    """Scale down each user's weights, so that they sum to the effective number of votes."""
    if not dependence:
        return histories
    n_distinct = count_distinct_items(histories.indptr, histories.items, n_items)
    votes_per_item = 2 * histories.sum_by_user(histories.weights) / np.maximum(n_distinct, 1)
    divisors = float32(_compute_design_effect(votes_per_item, dependence))
    return replace(histories, weights=histories.weights / histories.repeat_per_entry(divisors))


def compute_residual_cells(
    histories: UserHistories, dependence: float, overall: Floats
) -> ObservedCells:
    """Estimate how far each user puts each item above its overall score, in units of two logits.

    A cell is one Newton step from the overall score, and its weight is that step's precision.
    """
    log_odds = float32(overall[histories.items[:, 0]] - overall[histories.items[:, 1]])
    probabilities = (1 + np.tanh(log_odds / 2)) / 2
    # Without the floor, an upset would count without limit.
    variances = probabilities * (1 - probabilities) + np.float32(0.02)
    residuals = histories.values - probabilities
    indptr, columns, sums = _sum_by_item(histories, residuals, variances, len(overall))
    gradient, curvature, n_votes = sums
    weights = float32(4 * curvature / _compute_design_effect(n_votes, dependence))
    return ObservedCells(indptr, columns, gradient / (2 * curvature), weights)


def _compute_design_effect(n_votes: Floats, dependence: float) -> Floats:
    """Return the factor by which their correlation inflates the variance of a sum of votes."""
    return 1 + dependence * np.maximum(n_votes - 1, 0)


def _sum_by_item(
    histories: UserHistories, signed: Floats, unsigned: Floats, n_items: int
) -> tuple[Integers, Integers, Floats]:
    """Take three weighted sums over each user's votes on each item, as a CSR matrix.

    The sums, (3, n_cells), are of `signed`, which is negated for a vote's second item, of
    `unsigned`, and of 1.
    """
    capacity = min(histories.items.size, len(histories) * n_items)
    indptr = np.zeros(len(histories) + 1, np.int64)
    columns, sums = np.empty(capacity, np.int32), np.zeros((3, capacity), np.float32)
    terms = (float32(signed), float32(unsigned), histories.weights)
    sum_by_item(histories.indptr, histories.items, terms, n_items, (indptr, columns, sums))
    return indptr, columns[: indptr[-1]], sums[:, : indptr[-1]]
