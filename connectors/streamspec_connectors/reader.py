"""Open one file, or standard input, and split it into pieces by its format."""

import io
import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from xopen import xopen

from streamspec.errors import BadSource
from streamspec_connectors import (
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
)
from streamspec_connectors.formats import Piece

BY_LINES: dict[str, Callable[[Iterator[str]], Iterator[Piece]]] = {
    "jsonl": formats.json_lines,
    "preflib": preflib.orders,
    "lines": formats.text_lines,
    "paragraphs": formats.paragraphs,
    "whole": formats.whole_file,
}
TABLES = {"csv": ",", "tsv": "\t"}
FORMATS = (*TABLES, "parquet", *naming.COUNTS, *BY_LINES)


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
    separator: str = ","
    """Known once the first piece is."""
    _file: Any = None

    @property
    def is_pipe(self) -> bool:
        return not (self.path and self.path.is_file())

    def bytes_read(self) -> int:
        try:  # this may run in a display's thread, so it asks the system and not the buffer
            return os.lseek(self._file.fileno(), 0, os.SEEK_CUR)
        except (AttributeError, OSError, ValueError):
            return 0

    def pieces(self) -> Iterator[Piece]:
        try:
            with ExitStack() as stack:
                yield from self._pieces(stack)
        except BadSource:
            raise
        except Exception as error:  # every decompressor has errors of its own
            raise BadSource(str(error) or type(error).__name__) from error

    def _pieces(self, stack: ExitStack) -> Iterator[Piece]:
        plain = self._open(stack)
        if (self.format or naming.format_by_name(self.path)) == "parquet" or (
            not self.format and plain.peek(len(parquet.MAGIC)).startswith(parquet.MAGIC)
        ):
            if self.is_pipe or plain is not self._file:  # Parquet is read from its end
                shutil.copyfileobj(plain, copy := _scratch(stack))
                plain = copy
            within = self.path.relative_to(self.folder) if self.path and self.folder else Path()
            return parquet.rows(plain, within.parent)
        lines = growing.finished_lines(formats.decoded(plain, self.encoding), self.path)
        blanks, first = _first_line(lines)
        lines = chain(repeat("\n", blanks), first, lines)
        format = self.format or naming.format_of(
            self.path, "".join(first), self.has_fields, self.columns, bool(self.folder)
        )
        if format in naming.COUNTS:
            return self._counts(format, self._again(lines, stack))
        if self.vocabulary and format == "lines":
            raise BadSource(f"--vocabulary needs a --format among {', '.join(naming.COUNTS)}")
        if format in TABLES:
            found, head = layout.find(lines, TABLES[format], self.columns, self.is_pipe)
            self.separator = found.separator
            return tables.rows(chain(head, lines), found)
        return BY_LINES[format](lines)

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


def _scratch(stack: ExitStack) -> Any:
    return stack.enter_context(TemporaryFile())


def _first_line(lines: Iterator[str]) -> tuple[int, list[str]]:
    """How many blank lines come first, and the line after them if there is one."""
    return next(((n, [line]) for n, line in enumerate(lines) if not line.isspace()), (0, []))
