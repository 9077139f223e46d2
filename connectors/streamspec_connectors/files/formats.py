"""Split an open text file into records."""

import io
from collections.abc import Iterator
from itertools import groupby
from typing import Any, BinaryIO, NamedTuple, TextIO

from streamspec.errors import BadRecord, BadSource
from streamspec.records.decoding import LONGEST_RECORD, TOO_LONG, json_object

COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
READ_BYTES = 1 << 18
"""The most at once. A thread that waits for the GIL starts its wait afresh at every read."""
LARGEST_CLAIM = 10**10
"""The most rows, columns or entries that a file's header may claim."""


class Piece(NamedTuple):
    line: int
    """Or, where records are not lines, the number of the row or document."""
    raw: str
    value: Any = None
    """None, without a problem, is no record."""
    problem: str = ""


def check_claim(size: int, noun: str, limit: int = LARGEST_CLAIM) -> None:
    """Refuse a file whose header claims more than the limit."""
    if size > limit:
        raise BadSource(
            f"its header claims {size:,} {noun}, and the limit is {limit:,}: mend the header, or "
            "split the file"
        )


def uncompressed(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(COMPRESSED) else name


def decoded(file: BinaryIO, encoding: str) -> Iterator[str]:
    with open_text(file, encoding) as text:
        yield from lines_of(text)


def open_text(file: BinaryIO, encoding: str) -> TextIO:
    text = io.TextIOWrapper(file, encoding, "surrogateescape", newline="")
    text._CHUNK_SIZE = READ_BYTES  # type: ignore[attr-defined]
    return text


def lines_of(file: TextIO) -> Iterator[str]:
    """Each line; of one that is too long, just enough to show that it is."""
    while line := file.readline(LONGEST_RECORD + 1):
        yield line  # before the rest is dropped, since the caller may go on with the file itself
        while len(line) > LONGEST_RECORD and not line.endswith("\n"):
            line = file.readline(LONGEST_RECORD + 1)


def text_lines(lines: Iterator[str]) -> Iterator[Piece]:
    return (piece_of(n, line) for n, line in enumerate(lines, 1) if not line.isspace())


def paragraphs(lines: Iterator[str]) -> Iterator[Piece]:
    for blank, run in groupby(enumerate(lines, 1), lambda numbered: numbered[1].isspace()):
        if not blank:
            yield from _joined(run)


def whole_file(lines: Iterator[str]) -> Iterator[Piece]:
    return _joined(enumerate(lines, 1))


def json_lines(lines: Iterator[str]) -> Iterator[Piece]:
    for piece in text_lines(lines):
        try:
            yield piece if piece.problem else Piece(piece.line, piece.raw, json_object(piece.raw))
        except BadRecord as error:
            yield piece._replace(problem=str(error))


def _joined(numbered: Iterator[tuple[int, str]]) -> Iterator[Piece]:
    parts, size, first = [], 0, 0
    for number, line in numbered:
        first = first or number
        if size <= LONGEST_RECORD:
            parts.append(line)
            size += len(line)
    if (text := "".join(parts)).strip():
        yield piece_of(first, text)


def piece_of(line: int, raw: str) -> Piece:
    if len(raw) > LONGEST_RECORD:
        return Piece(line, raw[:1000], problem=TOO_LONG)
    raw = raw.rstrip("\r\n")
    try:
        raw.encode()  # bytes that did not decode were kept as lone surrogates
        legible = "\0" not in raw
    except UnicodeEncodeError:
        legible = False
    problem = "" if legible else "not text in the expected encoding; name another with --encoding"
    return Piece(line, raw, raw, problem)
