"""Parse the sheets of a workbook, giving the rows that their CSV export would.

calamine holds a whole sheet in memory, so the size of a workbook is limited.
"""

import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import date, time, timedelta
from functools import partial
from itertools import islice
from typing import BinaryIO
from zipfile import ZipFile, is_zipfile

import python_calamine as calamine

from streamspec.errors import BadSource
from streamspec.records.spelling import fold_name
from streamspec_connectors.files.inputs import READ_SIZE
from streamspec_connectors.files.layout import MAX_HEAD_LINES, find_header
from streamspec_connectors.files.raw_records import RawRecord, make_blank_line
from streamspec_connectors.files.tables import TableHeader, reject_totals

MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""The first bytes of a zip archive such as .xlsx, and of a compound file such as .xls."""
MAX_UNPACKED_BYTES = 500_000_000
MAX_EXACT_INTEGER = 2**53
ALL_SHEETS = "*"
"""The value of --sheet that reads every sheet of records. No sheet's name can contain it."""

_FORMULA_WITHOUT_RESULT = re.compile(
    rb'<c (?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(<v ?/>|<v></v>)?</c>'
)


def parse_workbook(
    file: BinaryIO,
    sheet: str | None,
    columns: Collection[str],
    names: Sequence[str],
    warn: Callable[[str], None],
    keeps_rows: bool = False,
) -> Iterator[RawRecord]:
    """Yield the rows of `sheet`, or else of the sheet whose header names most of `columns`.

    `names` are the columns of a sheet that has no header. With `keeps_rows` the empty rows come
    too, and each row has its original cells.
    """
    with _open_workbook(file, warn) as book:
        try:
            for title in _choose_sheets(book, sheet, () if names else columns):
                rows = _parse_sheet(_load_sheet(book, title), columns, names, keeps_rows)
                yield from reject_totals(rows)
        except calamine.CalamineError as error:
            raise BadSource(f"{error}. Save the sheet as CSV") from error


def list_sheets(file: BinaryIO, columns: Collection[str]) -> list[str]:
    """Return the titles of the sheets that `ALL_SHEETS` stands for."""
    with _open_workbook(file) as book:
        return _choose_sheets(book, ALL_SHEETS, columns)


def _open_workbook(
    file: BinaryIO, warn: Callable[[str], None] | None = None
) -> calamine.CalamineWorkbook:
    """Open a workbook that is not too large. With `warn`, also look for uncomputed formulas."""
    _check_size(file)
    if warn and _has_formulas_without_results(file):
        warn(
            "some formulas have no saved result, and are read as empty cells. Open the workbook "
            "in a spreadsheet program and save it, to compute them"
        )
    file.seek(0)
    try:
        return calamine.load_workbook(file)
    except calamine.PasswordError:
        raise BadSource("the workbook has a password: save a copy without one") from None
    except calamine.CalamineError:
        raise BadSource(
            "it is a damaged or password-protected workbook, or a zip archive or Office document "
            "of another kind. Unpack an archive, and save a document as plain text"
        ) from None


def _check_size(file: BinaryIO) -> None:
    size = file.seek(0, os.SEEK_END)
    if is_zipfile(file):
        size = sum(member.file_size for member in ZipFile(file).infolist())
    if size > MAX_UNPACKED_BYTES:
        raise BadSource(
            f"it has {size:,} bytes once unpacked, and the limit for a workbook is "
            f"{MAX_UNPACKED_BYTES:,}: save the sheet as CSV, which may have any size"
        )


def _has_formulas_without_results(file: BinaryIO) -> bool:
    """Search the sheets' XML, since calamine does not report formulas.

    Libraries that write workbooks leave their formulas for a spreadsheet program to compute.
    """
    if not is_zipfile(file):
        return False
    archive = ZipFile(file)
    for name in archive.namelist():
        if name.startswith("xl/worksheets/"):
            with archive.open(name) as member:
                for chunk in iter(partial(member.read, READ_SIZE), b""):
                    if b"</f>" in chunk and _FORMULA_WITHOUT_RESULT.search(chunk):
                        return True
    return False


def _load_sheet(book: calamine.CalamineWorkbook, title: str) -> calamine.CalamineSheet:
    return book.get_sheet_by_name(title, load_merged_cells=False)


def _choose_sheets(
    book: calamine.CalamineWorkbook, requested: str | None, columns: Collection[str]
) -> list[str]:
    """Return the titles of the sheets to read. A hidden sheet is read only by name."""
    sheets = [each for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
    if requested and requested != ALL_SHEETS:
        for sheet in sheets:
            if fold_name(sheet.name) == fold_name(requested):
                return [sheet.name]
        listed = ", ".join(repr(sheet.name) for sheet in sheets)
        raise BadSource(f"it has no sheet {requested!r} for --sheet (the sheets are {listed})")

    visible = [each.name for each in sheets if each.visible == calamine.SheetVisibleEnum.Visible]
    if len(visible) == 1:
        return visible
    n_wanted = {}
    for title in visible:
        head = list(islice(_read_rows(_load_sheet(book, title)), MAX_HEAD_LINES))
        if head:
            n_wanted[title] = find_header(head, columns).n_wanted
    best = [title for title in n_wanted if n_wanted[title] == max(n_wanted.values())]
    if requested == ALL_SHEETS:
        return [title for title in n_wanted if n_wanted[title]] or best
    if len(best) > 1:
        listed = ", ".join(map(repr, best))
        verb = "have" if n_wanted[best[0]] or not columns else "lack"
        raise BadSource(
            f"the sheets {listed} all {verb} the columns to read: choose one with --sheet, or give "
            f"--sheet '{ALL_SHEETS}' to read each"
        )
    return best


def _parse_sheet(
    sheet: calamine.CalamineSheet, columns: Collection[str], names: Sequence[str], keeps_rows: bool
) -> Iterator[RawRecord]:
    if names:
        header, n_rows_above = TableHeader(names, is_given=True), 0
    else:
        first_used = sheet.start[0] if sheet.start else 0
        head = list(islice(_read_rows(sheet), first_used, first_used + MAX_HEAD_LINES))
        if not head:
            return
        index = find_header(head, columns).line
        header, n_rows_above = TableHeader(list(map(str, head[index]))), first_used + index + 1

    rows = sheet.iter_rows() if sheet.height else ()
    for number, typed in islice(enumerate(rows, 1), n_rows_above, None):
        cells = list(map(_convert_cell, typed))
        if all(isinstance(cell, str) and not cell.strip() for cell in cells):
            if keeps_rows:
                yield make_blank_line(number)
            continue
        while cells[-1] == "":  # a later export may be wider, and must have the same checksums
            cells.pop()
        text = json.dumps(cells, ensure_ascii=False)
        record = header.make_record(number, text, cells + [""] * (len(header) - len(cells)))
        if keeps_rows:
            kept = list(map(_keep_cell, typed[: max(len(header), len(cells))]))
            record = record._replace(original=header.keep(kept))
        yield record


def _read_rows(sheet: calamine.CalamineSheet) -> Iterator[list[str | float]]:
    rows = sheet.iter_rows() if sheet.height else ()
    return (list(map(_convert_cell, row)) for row in rows)


def _keep_cell(cell: object) -> object:
    """Undo what calamine does to gaps and to whole numbers."""
    if type(cell) is float and cell.is_integer() and abs(cell) <= MAX_EXACT_INTEGER:
        return int(cell)
    return None if cell == "" else cell


def _convert_cell(cell: object) -> str | float:
    """Convert a cell to text. A fraction stays a number, so its decimal mark is never in doubt."""
    match cell:
        case str():
            return cell
        case float():
            return str(int(cell)) if cell.is_integer() else cell
        case date() | time():
            return cell.isoformat()
        case timedelta():
            return cell.total_seconds()
    return str(cell)
