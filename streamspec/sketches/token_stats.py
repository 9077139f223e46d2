"""What a table keeps about its tokens besides their frequencies."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Any, TypeAlias
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from streamspec.sketches.vocabulary import Vocabulary
from streamspec.storage.codec import ByFields, stored
from streamspec.types import Floats, Integers, Token

Hashes: TypeAlias = NDArray[np.uint64]

HASH_BITS = 42
"""The other 22 bits hold a place. A block may have two million tokens."""
MOST_HASHES = 32
"""For each token. Its distinct rows are counted up to this."""
FEW_READINGS, MANY_ROWS = 10, 100
"""If so many rows hold fewer than so many combinations of numbers, equal rows come by chance."""


def _no_hashes() -> Hashes:
    return np.zeros(0, np.uint64)


@stored("token_stats")
@dataclass(frozen=True)
class TokenStats(ByFields):
    """Of the tokens of a `Vocabulary`, in its order. Like it, this is bounded and can be merged."""

    pairs: Hashes = field(default_factory=_no_hashes)
    """Sorted. Each is a token's place, followed by the hash of a row that had the token."""
    spellings: tuple[str, ...] = ()
    """How most rows write each category, or "" if that is how its token does."""
    leads: Floats = field(default_factory=lambda: np.zeros(0))
    """By how many rows each spelling leads, in Boyer and Moore's majority vote."""
    text_columns: Vocabulary = field(default_factory=Vocabulary)
    """The rows with text in each column, including those whose rare values have been evicted."""
    readings: Hashes = field(default_factory=_no_hashes)
    """A few hashes of the numbers of a row, with its target and without its categories."""
    n_rows: int = 0
    named: tuple[Token, ...] = ()
    """The columns that the user has asked for."""
    codes: tuple[Token, ...] = ()
    """The columns in which even a number is a category."""
    inherited: tuple[Token, ...] = ()
    """The features of a model that was saved in file format 2, which it keeps."""

    @cached_property
    def n_hashes(self) -> Integers:
        return np.bincount(_places(self.pairs), minlength=len(self.leads))

    def distinct_rows(self, vocabulary: Vocabulary) -> Floats:
        """How many different rows each token has been in, up to `MOST_HASHES`."""
        if self.n_rows >= MANY_ROWS and len(self.readings) < FEW_READINGS:
            return np.minimum(vocabulary.support, MOST_HASHES)
        return self.n_hashes * 1.0

    def rows_with(self, place: int) -> Hashes:
        """The hashes of the known rows of one token."""
        hashes: Hashes = self.pairs[_places(self.pairs) == place] & np.uint64(2**HASH_BITS - 1)
        return hashes

    def merge(
        self, other: "TokenStats", mine: Vocabulary, theirs: Vocabulary, both: Vocabulary
    ) -> "TokenStats":
        """The stats of `both`, which is the union of the two sides' vocabularies."""
        totals = replace(
            self,
            n_rows=self.n_rows + other.n_rows,
            named=tuple(dict.fromkeys(self.named + other.named)),
            codes=tuple(dict.fromkeys(self.codes + other.codes)),
            inherited=tuple(dict.fromkeys(self.inherited + other.inherited)),
        )
        if both.tokens == mine.tokens and not (len(other.readings) or other.text_columns.tokens):
            return totals  # just numbers, none of which needed a hash
        n = len(both.tokens)
        index = dict(zip(both.tokens, range(n), strict=True))
        here, there = (
            np.fromiter(map(index.get, side.tokens, repeat(n)), np.intp, len(side.tokens))
            for side in (mine, theirs)
        )  # n is the place of all that were evicted
        old, new = (
            pair_up(places[_places(side.pairs)], side.pairs)
            for places, side in ((here, self), (there, other))
        )
        pairs = sort_distinct(np.concatenate([old, new]))
        owners = _places(pairs)
        ranks = np.arange(len(pairs)) - np.searchsorted(owners, np.arange(n + 1))[owners]

        spellings, leads = np.full(n + 1, "", object), np.zeros(n + 1)
        spellings[here], leads[here] = self.spellings, self.leads
        rivals = np.array(other.spellings, object)
        spellings[there] = np.where(leads[there] > 0, spellings[there], rivals)
        lead = leads[there] + np.where(spellings[there] == rivals, other.leads, -other.leads)
        spellings[there] = np.where(lead < 0, rivals, spellings[there])
        leads[there] = np.abs(lead)
        return replace(
            totals,
            pairs=pairs[(ranks < MOST_HASHES) & (owners < n)],
            spellings=tuple(spellings[:n].tolist()),
            leads=leads[:n],
            text_columns=self.text_columns.merge(other.text_columns, 1).vocabulary,
            readings=sort_distinct(np.concatenate([self.readings, other.readings]))[:FEW_READINGS],
        )


def count_text_columns(vocabulary: Vocabulary) -> Vocabulary:
    """Add up the counts of each column's categories."""
    tokens: Any = vocabulary.tokens
    names: dict[Token, int] = {}
    texts = [place for place, token in enumerate(tokens) if len(token) > 1]
    columns = np.array([names.setdefault(tokens[i][0], len(names)) for i in texts], np.intp)
    frequency, support = (
        np.bincount(columns, counts[texts]) * 1.0
        for counts in (vocabulary.frequency, vocabulary.support)
    )
    return Vocabulary(tuple(names), frequency, support)


def hash_cells(tokens: tuple[Token, ...], places: Integers, values: Floats) -> Hashes:
    """A hash of each cell that is the same in every process. A row's hash is their sum."""
    salts = np.array([crc32(ascii(token).encode()) for token in tokens], np.uint64)
    hashes = (values + 0.0).view(np.uint64) ^ (salts * np.uint64(0x9E3779B97F4A7C15))[places]
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # as in SplitMix64
        hashes ^= hashes >> np.uint64(31)
        hashes *= np.uint64(multiplier)
    return hashes >> np.uint64(64 - HASH_BITS)


def pair_up(places: Integers, hashes: Hashes) -> Hashes:
    low = hashes & np.uint64(2**HASH_BITS - 1)
    return places.astype(np.uint64) << np.uint64(HASH_BITS) | low


def sort_distinct(hashes: Hashes) -> Hashes:
    """As `np.unique`, which is many times slower on integers."""
    ordered = np.sort(hashes)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def _places(pairs: Hashes) -> Integers:
    return (pairs >> np.uint64(HASH_BITS)).astype(np.intp)
