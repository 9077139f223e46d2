"""All that is kept of a stream of votes or ratings, in bounded memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from streamspec.core.tokens import MIN_SHARED_SUPPORT, format_token
from streamspec.preferences.buffer import HistoryBatch
from streamspec.preferences.holdout import UserSample
from streamspec.sketches.active_users import MIN_ENTRY_WEIGHT, ActiveUsers
from streamspec.sketches.contrast_moments import ContrastBatch, ContrastMoment, PairCooccurrence
from streamspec.sketches.counts import reduce_rows
from streamspec.sketches.item_users import ItemUsers
from streamspec.sketches.low_rank import sketch_rank, third_moment_rank
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.third_moment import ThirdMoment
from streamspec.sketches.user_histories import (
    RATING_WIDTH,
    VOTE_WIDTH,
    HistorySample,
    UserHistories,
)
from streamspec.sketches.user_totals import UserTotals
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.storage.codec import stored
from streamspec.types import Floats, Mask

SKETCH_BY_METHOD: dict[str, type[ThirdMoment | PairCooccurrence]] = {
    "tensor": ThirdMoment,
    "novel_pairs": PairCooccurrence,
}
"""What each spectral method needs besides the second moment."""
MAX_SAMPLE_ENTRIES = 2_000_000
CHUNK_ENTRIES = 150_000
"""Histories enter the moments in chunks of this size, which bounds the working memory."""
MIN_FENCE_RATINGS, MAX_FENCE_RATINGS = 20, 20_000
"""The fences against outliers need the first many ratings, and are taken from about the second."""
FENCE_MARGIN = 2
"""The fences lie so many times the usual range beyond it."""
JUDGES_SHARE, MAX_COUNTED_REPEATS = 0.9, 50
"""Judges cast this share of the votes. A vote that is delivered again and again makes no judge."""


class PreferenceLimits(NamedTuple):
    """The settings that size the sketch."""

    max_groups: int
    max_users: int
    max_items: int
    second_moment_only: bool  # whether to do without the spectral method's own sketch


@stored("ballot_moments", projected="detail")
@dataclass(frozen=True)
class PreferenceMoments:
    """The second moment, and the spectral method's own sketch, projected on its top directions.

    The projected sketch stays empty for an estimator that needs only the second moment.
    """

    second: ContrastMoment = field(default_factory=ContrastMoment)
    projected: ThirdMoment | PairCooccurrence = field(default_factory=ThirdMoment)

    @property
    def is_solvable(self) -> bool:
        """Whether any user has had as many entries as the spectral method needs."""
        if isinstance(self.projected, PairCooccurrence):
            return len(self.projected.pairs) > 0
        return bool(self.projected.weight)

    def decay(self, factor: float) -> "PreferenceMoments":
        """Multiply the users' weights by a factor."""
        return PreferenceMoments(self.second.decay(factor), self.projected.decay(factor))

    def reindex(self, reindexing: Reindexing) -> "PreferenceMoments":
        """Renumber the items."""
        second, projected = self.second.reindex(reindexing), self.projected.reindex(reindexing)
        return PreferenceMoments(second, projected)

    def clear(self) -> "PreferenceMoments":
        """Return the moments of no users, over the same items."""
        add_items = Reindexing(np.zeros(0, np.intp), len(self.second.first))
        return PreferenceMoments(projected=type(self.projected)()).reindex(add_items)

    def update(
        self, histories: UserHistories, limits: PreferenceLimits, rng: np.random.Generator
    ) -> "PreferenceMoments":
        """Add whole histories, at the ranks that the largest number of groups needs."""
        second, projected, k = self.second, self.projected, limits.max_groups
        if limits.second_moment_only:
            projected = self.clear().projected  # an older file may hold one
        for chunk in histories.iter_chunks(CHUNK_ENTRIES):
            batch = ContrastBatch.from_histories(chunk, len(second.first))
            if not batch.user_weights.any():
                continue
            second = second.update(batch, sketch_rank(k), rng)
            if limits.second_moment_only:
                continue
            basis, dual = second.frame(third_moment_rank(k))
            projected = projected.rotate(basis, dual)
            if isinstance(projected, PairCooccurrence):
                projected = projected.merge(PairCooccurrence.from_batch(batch, basis, dual))
            else:
                views, weights = batch.split_into_views(dual)
                projected = projected.merge(ThirdMoment.of_views(views, weights, basis))
        return PreferenceMoments(second, projected)

    def merge(self, other: "PreferenceMoments", k: int) -> "PreferenceMoments":
        """Add the moments of other users, for the same items and the same method."""
        second = self.second.merge(other.second, sketch_rank(k))
        basis, dual = second.frame(third_moment_rank(k))
        mine, theirs = self.projected.rotate(basis, dual), other.projected.rotate(basis, dual)
        return PreferenceMoments(second, mine.merge(theirs))  # type: ignore[arg-type]


@stored("electorate", totals="tally", active="voters", moments="departed")
@dataclass(frozen=True)
class PreferenceSketch:
    """Totals by user, the histories of the active users, and a summary of the evicted users.

    A history enters the moments and the sample only when it is complete, which is when its user
    is evicted. That costs each entry once, where an update at every entry would cost a whole
    history. A refresh adds the active users to a copy.
    """

    totals: UserTotals
    active: ActiveUsers
    moments: PreferenceMoments  # of the evicted users
    sample: HistorySample  # of the evicted users
    items: Vocabulary = field(default_factory=Vocabulary)
    # Files before format 3 lack this field. The limit of zero tells `migration` to fill it in.
    item_users: ItemUsers = field(default_factory=lambda: ItemUsers.empty(0, limit=0))
    names: tuple[str, ...] = ()  # each item's display name or "", unless none has one

    @classmethod
    def empty(cls, width: int, method: str) -> Self:
        """Return the sketch before any record, for entries that name so many items."""
        histories = UserHistories.empty(width)
        return cls(
            UserTotals(width),
            ActiveUsers((), histories),
            PreferenceMoments(projected=SKETCH_BY_METHOD[method]()),
            HistorySample(histories),
            item_users=ItemUsers.empty(0, MIN_SHARED_SUPPORT),
        )

    @property
    def width(self) -> int:
        """The number of items that an entry names."""
        return self.active.histories.width

    @property
    def entry_noun(self) -> str:
        """What messages call an entry."""
        return "vote" if self.width == VOTE_WIDTH else "rating"

    def name_item(self, row: int) -> str:
        """Return an item's display name, or else the item as text."""
        return (self.names and self.names[row]) or format_token(self.items.tokens[row])

    def find_rare_items(self) -> Mask:
        """Mark the items that too few users have named for an export to hold them.

        Votes may all, or nearly all, come from one judge or a few. An item then needs each of them.
        """
        n_needed = self.item_users.total if self.width == VOTE_WIDTH else MIN_SHARED_SUPPORT
        n_users = np.maximum(self.item_users.counts, 1)  # an older file may have lost the only one
        n_records = self.items.support[: len(n_users)]
        has_few_users = n_users < n_needed
        if self.width == VOTE_WIDTH and has_few_users.any():
            has_few_users &= ~self._find_judged_items()
        is_rare: Mask = has_few_users | (n_records < MIN_SHARED_SUPPORT)
        return is_rare

    def find_central_items(self) -> Mask:
        """Mark the items whose mean score is zero. One user's own items must not move the rest."""
        is_rare = self.find_rare_items()
        return is_rare if is_rare.all() else ~is_rare

    def compute_moments(
        self, limits: PreferenceLimits, rng: np.random.Generator
    ) -> PreferenceMoments:
        """Return the moments of all users, active or evicted."""
        return self.moments.update(self.active.histories, limits, rng)

    def sample_users(self, weigh: Callable[[Floats], Floats]) -> UserSample:
        """Return a sample of all users, active or evicted. `weigh` limits them, by their keys."""
        active = HistorySample.from_histories(self.active.histories)
        sample = self.sample.merge(active, MAX_SAMPLE_ENTRIES)
        return UserSample.from_reservoir(sample, weigh(sample.rows.keys))

    def decay(self, factor: float) -> Self:
        """Multiply every weight by a factor, and forget the evicted users once all have faded."""
        if factor == 1:
            return self
        moments, sample = self.moments.decay(factor), self.sample.decay(factor)
        if sample.weights.max(initial=0) <= MIN_ENTRY_WEIGHT:
            moments, sample = moments.clear(), HistorySample(sample.rows.view(0, 0))
        return replace(
            self,
            totals=self.totals.decay(factor),
            active=self.active.decay(factor),
            moments=moments,
            sample=sample,
            items=self.items.decay(factor),
        )

    def update(
        self, batch: HistoryBatch, limits: PreferenceLimits, rng: np.random.Generator
    ) -> tuple[Self, Reindexing]:
        """Add a batch, and also return how the items were renumbered."""
        past_to_batch = self.items.frequency.sum() / (batch.items.frequency.sum() + 1e-100)
        union = self.items.merge(batch.items, limits.max_items, None, float(past_to_batch))
        new = self._reindex(union.mine, union.vocabulary)
        totals, active = new.totals, new.active
        histories = batch.histories.reindex(union.theirs)
        records = batch.records.reindex(union.theirs)

        if self.width == RATING_WIDTH:
            usual = _find_usual_range(active.histories, histories)
            if usual:
                low, high = usual
                fences = (low - FENCE_MARGIN * (high - low), high + FENCE_MARGIN * (high - low))
                histories, records = _clip(histories, fences), _clip(records, fences)
                # The earliest ratings came before there were any fences.
                active = ActiveUsers(active.users, _clip(active.histories, fences))
                totals = replace(totals.clip(*fences), usual_range=high - low)

        totals = totals.merge(
            UserTotals.from_histories(records, batch.sizes, batch.shares, new.items.size)
        )
        item_users = new.item_users.update(histories)
        histories = histories.filter_entries(histories.weights > MIN_ENTRY_WEIGHT)
        named = ActiveUsers(batch.users, histories.view(0, len(batch.users)))
        anonymous = histories.view(len(batch.users), len(histories))
        active, evicted = active.merge(named, limits.max_users, rng, is_later=True)
        names = _move_names(batch.names, union.theirs, new.names)
        new = replace(new, totals=totals, active=active, item_users=item_users, names=names)
        return new._add_evicted(evicted.concatenate(anonymous), limits, rng), union.mine

    def merge(
        self, other: Self, limits: PreferenceLimits, rng: np.random.Generator
    ) -> tuple[Self, Reindexing]:
        """Add another shard's sketch, and also return how this one's items were renumbered."""
        union = self.items.merge(other.items, limits.max_items)
        mine = self._reindex(union.mine, union.vocabulary)
        theirs = other._reindex(union.theirs, union.vocabulary)
        active, evicted = mine.active.merge(theirs.active, limits.max_users, rng, is_later=False)
        new = replace(
            mine,
            totals=mine.totals.merge(theirs.totals),
            active=active,
            moments=mine.moments.merge(theirs.moments, limits.max_groups),
            sample=mine.sample.merge(theirs.sample, MAX_SAMPLE_ENTRIES),
            item_users=mine.item_users.merge(theirs.item_users),
            names=_move_names(self.names, union.mine, theirs.names),
        )
        return new._add_evicted(evicted, limits, rng), union.mine

    def _find_judged_items(self) -> Mask:
        """If a few users cast nearly all the votes, mark the items that each of them has named.

        A stray vote by someone else would otherwise hide most of their items.
        """
        totals = self.totals
        n_votes = totals.sum_by_user(np.minimum(totals.cell_counts, MAX_COUNTED_REPEATS))
        heaviest = 1 + np.argsort(-n_votes[1:], kind="stable")[: MIN_SHARED_SUPPORT - 1]
        is_enough = np.cumsum(n_votes[heaviest]) > JUDGES_SHARE * n_votes.sum()
        if not is_enough.any():
            return np.zeros(len(totals.counts), bool)
        is_judged = np.ones(len(totals.counts), bool)
        for judge in heaviest[: np.argmax(is_enough) + 1]:
            items = totals.items[totals.indptr[judge] : totals.indptr[judge + 1]]
            is_judged &= np.bincount(items.ravel(), minlength=len(is_judged)) > 0
        return is_judged

    def _add_evicted(
        self, evicted: UserHistories, limits: PreferenceLimits, rng: np.random.Generator
    ) -> Self:
        """Add complete histories to the moments and to the sample."""
        evicted = evicted.take(evicted.lengths > 1)  # a single entry shows no taste
        if not len(evicted):
            return self
        sample = self.sample.merge(HistorySample.from_histories(evicted), MAX_SAMPLE_ENTRIES)
        return replace(self, moments=self.moments.update(evicted, limits, rng), sample=sample)

    def _reindex(self, reindexing: Reindexing, items: Vocabulary) -> Self:
        return replace(
            self,
            totals=self.totals.reindex(reindexing),
            active=self.active.reindex(reindexing),
            moments=self.moments.reindex(reindexing),
            sample=self.sample.reindex(reindexing),
            items=items,
            item_users=self.item_users.reindex(reindexing),
            names=_move_names(self.names, reindexing),
        )


def _move_names(
    names: Sequence[str], reindexing: Reindexing, earlier: tuple[str, ...] = ()
) -> tuple[str, ...]:
    """Renumber display names. An item without one keeps what it has in `earlier`."""
    if not names:
        return earlier
    moved = list(earlier) or [""] * reindexing.size
    for row, name in zip(reindexing.targets.tolist(), names, strict=False):
        if name and row >= 0:
            moved[row] = name
    return tuple(moved)


def _find_usual_range(*sources: UserHistories) -> tuple[float, float] | None:
    """Return the range of the ratings, without the outer 1% of them or of the users on each side.

    Clipping to a multiple of it keeps a stray rating, such as a 999 for "none", from outweighing
    all the others. One user cannot widen it, unless there are hardly any more.
    """
    stride = sum(source.n_entries for source in sources) // MAX_FENCE_RATINGS + 1
    ratings = np.concatenate([source.values[::stride] for source in sources])
    if len(ratings) < MIN_FENCE_RATINGS:
        return None
    low, high = -_trim_highest(-ratings), _trim_highest(ratings)
    keys = np.concatenate([source.keys[source.lengths > 0] for source in sources])
    distinct, users = np.unique(keys, return_inverse=True)
    if len(distinct) >= MIN_SHARED_SUPPORT:
        extremes = np.full((2, len(distinct)), -np.inf)
        for row, sign in zip(extremes, (-1, 1), strict=True):
            parts = [
                reduce_rows(np.maximum, s.indptr, sign * s.values)[s.lengths > 0] for s in sources
            ]
            np.maximum.at(row, users, np.concatenate(parts))
        low, high = max(low, -_trim_highest(extremes[0])), min(high, _trim_highest(extremes[1]))
    return (low, high) if high > low else None


def _trim_highest(values: Floats) -> float:
    """Return the highest value but for the top 1% and one more."""
    place = -2 - len(values) // 100
    return float(np.partition(values, place)[place])


def _clip(histories: UserHistories, fences: tuple[float, float]) -> UserHistories:
    return replace(histories, values=np.clip(histories.values, *fences))
