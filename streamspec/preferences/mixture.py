"""The model of votes."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import expit, log_expit

from streamspec.preferences import dependence
from streamspec.preferences.model import Model, Profiles
from streamspec.sketches.ballots import Ballots
from streamspec.sketches.tallies import Wins
from streamspec.solvers import factors, memberships
from streamspec.solvers.bradley_terry import Strengths, fit_strengths
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, float32

INFERENCE_STEPS = 15
SLIP = 1e-4
"""No group is surer of a vote than this allows."""
FINALISTS = 100


@stored("mixture")
@dataclass(frozen=True, eq=False)
class Mixture(Model):
    """The log-odds of a vote are those of the single ranking, plus two corrections: by the user's
    mix of groups, and by their factors. Held-out users decide the `trust` in each."""

    _by_item = ("overall", "scores", "firmness")
    _by_group = ("scores", "firmness", "weights", "dispersions")

    firmness: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # as `scores`, from 0 to 1
    ridge: float = 1.0  # of the single ranking
    concentration: float = 1.0  # α0
    dependence: float = 0.0
    trust: tuple[float, float] = (1.0, 0.0)

    @classmethod
    def empty(cls) -> "Mixture":
        return cls(np.zeros(0), np.zeros((0, 0)), np.zeros(0), np.zeros(0), None)

    @property
    def alpha(self) -> Floats:
        return self.weights * self.concentration

    @cached_property
    def groups(self) -> memberships.Groups:
        return memberships.Groups.of(self.scores, self.alpha)

    def following(self, tally: Wins, steps: int = 2) -> Self:
        start = Strengths(self.overall, self.ridge)
        overall, ridge = fit_strengths(tally.matrix, start, steps).value
        scores = self.scores + (1 - self.firmness) * (overall - self.overall)[:, None]
        return replace(self, overall=overall, ridge=ridge, scores=scores)

    def profiles(self, ballots: Ballots) -> Profiles:
        mixes: Floats = np.ones((len(ballots), len(self)))
        places: Floats = np.zeros((len(ballots), factors.WIDTH))
        if len(self) > 1:
            votes = dependence.tempered(ballots, self.dependence, len(self.overall)).votes
            mixes = self.mixes(memberships.infer(votes, self.groups, INFERENCE_STEPS))
        if self.factors:
            cells = dependence.cells(ballots, self.dependence, self.overall)
            places = factors.users_of(cells, self.factors).means
        return Profiles(float32(mixes), float32(places))

    def mixes(self, usage: Floats) -> Floats:
        mixes: Floats = (usage + self.alpha) / (usage.sum(axis=1) + self.alpha.sum())[:, None]
        return mixes

    def terms(self, profiles: Profiles, pairs: Integers) -> tuple[Floats, Floats, Floats]:
        """The single ranking's log-odds and the two corrections, for a profile and pair a row."""
        left, right = pairs.T
        single: Floats = self.overall[left] - self.overall[right]
        by_groups = by_factors = np.zeros_like(single)
        if len(self) > 1:
            leaning = np.tanh((self.scores[left] - self.scores[right]) / 2)  # 2 σ - 1
            margin = np.vecdot(profiles.mixes, leaning) * (1 - 2 * SLIP)
            by_groups = 2 * np.arctanh(margin) - single
        if self.factors:
            means = self.factors.items.means
            by_factors = 2 * np.vecdot(profiles.factors, means[left] - means[right])
        return single, by_groups, by_factors

    def log_odds(self, profiles: Profiles, pairs: Integers) -> Floats:
        single, by_groups, by_factors = self.terms(profiles, pairs)
        log_odds: Floats = single + self.trust[0] * by_groups + self.trust[1] * by_factors
        return log_odds

    def groups_alone(self) -> Self:
        return replace(self, factors=None, trust=(1.0, 0.0))

    def chances(self, profiles: Profiles, ballots: Ballots) -> Floats:
        chances: Floats = expit(self.log_odds(profiles.each(ballots), ballots.items))
        return chances

    def order(self, profile: Profiles, rows: Integers) -> Integers:
        """By mean score, and then the finalists by their predicted wins against each other.

        A mean of scores alone would let a group with wide gaps outvote the user's main one.
        """
        utilities = self.overall[rows]
        if len(self) > 1:
            utilities += min(self.trust[0], 1) * (self.scores[rows] @ profile.mixes[0] - utilities)
        if self.factors:
            utilities += 2 * self.trust[1] * (self.factors.items.means[rows] @ profile.factors[0])
        order = np.argsort(-utilities, kind="stable")
        if len(self) > 1:
            head = order[:FINALISTS]
            pairs = rows[head][np.indices((len(head),) * 2).reshape(2, -1).T]
            margins = np.tanh(self.log_odds(profile, pairs) / 2).reshape(len(head), len(head))
            order[:FINALISTS] = head[np.argsort(-margins.sum(axis=1), kind="stable")]
        return order

    def fits(self, profiles: Profiles, ballots: Ballots) -> Floats:
        return log_likelihoods(self.log_odds(profiles.each(ballots), ballots.items), ballots.values)

    def portable(self) -> dict[str, Any]:
        loadings = self.factors and self.factors.items.means
        return {"overall": self.overall, "trust": self.trust, "slip": SLIP, "loadings": loadings}


def log_likelihoods(log_odds: Floats, outcomes: Floats) -> Floats:
    fits: Floats = log_expit(log_odds) - (1 - outcomes) * log_odds
    return fits
