"""Read the dates among a row's features, with their clock times and zones as they are written."""

import logging
from datetime import UTC, date, datetime

from streamspec.errors import BadRecord, excerpt
from streamspec.records import cells, dates
from streamspec.records.fields import read_time
from streamspec.records.notation import (
    UNKNOWN_ORDER,
    Row,
    date_in,
    describe_ambiguous_date,
    is_date_in,
)

MAX_WARNINGS = 100

log = logging.getLogger(__name__)


def require_date(row: object, name: str, cell: object) -> date | None:
    """Read a cell of a column that is known to hold dates. A number is a Unix time.

    A gap gives None, and anything else that is no date raises `BadRecord`.

    >>> str(require_date({}, "day", 1_700_000_000)), require_date({}, "day", "n/a")
    ('2023-11-14 22:13:20+00:00', None)
    """
    if isinstance(cell, str) and (when := dates.parse_iso(cell)):
        return when
    if cells.is_missing(cell):
        return None
    time = read_time(row, name, cell)
    return time if isinstance(time, date) else datetime.fromtimestamp(time, UTC)


class DateFinder:
    """Finds the dates in text that may be anything, and warns once of each column that loses some.

    An ambiguous date stops a file only if the user has asked for its column. Otherwise it is
    missing, so that it is never misread, and a column that nobody cares for stops nothing.
    """

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def read(self, row: object, name: str, text: str, where: str, is_named: bool) -> object:
        """Return a text's date, None if that cannot be read, or the text if it is no date."""
        if text.isalpha() or not is_date_in(row, name, text):
            return text
        if is_named or not isinstance(row, Row):
            when = date_in(row, name, text)
        else:
            by_order = row.notation.find_dates(text, name)
            if len(by_order) > 1:
                # Even 01/01/24 is left out, or a column would keep just its few such dates.
                if len(set(by_order.values())) > 1:
                    self._warn(where, name, describe_ambiguous_date(text, name, by_order))
                return None
            when = next(iter(by_order.values()), None)
        if when is None:
            is_unordered = not isinstance(row, Row) and dates.parse_by_order(text)
            problem = f"{name!r:.40} holds {excerpt(text)}, "
            problem += UNKNOWN_ORDER if is_unordered else "which is no valid date"
            if is_named and is_unordered:
                raise BadRecord(problem)
            self._warn(where, name, problem)
        return when

    def _warn(self, where: str, name: str, problem: str) -> None:
        if name not in self._warned and len(self._warned) < MAX_WARNINGS:
            self._warned.add(name)
            log.warning("%s: %s. Such dates count as missing", where, problem)
