"""Write a table as CSV, TSV or JSON Lines."""

import csv
import re
from pathlib import Path

from streamspec.report.formatting import FORMULA_START, escape_formulas
from streamspec_connectors.labelled.cells import to_json, to_text
from streamspec_connectors.labelled.spool import ABSENT, Spool, list_cells

_SIGNED_NUMBER = re.compile(r"\s*[-+][$€£]?[\d.,']*([eE][-+]?\d+)?\s?[%$€£]?\s*")
"""A spreadsheet has nothing to compute in such a cell."""


def write_delimited(path: Path, table: Spool, separator: str) -> None:
    """Write CSV or TSV, with the byte order mark by which Excel recognises UTF-8."""
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(_make_inert(table.headings()))
        for columns in table.read_columns():
            writer.writerows(zip(*(_make_inert(list_cells(each)) for each in columns), strict=True))


def write_json_lines(path: Path, table: Spool) -> None:
    """Write an object for each row, without the keys that it lacked in the input."""
    names = table.unique_names()
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        for row in table.read_rows():
            present = {n: cell for n, cell in zip(names, row, strict=True) if cell is not ABSENT}
            file.write(to_json(present) + "\n")


def _make_inert(cells: list[object] | list[str]) -> list[object]:
    """Write cells so that none is a formula to a spreadsheet, while numbers stay numbers."""
    return [cell if type(cell) is int else _escape(to_text(cell)) for cell in cells]


def _escape(text: str) -> str:
    is_harmless = not FORMULA_START.search(text) or _SIGNED_NUMBER.fullmatch(text)
    return text if is_harmless else escape_formulas(text)
