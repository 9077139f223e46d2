"""Check the name of a table's file, and write that file atomically in the format of its suffix."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile

from streamspec.storage.atomic import PRIVATE, replacing
from streamspec_connectors.files.detection import detect_format_by_name
from streamspec_connectors.files.inputs import strip_compression_suffix
from streamspec_connectors.files.parquet import NO_PYARROW
from streamspec_connectors.files.reader import DEFAULT_SEPARATORS
from streamspec_connectors.labelled import parquet, text
from streamspec_connectors.labelled.spool import Spool

SUFFIXES = ".csv, .tsv, .xlsx, .parquet or .jsonl"


class TableFile:
    """A file that is to hold a table. A path that cannot is refused at once.

    `flag` is the option that named it.
    """

    def __init__(self, path: Path, flag: str) -> None:
        self.path, self._format = path, detect_format_by_name(path)
        self.has_sheets = path.suffix.lower() == ".xlsx"
        is_known = self.has_sheets or self._format in (*DEFAULT_SEPARATORS, "jsonl", "parquet")
        if not is_known or strip_compression_suffix(path.name) != path.name:
            raise ValueError(f"the name of {flag} must end in {SUFFIXES}, and {path} does not")
        if self._format == "parquet" and not find_spec("pyarrow"):
            raise ValueError(NO_PYARROW)
        self._target = path.resolve()  # so a link stays, and leads to the new file
        if self._target.exists() and not self._target.is_file():
            raise ValueError(f"{path} is not a regular file: give {flag} another name")
        if not self._target.parent.is_dir():
            raise ValueError(f"there is no folder {path.parent} for {flag}")
        if not all(
            os.access(p, os.W_OK) for p in (self._target, self._target.parent) if p.exists()
        ):
            raise ValueError(f"{path} cannot be written: give {flag} another name or folder")

    @contextmanager
    def open_spool(self, last: Sequence[str] = ()) -> Iterator[Spool]:
        """Provide an empty table. It lies beside the file, since /tmp may be held in memory."""
        with TemporaryFile(dir=self._target.parent) as file:
            yield Spool(file, finds_numbers=self._format not in DEFAULT_SEPARATORS, last=last)

    def write(self, tables: Mapping[str, Spool]) -> list[str]:
        """Write one table, or several if the file `has_sheets`. Return any notes for the user."""
        with replacing(self._target, PRIVATE) as draft:  # it holds records
            if self.has_sheets:
                from streamspec_connectors.labelled import excel  # other formats need not load it

                return excel.write_workbook(draft, tables)
            [table] = tables.values()
            if self._format in DEFAULT_SEPARATORS:
                text.write_delimited(draft, table, DEFAULT_SEPARATORS[self._format])
            elif self._format == "jsonl":
                text.write_json_lines(draft, table)
            else:
                parquet.write_parquet(draft, table)
            return []
