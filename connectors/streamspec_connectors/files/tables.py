"""Parse the rows of a table, allowing for stray quotes, repeated headers and a row of totals."""

import csv
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import islice

from streamspec.core.tokens import normalize_name
from streamspec.errors import BadSource
from streamspec.records.decoding import MAX_RECORD_LENGTH, TOO_LONG
from streamspec.records.source import REPEATED_SUFFIX, Column, JoinedCells, Original
from streamspec.records.spelling import fold_name
from streamspec_connectors.files.layout import TableLayout, split_rows
from streamspec_connectors.files.raw_records import RawRecord, make_blank_line, make_text_record

MAX_NAME_LENGTH = 200
"""A longer cell is not compared with the header, which keeps rows of text quick to read."""
MAX_FOOTER_ROWS = 10
"""A row of totals has fewer rows than this below it."""

_TOTALS_LABEL = re.compile(
    r"((grand |sub)?total[se]?|totaal|sum(me)?|gesamt(summe|ergebnis)?)"
    r"( (of|for) .*| général| general| ?\(.*\))?:?",
    re.IGNORECASE,
)


class TableHeader:
    r"""The names of a table's columns. `is_given` says that they came from the user.

    If several columns have one name, the last gets the cells of all of them, one on each line.
    The others are keyed by the name followed by `REPEATED_SUFFIX`.

    >>> TableHeader(["id", "note", "note"]).name_cells(["7", "pear", "fig"])["note"]
    'pear\nfig'
    """

    def __init__(self, names: Sequence[str], is_given: bool = False) -> None:
        self.columns = _number_repeats(names)
        """The names as they were written."""
        self._written_names, self._is_given = names, is_given
        self._names = [name.strip() for name in names]
        self._normalized_names = list(map(fold_name, names))
        self._keys = list(self._names)
        self._repeated_columns: dict[str, list[int]] = {}

        columns_by_name = defaultdict[str, list[int]](list)
        for column, name in enumerate(names):
            columns_by_name[normalize_name(name)].append(column)
        for columns in columns_by_name.values():
            key = self._names[columns[-1]]
            for column in columns[:-1]:
                self._keys[column] = key + REPEATED_SUFFIX
            if len(columns) > 1 and key:
                self._repeated_columns[key] = columns

    def __len__(self) -> int:
        return len(self._names)

    def name_cells(self, cells: Sequence[object]) -> dict[str, object]:
        """Map the names to the cells of a row of the right width."""
        row = dict(zip(self._keys, cells, strict=True))
        for key, columns in self._repeated_columns.items():
            if any(cells[column] != row[key] for column in columns):
                texts = (str(cells[i]) for i in columns if cells[i] not in (None, ""))
                row[key] = JoinedCells("\n".join(texts))
        return row

    def keep(self, cells: Sequence[object], is_untyped: bool = False) -> Original:
        """Keep a row of any width. A cell past the header's end is named by its position."""
        columns = self.columns
        if len(cells) != len(columns):
            n_cells = max((i + 1 for i, cell in enumerate(cells) if cell != ""), default=0)
            extra = (f"column_{i + 1}" for i in range(len(columns), n_cells))
            columns = _number_repeats([*self._written_names, *extra])
            cells = [*cells[: len(columns)], *[None] * (len(columns) - len(cells))]
        return Original(columns, cells, is_untyped)

    def make_record(self, line: int, text: str, cells: Sequence[object]) -> RawRecord:
        """Make a record of a row, with a problem if its width is wrong or it repeats the header."""
        width = len(self._names)
        if self._is_given and not any(cells[width:]):  # a separator may end each row
            cells = cells[:width]
        if len(cells) != width:
            origin = "--columns" if self._is_given else f"the header {','.join(self._names)!r:.80}"
            return RawRecord(line, text, text, f"{len(cells)} cells, but {origin} has {width}")
        if width > 1 and all(map(_matches_name, cells, self._normalized_names)):
            return RawRecord(line, text, text, "it repeats the header")
        return RawRecord(line, text, self.name_cells(cells))


def _number_repeats(names: Sequence[str]) -> tuple[Column, ...]:
    seen = Counter[str]()
    columns: list[Column] = []
    for name in names:
        seen[name] += 1
        columns.append(name if seen[name] == 1 else (name, seen[name]))
    return tuple(columns)


def _matches_name(cell: object, normalized_name: str) -> bool:
    return (
        isinstance(cell, str)
        and len(cell) <= MAX_NAME_LENGTH
        and fold_name(cell) == normalized_name
    )


def parse_table(
    lines: Iterator[str], layout: TableLayout, names: Sequence[str] = (), keeps_rows: bool = False
) -> Iterator[RawRecord]:
    """Yield the rows of a delimited table. `names` are the columns of one without a header.

    With `keeps_rows` the empty rows come too, and each row has its original cells.
    """
    header = TableHeader(names, is_given=True) if names else None
    return reject_totals(_parse_rows(lines, layout, header, keeps_rows))


class _LineFeed:
    """Feeds lines to a `csv.reader`, and takes back those that a stray quote made it swallow."""

    def __init__(self, numbered_lines: Iterator[tuple[int, str]]) -> None:
        self.consumed: list[tuple[int, str]] = []
        """The numbered lines of the current row."""
        self._unread = numbered_lines
        self._pushed_back: deque[tuple[int, str]] = deque()

    def next_line(self) -> str:
        """Return the next line, or "" at the end of the file."""
        numbered = self._pushed_back.popleft() if self._pushed_back else next(self._unread, (0, ""))
        self.consumed.append(numbered)
        if len(numbered[1]) > MAX_RECORD_LENGTH:
            raise csv.Error(TOO_LONG)
        return numbered[1]

    def push_back_all_but_first(self) -> None:
        later = [(number, line) for number, line in self.consumed[1:] if line]
        self._pushed_back.extendleft(reversed(later))
        del self.consumed[1:]


def _parse_rows(
    lines: Iterator[str], layout: TableLayout, header: TableHeader | None, keeps_rows: bool
) -> Iterator[RawRecord]:
    """Parse so that an unclosed quote costs its own line, and not the rest of the file."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_LENGTH))
    separator = layout.separator
    feed = _LineFeed(islice(enumerate(lines, 1), layout.n_title_lines, None))
    consumed = feed.consumed

    def new_reader() -> Iterator[list[str]]:
        fed_lines = iter(feed.next_line, "")
        return split_rows(fed_lines, separator, layout.skip_initial_space, strict=True)

    reader = new_reader()
    while True:
        consumed.clear()
        try:
            cells, problem = next(reader, None), ""
        except csv.Error as error:
            cells, problem = [], f"not CSV: {error}"
            feed.push_back_all_but_first()
            reader = new_reader()
        if cells is None:
            return
        if (problem or len(consumed) > 1) and separator == "\t" and header:
            # Many TSV writers never quote. If the lines are whole rows, a quote is a character.
            unquoted_rows = [line.rstrip("\r\n").split("\t") for _, line in consumed]
            if all(len(row) == len(header) for row in unquoted_rows):
                cells, problem = unquoted_rows[0], ""
                feed.push_back_all_but_first()

        record = make_text_record(consumed[0][0], "".join(line for _, line in consumed))
        problem = record.problem or problem
        if problem and header is None:
            raise BadSource(f"the header is {problem}")
        is_empty = not problem and not record.text.replace(separator, "").strip()
        if header is None:
            header = None if is_empty else TableHeader(cells)
            continue
        if is_empty and not keeps_rows:
            continue
        if problem:
            record = record._replace(problem=problem)
        elif not cells:
            record = make_blank_line(record.line)
        elif is_empty or (len(cells) > 1 and not any(map(str.strip, cells))):
            record = record._replace(value=None)  # stored positions count a row of quoted gaps
        else:
            record = header.make_record(record.line, record.text, cells)
        if keeps_rows and cells:
            record = record._replace(original=header.keep(cells, is_untyped=True))
        yield record


def reject_totals(records: Iterator[RawRecord]) -> Iterator[RawRecord]:
    """Pass on a table's rows, giving a problem to the rows of totals that close it.

    Only notes and further totals can follow such a row. If ordinary rows do, then "Total" is just
    a name in this table, both there and further down.
    """
    for record in records:
        if not _looks_like_totals(record):
            yield record
            continue
        below = list(islice(records, MAX_FOOTER_ROWS))
        is_footer = len(below) < MAX_FOOTER_ROWS and all(
            _looks_like_totals(row) or len(_nonempty_cells(row)) < 2 for row in below
        )
        for row in (record, *below):
            if is_footer and _looks_like_totals(row):
                yield row._replace(problem="it is a row of totals")
            else:
                yield row
        yield from records


def _looks_like_totals(record: RawRecord) -> bool:
    """Tell whether a row has a label such as "Total", followed only by numbers."""
    start = record.text[:100].lower()
    if "tota" not in start and "sum" not in start and "gesamt" not in start:  # the fast path
        return False
    cells = _nonempty_cells(record)
    if len(cells) < 2 or any(map(str.isalpha, "".join(cells[1:]))):
        return False
    return bool(_TOTALS_LABEL.fullmatch(cells[0]))


def _nonempty_cells(record: RawRecord) -> list[str]:
    if not isinstance(record.value, dict):
        return []
    texts = (str(cell).strip() for cell in record.value.values())
    return [text for text in texts if text]
