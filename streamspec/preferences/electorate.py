"""All that is remembered of a stream of votes or ratings, over one list of items."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from streamspec.core.tokens import MIN_SHARED_SUPPORT
from streamspec.preferences import outliers
from streamspec.preferences.block import Table
from streamspec.preferences.moments import BallotMoments
from streamspec.preferences.panel import Panel
from streamspec.sketches.ballots import VOTES, Ballots, BallotSample
from streamspec.sketches.item_users import ItemUsers
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.tallies import Totals, Wins
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.sketches.voters import FADED, Voters
from streamspec.storage.codec import stored
from streamspec.types import Mask

SAMPLE_ENTRIES = 2_000_000
_BY_ITEM = ("tally", "voters", "departed", "sample")


class Plan(NamedTuple):
    """What an estimator asks of its sketches."""

    n_groups: int
    max_users: int
    max_items: int


@stored("electorate")
@dataclass(frozen=True)
class Electorate:
    """A ballot enters the moments once it is complete, which is when its user leaves the table."""

    tally: Any  # Wins or Totals
    voters: Voters
    departed: BallotMoments
    sample: BallotSample  # of the departed, for the polish
    items: Vocabulary = field(default_factory=Vocabulary)
    item_users: Any = None  # ItemUsers; an older file lacks it, and is upgraded as it is loaded

    @classmethod
    def empty(cls, width: int, moments: BallotMoments) -> "Electorate":
        none = Ballots.empty(width)
        tally, users = (
            Wins() if width == VOTES else Totals(),
            ItemUsers.empty(0, MIN_SHARED_SUPPORT),
        )
        return cls(tally, Voters((), none), moments, BallotSample(none), item_users=users)

    def rare_items(self) -> Mask:
        """The items that too few users have named for an export to hold them.

        Votes may come from one judge or a small panel. Then an item needs each of them.
        """
        needed = self.item_users.total if isinstance(self.tally, Wins) else MIN_SHARED_SUPPORT
        users = np.maximum(self.item_users.counts, 1)  # an older file may have lost the only one
        rare: Mask = (users < needed) | (self.items.support[: len(users)] < MIN_SHARED_SUPPORT)
        return rare

    def moments(self, plan: Plan, rng: np.random.Generator) -> BallotMoments:
        """The moments of every user, active or not."""
        return self.departed.update(self.voters.ballots, plan.n_groups, rng)

    def panel(self) -> Panel:
        """A sample of every user, active or not."""
        return Panel.of(self.sample.merge(BallotSample.drawn(self.voters.ballots), SAMPLE_ENTRIES))

    def decay(self, factor: float) -> "Electorate":
        if factor == 1:
            return self
        new = replace(self, **{n: getattr(self, n).decay(factor) for n in ("items", *_BY_ITEM)})
        if new.sample.weights.max(initial=0) > FADED:
            return new
        nobody = BallotSample(new.sample.rows.run(0, 0))
        return replace(new, departed=new.departed.emptied(), sample=nobody)

    def update(
        self, block: Table, plan: Plan, rng: np.random.Generator
    ) -> tuple["Electorate", Reindexing]:
        """Also returns how the items moved."""
        history = self.items.frequency.sum() / (block.items.frequency.sum() + 1e-100)
        union = self.items.merge(block.items, plan.max_items, None, float(history))
        new, n = self._renumbered(union.mine, union.vocabulary), len(block.users)
        ballots, entries = (each.reindex(union.theirs) for each in (block.ballots, block.entries))
        if isinstance(new.tally, Totals) and (
            limits := outliers.fences(new.voters.ballots, ballots)
        ):
            # The earliest ratings came before there was a range to hold them to.
            voters = Voters(new.voters.users, outliers.within(new.voters.ballots, limits))
            new = replace(new, tally=new.tally.within(*limits), voters=voters)
            ballots, entries = outliers.within(ballots, limits), outliers.within(entries, limits)
        tally = new.tally.merge(new.tally.of(entries, new.items.size), rng)
        item_users = new.item_users.update(ballots)
        ballots = ballots.where(ballots.weights > FADED)
        voters, gone = new.voters.merge(
            Voters(block.users, ballots.run(0, n)), plan.max_users, True, rng
        )
        new = replace(new, tally=tally, voters=voters, item_users=item_users)
        return new._without(gone.joined(ballots.run(n, len(ballots))), plan, rng), union.mine

    def merge(
        self, other: "Electorate", plan: Plan, rng: np.random.Generator
    ) -> tuple["Electorate", Reindexing]:
        union = self.items.merge(other.items, plan.max_items)
        new = self._renumbered(union.mine, union.vocabulary)
        other = other._renumbered(union.theirs, union.vocabulary)
        voters, gone = new.voters.merge(other.voters, plan.max_users, False, rng)
        departed = new.departed.merge(other.departed, plan.n_groups)
        sample = new.sample.merge(other.sample, SAMPLE_ENTRIES)
        tally, users = new.tally.merge(other.tally, rng), new.item_users.merge(other.item_users)
        new = Electorate(tally, voters, departed, sample, new.items, users)
        return new._without(gone, plan, rng), union.mine

    def _without(self, gone: Ballots, plan: Plan, rng: np.random.Generator) -> "Electorate":
        """Move these ballots into the moments and the sample. One entry says nothing of a taste."""
        if not len(gone := gone.chosen(gone.lengths > 1)):
            return self
        sample = self.sample.merge(BallotSample.drawn(gone), SAMPLE_ENTRIES)
        return replace(self, departed=self.departed.update(gone, plan.n_groups, rng), sample=sample)

    def _renumbered(self, move: Reindexing, items: Vocabulary) -> "Electorate":
        moved = {n: getattr(self, n).reindex(move) for n in (*_BY_ITEM, "item_users")}
        return replace(self, items=items, **moved)
