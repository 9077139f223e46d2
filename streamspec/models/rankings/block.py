"""Records that wait to be folded into the sketches."""

import zlib
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streamspec.models.tokens import Numbering
from streamspec.sketches.ballots import Ballots
from streamspec.sketches.counts import stretches
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Token, float32

ANONYMOUS = -1


class Table(NamedTuple):
    items: Vocabulary
    users: tuple[Token, ...]
    ballots: Ballots  # one for each user, the latest last; then one for each anonymous record


@stored("ballot_block")
@dataclass
class Block:
    users: Any = ()
    items: Any = ()
    owners: "array[int]" = field(default_factory=lambda: array("i"))  # of each record
    starts: "array[int]" = field(default_factory=lambda: array("i", [0]))
    named: "array[int]" = field(default_factory=lambda: array("i"))  # the entries' items in turn
    values: "array[float]" = field(default_factory=lambda: array("f"))

    def __post_init__(self) -> None:
        self.users, self.items = Numbering(self.users), Numbering(self.items)

    def __deepcopy__(self, memo: Any) -> "Block":  # names are immutable, and there are many
        arrays = (self.owners[:], self.starts[:], self.named[:], self.values[:])
        return Block(self.users, self.items, *arrays)

    def append(self, user: "Token | None", items: Sequence[Token], values: Sequence[float]) -> None:
        self.owners.append(ANONYMOUS if user is None else self.users[user])
        for item in items:  # a loop beats `extend` for the usual one or two
            self.named.append(self.items[item])
        for value in values:
            self.values.append(value)
        self.starts.append(len(self.values))

    def entries_of(self, user: Token, width: int, most: int) -> tuple[list[Token], Floats]:
        """The items in turn, and the values, of a user's latest entries."""
        records = np.flatnonzero(np.asarray(self.owners) == self.users[user])[-most:]
        starts, names = np.asarray(self.starts), self.items.names
        entries = stretches(starts[records], starts[records + 1] - starts[records])[-most:]
        named = np.asarray(self.named).reshape(-1, width)[entries].ravel().tolist()
        return [names[number] for number in named], np.asarray(self.values)[entries]

    def ballots_of(self, records: Integers, width: int) -> tuple[Ballots, Integers]:
        """The ballots of these records' users, over this block's items; and which is whose."""
        owners, starts = np.array(self.owners), np.asarray(self.starts)
        nameless = owners == ANONYMOUS
        owners[nameless] = len(self.users) + np.arange(nameless.sum())
        users, whose = np.unique(owners[records], return_inverse=True)
        theirs = np.flatnonzero(np.isin(owners, users))
        theirs = theirs[np.argsort(owners[theirs], kind="stable")]
        lengths = np.diff(starts)[theirs]
        entries = stretches(starts[theirs], lengths)
        sizes = np.bincount(np.searchsorted(users, owners[theirs]), lengths).astype(np.int64)
        named = np.asarray(self.named).reshape(-1, width)[entries]
        values = np.asarray(self.values)[entries]
        indptr = np.append(0, np.cumsum(sizes))
        return Ballots(indptr, np.zeros(len(users)), named, values, np.ones_like(values)), whose

    def table(self, width: int, weights: Floats, rng: np.random.Generator) -> Table:
        """`weights` has one for each record."""
        owners, lengths, n = np.array(self.owners), np.diff(self.starts), len(self.users)
        named, nameless = np.array(self.named).reshape(-1, width), owners == ANONYMOUS
        latest = np.zeros(n, np.intp)
        np.maximum.at(latest, owners[~nameless], np.flatnonzero(~nameless))
        by_recency = np.argsort(latest)
        owners[~nameless] = np.argsort(by_recency)[owners[~nameless]]
        owners[nameless] = n + np.arange(nameless.sum())
        users = tuple(map(self.users.names.__getitem__, by_recency.tolist()))

        keys = np.append(_keys(users), rng.random(nameless.sum()))
        order = np.argsort(np.repeat(owners, lengths) + rng.random(len(named)) / 2)
        indptr = np.append(0, np.cumsum(np.bincount(owners, lengths, len(keys)), dtype=np.int64))
        entries: tuple[Any, ...] = (
            named,
            np.array(self.values),
            np.repeat(float32(weights), lengths),
        )
        ballots = Ballots(indptr, keys, *(part.take(order, axis=0) for part in entries))
        return Table(self._vocabulary(named.ravel(), lengths * width, weights), users, ballots)

    def _vocabulary(self, named: Integers, lengths: Integers, weights: Floats) -> Vocabulary:
        """A list names each of its items many times, and is still just one record."""
        size, records = len(self.items), np.repeat(np.arange(len(lengths)), lengths)
        if lengths.max(initial=0) > 2:
            records, named = np.divmod(np.unique(records * size + named), size)
        frequency, support = (np.bincount(named, w, size) for w in (weights[records], None))
        return Vocabulary(tuple(self.items), frequency * 1.0, support * 1.0, size)


def _keys(users: Sequence[Token]) -> Floats:
    """A checksum of each name, stirred by multiplying and shifting into a uniform draw."""
    spelt = (ascii(user).encode() for user in users)
    bits = np.fromiter(map(zlib.crc32, spelt), np.uint64, len(users)) + np.uint64(1)
    for _ in range(3):
        bits *= np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
        bits ^= bits >> np.uint64(29)
    keys: Floats = (bits >> np.uint64(11)) / 2.0**53
    return keys
