"""Update the overall scores, and the profiles of users who rate, one entry at a time.

A score takes one step of a Kalman filter, whose precision is the information of the last fit and
of the entries since. Each function takes `entries`, a float64 table whose
columns are named below.
"""

from typing import NamedTuple

import numpy as np

from streamspec.kernels.compiling import inlined_kernel, kernel
from streamspec.kernels.factors import add_cell, blend_with_groups, solve_posterior
from streamspec.kernels.simd import LANES
from streamspec.types import Array

USER, VALUE, WEIGHT, SHARE, ITEM, CELL, HAS_SIDES, SECOND_ITEM, SECOND_CELL = range(9)
"""The columns of `entries`. A cell is a pair of a user and an item, or -1 for no user. The share
is what the entry is worth to the overall scores, relative to its weight. Ratings end at `CELL`."""
INFORMATION, N_USERS, COUNT = range(3)
"""The columns of `ScoreArrays.evidence`."""
SLOT, FIRST, LAST = range(3)
"""The columns of `RaterArrays.links`: a user's slot, and their first and last logged rating."""
RECENT_RATES = (0.5, 0.15, 0.03)
"""A user's residuals have a moving mean at each of these rates."""
N_RATES = len(RECENT_RATES)
_USER_OFFSET = 1
_MAX_LOGGED_WEIGHT = 2000.0  # as in a history; a larger one would swamp the prior in float32


class ScoreArrays(NamedTuple):
    """The overall scores, with what bounds the steps that they take."""

    scores: Array  # (n_items,)
    evidence: Array  # (n_items, 3)
    cells: Array  # (n_cells, 3): the gradient, the information and the exposure that each has added
    ridge: float
    max_shift: float


class RaterArrays(NamedTuple):
    """All that the users' profiles are computed from.

    A slot caches the statistics of one user's regression. When its user changes, they are summed
    again from that user's history and logged ratings.
    """

    history: tuple[Array, Array, Array, Array]  # CSR starts, items, targets and weights
    log: Array  # (capacity, 4): a rating's item, target and weight, and its user's next rating
    links: Array  # (n_users, 3) int64; -1 for none
    recent: Array  # (n_users, N_RATES)
    sums: Array  # (n_slots, N_SUMS, LANES)
    slots: Array  # (n_slots, 2): the user, or -1, and the weight of their heaviest rating
    counters: Array  # (2,) int64: the slots that have been given out, and the ratings logged
    regression: Array  # (N_RATES, N_RATES + 2): Σ recent recentᵀ, Σ recent residual, coefficients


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


@kernel
def learn_votes(entries: Array, arrays: ScoreArrays, bias: float, total: Array) -> None:
    """Take a step for each vote. `total`, (1,), has the sum of all the scores' precisions."""
    scores = arrays.scores
    for entry in entries:
        a, b = int(entry[ITEM]), int(entry[SECOND_ITEM])
        weight, outcome = entry[WEIGHT] * entry[SHARE], entry[VALUE]
        log_odds = scores[a] - scores[b] + bias * entry[HAS_SIDES]
        variance_a, variance_b = _variance(arrays, a, total[0]), _variance(arrays, b, total[0])
        variance = variance_a + variance_b

        cell_a, cell_b = int(entry[CELL]), int(entry[SECOND_CELL])
        gradient = weight * (outcome - 1 / (1 + np.exp(-log_odds)))
        weight *= min(_allow(arrays, a, cell_a, gradient), _allow(arrays, b, cell_b, -gradient))

        # The gradient is taken where the step ends, or a heavy vote would overshoot.
        shift, curvature = 0.0, 0.0
        for _ in range(30):
            p_win = 1 / (1 + np.exp(-log_odds - shift))
            curvature = weight * p_win * (1 - p_win)
            step = (variance * weight * (outcome - p_win) - shift) / (1 + variance * curvature)
            shift += min(max(step, -1.0), 1.0)
            if abs(step) < 1e-9:
                break
        gradient, exposure = shift / variance, weight / 4
        scores[a] += variance_a * gradient
        scores[b] -= variance_b * gradient
        _add_evidence(arrays, a, cell_a, (gradient, curvature, exposure), entry[WEIGHT])
        _add_evidence(arrays, b, cell_b, (-gradient, curvature, exposure), entry[WEIGHT])
        total[0] += 2 * curvature


@kernel
def learn_ratings(
    entries: Array,
    arrays: ScoreArrays,
    raters: RaterArrays,
    model: FactorArrays,
    asked_user: int,
    asked_item: int,
) -> float:
    """Predict and then learn each rating. Then predict the one that is asked for."""
    scratch = np.empty((LANES + 3, LANES), np.float32)
    mix = np.empty((1, len(model.log_weights)), np.float32)
    vector, regression = scratch[LANES + 1], raters.regression
    for entry in entries:
        user, item, cell = int(entry[USER]), int(entry[ITEM]), int(entry[CELL])
        weight = entry[WEIGHT] * entry[SHARE]
        _infer_vector(raters, model, user, scratch, mix)
        residual = entry[VALUE] - _predict(arrays, model, vector, item)

        precision = arrays.evidence[item, INFORMATION] + arrays.ridge
        error = (residual - _predict_residual(raters, user)) / model.residual_std
        weight *= _allow(arrays, item, cell, weight * error)
        gradient = weight * error * precision / (precision + weight)
        arrays.scores[item] += gradient / precision * model.residual_std
        _add_evidence(arrays, item, cell, (gradient, weight, weight), entry[WEIGHT])
        if user < 0:
            continue

        recent, weight = raters.recent[user], min(weight, 1.0)
        for i in range(N_RATES):
            for j in range(N_RATES):
                regression[i, j] += weight * recent[i] * recent[j]
            regression[i, N_RATES] += weight * recent[i] * residual
        for i in range(N_RATES):
            recent[i] += min(entry[WEIGHT], 1.0) * RECENT_RATES[i] * (residual - recent[i])
        target = (entry[VALUE] - model.mean - arrays.scores[item]) / model.rating_std
        _log_rating(raters, model, user, item, target, min(entry[WEIGHT], _MAX_LOGGED_WEIGHT))

    _infer_vector(raters, model, asked_user, scratch, mix)
    return _predict(arrays, model, vector, asked_item) + _predict_residual(raters, asked_user)


@kernel
def infer_raters(
    users: Array, raters: RaterArrays, model: FactorArrays, mixes: Array, vectors: Array
) -> None:
    """Write these users' mixes and vectors. The offsets include the recent residuals."""
    scratch = np.empty((LANES + 3, LANES), np.float32)
    for row, user in enumerate(users):
        _infer_vector(raters, model, user, scratch, mixes[row : row + 1])
        for i in range(LANES):
            vectors[row, i] = scratch[LANES + 1, i]
        vectors[row, _USER_OFFSET] += _predict_residual(raters, user) / model.rating_std


@inlined_kernel
def _variance(arrays: ScoreArrays, item: int, total: float) -> float:
    """Return a score's variance about the others. It counts for less the fewer they are."""
    precision: float = arrays.evidence[item, INFORMATION] + arrays.ridge
    return max(1 - precision / total, 0.5) / precision


@kernel
def _allow(arrays: ScoreArrays, item: int, cell: int, gradient: float) -> float:
    """Return the share of this gradient that keeps its user within the bound on their shift."""
    if cell < 0:
        return 1.0
    so_far, own, exposure = arrays.cells[cell, 0], arrays.cells[cell, 1], arrays.cells[cell, 2]
    n_others = arrays.evidence[item, N_USERS] - exposure / (exposure + 1)
    others_information = arrays.evidence[item, INFORMATION] - own + arrays.ridge
    bound = arrays.max_shift * max(others_information / max(n_others, 1e-9), 1.0)
    room: float = max(bound - np.sign(gradient) * so_far, 0.0)
    return 1.0 if abs(gradient) <= room else room / abs(gradient)


@kernel
def _add_evidence(
    arrays: ScoreArrays, item: int, cell: int, terms: tuple[float, float, float], count: float
) -> None:
    gradient, information, exposure = terms
    evidence, n_users = arrays.evidence, exposure
    if cell >= 0:
        before = arrays.cells[cell, 2]
        n_users = exposure / ((before + 1) * (before + exposure + 1))
        arrays.cells[cell, 0] += gradient
        arrays.cells[cell, 1] += information
        arrays.cells[cell, 2] += exposure
    evidence[item, INFORMATION] += information
    evidence[item, N_USERS] += n_users
    evidence[item, COUNT] += count


@inlined_kernel
def _predict(arrays: ScoreArrays, model: FactorArrays, vector: Array, item: int) -> float:
    product = 0.0
    for i in range(LANES):
        product += vector[i] * model.means[item, i]
    rating: float = model.mean + arrays.scores[item] + model.rating_std * product
    return rating


@inlined_kernel
def _predict_residual(raters: RaterArrays, user: int) -> float:
    residual = 0.0
    for i in range(N_RATES if user >= 0 else 0):
        residual += raters.regression[i, N_RATES + 1] * raters.recent[user, i]
    return residual


@kernel
def _infer_vector(
    raters: RaterArrays, model: FactorArrays, user: int, scratch: Array, mix: Array
) -> None:
    """Write a user's vector to row LANES + 1 of `scratch`. It is zero without any rating."""
    mean, variances = scratch[LANES + 1 : LANES + 2], scratch[LANES + 2 :]
    slot = _find_slot(raters, model, user) if user >= 0 else -1
    if slot < 0 or raters.slots[slot, 1] == 0:
        mean.fill(0.0)
        return
    scale = np.float32(1 / (raters.slots[slot, 1] * model.noise))
    prior = (model.prior[0], model.prior[1])
    solve_posterior(raters.sums[slot], scale, prior, scratch, (mean[0], variances[0]))
    blend = (model.group_variance, model.centres_weight, model.own_weight)
    blend_with_groups(mean, variances, prior[1], (model.centres, model.log_weights, *blend), mix)


@kernel
def _find_slot(raters: RaterArrays, model: FactorArrays, user: int) -> int:
    """Return the user's slot. A user without one takes over the slot that was filled first."""
    links, slots = raters.links, raters.slots
    slot = int(links[user, SLOT])
    if slot >= 0 and slots[slot, 0] == user:
        return slot
    slot = int(raters.counters[0]) % len(slots)
    raters.counters[0] += 1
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


@kernel
def _log_rating(
    raters: RaterArrays, model: FactorArrays, user: int, item: int, target: float, weight: float
) -> None:
    """Append a rating to the log, and add it to its user's slot, which must be current."""
    log, links, n = raters.log, raters.links, raters.counters[1]
    raters.counters[1] += 1
    log[n, 0], log[n, 1], log[n, 2], log[n, 3] = item, target, weight, -1
    if links[user, LAST] >= 0:
        log[links[user, LAST], 3] = n
    else:
        links[user, FIRST] = n
    links[user, LAST] = n
    _add_logged(raters, model, links[user, SLOT], n)


@kernel
def _add_logged(raters: RaterArrays, model: FactorArrays, slot: int, n: int) -> None:
    item, target, weight = raters.log[n, 0], raters.log[n, 1], raters.log[n, 2]
    inputs = (model.means, model.variances)
    add_cell(raters.sums[slot], inputs, int(item), np.float32(target), np.float32(weight))
    raters.slots[slot, 1] = max(raters.slots[slot, 1], min(weight, 1.0))
