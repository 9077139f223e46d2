"""The option --by: read each record's group, and count the topics in each."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from rich.table import Table
from rich.text import Text

from streamspec.cli import display
from streamspec.cli.terminal import printable, say
from streamspec.core.registry import get_task
from streamspec.core.snapshot import Snapshot
from streamspec.errors import BadRecord, BadSource
from streamspec.records.fields import lookup
from streamspec.records.labelling import LabelledBatch
from streamspec.records.scanning import RecordScan
from streamspec.records.source import Original, Record, Source
from streamspec.report.breakdown import MAX_GROUPS_COUNTED, Breakdown, name_group
from streamspec_connectors.labelled.output import TableFile
from streamspec_connectors.labelled.spool import Spool

NOUN = "topic"
GROUPS_PRINTED, TOPICS_PRINTED = 20, 3


def check_family(family: str, by: str | None) -> None:
    """Refuse --by for a model whose components are not topics."""
    if by and not get_task(family).has_topics:
        raise ValueError(f"--by does not apply to a model of {family}")


class GroupReader:
    """Reads each record's cell in the column of --by. Some records may lack it, but not all."""

    def __init__(self, column: str) -> None:
        self.column, self._scan = column, RecordScan()

    def read(self, record: Record) -> str | None:
        """Return the name of the record's group, if it has one."""
        cell = self._scan.apply(self._look_up, record.value, record.where)
        return None if isinstance(cell, BadRecord) else name_group(cell)

    def check(self) -> None:
        """Raise `BadSource` if no record so far had the column."""
        if self._scan.n_bad and not self._scan.n_good:
            raise BadSource(self._scan.first_problem)

    def check_ahead(self, sources: Iterable[Source]) -> None:
        """Read until a record has the column, so that a slip is refused before any learning."""
        for record in (each for source in sources for each in source.read({})):
            if isinstance(record, Record) and not record.problem:
                self.read(record)
            if self._scan.n_good:
                return
        self.check()

    def _look_up(self, value: object) -> object:
        return lookup(value, self.column, "--by")


class TopicCounts:
    """How many labelled rows have each group and topic."""

    def __init__(self, snapshot: Snapshot, column: str) -> None:
        self._snapshot, self._groups, self._breakdown = snapshot, GroupReader(column), Breakdown()

    def add(self, batch: LabelledBatch) -> None:
        """Count the rows that are neither empty nor bad."""
        for row in batch.answered:
            self._breakdown.add(self._groups.read(batch.records[row]), batch.columns[NOUN][row])

    def print(self) -> None:
        """Print the main topics of the largest groups, or raise `BadSource` if there are none."""
        self._groups.check()
        found = self._breakdown.table(self._snapshot.ids, GROUPS_PRINTED)
        labels, table = self._snapshot.labels(), Table(box=None, pad_edge=False)
        table.add_column(Text(printable(self._groups.column)), overflow="fold")
        for name in ("records", "share", "id"):
            table.add_column(name, justify="right")
        table.add_column("main topics", overflow="fold")
        for group, counts in zip(found.groups, found.counts, strict=True):
            lead = [Text(printable(group)), Text(f"{counts.sum():,}")]
            for i in np.argsort(-counts, kind="stable")[: min(TOPICS_PRINTED, sum(counts > 0))]:
                topic, share = found.ids[i], f"{counts[i] / counts.sum():.1%}"
                cells = ("", "(no topic)") if topic is None else (str(topic), labels[topic])
                table.add_row(*lead, share, *(Text(printable(cell)) for cell in cells))
                lead = [Text(), Text()]
        display.print_parts("", table)
        if found.max_undercount:
            say(
                f"There are over {MAX_GROUPS_COUNTED:,} groups, so some of a group's records may "
                "be counted among the others."
            )

    @contextmanager
    def open_spool(self, file: TableFile) -> Iterator[Spool]:
        """Provide a table with a row for each group and topic."""
        found = self._breakdown.table(self._snapshot.ids, MAX_GROUPS_COUNTED)
        columns = found.columns(self._snapshot.labels(), NOUN)
        groups = [Original((self._groups.column,), [group]) for group in columns.pop("group")]
        with file.open_spool() as spool:
            spool.append(groups, columns)
            yield spool
