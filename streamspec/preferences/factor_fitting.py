"""The steps that fit the factor model of ratings and its groups. `ratings` puts them in order."""

from dataclasses import replace

import numpy as np
import scipy

from streamspec.preferences.factor_model import RatingFactorModel
from streamspec.preferences.holdout import HeldOutSplit, UserSample
from streamspec.preferences.spectral import GroupEstimate
from streamspec.sketches.user_totals import UserTotals
from streamspec.solvers import kmeans
from streamspec.solvers.factors import (
    ITEM_OFFSET,
    LATENT,
    N_FACTORS,
    USER_OFFSET,
    VECTOR_SIZE,
    init_factors,
    refine_factors,
)
from streamspec.solvers.solution import Solution
from streamspec.types import Floats, Integers, sum_by_index

SUFFICIENT_USER_RATINGS = 50
"""This many ratings locate a user as well as more would, so k-means weighs no user higher."""
MAX_BLEND_WEIGHT = 1.3
MIN_GROUP_VARIANCE = 0.3
MIN_GROUP_DISTANCE, MIN_RELATIVE_DISTANCE = 0.1, 0.25
"""Two groups are merged if their scores differ by less than the first, in standard deviations of
a rating, or by less than the second times the largest distance between groups."""
GROUP_RATINGS = 300_000
"""The size of the subsample on which groups are placed and described."""


def drop_groups(model: RatingFactorModel, totals: UserTotals) -> RatingFactorModel:
    """Return the model of the overall scores alone, scaled to the ratings' standard deviation."""
    weights = totals.cap_weights(np.ones(len(totals.keys)))[totals.users]
    counts = weights * totals.cell_counts
    mean = counts @ totals.means / counts.sum()
    std = np.sqrt((counts @ (totals.means - mean) ** 2 + weights @ totals.scatter) / counts.sum())
    return replace(
        RatingFactorModel.empty(),
        overall=model.overall,
        scores=np.zeros((len(model.overall), 0)),
        ridge=model.ridge,
        mean=model.mean,
        rating_std=float(max(std, 1e-6 * abs(mean))) or 1.0,
        residual_std=model.residual_std,
        rating_range=model.rating_range,
    )


def init_factor_model(baseline: RatingFactorModel, loadings: Floats) -> RatingFactorModel:
    """Add factors with these item loadings, (n_items, n_factors), and one group of all users."""
    return replace(
        baseline,
        scores=baseline.overall[:, None],
        weights=np.ones(1),
        dispersions=np.full(1, baseline.rating_std),
        factors=init_factors(loadings),
        centres=np.zeros((N_FACTORS, 1)),
    )


def run_variational_bayes(
    model: RatingFactorModel, users: UserSample, counts: Floats, steps: int
) -> Solution[RatingFactorModel]:
    """Fit the factors, the users' offsets, and offsets that correct the items' overall scores.

    An overall score already rests on the sample. So it is estimated afresh as far as the sample
    has that item's ratings, of which the whole stream has `counts`.
    """
    histories = users.histories
    weights = histories.weights * histories.repeat_per_entry(users.weights)
    sampled = sum_by_index(histories.items[:, 0], weights, len(counts))
    refitted = model.overall * np.minimum(sampled / (counts + 1e-300), 1)
    cells = replace(model, overall=model.overall - refitted).standardize(histories)
    start = model.shift_item_offsets(refitted).gaussian
    solution = refine_factors(cells, users.weights, start, steps)
    model = replace(model, factors=solution.value).shift_item_offsets(-refitted)
    return Solution(model, solution.status, solution.residual)


def place_groups(
    model: RatingFactorModel, estimate: GroupEstimate, item_weights: Floats
) -> RatingFactorModel:
    """Give the model the groups of the moment estimate, as points among its factors."""
    offsets = estimate.rates - (estimate.rates @ estimate.weights)[:, None]
    centres = model.regress_on_loadings(offsets, item_weights)
    return replace(model, centres=centres, weights=estimate.weights)


def cluster_users(
    model: RatingFactorModel, users: UserSample, item_weights: Floats, k: int | None = None
) -> RatingFactorModel:
    """Fit the groups' centres and weights by k-means on the users' own factors.

    It starts afresh from `k` clusters, or else from the model's centres.
    """
    users = users.subsample(GROUP_RATINGS)
    profiles = replace(model, blend_weights=(0.0, 1.0)).infer_profiles(users.histories)
    points = profiles.factors[:, LATENT].astype(np.float64)
    n_ratings = users.histories.sum_by_user(users.histories.weights)
    point_weights = users.weights * np.minimum(n_ratings, SUFFICIENT_USER_RATINGS)

    if k is None:
        labels = kmeans.assign_to_nearest(points, model.centres)
    else:
        labels = kmeans.init_by_bisection(points, point_weights, k)
    centres = kmeans.run_lloyd(points, point_weights, labels).value

    # Merge the similar clusters, and fit again.
    merged_into = _find_first_similar(model, centres, item_weights)
    labels = merged_into[kmeans.assign_to_nearest(points, centres)]
    solution = kmeans.run_lloyd(points, point_weights, labels)

    centres = solution.value
    totals = np.bincount(kmeans.assign_to_nearest(points, centres), users.weights, centres.shape[1])
    return replace(
        model,
        centres=centres,
        weights=np.maximum(totals / totals.sum(), 1e-6),
        group_variance=max(solution.residual, MIN_GROUP_VARIANCE),
    )


def _find_first_similar(
    model: RatingFactorModel, centres: Floats, item_weights: Floats
) -> Integers:
    """For each centre, find the first one that gives much the same ratings, which may be itself."""
    gram = (model.loadings.T * (item_weights / item_weights.sum())) @ model.loadings
    differences = centres.T[:, None] - centres.T
    distances = np.sqrt(np.maximum(np.vecdot(differences @ gram, differences), 0))
    threshold = max(MIN_GROUP_DISTANCE, MIN_RELATIVE_DISTANCE * distances.max())
    first: Integers = np.argmax(distances < threshold, axis=1)
    return first


def calibrate_blend(model: RatingFactorModel, split: HeldOutSplit) -> RatingFactorModel | None:
    """Fit the blend weights to held-out ratings, or return None if offsets alone are as good."""
    if not split.is_large_enough:
        return model
    held_out = split.held_out

    def predict(blend_weights: tuple[float, float]) -> Floats:
        profiles = replace(model, blend_weights=blend_weights).infer_profiles(split.observed)
        return model.predict_entries(profiles, held_out)

    # Predictions are linear in the blend weights, so this is bounded least squares.
    baseline = predict((0.0, 0.0))
    terms = (np.array([predict((1.0, 0.0)), predict((0.0, 1.0))]) - baseline).T / model.rating_std
    errors = (held_out.values - baseline) / model.rating_std
    roots = np.sqrt(split.entry_weights)
    blend = scipy.optimize.lsq_linear(
        terms * roots[:, None], errors * roots, (0, MAX_BLEND_WEIGHT), "bvls"
    ).x
    if split.is_significant(errors**2 - (errors - terms @ blend) ** 2):
        return replace(model, blend_weights=tuple(blend.tolist()))
    return None


def describe_groups(model: RatingFactorModel, users: UserSample) -> RatingFactorModel:
    """Compute the ratings at each group's centre, and its users' standard deviation about them."""
    vectors = np.zeros((len(model), VECTOR_SIZE))
    vectors[:, ITEM_OFFSET], vectors[:, LATENT] = 1, model.centres.T
    scores = model.overall[:, None].copy()  # a sole group is all the users
    if len(model) > 1:
        scores = scores + model.rating_std * (model.gaussian.items.means @ vectors.T)

    users = users.subsample(GROUP_RATINGS)
    histories = users.histories
    mixes, factors, _ = model.infer_profiles(histories)
    user_offsets = model.rating_std * histories.repeat_per_entry(factors[:, USER_OFFSET])
    ratings = histories.values - model.mean - user_offsets
    squared_errors = ((ratings - column[histories.items[:, 0]]) ** 2 for column in scores.T)
    by_user = [histories.sum_by_user(errors * histories.weights) for errors in squared_errors]
    scatter = users.weights @ (mixes * np.column_stack(by_user))
    n_ratings = users.weights @ (mixes * histories.sum_by_user(histories.weights)[:, None])
    variances = (scatter + model.rating_std**2) / (n_ratings + 1)  # with a prior of one rating
    return replace(model, scores=scores, dispersions=np.sqrt(variances))
