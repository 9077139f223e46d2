"""How a file writes its numbers and dates: as an option says, or as the file itself shows.

A column's notation is decided only when a model reads it as numbers or dates, so an ambiguity in
ids or in an unused column stops nothing.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, groupby, islice
from typing import Any, NoReturn

from streamspec.errors import BadRecord
from streamspec.records import cells, dates
from streamspec.records.source import JoinedCells

LOOKAHEAD_ROWS = 1000
"""A decimal mark is looked for in so many rows. The order of dates may need the whole file."""
UNKNOWN_ORDER = "not a date whose order of day and month is known: write it as YYYY-MM-DD"
"""Of a date outside a file, which has no column to show the order."""

_GROUP_SEPARATORS = "'\u2019 \u00a0\u202f"
_TO_ASCII = str.maketrans("\u2212\uff0d\uff0e", "--.")  # the true minus, and full-width forms
_NUMBER_FORMATS = {
    mark: (
        re.compile(
            rf"[-+]?(?=[{mark}]?\d)"
            rf"(\d*|[1-9]\d?\d?([{other}{_GROUP_SEPARATORS}])\d{{3}}(\2\d{{3}})*)"
            rf"([{mark}]\d*)?([eE][-+]?\d+)?"
        ),
        str.maketrans(mark, ".", other + _GROUP_SEPARATORS),
    )
    for mark, other in ((".", ","), (",", "."))
}
"""By decimal mark: the pattern of a number, and the translation that `float` needs."""


def parse_by_mark(text: str) -> dict[str, float]:
    """Read a number with each decimal mark that fits. The other mark may group thousands.

    >>> parse_by_mark("1.234"), parse_by_mark("1.234,5"), parse_by_mark("1,2,3")
    ({'.': 1.234, ',': 1234.0}, {',': 1234.5}, {})
    """
    text = text.strip().translate(_TO_ASCII)
    return {
        mark: float(text.translate(to_plain))
        for mark, (pattern, to_plain) in _NUMBER_FORMATS.items()
        if pattern.fullmatch(text)
    }


@dataclass
class Notation:
    """What is known of one file's decimal marks and orders of dates, column by column."""

    decimal: str | None = None
    date_order: str | None = None
    rows: Callable[[], Iterable[Mapping[str, Any]]] = tuple
    """Reads the file from its start. A pipe cannot, so only its past values are evidence."""
    separator: str = ","
    """Semicolons and bars come with either decimal mark. JSON and workbooks count as commas."""
    hint: str = ""
    """What else the user can try when a record lacks a field."""
    ambiguity: str = ""
    """Why the file must be read no further. Its source raises that between two records, since an
    error in the middle of one would keep the run from saving."""
    _chosen_marks: dict[str, str] = field(default_factory=dict)
    _evident_marks: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    _text_columns: set[str] = field(default_factory=set)
    _assumed_point: tuple[str, str] | None = None
    """An ambiguous text, and its column, that was given a decimal point without evidence."""
    _is_compact: dict[str, bool] = field(default_factory=dict)
    _has_short_dates: dict[str, bool] = field(default_factory=dict)
    _date_orders: dict[str, set[str]] = field(default_factory=dict)

    def read_number(self, text: str, column: str, row: Any, peers: Collection[str]) -> float | str:
        """Read a number. Text that is none in the column's notation stays as it is."""
        mark, unsigned = self.decimal or self._chosen_marks.get(column), text.removeprefix("-")
        if unsigned.isdecimal() or (mark == "." and unsigned.replace(".", "", 1).isdecimal()):
            return float(text)
        if type(text) is JoinedCells:
            refuse_repeated(row, column)
        by_mark = {} if text[:1].isalpha() else parse_by_mark(text)
        if not by_mark:
            return text
        values = set(by_mark.values())
        depends_on_mark = len(values) == len(by_mark)
        if not mark and depends_on_mark:
            self._gather_evidence(row)
            mark = self._choose_mark(text, column, peers)
            if mark:
                self._chosen_marks[column] = mark
            if mark == "," and self._assumed_point and column not in self._text_columns:
                self._refuse_number(*self._assumed_point)
        if mark:
            return by_mark.get(mark, text)
        if len(values) > 1:
            self._refuse_number(text, column)
        return values.pop()

    def read_date(self, text: str, column: str) -> datetime | None:
        """Read a date, in the order of day, month and year that the column's other dates allow."""
        by_order = self.find_dates(text, column)
        if len(set(by_order.values())) > 1:
            self._refuse(describe_ambiguous_date(text, column, by_order))
        return next(iter(by_order.values()), None)

    def find_dates(self, text: str, column: str) -> dict[str, datetime]:
        """Read a date in each order that the column allows, or in one if all of them agree."""
        by_order = dates.parse_by_order(text)
        if self.date_order or _is_unambiguous(by_order):
            order = self.date_order or "ymd"
            return {order: by_order[order]} if order in by_order else {}
        if not by_order:
            return {}
        if column not in self._date_orders:
            self._date_orders[column] = self._find_date_orders(column)
        self._date_orders[column] &= by_order.keys()
        return {order: by_order[order] for order in sorted(self._date_orders[column] or by_order)}

    def has_short_dates(self, text: str, column: str) -> bool:
        """Say whether a column's cells such as 1.2.10 are dates, and not versions or codes.

        They are if each is a valid date that ends in two digits, and one has two in every part.
        """
        if self.rows is tuple:  # a pipe, whose cells must speak for themselves
            return bool(dates.PADDED_DATE.fullmatch(text))
        if column not in self._has_short_dates:
            is_padded = False
            for each in filter(dates.THREE_NUMBERS.fullmatch, self._read_column(column)):
                if each[-3] not in "-." or not dates.parse_by_order(each):
                    is_padded = False
                    break
                is_padded = is_padded or bool(dates.PADDED_DATE.fullmatch(each))
            self._has_short_dates[column] = is_padded
        return self._has_short_dates[column]

    def has_compact_dates(self, text: str, column: str) -> bool:
        """Say whether most of the column spells YYYYMMDDHH, as under 1% of Unix times do."""
        if column not in self._is_compact:
            texts = list(islice(self._read_column(column), LOOKAHEAD_ROWS)) or [text]
            fits = [bool(dates.parse_compact(each)) for each in texts if each.isdecimal()]
            self._is_compact[column] = 2 * sum(fits) > len(fits)
        return self._is_compact[column]

    def _refuse_number(self, text: str, column: str) -> NoReturn:
        ways = {f"--decimal '{mark}'": f"{n:g}" for mark, n in parse_by_mark(text).items()}
        self._refuse(_describe_ambiguity(text, column, ways))

    def _refuse(self, ambiguity: str) -> NoReturn:
        self.ambiguity = ambiguity
        raise BadRecord(ambiguity)

    def _choose_mark(self, text: str, column: str, peers: Collection[str]) -> str | None:
        """Return the mark that the column shows, or else a point if nothing speaks against it."""
        marks = self._evident_marks[column]
        if len(marks) == 1:
            return next(iter(marks))
        if self.separator in (";", "|"):
            return None
        if marks:
            return "."
        numeric_peers = set(peers) - self._text_columns
        if "," in text or any("," in self._evident_marks[peer] for peer in numeric_peers):
            return None
        if len(parse_by_mark(text)) > 1:
            self._assumed_point = text, column
        return "."

    def _gather_evidence(self, current: Mapping[str, Any]) -> None:
        """Note the marks in the current row, and the first time in the file's first rows too."""
        first_rows = () if self._evident_marks else islice(self.rows(), LOOKAHEAD_ROWS)
        for row in chain(first_rows, [current]):
            for path, cell in cells.flatten(row):
                if isinstance(cell, str) and not cell.isdecimal() and not cells.is_gap(cell):
                    column = cells.join_path(path)
                    self._evident_marks[column] |= self._marks_shown_by(cell)
                    if not parse_by_mark(cell):
                        self._text_columns.add(column)

    def _marks_shown_by(self, text: str) -> set[str]:
        marks = set(parse_by_mark(text))
        if len(marks) != 1:
            return set()
        # 1.234.567 implies a decimal comma, unless it is rather a version or an IP address.
        has_only_points = marks == {","} and "," not in text
        is_no_number = has_only_points and (self.separator == "," or text.count(".") == 3)
        return set() if is_no_number else marks

    def _find_date_orders(self, column: str) -> set[str]:
        orders = set(dates.ORDERS)
        for text, _ in groupby(self._read_column(column)):
            orders &= dates.parse_by_order(text).keys() or orders
        return orders

    def _read_column(self, column: str) -> Iterator[str]:
        for row in self.rows():
            nested = (cell for path, cell in cells.flatten(row) if cells.join_path(path) == column)
            yield str(row[column] if column in row else next(nested, "")).strip()


class Row(dict[str, Any]):
    """A record from a file, which knows that file's notation."""

    __slots__ = ("notation",)

    def __init__(self, cells: Any, notation: Notation) -> None:
        self.update(cells)
        self.notation = notation


def number_in(row: Any, column: str, cell: Any, peers: Collection[str] = ()) -> Any:
    """Return the number that a cell spells in its file's notation, or else the cell.

    `peers` are the columns that are read as numbers. A decimal comma in one of them keeps a
    decimal point from being assumed.
    """
    is_written = isinstance(cell, str) and isinstance(row, Row)
    return row.notation.read_number(cell, column, row, peers) if is_written else cell


def is_date_in(row: object, column: str, text: str) -> bool:
    """Say whether a cell that could be any text is meant as a date. A version is none."""
    if not dates.THREE_NUMBERS.fullmatch(text):
        return dates.looks_like_date(text)
    if isinstance(row, Row):
        return row.notation.has_short_dates(text, column)
    return bool(dates.PADDED_DATE.fullmatch(text))


def describe_ambiguous_date(text: str, column: str, by_order: Mapping[str, datetime]) -> str:
    """Name the readings of a date, and the option for each."""
    ways = {f"--date-order {order}": when.date() for order, when in by_order.items()}
    return _describe_ambiguity(text, column, ways)


def date_in(row: object, column: str, text: str) -> datetime | None:
    """Return the date that a cell spells in its file's notation, or else None."""
    if isinstance(row, Row):
        return row.notation.read_date(text, column)
    by_order = dates.parse_by_order(text)
    return by_order["ymd"] if _is_unambiguous(by_order) else None


def is_compact_date_in(row: object, column: str, text: str) -> bool:
    """Say whether digits are a date and time. Ten of them could be Unix seconds of the 2030s."""
    if not dates.COMPACT_DATE.fullmatch(text):
        return False
    return len(text) > 10 or (isinstance(row, Row) and row.notation.has_compact_dates(text, column))


def refuse_repeated(row: object, column: str) -> NoReturn:
    """Stop a file with two columns of one name, or it would give only the rows where they agree."""
    problem = (
        f"two columns are called {column!r:.40}, and their cells differ. Only text can be joined: "
        "rename one of them"
    )
    if isinstance(row, Row):
        row.notation.ambiguity = problem
    raise BadRecord(problem)


def _describe_ambiguity(text: str, column: str, ways: Mapping[str, object]) -> str:
    choice = " and ".join(f"{value} with {option}" for option, value in ways.items())
    return f"{column!r:.40} holds {text!r:.60}, which is {choice}: give one of them"


def _is_unambiguous(by_order: Mapping[str, datetime]) -> bool:
    return len(by_order) == len(dates.ORDERS) and len(set(by_order.values())) == 1
