"""What became of the rows. It adds up across workers, in bounded space."""

import logging
from dataclasses import dataclass, field
from typing import Self

from streamspec.pipeline.ingest import RecordOutcome
from streamspec.pipeline.sink import dead_letter
from streamspec.pipeline.summary import Summary
from streamspec.records.decoding import TOMBSTONE
from streamspec.records.source import Record

MAX_DEAD_LETTERS = 1000

log = logging.getLogger("streamspec.spark")


@dataclass
class SparkSummary(Summary):
    """What became of the rows that `fit` or `follow` was given.

    Attributes
    ----------
    learnt : int
        The number of rows that the call added to the model.
    rejected : int
        The number that it set aside, because they could not be read or the model refused them.
    skipped : int
        The number in a batch that Spark sent again after it had been learnt.
    first_rejection : str
        Where the first rejected row was and what was wrong with it, or "" if there was none.
    last_rejection : str
        The same for the last one.
    dead_letters : list of dict
        The first 1,000 rejected rows, each as its "position", the "reason", and an excerpt of the
        "record".

    Examples
    --------
    >>> summary = fit(model, frame)  # doctest: +SKIP
    >>> summary.learnt, summary.rejected, summary.first_rejection  # doctest: +SKIP
    (300, 1, 'partition 0, row 301: it is null')
    """

    dead_letters: list[dict[str, str]] = field(default_factory=list, repr=False)
    n_tombstones: int = field(default=0, repr=False)  # among the rejected rows
    has_usable_row: bool = field(default=False, repr=False)
    first_warning: str = field(default="", repr=False)  # why a row that was learnt is not usable

    def count_rejection(self, record: Record, reason: str) -> None:
        """Count a row that was set aside, and keep its dead letter if it is among the first."""
        super().count_rejection(record, reason)
        if reason == TOMBSTONE:
            self.n_tombstones += 1
        if len(self.dead_letters) < MAX_DEAD_LETTERS:
            self.dead_letters.append(dead_letter(record, reason))

    def observe(self, record: Record, outcome: RecordOutcome) -> None:
        """Note whether a row shows that the field options are the right ones."""
        problem = outcome.warning or outcome.problem
        if not problem:
            self.has_usable_row = True
        elif outcome.is_learnt and not self.first_warning:
            self.first_warning = f"{record.where}: {problem}"

    def add(self, later: Self) -> None:
        """Add the summary of the rows that come after these."""
        self.learnt += later.learnt
        self.rejected += later.rejected
        self.skipped += later.skipped
        self.n_tombstones += later.n_tombstones
        self.has_usable_row |= later.has_usable_row
        self.dead_letters = (self.dead_letters + later.dead_letters)[:MAX_DEAD_LETTERS]
        self.first_rejection = self.first_rejection or later.first_rejection
        self.last_rejection = later.last_rejection or self.last_rejection
        self.first_warning = self.first_warning or later.first_warning

    def prefix_positions(self, prefix: str) -> None:
        """Put a text before the position of each rejected row."""
        for letter in self.dead_letters:
            letter["position"] = prefix + letter["position"]
        if self.rejected:
            self.first_rejection = prefix + self.first_rejection
            self.last_rejection = prefix + self.last_rejection

    def first_problem(self) -> str:
        """Say why no row was usable."""
        return self.first_warning or self.first_rejection or "it is empty"

    def log_rejections(self) -> None:
        """Log a warning if any row was set aside."""
        if self.rejected:
            counts = f"{self.rejected:,} of {self.rejected + self.learnt:,}"
            log.warning("set aside %s rows. The first: %s", counts, self.first_rejection)
