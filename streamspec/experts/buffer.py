"""The rows that wait to be flushed into the sketch."""

from array import array
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import numpy as np

from streamspec.core.tokens import Numbering, normalize_name
from streamspec.experts.records import RowCells, fold_case, read_column_names
from streamspec.experts.tables import RegressionTable
from streamspec.sketches.counts import concatenate_ranges
from streamspec.sketches.encoding import Feature, is_category
from streamspec.sketches.token_stats import (
    MAX_HASHES,
    MAX_NUMERIC_HASHES,
    Hashes,
    TokenStats,
    count_text_columns,
    feature_tokens,
    hash_cells,
    pack_keys,
    truncate_hashes,
)
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Token

MAX_BUFFER_ROWS = 2048
ROWS_TO_FLUSH_NEW_TOKEN = 3
"""A buffer is flushed early when so many of its rows have the same new token."""
MAX_KNOWN_TOKENS = 4096
MAX_DECLARED_COLUMNS = 4096


class BufferedCells(NamedTuple):
    """The rows of a buffer as a sparse matrix in coordinate form, with the counts of its tokens."""

    vocabulary: Vocabulary
    rows: Integers  # (n_cells,)
    tokens: Integers  # (n_cells,); positions in the vocabulary
    values: Floats  # (n_cells,)
    targets: Floats  # (n_rows,)
    stats: TokenStats  # without the hashes, which `hash_rows` adds

    def to_raw_rows(self, features: tuple[Feature, ...]) -> Floats:
        """Return (n_rows, n_features + 1) cells, NaN where they are missing, the target last."""
        index = {feature: i for i, feature in enumerate(features)}
        columns = [index.get(token, -1) for token in feature_tokens(self.vocabulary)]
        raw = np.full((len(self.targets), len(features) + 1), np.nan)
        # The cells of other tokens go to the last column, which the targets then overwrite.
        raw[self.rows, np.array(columns, np.intp)[self.tokens]] = self.values
        raw[:, -1] = self.targets
        return raw

    def hash_rows(self, vocabulary: Vocabulary, stats: TokenStats) -> tuple[TokenStats, Hashes]:
        """Return the statistics with their hashes, and the hash of each row.

        The arguments are the sketch's, and say which tokens have all the hashes that they need.
        """
        tokens = feature_tokens(self.vocabulary)
        n_rows = len(self.targets)
        saturated = {
            vocabulary.tokens[i] for i in np.flatnonzero(stats.n_hashes >= MAX_HASHES).tolist()
        }
        if saturated.issuperset(tokens) and len(stats.numeric_hashes) == MAX_NUMERIC_HASHES:
            return self.stats, np.zeros(n_rows, np.uint64)

        cell_hashes = hash_cells(tokens, self.tokens, self.values)
        row_hashes = hash_cells(((),), np.zeros(n_rows, np.intp), self.targets)
        np.add.at(row_hashes, self.rows, cell_hashes)
        numeric_hashes = row_hashes.copy()
        is_text = is_category(tokens)[self.tokens]
        np.subtract.at(numeric_hashes, self.rows[is_text], cell_hashes[is_text])
        row_hashes = truncate_hashes(row_hashes)

        is_needed = np.array([token not in saturated for token in tokens], bool)[self.tokens]
        keys = pack_keys(self.tokens[is_needed], row_hashes[self.rows[is_needed]])
        return replace(self.stats, row_keys=keys, numeric_hashes=numeric_hashes), row_hashes


@stored(
    "row_block",
    row_layouts="laid_out",
    known_tokens="familiar",
    named_columns="named",
    categorical_columns="codes",
)
@dataclass
class RegressionBuffer:
    """Rows in compact arrays. A row's layout is its tuple of tokens, and most tables have few."""

    layouts: Numbering = field(default_factory=Numbering)
    row_layouts: "array[int]" = field(default_factory=lambda: array("i"))
    values: "array[float]" = field(default_factory=lambda: array("d"))  # of all rows, end to end
    targets: "array[float]" = field(default_factory=lambda: array("d"))
    known_tokens: dict[Feature, None] = field(default_factory=dict)  # recurred in earlier buffers
    named_columns: tuple[Token, ...] = ()  # as in `TokenStats`
    categorical_columns: tuple[Token, ...] = ()
    target: str = ""  # its name, if one was given

    def __post_init__(self) -> None:
        # A file gives both of these as tuples.
        self.layouts = Numbering(self.layouts)
        self.known_tokens = dict.fromkeys(self.known_tokens)
        self.latest: RowCells | None = None  # the last row that was appended
        self._new_tokens = [self._find_new_tokens(layout) for layout in self._list_layouts()]
        self._new_token_counts = Counter(
            token for layout in self.row_layouts for token in self._new_tokens[layout]
        )

    def __deepcopy__(self, memo: object) -> "RegressionBuffer":
        return replace(
            self, row_layouts=self.row_layouts[:], values=self.values[:], targets=self.targets[:]
        )

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"latest": None}

    def append(self, tokens: tuple[Feature, ...], values: list[float], target: float) -> bool:
        """Add a row, and say whether a new token has recurred, so that it should be learnt now."""
        self.values.fromlist(values)
        layout = self._number_layout(tokens)
        self.row_layouts.append(layout)
        self.latest = tokens, values
        self.targets.append(target)
        new_tokens = self._new_tokens[layout]
        return bool(new_tokens) and _count_until_recurring(self._new_token_counts, new_tokens)

    def extend(self, table: RegressionTable, start: int, end: int) -> None:
        """Add a range of rows."""
        given, values = table.row_layouts[start:end].tolist(), table.values[start:end]
        numbers = {}
        for layout, n_rows in Counter(given).items():
            numbers[layout] = number = self._number_layout(table.layouts[layout])
            for token in self._new_tokens[number]:
                self._new_token_counts[token] += n_rows
        self.latest = None
        self.values.frombytes(values[~np.isnan(values)].tobytes())
        self.row_layouts.extend(map(numbers.__getitem__, given))
        self.targets.frombytes(table.targets[start:end].tobytes())

    def count_room(self, n_seen: int) -> int:
        """Count the rows that will fill the buffer. `n_seen` includes those that it has.

        The experts lag by a buffer, so it never has more rows than came before it.
        """
        return min(MAX_BUFFER_ROWS, n_seen - len(self.targets)) - len(self.targets)

    def count_rows_to_fill(self, table: RegressionTable, start: int, n_seen: int) -> int:
        """Count the rows from `start` on that fill the buffer, or make a new token recur."""
        room, counts = max(self.count_room(n_seen), 1), self._new_token_counts.copy()
        new_tokens: dict[int, list[Feature]] = {}
        for n, layout in enumerate(table.row_layouts[start : start + room].tolist(), 1):
            if layout not in new_tokens:
                new_tokens[layout] = self._find_new_tokens(table.layouts[layout])
            if new_tokens[layout] and _count_until_recurring(counts, new_tokens[layout]):
                return n
        return room

    def declare_columns(self, named: Iterable[Token], categorical: Iterable[Token]) -> None:
        """Note the columns that the user has asked for, and those of them that hold categories."""
        are_named = set(named) <= set(self.named_columns)
        if are_named and set(categorical) <= set(self.categorical_columns):
            return
        self.named_columns = _add_columns(self.named_columns, named)
        self.categorical_columns = _add_columns(self.categorical_columns, categorical)

    def start_next(self) -> "RegressionBuffer":
        """Return an empty buffer that knows this one's columns and recurring tokens."""
        counts = self._new_token_counts
        recurring = [token for token in counts if counts[token] >= ROWS_TO_FLUSH_NEW_TOKEN]
        known = [*self.known_tokens, *sorted(recurring, key=repr)]
        return RegressionBuffer(
            known_tokens=dict.fromkeys(known[-MAX_KNOWN_TOKENS:]),
            named_columns=self.named_columns,
            categorical_columns=self.categorical_columns,
            target=self.target,
        )

    def to_cells(self, weights: Floats, verbatim: Collection[Feature]) -> BufferedCells:
        """Gather the cells. A category's spellings become one token, unless they are `verbatim`."""
        layouts, row_layouts = self._list_layouts(), np.array(self.row_layouts)
        written = Numbering()  # the tokens as the rows spell them
        flat_layouts = np.array([written[token] for each in layouts for token in each], np.intp)
        sizes = np.array([len(layout) for layout in layouts], np.intp)
        starts = np.cumsum(sizes) - sizes
        cells_as_written = flat_layouts[concatenate_ranges(starts[row_layouts], sizes[row_layouts])]
        rows = np.repeat(np.arange(len(row_layouts)), sizes[row_layouts])

        variants = cast("list[Feature]", written.names)
        folded = Numbering()
        positions = [folded[each if each in verbatim else fold_case(each)] for each in variants]
        tokens = np.array(positions, np.intp)[cells_as_written]
        frequency = np.bincount(tokens, weights[rows], len(folded)) * 1.0
        support = np.bincount(tokens, minlength=len(folded)) * 1.0
        vocabulary = Vocabulary(tuple(folded), frequency, support, len(folded))

        votes = zip(variants, positions, np.bincount(cells_as_written).tolist(), strict=True)
        spellings, margins = _vote_on_spellings(feature_tokens(vocabulary), votes)
        stats = TokenStats(
            spellings=spellings,
            spelling_margins=margins,
            text_columns=count_text_columns(vocabulary),
            n_rows=len(row_layouts),
            named_columns=self.named_columns,
            categorical_columns=self.categorical_columns,
        )
        values, targets = np.array(self.values), np.array(self.targets)
        return BufferedCells(vocabulary, rows, tokens, values, targets, stats)

    def _number_layout(self, tokens: tuple[Feature, ...]) -> int:
        number = self.layouts[tokens]
        if number == len(self._new_tokens):
            self._new_tokens.append(self._find_new_tokens(tokens))
        return number

    def _list_layouts(self) -> list[tuple[Feature, ...]]:
        return cast("list[tuple[Feature, ...]]", self.layouts.names)

    def _find_new_tokens(self, tokens: tuple[Feature, ...]) -> list[Feature]:
        return [token for token in tokens if token not in self.known_tokens]


def _count_until_recurring(counts: Counter[Feature], tokens: list[Feature]) -> bool:
    """Count a row's new tokens, and say whether one has now been in enough rows for a flush."""
    counts.update(tokens)
    return any(counts[token] == ROWS_TO_FLUSH_NEW_TOKEN for token in tokens)


def _add_columns(columns: tuple[Token, ...], more: Iterable[Token]) -> tuple[Token, ...]:
    return tuple(dict.fromkeys(columns + read_column_names(more)))[:MAX_DECLARED_COLUMNS]


def _vote_on_spellings(
    tokens: tuple[Feature, ...], votes: Iterable[tuple[Feature, int, int]]
) -> tuple[tuple[str, ...], Floats]:
    """Return each token's spelling and its margin, by Boyer and Moore's majority vote.

    Each vote is a token as it was written, its position among `tokens`, and its number of rows.
    """
    spellings, margins = [""] * len(tokens), [0] * len(tokens)
    for written, position, n_rows in votes:
        spelling = "" if written == tokens[position] else normalize_name(str(written[-1]))
        if spelling == spellings[position]:
            margins[position] += n_rows
        elif n_rows <= margins[position]:
            margins[position] -= n_rows
        else:
            spellings[position], margins[position] = spelling, n_rows - margins[position]
    return tuple(spellings), np.array(margins, float)
