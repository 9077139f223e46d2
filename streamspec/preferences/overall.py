"""Fit the overall scores so that no user moves them far, and measure how sure they are."""

from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, Self

import numpy as np

from streamspec.preferences.model import PreferenceModel, PreferenceModelT
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.user_totals import UserTotals
from streamspec.solvers.influence import (
    CrowdSums,
    UserTerms,
    estimate_inflation,
    limit_influence,
    sum_crowd,
)
from streamspec.storage.codec import stored
from streamspec.types import Floats, Mask, sum_by_index

FLUSH_STEPS, REFRESH_STEPS = 3, 25
MAX_REWEIGHTINGS, WEIGHT_TOLERANCE = 12, 0.05
MAX_LIMITED_USERS = 1000
"""So many of the lowest weights of users who have left are kept, for the sample that has them."""
ERROR_PRIOR_COUNT = 10
"""A user's squared error is shrunk to the usual one by this many entries."""


@stored("score_evidence")
@dataclass(frozen=True)
class ScoreEvidence:
    """What the overall scores rest on. It names users by their keys, and so is never shared."""

    information: Floats = field(default_factory=lambda: np.zeros(0))  # (n_items,)
    n_users: Floats = field(default_factory=lambda: np.zeros(0))  # (n_items,); see `sum_breadth`
    crowding: float = 0.0
    limited_keys: Floats = field(default_factory=lambda: np.zeros(0))  # ascending
    limited_weights: Floats = field(default_factory=lambda: np.zeros(0))  # each below 1

    def reindex(self, reindexing: Reindexing) -> Self:
        """Renumber the items."""
        information, n_users = map(reindexing.rows, (self.information, self.n_users))
        return replace(self, information=information, n_users=n_users)

    def weigh(self, keys: Floats) -> Floats:
        """Return the weight of each of these users."""
        rows = np.searchsorted(self.limited_keys, keys)
        is_limited = np.append(self.limited_keys, np.nan)[rows] == keys
        return np.where(is_limited, np.append(self.limited_weights, 1)[rows], 1)


@stored("score_errors")
@dataclass(frozen=True)
class ScoreErrors:
    """The standard errors of the overall scores, each (n_items,)."""

    absolute: Floats
    relative: Floats  # without the uncertainty that all the scores share, which moves no rank

    @classmethod
    def from_counts(cls, model: PreferenceModel, counts: Floats) -> "ScoreErrors":
        """Approximate the errors from the counts alone, as if all entries were independent."""
        errors = model.unit / np.sqrt(model.entry_information * counts + model.ridge)
        return cls(errors, errors)

    def reindex(self, reindexing: Reindexing) -> "ScoreErrors":
        """Renumber the items."""
        return ScoreErrors(reindexing.rows(self.absolute), reindexing.rows(self.relative))


class OverallFit(NamedTuple, Generic[PreferenceModelT]):
    """Overall scores, with the totals and the users' weights that they belong to."""

    model: PreferenceModelT
    totals: UserTotals  # with floods discounted
    weights: Floats  # (n_users,): which apply to those totals
    terms: UserTerms  # at the model's scores
    undiscounted: UserTotals
    crowding: float

    @property
    def mean_weights(self) -> Floats:
        """What each user's entries count for, on average."""
        return self.weights * _compute_kept_shares(self.totals, self.undiscounted)

    def summarize(self, earlier: ScoreEvidence) -> ScoreEvidence:
        """Return what the steps between two fits need."""
        weights = self.mean_weights
        is_limited = weights < 1
        has_left = np.flatnonzero(~np.isin(earlier.limited_keys, self.totals.keys))
        kept = has_left[np.argsort(earlier.limited_weights[has_left])[:MAX_LIMITED_USERS]]
        keys = np.append(self.totals.keys[is_limited], earlier.limited_keys[kept])
        weights = np.append(weights[is_limited], earlier.limited_weights[kept])
        order = np.argsort(keys)
        n_users = self.terms.sum_breadth(self.totals.pool)
        return ScoreEvidence(
            self._sum_information(), n_users, self.crowding, keys[order], weights[order]
        )

    def pool_users(self, active_keys: Floats, rng: np.random.Generator) -> UserTotals:
        """Move the users who are no longer active to the pool, each at their present weight."""
        totals = self.undiscounted
        is_leaving = totals.choose_leaving(active_keys)
        if not is_leaving.any():
            return totals
        sums = sum_crowd(self.terms, self.weights * is_leaving, len(totals.counts))
        counts, means = self.model.adjust_for_pool(self.totals)
        return totals.move_to_pool(
            is_leaving, counts * self.weights[totals.users], means, sums, rng
        )

    def measure_errors(self, is_central: Mask, noise_shares: Floats | float = 1.0) -> ScoreErrors:
        """Compute standard errors that allow for the entries of one user being alike.

        They take a decayed entry for part of one. For the errors of sampling alone, `noise_shares`
        has each item's sum of squared weights over its sum of weights.
        """
        model, totals, weights, terms = self[:4]
        if not len(totals.codes):
            return ScoreErrors.from_counts(model, 0 * totals.counts)
        dispersion = model.estimate_dispersion(totals, weights) * noise_shares
        inflation = estimate_inflation(terms, weights, totals.pool, dispersion)
        information = self._sum_information()
        inflation = (inflation * information + model.ridge) / (information + model.ridge)
        absolute, relative = model.compute_variances(
            totals, weights, information, inflation, is_central
        )
        return ScoreErrors(np.sqrt(absolute), np.sqrt(relative))

    def measure_disagreement(self) -> Floats:
        """Return each user's mean squared error about the overall scores, over the usual one."""
        totals = self.totals
        residuals = totals.means - self.model.predict_cells(totals)
        errors = totals.sum_by_user(totals.cell_counts * residuals**2 + totals.scatter)
        counts, weights = totals.sum_by_user(totals.cell_counts), totals.cap_weights(self.weights)
        usual = (weights @ errors + 1e-300) / (weights @ counts + 1e-200)
        ratios: Floats = (errors / usual + ERROR_PRIOR_COUNT) / (counts + ERROR_PRIOR_COUNT)
        return ratios

    def _sum_information(self) -> Floats:
        weighted = self.weights[self.terms.users] * self.terms.information
        return sum_by_index(self.terms.items, weighted, len(self.model.overall))


def fit_overall(
    model: PreferenceModelT, totals: UserTotals, evidence: ScoreEvidence, steps: int
) -> OverallFit[PreferenceModelT]:
    """Fit the scores and the users' weights in turn, starting from the last of both.

    With no steps, the scores stay as they are and only the weights are fitted.
    """
    undiscounted, (totals, crowding) = totals, totals.discount_floods()
    kept_shares, n_rounds = _compute_kept_shares(totals, undiscounted), 0
    weights = np.minimum(evidence.weigh(totals.keys) / kept_shares, 1)
    while True:
        if steps and len(totals.codes):
            model = model.fit_overall(totals, weights, steps)
        terms = model.differentiate(totals)
        free_pull = model.compute_free_pull(totals)
        limits = limit_influence(terms, weights, totals.pool, model.ridge, free_pull)
        if bias_terms := model.differentiate_bias(totals):
            pool = CrowdSums(*totals.pool_sums.max(axis=0, keepdims=True).T)
            bias_terms = bias_terms.centre(weights, 1)  # an unclear bias is not at its optimum
            limits = np.minimum(limits, limit_influence(bias_terms, weights, pool, model.ridge))
        n_rounds += 1
        if not steps:
            return OverallFit(model, totals, limits, terms, undiscounted, crowding)
        if n_rounds == MAX_REWEIGHTINGS or np.allclose(limits, weights, WEIGHT_TOLERANCE, 0):
            return OverallFit(model, totals, weights, terms, undiscounted, crowding)
        weights = limits


def _compute_kept_shares(discounted: UserTotals, totals: UserTotals) -> Floats:
    kept, whole = (each.sum_by_user(each.cell_counts) + 1e-300 for each in (discounted, totals))
    return kept / whole
