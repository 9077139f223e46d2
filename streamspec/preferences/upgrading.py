"""Bring up to date a state that was saved with raw names and without counts of distinct users."""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array

from streamspec.core.tokens import MIN_SHARED_SUPPORT
from streamspec.preferences.block import keys_of
from streamspec.preferences.electorate import Electorate
from streamspec.preferences.records import renumber_names
from streamspec.sketches.ballots import VOTES, Ballots
from streamspec.sketches.item_users import ItemUsers
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.tallies import Totals, Wins
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.sketches.voters import Voters
from streamspec.types import Integers


def upgrade(old: Electorate) -> tuple[Electorate, Reindexing]:
    """Normalise the names, join those that become one, and count each item's users.

    Also returns how the rows of the items moved. Of rows that cannot be added up, such as a
    model's, the commonest spelling's is kept.
    """
    names, numbers = renumber_names(old.items.tokens)
    rows = numbers[: old.items.size]
    size = int(rows.max(initial=-1)) + 1
    sums = (np.bincount(numbers, each) * 1.0 for each in (old.items.frequency, old.items.support))
    frequency, support = sums
    by_count = np.argsort(-old.tally.counts, kind="stable")
    targets = np.full(len(rows), -1)
    targets[by_count[np.unique(rows[by_count], return_index=True)[1]]] = np.arange(size)
    move, join = Reindexing(targets, size), Reindexing(rows, size)
    new = Electorate(
        old.tally if join.in_place else _join_tally(old.tally, rows, size),
        _join_users(Voters(old.voters.users, _join_items(old.voters.ballots, join))),
        old.departed.reindex(move),
        replace(old.sample, rows=_join_items(old.sample.rows, join)),
        Vocabulary(tuple(names), frequency, support, size),
    )
    return replace(new, item_users=_recover_users(new)), move


def _recover_users(state: Electorate) -> ItemUsers:
    """Count only the users whose histories are still held, unless the records name no users."""
    users = ItemUsers.empty(state.items.size, MIN_SHARED_SUPPORT)
    if state.voters.users:
        return users.update(state.voters.ballots).update(state.sample.rows)
    slots = np.arange(1, MIN_SHARED_SUPPORT + 1, dtype=np.uint32)
    is_used = slots <= state.items.support[: state.items.size, None]
    return ItemUsers(2 * slots * is_used)  # even, and so the hash of nobody


def _join_items(ballots: Ballots, join: Reindexing) -> Ballots:
    ballots = ballots.reindex(join)
    if ballots.items.shape[1] == VOTES:
        return ballots.where(ballots.items[:, 0] != ballots.items[:, 1])
    return ballots


def _join_users(voters: Voters) -> Voters:
    users, numbers = renumber_names(voters.users)
    ballots = voters.ballots.chosen(np.argsort(numbers, kind="stable"))
    indptr = np.append(0, np.cumsum(np.bincount(numbers, voters.ballots.lengths), dtype=np.int64))
    return Voters(tuple(users), replace(ballots, indptr=indptr, keys=keys_of(users.names)))


def _join_tally(tally: Wins | Totals, rows: Integers, size: int) -> Wins | Totals:
    if isinstance(tally, Wins):
        pairs = tally.matrix.tocoo()
        winners, losers = rows[pairs.row], rows[pairs.col]
        kept = winners != losers
        return Wins(
            coo_array((pairs.data[kept], (winners[kept], losers[kept])), (size, size)).tocsr()
        )
    counts = np.bincount(rows, tally.counts)
    means = np.bincount(rows, tally.counts * tally.means) / (counts + 1e-300)
    scatter = np.bincount(rows, tally.scatter + tally.counts * (tally.means - means[rows]) ** 2)
    return replace(tally, counts=counts * 1.0, means=means, scatter=scatter * 1.0)
