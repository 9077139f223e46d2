"""The records that wait to be flushed into the sketch, and their grouping by user."""

import zlib
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streamspec.core.tokens import MIN_SHARED_SUPPORT, Numbering
from streamspec.kernels.online import Records, discount_list
from streamspec.preferences.records import ParsedRecord, renumber_names
from streamspec.preferences.tables import PreferenceTable
from streamspec.sketches.active_users import MAX_HISTORY_LENGTH
from streamspec.sketches.counts import concatenate_ranges
from streamspec.sketches.user_histories import RATING_WIDTH, UserHistories, draw_tags
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.storage.codec import stored
from streamspec.types import Array, Floats, Integers, Token, float32

ANONYMOUS = -1
"""The user number of a record that names no user."""
MAX_BUFFER_ENTRIES = 262_144
BUFFER_DIVISOR = 3
"""A flush rewrites all the active users, so a buffer waits for 1 / this of the earlier records."""
RANGE_MARGIN = 0.1
MAX_COPIED_ENTRIES = 1_000_000
"""The copies of weighted records may add this many entries to one buffer."""


class HistoryBatch(NamedTuple):
    """A buffer in the form that the sketch takes, with its own numbering of the items."""

    items: Vocabulary
    users: tuple[Token, ...]  # the least recent first
    histories: UserHistories  # one for each of the users, and then one for each anonymous record
    names: Sequence[str]  # of the first so many items; "" for none
    # For the totals:
    records: UserHistories  # one for each record, with its user's key and its whole weight
    sizes: Floats  # (n_records,): the number of people that each stands for
    shares: Floats  # (n_records,): see `discount_list`


@stored("ballot_block", record_users="owners", entry_items="named")
@dataclass
class PreferenceBuffer:
    """Records in their order of arrival, in arrays that are cheap to append to."""

    users: Numbering = field(default_factory=Numbering)
    items: Numbering = field(default_factory=Numbering)
    record_users: "array[int]" = field(default_factory=lambda: array("i"))
    starts: "array[int]" = field(default_factory=lambda: array("i", [0]))  # of records' entries
    entry_items: "array[int]" = field(default_factory=lambda: array("i"))  # (n_entries · width,)
    values: "array[float]" = field(default_factory=lambda: array("f"))  # (n_entries,)
    weights: "array[float]" = field(default_factory=lambda: array("d"))  # (n_records,)
    has_sides: "array[int]" = field(default_factory=lambda: array("B"))  # (n_records,)
    names: list[str] = field(default_factory=list)  # of the first so many items; "" for none
    # The range of all ratings so far, with a margin. It is empty at first.
    lowest: float = 1.0
    highest: float = 0.0

    def __post_init__(self) -> None:
        # A file holds only the names, in order.
        self.users, self.items = Numbering(self.users), Numbering(self.items)
        if len(self.weights) < len(self.record_users):
            self._migrate()
        if len(self.has_sides) < len(self.record_users):  # files before format 5 keep no sides
            self.has_sides = array("B", [0]) * len(self.record_users)

    def __deepcopy__(self, memo: object) -> "PreferenceBuffer":
        """Copy the containers, but not the names, which are many and immutable."""
        copies = {
            name: value[:] for name, value in vars(self).items() if isinstance(value, array | list)
        }
        return replace(self, **copies)  # type: ignore[arg-type]

    def append(self, record: ParsedRecord) -> None:
        """Add a record. One of weight zero has no entries."""
        user, items, values, weight, has_sides, names = record
        self.record_users.append(ANONYMOUS if user is None else self.users[user])
        self.weights.append(weight)
        self.has_sides.append(has_sides)
        if weight:
            for item in items:  # for the usual one or two, a loop is faster than `extend`
                self.entry_items.append(self.items[item])
            for value in values:
                self.values.append(value)
            for item, name in names:
                self.names += [""] * (len(self.items) - len(self.names))
                self.names[self.items[item]] = name
        self.starts.append(len(self.values))

    def extend(self, table: PreferenceTable, start: int, end: int) -> None:
        """Add a range of records, of which only the last may widen the range of ratings."""
        users, items = table.users[start:end], table.items[start:end].ravel().tolist()
        is_named, record_users = np.not_equal(users, None), np.full(end - start, ANONYMOUS, np.intc)  # type: ignore[call-overload]
        record_users[is_named] = np.fromiter(map(self.users.__getitem__, users[is_named]), np.intc)
        entry_items = np.fromiter(map(self.items.__getitem__, items), np.intc)
        ends = len(self.values) + np.arange(1, end - start + 1, dtype=np.intc)
        self.record_users.frombytes(record_users.tobytes())
        self.weights.frombytes(table.weights[start:end].tobytes())
        self.has_sides.frombytes(bytes([table.has_sides]) * (end - start))
        self.entry_items.frombytes(entry_items.tobytes())
        self.values.frombytes(float32(table.values[start:end]).tobytes())
        self.starts.frombytes(ends.tobytes())
        if table.items.shape[1] == RATING_WIDTH:
            self.widen_range(float(table.values[end - 1]))

    def count_room(self, n_seen: int) -> int:
        """Count the single entries that will fill the buffer. `n_seen` includes its records."""
        n_records = len(self.record_users)
        capacity = -((n_records - n_seen) // BUFFER_DIVISOR)  # rounded up
        return min(capacity - n_records, MAX_BUFFER_ENTRIES - len(self.values))

    def count_rows_to_fill(self, table: PreferenceTable, start: int, n_seen: int) -> int:
        """Count the records from `start` on that fill the buffer, or widen the range of ratings."""
        n = max(self.count_room(n_seen), 1)
        if table.items.shape[1] != RATING_WIDTH:
            return n
        ratings = table.values[start : start + n]
        outside = np.flatnonzero((ratings < self.lowest) | (ratings > self.highest))
        return int(outside[0]) + 1 if len(outside) else n

    def widen_range(self, rating: float) -> bool:
        """Take in a rating, and say whether it was beyond the range. A margin makes that rare.

        A flush is then due, since only that can tell a wider range of ratings from an outlier.
        """
        if self.lowest <= rating <= self.highest:
            return False
        if self.lowest > self.highest:
            self.lowest = self.highest = rating
        elif rating > self.highest:
            self.highest = rating + RANGE_MARGIN * (rating - self.lowest)
        else:
            self.lowest = rating - RANGE_MARGIN * (self.highest - rating)
        return True

    def copy_records(self, start: int, stop: int, width: int) -> Records:
        """Copy a run of records. A view would keep the arrays from growing."""
        starts = self.starts[start : stop + 1]
        first, last = starts[0], starts[-1]
        return (
            self.record_users[start:stop],
            starts,
            self.entry_items[width * first : width * last],
            self.values[first:last],
            self.weights[start:stop],
            self.has_sides[start:stop],
        )

    def read_user(
        self, user: Token, width: int, limit: int = MAX_HISTORY_LENGTH
    ) -> tuple[Integers, Floats, Floats, Integers]:
        """Return the columns of a history for one user's latest entries."""
        records = np.flatnonzero(np.asarray(self.record_users) == self.users[user])
        records = records[-limit:]
        starts = np.asarray(self.starts)
        lengths = starts[records + 1] - starts[records]
        weights = np.asarray(self.weights)[records]
        copies, weights = repeat_records(np.zeros_like(records), lengths, weights)
        copied, lengths = records[copies], lengths[copies]
        entries = concatenate_ranges(starts[copied], lengths)
        weights = float32(weights).repeat(lengths)
        tags = np.asarray(self.has_sides)[copied].repeat(lengths)
        # Copies have been scaled to the limit already, and the earliest may be the heaviest.
        kept = slice(-limit if len(copies) == len(records) else 0, None)
        items = np.asarray(self.entry_items).reshape(-1, width)[entries[kept]]
        return items, np.asarray(self.values)[entries[kept]], weights[kept], tags[kept]

    def group_by_user(self, records: Integers, width: int) -> tuple[UserHistories, Integers]:
        """Return all that the buffer has of these records' users, and each record's row in that."""
        record_users, starts = np.array(self.record_users), np.asarray(self.starts)
        is_anonymous = record_users == ANONYMOUS
        record_users[is_anonymous] = len(self.users) + np.arange(is_anonymous.sum())
        weights = np.where(is_anonymous, 1, np.minimum(self.weights, MAX_HISTORY_LENGTH))
        users, rows = np.unique(record_users[records], return_inverse=True)

        chosen = np.flatnonzero(np.isin(record_users, users))
        chosen = chosen[np.argsort(record_users[chosen], kind="stable")]
        lengths = np.diff(starts)[chosen]
        entries = concatenate_ranges(starts[chosen], lengths)
        user_lengths = np.bincount(np.searchsorted(users, record_users[chosen]), lengths)
        histories = UserHistories(
            indptr=np.append(0, np.cumsum(user_lengths, dtype=np.int64)),
            keys=np.zeros(len(users)),
            items=np.asarray(self.entry_items).reshape(-1, width)[entries],
            values=np.asarray(self.values)[entries],
            weights=float32(weights[chosen]).repeat(lengths),
            tags=np.asarray(self.has_sides)[chosen].repeat(lengths),
        )
        return histories, rows

    def count_users(self, records: Integers) -> Floats:
        """Return how many users each record stands for: its weight if anonymous, and else 1."""
        is_anonymous = np.asarray(self.record_users)[records] == ANONYMOUS
        return np.where(is_anonymous, np.asarray(self.weights)[records], 1)

    def to_batch(self, width: int, decays: Floats, rng: np.random.Generator) -> HistoryBatch:
        """Group the records by user, given the factor by which each record has decayed."""
        starts, weights = np.array(self.starts), np.array(self.weights)
        items, values = np.array(self.entry_items).reshape(-1, width), np.array(self.values)
        lengths = np.diff(starts)
        vocabulary = self._count_items(items.ravel(), lengths * width, weights, decays)

        # An anonymous record gets a key that is no active user's.
        record_users, user_keys = np.array(self.record_users), hash_users(self.users.names)
        is_anonymous = record_users == ANONYMOUS
        record_keys = np.append(user_keys, 0)[record_users]
        record_keys[is_anonymous] = 1 + rng.random(np.count_nonzero(is_anonymous))
        whole_weights, has_sides = (
            float32(weights * decays).repeat(lengths),
            np.array(self.has_sides),
        )
        columns = (items, values, whole_weights, has_sides.repeat(lengths))
        records = UserHistories(starts, record_keys, *columns)
        sizes = np.where(is_anonymous, np.maximum(weights, 1), 1)
        shares = discount_list(lengths)

        copies, copy_weights = repeat_records(record_users, lengths, weights)
        lengths = lengths[copies]
        by_recency, rows = self._number_by_recency(record_users[copies])
        users = tuple(map(self.users.names.__getitem__, by_recency.tolist()))
        n_anonymous = np.count_nonzero(rows >= len(users))
        keys = np.append(user_keys[by_recency], rng.random(n_anonymous))
        tags = draw_tags(has_sides, rng)[copies]

        # The random fraction shuffles each user's entries, while the sort groups them.
        order = np.argsort(np.repeat(rows, lengths) + rng.random(lengths.sum()) / 2)
        entries = concatenate_ranges(starts[copies], lengths).take(order)
        histories = UserHistories(
            indptr=np.append(0, np.cumsum(np.bincount(rows, lengths, len(keys)), dtype=np.int64)),
            keys=keys,
            items=items.take(entries, axis=0),
            values=values.take(entries),
            weights=float32(copy_weights * decays[copies]).repeat(lengths).take(order),
            tags=tags.repeat(lengths).take(order),
        )
        return HistoryBatch(vocabulary, users, histories, self.names, records, sizes, shares)

    def _number_by_recency(self, record_users: Integers) -> tuple[Integers, Integers]:
        """Return the users' numbers, the least recent first, and the row of each record's history.

        Each anonymous record gets a row of its own, after those of the users.
        """
        is_named, n_users = record_users != ANONYMOUS, len(self.users)
        latest_record = np.zeros(n_users, np.intp)
        np.maximum.at(latest_record, record_users[is_named], np.flatnonzero(is_named))
        by_recency = np.argsort(latest_record)
        rows = np.empty_like(record_users)
        rows[is_named] = np.argsort(by_recency)[record_users[is_named]]
        rows[~is_named] = n_users + np.arange(np.count_nonzero(~is_named))
        return by_recency, rows

    def _count_items(
        self, items: Integers, n_named: Integers, weights: Floats, decays: Floats
    ) -> Vocabulary:
        """Count the records that name each item, given how many items each record names."""
        n_items, records = len(self.items), np.repeat(np.arange(len(n_named)), n_named)
        if n_named.max(initial=0) > 2:  # a list names an item in many votes, but is one record
            records, items = np.divmod(np.unique(records * n_items + items), n_items)
        frequency = np.bincount(items, (weights * decays)[records], n_items).astype(np.float64)
        support = np.bincount(items, weights[records], n_items).astype(np.float64)
        return Vocabulary(tuple(self.items), frequency, support, n_items)

    def _migrate(self) -> None:
        """Update a buffer from an older file, which has no weights and has names as they came."""
        self.weights = array("d", [1]) * len(self.record_users)
        self.users, user_numbers = renumber_names(self.users)
        self.items, item_numbers = renumber_names(self.items)
        user_numbers = np.append(user_numbers, ANONYMOUS)  # which is also the last index
        self.record_users = array("i", user_numbers[self.record_users].tolist())
        self.entry_items = array("i", item_numbers[self.entry_items].tolist())


class RecordCopies(NamedTuple):
    """The copies that stand for some weighted records."""

    records: Integers  # the record behind each copy, in ascending order
    weights: Floats  # of each copy


def repeat_records(users: Integers, lengths: Integers, weights: Floats) -> RecordCopies:
    """Turn weighted records into repeated ones, given their users and numbers of entries.

    The weight of an entry in a history is its decay, and the moments need distinct entries. So a
    record of weight n enters the histories as n copies. A user's copies are scaled down to the
    length of a history. Each copy of an anonymous record is a user of its own, and together they
    have the record's whole weight.

    Examples
    --------
    >>> copies = repeat_records(np.array([0, 0, -1]), np.array([1, 1, 3]), np.array([2, 0.5, 2.5]))
    >>> copies.records.tolist(), copies.weights.tolist()
    ([0, 0, 1, 2, 2], [1.0, 1.0, 0.5, 1.25, 1.25])
    """
    if (weights == 1).all():
        return RecordCopies(np.arange(len(weights)), weights)
    is_named = users != ANONYMOUS
    rows = np.unique(users, return_inverse=True)[1]
    budget = np.maximum(np.bincount(rows, lengths), MAX_HISTORY_LENGTH)
    user_scale = budget / np.maximum(np.bincount(rows, lengths * weights), budget)
    weights = np.where(is_named, weights * user_scale[rows], weights)

    # The copies of a lone anonymous entry matter only to the count of an item's users.
    max_anonymous = np.where(lengths > 1, MAX_HISTORY_LENGTH, MIN_SHARED_SUPPORT)
    n_wanted = np.where(is_named, np.ceil(weights), np.minimum(np.floor(weights), max_anonymous))
    n_extra = np.maximum(n_wanted - 1, 0) * (lengths > 0)
    buffer_scale = min(MAX_COPIED_ENTRIES / max(n_extra @ lengths, 1), 1)
    n_copies = 1 + (n_extra * buffer_scale).astype(np.int64)
    weights = np.where(is_named, np.minimum(weights / n_copies, 1), weights / n_copies)
    return RecordCopies(np.arange(len(weights)).repeat(n_copies), weights.repeat(n_copies))


def hash_users(users: Sequence[Token]) -> Floats:
    """Hash each name to a key that is uniform on [0, 1), and the same in every process."""
    encoded = [ascii(user).encode() for user in users]
    forwards, backwards = (
        _mix(np.fromiter(map(zlib.crc32, texts), np.uint64, len(users)))
        for texts in (encoded, (text[::-1] for text in encoded))
    )
    # The high bits are what `ItemUsers` stores. The low ones part the users who share those.
    keys: Floats = (
        forwards >> np.uint64(32) << np.uint64(21) | backwards >> np.uint64(43)
    ) / 2.0**53
    return keys


def _mix(checksums: Array) -> Array:
    """Mix the bits of checksums, which are linear in their texts."""
    bits = checksums + np.uint64(1)
    for _ in range(3):
        bits *= np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
        bits ^= bits >> np.uint64(29)
    return bits
