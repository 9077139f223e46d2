"""Update the state of an older file.

Before format 5, the totals did not tell users apart. Before format 3, names were kept as they came,
and there were no counts of each item's users.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from streamspec.core.tokens import MIN_SHARED_SUPPORT
from streamspec.preferences.buffer import hash_users
from streamspec.preferences.factor_model import RatingFactorModel
from streamspec.preferences.model import PreferenceModelT
from streamspec.preferences.overall import REFRESH_STEPS, ScoreEvidence, fit_overall
from streamspec.preferences.records import renumber_names
from streamspec.preferences.sketch import PreferenceSketch
from streamspec.sketches.active_users import ActiveUsers
from streamspec.sketches.item_users import ItemUsers
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.user_histories import VOTE_WIDTH, UserHistories
from streamspec.sketches.user_totals import POOL_KEY, UserTotals
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Sparse, Token, sum_by_index


@stored("wins")
@dataclass(frozen=True)
class _WinCounts:
    """How often each item has beaten each other item. A tie is half a win for both."""

    matrix: Sparse

    def to_user_totals(self, active: UserHistories) -> UserTotals:
        """Give the active users their votes, and the pool those that remain."""
        n_items, wins = self.matrix.shape[0], np.append(active.values, 1 - active.values)
        winners, losers = np.vstack([active.items, active.items[:, ::-1]]).T
        theirs = csr_array((wins * np.tile(active.weights, 2), (winners, losers)), (n_items,) * 2)
        rest = (self.matrix - theirs * _ROUNDING_MARGIN).maximum(0).tocoo()
        pool = _to_pool(np.column_stack(rest.coords), np.ones(rest.nnz), rest.data, n_items)
        counts = self.matrix.sum(axis=0) + self.matrix.sum(axis=1)
        return replace(_sum_histories(active, n_items).merge(pool), counts=counts)


@stored("totals")
@dataclass(frozen=True)
class _RatingTotals:
    """The weight, mean and scatter of each item's ratings, and the range of all ratings."""

    counts: Floats
    means: Floats
    scatter: Floats
    lowest: float | None
    highest: float | None

    def to_user_totals(self, active: UserHistories) -> UserTotals:
        """Give the active users their ratings, and the pool those that remain."""
        n_items, items = len(self.counts), active.items[:, 0]
        counts = np.maximum(
            self.counts - np.bincount(items, active.weights, n_items) * _ROUNDING_MARGIN, 0
        )
        excess = np.bincount(items, active.weights * (active.values - self.means[items]), n_items)
        means = np.clip(self.means - excess / (counts + 1e-9), self.lowest or 0, self.highest or 0)
        pool = _to_pool(np.arange(n_items)[:, None], means, counts, n_items)
        variances = self.scatter / (self.counts + 1e-300)
        pool = replace(pool, scatter=pool.cell_counts * variances[pool.items[:, 0]])
        totals = _sum_histories(active, n_items).merge(pool)
        return replace(totals, counts=self.counts, lowest=self.lowest, highest=self.highest)


_ROUNDING_MARGIN = 1 + 1e-5
"""Histories are in single precision, and their rounding errors should not go to the pool."""


def needs_migration(sketch: PreferenceSketch) -> bool:
    """Say whether a sketch has been read from an older file."""
    return not isinstance(sketch.totals, UserTotals)


def migrate_sketch(old: PreferenceSketch) -> tuple[PreferenceSketch, Reindexing]:
    """Return the sketch in today's form, and how its items were renumbered."""
    old_totals: Any = old.totals
    histories = replace(old.active.histories, keys=hash_users(old.active.users))  # with more bits
    active = ActiveUsers(old.active.users, histories)
    sketch = replace(old, totals=old_totals.to_user_totals(histories), active=active)
    if not sketch.item_users.limit:
        return _normalize_names(sketch)
    return sketch, Reindexing(np.arange(old.items.size), old.items.size)


def migrate_model(
    old: PreferenceModelT, totals: UserTotals
) -> tuple[PreferenceModelT, ScoreEvidence]:
    """Fit the overall scores to the migrated totals."""
    fit = fit_overall(old, totals, ScoreEvidence(), REFRESH_STEPS)
    model: Any = fit.model
    if isinstance(model, RatingFactorModel):  # its factors were fitted around the old scores
        model = model.shift_item_offsets(old.board_scores - model.board_scores)
    return model, fit.summarize(ScoreEvidence())


def _sum_histories(histories: UserHistories, n_items: int) -> UserTotals:
    ones = np.ones(len(histories))
    return UserTotals.from_histories(histories, ones, ones, n_items)


def _to_pool(items: Integers, means: Floats, counts: Floats, n_items: int) -> UserTotals:
    """Make totals of entries whose users are unknown, and so are taken to be all different."""
    entries = UserHistories(np.array([0, len(items)]), np.full(1, POOL_KEY), items, means, counts)
    totals = _sum_histories(entries, n_items)
    information = totals.counts / entries.width**2
    return replace(totals, pool_sums=np.outer(information, [0.5, 1, 1 / entries.width**2]))


def _normalize_names(old: PreferenceSketch) -> tuple[PreferenceSketch, Reindexing]:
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
        totals=replace(
            old.totals.reindex(keep_all), counts=sum_by_index(rows, old.totals.counts, n_items)
        ),
        active=_merge_users(old.active.users, _merge_items(old.active.histories, keep_all)),
        moments=old.moments.reindex(keep_commonest),
        sample=replace(old.sample, rows=_merge_items(old.sample.rows, keep_all)),
        items=Vocabulary(tuple(names), frequency, support, n_items),
    )
    return replace(new, item_users=_count_item_users(new)), keep_commonest


def _count_item_users(sketch: PreferenceSketch) -> ItemUsers:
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
