"""The options --output and --by of `predict` and `learn`: a labelled table, and its breakdown."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TextIO

from streamspec.cli import display
from streamspec.cli.breakdown import TopicCounts
from streamspec.cli.terminal import count_of, say
from streamspec.core.snapshot import Snapshot
from streamspec.daemon.options import RunOptions
from streamspec.pipeline.export import EXPORTED_FILES
from streamspec.pipeline.folder import STATE_FILES
from streamspec.records.labelling import ERROR_COLUMN, LabelledBatch, Labeller
from streamspec.records.scanning import RecordScan
from streamspec.records.source import Original, Record
from streamspec_connectors.files.source import FileSource
from streamspec_connectors.labelled.output import TableFile
from streamspec_connectors.labelled.spool import Spool

SOURCE_COLUMN = "source_file"
ROWS_SHEET, BREAKDOWN_SHEET = "Rows", "Breakdown"


@dataclass(frozen=True)
class TableOptions:
    """Which tables to write. Their paths have been checked."""

    output: TableFile | None = None
    by: str | None = None
    by_output: TableFile | None = None

    @classmethod
    def pop_from(cls, values: dict[str, Any]) -> Self:
        """Take these options out of the values of the command line."""
        output, by, by_output = (values.pop(name, None) for name in ("output", "by", "by_output"))
        if by_output and not by:
            raise ValueError("--by-output needs --by")
        if output and by_output and output.resolve() == by_output.resolve():
            raise ValueError("--by-output needs a file of its own")
        return cls(
            TableFile(output, "--output") if output else None,
            by or None,
            TableFile(by_output, "--by-output") if by_output else None,
        )

    @property
    def are_wanted(self) -> bool:
        """Whether there is any table to write or print."""
        return bool(self.output or self.by)

    def check_paths(self, sources: Sequence[str], options: RunOptions) -> None:
        """Refuse a table that would replace what the command reads or keeps."""
        folders = [folder.resolve() for folder in (options.state, options.export) if folder]
        others = [*(options.events or ()), options.vocabulary, options.state]
        for file in filter(None, (self.output, self.by_output)):
            path = file.path.resolve()
            for name in sources:
                if _is_same_file(path, sys.stdin if name == "-" else Path(name)):
                    raise ValueError(f"{file.path} is an input: write the table to another file")
                if name != "-" and path.is_relative_to(Path(name).resolve()):
                    raise ValueError(f"{file.path} is in the input folder: write it elsewhere")
            is_kept = path.parent in folders and any(map(path.match, STATE_FILES + EXPORTED_FILES))
            if is_kept or any(_is_same_file(path, Path(other)) for other in others if other):
                raise ValueError(f"{file.path} belongs to the model or the run: name another file")


def label_tables(
    snapshot: Snapshot,
    sources: Sequence[FileSource],
    read_question: Callable[[Record], Any],
    tables: TableOptions,
) -> RecordScan:
    """Label every row of the sources, write and print what is asked for, and return the counts."""
    labeller = Labeller(snapshot, read_question)
    counts = TopicCounts(snapshot, tables.by) if tables.by else None
    names_files = len(sources) > 1 or sources[0].has_parts
    with ExitStack() as stack:
        rows = None
        if tables.output:
            rows = stack.enter_context(tables.output.open_spool((SOURCE_COLUMN, ERROR_COLUMN)))
        with display.progress_bar(sources, lambda: count_of(labeller.scan.n_read, "row")):
            for source in sources:
                source.keeps_rows = True
                for batch in labeller.label(source):
                    if rows:
                        _append(rows, batch, names_files)
                    if counts:
                        counts.add(batch)
        if counts:
            counts.print()
        if counts and tables.by_output:
            breakdown = stack.enter_context(counts.open_spool(tables.by_output))
            _write(tables.by_output, {BREAKDOWN_SHEET: breakdown}, "The breakdown")
        if rows and tables.output:
            sheets = {ROWS_SHEET: rows}
            if counts and tables.output.has_sheets:
                sheets[BREAKDOWN_SHEET] = stack.enter_context(counts.open_spool(tables.output))
            _write(tables.output, sheets, f"The table of {count_of(rows.n_rows, 'row')}")
            for usual, given in rows.added_names().items():
                if given != usual:
                    say(f"The input has a column {usual!r}, so the new one is {given!r}.")
    return labeller.scan


def _append(table: Spool, batch: LabelledBatch, names_files: bool) -> None:
    columns = batch.columns
    if names_files:
        files = [record.where.rpartition(":")[0] or record.where for record in batch.records]
        columns = columns | {SOURCE_COLUMN: files}
    table.append([record.original or Original() for record in batch.records], columns)


def _write(file: TableFile, sheets: dict[str, Spool], subject: str) -> None:
    notes = file.write(sheets)
    for line in (f"{subject} is in {file.path}.", *notes):
        say(line)


def _is_same_file(path: Path, other: Path | TextIO) -> bool:
    """Compare with a name or an open file, through any link. Neither need exist."""
    if isinstance(other, Path) and other.resolve() == path:
        return True
    with suppress(OSError, ValueError, AttributeError):  # standard input may be closed or no file
        status = other.stat() if isinstance(other, Path) else os.fstat(other.fileno())
        return os.path.samestat(path.stat(), status)
    return False
