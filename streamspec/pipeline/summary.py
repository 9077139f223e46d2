"""What a run has done so far."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic, time


@dataclass
class Timing:
    count: int = 0
    seconds: float = 0.0
    last_seconds: float = 0.0
    last_at: float | None = None  # since 1970

    @contextmanager
    def measuring(self) -> Iterator[None]:
        started = monotonic()
        yield
        self.last_seconds, self.last_at = monotonic() - started, time()
        self.count, self.seconds = self.count + 1, self.seconds + self.last_seconds


@dataclass
class Summary:
    """The counts of one run."""

    learnt: int = 0
    rejected: int = 0
    skipped: int = 0  # learnt by an earlier run
    first_rejection: str = ""
    saved: int = field(default=0, repr=False)  # in the last checkpoint, of every run
    rejected_in_a_row: int = field(default=0, repr=False)
    last_rejection: str = field(default="", repr=False)
    checkpoints: Timing = field(default_factory=Timing, repr=False)
    snapshots: Timing = field(default_factory=Timing, repr=False)
    solves: Timing = field(default_factory=Timing, repr=False)

    def reject(self, complaint: str) -> None:
        self.rejected, self.last_rejection = self.rejected + 1, complaint
        self.first_rejection = self.first_rejection or complaint
