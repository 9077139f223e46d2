"""Split an open text file into records."""

import csv
from collections import deque
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple, TextIO

from streamspec.errors import BadRecord, BadSource
from streamspec.runner.decoding import LONGEST_RECORD, TOO_LONG, json_object
from streamspec.runner.source import REPEATED


class Piece(NamedTuple):
    line: int
    raw: str
    value: Any = None
    problem: str = ""


def lines_of(file: TextIO) -> Iterator[str]:
    """Each line; of one that is too long, just enough to show that it is."""
    while line := file.readline(LONGEST_RECORD + 1):
        rest = line
        while len(rest) > LONGEST_RECORD and not rest.endswith("\n"):
            rest = file.readline(LONGEST_RECORD + 1)
        yield line


def text_lines(lines: Iterator[str]) -> Iterator[Piece]:
    return (_piece(n, line) for n, line in enumerate(lines, 1) if not line.isspace())


def paragraphs(lines: Iterator[str]) -> Iterator[Piece]:
    for blank, run in groupby(enumerate(lines, 1), lambda numbered: numbered[1].isspace()):
        if not blank:
            yield from _joined(run)


def whole_file(lines: Iterator[str]) -> Iterator[Piece]:
    return _joined(enumerate(lines, 1))


def json_lines(lines: Iterator[str]) -> Iterator[Piece]:
    for piece in text_lines(lines):
        try:
            yield piece if piece.problem else piece._replace(value=json_object(piece.raw))
        except BadRecord as error:
            yield piece._replace(problem=str(error))


def table(lines: Iterator[str], delimiter: str) -> Iterator[Piece]:
    """Rows by the names in the first. One unclosed quote costs one line, not the rest of them."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))
    numbered, header = enumerate(lines, 1), None
    again: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def take() -> str:
        taken.append(again.popleft() if again else next(numbered, (0, "")))
        if len(taken[-1][1]) > LONGEST_RECORD:
            raise csv.Error(TOO_LONG)
        return taken[-1][1]

    while True:
        taken.clear()
        try:
            row = next(csv.reader(iter(take, ""), delimiter=delimiter, strict=True), None)
            problem = ""
        except csv.Error as error:
            row, problem = [], f"not CSV: {error}"
        if row is None:
            return
        # Many TSV writers do not quote, so there a quote that makes trouble is just a character.
        plain = [line.rstrip("\r\n").split("\t") for _, line in taken[: 1 if problem else None]]
        unquoted = delimiter == "\t" and header and {len(cells) for cells in plain} == {len(header)}
        if problem or (unquoted and len(taken) > 1):
            again.extendleft(entry for entry in reversed(taken[1:]) if entry[1])
            del taken[1:]
            row, problem = (plain[0], "") if unquoted else (row, problem)
        piece = _piece(taken[0][0], "".join(line for _, line in taken))
        piece = piece._replace(problem=piece.problem or problem)
        if piece.problem and header is None:
            raise BadSource(f"the header is {piece.problem}")
        if piece.problem:
            yield piece
        elif not piece.raw.replace(delimiter, "").strip():
            continue
        elif header is None:
            header = [name.strip() for name in row]
            last = {name: i for i, name in enumerate(header)}
            keys = [name + REPEATED * (i < last[name]) for i, name in enumerate(header)]
        elif len(header) > 1 and [cell.strip().lstrip("\ufeff") for cell in row] == header:
            yield piece._replace(problem="it repeats the header")
        elif len(row) != len(header):
            problem = f"{len(row)} cells, but the header {delimiter.join(header)!r:.80} has"
            yield piece._replace(problem=f"{problem} {len(header)}")
        else:
            yield piece._replace(value=dict(zip(keys, row, strict=True)))


def _joined(numbered: Iterator[tuple[int, str]]) -> Iterator[Piece]:
    parts, size, first = [], 0, 0
    for number, line in numbered:
        first = first or number
        if size <= LONGEST_RECORD:
            parts.append(line)
            size += len(line)
    if (text := "".join(parts)).strip():
        yield _piece(first, text)


def _piece(line: int, raw: str) -> Piece:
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
