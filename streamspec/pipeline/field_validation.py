"""Check that the field options fit a source, at its start and as it goes on.

A mistyped option makes every record unusable. If it were stored, or if a log's positions were
saved past those records, correcting it would come too late. So the options are accepted only
once they have given a usable record, and a long run of rejections stops the reading.
"""

from typing import Any

from streamspec.errors import BadSource
from streamspec.pipeline.folder import Checkpoint
from streamspec.pipeline.ingest import RecordOutcome
from streamspec.pipeline.positions import Positions
from streamspec.records.fields import fields_of
from streamspec.records.source import Record, Source

LONG_REJECTION_RUN = 100
"""So many rejections in a row suggest that the records have changed their form."""


class FieldValidation:
    """What the records of one source have shown about the field options.

    `log` is the source's `Source.log`. For a log the result outlasts the run: the checkpoint's
    options keep, under "proven", the field options that have last worked on each.
    """

    def __init__(
        self, checkpoint: Checkpoint, positions: Positions, field_options: dict[str, Any], log: str
    ) -> None:
        self._family, self._stored = checkpoint.estimator.family, checkpoint.options
        self._positions, self._field_options, self._log = positions, field_options, log
        self.has_passed: bool = self._stored.get("proven", {}).get(log) == field_options
        self.rejected_in_a_row = positions.count_rejections(log)
        self.n_unusable = 0  # before the first usable record
        self._first_problem = ""

    @property
    def has_long_rejection_run(self) -> bool:
        """Whether the latest `LONG_REJECTION_RUN` records were all rejected."""
        return self.rejected_in_a_row >= LONG_REJECTION_RUN

    def observe(self, record: Record, outcome: RecordOutcome) -> None:
        """Take account of one record. Call this before its position is set."""
        if self._log and record.value is None:
            return  # a tombstone says nothing about the options
        if outcome.is_learnt or not record.is_replayed:  # a replay is likely to hold bad records
            self.update_rejection_run(outcome.is_learnt, n_rejected=1)
        if self.has_passed:
            return
        problem = outcome.problem
        if outcome.warning and not self._are_stored():
            problem = outcome.warning
        if problem:
            self.n_unusable += 1
            self._first_problem = self._first_problem or f"{record.where}: {problem}"
        else:
            self.accept()

    def accept(self) -> None:
        """Store the field options, since a record was usable."""
        self.has_passed = True
        self._stored |= self._field_options
        if self._log:
            self._stored.setdefault("proven", {})[self._log] = self._field_options

    def update_rejection_run(self, has_learnt: bool, n_rejected: int = 0) -> None:
        """End the run of rejections if a record was learnt, and otherwise lengthen it."""
        if has_learnt:
            self.rejected_in_a_row = 0
            if self._log:
                self._positions.end_rejections(self._log)
        else:
            self.rejected_in_a_row += n_rejected
            if self._log:
                self._positions.add_rejections(self._log, n_rejected)

    def rewind_rejections(self) -> None:
        """Have the log read again from the start of its run of rejections."""
        self._positions.rewind_rejections(self._log)
        self.rejected_in_a_row = 0

    def check_start(self, source: Source) -> None:
        """Raise `BadSource` if the source has begun with too many unusable records."""
        if self.has_passed or self.n_unusable < source.max_unusable_records:
            return
        remedy = ". To read on past them, run with --skip-lost" if self._log else ""
        raise BadSource(
            f"no usable record in {source.name} among {self.n_unusable:,}: "
            f"{self._first_problem}{remedy}"
        )

    def check_end(self, source: Source) -> None:
        """Raise `BadSource` if the source has ended without a usable record, and needed one."""
        if self.has_passed:
            return
        if not self.n_unusable and (self._log or source.skipped):
            return  # there was nothing new
        if source.skipped and self._are_stored():
            return  # the bad records at the end of a known file, which every run tries again
        raise BadSource(
            f"no usable record in {source.name}: {self._first_problem or 'it is empty'}"
        )

    def _are_stored(self) -> bool:
        """Say whether the options name the same fields as the checkpoint's, which have worked."""
        return fields_of(self._family, self._field_options) == fields_of(self._family, self._stored)
