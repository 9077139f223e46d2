"""The consume loop."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from streamspec.errors import BadRecord, BadSource
from streamspec.runner.folder import Checkpoint, StateFolder
from streamspec.runner.shield import Shield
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
    _shield: Shield = field(default_factory=Shield)

    def consume(self, sources: Iterable[Source]) -> None:
        """Read each source to its end, refresh, and save. An early end saves what was learnt."""
        estimator = self.checkpoint.estimator
        with self._shield.installed(), self._shield.every(CHECKPOINT_SECONDS, self._save):
            try:
                for source in sources:
                    self._drain(source)
                with self._shield:
                    if estimator.n_unsolved:
                        estimator.refresh()
                        self._unsaved = True
                    self._save()
            except (BadSource, KeyboardInterrupt):
                with self._shield:
                    self._save()
                raise

    def _drain(self, source: Source) -> None:
        useful, useless, complaint = False, 0, ""
        for record in source.read(self.checkpoint.positions):
            with self._shield:
                learnt, problem = self._take(record)
                useful = useful or not problem
                self._unsaved |= useful
                every = self.checkpoint_every
                if learnt and every and self.summary.learnt % every == 0:
                    self._save()
            if not useful:
                useless, complaint = useless + 1, complaint or f"{record.where}: {problem}"
                if useless >= PATIENCE:
                    break
        self.summary.skipped += source.skipped
        if not useful and (not source.skipped or useless >= PATIENCE):
            raise BadSource(f"no usable record in {source.name}: {complaint or 'it is empty'}")

    def _take(self, record: Record) -> tuple[bool, str]:
        """Learn from a record or set it aside. Says whether it was counted, and what was amiss."""
        summary = self.summary
        try:
            if record.problem:
                raise BadRecord(record.problem)
            problem = self.learn(record.value)
        except BadRecord as error:
            summary.rejected += 1
            summary.first_rejection = summary.first_rejection or f"{record.where}: {error}"
            if self.folder:
                self.folder.set_aside(record, str(error))
            return False, str(error)
        summary.learnt += 1
        # Only a learnt record moves the position. The next run tries the bad ones after it again,
        # since they may be half written, or refused for a mistyped option.
        if record.stream:
            self.checkpoint.positions[record.stream] = record.position
        return True, problem

    def _save(self) -> None:
        if self.folder and self._unsaved:
            self.folder.write(self.checkpoint)
        self._unsaved = False
