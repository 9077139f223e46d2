"""What a run has done so far."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic, time

from streamspec.records.source import Record


@dataclass
class Summary:
    """What became of the records of one run. `streamspec.learn` returns one.

    Attributes
    ----------
    learnt : int
        The number of records that this run added to the model.
    rejected : int
        The number that it set aside, because they could not be read or the model refused them.
    skipped : int
        The number that it passed over, because an earlier run had learnt them.
    first_rejection : str
        Where the first rejected record was and what was wrong with it, or "" if there was none.
    last_rejection : str
        The same for the last one.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.AnchorTopics(2, tokenizer=streamspec.Tokenizer())
    >>> summary = streamspec.learn(model, ["The shuttle reached orbit", {"text": 7}])
    >>> summary.learnt, summary.rejected, summary.skipped
    (1, 1, 0)
    >>> summary.first_rejection
    "item 2: the field 'text' holds 7, not text"
    """

    learnt: int = 0
    rejected: int = 0
    skipped: int = 0
    first_rejection: str = ""
    last_rejection: str = field(default="", repr=False)

    def count_rejection(self, record: Record, reason: str) -> None:
        """Count a record that was set aside."""
        self.rejected += 1
        self.last_rejection = f"{record.where}: {reason}"
        self.first_rejection = self.first_rejection or self.last_rejection


@dataclass
class Timing:
    """How often one kind of step has run, and how long it took."""

    count: int = 0
    seconds: float = 0.0  # in all
    last_seconds: float = 0.0
    last_at: float | None = None  # when the last one ended, in Unix time

    def add(self, seconds: float) -> None:
        """Count a step that has just ended."""
        self.last_seconds, self.last_at = seconds, time()
        self.seconds += seconds
        self.count += 1

    @contextmanager
    def measuring(self) -> Iterator[None]:
        """Count a block as a step, unless it raises."""
        started = monotonic()
        yield
        self.add(monotonic() - started)


@dataclass(repr=False)
class RunSummary(Summary):
    """A summary with what the checkpointer and the metrics need as well."""

    saved: int = 0  # the records in the last checkpoint, including those of earlier runs
    alerts: int = 0  # that this run has raised
    last_alert: str = ""
    checkpoints: Timing = field(default_factory=Timing)
    snapshots: Timing = field(default_factory=Timing)
    solves: Timing = field(default_factory=Timing)
