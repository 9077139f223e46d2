"""Parse files of word counts: LDA-C, UCI bag-of-words and Matrix Market.

LDA-C has a document on each line: its number of distinct words, and then id:count for each, with
ids from 0. The other two state the size of a matrix, and then list entries numbered from 1.

A file is checked to its end before its first document is yielded. A wrong numbering or vocabulary
may show only late, and a model cannot unlearn the documents before that.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from streamspec.errors import BadRecord, BadSource, excerpt
from streamspec.records.source import Counts
from streamspec_connectors.files.inputs import Rereadable
from streamspec_connectors.files.raw_records import RawRecord, check_declared_size, parse_lines
from streamspec_connectors.files.vocabularies import VocabularyFile

MATRIX_MARKET_BANNER = "%%matrixmarket"
MAX_EXCESS_DOCUMENTS = 1_000_000
"""Documents beyond the number of entries. An empty one takes no bytes, but takes time to learn."""
MIN_IDS_TO_CHECK, ENOUGH_IDS_TO_CHECK = 20, 1000
"""To show that a vocabulary is too large, a corpus must use half of it, clipped to this range."""

_SplitLines: TypeAlias = Iterator[tuple[int, list[str]]]
"""The number and the fields of each line that is not blank."""
_Entry: TypeAlias = tuple[int, int, float]
"""A row, a column and a count."""


class _MatrixHeader(NamedTuple):
    n_rows: int
    n_columns: int
    n_entries: int
    n_fields: int = 3
    """The fields of an entry: a dense matrix has only the count, and a pattern only the indices."""


def parse_ldac(read_lines: Rereadable, vocabulary: VocabularyFile | None) -> Iterator[RawRecord]:
    """Yield the documents of an LDA-C file."""
    if vocabulary:
        _check_ldac_ids(read_lines(), vocabulary)
    for record in parse_lines(read_lines()):
        try:
            yield _make_document(record.line, _parse_ldac_line(record), vocabulary)
        except BadRecord as error:
            yield record._replace(problem=str(error))


def parse_uci(read_lines: Rereadable, vocabulary: VocabularyFile | None) -> Iterator[RawRecord]:
    """Yield the documents of a UCI bag-of-words file."""
    return _parse_matrix(read_lines, _read_uci_header, vocabulary, transposed=False)


def parse_matrix_market(
    read_lines: Rereadable, vocabulary: VocabularyFile | None, transposed: bool | None
) -> Iterator[RawRecord]:
    """Yield the rows of a Matrix Market file as documents, or its columns if `transposed`.

    If `transposed` is None, the words are on the axis that is as long as the vocabulary.
    """
    if transposed is None and vocabulary:
        header = _read_matrix_market_header(_split_lines(read_lines()))
        transposed = header.n_rows == len(vocabulary.words)
        if transposed and header.n_rows == header.n_columns:
            raise BadSource(
                "it is square: give --format mm if its rows are the documents, or else "
                "--format mm-transposed"
            )
    return _parse_matrix(read_lines, _read_matrix_market_header, vocabulary, bool(transposed))


def _make_document(
    number: int, id_counts: Iterable[tuple[int, float]], vocabulary: VocabularyFile | None
) -> RawRecord:
    counts = Counts()
    for word_id, count in sorted(id_counts):
        word = vocabulary.words[word_id] if vocabulary else word_id
        counts[word] = counts.get(word, 0) + (int(count) if count.is_integer() else count)
    # The text has words rather than ids, so that its checksum reveals a change of vocabulary.
    text = " ".join([f"{word}:{count}" for word, count in counts.items()])
    return RawRecord(number, text, counts)


def _parse_ldac_line(record: RawRecord) -> list[tuple[int, float]]:
    if record.problem:
        raise BadRecord(record.problem)
    try:
        first, *fields = record.text.split()
        pairs = (field.split(":") for field in fields)
        id_counts = [(int(word_id), float(count)) for word_id, count in pairs]
        n_declared = int(first)
    except ValueError:
        raise BadRecord("not an LDA-C document, such as 2 0:1 7:3") from None
    if n_declared != len(id_counts):
        raise BadRecord(f"it promises {n_declared:,} words and has {len(id_counts):,}")
    if id_counts and min(id_counts)[0] < 0:
        raise BadRecord("an id is negative")
    return id_counts


def _check_ldac_ids(lines: Iterator[str], vocabulary: VocabularyFile) -> None:
    """Check that the ids in use fit the vocabulary, since the format does not state its size."""
    n_words, used = len(vocabulary.words), set[int]()
    mismatch = f"the vocabulary {vocabulary.path} has {n_words:,} words"
    for record in parse_lines(lines):
        try:
            ids = [word_id for word_id, _ in _parse_ldac_line(record)]
        except BadRecord:
            continue
        used.update(ids)
        largest = max(ids, default=-1)
        if largest >= n_words:
            message = f"line {record.line} has the id {largest}, but {mismatch}"
            if largest == n_words and 0 not in used:
                message += ". Ids start at 0 in LDA-C, not at 1"
            raise BadSource(message)
    # Unless it is tiny, a sample of the right corpus would leave gaps among the ids that it uses.
    has_enough_ids = len(used) >= max(MIN_IDS_TO_CHECK, min(ENOUGH_IDS_TO_CHECK, n_words / 2))
    if has_enough_ids and max(used) + 1 == len(used) < n_words:
        raise BadSource(
            f"it uses every id up to {max(used)} and no other, but {mismatch}. If that is the "
            f"right one, give its first {len(used):,} words with --vocabulary"
        )


def _read_uci_header(lines: _SplitLines) -> _MatrixHeader:
    sizes = [" ".join(fields) for _, fields in islice(lines, 3)]
    if len(sizes) < 3 or not all(map(str.isdecimal, sizes)):
        raise BadSource(
            "a UCI file starts with lines for its numbers of documents, words and counts"
        )
    return _MatrixHeader(*map(int, sizes))


def _read_matrix_market_header(lines: _SplitLines) -> _MatrixHeader:
    _, first_fields = next(lines, (0, []))
    banner = [field.lower() for field in first_fields]
    size_fields = next((fields for _, fields in lines if not fields[0].startswith("%")), [])
    sizes = [int(field) if field.isdecimal() else None for field in size_fields]
    if banner and banner[0] == MATRIX_MARKET_BANNER:
        match banner[1:], sizes:  # the banner goes on with object, format, field and symmetry
            case [_, _, "complex", _], _:
                raise BadSource("its entries are complex, so they are not counts")
            case ["matrix", "coordinate", field, "general"], [int(m), int(n), int(n_entries)]:
                return _MatrixHeader(m, n, n_entries, n_fields=2 if field == "pattern" else 3)
            case ["matrix", "array", _, "general"], [int(m), int(n)]:
                return _MatrixHeader(m, n, m * n, n_fields=1)
            case [_, _, _, symmetry], _ if symmetry != "general":
                raise BadSource(f"it is stored as {symmetry}; documents need a general matrix")
    raise BadSource("a Matrix Market file starts with a %%MatrixMarket line, and then its size")


def _parse_matrix(
    read_lines: Rereadable,
    read_header: Callable[[_SplitLines], _MatrixHeader],
    vocabulary: VocabularyFile | None,
    transposed: bool,
) -> Iterator[RawRecord]:
    """Yield every document in order, including those that have no entries."""
    header = read_header(_split_lines(read_lines()))
    n_documents, n_words = header.n_rows, header.n_columns
    if transposed:
        n_documents, n_words = n_words, n_documents
    _check_matrix_size(n_documents, n_words, header.n_entries, vocabulary)

    def read_entries() -> Iterator[_Entry]:
        lines = _split_lines(read_lines())
        entries = _parse_entries(lines, read_header(lines))
        return ((column, row, count) for row, column, count in entries) if transposed else entries

    is_sorted, previous = True, 0
    for document, _, _ in read_entries():  # to the end, since this pass also validates the file
        is_sorted = is_sorted and document >= previous
        previous = document
    entries = read_entries() if is_sorted else _sort_by_document(read_entries())

    previous = 0
    for document, run in groupby(entries, itemgetter(0)):
        for empty in range(previous + 1, document):
            yield _make_document(empty, (), vocabulary)
        yield _make_document(document, ((word - 1, count) for _, word, count in run), vocabulary)
        previous = document
    for empty in range(previous + 1, n_documents + 1):
        yield _make_document(empty, (), vocabulary)


def _check_matrix_size(
    n_documents: int, n_words: int, n_entries: int, vocabulary: VocabularyFile | None
) -> None:
    check_declared_size(n_documents, "documents")
    check_declared_size(n_words, "words")
    check_declared_size(n_entries, "entries")
    n_excess = n_documents - n_entries
    check_declared_size(n_excess, "more documents than entries", MAX_EXCESS_DOCUMENTS)
    if vocabulary and len(vocabulary.words) != n_words:
        raise BadSource(
            f"it has {n_documents:,} documents over {n_words:,} words, but the vocabulary "
            f"{vocabulary.path} has {len(vocabulary.words):,}; name the right one with --vocabulary"
        )


def _split_lines(lines: Iterator[str]) -> _SplitLines:
    return filter(itemgetter(1), enumerate(map(str.split, lines), 1))


def _parse_entries(lines: _SplitLines, header: _MatrixHeader) -> Iterator[_Entry]:
    """Yield the nonzero entries, and check them against the header."""
    n_rows, n_columns, n_declared, n_fields = header
    n_read = 0
    for line, fields in lines:
        try:
            if len(fields) != n_fields:
                raise ValueError
            if n_fields == 1:  # a dense matrix is stored column by column
                column, row = divmod(n_read, n_rows or 1)
                row, column = row + 1, column + 1
            else:
                row, column = int(fields[0]), int(fields[1])
            count = 1.0 if n_fields == 2 else float(fields[-1])
        except ValueError:
            text = excerpt(" ".join(fields))
            raise BadSource(
                f"line {line} is {text}, not an entry: is the file cut short or damaged?"
            ) from None
        if not (0 < row <= n_rows and 0 < column <= n_columns):
            raise BadSource(
                f"line {line} is for row {row} and column {column}, but these are numbered from 1, "
                f"up to {n_rows} and {n_columns}"
            )
        n_read += 1
        if count:
            yield row, column, count
    if n_read != n_declared:
        mismatch = f"its header has {n_declared:,} entries, and the file {n_read:,}"
        raise BadSource(f"it is cut short: {mismatch}" if n_read < n_declared else mismatch)


def _sort_by_document(entries: Iterator[_Entry]) -> Iterator[_Entry]:
    """Sort in a temporary SQLite database on disk, so that memory stays bounded."""
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.execute("CREATE TABLE entries (document, word, count)")
        database.executemany("INSERT INTO entries VALUES (?, ?, ?)", entries)
        for document, word, count in database.execute("SELECT * FROM entries ORDER BY document"):
            yield document, word, float("nan") if count is None else count  # NaN became NULL
