"""Rows that wait to be folded into the sketches."""

from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from streamspec.core.tokens import Numbering, normalize_name
from streamspec.experts.records import fold_case
from streamspec.sketches.counts import stretches
from streamspec.sketches.table import Table
from streamspec.sketches.token_stats import (
    FEW_READINGS,
    HASH_BITS,
    MOST_HASHES,
    Hashes,
    TokenStats,
    count_text_columns,
    hash_cells,
    pair_up,
)
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Token

RECURRING, MOST_FAMILIAR = 3, 4096


class Entries(NamedTuple):
    vocabulary: Vocabulary
    rows: Integers
    tokens: Integers
    values: Floats
    targets: Floats
    stats: TokenStats  # without what takes hashing, which `summarise` adds

    def raw(self, features: tuple[Token, ...]) -> Floats:
        """A cell for each of these features, NaN where it is absent, and then the target."""
        index = {feature: i for i, feature in enumerate(features)}
        columns = np.array([index.get(token, -1) for token in self.vocabulary.tokens], np.intp)
        raw = np.full((len(self.targets), len(features) + 1), np.nan)
        raw[self.rows, columns[self.tokens]] = self.values  # the others land under the target
        raw[:, -1] = self.targets
        return raw

    def summarise(self, table: Table) -> tuple[TokenStats, Hashes]:
        """What these rows add to the table's stats, and the hash of each row."""
        tokens: Any = self.vocabulary.tokens
        counted = np.flatnonzero(table.stats.n_hashes >= MOST_HASHES).tolist()
        full = {table.vocabulary.tokens[place] for place in counted}
        if full.issuperset(tokens) and len(table.stats.readings) == FEW_READINGS:
            return self.stats, np.zeros(len(self.targets), np.uint64)  # no hash would be kept
        is_text = np.array([len(token) > 1 for token in tokens], bool)[self.tokens]
        cells = hash_cells(tokens, self.tokens, self.values)
        hashes = hash_cells(((),), np.zeros(len(self.targets), np.intp), self.targets)
        np.add.at(hashes, self.rows, cells)
        readings = hashes.copy()
        np.subtract.at(readings, self.rows[is_text], cells[is_text])
        hashes %= np.uint64(2**HASH_BITS)
        wanted = np.array([token not in full for token in tokens], bool)[self.tokens]
        pairs = pair_up(self.tokens[wanted], hashes[self.rows[wanted]])
        return replace(self.stats, pairs=pairs, readings=readings), hashes


@stored("row_block")
@dataclass
class Block:
    layouts: Any = ()  # the distinct tuples of tokens, of which most tables have few
    laid_out: "array[int]" = field(default_factory=lambda: array("i"))  # each row's
    values: "array[float]" = field(default_factory=lambda: array("d"))
    targets: "array[float]" = field(default_factory=lambda: array("d"))
    familiar: Any = ()  # the latest tokens to have recurred within an earlier block
    named: tuple[Token, ...] = ()  # as in `TokenStats`, like the next
    codes: tuple[Token, ...] = ()

    def __post_init__(self) -> None:
        self.layouts, self.familiar = Numbering(self.layouts), dict.fromkeys(self.familiar)
        self._news = [self._unfamiliar(tokens) for tokens in self.layouts]
        self._sightings = Counter(token for each in self.laid_out for token in self._news[each])

    def __deepcopy__(self, memo: Any) -> "Block":
        return replace(
            self, laid_out=self.laid_out[:], values=self.values[:], targets=self.targets[:]
        )

    def append(self, tokens: tuple[Token, ...], values: list[float], target: float) -> bool:
        """Says whether a new feature has now recurred, so that it should not wait to be learnt."""
        self.values.fromlist(values)
        self.laid_out.append(layout := self.layouts[tokens])
        self.targets.append(target)
        if layout == len(self._news):
            self._news.append(self._unfamiliar(tokens))
        if not (news := self._news[layout]):
            return False
        self._sightings.update(news)
        return any(self._sightings[token] == RECURRING for token in news)

    def successor(self) -> "Block":
        news = sorted((token for token, n in self._sightings.items() if n >= RECURRING), key=repr)
        familiar = [*self.familiar, *news][-MOST_FAMILIAR:]
        return Block(familiar=familiar, named=self.named, codes=self.codes)

    def since(self, row: int, value: int) -> Iterator[tuple[Any, "array[float]", float]]:
        """The rows from this one, whose values begin at that place."""
        for layout, target in zip(self.laid_out[row:], self.targets[row:], strict=True):
            tokens = self.layouts.names[layout]
            yield tokens, self.values[value : (value := value + len(tokens))], target

    def entries(self, weights: Floats, exact: Collection[Token]) -> Entries:
        """The spellings of a category become one token, except those that are `exact`."""
        written, numbers, laid_out = Numbering(), Numbering(), np.array(self.laid_out)
        places = np.array([written[token] for each in self.layouts for token in each], np.intp)
        sizes = np.array([len(each) for each in self.layouts], np.intp)
        cells = places[stretches((np.cumsum(sizes) - sizes)[laid_out], sizes[laid_out])]
        rows = np.repeat(np.arange(len(laid_out)), sizes[laid_out])
        folded = [numbers[token if token in exact else fold_case(token)] for token in written]
        tokens = np.array(folded, np.intp)[cells]
        frequency, support = (np.bincount(tokens, w, len(numbers)) for w in (weights[rows], None))
        vocabulary = Vocabulary(tuple(numbers), frequency * 1.0, support * 1.0, len(numbers))
        votes = zip(written, folded, np.bincount(cells).tolist(), strict=True)
        spellings, leads = _elect_spellings(vocabulary, votes)
        stats = TokenStats(
            spellings=spellings,
            leads=leads,
            text_columns=count_text_columns(vocabulary),
            n_rows=len(laid_out),
            named=self.named,
            codes=self.codes,
        )
        values, targets = np.array(self.values), np.array(self.targets)
        return Entries(vocabulary, rows, tokens, values, targets, stats)

    def _unfamiliar(self, tokens: tuple[Token, ...]) -> list[Token]:
        return [token for token in tokens if token not in self.familiar]


def _elect_spellings(
    vocabulary: Vocabulary, votes: Iterable[tuple[Any, int, int]]
) -> tuple[tuple[str, ...], Floats]:
    """Each vote is a token as it was written, its place in the vocabulary, and its rows."""
    tokens: Any = vocabulary.tokens
    spellings, leads = [""] * len(tokens), [0] * len(tokens)
    for written, place, rows in votes:
        spelling = "" if written == tokens[place] else normalize_name(written[1])
        if spelling != spellings[place]:
            if rows <= leads[place]:
                rows = -rows
            else:
                spellings[place], leads[place] = spelling, -leads[place]
        leads[place] += rows
    return tuple(spellings), np.array(leads, float)
