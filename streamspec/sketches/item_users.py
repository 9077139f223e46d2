"""Count each item's distinct users, up to the number that makes the item safe to share."""

from dataclasses import dataclass

import numpy as np

from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.user_histories import UserHistories
from streamspec.storage.codec import stored
from streamspec.types import Array, Integers


@stored("item_users")
@dataclass(frozen=True)
class ItemUsers:
    """The hashes of up to `limit` distinct users of each item. Nothing here decays.

    A collision of two hashes, like the eviction of an item, can only lower a count.
    """

    hashes: Array  # (n_items, limit), uint32; a row fills from the left, and 0 is an empty slot

    @classmethod
    def empty(cls, n_items: int, limit: int) -> "ItemUsers":
        """Return the table before any user."""
        return cls(np.zeros((n_items, limit), np.uint32))

    @property
    def limit(self) -> int:
        """The largest number that can be counted."""
        return int(self.hashes.shape[1])

    @property
    def counts(self) -> Integers:
        """The number of each item's users, up to the limit."""
        counts: Integers = np.count_nonzero(self.hashes, axis=1)
        return counts

    @property
    def total(self) -> int:
        """The number of users of all items together, up to the limit."""
        if self.hashes[:, -1].any():
            return self.limit
        return min(int(np.count_nonzero(np.unique(self.hashes))), self.limit)

    def update(self, histories: UserHistories) -> "ItemUsers":
        """Count each history's user for the items that it names."""
        hashes = (histories.keys * 2.0**32).astype(np.uint32) | 1  # odd, and so never 0
        return self._add(
            histories.items.ravel(), hashes.repeat(histories.lengths * histories.width)
        )

    def merge(self, other: "ItemUsers") -> "ItemUsers":
        """Take the union of each item's users."""
        items, slots = np.nonzero(other.hashes)
        return self._add(items, other.hashes[items, slots])

    def reindex(self, reindexing: Reindexing) -> "ItemUsers":
        """Renumber the items."""
        return ItemUsers(reindexing.rows(self.hashes))

    def _add(self, items: Integers, hashes: Array) -> "ItemUsers":
        """Add pairs of an item and a user's hash."""
        has_free_slot = (self.hashes[:, -1] == 0)[items]
        if not has_free_slot.any():
            return self
        items, hashes = items[has_free_slot].astype(np.int64), hashes[has_free_slot]

        # Pack each old and new pair into one integer, so that one sort finds the distinct ones.
        touched = np.flatnonzero(np.bincount(items))
        old_pairs = (touched[:, None] << 32 | self.hashes[touched])[self.hashes[touched] > 0]
        pairs = np.sort(np.append(old_pairs, items << 32 | hashes))
        items, hashes = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], 2**32)

        slots = np.arange(len(items)) - np.searchsorted(items, items)
        fits, table = slots < self.limit, self.hashes.copy()
        table[items[fits], slots[fits]] = hashes[fits]
        return ItemUsers(table)
