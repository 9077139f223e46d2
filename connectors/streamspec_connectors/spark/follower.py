"""Take a micro-batch into a state folder: whole, and once."""

from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame

from streamspec.errors import BadSource
from streamspec.pipeline.field_validation import FieldValidation
from streamspec.pipeline.folder import REJECTED_FILE, Checkpoint
from streamspec.pipeline.positions import LONG_RUN, Positions
from streamspec.pipeline.rejected import RejectedFile
from streamspec_connectors.spark.ledger import Ledger
from streamspec_connectors.spark.reading import Reading
from streamspec_connectors.spark.summary import Summary
from streamspec_connectors.spark.teaching import teach
from streamspec_connectors.spark.tree import Tree

SPARED_ROWS = 2048
"""The model learns a batch's latest rows itself. That is far cheaper than merging a tiny sketch,
and it keeps up the history of shares, to which a merge adds nothing."""
LOG = "spark"


@dataclass
class Follower:
    checkpoint: Checkpoint
    folder: Path
    reading: Reading
    shards: int | None
    skip_lost: bool
    summary: Summary = field(default_factory=Summary)

    def take(self, batch: DataFrame, number: int, ledger: Ledger) -> None:
        if (rows := ledger.replayed(number, batch.count)) is not None:
            self.summary.skipped += rows
            return
        model = copy(self.checkpoint.estimator)  # so that a failure leaves the caller's as saved
        root = Tree.of(model, self.reading, SPARED_ROWS).root(batch, self.shards)
        if root.sketch is not None:
            model.merge(root.sketch)
        if root.rows:
            teach(model, root.rows, self.reading, root.summary)
        self._prove(root.summary)
        self._count_rejections(root.summary)
        if model._learner.schedule.is_due_after_merge(model.n_seen, model._learner.n_solved):
            model._learner.start_refresh(model._learner.schedule.is_provisional(model.n_seen))
        self._set_aside(root.summary, number)
        ledger.note(number, root.summary.learnt + root.summary.rejected)
        self._save(model)
        self.summary.add(root.summary)

    def finish(self) -> None:
        if (model := copy(self.checkpoint.estimator)).n_unsolved:
            model.refresh()
            self._save(model)

    def _prove(self, summary: Summary) -> None:
        """A mistyped field inside JSON would set a whole log aside, and pass it by for good."""
        proof = FieldValidation(
            self.checkpoint.model.family, self.checkpoint.options, self.reading.options
        )
        if summary.useful:
            proof.note(LOG)
        elif (summary.learnt or summary.rejected) and not (self.skip_lost or proof.holds_for(LOG)):
            raise BadSource(
                f"no usable row in the first batch: {summary.complaint()}. "
                "To read on past it, pass skip_lost=True"
            )

    def _count_rejections(self, summary: Summary) -> None:
        """Spark cannot go back over a committed batch, so it stops as soon as the run is long."""
        positions = Positions(self.checkpoint)
        if summary.learnt:
            positions.end_rejections(LOG)
            return
        rejected = summary.rejected - summary.tombstones
        run = positions.n_rejections(LOG) + rejected
        if rejected and run >= LONG_RUN and not self.skip_lost:
            raise BadSource(
                f"the last {run:,} rows were all unusable, such as {summary.complaint()}. The next "
                "run starts with this batch: correct the options, or pass skip_lost=True"
            )
        positions.count_rejections(LOG, rejected)

    def _set_aside(self, summary: Summary, number: int) -> None:
        file = RejectedFile(self.folder / REJECTED_FILE)
        for letter in summary.dead_letters:
            letter["position"] = f"batch {number}, {letter['position']}"
            file.write(letter)
        file.flush()
        summary.warn()

    def _save(self, model: Any) -> None:
        replace(self.checkpoint, model=model).write(self.folder)
        self.checkpoint.estimator._resume(model)
