"""Find a table's separator, and its header below any title."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from operator import length_hint
from typing import Any, NamedTuple

from streamspec.records.fields import TextFields
from streamspec.records.spelling import folded

SEPARATORS = ",;\t|"
RARE_SEPARATORS = ("::", "\x01", "\x1f", "^", "~", ":", " ")
"""These occur in ordinary cells too, so one counts only if it splits the rows evenly."""
EVEN_SHARE = 0.9
HEAD_LINES, HEAD_CHARACTERS = 100, 1_000_000
_PLACEHOLDER = "\ufdd0"  # Unicode reserves it for a program's own use
_FIGURE = re.compile(r"[-+]?\d[-\d.,/: ]*")


class Layout(NamedTuple):
    separator: str
    title_lines: int = 0
    is_spaced: bool = False
    """Whether a space follows each separator, and so may come before a quote."""
    n_named: int = 0
    """How many of the wanted columns the header names."""


def split(lines: Iterable[str], separator: str, **dialect: Any) -> Iterator[list[str]]:
    """`csv.reader` for any separator. A space stands for any number of them.

    >>> list(split(['a::"b::c"'], "::")), list(split([" a   b "], " "))
    ([['a', 'b::c']], [['a', 'b']])
    """
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
        dialect["skipinitialspace"] = True
    if len(separator) == 1:
        return csv.reader(lines, delimiter=separator, **dialect)
    rows = split((line.replace(separator, _PLACEHOLDER) for line in lines), _PLACEHOLDER, **dialect)
    return ([cell.replace(_PLACEHOLDER, separator) for cell in row] for row in rows)


def find(
    lines: Iterator[str],
    usual: str,
    columns: Collection[str],
    is_live: bool,
    separator: str | None = None,
    n_columns: int = 0,
) -> tuple[Layout, list[str]]:
    """The layout, and the lines that were read to find it.

    The header is the row that names most of `columns`, and of those the first that is as wide as
    the table. A live writer may be waiting for an answer, so its first row is taken if it can be.
    The user may give the `separator`, and the `n_columns` of a table that has no header.
    """
    head, size, wanted = list[str](), 0, set(map(folded, columns))
    common = [separator] if separator else list(dict.fromkeys(usual + SEPARATORS))
    rare = () if separator else RARE_SEPARATORS

    def best() -> Layout:
        if n_columns:
            return _best_without_header(head, [*common, *rare], n_columns, len(wanted))
        layout = _best(head, common, wanted)
        if layout.n_named:
            return layout
        even = next((each for each in (*common, *rare) if _is_even(_rows(head, each))), None)
        other = _best(head, [even], wanted) if even else layout
        # Where no row is like a header, the first is at least split into its cells.
        is_unsplit = even in common and layout.separator not in head[layout.title_lines]
        return other if other.n_named or is_unsplit else layout

    for line in lines:
        head.append(line)
        size += len(line)
        if is_live and line.strip() and not "".join(head[:-1]).strip():
            layout = best() if n_columns else _best(head, common, wanted)
            if layout.n_named and not line.rstrip("\r\n").endswith(layout.separator):
                return layout, head
        if len(head) == HEAD_LINES or size > HEAD_CHARACTERS:
            break
    return best(), head


def find_header(rows: Sequence[Sequence[Any]], columns: Collection[str]) -> tuple[int, int]:
    """The index of the header among a sheet's first rows, and how many of `columns` it names."""
    numbered = [(index, _fold_row(map(str, row))) for index, row in enumerate(rows)]
    found = _candidates(numbered, set(map(folded, columns)))
    (n_named, _), index = max(found, key=lambda each: each[0], default=((0, 0), 0))
    return index, n_named


def is_header(line: str, columns: Collection[str], may_be_alone: bool = True) -> bool:
    """Whether a line that could be plain text names one of `columns`.

    >>> [is_header(line, ["text"]) for line in ("id;Text", "I call, text, and write", "text")]
    [True, False, False]
    """
    wanted = set(map(folded, columns))
    for separator in SEPARATORS:
        for _, row in _rows([line], separator):
            is_prose = f"{separator} " in line and any(" " in cell for cell in set(row) - wanted)
            is_wide = len(row) > 1 or (may_be_alone and row != [TextFields.text])
            if wanted.intersection(row) and is_wide and not is_prose:
                return True
    return False


def is_table(head: list[str]) -> bool:
    """Whether lines that could be plain text are even rows under a row of names.

    Lists of keywords can be even too, but their first words come again.

    >>> is_table(["id,body", "1,pear", "2,fig"]), is_table(["fig,pear", "plum,fig", "kiwi,lime"])
    (True, False)
    """
    for separator in SEPARATORS:
        rows = _rows(head, separator)
        if len(rows) < 3 or f"{separator} " in head[0] or not _is_even(rows):
            continue
        names, below = rows[0][1], {cell for _, row in rows[1:] for cell in row if cell}
        are_names = not any(_FIGURE.fullmatch(name) or name.count(" ") > 2 for name in names)
        if are_names and below.isdisjoint(names):
            return True
    return False


def _best(head: list[str], separators: Sequence[str], wanted: set[str]) -> Layout:
    found = (
        (score, Layout(separator, line, _is_spaced(head[line], separator), score[0]))
        for separator in separators
        for score, line in _candidates(_rows(head, separator), wanted)
    )
    return max(found, key=lambda each: each[0], default=((0, 0), Layout(separators[0])))[1]


def _best_without_header(
    head: list[str], separators: Sequence[str], n_columns: int, n_named: int
) -> Layout:
    """Take the first separator that gives most rows their number of cells."""

    def score(separator: str) -> tuple[bool, bool]:
        widths = Counter(len(row) for _, row in _split_head(head, separator) if row)
        width = max(widths, key=widths.__getitem__, default=0)
        return width == n_columns, width > 1

    # With one column, an unused separator would always fit, and quoted commas would be misread.
    separator = max(separators, key=score) if n_columns > 1 else separators[0]
    return Layout(separator, 0, separator != "\t", n_named * score(separator)[0])


def _is_spaced(line: str, separator: str) -> bool:
    return f"{separator} " in line and separator != "\t"


def _is_even(rows: Sequence[tuple[int, list[str]]]) -> bool:
    """Whether the first row has several cells, and nearly all the others have as many."""
    widths = [len(row) for _, row in rows if row]
    return bool(widths) and widths[0] > 1 and widths.count(widths[0]) >= EVEN_SHARE * len(widths)


def _candidates(
    rows: Sequence[tuple[int, list[str]]], wanted: set[str]
) -> Iterator[tuple[tuple[int, int], int]]:
    """A row right below a full one is data, even if a cell of it happens to be a wanted name."""
    widths = Counter(len(row) for _, row in rows if row)
    width = max(widths, key=lambda each: (widths[each], each), default=0)
    is_first, is_in_table = True, False
    for line, row in rows:
        has_figures = any(_FIGURE.fullmatch(cell) for cell in set(row) - wanted)
        if row and (is_first or not (is_in_table or has_figures)):
            named = len(wanted.intersection(row))
            yield (named, min(len(row), width) if named or not has_figures else 0), line
        is_full = len(set(row)) >= width and all(row[1:])
        is_first, is_in_table = is_first and not row, bool(row) and (is_in_table or is_full)


def _rows(head: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """Each with the index of its first line, and without the empty cells at its end."""
    return [(line, _fold_row(cells)) for line, cells in _split_head(head, separator)]


def _split_head(head: list[str], separator: str) -> list[tuple[int, list[str]]]:
    rows, line, rest = [], 0, iter(head)
    with suppress(csv.Error):
        for cells in split(rest, separator, skipinitialspace=True):
            rows.append((line, cells))
            line = len(head) - length_hint(rest)
    return rows


def _fold_row(cells: Iterable[str]) -> list[str]:
    row = list(map(folded, cells))
    while row and not row[-1]:
        row.pop()
    return row
