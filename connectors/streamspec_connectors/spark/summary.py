"""What became of the rows. It adds up across workers, in bounded space."""

import logging
from dataclasses import dataclass, field
from typing import Any

from streamspec.pipeline.rejected import dead_letter
from streamspec.records.decoding import TOMBSTONE
from streamspec.records.source import Record

MOST_LETTERS = 1000

log = logging.getLogger("streamspec.spark")


@dataclass
class Summary:
    learnt: int = 0
    rejected: int = 0
    skipped: int = 0  # in a replayed batch
    dead_letters: list[dict[str, Any]] = field(default_factory=list, repr=False)
    """The position, the reason and an excerpt of the first rows that were set aside."""
    useful: int = field(default=0, repr=False)  # rows that show the fields to be the right ones
    doubt: str = field(default="", repr=False)  # why a row that was learnt does not
    tombstones: int = field(default=0, repr=False)  # among the rejected

    @property
    def first_rejection(self) -> str:
        return "".join("{position}: {reason}".format(**each) for each in self.dead_letters[:1])

    def reject(self, record: Record, reason: str) -> None:
        self.rejected += 1
        self.tombstones += reason == TOMBSTONE
        if len(self.dead_letters) < MOST_LETTERS:
            self.dead_letters.append(dead_letter(record, reason))

    def add(self, other: "Summary") -> None:
        self.learnt += other.learnt
        self.rejected += other.rejected
        self.skipped += other.skipped
        self.useful += other.useful
        self.tombstones += other.tombstones
        self.dead_letters = (self.dead_letters + other.dead_letters)[:MOST_LETTERS]
        self.doubt = self.doubt or other.doubt

    def complaint(self) -> str:
        """Why no row was of use."""
        return self.doubt or self.first_rejection or "it is empty"

    def warn(self) -> None:
        if self.rejected:
            counts = f"{self.rejected:,} of {self.rejected + self.learnt:,}"
            log.warning("set aside %s rows. The first: %s", counts, self.first_rejection)
