"""Update the overall scores one entry at a time. `raters` builds on this for ratings.

A score takes one step of a Kalman filter, whose precision is the information of the last fit and
of the entries since. A *cell* is a pair of a user and an item. No user, and so no cell, is -1.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streamspec.kernels.compiling import kernel, subroutine
from streamspec.types import Array

Records: TypeAlias = tuple[Array, Array, Array, Array, Array, Array]
"""A run of a buffer's records: their users, their entries' starts, the entries' items and values,
and the records' weights and whether they have sides."""
MAX_OPPONENTS = 24
"""In a long list an item is compared with this many others, near and far, and not with all."""
INFORMATION, N_USERS, COUNT = range(3)
"""The columns of `ScoreArrays.evidence`."""
GRADIENT, OWN_INFORMATION, EXPOSURE, OWN_COUNT, OWN_SUM, KEY, N_CELL_COLUMNS = range(7)
"""The columns of `ScoreArrays.cells`: what a user has added to an item, and their ratings' sums."""


class ScoreArrays(NamedTuple):
    """The overall scores, with what bounds their steps as `solvers.influence` bounds a fit."""

    scores: Array  # (n_items,)
    evidence: Array  # (n_items, 3)
    cells: Array  # (n_slots, N_CELL_COLUMNS), a hash table
    limits: Array  # (n_users + 1,): each user's weight. The last, for no user, is 1
    item_rows: Array  # the row of each of the buffer's items, or -1 if there is no room for it
    user_rows: Array  # the row of each of the buffer's users. The last, for no user, is -1
    ridge: float
    max_shift: float
    free_pull: float
    crowding: float


@kernel
def learn_votes(records: Records, arrays: ScoreArrays, bias: float, total: Array) -> None:
    """Take a step for each vote. `total`, (1,), has the sum of all the scores' precisions."""
    users, starts, items, outcomes, weights, has_sides = records
    for record in range(len(users)):
        user, start, stop = arrays.user_rows[users[record]], starts[record], starts[record + 1]
        share = arrays.limits[user] * discount_list(stop - start)
        for j in range(start - starts[0], stop - starts[0]):
            a, b = arrays.item_rows[items[2 * j]], arrays.item_rows[items[2 * j + 1]]
            if a >= 0 and b >= 0:
                vote = (np.float64(outcomes[j]), share * weights[record], bias * has_sides[record])
                _learn_vote(arrays, user, a, b, vote, total)
                arrays.evidence[a, COUNT] += weights[record]
                arrays.evidence[b, COUNT] += weights[record]


@subroutine
def discount_list(n_votes: Any) -> Any:
    """Return what each of a record's votes is worth, as a share of an independent vote.

    Two votes from one list that share an item have a correlation of 1/3, if the items are alike
    (Friedman, "The Use of Ranks to Avoid the Assumption of Normality").

    >>> discount_list(np.array([1, 10])).tolist()
    [1.0, 0.5]
    """
    n_opponents = np.minimum((np.sqrt(1 + 8 * n_votes) - 1) / 2, MAX_OPPONENTS)
    return 3 / (n_opponents + 2)


@subroutine
def find_cell(cells: Array, user: int, item: int) -> tuple[int, int]:
    """Return the slot that has a cell or is free for it, and the cell's key, which is never 0."""
    key = (user << 21) + item + 1
    slot = (key * 0x2545F491 >> 7) % len(cells)
    while cells[slot, KEY] != 0 and cells[slot, KEY] != key:
        slot = (slot + 1) % len(cells)
    return slot, key


@subroutine
def claim_cell(arrays: ScoreArrays, user: int, item: int) -> int:
    """Return the slot of a cell, which is made if it is new."""
    if user < 0:
        return -1
    slot, key = find_cell(arrays.cells, user, item)
    arrays.cells[slot, KEY] = key
    return slot


@subroutine
def limit_entry(
    arrays: ScoreArrays, item: int, cell: int, gradient: float, exposure: float
) -> float:
    """Return the share of an entry that keeps its user's pull and exposure within their bounds."""
    if cell < 0:
        return 1.0
    own, evidence = arrays.cells[cell], arrays.evidence[item]
    n_others = evidence[N_USERS] - own[EXPOSURE] / (own[EXPOSURE] + 1)
    others_information = evidence[INFORMATION] - own[OWN_INFORMATION]
    max_pull = arrays.max_shift * (others_information + arrays.ridge) / max(n_others, 1e-9)
    spare_pull = max(max_pull, arrays.free_pull) - np.sign(gradient) * own[GRADIENT]
    max_exposure = (max(others_information, n_others) + 1) / (arrays.crowding + 1e-100)
    shares = spare_pull / (abs(gradient) + 1e-100), (max_exposure - own[EXPOSURE]) / exposure
    return float(min(max(min(shares), 0.0), 1.0))


@subroutine
def add_evidence(
    arrays: ScoreArrays, item: int, cell: int, terms: tuple[float, float, float]
) -> None:
    """Add an entry's gradient, information and exposure to its item and its cell."""
    gradient, information, exposure = terms
    evidence, n_users = arrays.evidence, exposure
    if cell >= 0:
        before = arrays.cells[cell, EXPOSURE]
        n_users = exposure / ((before + 1) * (before + exposure + 1))
        arrays.cells[cell, GRADIENT] += gradient
        arrays.cells[cell, OWN_INFORMATION] += information
        arrays.cells[cell, EXPOSURE] += exposure
    evidence[item, INFORMATION] += information
    evidence[item, N_USERS] += n_users


@subroutine
def _learn_vote(
    arrays: ScoreArrays, user: int, a: int, b: int, vote: tuple[Any, ...], total: Array
) -> None:
    outcome, weight, bias = vote
    log_odds = arrays.scores[a] - arrays.scores[b] + bias
    variance_a, variance_b = _variance(arrays, a, total[0]), _variance(arrays, b, total[0])
    variance = variance_a + variance_b
    cell_a, cell_b = claim_cell(arrays, user, a), claim_cell(arrays, user, b)
    gradient = weight * (outcome - 1 / (1 + np.exp(-log_odds)))
    weight *= min(
        limit_entry(arrays, a, cell_a, gradient, weight / 4),
        limit_entry(arrays, b, cell_b, -gradient, weight / 4),
    )

    # The gradient is taken where the step ends, or a heavy vote would overshoot.
    shift, curvature = 0.0, 0.0
    for _ in range(30):
        p_win = 1 / (1 + np.exp(-log_odds - shift))
        curvature = weight * p_win * (1 - p_win)
        step = (variance * weight * (outcome - p_win) - shift) / (1 + variance * curvature)
        shift += min(max(step, -1.0), 1.0)
        if abs(step) < 1e-9:
            break
    gradient = shift / variance
    arrays.scores[a] += variance_a * gradient
    arrays.scores[b] -= variance_b * gradient
    add_evidence(arrays, a, cell_a, (gradient, curvature, weight / 4))
    add_evidence(arrays, b, cell_b, (-gradient, curvature, weight / 4))
    total[0] += 2 * curvature


@subroutine
def _variance(arrays: ScoreArrays, item: int, total: float) -> float:
    """Return a score's variance about the mean of all, which it moves if it is one of a few."""
    precision: float = arrays.evidence[item, INFORMATION] + arrays.ridge
    return max(1 - precision / total, 0.5) / precision
