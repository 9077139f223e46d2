"""Records that wait to be folded into the sketches."""

import zlib
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streamspec.core.tokens import Numbering
from streamspec.preferences.records import Entries, renumber_names
from streamspec.preferences.repeats import ANONYMOUS, repeat_records
from streamspec.sketches.ballots import Ballots
from streamspec.sketches.counts import stretches
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.sketches.voters import LONGEST_BALLOT
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Token, float32


class Table(NamedTuple):
    items: Vocabulary
    users: tuple[Token, ...]
    ballots: Ballots  # one for each user, the latest last; then one for each anonymous record
    entries: Ballots  # for the tally: each entry once, at its whole weight


@stored("ballot_block")
@dataclass
class Block:
    users: Any = ()
    items: Any = ()
    owners: "array[int]" = field(default_factory=lambda: array("i"))  # of each record
    starts: "array[int]" = field(default_factory=lambda: array("i", [0]))
    named: "array[int]" = field(default_factory=lambda: array("i"))  # the entries' items in turn
    values: "array[float]" = field(default_factory=lambda: array("f"))
    weights: "array[float]" = field(default_factory=lambda: array("d"))  # of each record

    def __post_init__(self) -> None:
        self.users, self.items = Numbering(self.users), Numbering(self.items)
        if len(self.weights) < len(self.owners):
            self._upgrade()

    def __deepcopy__(self, memo: Any) -> "Block":  # names are immutable, and there are many
        arrays = (self.owners[:], self.starts[:], self.named[:], self.values[:], self.weights[:])
        return Block(self.users, self.items, *arrays)

    def append(self, record: Entries) -> None:
        user, items, values, weight = record
        self.owners.append(ANONYMOUS if user is None else self.users[user])
        self.weights.append(weight)
        if weight:
            for item in items:  # a loop beats `extend` for the usual one or two
                self.named.append(self.items[item])
            for value in values:
                self.values.append(value)
        self.starts.append(len(self.values))

    def entries_of(self, user: Token, width: int, most: int) -> tuple[list[Token], Floats, Floats]:
        """The items in turn, the values and the weights of a user's latest entries."""
        records = np.flatnonzero(np.asarray(self.owners) == self.users[user])[-most:]
        starts, names = np.asarray(self.starts), self.items.names
        lengths = starts[records + 1] - starts[records]
        copies, weights = repeat_records(0 * records, lengths, np.asarray(self.weights)[records])
        lengths = lengths[copies]
        # Copies are within the limit already, and the earliest may be the heaviest.
        latest = slice(-most if len(copies) == len(records) else None, None)
        entries = stretches(starts[records[copies]], lengths)[latest]
        named = np.asarray(self.named).reshape(-1, width)[entries].ravel().tolist()
        values, weights = np.asarray(self.values)[entries], float32(weights).repeat(lengths)
        return [names[number] for number in named], values, weights[latest]

    def ballots_of(self, records: Integers, width: int) -> tuple[Ballots, Integers]:
        """The ballots of these records' users, over this block's items; and which is whose."""
        owners, starts = np.array(self.owners), np.asarray(self.starts)
        nameless = owners == ANONYMOUS
        weights = np.where(nameless, 1, np.minimum(self.weights, LONGEST_BALLOT))
        owners[nameless] = len(self.users) + np.arange(nameless.sum())
        users, whose = np.unique(owners[records], return_inverse=True)
        theirs = np.flatnonzero(np.isin(owners, users))
        theirs = theirs[np.argsort(owners[theirs], kind="stable")]
        lengths = np.diff(starts)[theirs]
        entries = stretches(starts[theirs], lengths)
        sizes = np.bincount(np.searchsorted(users, owners[theirs]), lengths).astype(np.int64)
        named = np.asarray(self.named).reshape(-1, width)[entries]
        columns = named, np.asarray(self.values)[entries], float32(weights[theirs]).repeat(lengths)
        return Ballots(np.append(0, np.cumsum(sizes)), np.zeros(len(users)), *columns), whose

    def n_users_of(self, records: Integers) -> Floats:
        """How many users each of these records speaks for: its weight if anonymous, or else 1."""
        is_anonymous = np.asarray(self.owners)[records] == ANONYMOUS
        return np.where(is_anonymous, np.asarray(self.weights)[records], 1)

    def table(self, width: int, decays: Floats, rng: np.random.Generator) -> Table:
        """`decays` has a factor for each record."""
        owners, starts, weights = map(np.array, (self.owners, self.starts, self.weights))
        named, values = np.array(self.named).reshape(-1, width), np.array(self.values)
        lengths, n = np.diff(starts), len(self.users)
        items = self._vocabulary(named.ravel(), lengths * width, weights, decays)
        whole = float32(weights * decays).repeat(lengths)
        tallied = Ballots(np.array([0, len(values)]), np.zeros(1), named, values, whole)

        records, shares = repeat_records(owners, lengths, weights)
        owners, lengths = owners[records], lengths[records]
        nameless, latest = owners == ANONYMOUS, np.zeros(n, np.intp)
        np.maximum.at(latest, owners[~nameless], np.flatnonzero(~nameless))
        by_recency = np.argsort(latest)
        owners[~nameless] = np.argsort(by_recency)[owners[~nameless]]
        owners[nameless] = n + np.arange(nameless.sum())
        users = tuple(map(self.users.names.__getitem__, by_recency.tolist()))

        keys = np.append(keys_of(users), rng.random(nameless.sum()))
        order = np.argsort(np.repeat(owners, lengths) + rng.random(lengths.sum()) / 2)
        indptr = np.append(0, np.cumsum(np.bincount(owners, lengths, len(keys)), dtype=np.int64))
        entries = stretches(starts[records], lengths).take(order)
        shares = float32(shares * decays[records]).repeat(lengths).take(order)
        ballots = Ballots(indptr, keys, named.take(entries, axis=0), values.take(entries), shares)
        return Table(items, users, ballots, tallied)

    def _vocabulary(
        self, named: Integers, lengths: Integers, weights: Floats, decays: Floats
    ) -> Vocabulary:
        """A list names each of its items many times, and is still just one record."""
        size, records = len(self.items), np.repeat(np.arange(len(lengths)), lengths)
        if lengths.max(initial=0) > 2:
            records, named = np.divmod(np.unique(records * size + named), size)
        frequency, support = (
            np.bincount(named, each[records], size) for each in (weights * decays, weights)
        )
        return Vocabulary(tuple(self.items), frequency * 1.0, support * 1.0, size)

    def _upgrade(self) -> None:
        """A block that was saved without weights has names that are not normalised either."""
        self.weights = array("d", [1]) * len(self.owners)
        self.users, users = renumber_names(self.users)
        self.items, items = renumber_names(self.items)
        self.owners = array("i", np.append(users, ANONYMOUS)[self.owners].tolist())
        self.named = array("i", items[self.named].tolist())


def keys_of(users: Sequence[Token]) -> Floats:
    """A checksum of each name, stirred by multiplying and shifting into a uniform draw."""
    spelt = (ascii(user).encode() for user in users)
    bits = np.fromiter(map(zlib.crc32, spelt), np.uint64, len(users)) + np.uint64(1)
    for _ in range(3):
        bits *= np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
        bits ^= bits >> np.uint64(29)
    keys: Floats = (bits >> np.uint64(11)) / 2.0**53
    return keys
