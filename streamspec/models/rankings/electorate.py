"""All that is remembered of a stream of votes or ratings, over one list of items."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from streamspec.models.rankings import outliers
from streamspec.models.rankings.block import Table
from streamspec.models.rankings.moments import BallotMoments
from streamspec.models.rankings.panel import Panel
from streamspec.models.tokens import MIN_SHARED_SUPPORT
from streamspec.sketches.ballots import VOTES, Ballots, BallotSample
from streamspec.sketches.item_users import ItemUsers
from streamspec.sketches.renumbering import Renumbering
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
        return self.departed.absorbed(self.voters.ballots, plan.n_groups, rng)

    def panel(self) -> Panel:
        """A sample of every user, active or not."""
        return Panel.of(self.sample.merged(BallotSample.drawn(self.voters.ballots), SAMPLE_ENTRIES))

    def decayed(self, factor: float) -> "Electorate":
        if factor == 1:
            return self
        new = replace(self, **{n: getattr(self, n).decayed(factor) for n in ("items", *_BY_ITEM)})
        if new.sample.weights.max(initial=0) > FADED:
            return new
        nobody = BallotSample(new.sample.rows.run(0, 0))
        return replace(new, departed=new.departed.emptied(), sample=nobody)

    def absorbed(
        self, block: Table, plan: Plan, rng: np.random.Generator
    ) -> tuple["Electorate", Renumbering]:
        """Also returns how the items moved."""
        history = self.items.frequency.sum() / (block.items.frequency.sum() + 1e-100)
        union = self.items.merged(block.items, plan.max_items, None, float(history))
        new, n = self._renumbered(union.mine, union.vocabulary), len(block.users)
        ballots, entries = (
            each.renumbered(union.theirs) for each in (block.ballots, block.entries)
        )
        if isinstance(new.tally, Totals) and (
            limits := outliers.fences(new.voters.ballots, ballots)
        ):
            # The earliest ratings came before there was a range to hold them to.
            voters = Voters(new.voters.users, outliers.within(new.voters.ballots, limits))
            new = replace(new, tally=new.tally.within(*limits), voters=voters)
            ballots, entries = outliers.within(ballots, limits), outliers.within(entries, limits)
        tally = new.tally.merged(new.tally.of(entries, new.items.size), rng)
        item_users = new.item_users.update(ballots)
        ballots = ballots.where(ballots.weights > FADED)
        voters, gone = new.voters.merged(
            Voters(block.users, ballots.run(0, n)), plan.max_users, True, rng
        )
        new = replace(new, tally=tally, voters=voters, item_users=item_users)
        return new._without(gone.joined(ballots.run(n, len(ballots))), plan, rng), union.mine

    def merged(
        self, other: "Electorate", plan: Plan, rng: np.random.Generator
    ) -> tuple["Electorate", Renumbering]:
        union = self.items.merged(other.items, plan.max_items)
        new = self._renumbered(union.mine, union.vocabulary)
        other = other._renumbered(union.theirs, union.vocabulary)
        voters, gone = new.voters.merged(other.voters, plan.max_users, False, rng)
        departed = new.departed.merged(other.departed, plan.n_groups)
        sample = new.sample.merged(other.sample, SAMPLE_ENTRIES)
        tally, users = new.tally.merged(other.tally, rng), new.item_users.merge(other.item_users)
        new = Electorate(tally, voters, departed, sample, new.items, users)
        return new._without(gone, plan, rng), union.mine

    def _without(self, gone: Ballots, plan: Plan, rng: np.random.Generator) -> "Electorate":
        """Move these ballots into the moments and the sample. One entry says nothing of a taste."""
        if not len(gone := gone.chosen(gone.lengths > 1)):
            return self
        sample = self.sample.merged(BallotSample.drawn(gone), SAMPLE_ENTRIES)
        return replace(
            self, departed=self.departed.absorbed(gone, plan.n_groups, rng), sample=sample
        )

    def _renumbered(self, move: Renumbering, items: Vocabulary) -> "Electorate":
        moved = {n: getattr(self, n).renumbered(move) for n in (*_BY_ITEM, "item_users")}
        return replace(self, items=items, **moved)
