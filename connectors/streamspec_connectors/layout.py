"""Find a table's separator, and its header below any title."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from streamspec.runner.fields import TextFields
from streamspec.runner.spelling import folded

SEPARATORS = ",;\t|"
HEAD_LINES, HEAD_CHARACTERS = 100, 1_000_000
_FIGURE = re.compile(r"[-+]?\d[-\d.,/: ]*")


class Layout(NamedTuple):
    separator: str
    title_lines: int = 0
    is_spaced: bool = False
    """Whether a space follows each separator, and so may come before a quote."""


def find(
    lines: Iterator[str], usual: str, columns: Collection[str], is_live: bool
) -> tuple[Layout, list[str]]:
    """The layout, and the lines that were read to find it.

    The header is the row that names most of `columns`, and of those the first that is as wide as
    the table. A live writer may be waiting for an answer, so its first row is taken if it can be.
    """
    head, size, wanted = list[str](), 0, set(map(folded, columns))
    for line in lines:
        head.append(line)
        size += len(line)
        if is_live and line.strip() and not "".join(head[:-1]).strip():
            named, layout = _best(head, usual, wanted)
            if named and not line.rstrip("\r\n").endswith(layout.separator):
                return layout, head
        if len(head) == HEAD_LINES or size > HEAD_CHARACTERS:
            break
    return _best(head, usual, wanted)[1], head


def is_header(line: str, columns: Collection[str]) -> bool:
    """Whether a line that could be plain text names one of `columns`.

    >>> [is_header(line, ["text"]) for line in ("id;Text", "I call, text, and write", "text")]
    [True, False, False]
    """
    wanted = set(map(folded, columns))
    for separator in SEPARATORS:
        for _, row in _rows([line], separator):
            is_prose = f"{separator} " in line and any(" " in cell for cell in set(row) - wanted)
            if wanted.intersection(row) and not is_prose and row != [TextFields.text]:
                return True
    return False


def _best(head: list[str], usual: str, wanted: set[str]) -> tuple[int, Layout]:
    found = (
        (score, Layout(separator, line, f"{separator} " in head[line] and separator != "\t"))
        for separator in dict.fromkeys(usual + SEPARATORS)
        for score, line in _candidates(_rows(head, separator), wanted)
    )
    (named, _), layout = max(found, key=lambda each: each[0], default=((0, 0), Layout(usual)))
    return named, layout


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
    reader, rows, line = csv.reader(head, delimiter=separator, skipinitialspace=True), [], 0
    with suppress(csv.Error):
        for cells in reader:
            row = [folded(cell) for cell in cells]
            while row and not row[-1]:
                row.pop()
            rows.append((line, row))
            line = reader.line_num
    return rows
