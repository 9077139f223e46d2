"""The model of ratings: a factor model, in which each taste group is a point."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from streamspec.preferences.model import PreferenceModel, UserProfiles
from streamspec.sketches.item_totals import RatingTotals
from streamspec.sketches.user_histories import UserHistories
from streamspec.solvers.factors import LATENT, N_FACTORS, VECTOR_SIZE, ObservedCells, infer_users
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, float32


@stored(
    "stars",
    shrinkage="firmness",
    sample_means="anchors",
    rating_std="unit",
    prior_count="doubt",
    rating_range="scale",
    group_variance="breadth",
    blend_weights="trust",
)
@dataclass(frozen=True, eq=False)
class RatingFactorModel(PreferenceModel[RatingTotals]):
    """A rating is the item's base, plus `rating_std` times the user's vector dot the item's.

    A user's latent factors are a blend of their groups' centres and their own posterior mean.
    `overall` has the items' shrunken means. It and `scores` are relative to `mean`.
    """

    item_fields = ("overall", "scores", "shrinkage", "sample_means")
    group_fields = ("scores", "centres", "weights", "dispersions")

    shrinkage: Floats = field(default_factory=lambda: np.zeros(0))
    """For each item, from 0 to 1: how far its offset in the factor model replaces `overall`."""
    sample_means: Floats = field(default_factory=lambda: np.zeros(0))
    """What `overall` would be for just the sample that those offsets were fitted to."""
    centres: Floats = field(default_factory=lambda: np.zeros((N_FACTORS, 0)))  # (N_FACTORS, k)
    mean: float = 0.0
    rating_std: float = 1.0
    prior_count: float = 3.0
    """An item's mean is shrunk by this many ratings. Only an older file has another value."""
    rating_range: tuple[float, float] = (0.0, 0.0)
    group_variance: float = 1.0  # of a latent factor, among the users of one group
    blend_weights: tuple[float, float] = (0.0, 1.0)  # of the centres and of a user's own factors

    @property
    def is_constant(self) -> bool:
        """Whether all ratings are equal, as purchases are. Only their number then ranks an item."""
        return self.rating_range[0] == self.rating_range[1]

    @property
    def loadings(self) -> Floats:
        """The items' latent factors, (n_items, N_FACTORS), in a model that has groups."""
        assert self.factors
        return self.factors.items.means[:, LATENT]

    def shrink_means(self, totals: RatingTotals) -> Floats:
        """Return the posterior mean of each item's offset from the mean rating."""
        offsets = totals.means - self.mean
        shrunken: Floats = offsets * totals.counts / (totals.counts + self.prior_count)
        return shrunken

    def compute_bases(self, items: Integers | slice = slice(None)) -> Floats:
        """Return the mean, plus what unsampled ratings say of items that the sample seldom has."""
        unsampled = self.overall[items] - self.sample_means[items]
        return self.mean + (1 - self.shrinkage[items]) * unsampled

    def update_overall(self, totals: RatingTotals) -> Self:
        """Recompute the items' means and the range, and move the shrunken scores with the means."""
        if totals.lowest is None or totals.highest is None:
            return self
        new = replace(self, rating_range=(totals.lowest, totals.highest))
        if not len(self):  # once factors are fitted around the mean, only a refresh may move it
            mean = totals.counts @ totals.means / (totals.counts.sum() + 1e-300)
            new = replace(new, mean=float(mean))
        overall = new.shrink_means(totals)
        change = (1 - self.shrinkage) * (overall - self.overall)
        return replace(new, overall=overall, scores=self.scores + change[:, None])

    def append_quiet_groups(self, old: Self) -> Self:
        """Add the groups of an older model, with centres among this model's factors."""
        offsets = old.scores - old.overall[:, None]
        centres = self.regress_on_loadings(offsets, np.ones(len(self.overall)))
        return super().append_quiet_groups(replace(old, centres=centres))

    def regress_on_loadings(self, offsets: Floats, item_weights: Floats) -> Floats:
        """Return the centres that best give these offsets from the items' means, (n_items, k)."""
        loadings = self.loadings.astype(np.float64)
        weighted = loadings.T * item_weights
        gram = weighted @ loadings
        gram += np.eye(N_FACTORS) * (1e-2 * np.trace(gram) / N_FACTORS + 1e-30)
        return np.linalg.solve(gram, weighted @ offsets / self.rating_std)

    def standardize(self, histories: UserHistories) -> ObservedCells:
        """Turn ratings into the cells of the factor model."""
        items = histories.items[:, 0].copy()
        targets = (histories.values - self.compute_bases(items)) / self.rating_std
        return ObservedCells(histories.indptr, items, float32(targets), histories.weights)

    def infer_profiles(self, histories: UserHistories) -> UserProfiles:
        """Infer each user's factors from their ratings, and their mix from those factors."""
        if not self.factors:
            n_users = len(histories)
            return UserProfiles(np.zeros((n_users, 0)), np.zeros((n_users, VECTOR_SIZE)))
        users = infer_users(self.standardize(histories), self.factors)
        own = users.means[:, LATENT]
        # A factor counts as far as it is determined, so with no ratings the mix is the weights.
        determined = np.maximum(1 - users.variances[:, LATENT] / users.prior[LATENT], 0)
        closeness = own @ self.centres - determined @ self.centres**2 / 2
        mixes = softmax(np.log(self.weights) + closeness / self.group_variance, axis=1)
        centres_weight, own_weight = self.blend_weights
        users.means[:, LATENT] = centres_weight * mixes @ self.centres.T + own_weight * own
        return UserProfiles(float32(mixes), users.means)

    def predict_unclipped(self, profiles: UserProfiles, items: Integers) -> Floats:
        """Predict ratings, for one profile in all or one for each item. They are not clipped."""
        if not self.factors:
            return self.compute_bases(items)
        cells = np.vecdot(profiles.factors, self.factors.items.means[items])
        ratings: Floats = self.compute_bases(items) + self.rating_std * cells.astype(np.float64)
        return ratings

    def sort_items(self, profile: UserProfiles, items: Integers) -> Integers:
        """Sort by predicted rating."""
        return np.argsort(-self.predict_unclipped(profile, items), kind="stable")

    def score_entries(self, profiles: UserProfiles, histories: UserHistories) -> Floats:
        """Return minus the squared error of each rating, in units of the range."""
        low, high = self.rating_range
        ratings = self.predict_unclipped(
            profiles.repeat_per_entry(histories), histories.items[:, 0]
        )
        errors = (np.clip(ratings, low, high) - histories.values) / (high - low or 1)
        return -(errors**2)

    def portable(self) -> dict[str, Any]:
        """Return the terms of a rating, under the keys of the export format."""
        loadings = self.factors.items.means * self.rating_std if self.factors else None
        return {"scale": self.rating_range, "bases": self.compute_bases(), "loadings": loadings}
