"""The rows of a table, as programs write it and as people save it."""

import csv
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice

from streamspec.errors import BadSource
from streamspec.runner.decoding import LONGEST_RECORD, TOO_LONG
from streamspec.runner.source import REPEATED
from streamspec.runner.spelling import folded
from streamspec_connectors import totals
from streamspec_connectors.formats import Piece, piece_of
from streamspec_connectors.layout import Layout


def rows(lines: Iterator[str], layout: Layout) -> Iterator[Piece]:
    """Rows by the names in the header."""
    return totals.set_aside(_rows(lines, layout))


def keys_of(header: Sequence[str]) -> list[str]:
    names = [name.strip() for name in header]
    last = {name: i for i, name in enumerate(names)}
    return [name + REPEATED * (i < last[name]) for i, name in enumerate(names)]


def _rows(lines: Iterator[str], layout: Layout) -> Iterator[Piece]:
    """One unclosed quote costs one line, not the rest of them."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))
    separator, title_lines, is_spaced = layout
    dialect = csv.reader([], delimiter=separator, skipinitialspace=is_spaced, strict=True).dialect
    numbered, header = islice(enumerate(lines, 1), title_lines, None), None
    again: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def take() -> str:
        taken.append(again.popleft() if again else next(numbered, (0, "")))
        if len(taken[-1][1]) > LONGEST_RECORD:
            raise csv.Error(TOO_LONG)
        return taken[-1][1]

    while True:
        taken.clear()
        try:
            row, problem = next(csv.reader(iter(take, ""), dialect), None), ""
        except csv.Error as error:
            row, problem = [], f"not CSV: {error}"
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
            header, keys, folds = row, keys_of(row), list(map(folded, row))
        elif len(row) > 1 and not any(map(str.strip, row)):
            yield piece._replace(value=None)  # empty cells in quotes, which positions count
        elif len(row) != len(header):
            problem = f"{len(row)} cells, but the header {separator.join(header)!r:.80} has"
            yield piece._replace(problem=f"{problem} {len(header)}")
        elif len(row) > 1 and all(map(_is_name, row, folds)):
            yield piece._replace(problem="it repeats the header")
        else:
            yield Piece(piece.line, piece.raw, dict(zip(keys, row, strict=True)))


def _is_name(cell: str, fold: str) -> bool:
    return folded(cell.lstrip("\ufeff")) == fold
