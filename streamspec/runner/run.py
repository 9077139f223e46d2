"""The consume loop."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from streamspec.errors import BadRecord, BadSource
from streamspec.runner.folder import Checkpoint, StateFolder
from streamspec.runner.interrupts import Shield
from streamspec.runner.source import Record, Source

CHECKPOINT_SECONDS = 60
PATIENCE = 100_000
"""A source that starts with this many unusable records is refused without reading further."""

Learn = Callable[[Any], str]
"""Learns from a record's value or raises `BadRecord`. Returns "", or why it was of no use."""


@dataclass
class Summary:
    learnt: int = 0
    rejected: int = 0
    skipped: int = 0  # learnt by an earlier run
    first_rejection: str = ""


@dataclass
class Run:
    """Feeds sources to a checkpoint's estimator. Without a folder, nothing is written."""

    checkpoint: Checkpoint
    learn: Learn
    folder: StateFolder | None = None
    checkpoint_every: int | None = None
    summary: Summary = field(default_factory=Summary)
    _unsaved: bool = False
    _saved_at: float = field(default_factory=monotonic)

    def consume(self, sources: Iterable[Source]) -> None:
        """Read each source to its end, refresh, and save. An early end saves what was learnt."""
        estimator = self.checkpoint.estimator
        with Shield.installed() as shield:
            try:
                for source in sources:
                    self._drain(source, shield)
                with shield:
                    if estimator.n_unsolved:
                        estimator.refresh()
                        self._unsaved = True
            except (BadSource, KeyboardInterrupt):
                self._save(shield)
                raise
            self._save(shield)

    def _drain(self, source: Source, shield: Shield) -> None:
        useful, useless, complaint = False, 0, ""
        for record in source.read(self.checkpoint.positions):
            with shield:
                learnt, problem = self._take(record)
                useful = useful or not problem or source.skipped > 0
                self._unsaved |= useful
            if not useful:
                useless, complaint = useless + 1, complaint or f"{record.where}: {problem}"
                if useless >= PATIENCE:
                    break
            elif self._is_checkpoint_due(learnt):
                self._save(shield)
        self.summary.skipped += source.skipped
        if not useful and not source.skipped:
            raise BadSource(f"no usable record in {source.name}: {complaint or 'it is empty'}")

    def _take(self, record: Record) -> tuple[bool, str]:
        """Learn from a record or set it aside. Says whether it was counted, and what was amiss."""
        try:
            if record.problem:
                raise BadRecord(record.problem)
            learnt, problem = True, self.learn(record.value)
            self.summary.learnt += 1
        except BadRecord as error:
            learnt, problem = False, str(error)
            self.summary.rejected += 1
            self.summary.first_rejection = (
                self.summary.first_rejection or f"{record.where}: {error}"
            )
            if self.folder:
                self.folder.set_aside(record, problem)
        # A stream that has only been refused stays unread, for a run with better options.
        if record.stream and (learnt or record.stream in self.checkpoint.positions):
            self.checkpoint.positions[record.stream] = record.position
        return learnt, problem

    def _is_checkpoint_due(self, learnt: bool) -> bool:
        if learnt and self.checkpoint_every and self.summary.learnt % self.checkpoint_every == 0:
            return True
        return monotonic() - self._saved_at > CHECKPOINT_SECONDS

    def _save(self, shield: Shield) -> None:
        with shield:
            if self.folder and self._unsaved:
                self.folder.write(self.checkpoint)
            self._unsaved, self._saved_at = False, monotonic()
