"""Keep a table of any length in a temporary file, and find its columns meanwhile."""

import pickle
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time
from itertools import chain, count, groupby
from typing import IO, Any, NamedTuple, TypeAlias

from streamspec.records.source import Column, Original
from streamspec.records.spelling import fold_name
from streamspec_connectors.files.parquet import read_typed_cells
from streamspec_connectors.labelled.numerals import Numerals

MAX_COLUMNS = 16_384
"""Excel's limit. It holds for every format, so that JSON with ever new keys cannot fill memory."""
ABSENT = ...
"""The cell of a column that a row lacks. In JSON that is not the same as null."""

Cells: TypeAlias = Any
"""A part of one column: a list, or an Arrow array as it came from Parquet."""


class _Chunk(NamedTuple):
    """Consecutive rows, by column."""

    n_rows: int
    own: dict[Column, Cells]
    added: dict[str, list[Any]]


class Spool:
    """The input's own columns in the order of their first appearance, and then the added ones.

    The file is nameless and only this process writes it, so it is safe to unpickle.
    """

    def __init__(self, file: IO[bytes], finds_numbers: bool, last: Sequence[str] = ()) -> None:
        """With `finds_numbers`, a CSV's numerals become numbers. `last` columns end the table."""
        self.n_rows = 0
        self._file, self._n_chunks = file, 0
        self._finds_numbers, self._last = finds_numbers, last
        self._own: dict[Column, None] = {}
        self._added: dict[str, None] = {}
        self._numerals: defaultdict[Column, Numerals] = defaultdict(Numerals)
        self._with_times: set[Column] = set()

    def append(self, rows: Sequence[Original], added: Mapping[str, list[Any]]) -> None:
        """Add rows, with each one's cell in the added columns."""
        self._added |= dict.fromkeys(added)
        start = 0
        for (is_untyped, _), group in groupby(rows, lambda row: (row.is_untyped, id(row.arrays))):
            run = list(group)
            own, stop = _transpose(run), start + len(run)
            self._own |= dict.fromkeys(own)
            if len(self._own) + len(self._added) > MAX_COLUMNS:
                raise ValueError(
                    f"the table would have more than {MAX_COLUMNS:,} columns: leave out some of "
                    "the input's fields, or predict without --output"
                )
            for column, cells in own.items():
                if isinstance(cells, list):
                    self._inspect(column, cells, is_untyped)
            chunk = _Chunk(len(run), own, {name: added[name][start:stop] for name in added})
            pickle.dump(chunk, self._file, pickle.HIGHEST_PROTOCOL)
            self._n_chunks, start = self._n_chunks + 1, stop
        self.n_rows += len(rows)

    def headings(self) -> list[str]:
        """Name the columns. The input's keep their headings, even if two have the same."""
        return [*map(_heading, self._own), *self.added_names().values()]

    def unique_names(self) -> list[str]:
        """Name the columns for a format in which no two can have one name."""
        headings = self.headings()
        taken = set(map(fold_name, headings))
        for i, column in enumerate(self._own):
            if not isinstance(column, str):
                headings[i] = _take_free_name(headings[i], taken)
        return headings

    def added_names(self) -> dict[str, str]:
        """Return the name that each added column gets, since the input may have its usual one."""
        taken = {fold_name(_heading(column)) for column in self._own}
        names = sorted(
            self._added, key=lambda name: name in self._last and 1 + self._last.index(name)
        )
        return {name: _take_free_name(name, taken) for name in names}

    def read_columns(self) -> Iterator[list[Cells]]:
        """Yield the table from its start, as every column's cells for a few rows at a time."""
        numeric = {column for column, found in self._numerals.items() if found.are_numbers}
        added = list(self.added_names())
        self._file.seek(0)
        for _ in range(self._n_chunks):
            chunk: _Chunk = pickle.load(self._file)
            for column, cells in chunk.own.items():
                if isinstance(cells, list) and column in numeric:
                    chunk.own[column] = cells = self._numerals[column].parse(cells)
                if isinstance(cells, list) and column in self._with_times:
                    chunk.own[column] = list(map(_restore_midnight, cells))
            absent, empty = [ABSENT] * chunk.n_rows, [None] * chunk.n_rows
            own = [chunk.own.get(column, absent) for column in self._own]
            yield own + [chunk.added.get(name, empty) for name in added]

    def read_rows(self) -> Iterator[tuple[Any, ...]]:
        """Yield each row, in Python's own types."""
        for columns in self.read_columns():
            yield from zip(*map(list_cells, columns), strict=True)

    def _inspect(self, column: Column, cells: list[Any], is_untyped: bool) -> None:
        """Note what these cells say about the type of their whole column."""
        if self._finds_numbers:
            self._numerals[column].update(cells, is_untyped)
        if not is_untyped and datetime in map(type, cells):
            self._with_times.add(column)


def list_cells(cells: Cells) -> list[Any]:
    """Return cells in Python's own types."""
    return cells if isinstance(cells, list) else read_typed_cells(cells)


def _transpose(rows: Sequence[Original]) -> dict[Column, Cells]:
    """Gather the cells of rows that have the same `arrays`, by column."""
    first = rows[0]
    columns: dict[Column, Cells]
    if all(row.columns == first.columns for row in rows):
        by_column = map(list, zip(*(row.cells for row in rows), strict=True))
        columns = dict(zip(first.columns, by_column, strict=True))
    else:
        columns = defaultdict(lambda: [ABSENT] * len(rows))
        for i, row in enumerate(rows):
            for column, cell in zip(row.columns, row.cells, strict=True):
                columns[column][i] = cell
            if len(columns) > MAX_COLUMNS:  # which the caller refuses
                break
    arrays = {
        key: each.slice(first.offset, len(rows)) for key, each in (first.arrays or {}).items()
    }
    return arrays | {column: cells for column, cells in columns.items() if column not in arrays}


def _restore_midnight(cell: object) -> object:
    """Give a column one form, since a workbook's reader takes midnight for a date."""
    return datetime.combine(cell, time()) if type(cell) is date else cell


def _heading(column: Column) -> str:
    return column if isinstance(column, str) else column[0]


def _take_free_name(name: str, taken: set[str]) -> str:
    """Add a number to a name until it is new in any letter case, as SQL needs."""
    candidates = chain([name], (f"{name}_{number}" for number in count(2)))
    free = next(each for each in candidates if fold_name(each) not in taken)
    taken.add(fold_name(free))
    return free
