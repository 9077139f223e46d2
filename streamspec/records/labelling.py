"""Put every row of some sources to a snapshot, in batches, and gather the columns that it adds."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streamspec.core.snapshot import Snapshot
from streamspec.errors import BadRecord, BadSource
from streamspec.records.scanning import RecordScan, use_each
from streamspec.records.source import Record, Source

MAX_BATCH_ROWS, MAX_BATCH_CHARACTERS = 4096, 4_000_000
ERROR_COLUMN = "error"


class LabelledBatch(NamedTuple):
    """Consecutive rows, with the snapshot's columns for them."""

    records: list[Record]
    columns: dict[str, list[Any]]
    """A cell for each record. There is an `ERROR_COLUMN` if any record is bad."""
    answered: list[int]
    """The positions of the records that are neither empty nor bad."""


@dataclass
class Labeller:
    """Labels rows. A bad one gets an error and is counted in `scan`, and an empty one gets gaps."""

    snapshot: Snapshot
    read_question: Callable[[Record], Any]
    scan: RecordScan = field(default_factory=RecordScan)

    def label(self, source: Source) -> Iterator[LabelledBatch]:
        """Yield all of a source's rows. If none is usable, an option is likely to be mistyped."""
        n_good_before, n_bad_before, first_problem = self.scan.n_good, self.scan.n_bad, ""
        for records, questions in self._read_batches(source):
            batch = self._label_batch(records, questions)
            for record, error in zip(records, batch.columns.get(ERROR_COLUMN, ()), strict=False):
                if error:
                    first_problem = first_problem or f"{record.where}: {error}"
                    self.scan.n_bad += 1
            self.scan.n_read += len(questions)
            self.scan.first_problem = self.scan.first_problem or first_problem
            n_bad = self.scan.n_bad - n_bad_before
            if self.scan.n_good == n_good_before and n_bad >= source.max_unusable_records:
                break
            yield batch
        if self.scan.n_good == n_good_before:
            raise BadSource(f"no usable record in {source.name}: {first_problem or 'it is empty'}")

    def _read_batches(self, source: Source) -> Iterator[tuple[list[Record], dict[int, Any]]]:
        """Yield records, and by its position the question or the error of each that is not empty.

        A question is read before the source goes on, since the source stops at an ambiguous cell.
        """
        records: list[Record] = []
        questions: dict[int, Any] = {}
        n_characters = 0
        for record in source.read({}):
            if not isinstance(record, Record):
                continue
            if record.problem:
                questions[len(records)] = BadRecord(record.problem)
            elif record.value is not None:
                try:
                    questions[len(records)] = self.read_question(record)
                except BadRecord as error:
                    questions[len(records)] = error
            records.append(record)
            n_characters += record.size
            if len(records) >= MAX_BATCH_ROWS or n_characters >= MAX_BATCH_CHARACTERS:
                yield records, questions
                records, questions, n_characters = [], {}, 0
        if records:
            yield records, questions

    def _label_batch(self, records: list[Record], questions: dict[int, Any]) -> LabelledBatch:
        columns: dict[str, list[Any]] = defaultdict(lambda: [None] * len(records))
        answered: list[int] = []

        readable = []
        for row, question in questions.items():
            if isinstance(question, BadRecord):
                columns[ERROR_COLUMN][row] = str(question)
            else:
                readable.append(row)
        for rows, table in use_each(self.snapshot.tabulate, questions, readable):
            if isinstance(table, BadRecord):
                columns[ERROR_COLUMN][rows[0]] = str(table)
                continue
            answered.extend(rows)
            for name, cells in table.items():
                column = columns[name]
                for row, cell in zip(rows, cells, strict=True):
                    column[row] = cell
        return LabelledBatch(records, dict(columns), answered)
