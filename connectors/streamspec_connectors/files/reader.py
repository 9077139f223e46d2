"""Read one file, or standard input, with the parser of its format."""

import io
import logging
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple, TextIO

from streamspec.errors import BadSource
from streamspec_connectors.files import (
    bag_of_words,
    json_documents,
    parquet,
    raw_records,
    workbooks,
)
from streamspec_connectors.files.detection import (
    BAG_OF_WORDS_FORMATS,
    detect_format_by_name,
    detect_text_format,
)
from streamspec_connectors.files.inputs import (
    FileInput,
    Rereadable,
    drop_unfinished_line,
    is_regular_file,
    open_input,
    read_lines,
)
from streamspec_connectors.files.layout import detect_layout
from streamspec_connectors.files.preflib import parse_preflib
from streamspec_connectors.files.raw_records import RawRecord
from streamspec_connectors.files.tables import TableHeader, parse_table
from streamspec_connectors.files.vocabularies import load_vocabulary

LINE_PARSERS: dict[str, Callable[[Iterator[str]], Iterator[RawRecord]]] = {
    "jsonl": raw_records.parse_json_lines,
    "preflib": parse_preflib,
    "paragraphs": raw_records.parse_paragraphs,
    "whole": raw_records.parse_whole_file,
}
DEFAULT_SEPARATORS = {"csv": ",", "tsv": "\t"}
FORMATS = (
    *(*DEFAULT_SEPARATORS, "workbook", "json", "parquet"),
    *(*BAG_OF_WORDS_FORMATS, "lines", *LINE_PARSERS),
)
SAMPLE_BYTES = 1 << 16
"""The most that is looked at to detect a format."""

COLUMNS_HINT = (
    ". If the table has no header, name its columns with --columns, such as "
    "--columns user,item,rating or --columns id,text"
)
SEPARATOR_HINT = "; if its cells were not told apart, give --separator"
RECORDS_HINT = ". If an array holds the records, name it with --records"

log = logging.getLogger("streamspec.files")


class StructureOptions(NamedTuple):
    """The options that say where a file's records are. Each applies only to some formats."""

    names: Sequence[str] = ()
    """The columns of a table that has no header."""
    separator: str | None = None
    sheet: str | None = None
    records: str | None = None
    """The key or dotted path of the JSON array that holds the records."""


@dataclass
class FileReader:
    """Parses one file, or standard input if `path` is None. `FileSource` explains the options."""

    path: Path | None
    folder: Path | None
    """The source folder, if the file was found under one."""
    format: str | None
    encoding: str
    vocabulary: str | None
    has_fields: bool
    structure: StructureOptions
    columns: Collection[str] = ()
    own_arrays: Collection[str] = ()
    keeps_rows: bool = False
    separator: str = ","
    """That of a delimited table, as detected by the time that the first record is yielded."""
    _has_header: bool = False
    _input: FileInput | None = None
    _warnings_given: set[str] = field(default_factory=set)

    @property
    def is_pipe(self) -> bool:
        """Whether the input can be read only once."""
        return not is_regular_file(self.path)

    def read(self) -> Generator[RawRecord, None, None]:
        """Yield the records from the start of the file."""
        with open_input(self.path, self.encoding) as file:
            self._input = file
            yield from self._parse(file)

    def split_by_sheet(self) -> list["FileReader"]:
        """Return a reader for each sheet if all sheets are to be read, or else just this reader.

        Any sheet may gain rows, so each needs a position of its own.
        """
        if self.structure.sheet != workbooks.ALL_SHEETS or self.is_pipe:
            return [self]
        with open_input(self.path, self.encoding) as file:
            binary = file.open_binary()
            if not self._is_workbook(binary.peek(SAMPLE_BYTES)):
                return [self]
            columns = () if self.structure.names else self.columns
            titles = workbooks.list_sheets(file.as_seekable(binary), columns)
        return [replace(self, structure=self.structure._replace(sheet=title)) for title in titles]

    def bytes_read(self) -> int:
        """How much of the input has been read."""
        return self._input.bytes_read() if self._input else 0

    def suggest_option(self, first_row: Mapping[str, object]) -> str:
        """Return a hint to append to the error for a missing field, or "" if there is none."""
        if not self._has_header:
            has_array = any(isinstance(cell, list) for cell in first_row.values())
            return RECORDS_HINT if has_array and not self.structure.records else ""
        if any(column in first_row for column in self.columns):
            return ""
        return COLUMNS_HINT + SEPARATOR_HINT if len(first_row) == 1 else COLUMNS_HINT

    def _parse(self, file: FileInput) -> Iterator[RawRecord]:
        binary = file.open_binary()
        first_bytes = binary.peek(SAMPLE_BYTES)[:SAMPLE_BYTES]
        self.separator, self._has_header = ",", False
        if self._is_parquet(first_bytes):
            subfolder = Path()
            if self.path and self.folder:
                subfolder = self.path.relative_to(self.folder).parent
            return parquet.parse_parquet(file.as_seekable(binary), subfolder, self.keeps_rows)
        if self._is_workbook(first_bytes):
            names, sheet = self.structure.names, self.structure.sheet
            self._has_header = not names
            seekable = file.as_seekable(binary)
            return workbooks.parse_workbook(
                seekable, sheet, self.columns, names, self._warn_once, self.keeps_rows
            )
        return self._parse_text(file, file.as_text(binary), first_bytes)

    def _is_parquet(self, first_bytes: bytes) -> bool:
        if self.format:
            return self.format == "parquet"
        return detect_format_by_name(self.path) == "parquet" or first_bytes.startswith(
            parquet.MAGIC
        )

    def _is_workbook(self, first_bytes: bytes) -> bool:
        if self.format:
            return self.format == "workbook"
        return first_bytes.startswith(workbooks.MAGIC)

    def _parse_text(self, file: FileInput, text: TextIO, first_bytes: bytes) -> Iterator[RawRecord]:
        lookahead = _Lookahead(read_lines(text))
        first_line = lookahead.peek_next()
        format = self.format or self._detect_format(first_line, first_bytes)
        if format == "json" or (format == "jsonl" and self.structure.records):
            hints = json_documents.RecordHints(
                self.columns, self.own_arrays, self.structure.records
            )
            if not json_documents.is_json_lines(first_line, lookahead.peek_next, hints):
                read_chunks = file.rereadable_chunks(lookahead.peeked_text(), text)
                return self._parse_json_document(read_chunks, hints)
            format = "jsonl"

        lines = drop_unfinished_line(lookahead.all_lines(), self.path)
        if format in BAG_OF_WORDS_FORMATS:
            return self._parse_bag_of_words(format, file.rereadable_lines(lines))
        if self.vocabulary and format == "lines":
            raise BadSource(
                f"--vocabulary needs a --format among {', '.join(BAG_OF_WORDS_FORMATS)}"
            )
        if format in DEFAULT_SEPARATORS:
            return self._parse_table(lines, DEFAULT_SEPARATORS[format])
        if format == "lines":
            return raw_records.parse_lines(lines, self.keeps_rows)
        return LINE_PARSERS[format](lines)

    def _detect_format(self, first_line: str, first_bytes: bytes) -> str:
        lines = io.StringIO(first_bytes.decode(self.encoding, "replace"), newline="")
        return detect_text_format(
            self.path,
            first_line,
            [line for line in lines if line.strip() and line.endswith(("\n", "\r"))],
            columns=self.columns,
            has_fields=self.has_fields,
            has_table_options=bool(self.structure.names or self.structure.separator),
            in_folder=self.folder is not None,
        )

    def _parse_json_document(
        self, read_chunks: Rereadable, hints: json_documents.RecordHints
    ) -> Iterator[RawRecord]:
        """Parse a document. If the user has named columns, an array of arrays is a table."""
        names = self.structure.names
        header = TableHeader(names, is_given=True)
        may_be_one_record = self.folder is not None
        for record in json_documents.parse_document(read_chunks, hints, may_be_one_record):
            if names and isinstance(record.value, list) and not record.problem:
                row = header.make_record(record.line, record.text, record.value)
                yield row._replace(original=header.keep(record.value)) if self.keeps_rows else row
            else:
                yield record

    def _parse_table(self, lines: Iterator[str], default_separator: str) -> Iterator[RawRecord]:
        names, separator = self.structure.names, self.structure.separator
        layout, head = detect_layout(
            lines, default_separator, self.columns, self.is_pipe, separator, len(names)
        )
        self.separator, self._has_header = layout.separator, not names
        return parse_table(chain(head, lines), layout, names, self.keeps_rows)

    def _parse_bag_of_words(self, format: str, reread: Rereadable) -> Iterator[RawRecord]:
        vocabulary = load_vocabulary(self.vocabulary, self.path, self.encoding)
        if format == "uci":
            return bag_of_words.parse_uci(reread, vocabulary)
        if format == "ldac":
            return bag_of_words.parse_ldac(reread, vocabulary)
        # Only an explicit --format fixes the orientation of the matrix.
        transposed = (format == "mm-transposed") if self.format else None
        return bag_of_words.parse_matrix_market(reread, vocabulary, transposed)

    def _warn_once(self, message: str) -> None:
        """Log a warning, unless an earlier pass over the file has done so."""
        message = f"{self.path or 'standard input'}: {message}"
        if message not in self._warnings_given:
            self._warnings_given.add(message)
            log.warning("%s", message)


class _Lookahead:
    """Lets the first non-blank lines of a stream be inspected, and then be read with the rest."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._unread = lines
        self._peeked: list[tuple[int, str]] = []  # each after its number of preceding blank lines

    def peek_next(self) -> str:
        """Return the next non-blank line that has not been peeked at, or "" at the end."""
        for n_blank, line in enumerate(self._unread):
            if not line.isspace():
                self._peeked.append((n_blank, line))
                return line
        return ""

    def peeked_text(self) -> str:
        return "".join(line for _, line in self._peeked)

    def all_lines(self) -> Iterator[str]:
        """Return the lines from the start, with the blank ones, so that line numbers are right."""
        peeked = [chain(repeat("\n", n_blank), [line]) for n_blank, line in self._peeked]
        return chain(*peeked, self._unread)
