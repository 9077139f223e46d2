"""How a file writes its numbers and dates: as an option says, or as the file itself shows.

A column is settled only when a model reads it as such, so ids and unused columns stop nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, islice
from typing import Any, NoReturn

from streamspec.errors import BadRecord
from streamspec.records import cells, dates, numerals
from streamspec.records.source import JoinedCells

WITNESS_ROWS = 1000
"""Those in which a decimal mark is looked for. Dates in order may need the whole file."""


@dataclass
class Notation:
    decimal: str | None = None
    date_order: str | None = None
    rows: Callable[[], Iterable[Mapping[str, Any]]] = tuple
    """Reads the file afresh. A pipe has only the values that have gone by to show for itself."""
    separator: str = ","
    """Semicolons and bars come with either decimal mark. JSON and workbooks count as commas."""
    hint: str = ""
    """What else the user can try when a record lacks a field."""
    ambiguity: str = ""
    """Why the file must be read no further. Its source raises that between two records, since an
    error in the middle of one would keep the run from saving."""
    _marks: dict[str, str] = field(default_factory=dict)
    _shown: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    _wordy: set[str] = field(default_factory=set)
    _assumed: tuple[str, str] | None = None
    """A text, and its column, that was given a decimal point only as a rule."""
    _hours: dict[str, bool] = field(default_factory=dict)
    _orders: dict[str, set[str]] = field(default_factory=dict)

    def number(self, text: str, column: str, row: Any, peers: Collection[str]) -> float | str:
        """Text that is no number in the column's notation stays as it is."""
        mark = self.decimal or self._marks.get(column)
        if text.isdecimal() or (mark == "." and text.replace(".", "", 1).isdecimal()):
            return float(text)
        if type(text) is JoinedCells:
            refuse_repeated(row, column)
        if text[:1].isalpha() or not (readings := numerals.readings(text)):
            return text
        values = set(readings.values())
        if not mark and len(values) == len(readings):
            self._witness(row)
            mark = self._mark(text, column, peers)
            if mark:
                self._marks[column] = mark
            if mark == "," and self._assumed and column not in self._wordy:
                self._refuse_number(*self._assumed)
        if mark:
            return readings.get(mark, text)
        if len(values) > 1:
            self._refuse_number(text, column)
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

    def has_hours(self, text: str, column: str) -> bool:
        """Whether most of the column spells YYYYMMDDHH, as under 1% of Unix times do."""
        if column not in self._hours:
            texts = list(islice(self._texts(column), WITNESS_ROWS)) or [text]
            fits = [bool(dates.compact(each)) for each in texts if each.isdecimal()]
            self._hours[column] = 2 * sum(fits) > len(fits)
        return self._hours[column]

    def _refuse_number(self, text: str, column: str) -> NoReturn:
        readings = numerals.readings(text).items()
        self._refuse(text, column, {f"--decimal '{mark}'": f"{n:g}" for mark, n in readings})

    def _refuse(self, text: str, column: str, ways: Mapping[str, Any]) -> NoReturn:
        choice = " and ".join(f"{value} with {option}" for option, value in ways.items())
        self.ambiguity = f"{column!r:.40} holds {text!r:.60}, which is {choice}: give one of them"
        raise BadRecord(self.ambiguity)

    def _mark(self, text: str, column: str, peers: Collection[str]) -> str | None:
        """The mark that the column shows, or else a point if nothing in the file doubts it."""
        own = self._shown[column]
        if len(own) == 1:
            return next(iter(own))
        if self.separator in (";", "|"):
            return None
        if own:
            return "."
        if "," in text or any("," in self._shown[peer] for peer in set(peers) - self._wordy):
            return None
        if len(numerals.readings(text)) > 1:
            self._assumed = text, column
        return "."

    def _witness(self, current: Mapping[str, Any]) -> None:
        ahead = () if self._shown else islice(self.rows(), WITNESS_ROWS)
        for row in chain(ahead, [current]):
            for path, cell in cells.leaves(row):
                if isinstance(cell, str) and not cell.isdecimal() and not cells.is_gap(cell):
                    self._shown[column := cells.dotted(path)] |= self._shown_by(cell)
                    if not numerals.readings(cell):
                        self._wordy.add(column)

    def _shown_by(self, text: str) -> set[str]:
        if len(marks := set(numerals.readings(text))) != 1:
            return set()
        is_dotted = marks == {","} and "," not in text
        is_address = is_dotted and (self.separator == "," or text.count(".") == 3)
        return set() if is_address else marks

    def _orders_that_fit(self, column: str) -> set[str]:
        orders = set(dates.ORDERS)
        for text in self._texts(column):
            orders &= dates.readings(text).keys() or orders
        return orders

    def _texts(self, column: str) -> Iterator[str]:
        for row in self.rows():
            nested = (cell for path, cell in cells.leaves(row) if cells.dotted(path) == column)
            yield str(row[column] if column in row else next(nested, "")).strip()


class Row(dict[str, Any]):
    """A record from a file."""

    __slots__ = ("notation",)

    def __init__(self, cells: Any, notation: Notation) -> None:
        self.update(cells)
        self.notation = notation


def number_in(row: Any, column: str, cell: Any, peers: Collection[str] = ()) -> Any:
    """The number that a cell spells in its file's notation, or else the cell.

    `peers` are the columns that are read as numbers. A decimal comma in one of them keeps a
    decimal point from being assumed.
    """
    is_written = isinstance(cell, str) and isinstance(row, Row)
    return row.notation.number(cell, column, row, peers) if is_written else cell


def refuse_repeated(row: Any, column: str) -> NoReturn:
    """Stop the file, since reading on would learn just the rows in which the cells agree."""
    problem = (
        f"two columns are called {column!r:.40}, and their cells differ. Only text can be joined: "
        "rename one of them"
    )
    if isinstance(row, Row):
        row.notation.ambiguity = problem
    raise BadRecord(problem)


def is_compact_in(row: Any, column: str, text: str) -> bool:
    """Whether digits are a date and time. Ten of them could be Unix seconds of the 2030s."""
    if not dates.COMPACT.fullmatch(text):
        return False
    return len(text) > 10 or (isinstance(row, Row) and row.notation.has_hours(text, column))


def moment_in(row: Any, column: str, text: str) -> datetime | None:
    if isinstance(row, Row):
        return row.notation.moment(text, column)
    readings = dates.readings(text)
    return readings["ymd"] if _is_evident(readings) else None


def _is_evident(readings: Mapping[str, datetime]) -> bool:
    return len(readings) == len(dates.ORDERS) and len(set(readings.values())) == 1
