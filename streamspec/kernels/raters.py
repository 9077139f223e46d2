"""Predict and learn ratings one at a time, keeping each user's profile up to date.

A profile is a Bayesian regression on the items' vectors, whose statistics grow by each rating. Some
trackers of the user's residuals then correct what that predicts.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamspec.kernels.compiling import kernel, specialize, subroutine
from streamspec.kernels.factors import add_cell, blend_with_groups, solve_posterior
from streamspec.kernels.online import (
    COUNT,
    INFORMATION,
    OWN_COUNT,
    OWN_SUM,
    Records,
    ScoreArrays,
    add_evidence,
    claim_cell,
    find_cell,
    limit_entry,
)
from streamspec.kernels.simd import LANES
from streamspec.types import Array

SLOT, FIRST, LAST = range(3)
"""The columns of `RaterArrays.links`: a user's slot, and their first and last logged rating."""
RECENT_RATES = (0.5, 0.15, 0.03)
"""A user's residuals have a moving mean at each of these rates."""
N_RATED, RECENT_SCORE, SLOPE_MOMENT, SLOPE_GRAM, N_TRACKERS = range(3, 8)
"""After those means, a user's trackers are their number of ratings, a moving mean of their items'
overall scores, and the two sums of a regression of their residuals on those scores."""
N_FEATURES = len(RECENT_RATES) + 2
"""A residual is regressed on the moving means, and on the item's lead over the user's recent items,
both as it is and times the user's own slope."""
RECENT_SCORE_RATE, SLOPE_PRIOR_COUNT = 0.3, 5.0
_USER_OFFSET, _VECTOR = 1, LANES + 1
_N_SLOTS_USED, _N_LOGGED, _INFERRED_USER = range(3)
_MAX_LOGGED_WEIGHT = 2000.0  # as in a history; a larger one would swamp the prior in float32


class RaterArrays(NamedTuple):
    """All that the users' profiles are computed from.

    A slot caches the statistics of one user's regression. When its user changes, they are summed
    again from that user's history and logged ratings.
    """

    history: tuple[Array, Array, Array, Array]  # CSR starts, items, targets and weights
    ratings: Array  # of those entries
    log: Array  # (capacity, 4): a rating's item, target and weight, and its user's next rating
    links: Array  # (n_users, 3) int64; -1 for none
    trackers: Array  # (n_users, N_TRACKERS)
    sums: Array  # (n_slots, N_SUMS, LANES)
    slots: Array  # (n_slots, 2): the user, or -1, and the weight of their heaviest rating
    counters: Array  # (3,) int64: the slots given out, the ratings logged, the user in `scratch`
    scratch: Array  # (LANES + 3, LANES): a covariance, a spare row, a vector and its variances
    mix: Array  # (1, k): of the user in `scratch`
    regression: Array  # (N_FEATURES, N_FEATURES + 2): Σ x xᵀ, Σ x residual, and the coefficients


class FactorArrays(NamedTuple):
    """The factor model, which stays as it is."""

    means: Array  # (n_items, LANES)
    variances: Array
    prior: Array  # (2, LANES): the precision times the mean, and the precision
    centres: Array  # (n_factors, k)
    log_weights: Array  # (k,)
    group_variance: float
    centres_weight: float
    own_weight: float
    noise: float
    mean: float
    rating_std: float
    residual_std: float
    deviation_scale: float
    lowest: float
    highest: float


@kernel
def learn_ratings(
    records: Records,
    arrays: ScoreArrays,
    raters: RaterArrays,
    model: FactorArrays,
    asked_user: int,
    asked_item: int,
) -> float:
    """Predict and then learn each rating. Then predict the one that is asked for."""
    users, starts, items, ratings, weights, _ = records
    for record in range(len(users)):
        j = starts[record] - starts[0]
        if weights[record] and arrays.item_rows[items[j]] >= 0:
            user, item = arrays.user_rows[users[record]], arrays.item_rows[items[j]]
            rating = min(max(ratings[j], model.lowest), model.highest)
            _learn_rating(arrays, raters, model, user, item, (rating, weights[record]))
    rating = _predict(arrays, raters, model, asked_user, asked_item)
    offset, slope = _predict_residual(raters, model, asked_user)
    rating += offset + slope * arrays.scores[asked_item]
    if model.deviation_scale and asked_user >= 0:
        rating += _fit_deviation(arrays, raters, model, asked_user, asked_item, rating)
    return min(max(rating, model.lowest), model.highest)


def specialize_learn_ratings(*arguments: Any) -> Callable[..., float]:
    """Return `learn_ratings` for a loop whose arguments always have the types of these."""
    return specialize(learn_ratings, *arguments)


@kernel
def infer_raters(
    users: Array, raters: RaterArrays, model: FactorArrays, result: tuple[Array, Array, Array]
) -> None:
    """Write these users' mixes, vectors and slopes. The offsets include the recent residuals."""
    mixes, vectors, slopes = result
    for row, user in enumerate(users):
        _infer_vector(raters, model, user)
        for g in range(mixes.shape[1]):
            mixes[row, g] = raters.mix[0, g]
        for i in range(LANES):
            vectors[row, i] = raters.scratch[_VECTOR, i]
        offset, slopes[row] = _predict_residual(raters, model, user)
        vectors[row, _USER_OFFSET] += offset / model.rating_std


@subroutine
def _learn_rating(
    arrays: ScoreArrays,
    raters: RaterArrays,
    model: FactorArrays,
    user: int,
    item: int,
    entry: tuple[float, float],
) -> None:
    rating, count = entry
    residual = rating - _predict(arrays, raters, model, user, item)
    score, (offset, slope) = arrays.scores[item], _predict_residual(raters, model, user)
    # As in the fit of the overall scores, the user's level is allowed for, but not their taste.
    level = model.mean + model.rating_std * raters.scratch[_VECTOR, _USER_OFFSET] + offset
    error = (rating - level - (1 + slope) * score) / model.residual_std
    cell, weight = claim_cell(arrays, user, item), count * arrays.limits[user]
    weight *= limit_entry(arrays, item, cell, weight * error, weight)
    precision = arrays.evidence[item, INFORMATION] + arrays.ridge
    step = weight * error / (precision + weight)
    arrays.scores[item] += step * model.residual_std
    add_evidence(arrays, item, cell, (step * precision, weight, weight))
    arrays.evidence[item, COUNT] += count
    if user >= 0:
        count = min(count, _MAX_LOGGED_WEIGHT)
        arrays.cells[cell, OWN_COUNT] += count
        arrays.cells[cell, OWN_SUM] += count * rating
        _track_residual(raters, model, user, (residual, score), min(weight, 1.0))
        target = (rating - model.mean - arrays.scores[item]) / model.rating_std
        _log_rating(raters, model, user, item, target, count)


@subroutine
def _predict_residual(raters: RaterArrays, model: FactorArrays, user: int) -> tuple[float, float]:
    """Return the offset, and the slope on the item's score, that the user's trackers predict."""
    if user < 0 or not raters.trackers[user, N_RATED]:
        return 0.0, 0.0
    own = raters.trackers[user]
    fast, medium, slow, shared_slope, own_slope = raters.regression[:, N_FEATURES + 1]
    slope = shared_slope + own_slope * _fit_slope(own, model.residual_std)
    offset = fast * own[0] + medium * own[1] + slow * own[2]
    return offset - slope * own[RECENT_SCORE], slope


@subroutine
def _fit_deviation(
    arrays: ScoreArrays,
    raters: RaterArrays,
    model: FactorArrays,
    user: int,
    item: int,
    prediction: float,
) -> float:
    """Shrink the mean residual of a user's ratings of an item. The user's slot must be current."""
    own = arrays.cells[find_cell(arrays.cells, user, item)[0]]
    count, total = own[OWN_COUNT], own[OWN_SUM]
    starts, items, _, weights = raters.history
    last = len(starts) - 1  # a later user has no history
    for j in range(starts[min(user, last)], starts[min(user + 1, last)]):
        if items[j] == item:
            count += weights[j]
            total += weights[j] * np.float64(raters.ratings[j])
    heaviest = raters.slots[raters.links[user, SLOT], 1]
    return float(
        (total - count * prediction) / (count + heaviest / model.deviation_scale**2 + 1e-100)
    )


@subroutine
def _track_residual(
    raters: RaterArrays, model: FactorArrays, user: int, entry: tuple[float, float], weight: float
) -> None:
    """Add a residual of the factor model to the shared regression and to the user's trackers."""
    (residual, score), own, regression = entry, raters.trackers[user], raters.regression
    features = compute_features(own, score, model.residual_std)
    lead = features[-2]
    unexplained = residual
    for i in range(N_FEATURES):
        for j in range(N_FEATURES):
            regression[i, j] += weight * features[i] * features[j]
        regression[i, N_FEATURES] += weight * features[i] * residual
    for i in range(N_FEATURES - 1):  # all but the user's own slope, which is fitted to what is left
        unexplained -= regression[i, N_FEATURES + 1] * features[i]
    for i, rate in enumerate(RECENT_RATES):
        own[i] += weight * rate * (residual - own[i])
    own[N_RATED] += 1
    own[RECENT_SCORE] += max(RECENT_SCORE_RATE, 1 / own[N_RATED]) * (score - own[RECENT_SCORE])
    own[SLOPE_MOMENT] += weight * lead * unexplained
    own[SLOPE_GRAM] += weight * lead * lead


@subroutine
def compute_features(trackers: Array, score: Any, residual_std: float) -> tuple[Any, ...]:
    """Return the features of the shared regression, for one user's trackers or columns of them."""
    lead = (score - trackers[RECENT_SCORE]) * (trackers[N_RATED] > 0)
    return trackers[0], trackers[1], trackers[2], lead, lead * _fit_slope(trackers, residual_std)


@subroutine
def _fit_slope(trackers: Array, residual_std: float) -> Any:
    return trackers[SLOPE_MOMENT] / (trackers[SLOPE_GRAM] + SLOPE_PRIOR_COUNT * residual_std**2)


@subroutine
def _predict(
    arrays: ScoreArrays, raters: RaterArrays, model: FactorArrays, user: int, item: int
) -> float:
    _infer_vector(raters, model, user)
    product = 0.0
    for i in range(LANES):
        product += raters.scratch[_VECTOR, i] * model.means[item, i]
    rating: float = model.mean + arrays.scores[item] + model.rating_std * product
    return rating


@subroutine
def _infer_vector(raters: RaterArrays, model: FactorArrays, user: int) -> None:
    """Put a user's vector and mix in the scratch space. The vector is zero without any rating."""
    if raters.counters[_INFERRED_USER] == user >= 0:
        return
    raters.counters[_INFERRED_USER] = user
    scratch, mix = raters.scratch, raters.mix
    mean, variances = scratch[_VECTOR : _VECTOR + 1], scratch[_VECTOR + 1 :]
    slot = _find_slot(raters, model, user) if user >= 0 else -1
    if slot < 0 or raters.slots[slot, 1] == 0:
        mean.fill(0.0)
        for g in range(mix.shape[1]):
            mix[0, g] = np.exp(model.log_weights[g])
        return
    scale = np.float32(1 / (raters.slots[slot, 1] * model.noise))
    prior = (model.prior[0], model.prior[1])
    solve_posterior(raters.sums[slot], scale, prior, scratch, (mean[0], variances[0]))
    blend = (model.group_variance, model.centres_weight, model.own_weight)
    blend_with_groups(mean, variances, prior[1], (model.centres, model.log_weights, *blend), mix)


@subroutine
def _find_slot(raters: RaterArrays, model: FactorArrays, user: int) -> int:
    """Return the user's slot. A user without one takes over the slot that was filled first."""
    links, slots = raters.links, raters.slots
    slot = int(links[user, SLOT])
    if slot >= 0 and slots[slot, 0] == user:
        return slot
    slot = int(raters.counters[_N_SLOTS_USED]) % len(slots)
    raters.counters[_N_SLOTS_USED] += 1
    links[user, SLOT], slots[slot, 0], slots[slot, 1] = slot, user, 0.0
    raters.sums[slot].fill(0.0)
    starts, items, targets, weights = raters.history
    if user < len(starts) - 1:
        sums, inputs = raters.sums[slot], (model.means, model.variances)
        for j in range(starts[user], starts[user + 1]):
            add_cell(sums, inputs, items[j], targets[j], weights[j])
            slots[slot, 1] = max(slots[slot, 1], weights[j])
    logged = links[user, FIRST]
    while logged >= 0:
        _add_logged(raters, model, slot, logged)
        logged = int(raters.log[logged, 3])
    return slot


@subroutine
def _log_rating(
    raters: RaterArrays, model: FactorArrays, user: int, item: int, target: float, weight: float
) -> None:
    """Append a rating to the log, and add it to its user's slot, which must be current."""
    log, links, n = raters.log, raters.links, raters.counters[_N_LOGGED]
    raters.counters[_N_LOGGED], raters.counters[_INFERRED_USER] = n + 1, -1
    log[n, 0], log[n, 1], log[n, 2], log[n, 3] = item, target, weight, -1
    if links[user, LAST] >= 0:
        log[links[user, LAST], 3] = n
    else:
        links[user, FIRST] = n
    links[user, LAST] = n
    _add_logged(raters, model, links[user, SLOT], n)


@subroutine
def _add_logged(raters: RaterArrays, model: FactorArrays, slot: int, n: int) -> None:
    item, target, weight = raters.log[n, 0], raters.log[n, 1], raters.log[n, 2]
    inputs = (model.means, model.variances)
    add_cell(raters.sums[slot], inputs, int(item), np.float32(target), np.float32(weight))
    raters.slots[slot, 1] = max(raters.slots[slot, 1], min(weight, 1.0))
