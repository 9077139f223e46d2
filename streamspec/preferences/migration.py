"""Update the sketch of an older file, which has names as they came and no counts of users."""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array

from streamspec.core.tokens import MIN_SHARED_SUPPORT
from streamspec.preferences.buffer import hash_users
from streamspec.preferences.records import renumber_names
from streamspec.preferences.sketch import PreferenceSketch
from streamspec.sketches.active_users import ActiveUsers
from streamspec.sketches.item_totals import ItemUsers, TotalsT, WinCounts
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.user_histories import VOTE_WIDTH, UserHistories
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.types import Integers, Token


def needs_migration(sketch: PreferenceSketch[TotalsT]) -> bool:
    """Say whether a sketch has been read from an older file."""
    return sketch.item_users.limit == 0


def migrate_sketch(old: PreferenceSketch[TotalsT]) -> tuple[PreferenceSketch[TotalsT], Reindexing]:
    """Normalise the names, merge those that become equal, and count each item's users.

    Also return the renumbering for rows that cannot be added up, such as a model's. It keeps the
    row of each item's commonest spelling.
    """
    names, numbers = renumber_names(old.items.tokens)
    rows = numbers[: old.items.size]  # the new row of each old one
    n_items = int(rows.max(initial=-1)) + 1
    frequency = np.bincount(numbers, old.items.frequency).astype(np.float64)
    support = np.bincount(numbers, old.items.support).astype(np.float64)

    by_count = np.argsort(-old.totals.counts, kind="stable")
    commonest = by_count[np.unique(rows[by_count], return_index=True)[1]]
    targets = np.full(len(rows), -1)
    targets[commonest] = np.arange(n_items)
    keep_commonest, keep_all = Reindexing(targets, n_items), Reindexing(rows, n_items)

    new = PreferenceSketch(
        totals=old.totals if keep_all.in_place else _merge_totals(old.totals, rows, n_items),
        active=_merge_users(old.active.users, _merge_items(old.active.histories, keep_all)),
        moments=old.moments.reindex(keep_commonest),
        sample=replace(old.sample, rows=_merge_items(old.sample.rows, keep_all)),
        items=Vocabulary(tuple(names), frequency, support, n_items),
    )
    return replace(new, item_users=_count_item_users(new)), keep_commonest


def _count_item_users(sketch: PreferenceSketch[TotalsT]) -> ItemUsers:
    """Count the users whose histories are still held, or the records if they name no users."""
    if sketch.active.users:
        item_users = ItemUsers.empty(sketch.items.size, MIN_SHARED_SUPPORT)
        return item_users.update(sketch.active.histories).update(sketch.sample.rows)
    slots = np.arange(1, MIN_SHARED_SUPPORT + 1, dtype=np.uint32)
    is_used = slots <= sketch.items.support[: sketch.items.size, None]
    return ItemUsers(2 * slots * is_used)  # even numbers, which no real user hashes to


def _merge_items(histories: UserHistories, reindexing: Reindexing) -> UserHistories:
    """Renumber the items, and drop the votes between two spellings of one item."""
    histories = histories.reindex(reindexing)
    if histories.width == VOTE_WIDTH:
        return histories.filter_entries(histories.items[:, 0] != histories.items[:, 1])
    return histories


def _merge_users(names: tuple[Token, ...], histories: UserHistories) -> ActiveUsers:
    users, numbers = renumber_names(names)
    indptr = np.append(0, np.cumsum(np.bincount(numbers, histories.lengths), dtype=np.int64))
    grouped = histories.take(np.argsort(numbers, kind="stable"))
    return ActiveUsers(tuple(users), replace(grouped, indptr=indptr, keys=hash_users(users.names)))


def _merge_totals(totals: TotalsT, rows: Integers, n_items: int) -> TotalsT:
    if isinstance(totals, WinCounts):
        pairs = totals.matrix.tocoo()
        winners, losers = rows[pairs.row], rows[pairs.col]
        kept = winners != losers
        matrix = coo_array((pairs.data[kept], (winners[kept], losers[kept])), (n_items, n_items))
        return WinCounts(matrix.tocsr())
    counts = np.bincount(rows, totals.counts).astype(np.float64)
    means = np.bincount(rows, totals.counts * totals.means) / (counts + 1e-300)
    scatter = np.bincount(rows, totals.scatter + totals.counts * (totals.means - means[rows]) ** 2)
    return replace(totals, counts=counts, means=means, scatter=scatter.astype(np.float64))
