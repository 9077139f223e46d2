"""The model of votes, and its allowance for votes of one user that are not independent."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import log_expit

from streamspec.kernels.votes import count_distinct_items, fit_vote_deviations, sum_by_item
from streamspec.preferences.model import PreferenceModel, UserProfiles
from streamspec.sketches.user_histories import UserHistories
from streamspec.sketches.user_totals import UserTotals
from streamspec.solvers import bradley_terry
from streamspec.solvers.factors import VECTOR_SIZE, ObservedCells, infer_users
from streamspec.solvers.influence import UserTerms
from streamspec.solvers.vote_mixture import PackedGroups, infer_group_counts
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Mask, float32

INFERENCE_STEPS, DEVIATION_STEPS = 15, 10
MIN_PROBABILITY = 1e-4
"""The groups give neither outcome of a vote a smaller probability than this."""
N_RERANKED_ITEMS = 100
MIN_DEPENDENCE = 0.02
"""A smaller correlation between votes is taken for none."""
MAX_DEPENDENCE = 0.5
"""Votes that are made from one list or from ratings reach this, since a vote names two items."""


@stored("mixture", shrinkage="firmness", blend_weights="trust")
@dataclass(frozen=True, eq=False)
class RankingMixture(PreferenceModel):
    """A mixture of Bradley-Terry rankings, blended with the overall ranking and a factor model.

    For a user with mix m and factors u, the log-odds that item a beats item b are

        z + w₁ (logit Σ m[g] σ(scores[a, g] - scores[b, g]) - z) + w₂ 2 u · (v[a] - v[b])

    where z = overall[a] - overall[b], v is an item's factors, and w is the blend weights. The
    user's own deviations are added to that, and so is the position bias if a is on the left.
    """

    entry_information = 0.2
    item_fields = ("overall", "scores", "shrinkage")
    group_fields = ("scores", "shrinkage", "weights", "dispersions")

    shrinkage: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """For each score, a factor from 0 (it is the overall score) to 1 (it is the group's own)."""
    concentration: float = 1.0  # α0; only a model from an older file has another value
    dependence: float = 0.0  # see `estimate_dependence`
    blend_weights: tuple[float, float] = (1.0, 0.0)  # of the groups and of the factors
    centre: float = 0.0  # the overall score that is zero on the leaderboard
    position_bias: float = 0.0
    sides_vary: bool = False  # whether the votes could show a bias
    tie_rate: float = 0.0  # between equal items

    @property
    def alpha(self) -> Floats:
        """The Dirichlet prior on a user's mix."""
        return self.weights * self.concentration

    @cached_property
    def packed_groups(self) -> PackedGroups:
        """The groups, as the E-step takes them."""
        return PackedGroups.from_scores(self.scores, self.alpha, self.position_bias)

    def drop_factors(self) -> Self:
        """Return the model that predicts by the groups alone."""
        return replace(self, factors=None, blend_weights=(1.0, 0.0))

    @property
    def board_scores(self) -> Floats:
        """The overall scores, centred on zero."""
        return self.overall - self.centre

    def with_overall(self, overall: Floats) -> Self:
        """Replace the overall scores. A group's score follows as far as it is shrunk to them."""
        return replace(self, overall=overall, scores=self.follow_overall(overall, slice(None)))

    def centre_on(self, is_central: Mask) -> Self:
        """Put the zero of the leaderboard at the mean score of these items."""
        return replace(self, centre=float(self.overall @ is_central / max(is_central.sum(), 1)))

    def follow_overall(self, overall: Floats, rows: Integers | slice) -> Floats:
        """Return the groups' scores for some items, if the overall scores were these."""
        change = overall[rows] - self.overall[rows]
        return self.scores[rows] + (1 - self.shrinkage[rows]) * change[:, None]

    def fit_overall(self, totals: UserTotals, weights: Floats, steps: int) -> Self:
        """Take Newton steps on the overall ranking and the bias, and fit the rate of ties."""
        pairs = totals.sum_by_pair(weights)
        fitted = bradley_terry.fit_strengths(pairs, self._strengths, steps).value
        tie_rate = 0.0
        if pairs.ties.any():
            pairs = totals.sum_by_pair(totals.cap_weights(weights))
            shares = fitted.predict(pairs.first, pairs.second, pairs.has_sides)
            tie_rate = bradley_terry.fit_tie_rate(shares, pairs.counts, float(pairs.ties.sum()))
        return replace(
            self.with_overall(fitted.scores),
            ridge=fitted.ridge,
            position_bias=fitted.bias,
            sides_vary=fitted.sides_vary,
            tie_rate=tie_rate,
        )

    def predict_cells(self, totals: UserTotals) -> Floats:
        """Return the first item's expected share of the win in each cell."""
        return self._strengths.predict(totals.items[:, 0], totals.items[:, 1], totals.has_sides)

    def differentiate(self, totals: UserTotals) -> UserTerms:
        """Return each user's terms in the derivatives of the log-likelihood in the scores."""
        shares = self.predict_cells(totals)
        terms = (totals.means - shares, shares * (1 - shares), totals.cell_counts)
        indptr, items, sums = _sum_by_item(totals, terms, len(self.overall))
        users = np.repeat(np.arange(len(totals.keys)), np.diff(indptr))
        gradient, information, n_votes = sums.astype(np.float64)
        counts, sizes = totals.cell_counts, totals.sizes[totals.users]
        opponents = sizes * counts / (counts + 4 * sizes)
        breadth = _sum_by_item(totals, (counts, counts, opponents), len(self.overall))[2][2]
        columns = (gradient, information, n_votes / 4, totals.sizes, breadth)
        return UserTerms(users, items.astype(np.intp), *columns)

    def differentiate_bias(self, totals: UserTotals) -> UserTerms | None:
        """Return the same for the position bias, if the votes could show one."""
        if not self.sides_vary:
            return None
        shares, counts = self.predict_cells(totals), totals.cell_counts * totals.has_sides
        gradient = totals.sum_by_user(counts * (totals.means - shares))
        information = totals.sum_by_user(counts * shares * (1 - shares))
        users, exposure = np.arange(len(totals.keys)), totals.sum_by_user(counts) / 4
        return UserTerms(users, 0 * users, gradient, information, exposure, totals.sizes)

    def estimate_dispersion(self, totals: UserTotals, weights: Floats) -> float:
        """Return the variance of an outcome over a coin's, which is less than 1 by the ties."""
        shares, weights = self.predict_cells(totals), totals.cap_weights(weights)[totals.users]
        variance = float(weights * totals.cell_counts @ (shares * (1 - shares)))
        return 1 - min(float(weights @ totals.ties) / 4, variance) / (variance + 1)

    def compute_variances(
        self,
        totals: UserTotals,
        weights: Floats,
        information: Floats,
        inflation: Floats,
        is_central: Mask,
    ) -> tuple[Floats, Floats]:
        """Inflate the variances that the inverse of the Hessian gives."""
        pairs = totals.sum_by_pair(weights)
        absolute, relative = bradley_terry.compute_variances(pairs, self._strengths, is_central)
        return inflation * absolute, inflation * relative

    def infer_profiles(self, histories: UserHistories) -> UserProfiles:
        """Infer each user's mix and factors from their votes."""
        mixes: Floats = np.ones((len(histories), len(self)))
        factors: Floats = np.zeros((len(histories), VECTOR_SIZE))
        if len(self) > 1:
            votes = discount_votes(histories, self.dependence, len(self.overall)).votes
            counts = infer_group_counts(votes, self.packed_groups, INFERENCE_STEPS)
            mixes = self.compute_mixes(counts)
        if self.factors:
            cells = compute_residual_cells(histories, self)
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

    def predict_entries(self, profiles: UserProfiles, histories: UserHistories) -> Floats:
        """Return the log-odds that the first item of each vote wins, with the position bias."""
        log_odds = self.predict_log_odds(profiles.repeat_per_entry(histories), histories.items)
        return log_odds + self.position_bias * histories.has_sides

    def score_predictions(self, predictions: Floats, values: Floats) -> Floats:
        """Return the log-likelihood of each vote."""
        return score_outcomes(predictions, values)

    def fit_deviations(self, by_cell: UserHistories, predictions: Floats, n_cells: int) -> Floats:
        """Fit a Bradley-Terry model for each user, on top of the predicted log-odds."""
        deviations, precision = np.zeros(n_cells), self.deviation_scale**-2
        fit_vote_deviations(by_cell.votes[:], predictions, precision, DEVIATION_STEPS, deviations)
        return float32(deviations)

    def sort_items(self, profile: UserProfiles, items: Integers, deviations: Floats) -> Integers:
        """Sort by mean score, and then the best items by their predicted wins against each other.

        A mean of scores alone would let a group with wide gaps outweigh the user's main group.
        """
        groups_weight, factors_weight = self.blend_weights
        utilities = self.overall[items]
        if len(self) > 1:
            utilities += min(groups_weight, 1) * (self.scores[items] @ profile.mixes[0] - utilities)
        if self.factors:
            utilities += 2 * factors_weight * (self.factors.items.means[items] @ profile.factors[0])
        order = np.argsort(-utilities - deviations, kind="stable")
        if len(self) > 1:
            best = order[:N_RERANKED_ITEMS]
            shape = (len(best), len(best))
            all_pairs = items[best][np.indices(shape).reshape(2, -1).T]
            log_odds = self.predict_log_odds(profile, all_pairs).reshape(shape)
            margins = np.tanh((log_odds + deviations[best, None] - deviations[best]) / 2)
            order[:N_RERANKED_ITEMS] = best[np.argsort(-margins.sum(axis=1), kind="stable")]
        return order

    def describe(self) -> dict[str, float]:
        """Return the position bias and the rate of ties."""
        return {"position_bias": round(self.position_bias, 6), "tie_rate": round(self.tie_rate, 6)}

    def portable(self) -> dict[str, Any]:
        """Return the terms of the log-odds, under the keys of the export format."""
        return {
            "overall": self.overall,
            "trust": self.blend_weights,
            "slip": MIN_PROBABILITY,
            "loadings": self.factors.items.means if self.factors else None,
        }

    @property
    def _strengths(self) -> bradley_terry.Strengths:
        bias = self.position_bias
        return bradley_terry.Strengths(self.overall, self.ridge, bias, self.sides_vary)


def score_outcomes(log_odds: Floats, outcomes: Floats) -> Floats:
    """Return the Bernoulli log-likelihood of each outcome. A tie is half of each result."""
    log_likelihoods: Floats = log_expit(log_odds) - (1 - outcomes) * log_odds
    return log_likelihoods


def estimate_dependence(histories: UserHistories, probabilities: Floats, n_items: int) -> float:
    """Estimate the correlation between the residuals of two votes that share a user and an item."""
    residuals = histories.values - probabilities
    squares = residuals**2 * histories.weights
    terms = (residuals, squares, histories.weights)
    _, _, (sums, square_sums, n_votes) = _sum_by_item(histories, terms, n_items)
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


def compute_residual_cells(histories: UserHistories, model: RankingMixture) -> ObservedCells:
    """Estimate how far each user puts each item above its overall score, in units of two logits.

    A cell is one Newton step from the overall score, and its weight is that step's precision.
    """
    overall = model.overall
    log_odds = float32(overall[histories.items[:, 0]] - overall[histories.items[:, 1]])
    log_odds += np.float32(model.position_bias) * histories.has_sides
    probabilities = (1 + np.tanh(log_odds / 2)) / 2
    # Without the floor, an upset would count without limit.
    variances = probabilities * (1 - probabilities) + np.float32(0.02)
    terms = (histories.values - probabilities, variances, histories.weights)
    indptr, columns, (gradient, curvature, n_votes) = _sum_by_item(histories, terms, len(overall))
    weights = float32(4 * curvature / _compute_design_effect(n_votes, model.dependence))
    return ObservedCells(indptr, columns, gradient / (2 * curvature), weights)


def _compute_design_effect(n_votes: Floats, dependence: float) -> Floats:
    """Return the factor by which their correlation inflates the variance of a sum of votes."""
    return 1 + dependence * np.maximum(n_votes - 1, 0)


def _sum_by_item(
    votes: UserHistories | UserTotals, terms: tuple[Floats, Floats, Floats], n_items: int
) -> tuple[Integers, Integers, Floats]:
    """Take three weighted sums over each user's votes on each item, as a CSR matrix.

    `terms` has a number that is negated for a vote's second item, one that is not, and the weight.
    The sums, (3, n_cells), are of the first two and of 1.
    """
    n_users = len(votes.keys)
    capacity = min(votes.items.size, n_users * n_items)
    indptr = np.zeros(n_users + 1, np.int64)
    columns, sums = np.empty(capacity, np.int32), np.zeros((3, capacity), np.float32)
    signed, unsigned, weights = map(float32, terms)
    result = (indptr, columns, sums)
    sum_by_item(votes.indptr, votes.items, (signed, unsigned, weights), n_items, result)
    return indptr, columns[: indptr[-1]], sums[:, : indptr[-1]]
