"""Write tables as the sheets of an Excel workbook, a row at a time.

Nothing is lost at Excel's limits: further rows go on in another sheet, a long text goes on in
further columns, and a value that Excel would round or shift is written as text.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from math import isfinite
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from streamspec_connectors.labelled.cells import as_exact_float, to_text, to_unicode
from streamspec_connectors.labelled.numerals import MAX_DIGITS
from streamspec_connectors.labelled.spool import MAX_COLUMNS, Spool

MAX_ROWS = 1_048_575
"""Below the header."""
MAX_CELL_LENGTH = 32_767
"""In UTF-16, where a character such as an emoji counts twice."""
FIRST_YEAR = 1901
"""Excel has no dates before 1900, and takes that for a leap year."""
SAMPLED_ROWS, MAX_WIDTH = 200, 60
"""A column is as wide as its first cells, up to so many characters."""
NUMBER_FORMATS = {
    int: "0",  # or Excel would show a long id as 1.23E+11
    date: "yyyy-mm-dd",
    datetime: "yyyy-mm-dd hh:mm:ss",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


def write_workbook(path: Path, tables: Mapping[str, Spool]) -> list[str]:
    """Write each table under its title, and return what the user must be told."""
    with TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        book = Workbook(path, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        notes = [note for item in tables.items() for note in _TableWriter(book, *item).write()]
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None
    return notes


def split_text(text: str) -> list[str]:
    """Cut a text into pieces that each fit in a cell."""
    half = MAX_CELL_LENGTH // 2
    if len(text) <= half:
        return [text]
    pieces, start = [], 0
    while piece := text[start : start + MAX_CELL_LENGTH]:
        while (excess := len(piece.encode("utf-16-le")) // 2 - MAX_CELL_LENGTH) > 0:
            piece = piece[: -(excess + 1) // 2]
        pieces.append(piece)
        start += len(piece)
    return pieces


def to_excel(cell: Any) -> Any:
    """Return a cell as it is if Excel can hold it exactly, and otherwise as text."""
    match cell:
        case str():
            return to_unicode(cell)
        case int() if abs(cell) < 10**MAX_DIGITS:
            return cell
        case float() if isfinite(cell):
            return cell
        case Decimal() if len(cell.normalize().as_tuple().digits) <= MAX_DIGITS:
            return as_exact_float(cell)
        case date() | time() if not getattr(cell, "tzinfo", None):
            return cell if getattr(cell, "year", FIRST_YEAR) >= FIRST_YEAR else to_text(cell)
        case timedelta() if cell >= timedelta(0):
            return cell
    return to_unicode(to_text(cell))


class _TableWriter:
    """Writes one table into as many sheets as it needs."""

    def __init__(self, book: Workbook, title: str, table: Spool) -> None:
        self._book, self._title, self._table = book, title, table
        self._bold = book.add_format({"bold": True})
        self._formats = {
            kind: book.add_format({"num_format": code}) for kind, code in NUMBER_FORMATS.items()
        }
        self._headings = list(map(to_unicode, table.headings()))
        self._continued_at: dict[int, int] = {}  # by column, where the rest of a long text starts

    def write(self) -> Iterator[str]:
        """Write the sheets, and yield a note on each limit that was reached."""
        yield from self._add_columns_for_long_texts()
        rows, n_rows = self._read_rows(), self._table.n_rows
        for number, start in enumerate(range(0, max(n_rows, 1), MAX_ROWS), 1):
            title = self._title if number == 1 else f"{self._title} {number}"
            self._write_sheet(title, islice(rows, MAX_ROWS), min(n_rows - start, MAX_ROWS))
            if start:
                yield f"A sheet holds {MAX_ROWS:,} rows, so the table goes on in {title!r}."

    def _read_rows(self) -> Iterator[list[Any]]:
        return (list(map(to_excel, row)) for row in self._table.read_rows())

    def _add_columns_for_long_texts(self) -> Iterator[str]:
        n_pieces: dict[int, int] = {}
        for row in self._read_rows():
            for column, cell in enumerate(row):
                if type(cell) is str and (n := len(split_text(cell))) > n_pieces.get(column, 1):
                    n_pieces[column] = n
        for column, n in sorted(n_pieces.items()):
            heading = self._headings[column]
            self._continued_at[column] = len(self._headings)
            self._headings += [f"{heading} (part {part})" for part in range(2, n + 1)]
            yield (
                f"A cell holds {MAX_CELL_LENGTH:,} characters, so longer texts in {heading!r:.40} "
                f"go on in the column {self._headings[self._continued_at[column]]!r:.60}."
            )
        has_long_heading = any(len(split_text(heading)) > 1 for heading in self._headings)
        if len(self._headings) > MAX_COLUMNS or has_long_heading:
            raise ValueError("the table's header is too large for Excel: write .csv or .parquet")

    def _write_sheet(self, title: str, rows: Iterator[list[Any]], n_rows: int) -> None:
        sheet, first_rows = self._book.add_worksheet(title), list(islice(rows, SAMPLED_ROWS))
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, n_rows, len(self._headings) - 1)
        for column, heading in enumerate(self._headings):
            cells = [heading, *(row[column] for row in first_rows if column < len(row))]
            sheet.set_column(column, column, min(max(map(len, map(str, cells))) + 3, MAX_WIDTH))
            sheet.write_string(0, column, heading, self._bold)
        self._write_rows(sheet, first_rows, 1)
        self._write_rows(sheet, rows, 1 + len(first_rows))

    def _write_rows(self, sheet: Any, rows: Iterable[Sequence[Any]], start: int) -> None:
        """Write each type by its own method, since `write` would make formulas and links."""
        for number, row in enumerate(rows, start):
            for column, cell in enumerate(row):
                kind = type(cell)
                if kind is str:
                    if cell:
                        self._write_text(sheet, number, column, cell)
                elif kind is bool:
                    sheet.write_boolean(number, column, cell)
                elif kind is int or kind is float:
                    sheet.write_number(number, column, cell, self._formats.get(kind))
                else:
                    sheet.write_datetime(number, column, cell, self._formats[kind])

    def _write_text(self, sheet: Any, row: int, column: int, text: str) -> None:
        first, *rest = split_text(text)
        sheet.write_string(row, column, first)
        for i, piece in enumerate(rest):
            sheet.write_string(row, self._continued_at[column] + i, piece)
