"""The rows of a workbook's sheet, read as its CSV export would be.

calamine holds a whole sheet in memory, so the size of a workbook is limited.
"""

import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import date, time, timedelta
from functools import partial
from itertools import islice
from typing import Any, BinaryIO
from zipfile import ZipFile, is_zipfile

import python_calamine as calamine

from streamspec.errors import BadSource
from streamspec.records.spelling import folded
from streamspec_connectors.files import layout, totals
from streamspec_connectors.files.formats import READ_BYTES, Piece
from streamspec_connectors.files.tables import Header

MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""How a zip archive starts, and a compound file such as .xls."""
MOST_BYTES = 500_000_000
"""Once unpacked."""
EVERY_SHEET = "*"
"""No sheet's name may hold a star."""
_FORMULA_WITHOUT_RESULT = re.compile(
    rb'<c (?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(<v ?/>|<v></v>)?</c>'
)


def rows(
    file: BinaryIO,
    sheet: str | None,
    columns: Collection[str],
    names: Sequence[str],
    warn: Callable[[str], None],
) -> Iterator[Piece]:
    """Read the sheet that is named, or else the one whose header names most of `columns`.

    `names` are the columns of a sheet that has no header.
    """
    _check_size(file)
    if _has_formulas_without_results(file):
        warn(
            "some formulas have no saved result, and are read as empty cells. Open the workbook "
            "in a spreadsheet program and save it, to compute them"
        )
    file.seek(0)
    with _open(file) as book:
        load = partial(book.get_sheet_by_name, load_merged_cells=False)
        try:
            for title in _choose_sheets(book, load, sheet, () if names else columns):
                yield from totals.set_aside(_sheet_rows(load(title), columns, names))
        except calamine.CalamineError as error:
            raise BadSource(f"{error}. Save the sheet as CSV") from error


def every_sheet(file: BinaryIO, columns: Collection[str]) -> list[str]:
    """The titles of the sheets that `EVERY_SHEET` stands for."""
    _check_size(file)
    file.seek(0)
    with _open(file) as book:
        load = partial(book.get_sheet_by_name, load_merged_cells=False)
        return _choose_sheets(book, load, EVERY_SHEET, columns)


def _check_size(file: BinaryIO) -> None:
    size = file.seek(0, os.SEEK_END)
    if is_zipfile(file):
        size = sum(part.file_size for part in ZipFile(file).infolist())
    if size > MOST_BYTES:
        raise BadSource(
            f"it has {size:,} bytes once unpacked, and the limit for a workbook is "
            f"{MOST_BYTES:,}: save the sheet as CSV, which may have any size"
        )


def _has_formulas_without_results(file: BinaryIO) -> bool:
    """Libraries that write workbooks compute nothing, and calamine does not tell of formulas."""
    if not is_zipfile(file):
        return False
    archive = ZipFile(file)
    for name in archive.namelist():
        if name.startswith("xl/worksheets/"):
            with archive.open(name) as part:
                for block in iter(partial(part.read, READ_BYTES), b""):
                    if b"</f>" in block and _FORMULA_WITHOUT_RESULT.search(block):
                        return True
    return False


def _open(file: BinaryIO) -> calamine.CalamineWorkbook:
    try:
        return calamine.load_workbook(file)
    except calamine.PasswordError:
        raise BadSource("the workbook has a password: save a copy without one") from None
    except calamine.CalamineError:
        raise BadSource(
            "it is a damaged or password-protected workbook, or a zip archive or Office document "
            "of another kind. Unpack an archive, and save a document as plain text"
        ) from None


def _choose_sheets(
    book: calamine.CalamineWorkbook,
    load: Callable[[str], calamine.CalamineSheet],
    asked: str | None,
    columns: Collection[str],
) -> list[str]:
    sheets = [each for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
    if asked and asked != EVERY_SHEET:
        if found := [each.name for each in sheets if folded(each.name) == folded(asked)]:
            return found[:1]
        listed = ", ".join(repr(each.name) for each in sheets)
        raise BadSource(f"it has no sheet {asked!r} for --sheet (the sheets are {listed})")
    titles = [each.name for each in sheets if each.visible == calamine.SheetVisibleEnum.Visible]
    if len(titles) == 1:
        return titles
    heads = ((title, list(islice(_cells(load(title)), layout.HEAD_LINES))) for title in titles)
    n_named = {title: layout.find_header(head, columns)[1] for title, head in heads if head}
    best = [title for title in n_named if n_named[title] == max(n_named.values())]
    if asked:
        return [title for title in n_named if n_named[title]] or best
    if len(best) > 1:
        listed = ", ".join(map(repr, best))
        cause = "all have" if n_named[best[0]] or not columns else "all lack"
        raise BadSource(
            f"the sheets {listed} {cause} the columns to read: choose one with --sheet, or give "
            f"--sheet '{EVERY_SHEET}' to read each"
        )
    return best


def _sheet_rows(
    sheet: calamine.CalamineSheet, columns: Collection[str], names: Sequence[str]
) -> Iterator[Piece]:
    numbered = enumerate(_cells(sheet), 1)
    filled = ((number, cells) for number, cells in numbered if _is_filled(cells))
    if names:
        header = Header(names, is_given=True)
    else:
        first = sheet.start[0] if sheet.start else 0
        head = list(islice(_cells(sheet), first, first + layout.HEAD_LINES))
        if not head:
            return
        index = layout.find_header(head, columns)[0]
        header = Header(list(map(str, head[index])))
        filled = (row for row in filled if row[0] > first + index + 1)
    for number, cells in filled:
        while cells[-1] == "":  # a later export may be wider, and its checksum must not differ
            cells.pop()
        raw = json.dumps(cells, ensure_ascii=False)
        yield header.make_piece(number, raw, cells + [""] * (len(header) - len(cells)))


def _cells(sheet: calamine.CalamineSheet) -> Iterator[list[str | float]]:
    return (list(map(_plain, row)) for row in (sheet.iter_rows() if sheet.height else ()))


def _is_filled(cells: list[str | float]) -> bool:
    return any(not isinstance(cell, str) or cell.strip() for cell in cells)


def _plain(cell: Any) -> str | float:
    """A cell as text. A fraction stays a number, so that its decimal mark is never in doubt."""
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
