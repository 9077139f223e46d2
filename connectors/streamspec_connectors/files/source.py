"""A file, a folder or standard input as a source of records."""

import codecs
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from copy import copy
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from typing_extensions import override

from streamspec.errors import BadSource
from streamspec.pipeline.folder import STATE_FILES
from streamspec.records.notation import Notation, Row
from streamspec.records.source import Mark, Original, Record, Source
from streamspec.records.spelling import Spellings
from streamspec.storage.history import has_checkpoint
from streamspec.storage.reports import is_report
from streamspec_connectors.files.detection import (
    AMBIGUOUS_SUFFIXES,
    BAG_OF_WORDS_FORMATS,
    detect_format_by_name,
    format_suffix,
)
from streamspec_connectors.files.inputs import is_regular_file
from streamspec_connectors.files.raw_records import find_original
from streamspec_connectors.files.reader import FileReader, StructureOptions
from streamspec_connectors.files.resuming import FileChanged, KnownFiles, name_by_first_record
from streamspec_connectors.files.vocabularies import NO_VOCABULARY, find_vocabulary
from streamspec_connectors.files.workbooks import ALL_SHEETS


class AmbiguousNotation(BadSource):
    """A number or date can be read in two ways.

    Unlike other errors it stops a whole folder, since to go on would learn a file only in part.
    """


class FileSource(Source):
    """A file, every visible file under a folder, or standard input, compressed or not.

    Parameters
    ----------
    name
        A path, or "-" for standard input.
    format
        One of `reader.FORMATS`. By default it is detected for each file.
    encoding
        The encoding of text files.
    state, export
        The run's state folder and export folder, which are not read as records.
    has_fields
        Whether records must have fields. If so, text of no known format is taken for CSV.
    vocabulary
        The vocabulary file of a bag-of-words format, or "none" to use the ids as words.
    decimal, date_order
        How numbers and dates are written. By default each file must show that itself.
    structure
        Where in a file the records are.
    """

    columns: Sequence[str] = ()
    """The fields that the model reads. They identify a table's header, in any letter case."""
    own_arrays: Sequence[str] = ()
    """The keys under which a JSON array is part of a record, and so does not hold the records."""
    known: KnownFiles | None = None
    """An index of the positions. The sources of one run share it, so that it is built once."""
    keeps_rows: bool = False
    """Whether to yield every row with its `Record.original`, even an empty one, and no position."""

    def __init__(
        self,
        name: str,
        format: str | None = None,
        encoding: str = "utf-8",
        state: Path | None = None,
        has_fields: bool = False,
        export: Path | None = None,
        vocabulary: str | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
        structure: StructureOptions | None = None,
    ) -> None:
        self.name = "standard input" if name == "-" else name
        self._decimal, self._date_order = decimal, date_order
        encoding = _resolve_encoding(encoding)
        path = None if name == "-" else Path(name)
        if path and not path.exists():
            raise BadSource(f"there is no file or folder {name}")

        excluded = {(state / own_file).resolve() for own_file in STATE_FILES} if state else set()
        if export:
            excluded.add(export.resolve())
        if path and path.resolve() in excluded:
            raise BadSource(f"{name} cannot be both a source and an output")
        if vocabulary and vocabulary != NO_VOCABULARY:
            if not Path(vocabulary).exists():
                raise BadSource(f"there is no vocabulary file {vocabulary}")
            excluded.add(Path(vocabulary).resolve())

        folder = path if path and path.is_dir() else None
        self.paths: Sequence[Path | None] = (
            _list_record_files(folder, excluded, format) if folder else [path]
        )
        self._reader = FileReader(
            path, folder, format, encoding, vocabulary, has_fields, structure or StructureOptions()
        )
        self.has_parts = bool(folder) or self._reader.structure.sheet == ALL_SHEETS
        """Whether its records may come from several files or sheets."""
        self.is_pipe = not all(map(is_regular_file, self.paths))
        self._total_bytes = sum(map(file_size, self.paths))
        self._finished_bytes = 0

    @override
    def read(self, positions: Mapping[str, Any]) -> Iterator[Record | Mark]:
        known = self.known or KnownFiles(positions)
        n_skipped_before = known.n_skipped
        for path in self.paths:
            try:
                yield from self.read_file(path, known)
            finally:
                self.skipped = known.n_skipped - n_skipped_before
        yield from known.finish()

    def read_file(self, path: Path | None, known: KnownFiles) -> Iterator[Record | Mark]:
        """Yield what is new in one of its `paths`."""
        label, self._reader = str(path or self.name), self._reader_of(path)
        try:
            for reader in self._reader.split_by_sheet():
                part = reader.structure.sheet or reader.structure.records or ""
                if not self.keeps_rows:
                    records = known.read_new_records(path, part, label, reader.read)
                elif reader is self._reader:
                    records = _read_every_row(reader, label)
                else:
                    records = _read_every_row(reader, f"{label}[{part}]")
                yield from self._attach_notation(records, reader)
        except AmbiguousNotation:
            raise
        except BadSource as error:
            if not self._reader.folder:
                raise BadSource(f"cannot read {label}: {error}") from error
            yield Record(label, "", str(error))  # in a folder, a bad file is one bad record
        self._finished_bytes += file_size(path)

    def name_content(self, path: Path | None) -> str:
        """Return a name that any two files have in common if one may repeat the other's records.

        It is "" for a file that has no records, or cannot be read.
        """
        reader = self._reader_of(path)
        with suppress(BadSource):
            if reader.split_by_sheet() != [reader]:
                return ALL_SHEETS  # any sheet may be one of another workbook
            with closing(reader.read()) as records:
                return next(map(name_by_first_record, records), "")
        return ""

    def peek_each_file(self) -> Iterator[object]:
        """Yield the value of the first record that can be decoded in each file."""
        other = copy(self)  # so that the progress stays as it is
        for path in self.paths:
            with suppress(BadSource):  # the main pass reports it
                items = other.read_file(path, KnownFiles({}))
                records = (item for item in items if isinstance(item, Record) and not item.problem)
                yield from (record.value for record in islice(records, 1))

    def was_read_by(self, positions: Mapping[str, Any]) -> bool:
        """Tell whether the source starts with records that these positions cover."""
        if not all(map(is_regular_file, self.paths)):
            return False
        try:
            for item in self.read(positions):
                if isinstance(item, Record):
                    break
        except FileChanged:
            return True
        return self.skipped > 0

    @override
    def progress(self) -> float | None:
        return min(self.bytes_read() / self._total_bytes, 1.0) if self._total_bytes else None

    def bytes_read(self) -> int:
        """Count the bytes that have been read, in all its files."""
        return self._finished_bytes + self._reader.bytes_read()

    def _reader_of(self, path: Path | None) -> FileReader:
        return replace(
            self._reader,
            path=path,
            columns=self.columns,
            own_arrays=self.own_arrays,
            keeps_rows=self.keeps_rows,
        )

    def _attach_notation(
        self, records: Iterator[Record | Mark], reader: FileReader
    ) -> Iterator[Record | Mark]:
        """Turn each dict into a `Row`, which knows how its file writes numbers and dates.

        Its keys are spelt as in `columns`, whatever their case or spacing in the file.
        """
        spellings = Spellings(self.columns)
        notation: Notation | None = None

        def respell_keys(row: dict[str, Any]) -> dict[str, Any]:
            written = tuple(row)
            names = spellings.of(written)
            return row if names == written else dict(zip(names, row.values(), strict=True))

        def reread_rows() -> Iterator[dict[str, Any]]:
            with suppress(BadSource):  # the main pass reports it on getting there
                for record in replace(reader).read():  # a copy, to leave the progress alone
                    if type(record.value) is dict:
                        yield respell_keys(record.value)

        for record in records:
            if isinstance(record, Mark):
                yield record
                continue
            if type(record.value) is dict:  # not its subclass `Counts`, whose keys are words
                row = respell_keys(record.value)
                if not notation:
                    hint = reader.suggest_option(row)
                    rows = tuple if reader.is_pipe else reread_rows
                    notation = Notation(
                        self._decimal, self._date_order, rows, reader.separator, hint
                    )
                record = Record(record.where, Row(row, notation), *record[2:])
            yield record
            if notation and notation.ambiguity:  # found while the consumer read this record
                raise AmbiguousNotation(f"{record.where}: {notation.ambiguity}")


def _read_every_row(reader: FileReader, label: str) -> Iterator[Record | Mark]:
    """Yield each row with its cells. Blank lines are rows, unless nothing comes after them."""
    n_blank = 0
    for record in reader.read():
        original = find_original(record)
        if record.value is None and not record.problem and not original.columns:
            n_blank += 1
            continue
        for line in range(record.line - n_blank, record.line):
            yield Record(f"{label}:{line}", None, original=Original())
        n_blank = 0
        value = record.text if record.problem else record.value
        yield Record(
            f"{label}:{record.line}",
            value,
            record.problem,
            original=original,
            size=len(record.text),
        )


def _resolve_encoding(encoding: str) -> str:
    """Check the name of an encoding, and let UTF-8 start with a byte order mark."""
    try:
        return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError:
        raise BadSource(f"there is no encoding called {encoding!r}") from None


def file_size(path: Path | None) -> int:
    """Count the bytes of a file. A pipe has none."""
    return path.stat().st_size if is_regular_file(path) else 0


def _list_record_files(folder: Path, excluded: set[Path], format: str | None) -> list[Path]:
    """List the files under a folder in name order, except reports and files about other files."""
    paths = [path for path in _walk_visible_files(folder, excluded) if not is_report(path)]
    formats = {path: format or detect_format_by_name(path) for path in paths}
    if "parquet" in formats.values() or folder / "_SUCCESS" in formats:
        if (folder / "_delta_log").exists():
            raise BadSource(f"{folder} is a Delta table, whose files may hold deleted rows")
        paths = [path for path in paths if not _is_job_metadata(path.relative_to(folder))]
    sidecars: set[Path | None] = set()
    for path in paths:
        if formats[path] in BAG_OF_WORDS_FORMATS or format_suffix(path) in AMBIGUOUS_SUFFIXES:
            gensim_index = path.with_name(f"{path.name}.index")
            sidecars |= {find_vocabulary(path), gensim_index} - {path}
    return [path for path in paths if path not in sidecars]


def _walk_visible_files(folder: Path, excluded: set[Path]) -> Iterator[Path]:
    """Skip hidden entries, Excel's lock files and any model's state, and links to folders."""
    own_files = STATE_FILES if has_checkpoint(folder) else ()
    for path in sorted(folder.iterdir()):
        name = path.name
        if name.startswith((".", "~$")) or name in own_files or path.resolve() in excluded:
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _walk_visible_files(path, excluded)


def _is_job_metadata(path: Path) -> bool:
    """Recognise what Spark and Hadoop leave among part files, but not a partition like _day=1."""
    is_underscored = any(part.startswith("_") and "=" not in part for part in path.parts)
    return is_underscored or path.suffix == ".crc"
