"""Loops over users' votes, for the models of preferences."""

from typing import TypeAlias

import numpy as np

from streamspec.kernels.compiling import kernel
from streamspec.kernels.simd import Width, load, positive_part, row_sum, store
from streamspec.types import Array

VoteArrays: TypeAlias = tuple[Array, Array, Array, Array, Array]
"""Votes by user: starts (n_users + 1,), items (n_votes, 2), outcomes, weights and tags (n_votes,).

An outcome is the first item's share of the win. Outcomes and weights are float32.
"""
SIDES_BIT = 1
"""It is set in the tag of a vote whose first item was shown on the left."""


@kernel
def take_from_two(first: Array, second: Array, positions: Array, result: Array) -> None:
    """Write `concatenate([first, second])[positions]` to `result`, without concatenating."""
    n = len(first)
    for j, position in enumerate(positions):
        result[j] = first[np.uint32(position)] if position < n else second[np.uint32(position - n)]


@kernel
def shuffle_new_entries(entries: Array, starts: Array, n_shuffled: Array, draws: Array) -> None:
    """Complete a Fisher-Yates shuffle of each user's slice of `entries`, in place.

    The first `n_shuffled[user]` entries of a slice are in random order already. Each of the
    others uses up one of the `draws`, which are uniform on [0, 1).
    """
    n_drawn = 0
    for user in range(len(n_shuffled)):
        start = starts[user]
        for j in range(start + n_shuffled[user], starts[user + 1]):
            other = start + int(draws[n_drawn] * (j - start + 1))
            entries[j], entries[other] = entries[other], entries[j]
            n_drawn += 1


@kernel
def join_cells(
    cells: tuple[Array, ...], order: Array, min_count: float, result: tuple[Array, ...]
) -> int:
    """Pool the cells that have one code, and return how many cells result.

    Both tuples have codes, counts, means and scatters. `order` sorts the codes. A cell whose count
    is below `min_count` is dropped.
    """
    codes, counts, means, scatter = cells
    new_codes, new_counts, new_means, new_scatter = result
    last = -1
    for j in order:
        if counts[j] < min_count:
            continue
        if last >= 0 and new_codes[last] == codes[j]:
            gap, share = means[j] - new_means[last], counts[j] / (new_counts[last] + counts[j])
            new_scatter[last] += scatter[j] + gap * gap * new_counts[last] * share
            new_means[last] += gap * share
            new_counts[last] += counts[j]
        else:
            last += 1
            new_codes[last], new_counts[last] = codes[j], counts[j]
            new_means[last], new_scatter[last] = means[j], scatter[j]
    return last + 1


@kernel
def sum_own_weights(starts: Array, items: Array, weights: Array, n_items: int) -> Array:
    """For each item of each entry, sum the weights of that user's entries on that item."""
    sums, result = np.zeros(n_items), np.empty(items.shape)
    for user in range(len(starts) - 1):
        entries = range(starts[user], starts[user + 1])
        for j in entries:
            for side in range(items.shape[1]):
                sums[items[j, side]] += weights[j]
        for j in entries:
            for side in range(items.shape[1]):
                result[j, side] = sums[items[j, side]]
        for j in entries:
            for side in range(items.shape[1]):
                sums[items[j, side]] = 0.0
    return result


@kernel
def count_distinct_items(starts: Array, items: Array, n_items: int) -> Array:
    """Return how many different items each user's votes name, (n_users,) float64."""
    counts = np.zeros(len(starts) - 1)
    last_user = np.full(n_items, -1)
    for user in range(len(counts)):
        for item in items[starts[user] : starts[user + 1]].ravel():
            counts[user] += last_user[item] != user
            last_user[item] = user
    return counts


@kernel
def sum_by_item(
    starts: Array,
    items: Array,
    terms: tuple[Array, Array, Array],
    n_items: int,
    result: tuple[Array, Array, Array],
) -> None:
    """Take three weighted sums over the votes of each user that name each item.

    `terms` has three arrays, (n_votes,): a term that is negated for a vote's second item, a term
    that is not, and the weights. The third sum is of the weights alone. `result` is a CSR matrix
    of users by items: its starts, its columns, and its sums, (3, capacity), which begin at zero.
    """
    signed, unsigned, weights = terms
    new_starts, columns, sums = result
    slots = np.full(n_items, -1)  # each item's latest entry in the result
    n = 0
    for user in range(len(starts) - 1):
        for j in range(starts[user], starts[user + 1]):
            for side in range(2):
                item = items[j, side]
                if slots[item] < new_starts[user]:
                    slots[item], columns[n] = n, item
                    n += 1
                sums[0, slots[item]] += weights[j] * signed[j] * (1 - 2 * side)
                sums[1, slots[item]] += weights[j] * unsigned[j]
                sums[2, slots[item]] += weights[j]
        new_starts[user + 1] = n


@kernel
def infer_memberships(
    votes: VoteArrays,
    groups: tuple[Array, Array, Array],
    group_counts: Array,
    steps: int,
    derivatives: tuple[Array, ...],
    width: Width,
) -> None:
    """Take steps of collapsed variational inference for a mixture of Bradley-Terry models.

    `groups` has the exponentials of the scores, (n_items, width), the Dirichlet prior, and the
    factor on the first item's odds in a vote without sides and in one with them, (2,).
    `group_counts`, (n_users, width), has the weight of each user's votes in each group and is
    updated in place. `derivatives` has a weight for each user, and the gradient and the curvature
    of the log-likelihood in the scores, (n_items, width). Each step adds to those two, unless the
    weights are empty.
    """
    starts, items, outcomes, weights, tags = votes
    strengths, prior, side_odds = groups
    user_weights, gradient, curvature = derivatives
    alpha, tiny = load(prior, 0, width), np.float32(1e-20)
    for user in range(len(group_counts)):
        counts = load(group_counts, user, width)
        for _ in range(steps):
            mix, new_counts = counts + alpha, alpha * 0.0
            for j in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
                a, b, won, weight = items[j, 0], items[j, 1], outcomes[j], weights[j]
                lost = np.float32(1) - won
                first = load(strengths, a, width) * side_odds[tags[j] & SIDES_BIT]
                second = load(strengths, b, width)
                p_win = first / (first + second)
                likelihood = p_win * (won - lost) + lost
                # The vote's own share is taken out of the counts from which its group is inferred.
                minus_own = likelihood * mix * (-weight / (row_sum(likelihood * mix) + tiny))
                posterior = likelihood * (positive_part(counts + minus_own) + alpha)
                share = posterior * (weight / (row_sum(posterior) + tiny))
                new_counts = new_counts + share
                if len(user_weights):
                    share = share * user_weights[user]
                    residual = share * (p_win * -1.0 + won)
                    variance = share * p_win * (p_win * -1.0 + 1)
                    store(gradient, a, load(gradient, a, width) + residual)
                    store(gradient, b, load(gradient, b, width) + residual * -1.0)
                    store(curvature, a, load(curvature, a, width) + variance)
                    store(curvature, b, load(curvature, b, width) + variance)
            counts = new_counts
        store(group_counts, user, counts)


@kernel
def fit_vote_deviations(
    votes: VoteArrays, log_odds: Array, precision: float, steps: int, deviations: Array
) -> None:
    """Maximise the posterior of deviations that add to the log-odds of the votes, in place.

    The votes' items are rows of `deviations`, which have a Gaussian prior with this precision.
    """
    _, rows, outcomes, weights, _ = votes
    gradient, curvature = np.empty((2, len(deviations)))
    for _ in range(steps):
        for row in range(len(deviations)):
            gradient[row], curvature[row] = -precision * deviations[row], precision
        for j in range(len(outcomes)):
            a, b = rows[j, 0], rows[j, 1]
            p_win = 1 / (1 + np.exp(deviations[b] - deviations[a] - log_odds[j]))
            residual = weights[j] * (outcomes[j] - p_win)
            # Both items move at once, so the diagonal alone would let them overshoot.
            variance = 1.5 * weights[j] * p_win * (1 - p_win)
            gradient[a] += residual
            gradient[b] -= residual
            curvature[a] += variance
            curvature[b] += variance
        for row in range(len(deviations)):
            deviations[row] += min(max(gradient[row] / curvature[row], -1.0), 1.0)


@kernel
def accumulate_mallows_stats(
    votes: VoteArrays,
    mixes: Array,
    ranks: Array,
    error_law: tuple[Array, Array],
    results: tuple[Array, ...],
) -> None:
    """Take the E-step for a mixture of Mallows models, adding its statistics to `results`.

    A row of `mixes`, (n_users, k), sums to that user's weight. `ranks`, (n_items, k) int32, has
    each item's position in each group's order. `error_law` has two arrays, (k, n_items), indexed
    by the gap between two ranks: the probability that a vote contradicts the order, and its
    derivative in the group's dispersion parameter.

    `results` has the gradient and the Fisher information for those parameters, (k,), and the net
    wins of each rank over each of the next `max_gap` ranks, (k, n_items, max_gap).
    """
    starts, items, outcomes, weights, _ = votes
    p_error, slope = error_law
    gradient, information, net_wins = results
    joint, active = np.empty(len(p_error), np.float32), np.empty(len(p_error), np.uint32)
    for user in range(len(mixes)):
        user_weight, n_active = np.float32(0), 0
        for g in range(len(joint)):
            user_weight = user_weight + mixes[user, g]
            active[n_active] = g
            n_active += mixes[user, g] > 0
        groups = active[:n_active]
        for j in range(starts[user], starts[user + 1]):
            a, b = np.uint32(items[j, 0]), np.uint32(items[j, 1])
            evidence, weight = 1e-30, weights[j] * user_weight
            for g in groups:
                gap = ranks[b, g] - ranks[a, g]
                agreement = (2 * outcomes[j] - 1) * np.sign(gap)  # 1 or -1, and 0 for a tie
                joint[g] = mixes[user, g] * (
                    0.5 + agreement * (0.5 - p_error[g, np.uint32(abs(gap))])
                )
                evidence += joint[g]
            for g in groups:
                gap = ranks[b, g] - ranks[a, g]
                agreement = (2 * outcomes[j] - 1) * np.sign(gap)
                score = -agreement * mixes[user, g] * slope[g, np.uint32(abs(gap))] / evidence
                gradient[g] += weight * score
                information[g] += weight * score * score
                if abs(gap) <= net_wins.shape[2]:
                    upper = min(ranks[a, g], ranks[b, g])
                    net_wins[g, upper, abs(gap) - 1] += weight * agreement * joint[g] / evidence


@kernel
def improve_order(order: Array, net_wins: Array, sweeps: int) -> None:
    """Lower the Kemeny distance of `order` in place, by moving each item to its best position.

    Items are numbered by their first positions. `net_wins`, (n_items, max_gap), has the net wins of
    each item over each of the next `max_gap` items, and no move is as long as `max_gap`.
    """
    n_items, max_gap = net_wins.shape
    for _ in range(sweeps):
        for origin in range(n_items):
            item, best, best_gain = order[origin], origin, 1e-6
            for step in (-1, 1):
                gain = 0.0
                stop = min(max(origin + step * max_gap, -1), n_items)
                for position in range(origin + step, stop, step):
                    gap = order[position] - item
                    if 0 < gap <= max_gap:
                        gain -= step * net_wins[item, gap - 1]
                    elif 0 < -gap <= max_gap:
                        gain += step * net_wins[order[position], -gap - 1]
                    if gain > best_gain:
                        best, best_gain = position, gain
            step = 1 if best > origin else -1
            for position in range(origin, best, step):
                order[position] = order[position + step]
            order[best] = item
