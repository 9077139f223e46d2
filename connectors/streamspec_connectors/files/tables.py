"""The rows of a table, as programs write it and as people save it."""

import csv
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from streamspec.core.tokens import normalize_name
from streamspec.errors import BadSource
from streamspec.records.decoding import LONGEST_RECORD, TOO_LONG
from streamspec.records.source import REPEATED, JoinedCells
from streamspec.records.spelling import folded
from streamspec_connectors.files import totals
from streamspec_connectors.files.formats import Piece, piece_of
from streamspec_connectors.files.layout import Layout, split

LONGEST_NAME = 200
"""A longer cell is not compared with the header, which keeps rows of text quick to read."""


class Header:
    """The names of a table's columns. The last column of a repeated name holds all its cells.

    >>> Header(["id", "note", "note"]).name_cells(["7", "pear", "fig"])["note"]
    'pear\\nfig'
    """

    def __init__(self, names: Sequence[str], is_given: bool = False) -> None:
        self._names, self._is_given = [name.strip() for name in names], is_given
        self._folds = list(map(folded, names))
        places = defaultdict[str, list[int]](list)
        for place, name in enumerate(names):
            places[normalize_name(name)].append(place)
        self._keys = list(self._names)
        self._repeats: dict[str, list[int]] = {}
        for group in places.values():
            key = self._names[group[-1]]
            for place in group[:-1]:
                self._keys[place] = key + REPEATED
            if len(group) > 1 and key:
                self._repeats[key] = group

    def __len__(self) -> int:
        return len(self._names)

    def name_cells(self, cells: Sequence[Any]) -> dict[str, Any]:
        row = dict(zip(self._keys, cells, strict=True))
        for key, places in self._repeats.items():
            if any(cells[place] != row[key] for place in places):
                filled = (str(cells[place]) for place in places if cells[place] not in (None, ""))
                row[key] = JoinedCells("\n".join(filled))
        return row

    def make_piece(self, line: int, raw: str, cells: Sequence[Any]) -> Piece:
        """Make a record of a row, unless it is of another width or repeats the header."""
        if self._is_given and not any(cells[len(self._names) :]):  # a separator may end each row
            cells = cells[: len(self._names)]
        if len(cells) != len(self._names):
            source = "--columns" if self._is_given else f"the header {','.join(self._names)!r:.80}"
            return Piece(line, raw, raw, f"{len(cells)} cells, but {source} has {len(self)}")
        if len(cells) > 1 and all(map(_is_name, cells, self._folds)):
            return Piece(line, raw, raw, "it repeats the header")
        return Piece(line, raw, self.name_cells(cells))


def rows(lines: Iterator[str], layout: Layout, names: Sequence[str] = ()) -> Iterator[Piece]:
    """Rows by the names in the header, or by `names` in a table that has none."""
    return totals.set_aside(_rows(lines, layout, Header(names, is_given=True) if names else None))


def _rows(lines: Iterator[str], layout: Layout, header: Header | None) -> Iterator[Piece]:
    """One unclosed quote costs one line, not the rest of them."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))
    separator, title_lines, is_spaced, _ = layout
    numbered = islice(enumerate(lines, 1), title_lines, None)
    again: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def take() -> str:
        taken.append(again.popleft() if again else next(numbered, (0, "")))
        if len(taken[-1][1]) > LONGEST_RECORD:
            raise csv.Error(TOO_LONG)
        return taken[-1][1]

    def restart() -> Iterator[list[str]]:
        return split(iter(take, ""), separator, skipinitialspace=is_spaced, strict=True)

    reader = restart()
    while True:
        taken.clear()
        try:
            row, problem = next(reader, None), ""
        except csv.Error as error:
            row, problem, reader = [], f"not CSV: {error}", restart()
        if row is None:
            return
        # Many TSV writers do not quote, so there a quote that makes trouble is just a character.
        if problem or len(taken) > 1:
            plain = [line.rstrip("\r\n").split("\t") for _, line in taken[: 1 if problem else None]]
            unquoted = separator == "\t" and header and set(map(len, plain)) == {len(header)}
            if problem or unquoted:
                again.extendleft(entry for entry in reversed(taken[1:]) if entry[1])
                del taken[1:]
                row, problem = (plain[0], "") if unquoted else (row, problem)
        piece = piece_of(taken[0][0], "".join(line for _, line in taken))
        if problem and not piece.problem:
            piece = piece._replace(problem=problem)
        if piece.problem and header is None:
            raise BadSource(f"the header is {piece.problem}")
        if piece.problem:
            yield piece
        elif not piece.raw.replace(separator, "").strip():
            continue
        elif header is None:
            header = Header(row)
        elif len(row) > 1 and not any(map(str.strip, row)):
            yield piece._replace(value=None)  # empty cells in quotes, which positions count
        else:
            yield header.make_piece(piece.line, piece.raw, row)


def _is_name(cell: Any, fold: str) -> bool:
    return isinstance(cell, str) and len(cell) <= LONGEST_NAME and folded(cell) == fold
