"""Predict each of a run of votes or ratings, and only then learn it.

There is a question for each record. With no records, nothing is learnt between the questions.
"""

from streamspec.kernels.compiling import kernel
from streamspec.kernels.online import Records, ScoreArrays, learn_votes
from streamspec.kernels.raters import SLOT, FactorArrays, RaterArrays, learn_ratings
from streamspec.types import Array


@kernel
def trace_votes(
    records: Records, arrays: ScoreArrays, bias: float, total: Array, pairs: Array, scores: Array
) -> None:
    """Do as `learn_votes`, and write the overall scores of each pair before its record."""
    for i in range(len(pairs)):
        scores[i, 0], scores[i, 1] = arrays.scores[pairs[i, 0]], arrays.scores[pairs[i, 1]]
        learn_votes(take_records(records, i, i + 1, 2), arrays, bias, total)


@kernel
def trace_ratings(
    records: Records,
    arrays: ScoreArrays,
    raters: RaterArrays,
    model: FactorArrays,
    cells: Array,
    result: tuple[Array, Array, Array],
) -> None:
    """Do as `learn_ratings`, and predict each cell of a user and an item before its record.

    `result` has the ratings, the users' mixes, and whether each user has rated anything.
    """
    ratings, mixes, known = result
    n = len(cells)
    for i in range(n + 1):
        user, item = cells[min(i, n - 1), 0], cells[min(i, n - 1), 1]
        rating = learn_ratings(
            take_records(records, max(i - 1, 0), i, 1), arrays, raters, model, user, item
        )
        if i < n:
            ratings[i] = rating
            known[i] = user >= 0 and raters.slots[raters.links[user, SLOT], 1] > 0
            for g in range(mixes.shape[1]):
                mixes[i, g] = raters.mix[0, g]


@kernel
def take_records(records: Records, start: int, stop: int, width: int) -> Records:
    """Return a range of the records, or as much of it as there is."""
    users, starts, items, values, weights, has_sides = records
    start, stop = min(start, len(users)), min(stop, len(users))
    first = starts[start] - starts[0]
    return (
        users[start:stop],
        starts[start : stop + 1],
        items[width * first :],
        values[first:],
        weights[start:stop],
        has_sides[start:stop],
    )
