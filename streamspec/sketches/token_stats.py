"""What is kept about the tokens of a table besides their frequencies.

That is the hashes of a few rows of each token, which count its distinct rows, and the commonest
spelling of each category.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import TypeAlias, cast
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from streamspec.sketches.encoding import Feature
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.storage.codec import ByFields, stored
from streamspec.types import Floats, Integers, Token

Hashes: TypeAlias = NDArray[np.uint64]

HASH_BITS = 42
"""The other 22 bits of a key hold a token's position. A buffer may have two million tokens."""
MAX_HASHES = 32
"""A token's distinct rows are counted up to this number."""
MAX_NUMERIC_HASHES, MIN_ROWS_FOR_COINCIDENCE = 10, 100
"""If so many rows hold fewer than so many combinations of numbers, rows are equal by chance."""


def no_hashes() -> Hashes:
    """Return an empty array of hashes."""
    return np.zeros(0, np.uint64)


def feature_tokens(vocabulary: Vocabulary) -> tuple[Feature, ...]:
    """Return the tokens of a table's vocabulary, under their narrower type."""
    return cast("tuple[Feature, ...]", vocabulary.tokens)


@stored(
    "token_stats",
    row_keys="pairs",
    spelling_margins="leads",
    numeric_hashes="readings",
    named_columns="named",
    categorical_columns="codes",
    legacy_features="inherited",
)
@dataclass(frozen=True)
class TokenStats(ByFields):
    """Bounded, mergeable statistics of the tokens of a `Vocabulary`, in its order."""

    row_keys: Hashes = field(default_factory=no_hashes)
    """Sorted. Each packs a token's position with the hash of a row that had the token."""
    spellings: tuple[str, ...] = ()
    """How most rows write each category, or "" if that is how its token does."""
    spelling_margins: Floats = field(default_factory=lambda: np.zeros(0))
    """By how many rows each spelling leads, in Boyer and Moore's majority vote."""
    text_columns: Vocabulary = field(default_factory=Vocabulary)
    """The rows with text in each column, including those whose rare values have been evicted."""
    numeric_hashes: Hashes = field(default_factory=no_hashes)
    """A few hashes of the numbers of a row, with its target and without its categories."""
    n_rows: int = 0
    named_columns: tuple[Token, ...] = ()
    """The columns that the user has asked for."""
    categorical_columns: tuple[Token, ...] = ()
    """The columns in which even a number is a category."""
    legacy_features: tuple[Feature, ...] = ()
    """The features of a model that was saved in file format 2, which it keeps."""

    @cached_property
    def n_hashes(self) -> Integers:
        """The number of row hashes that each token has."""
        return np.bincount(_key_positions(self.row_keys), minlength=len(self.spelling_margins))

    def count_distinct_rows(self, vocabulary: Vocabulary) -> Floats:
        """Count the different rows that each token has been in, up to `MAX_HASHES`."""
        has_few_values = len(self.numeric_hashes) < MAX_NUMERIC_HASHES
        if has_few_values and self.n_rows >= MIN_ROWS_FOR_COINCIDENCE:
            return np.minimum(vocabulary.support, MAX_HASHES)
        return self.n_hashes * 1.0

    def row_hashes(self, position: int) -> Hashes:
        """Return the hashes of the known rows of one token."""
        return truncate_hashes(self.row_keys[_key_positions(self.row_keys) == position])

    def merge(
        self, other: "TokenStats", mine: Vocabulary, theirs: Vocabulary, both: Vocabulary
    ) -> "TokenStats":
        """Return the statistics of `both`, which was merged from the two sides' vocabularies."""
        merged = replace(
            self,
            n_rows=self.n_rows + other.n_rows,
            named_columns=tuple(dict.fromkeys(self.named_columns + other.named_columns)),
            categorical_columns=tuple(
                dict.fromkeys(self.categorical_columns + other.categorical_columns)
            ),
            legacy_features=tuple(dict.fromkeys(self.legacy_features + other.legacy_features)),
        )
        has_hashes_or_text = len(other.numeric_hashes) or other.text_columns.tokens
        if both.tokens == mine.tokens and not has_hashes_or_text:
            return merged

        # Each side's tokens get their positions in `both`, and the evicted ones get position n.
        n = len(both.tokens)
        index = dict(zip(both.tokens, range(n), strict=True))
        my_positions, their_positions = (
            np.fromiter(map(index.get, side.tokens, repeat(n)), np.intp, len(side.tokens))
            for side in (mine, theirs)
        )
        keys = [
            _move_keys(self.row_keys, my_positions),
            _move_keys(other.row_keys, their_positions),
        ]
        spellings, margins = self._merge_spellings(other, my_positions, their_positions, n)
        numeric_hashes = _sort_distinct(np.concatenate([self.numeric_hashes, other.numeric_hashes]))
        return replace(
            merged,
            row_keys=_keep_smallest_keys(np.concatenate(keys), n),
            spellings=spellings,
            spelling_margins=margins,
            text_columns=self.text_columns.merge(other.text_columns, 1).vocabulary,
            numeric_hashes=numeric_hashes[:MAX_NUMERIC_HASHES],
        )

    def _merge_spellings(
        self, other: "TokenStats", mine: Integers, theirs: Integers, n: int
    ) -> tuple[tuple[str, ...], Floats]:
        """Combine the two sides' majority votes, given their tokens' positions among n."""
        spellings, margins = np.full(n + 1, "", object), np.zeros(n + 1)
        spellings[mine], margins[mine] = self.spellings, self.spelling_margins
        their_spellings = np.array(other.spellings, object)
        spellings[theirs] = np.where(margins[theirs] > 0, spellings[theirs], their_spellings)
        agree = spellings[theirs] == their_spellings
        net = margins[theirs] + np.where(agree, other.spelling_margins, -other.spelling_margins)
        spellings[theirs] = np.where(net < 0, their_spellings, spellings[theirs])
        margins[theirs] = np.abs(net)
        return tuple(spellings[:n].tolist()), margins[:n]


def count_text_columns(vocabulary: Vocabulary) -> Vocabulary:
    """Add up the counts of each column's categories."""
    tokens = feature_tokens(vocabulary)
    categories = [position for position, token in enumerate(tokens) if len(token) > 1]
    names: dict[Token, int] = {}
    columns = np.array([names.setdefault(tokens[i][0], len(names)) for i in categories], np.intp)
    frequency = np.bincount(columns, vocabulary.frequency[categories]) * 1.0
    support = np.bincount(columns, vocabulary.support[categories]) * 1.0
    return Vocabulary(tuple(names), frequency, support)


def hash_cells(tokens: tuple[Token, ...], positions: Integers, values: Floats) -> Hashes:
    """Hash each cell's token and value, alike in every process. A row's hash is their sum."""
    salts = np.array([crc32(ascii(token).encode()) for token in tokens], np.uint64)
    bits = (values + 0.0).view(np.uint64)  # adding zero turns -0.0 into 0.0
    hashes = bits ^ (salts * np.uint64(0x9E3779B97F4A7C15))[positions]
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # as in SplitMix64
        hashes ^= hashes >> np.uint64(31)
        hashes *= np.uint64(multiplier)
    return hashes >> np.uint64(64 - HASH_BITS)


def truncate_hashes(hashes: Hashes) -> Hashes:
    """Keep the lowest `HASH_BITS` bits."""
    return hashes & np.uint64(2**HASH_BITS - 1)


def pack_keys(positions: Integers, hashes: Hashes) -> Hashes:
    """Pack tokens' positions with rows' hashes, so that the keys sort by token."""
    return positions.astype(np.uint64) << np.uint64(HASH_BITS) | truncate_hashes(hashes)


def _key_positions(keys: Hashes) -> Integers:
    return (keys >> np.uint64(HASH_BITS)).astype(np.intp)


def _move_keys(keys: Hashes, new_positions: Integers) -> Hashes:
    return pack_keys(new_positions[_key_positions(keys)], keys)


def _keep_smallest_keys(keys: Hashes, n_tokens: int) -> Hashes:
    """Keep up to `MAX_HASHES` distinct keys of each token, and none of those past the last."""
    keys = _sort_distinct(keys)
    positions = _key_positions(keys)
    starts = np.searchsorted(positions, np.arange(n_tokens + 1))
    ranks = np.arange(len(keys)) - starts[positions]
    kept: Hashes = keys[(ranks < MAX_HASHES) & (positions < n_tokens)]
    return kept


def _sort_distinct(hashes: Hashes) -> Hashes:
    """Do as `np.unique`, which is many times slower on integers."""
    ordered = np.sort(hashes)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
