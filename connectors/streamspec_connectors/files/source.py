"""Files, folders and standard input as sources, compressed or not."""

import codecs
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from streamspec.errors import BadSource
from streamspec.pipeline.folder import OWN_FILES
from streamspec.records.notation import Notation, Row
from streamspec.records.source import Mark, Record, Source
from streamspec.records.spelling import Spellings
from streamspec_connectors.files import naming, vocabularies
from streamspec_connectors.files.reader import Reader, Structure
from streamspec_connectors.files.resuming import Changed, KnownFiles


class Ambiguous(BadSource):
    """It stops a folder too: to read on would learn a file in part."""


class FileSource(Source):
    """A file, every visible file under a folder, or "-" for standard input.

    `KnownFiles` decides which of a file's records are still to be read.
    """

    columns: Sequence[str] = ()
    """The fields that will be looked for. They show a table's header, in any letter case."""
    own_arrays: Sequence[str] = ()
    """The keys under which a JSON array is part of a record, and so does not hold the records."""
    known: KnownFiles | None = None
    """Shared by the sources of one run, so that the positions are indexed once."""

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
        structure: Structure | None = None,
    ) -> None:
        """A folder is read without `export` and the files of `state`. If records must have
        fields, input of no known format is taken for CSV and not for plain text."""
        self.name = "standard input" if name == "-" else name
        self._notation = partial(Notation, decimal, date_order)
        own = {(state / name).resolve() for name in OWN_FILES} if state else set()
        own |= {export.resolve()} if export else set()
        try:
            encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        except LookupError:
            raise BadSource(f"there is no encoding called {encoding!r}") from None
        path = None if name == "-" else Path(name)
        if path and not path.exists():
            raise BadSource(f"there is no file or folder {name}")
        if path and path.resolve() in own:
            raise BadSource(f"{name} cannot be both a source and an output")
        if vocabulary and vocabulary != vocabularies.NONE:
            if not Path(vocabulary).exists():
                raise BadSource(f"there is no vocabulary file {vocabulary}")
            own.add(Path(vocabulary).resolve())
        folder = path if path and path.is_dir() else None
        self._paths: Sequence[Path | None] = (
            naming.files_under(folder, own, format) if folder else [path]
        )
        self._reader = Reader(
            path, folder, format, encoding, vocabulary, has_fields, (), structure or Structure()
        )
        self._size = sum(path.stat().st_size for path in self._paths if path and path.is_file())
        self._bytes_done = 0

    def read(self, positions: Mapping[str, Any]) -> Iterator[Record | Mark]:
        known = self.known or KnownFiles(positions)
        skipped_before = known.skipped
        for path in self._paths:
            label = str(path or self.name)
            self._reader = replace(
                self._reader, path=path, columns=self.columns, own_arrays=self.own_arrays
            )
            try:
                for reader in self._reader.split_sheets():
                    part = reader.structure.sheet or reader.structure.records or ""
                    records = known.unread(path, part, label, reader.pieces)
                    yield from self._as_rows(records, reader)
            except Ambiguous:
                raise
            except BadSource as error:
                if not self._reader.folder:
                    raise BadSource(f"cannot read {label}: {error}") from error
                yield Record(label, "", str(error))
            finally:
                self.skipped = known.skipped - skipped_before
            self._bytes_done += path.stat().st_size if path and path.is_file() else 0
        yield from known.finish()

    def was_read_by(self, positions: Mapping[str, Any]) -> bool:
        """Whether the source starts with records that a model with these positions has read."""
        if not all(path and path.is_file() for path in self._paths):
            return False
        try:
            next((each for each in self.read(positions) if isinstance(each, Record)), None)
        except Changed:
            return True
        return self.skipped > 0

    def progress(self) -> float | None:
        if not self._size:
            return None
        return min((self._bytes_done + self._reader.bytes_read()) / self._size, 1.0)

    def _as_rows(self, records: Iterator[Record | Mark], reader: Reader) -> Iterator[Record | Mark]:
        """With their fields spelt as they will be looked for, and with the file's notation."""
        spellings, notation = Spellings(self.columns), None

        def swap_number_and_digits(value: dict[str, Any]) -> Any:
            names = spellings.of(written := tuple(value))
            return value if names == written else dict(zip(names, value.values(), strict=True))

        def rows() -> Iterator[dict[str, Any]]:
            with suppress(BadSource):  # the reading proper will come to it, and say so
                pieces = () if reader.is_pipe else replace(reader).pieces()
                yield from (
                    swap_number_and_digits(piece.value)
                    for piece in pieces
                    if type(piece.value) is dict
                )

        for record in records:
            if isinstance(record, Mark):
                yield record
                continue
            if type(record.value) is dict:
                row = swap_number_and_digits(record.value)
                if not notation:
                    notation = self._notation(rows, reader.separator, reader.suggest_option(row))
                record = Record(record.where, Row(row, notation), *record[2:])
            yield record
            if notation and notation.ambiguity:
                raise Ambiguous(f"{record.where}: {notation.ambiguity}")
