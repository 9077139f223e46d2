"""The users who are active, each with a sample of their entries."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat

import numpy as np

from streamspec.kernels.votes import shuffle_new_entries
from streamspec.sketches.ballots import Ballots
from streamspec.sketches.counts import stretches
from streamspec.sketches.reindexing import Reindexing
from streamspec.storage.codec import ByFields, stored
from streamspec.types import Integers, Token

LONGEST_BALLOT = 2000
FEWEST_ENTRIES, ENTRIES_A_USER = 3_000_000, 30
"""The table has room for the larger of the first, and the second for each user it may hold."""
FADED = 0.001
"""An entry of less weight, which is ten half-lives old, is dropped."""


@stored("voters")
@dataclass(frozen=True)
class Voters(ByFields):
    users: tuple[Token, ...]  # the one who has been away longest comes first
    ballots: Ballots

    @cached_property
    def index(self) -> dict[Token, int]:
        return dict(zip(self.users, range(len(self.users)), strict=True))

    def decay(self, factor: float) -> "Voters":
        weights = self.ballots.weights * np.float32(factor)
        return Voters(self.users, replace(self.ballots, weights=weights).where(weights > FADED))

    def reindex(self, move: Reindexing) -> "Voters":
        return self if move.in_place else Voters(self.users, self.ballots.reindex(move))

    def merge(
        self, other: "Voters", capacity: int, later: bool, rng: np.random.Generator
    ) -> tuple["Voters", Ballots]:
        """Join each user's entries, and also give the ballots of those who no longer fit.

        The other's users are the more recent if it comes `later`. Otherwise both are current.
        """
        n, m = len(self.users), len(other.users)
        known = np.fromiter(map(self.index.get, other.users, repeat(-1)), np.intp, m)
        # The two ballots of a user go to the place of the more recent one.
        recency = np.append(np.arange(-n, 0) - m * later, np.arange(-m, 0) + 0.5)
        shared = np.flatnonzero(known >= 0)
        latest = np.maximum(recency[known[shared]], recency[n + shared])
        recency[known[shared]] = recency[n + shared] = latest

        mine, theirs = self.ballots, other.ballots
        indptr = np.append(mine.indptr, mine.indptr[-1] + theirs.indptr[1:])
        order = np.argsort(recency, kind="stable")
        order = order[np.diff(indptr)[order] > 0]
        sizes, firsts = (
            np.diff(indptr)[order],
            np.flatnonzero(np.diff(recency[order], prepend=-np.inf)),
        )
        entries = stretches(indptr[order], sizes)
        starts = np.append(0, np.cumsum(sizes))[np.append(firsts, len(order))]
        draws = rng.random(len(other.ballots.values))
        shuffle_new_entries(entries, starts, sizes[firsts], draws)

        lengths, owners = np.diff(starts), order[firsts]
        cut = max(len(owners) - capacity, 0)
        lengths = np.minimum(lengths, LONGEST_BALLOT)
        room = max(FEWEST_ENTRIES, ENTRIES_A_USER * capacity)
        lengths[cut:] = np.minimum(lengths[cut:], _water_level(lengths[cut:], room))
        if lengths.sum() < len(entries):
            entries = entries[stretches(starts[:-1], lengths)]
        keys, split = np.append(mine.keys, theirs.keys)[owners], int(lengths[:cut].sum())
        users = tuple(map((*self.users, *other.users).__getitem__, owners[cut:].tolist()))
        kept = Voters(users, mine.gathered(entries[split:], lengths[cut:], keys[cut:], theirs))
        return kept, mine.gathered(entries[:split], lengths[:cut], keys[:cut], theirs)


def _water_level(lengths: Integers, room: int) -> int:
    """The largest limit on a ballot's length under which they all fit."""
    longer_than = len(lengths) - np.cumsum(np.bincount(lengths))
    return int(np.searchsorted(np.cumsum(longer_than), room, "right"))
