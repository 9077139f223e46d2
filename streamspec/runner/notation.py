"""How a file writes its numbers and dates: as an option says, or as the file itself shows.

A column is settled only when a model reads it as such, so ids and unused columns stop nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import Any, NoReturn

from streamspec.errors import BadRecord
from streamspec.runner import cells, dates, numerals

WITNESS_ROWS = 1000
"""Those in which a decimal mark is looked for. Dates in order may need the whole file."""


@dataclass
class Notation:
    decimal: str | None = None
    date_order: str | None = None
    rows: Callable[[], Iterable[Mapping[str, Any]]] = tuple
    """Reads the file afresh. A pipe has only the values that have gone by to show for itself."""
    has_points: bool = True
    """Whether the format has decimal points as a rule, as JSON and comma-separated values do."""
    ambiguity: str = ""
    """Why the file must be read no further. Its source raises that between two records, since an
    error in the middle of one would keep the run from saving."""
    _marks: dict[str, str] = field(default_factory=dict)
    _orders: dict[str, set[str]] = field(default_factory=dict)

    def number(self, text: str, column: str) -> float | str:
        """Text that is no number in the column's notation stays as it is."""
        mark = self.decimal or self._marks.get(column)
        if text.isdecimal() or (mark == "." and text.replace(".", "", 1).isdecimal()):
            return float(text)
        if text[:1].isalpha() or not (readings := numerals.readings(text)):
            return text
        values = set(readings.values())
        if not mark and len(values) == len(readings) and (mark := self._mark(text, column)):
            self._marks[column] = mark
        if mark:
            return readings.get(mark, text)
        if len(values) > 1:
            ways = {f"--decimal '{mark}'": f"{value:g}" for mark, value in readings.items()}
            self._refuse(text, column, ways)
        return values.pop()

    def moment(self, text: str, column: str) -> datetime | None:
        readings = dates.readings(text)
        if self.date_order:
            return readings.get(self.date_order)
        if not readings or _is_evident(readings):
            return next(iter(readings.values()), None)
        if column not in self._orders:
            self._orders[column] = self._orders_that_fit(column)
        self._orders[column] &= readings.keys()
        fitting = {order: readings[order] for order in sorted(self._orders[column] or readings)}
        if len(moments := set(fitting.values())) > 1:
            self._refuse(
                text, column, {f"--date-order {o}": at.date() for o, at in fitting.items()}
            )
        return moments.pop()

    def _refuse(self, text: str, column: str, ways: Mapping[str, Any]) -> NoReturn:
        choice = " and ".join(f"{value} with {option}" for option, value in ways.items())
        self.ambiguity = f"{column!r:.40} holds {text!r:.60}, which is {choice}: give one of them"
        raise BadRecord(self.ambiguity)

    def _mark(self, text: str, column: str) -> str | None:
        """The one that the column shows, or else the one that all columns of numbers show."""
        by_column, common = self._marks_shown
        own = by_column.get(column, set()) | self._shown_by(text)
        if len(own) == 1:
            return own.pop()
        if not self.has_points:
            return next(iter(common)) if len(common) == 1 and not own else None
        is_point = own or common == {"."} or ("," not in text and "," not in common)
        return "." if is_point else None

    @cached_property
    def _marks_shown(self) -> tuple[dict[str, set[str]], set[str]]:
        shown, wordy = defaultdict[str, set[str]](set), set[str]()
        for row in islice(self.rows(), WITNESS_ROWS):
            for path, cell in cells.leaves(row):
                if isinstance(cell, str) and not cell.isdecimal() and not cells.is_gap(cell):
                    shown[column := cells.dotted(path)] |= self._shown_by(cell)
                    if not numerals.readings(cell):
                        wordy.add(column)
        return shown, {mark for column in shown.keys() - wordy for mark in shown[column]}

    def _shown_by(self, text: str) -> set[str]:
        if len(marks := set(numerals.readings(text))) != 1:
            return set()
        is_address = self.has_points and marks == {","} and "," not in text  # as 10.100.100.200
        return set() if is_address else marks

    def _orders_that_fit(self, column: str) -> set[str]:
        orders = set(dates.ORDERS)
        for row in self.rows():
            with suppress(StopIteration):
                nested = (cell for path, cell in cells.leaves(row) if cells.dotted(path) == column)
                cell = row[column] if column in row else next(nested)
                orders &= dates.readings(str(cell)).keys() or orders
        return orders


class Row(dict[str, Any]):
    """A record from a file."""

    __slots__ = ("notation",)

    def __init__(self, cells: Any, notation: Notation) -> None:
        self.update(cells)
        self.notation = notation


def number_in(row: Any, column: str, cell: Any) -> Any:
    """The number that a cell spells in its file's notation, or else the cell."""
    is_written = isinstance(cell, str) and isinstance(row, Row)
    return row.notation.number(cell, column) if is_written else cell


def moment_in(row: Any, column: str, text: str) -> datetime | None:
    if isinstance(row, Row):
        return row.notation.moment(text, column)
    readings = dates.readings(text)
    return readings["ymd"] if _is_evident(readings) else None


def _is_evident(readings: Mapping[str, datetime]) -> bool:
    return len(readings) == len(dates.ORDERS) and len(set(readings.values())) == 1
