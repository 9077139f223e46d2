"""The model of ratings: a factor model, in which each taste group is a point."""

from dataclasses import InitVar, dataclass, field, replace
from typing import Any, Self

import numpy as np

from streamspec.kernels.factors import GroupArrays, blend_with_groups
from streamspec.preferences.model import PreferenceModel, UserProfiles
from streamspec.sketches.user_histories import UserHistories
from streamspec.sketches.user_totals import UserTotals
from streamspec.solvers.factors import (
    ITEM_OFFSET,
    LATENT,
    N_FACTORS,
    GaussianFactors,
    ObservedCells,
    infer_users,
    init_factors,
)
from streamspec.solvers.influence import MAX_SHIFT, UserTerms
from streamspec.solvers.item_means import ItemMeans, RatingCells, fit_item_means
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Mask, float32, sum_by_index

OFFSET_PRIOR_COUNT = 4.0
"""In the fit of the overall scores, a user's offset is shrunk by this many ratings."""


@stored(
    "stars",
    rating_std="unit",
    ridge="doubt",
    rating_range="scale",
    group_variance="breadth",
    blend_weights="trust",
)
@dataclass(frozen=True, eq=False)
class RatingFactorModel(PreferenceModel):
    """A rating is the item's overall score, plus `rating_std` times a product of two vectors.

    The vectors are the item's and the user's, whose latent factors are a blend of their groups'
    centres and their own posterior mean. A user may also have a slope, by which they follow the
    overall scores more or less than others do. `overall` and `scores` are relative to `mean`.
    """

    entry_information = 1.0
    item_fields = ("overall", "scores")
    group_fields = ("scores", "centres", "weights", "dispersions")

    centres: Floats = field(default_factory=lambda: np.zeros((N_FACTORS, 0)))  # (N_FACTORS, k)
    mean: float = 0.0
    rating_std: float = 1.0
    residual_std: float = 0.0  # about the overall score and the user's offset; 0 until it is fitted
    rating_range: tuple[float, float] = (0.0, 0.0)
    group_variance: float = 1.0  # of a latent factor, among the users of one group
    blend_weights: tuple[float, float] = (0.0, 1.0)  # of the centres and of a user's own factors
    # Files before format 5 have these two, and item offsets that stand in for `overall`.
    firmness: InitVar[Floats | None] = None
    anchors: InitVar[Floats | None] = None

    def __post_init__(self, firmness: Floats | None, anchors: Floats | None) -> None:
        if self.factors is None:  # until the first refresh, users have only an offset
            vars(self).update(factors=init_factors(np.zeros((len(self.overall), 0))))
        if firmness is not None and anchors is not None:
            change = (1 - firmness) * (self.overall - anchors) - self.overall
            vars(self).update(factors=self.shift_item_offsets(change).factors)

    @property
    def is_constant(self) -> bool:
        """Whether all ratings are equal, as purchases are. Only their number then ranks an item."""
        return self.rating_range[0] == self.rating_range[1]

    @property
    def gaussian(self) -> GaussianFactors:
        """The factors, which a model of ratings always has."""
        assert self.factors
        return self.factors

    @property
    def loadings(self) -> Floats:
        """The items' latent factors, (n_items, N_FACTORS)."""
        return self.gaussian.items.means[:, LATENT]

    @property
    def groups(self) -> GroupArrays:
        """The groups, as the kernels take them."""
        centres = np.array(self.centres, np.float64, order="C")
        variance, centres_weight, own_weight = map(
            float, (self.group_variance, *self.blend_weights)
        )
        return centres, np.log(self.weights, dtype=float), variance, centres_weight, own_weight

    @property
    def unit(self) -> float:
        """The standard deviation of a rating about its item's score and its user's offset."""
        return self.residual_std or self.rating_std

    @property
    def board_scores(self) -> Floats:
        """The rating that an average user gives each item."""
        return self.mean + self.overall

    def with_overall(self, overall: Floats) -> Self:
        """Replace the overall scores, and move the groups' scores as far."""
        scores = self.scores + (overall - self.overall)[:, None]
        return replace(self, overall=overall, scores=scores)

    def shift_item_offsets(self, change: Floats) -> Self:
        """Add to what the factors predict for each item."""
        means = self.gaussian.items.means.copy()
        means[:, ITEM_OFFSET] += change / self.rating_std
        items = replace(self.gaussian.items, means=means)
        return replace(self, factors=replace(self.gaussian, items=items))

    def fit_overall(self, totals: UserTotals, weights: Floats, steps: int) -> Self:
        """Refit the items' means and the range. The problem is quadratic, so few steps do."""
        assert totals.lowest is not None
        assert totals.highest is not None
        model = replace(self, rating_range=(totals.lowest, totals.highest))
        if model.is_constant:
            unit = 1e-6 * abs(totals.lowest) or 1e-6
            return replace(
                model.with_overall(0 * self.overall), mean=totals.lowest, residual_std=unit
            )
        start = ItemMeans(self.board_scores, self.mean, self.ridge, self.residual_std)
        scores, mean, ridge, noise = fit_item_means(
            _to_cells(totals), weights, totals.cap_weights(weights), start, (steps + 1) // 3
        ).value
        if scores is start.scores:
            return model
        return replace(
            model.with_overall(scores - mean), mean=mean, ridge=ridge, residual_std=noise
        )

    def compute_free_pull(self, totals: UserTotals) -> float:
        """Let any one rating count in full. If nearly all are alike, the others lie far out."""
        lowest, highest = self.rating_range
        return max(MAX_SHIFT, (totals.usual_range or highest - lowest) / self.unit)

    def predict_cells(self, totals: UserTotals) -> Floats:
        """Return the overall score of each cell's item."""
        return self.board_scores[totals.items[:, 0]]

    def differentiate(self, totals: UserTotals) -> UserTerms:
        """Return each user's terms in the derivatives, with the users' offsets eliminated."""
        cells = _to_cells(totals)
        _, residuals, information = cells.fit_offsets(self.board_scores)
        gradient = cells.counts * residuals / self.unit
        return UserTerms(
            cells.users, cells.items, gradient, information, cells.counts, totals.sizes
        )

    def adjust_for_pool(self, totals: UserTotals) -> tuple[Floats, Floats]:
        """Return ratings without an offset that have the same derivatives as each cell's."""
        terms = self.differentiate(totals)
        steps = self.unit * terms.gradient / (terms.information + 1e-300)
        return terms.information, self.predict_cells(totals) + steps

    def compute_variances(
        self,
        totals: UserTotals,
        weights: Floats,
        information: Floats,
        inflation: Floats,
        is_central: Mask,
    ) -> tuple[Floats, Floats]:
        """Return each score's own variance, with and without that of the users' mean offset."""
        relative = self.unit**2 * inflation / (information + self.ridge)
        offsets = (weights * _to_cells(totals).fit_offsets(self.board_scores)[0])[1:]
        n_users = len(offsets) + totals.pool.n_users.max()
        return relative + (offsets.var() / n_users if len(offsets) else 0), relative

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
        targets = (histories.values - (self.mean + self.overall[items])) / self.rating_std
        return ObservedCells(histories.indptr, items, float32(targets), histories.weights)

    def infer_profiles(self, histories: UserHistories) -> UserProfiles:
        """Infer each user's factors from their ratings, and their mix from those factors."""
        mixes = np.zeros((len(histories), len(self)), np.float32)
        users = infer_users(self.standardize(histories), self.gaussian)
        precision = float32(1 / users.prior)
        blend_with_groups(users.means, users.variances, precision, self.groups, mixes)
        return UserProfiles(mixes, users.means)

    def predict_unclipped(self, profiles: UserProfiles, items: Integers) -> Floats:
        """Predict ratings, for one profile in all or one for each item. They are not clipped."""
        cells = np.vecdot(profiles.factors, self.gaussian.items.means[items]).astype(np.float64)
        ratings: Floats = self.mean + self.overall[items] + self.rating_std * cells
        return (
            ratings if profiles.slopes is None else ratings + profiles.slopes * self.overall[items]
        )

    def predict_entries(self, profiles: UserProfiles, histories: UserHistories) -> Floats:
        """Predict each rating, without clipping it."""
        return self.predict_unclipped(profiles.repeat_per_entry(histories), histories.items[:, 0])

    def score_predictions(self, predictions: Floats, values: Floats) -> Floats:
        """Return minus the squared error of each rating, in units of the range."""
        low, high = self.rating_range
        errors = (np.clip(predictions, low, high) - values) / (high - low or 1)
        return -(errors**2)

    def fit_deviations(self, by_cell: UserHistories, predictions: Floats, n_cells: int) -> Floats:
        """Shrink the mean residual of each user's ratings of each item."""
        cells, weights = by_cell.items[:, 0], by_cell.weights
        sums = sum_by_index(cells, weights * (by_cell.values - predictions), n_cells)
        return float32(sums / (sum_by_index(cells, weights, n_cells) + self.deviation_scale**-2))

    def sort_items(self, profile: UserProfiles, items: Integers, deviations: Floats) -> Integers:
        """Sort by predicted rating."""
        return np.argsort(-self.predict_unclipped(profile, items) - deviations, kind="stable")

    def portable(self) -> dict[str, Any]:
        """Return the terms of a rating, under the keys of the export format.

        There a user's slope is one more factor.
        """
        loadings = np.column_stack([self.gaussian.items.means * self.rating_std, self.overall])
        return {"scale": self.rating_range, "bases": self.board_scores, "loadings": loadings}


def _to_cells(totals: UserTotals) -> RatingCells:
    priors = np.append(np.inf, OFFSET_PRIOR_COUNT * totals.sizes[1:])  # the pool has no offset
    columns = (totals.cell_counts, totals.means, totals.scatter)
    items = totals.items[:, 0].astype(np.intp)
    return RatingCells(totals.indptr, totals.users, items, *columns, priors)
