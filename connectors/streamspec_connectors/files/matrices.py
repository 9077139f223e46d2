"""UCI bag-of-words and Matrix Market files: a size, and then entries that are numbered from 1.

A file is checked to its end before its first document is given. A wrong numbering may show only
late, and what a model has learnt cannot be taken back.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from streamspec.errors import BadSource, excerpt
from streamspec_connectors.files.formats import Piece, check_claim
from streamspec_connectors.files.vocabularies import Vocabulary, document

BANNER = "%%matrixmarket"
MOST_EMPTY = 1_000_000
"""Documents beyond the number of entries. Each takes time to learn, but no room in the file."""

Lines: TypeAlias = Iterator[tuple[int, list[str]]]
Entry: TypeAlias = tuple[int, int, float]


class Header(NamedTuple):
    rows: int
    columns: int
    entries: int
    fields: int = 3
    """On an entry's line: a dense matrix has just the value, and a pattern just the place."""


def uci(lines: Callable[[], Iterator[str]], vocabulary: Vocabulary | None) -> Iterator[Piece]:
    return _documents(lines, _uci_header, vocabulary, by_columns=False)


def market(
    lines: Callable[[], Iterator[str]], vocabulary: Vocabulary | None, by_columns: bool | None
) -> Iterator[Piece]:
    """Unless `by_columns` says whether those are the documents, the vocabulary's size does."""
    if by_columns is None and vocabulary:
        header = _market_header(_split(lines()))
        by_columns = header.rows == len(vocabulary.words)
        if by_columns and header.rows == header.columns:
            raise BadSource(
                "it is square: give --format mm if its rows are the documents, or else "
                "--format mm-transposed"
            )
    return _documents(lines, _market_header, vocabulary, bool(by_columns))


def _uci_header(lines: Lines) -> Header:
    sizes = [" ".join(fields) for _, fields in islice(lines, 3)]
    if len(sizes) < 3 or not all(map(str.isdecimal, sizes)):
        raise BadSource(
            "a UCI file starts with lines for its numbers of documents, words and counts"
        )
    return Header(*map(int, sizes))


def _market_header(lines: Lines) -> Header:
    kind = " ".join(next(lines, (0, []))[1]).lower().split()
    sizes = next((fields for _, fields in lines if not fields[0].startswith("%")), [])
    match kind, [int(size) if size.isdecimal() else None for size in sizes]:
        case [banner, *_], _ if banner != BANNER:
            pass
        case [_, _, _, "complex", _], _:
            raise BadSource("its entries are complex, so they are not counts")
        case [_, "matrix", "coordinate", cell, "general"], [int(m), int(n), int(entries)]:
            return Header(m, n, entries, 2 if cell == "pattern" else 3)
        case [_, "matrix", "array", _, "general"], [int(m), int(n)]:
            return Header(m, n, m * n, 1)
        case [_, _, _, _, symmetry], _ if symmetry != "general":
            raise BadSource(f"it is stored as {symmetry}; documents need a general matrix")
    raise BadSource("a Matrix Market file starts with a %%MatrixMarket line, and then its size")


def _documents(
    lines: Callable[[], Iterator[str]],
    read_header: Callable[[Lines], Header],
    vocabulary: Vocabulary | None,
    by_columns: bool,
) -> Iterator[Piece]:
    header = read_header(_split(lines()))
    n_documents, n_words = header[1::-1] if by_columns else header[:2]
    check_claim(n_documents, "documents")
    check_claim(n_words, "words")
    check_claim(header.entries, "entries")
    check_claim(n_documents - header.entries, "more documents than entries", MOST_EMPTY)
    if vocabulary and len(vocabulary.words) != n_words:
        raise BadSource(
            f"it has {n_documents:,} documents over {n_words:,} words, but the vocabulary "
            f"{vocabulary.name} has {len(vocabulary.words):,}; name the right one with --vocabulary"
        )

    def entries() -> Iterator[Entry]:
        found = _entries(rest := _split(lines()), read_header(rest))
        return ((j, i, count) for i, j, count in found) if by_columns else found

    is_in_order, last = True, 0
    for number, _, _ in entries():
        is_in_order, last = is_in_order and number >= last, number
    done = 0
    for number, run in groupby(entries() if is_in_order else _sorted(entries()), itemgetter(0)):
        yield from (document(empty, (), vocabulary) for empty in range(done + 1, number))
        yield document(done := number, ((word - 1, n) for _, word, n in run), vocabulary)
    yield from (document(empty, (), vocabulary) for empty in range(done + 1, n_documents + 1))


def _split(lines: Iterator[str]) -> Lines:
    return filter(itemgetter(1), enumerate(map(str.split, lines), 1))


def _entries(lines: Lines, header: Header) -> Iterator[Entry]:
    rows, columns, promised, width = header
    found = 0
    for line, fields in lines:
        try:
            if len(fields) != width:
                raise ValueError
            if width == 1:
                j, i = (place + 1 for place in divmod(found, rows or 1))
            else:
                i, j = int(fields[0]), int(fields[1])
            count = 1.0 if width == 2 else float(fields[-1])
        except ValueError:
            spelt = " ".join(fields)
            raise BadSource(
                f"line {line} is {excerpt(spelt)}, not an entry: is the file cut short or damaged?"
            ) from None
        if not (0 < i <= rows and 0 < j <= columns):
            raise BadSource(
                f"line {line} is for row {i} and column {j}, but these are numbered from 1, "
                f"up to {rows} and {columns}"
            )
        found += 1
        if count:
            yield i, j, count
    if found != promised:
        cut = "it is cut short: " * (found < promised)
        raise BadSource(f"{cut}its header has {promised:,} entries, and the file {found:,}")


def _sorted(entries: Iterator[Entry]) -> Iterator[Entry]:
    """In a temporary file, so that memory stays bounded. SQLite stores NaN as NULL."""
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.execute("CREATE TABLE entries (document, word, count)")
        database.executemany("INSERT INTO entries VALUES (?, ?, ?)", entries)
        for number, word, count in database.execute("SELECT * FROM entries ORDER BY document"):
            yield number, word, float("nan") if count is None else count
