"""A least-recently-used cache of users, each with a uniform sample of their entries."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat

import numpy as np

from streamspec.kernels.votes import shuffle_new_entries
from streamspec.sketches.counts import concatenate_ranges
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.user_histories import UserHistories
from streamspec.storage.codec import ByFields, stored
from streamspec.types import Floats, Integers, Token

MAX_HISTORY_LENGTH = 2000
MIN_ENTRY_BUDGET, ENTRY_BUDGET_PER_USER = 3_000_000, 30
"""All histories together may have the first many entries, or the second times `max_users`."""
MIN_ENTRY_WEIGHT = 0.001
"""An entry is dropped when it has decayed to this weight, which takes ten half-lives."""


@stored("voters", histories="ballots")
@dataclass(frozen=True)
class ActiveUsers(ByFields):
    """The users who were seen most recently, with a history for each."""

    users: tuple[Token, ...]  # the least recent first
    histories: UserHistories

    @cached_property
    def index(self) -> dict[Token, int]:
        """Each user's row."""
        return dict(zip(self.users, range(len(self.users)), strict=True))

    def decay(self, factor: float) -> "ActiveUsers":
        """Multiply the entries' weights by a factor, and drop those that become negligible."""
        weights = self.histories.weights * np.float32(factor)
        histories = replace(self.histories, weights=weights)
        return ActiveUsers(self.users, histories.filter_entries(weights > MIN_ENTRY_WEIGHT))

    def reindex(self, reindexing: Reindexing) -> "ActiveUsers":
        """Renumber the items."""
        if reindexing.in_place:
            return self
        return ActiveUsers(self.users, self.histories.reindex(reindexing))

    def merge(
        self, other: "ActiveUsers", max_users: int, rng: np.random.Generator, *, is_later: bool
    ) -> tuple["ActiveUsers", UserHistories]:
        """Join each user's entries, and return the new cache with the histories that it evicts.

        If `is_later`, all the other's users are more recent than these. Otherwise the two caches
        come from shards that ran side by side, and their users are interleaved.
        """
        mine, theirs = self.histories, other.histories

        # Sort the histories of both sides by recency, which puts those of one user together.
        indptr = np.append(mine.indptr, mine.indptr[-1] + theirs.indptr[1:])
        recency = self._compute_recency(other, is_later)
        parts = np.argsort(recency, kind="stable")
        parts = parts[np.diff(indptr)[parts] > 0]
        part_lengths = np.diff(indptr)[parts]
        first_parts = np.flatnonzero(np.diff(recency[parts], prepend=-np.inf))  # of each user
        user_rows = parts[first_parts]

        # Shuffle each user's second part into the first, so that any prefix is a uniform sample.
        entries = concatenate_ranges(indptr[parts], part_lengths)
        starts = np.append(0, np.cumsum(part_lengths))[np.append(first_parts, len(parts))]
        draws = rng.random(theirs.n_entries)
        shuffle_new_entries(entries, starts, part_lengths[first_parts], draws)

        # Truncate the longest histories until those that stay fit the budget.
        n_evicted = max(len(user_rows) - max_users, 0)
        evicted, kept = slice(n_evicted), slice(n_evicted, None)
        lengths = np.minimum(np.diff(starts), MAX_HISTORY_LENGTH)
        budget = max(MIN_ENTRY_BUDGET, ENTRY_BUDGET_PER_USER * max_users)
        lengths[kept] = np.minimum(lengths[kept], _find_length_limit(lengths[kept], budget))
        if lengths.sum() < len(entries):
            entries = entries[concatenate_ranges(starts[:-1], lengths)]

        keys = np.append(mine.keys, theirs.keys)[user_rows]
        names = (*self.users, *other.users)
        users = tuple(map(names.__getitem__, user_rows[kept].tolist()))
        split = int(lengths[evicted].sum())
        active = ActiveUsers(users, mine.gather(entries[split:], lengths[kept], keys[kept], theirs))
        return active, mine.gather(entries[:split], lengths[evicted], keys[evicted], theirs)

    def _compute_recency(self, other: "ActiveUsers", is_later: bool) -> Floats:
        """Return a sort key for these users and then the other's, equal only for the same user."""
        n_mine, n_theirs = len(self.users), len(other.users)
        lag = n_theirs if is_later else 0
        recency = np.append(np.arange(-n_mine, 0) - lag, np.arange(-n_theirs, 0) + 0.5)
        my_rows = np.fromiter(map(self.index.get, other.users, repeat(-1)), np.intp, n_theirs)
        shared = np.flatnonzero(my_rows >= 0)
        mine, theirs = my_rows[shared], n_mine + shared
        recency[mine] = recency[theirs] = np.maximum(recency[mine], recency[theirs])
        return recency


def _find_length_limit(lengths: Integers, budget: int) -> int:
    """Return the largest limit on a history's length under which all of them fit the budget."""
    n_longer_than = len(lengths) - np.cumsum(np.bincount(lengths))
    return int(np.searchsorted(np.cumsum(n_longer_than), budget, "right"))
