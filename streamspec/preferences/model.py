"""What the model of votes and the model of ratings have in common."""

import abc
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from streamspec.preferences.holdout import HeldOutSplit
from streamspec.sketches.contrast_moments import ContrastMoment
from streamspec.sketches.item_totals import TotalsT
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.user_histories import UserHistories
from streamspec.solvers.factors import N_FACTORS, GaussianFactors
from streamspec.storage.codec import ByFields
from streamspec.types import Floats, Integers

INITIAL_LOADING_SIZE = 0.15
QUIET_GROUP_WEIGHT = 1e-3


class UserProfiles(NamedTuple):
    """What a model has inferred about some users."""

    mixes: Floats  # (n_users, k): their shares of the groups
    factors: Floats  # (n_users, VECTOR_SIZE): their vectors in the factor model

    def repeat_per_entry(self, histories: UserHistories) -> "UserProfiles":
        """Repeat each user's row once for each entry in their history."""
        return UserProfiles(*map(histories.repeat_per_entry, self))


@dataclass(frozen=True, eq=False)
class PreferenceModel(ByFields, abc.ABC, Generic[TotalsT]):
    """Scores for all users together and for each group, and factors for what groups miss.

    Its length is the number of groups, k, which is zero before the first refresh.
    """

    item_fields: ClassVar[tuple[str, ...]]  # the arrays whose first axis is the items
    group_fields: ClassVar[tuple[str, ...]]  # the arrays whose last axis is the groups

    overall: Floats  # (n_items,): the scores for all users together, which each flush updates
    scores: Floats  # (n_items, k)
    weights: Floats  # (k,)
    dispersions: Floats  # (k,)
    factors: GaussianFactors | None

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
        return self.score_entries(self.infer_profiles(split.observed), split.held_out)

    @abc.abstractmethod
    def update_overall(self, totals: TotalsT) -> Self:
        """Refit the overall scores. A group's score follows as far as it is shrunk to them."""

    @abc.abstractmethod
    def infer_profiles(self, histories: UserHistories) -> UserProfiles:
        """Infer each user's mix and factors from a history whose heaviest entry weighs 1."""

    @abc.abstractmethod
    def sort_items(self, profile: UserProfiles, items: Integers) -> Integers:
        """Return positions in `items`, with that of the one which a user likes most first."""

    @abc.abstractmethod
    def score_entries(self, profiles: UserProfiles, histories: UserHistories) -> Floats:
        """Return each entry's log-likelihood, up to constants that do not depend on the fit."""

    @abc.abstractmethod
    def portable(self) -> dict[str, Any]:
        """Return what the JSON export needs besides the scores and the users' profiles."""


PreferenceModelT = TypeVar("PreferenceModelT", bound=PreferenceModel[Any])


def init_loadings(moment: ContrastMoment) -> Floats:
    """Return the moment's principal directions at a standard size, (n_items, at most N_FACTORS).

    From these, variational Bayes needs a few steps where it would need tens from random loadings.
    """
    principal, weights = moment.compute_loadings(N_FACTORS), moment.item_weights
    size = np.sqrt(np.mean(weights @ principal**2) / (weights.sum() + 1e-300)) + 1e-300
    loadings: Floats = principal * (INITIAL_LOADING_SIZE / size)
    return loadings
