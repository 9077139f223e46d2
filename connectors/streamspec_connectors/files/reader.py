"""Open one file, or standard input, and split it into pieces by its format."""

import io
import logging
import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple, TextIO

from xopen import xopen

from streamspec.errors import BadSource
from streamspec_connectors.files import (
    arrays,
    formats,
    growing,
    layout,
    ldac,
    matrices,
    naming,
    parquet,
    preflib,
    tables,
    vocabularies,
    workbooks,
)
from streamspec_connectors.files.formats import Piece

BY_LINES: dict[str, Callable[[Iterator[str]], Iterator[Piece]]] = {
    "jsonl": formats.json_lines,
    "preflib": preflib.orders,
    "lines": formats.text_lines,
    "paragraphs": formats.paragraphs,
    "whole": formats.whole_file,
}
TABLES = {"csv": ",", "tsv": "\t"}
FORMATS = (*TABLES, "workbook", "json", "parquet", *naming.COUNTS, *BY_LINES)
SAMPLE_BYTES = 1 << 16
NO_HEADER = (
    ". If the table has no header, name its columns with --columns, such as "
    "--columns user,item,rating or --columns id,text"
)
ONE_COLUMN = "; if its cells were not told apart, give --separator"
NESTED_RECORDS = ". If an array holds the records, name it with --records"

log = logging.getLogger("streamspec.files")


class Structure(NamedTuple):
    """What the user has said of where a file's records are. Each applies to its own formats."""

    names: Sequence[str] = ()
    """The columns of a table that has no header."""
    separator: str | None = None
    sheet: str | None = None
    records: str | None = None
    """The key or dotted path of the JSON array that holds the records."""


@dataclass
class Reader:
    path: Path | None
    folder: Path | None
    """The source, if the file was found under it."""
    format: str | None
    encoding: str
    vocabulary: str | None
    has_fields: bool
    columns: Collection[str]
    structure: Structure = field(default_factory=Structure)
    own_arrays: Collection[str] = ()
    separator: str = ","
    """Known once the first piece is."""
    _has_header: bool = False
    _file: Any = None
    _warned: set[str] = field(default_factory=set)

    @property
    def is_pipe(self) -> bool:
        return not (self.path and self.path.is_file())

    def bytes_read(self) -> int:
        try:  # this may run in a display's thread, so it asks the system and not the buffer
            return os.lseek(self._file.fileno(), 0, os.SEEK_CUR)
        except (AttributeError, OSError, ValueError):
            return 0

    def suggest_option(self, first_row: dict[str, Any]) -> str:
        """What else to try, besides naming the field, if the file's records lack one."""
        if not self._has_header:
            has_array = any(isinstance(cell, list) for cell in first_row.values())
            return NESTED_RECORDS if has_array and not self.structure.records else ""
        if any(column in first_row for column in self.columns):
            return ""
        return NO_HEADER + ONE_COLUMN if len(first_row) == 1 else NO_HEADER

    def split_sheets(self) -> list["Reader"]:
        """A reader for each of several sheets, since any of them may gain rows; or just this."""
        structure = self.structure
        if structure.sheet != workbooks.EVERY_SHEET or self.is_pipe:
            return [self]
        with _reading() as stack:
            plain = self._open(stack)
            if not self._is_workbook(plain.peek(SAMPLE_BYTES)):
                return [self]
            columns = () if structure.names else self.columns
            titles = workbooks.every_sheet(self._seekable(plain, stack), columns)
        return [replace(self, structure=structure._replace(sheet=title)) for title in titles]

    def pieces(self) -> Iterator[Piece]:
        with _reading() as stack:
            yield from self._pieces(stack)

    def _is_workbook(self, start: bytes) -> bool:
        return self.format == "workbook" or (not self.format and start.startswith(workbooks.MAGIC))

    def _pieces(self, stack: ExitStack) -> Iterator[Piece]:
        plain = self._open(stack)
        start = plain.peek(SAMPLE_BYTES)[:SAMPLE_BYTES]
        self.separator, self._has_header = ",", False
        if (self.format or naming.format_by_name(self.path)) == "parquet" or (
            not self.format and start.startswith(parquet.MAGIC)
        ):
            within = self.path.relative_to(self.folder) if self.path and self.folder else Path()
            return parquet.rows(self._seekable(plain, stack), within.parent)
        if self._is_workbook(start):
            names, _, sheet, _ = self.structure
            self._has_header = not names
            file = self._seekable(plain, stack)
            return workbooks.rows(file, sheet, self.columns, names, self._warn)
        text = stack.enter_context(formats.open_text(plain, self.encoding))
        rest = formats.lines_of(text)
        head = _through_next_line(rest)
        format = self.format or self._format_of(head.first, start)
        taken = head.lines()
        if format == "json" or (format == "jsonl" and self.structure.records):
            wanted = arrays.Wanted(self.columns, self.own_arrays, self.structure.records)
            second = _Head(0, "")

            def read_second() -> str:
                nonlocal second
                second = _through_next_line(rest)
                return second.first

            if not arrays.is_json_lines(head.first, read_second, wanted):
                read = self._chunks(head.first + second.first, text, stack)
                return self._name_cells(arrays.records(read, wanted, bool(self.folder)))
            format, taken = "jsonl", chain(taken, second.lines())
        lines = growing.finished_lines(chain(taken, rest), self.path)
        if format in naming.COUNTS:
            return self._counts(format, self._again(lines, stack))
        if self.vocabulary and format == "lines":
            raise BadSource(f"--vocabulary needs a --format among {', '.join(naming.COUNTS)}")
        if format in TABLES:
            return self._table(lines, TABLES[format])
        return BY_LINES[format](lines)

    def _name_cells(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """With names for the columns, a JSON array of arrays is a table."""
        header = tables.Header(self.structure.names, is_given=True)
        for piece in pieces:
            is_row = len(header) and isinstance(piece.value, list) and not piece.problem
            yield header.make_piece(piece.line, piece.raw, piece.value) if is_row else piece

    def _format_of(self, first_line: str, start: bytes) -> str:
        names, separator, _, _ = self.structure
        is_json = "".join(first_line[:200].split()).removeprefix("[")[:2] in ("", "{", '{"')
        if (names or separator) and not is_json and not naming.format_by_name(self.path):
            return "csv"
        sample = io.StringIO(start.decode(self.encoding, "replace"), newline="")
        whole_lines = [line for line in sample if line.strip() and line.endswith(("\n", "\r"))]
        return naming.format_of(
            self.path, first_line, whole_lines, self.has_fields, self.columns, bool(self.folder)
        )

    def _table(self, lines: Iterator[str], usual: str) -> Iterator[Piece]:
        names, separator, _, _ = self.structure
        found, head = layout.find(lines, usual, self.columns, self.is_pipe, separator, len(names))
        self.separator, self._has_header = found.separator, not names
        return tables.rows(chain(head, lines), found, names)

    def _warn(self, message: str) -> None:
        """A file may be read several times, but each warning is given once."""
        if (message := f"{self.path or 'standard input'}: {message}") not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)

    def _seekable(self, plain: Any, stack: ExitStack) -> Any:
        """Parquet files and workbooks are read from their end."""
        if not self.is_pipe and plain is self._file:
            return plain
        shutil.copyfileobj(plain, copy := _scratch(stack))
        return copy

    def _chunks(self, taken: str, text: TextIO, stack: ExitStack) -> Callable[[], Iterator[str]]:
        """A way to read the text from its start twice, although a line may be of any length."""
        if not self.is_pipe:

            def reopen() -> Iterator[str]:
                again = stack.enter_context(formats.open_text(self._open(stack), self.encoding))
                return iter(partial(again.read, formats.READ_BYTES), "")

            return reopen
        # A pipe is read by lines, since its writer may be waiting for an answer. What the first
        # reading takes is kept in a temporary file for the second.
        live = chain([taken], iter(partial(text.readline, formats.READ_BYTES), ""))
        copy = io.TextIOWrapper(_scratch(stack), "utf-8", "surrogateescape", newline="")

        def record() -> Iterator[str]:
            for chunk in live:
                copy.write(chunk)
                yield chunk

        def replay() -> Iterator[str]:
            copy.seek(0)
            yield from iter(partial(copy.read, formats.READ_BYTES), "")
            yield from live

        return partial(next, iter([record(), replay()]))

    def _open(self, stack: ExitStack) -> Any:
        self._file = stack.enter_context(self.path.open("rb")) if self.path else sys.stdin.buffer
        return stack.enter_context(xopen(self._file, "rb", threads=0))

    def _again(self, lines: Iterator[str], stack: ExitStack) -> Callable[[], Iterator[str]]:
        """A way to read the lines from their start, as often as need be."""
        if not self.is_pipe:
            return lambda: formats.decoded(self._open(stack), self.encoding)
        copy = io.TextIOWrapper(_scratch(stack), "utf-8", "surrogateescape")
        copy.writelines(lines)

        def rewound() -> Iterator[str]:
            copy.seek(0)
            return formats.lines_of(copy)

        return rewound

    def _counts(self, format: str, lines: Callable[[], Iterator[str]]) -> Iterator[Piece]:
        vocabulary = vocabularies.load(self.vocabulary, self.path, self.encoding)
        if format.startswith("mm"):
            by_columns = format == "mm-transposed" if self.format else None
            return matrices.market(lines, vocabulary, by_columns)
        return (matrices.uci if format == "uci" else ldac.documents)(lines, vocabulary)


@contextmanager
def _reading() -> Iterator[ExitStack]:
    try:
        with ExitStack() as stack:
            yield stack
    except BadSource:
        raise
    except Exception as error:  # every decompressor has errors of its own
        raise BadSource(str(error) or type(error).__name__) from error


def _scratch(stack: ExitStack) -> Any:
    return stack.enter_context(TemporaryFile())


class _Head(NamedTuple):
    """Some blank lines, and the line after them or "" at the end of the file."""

    n_blank: int
    first: str

    def lines(self) -> Iterator[str]:
        return chain(repeat("\n", self.n_blank), filter(None, [self.first]))


def _through_next_line(lines: Iterator[str]) -> _Head:
    filled = (_Head(n, line) for n, line in enumerate(lines) if not line.isspace())
    return next(filled, _Head(0, ""))
