"""How many distinct users have named each item, counted up to a small limit."""

from dataclasses import dataclass

import numpy as np

from streamspec.sketches.ballots import Ballots
from streamspec.sketches.reindexing import Reindexing
from streamspec.storage.codec import stored
from streamspec.types import Array, Integers


@stored("item_users")
@dataclass(frozen=True)
class ItemUsers:
    """A few users' hashes for each item. A merge is their union, and nothing decays.

    A collision of two hashes, like the eviction of an item, can only lower a count.
    """

    hashes: Array  # (items, limit), uint32; each row fills from the left, and 0 is an empty slot

    @classmethod
    def empty(cls, n_items: int, limit: int) -> "ItemUsers":
        return cls(np.zeros((n_items, limit), np.uint32))

    @property
    def counts(self) -> Integers:
        """Each item's users, up to the limit."""
        counts: Integers = np.count_nonzero(self.hashes, axis=1)
        return counts

    @property
    def total(self) -> int:
        """The users of all items together, up to the limit."""
        limit = self.hashes.shape[1]
        if self.hashes[:, -1].any():
            return int(limit)
        return int(min(np.count_nonzero(np.unique(self.hashes)), limit))

    def update(self, ballots: Ballots) -> "ItemUsers":
        """Count each ballot's user for the items that it names."""
        hashes = (ballots.keys * 2.0**32).astype(np.uint32) | 1
        repeated = hashes.repeat(ballots.lengths * ballots.items.shape[1])
        return self._add(ballots.items.ravel(), repeated)

    def merge(self, other: "ItemUsers") -> "ItemUsers":
        items, slots = np.nonzero(other.hashes)
        return self._add(items, other.hashes[items, slots])

    def reindex(self, move: Reindexing) -> "ItemUsers":
        return ItemUsers(move.rows(self.hashes))

    def _add(self, items: Integers, hashes: Array) -> "ItemUsers":
        has_room = (self.hashes[:, -1] == 0)[items]
        if not has_room.any():
            return self
        items, hashes = items[has_room].astype(np.int64), hashes[has_room]
        touched = np.flatnonzero(np.bincount(items))
        known = touched[:, None] << 32 | self.hashes[touched]
        pairs = np.sort(np.append(known[self.hashes[touched] > 0], items << 32 | hashes))
        items, hashes = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], 2**32)
        slots = np.arange(len(items)) - np.searchsorted(items, items)
        fits, table = slots < self.hashes.shape[1], self.hashes.copy()
        table[items[fits], slots[fits]] = hashes[fits]
        return ItemUsers(table)
