"""The record that every parser yields, and the parsers of plain text and JSON Lines."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from streamspec.errors import BadRecord, BadSource
from streamspec.records.decoding import MAX_RECORD_LENGTH, TOO_LONG, parse_json_object
from streamspec.records.source import Counts, Original

MAX_DECLARED_SIZE = 10**10
"""The most rows, columns or entries that a file's header may declare."""
TRUNCATED_LENGTH = 1000
"""The characters kept of a record that is too long. Stored checksums depend on this number."""
WRONG_ENCODING = "not text in the expected encoding; name another with --encoding"
TEXT_COLUMN, UNPARSED_COLUMN = "text", "unparsed"


class RawRecord(NamedTuple):
    """A record as a parser yields it, before it has a stream position."""

    line: int
    """The number of its first line or, in a format without lines, of its row or document."""
    text: str
    """The record as written. Resumption checksums this, and a rejection quotes it."""
    value: Any = None
    """The parsed record. If it is None and there is no problem, it is counted but not read."""
    problem: str = ""
    original: Original | None = None
    """Its cells as they were, from a parser of tables that was told to keep them."""


def find_original(record: RawRecord) -> Original:
    """Return a record's cells as they were. One that has no fields is a single cell."""
    value = record.value
    if record.original is not None:
        return record.original
    if type(value) is dict:
        return Original(tuple(value), list(value.values()))
    if record.problem:
        return Original((UNPARSED_COLUMN,), [record.text])
    return Original((TEXT_COLUMN,), [record.text if isinstance(value, Counts) else value])


def make_text_record(line: int, text: str) -> RawRecord:
    """Make a record whose value is its text, with a problem if that is too long or undecodable."""
    if len(text) > MAX_RECORD_LENGTH:
        return RawRecord(line, text[:TRUNCATED_LENGTH], problem=TOO_LONG)
    text = text.rstrip("\r\n")
    try:
        text.encode()  # fails on the lone surrogates that stand for undecodable bytes
        is_valid = "\0" not in text
    except UnicodeEncodeError:
        is_valid = False
    return RawRecord(line, text, text, "" if is_valid else WRONG_ENCODING)


def check_declared_size(size: int, noun: str, limit: int = MAX_DECLARED_SIZE) -> None:
    """Refuse a file whose header declares more than `limit` of something."""
    if size > limit:
        raise BadSource(
            f"its header claims {size:,} {noun}, and the limit is {limit:,}: correct the header, "
            "or split the file"
        )


def make_blank_line(line: int) -> RawRecord:
    """Make the record of a line that has no cells at all."""
    return RawRecord(line, "", original=Original())


def parse_lines(lines: Iterator[str], keeps_rows: bool = False) -> Iterator[RawRecord]:
    """Yield a record for each line that is not blank, or with `keeps_rows` for every line."""
    for number, line in enumerate(lines, 1):
        if not line.isspace():
            yield make_text_record(number, line)
        elif keeps_rows:
            yield make_blank_line(number)


def parse_paragraphs(lines: Iterator[str]) -> Iterator[RawRecord]:
    """Yield a record for each run of lines that are not blank."""
    for is_blank, run in groupby(enumerate(lines, 1), lambda numbered: numbered[1].isspace()):
        if not is_blank:
            yield from _join_lines(run)


def parse_whole_file(lines: Iterator[str]) -> Iterator[RawRecord]:
    """Yield all the text as one record, unless it is blank."""
    return _join_lines(enumerate(lines, 1))


def parse_json_lines(lines: Iterator[str]) -> Iterator[RawRecord]:
    """Yield the JSON object on each line that is not blank."""
    for record in parse_lines(lines):
        if record.problem:
            yield record
            continue
        try:
            yield RawRecord(record.line, record.text, parse_json_object(record.text))
        except BadRecord as error:
            yield record._replace(problem=str(error))


def _join_lines(numbered_lines: Iterator[tuple[int, str]]) -> Iterator[RawRecord]:
    parts, length, first_number = [], 0, 0
    for number, line in numbered_lines:
        first_number = first_number or number
        if length <= MAX_RECORD_LENGTH:  # beyond this it is rejected, so the rest need not be kept
            parts.append(line)
            length += len(line)
    text = "".join(parts)
    if text.strip():
        yield make_text_record(first_number, text)
