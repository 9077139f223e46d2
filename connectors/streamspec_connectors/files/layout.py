"""Detect a table's separator, and find its header below any title lines.

`columns` are the fields that the model reads. They are compared with cells after both have been
normalised by `fold_name`, and are then called `wanted`. `head` is a list of a file's first lines.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from operator import length_hint
from typing import NamedTuple, TypeAlias

from streamspec.records.spelling import fold_name
from streamspec.topics.task import TextOptions

COMMON_SEPARATORS = ",;\t|"
RARE_SEPARATORS = ("::", "\x01", "\x1f", "^", "~", ":", " ")
"""These occur in ordinary cells too, so one counts only if it gives rows of equal width."""
MIN_EQUAL_WIDTH_SHARE = 0.9
MAX_HEAD_LINES = 100
MAX_HEAD_CHARACTERS = 1_000_000

_PLACEHOLDER = "\ufdd0"  # a noncharacter, which Unicode reserves for a program's own use
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[-\d.,/: ]*")

_NumberedRow: TypeAlias = tuple[int, list[str]]
"""The index of a row's first line, and its cells."""


class TableLayout(NamedTuple):
    """How the lines of a delimited table are to be split."""

    separator: str
    n_title_lines: int = 0
    """The lines above the header."""
    skip_initial_space: bool = False
    """Whether a space follows each separator, and so may come before a quote."""
    n_wanted: int = 0
    """How many of the wanted columns the header names."""


class HeaderCandidate(NamedTuple):
    """A row that may be the header. Of those with the highest `score`, the first is chosen."""

    line: int
    n_wanted: int
    width: int

    @property
    def score(self) -> tuple[int, int]:
        """A key by which the best reading of the header is the largest."""
        return self.n_wanted, self.width


def split_rows(
    lines: Iterable[str], separator: str, skip_initial_space: bool = False, strict: bool = False
) -> Iterator[list[str]]:
    """Split lines as `csv.reader` does, at any separator. A space stands for a run of spaces.

    >>> list(split_rows(['a::"b::c"'], "::")), list(split_rows([" a   b "], " "))
    ([['a', 'b::c']], [['a', 'b']])
    """
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
        skip_initial_space = True
    if len(separator) == 1:
        return csv.reader(
            lines, delimiter=separator, skipinitialspace=skip_initial_space, strict=strict
        )
    substituted = (line.replace(separator, _PLACEHOLDER) for line in lines)
    rows = split_rows(substituted, _PLACEHOLDER, skip_initial_space, strict)
    return ([cell.replace(_PLACEHOLDER, separator) for cell in row] for row in rows)


def detect_layout(
    lines: Iterator[str],
    default_separator: str,
    columns: Collection[str],
    is_pipe: bool,
    separator: str | None = None,
    n_columns: int = 0,
) -> tuple[TableLayout, list[str]]:
    """Return a table's layout, and the lines that were consumed to detect it.

    The header is the row that names most of `columns`, and of those the first that is as wide as
    the table. The user may give the `separator`, and the `n_columns` of a table without a header.
    """
    wanted = set(map(fold_name, columns))
    common = list(dict.fromkeys(default_separator + COMMON_SEPARATORS))  # the default wins ties
    rare = list(RARE_SEPARATORS)
    if separator:
        common, rare = [separator], []
    head: list[str] = []
    n_characters = 0
    for line in lines:
        head.append(line)
        n_characters += len(line)
        # A pipe's writer may be waiting for an answer, so its first row decides if it can.
        if is_pipe and line.strip() and not "".join(head[:-1]).strip():
            if n_columns:
                layout = _choose_by_width(head, [*common, *rare], n_columns, len(wanted))
            else:
                layout = _choose_by_header(head, common, wanted)
            is_padded_title = line.rstrip("\r\n").endswith(layout.separator)
            if layout.n_wanted and not is_padded_title:
                return layout, head
        if len(head) == MAX_HEAD_LINES or n_characters > MAX_HEAD_CHARACTERS:
            break
    if n_columns:
        return _choose_by_width(head, [*common, *rare], n_columns, len(wanted)), head
    return _choose_by_header_or_equal_widths(head, common, rare, wanted), head


def find_header(rows: Iterable[Sequence[object]], columns: Collection[str]) -> HeaderCandidate:
    """Find the header among the first rows of a workbook's sheet."""
    numbered = [(index, _normalize_row(map(str, row))) for index, row in enumerate(rows)]
    candidates = _find_header_candidates(numbered, set(map(fold_name, columns)))
    return max(candidates, key=lambda each: each.score, default=HeaderCandidate(0, 0, 0))


def is_header(line: str, columns: Collection[str], allow_one_column: bool = True) -> bool:
    """Tell whether a line that could be plain text is a header that names one of `columns`.

    >>> [is_header(line, ["text"]) for line in ("id;Text", "I call, text, and write", "text")]
    [True, False, False]
    """
    wanted = set(map(fold_name, columns))
    for separator in COMMON_SEPARATORS:
        for _, row in _normalize_head([line], separator):
            is_prose = f"{separator} " in line and any(" " in cell for cell in set(row) - wanted)
            # The default field is wanted even of plain text, so alone it is no sign of a table.
            is_wide_enough = len(row) > 1 or (allow_one_column and row != [TextOptions.text])
            if wanted.intersection(row) and is_wide_enough and not is_prose:
                return True
    return False


def is_table(head: list[str]) -> bool:
    """Tell whether lines that could be plain text are rows of equal width under a row of names.

    Lists of keywords can have equal widths too, but the words of their first row recur.

    >>> is_table(["id,body", "1,pear", "2,fig"]), is_table(["fig,pear", "plum,fig", "kiwi,lime"])
    (True, False)
    """
    for separator in COMMON_SEPARATORS:
        rows = [row for _, row in _normalize_head(head, separator)]
        if len(rows) < 3 or f"{separator} " in head[0] or not _has_equal_widths(rows):
            continue
        names = rows[0]
        cells_below = {cell for row in rows[1:] for cell in row if cell}
        if all(map(_could_be_name, names)) and cells_below.isdisjoint(names):
            return True
    return False


def _could_be_name(cell: str) -> bool:
    return cell.count(" ") <= 2 and not _NUMBER_OR_DATE.fullmatch(cell)


def _choose_by_header(head: list[str], separators: Sequence[str], wanted: set[str]) -> TableLayout:
    """Choose the separator under which some row makes the best header."""
    candidates = [
        (header, separator)
        for separator in separators
        for header in _find_header_candidates(_normalize_head(head, separator), wanted)
    ]
    if not candidates:
        return TableLayout(separators[0])
    header, separator = max(candidates, key=lambda pair: pair[0].score)
    skip_initial_space = separator != "\t" and f"{separator} " in head[header.line]
    return TableLayout(separator, header.line, skip_initial_space, header.n_wanted)


def _choose_by_header_or_equal_widths(
    head: list[str], common: Sequence[str], rare: Sequence[str], wanted: set[str]
) -> TableLayout:
    """If no common separator reveals a wanted column, try the first that gives equal widths."""
    layout = _choose_by_header(head, common, wanted)
    if layout.n_wanted:
        return layout
    for separator in (*common, *rare):
        if _has_equal_widths(row for _, row in _normalize_head(head, separator)):
            other = _choose_by_header(head, [separator], wanted)
            # Even if no row names a wanted column, the first is better split than left whole.
            splits_more = separator in common and layout.separator not in head[layout.n_title_lines]
            return other if other.n_wanted or splits_more else layout
    return layout


def _choose_by_width(
    head: list[str], separators: Sequence[str], n_columns: int, n_wanted: int
) -> TableLayout:
    """For a table without a header, choose the first separator that gives `n_columns` cells."""

    def usual_width(separator: str) -> int:
        widths = Counter(len(row) for _, row in _split_head(head, separator) if row)
        return max(widths, key=widths.__getitem__, default=0)

    def score(separator: str) -> tuple[bool, bool]:
        width = usual_width(separator)
        return width == n_columns, width > 1

    # With one column, an unused separator would always fit, and quoted commas would be misread.
    separator = max(separators, key=score) if n_columns > 1 else separators[0]
    fits = usual_width(separator) == n_columns
    return TableLayout(separator, 0, separator != "\t", n_wanted if fits else 0)


def _has_equal_widths(rows: Iterable[list[str]]) -> bool:
    """Tell whether the first row has several cells, and nearly all the others have as many."""
    widths = [len(row) for row in rows if row]
    if not widths or widths[0] == 1:
        return False
    return widths.count(widths[0]) >= MIN_EQUAL_WIDTH_SHARE * len(widths)


def _find_header_candidates(
    rows: Sequence[_NumberedRow], wanted: set[str]
) -> Iterator[HeaderCandidate]:
    """Yield the first row, and each later one that does not look like data.

    A row looks like data if it has numbers, or if it is below a full row with no empty row in
    between. That holds even if one of its cells happens to be a wanted name.
    """
    widths = Counter(len(row) for _, row in rows if row)
    table_width = max(widths, key=lambda width: (widths[width], width), default=0)
    is_first, is_below_full_row = True, False
    for line, row in rows:
        if not row:
            is_below_full_row = False
            continue
        has_numbers = any(_NUMBER_OR_DATE.fullmatch(cell) for cell in set(row) - wanted)
        if is_first or not (is_below_full_row or has_numbers):
            n_wanted = len(wanted.intersection(row))
            width = 0 if has_numbers and not n_wanted else min(len(row), table_width)
            yield HeaderCandidate(line, n_wanted, width)
        is_first = False
        if len(set(row)) >= table_width and all(row[1:]):  # an index column may have no name
            is_below_full_row = True


def _normalize_head(head: list[str], separator: str) -> list[_NumberedRow]:
    return [(line, _normalize_row(cells)) for line, cells in _split_head(head, separator)]


def _split_head(head: list[str], separator: str) -> list[_NumberedRow]:
    """Split the lines into rows, as far as they are valid CSV."""
    rows, line, unread = [], 0, iter(head)
    with suppress(csv.Error):
        for cells in split_rows(unread, separator, skip_initial_space=True):
            rows.append((line, cells))
            line = len(head) - length_hint(unread)  # a quoted cell may span several lines
    return rows


def _normalize_row(cells: Iterable[str]) -> list[str]:
    """Normalise the cells as names, and drop the empty ones at the end."""
    row = list(map(fold_name, cells))
    while row and not row[-1]:
        row.pop()
    return row
