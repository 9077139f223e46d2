"""What the model of votes and the model of ratings have in common."""

import abc
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from streamspec.preferences.holdout import HeldOutSplit
from streamspec.sketches.contrast_moments import ContrastMoment
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.user_histories import UserHistories
from streamspec.sketches.user_totals import UserTotals
from streamspec.solvers.factors import N_FACTORS, GaussianFactors
from streamspec.solvers.influence import MAX_SHIFT, UserTerms
from streamspec.storage.codec import ByFields
from streamspec.types import Floats, Integers, Mask

INITIAL_LOADING_SIZE = 0.15
QUIET_GROUP_WEIGHT = 1e-3


class UserProfiles(NamedTuple):
    """What a model has inferred about some users."""

    mixes: Floats  # (n_users, k): their shares of the groups
    factors: Floats  # (n_users, VECTOR_SIZE): their vectors in the factor model
    slopes: Floats | None = None  # (n_users,): on the overall scores, from ratings in their order

    def repeat_per_entry(self, histories: UserHistories) -> "UserProfiles":
        """Repeat each user's row once for each entry in their history."""
        return UserProfiles(*(histories.repeat_per_entry(x) for x in self if x is not None))


@dataclass(frozen=True, eq=False)
class PreferenceModel(ByFields, abc.ABC):
    """Scores for all users together and for each group, and factors for what groups miss.

    Its length is the number of groups, k, which is zero before the first refresh.
    """

    entry_information: ClassVar[float]  # on a score, from one typical entry
    item_fields: ClassVar[tuple[str, ...]]  # the arrays whose first axis is the items
    group_fields: ClassVar[tuple[str, ...]]  # the arrays whose last axis is the groups

    overall: Floats  # (n_items,): the scores for all users together, which each flush updates
    scores: Floats  # (n_items, k)
    weights: Floats  # (k,)
    dispersions: Floats  # (k,)
    factors: GaussianFactors | None
    ridge: float = 1.0  # the prior precision of an overall score, in `unit`
    deviation_scale: float = field(default=0.0, kw_only=True)  # see `deviations`

    @classmethod
    def empty(cls) -> Self:
        """Return the model of no items and no groups."""
        return cls(np.zeros(0), np.zeros((0, 0)), np.zeros(0), np.zeros(0), None)

    def __len__(self) -> int:
        return len(self.weights)

    def reindex(self, reindexing: Reindexing) -> Self:
        """Renumber the items. A new item gets the prior."""
        if reindexing.in_place and reindexing.size == len(self.overall):
            return self
        arrays = {name: reindexing.rows(getattr(self, name)) for name in self.item_fields}
        factors = self.factors.reindex(reindexing.rows) if self.factors else None
        return replace(self, factors=factors, **arrays)

    def take_items(self, items: Integers) -> Self:
        """Select items, each any number of times."""
        arrays = {name: getattr(self, name)[items] for name in self.item_fields}
        factors = self.factors.reindex(lambda rows: rows[items]) if self.factors else None
        return replace(self, factors=factors, **arrays)

    def take_groups(self, groups: Integers) -> Self:
        """Select groups, and scale their weights to sum to 1."""
        arrays = {name: getattr(self, name).take(groups, axis=-1) for name in self.group_fields}
        arrays["weights"] = arrays["weights"] / arrays["weights"].sum()
        return replace(self, **arrays)

    def append_quiet_groups(self, old: Self) -> Self:
        """Add the groups of an older model, at a negligible weight."""
        old = replace(old, weights=np.full(len(old), QUIET_GROUP_WEIGHT))
        arrays = {
            name: np.append(getattr(self, name), getattr(old, name), axis=-1)
            for name in self.group_fields
        }
        return replace(self, **arrays).take_groups(np.arange(len(self) + len(old)))

    def score_held_out(self, split: HeldOutSplit) -> Floats:
        """Score each held-out entry, given what the observed entries say of its user."""
        predictions = self.predict_entries(self.infer_profiles(split.observed), split.held_out)
        return self.score_predictions(predictions, split.held_out.values)

    # The overall scores. `weights` are those of the users in the totals.

    @property
    def unit(self) -> float:
        """The size of a difference between scores that counts as 1."""
        return 1.0

    @property
    @abc.abstractmethod
    def board_scores(self) -> Floats:
        """The overall scores, as the leaderboard gives them."""

    def centre_on(self, is_central: Mask) -> Self:
        """Put the zero of the leaderboard among these items, unless the scale has its own."""
        return self

    def compute_free_pull(self, totals: UserTotals) -> float:
        """Return the largest gradient in a score that is allowed to any user."""
        return MAX_SHIFT

    @abc.abstractmethod
    def with_overall(self, overall: Floats) -> Self:
        """Replace the overall scores, and move the groups' scores that follow them."""

    @abc.abstractmethod
    def fit_overall(self, totals: UserTotals, weights: Floats, steps: int) -> Self:
        """Take Newton steps on the overall scores."""

    @abc.abstractmethod
    def predict_cells(self, totals: UserTotals) -> Floats:
        """Return the mean value of each cell of the totals, by the overall scores alone."""

    @abc.abstractmethod
    def differentiate(self, totals: UserTotals) -> UserTerms:
        """Return each user's terms in the derivatives of the log-likelihood in the scores."""

    def differentiate_bias(self, totals: UserTotals) -> UserTerms | None:
        """Return the same for the position bias, as if it were the only item, if there is one."""
        return None

    def adjust_for_pool(self, totals: UserTotals) -> tuple[Floats, Floats]:
        """Return the count and the mean that each cell is worth once its user is forgotten."""
        return totals.cell_counts, totals.means

    def estimate_dispersion(self, totals: UserTotals, weights: Floats) -> float:
        """Return the variance of one entry, over that which the likelihood takes it to have."""
        return 1.0

    @abc.abstractmethod
    def compute_variances(
        self,
        totals: UserTotals,
        weights: Floats,
        information: Floats,
        inflation: Floats,
        is_central: Mask,
    ) -> tuple[Floats, Floats]:
        """Return the squares of the two kinds of `ScoreErrors`."""

    # Predictions for users

    @abc.abstractmethod
    def infer_profiles(self, histories: UserHistories) -> UserProfiles:
        """Infer each user's mix and factors from a history whose heaviest entry weighs 1."""

    @abc.abstractmethod
    def predict_entries(self, profiles: UserProfiles, histories: UserHistories) -> Floats:
        """Return the log-odds of each vote, or the unclipped rating, without deviations."""

    @abc.abstractmethod
    def score_predictions(self, predictions: Floats, values: Floats) -> Floats:
        """Return each entry's log-likelihood, up to constants that do not depend on the fit."""

    @abc.abstractmethod
    def fit_deviations(self, by_cell: UserHistories, predictions: Floats, n_cells: int) -> Floats:
        """Fit a deviation for each cell, to entries that name cells in place of items."""

    @abc.abstractmethod
    def sort_items(self, profile: UserProfiles, items: Integers, deviations: Floats) -> Integers:
        """Return positions in `items`, with that of the one which a user likes most first."""

    def describe(self) -> dict[str, float]:
        """Return what a summary has besides the leaderboard and the groups."""
        return {}

    @abc.abstractmethod
    def portable(self) -> dict[str, Any]:
        """Return what the JSON export needs besides the scores and the users' profiles."""


PreferenceModelT = TypeVar("PreferenceModelT", bound=PreferenceModel)


def init_loadings(moment: ContrastMoment) -> Floats:
    """Return the moment's principal directions at a standard size, (n_items, at most N_FACTORS).

    From these, variational Bayes needs a few steps where it would need tens from random loadings.
    """
    principal, weights = moment.compute_loadings(N_FACTORS), moment.item_weights
    size = np.sqrt(np.mean(weights @ principal**2) / (weights.sum() + 1e-300)) + 1e-300
    loadings: Floats = principal * (INITIAL_LOADING_SIZE / size)
    return loadings
