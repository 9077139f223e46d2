"""Learn each micro-batch of a streaming query into a state folder: whole, and once.

A query's id lives in Spark's checkpoint, and its batches are numbered from 0. Spark commits a batch
only after the state is saved, so the two are level, or the state is one batch ahead.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Lock
from typing import NotRequired, TypedDict

from pyspark.errors import AnalysisException, StreamingQueryException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery
from pyspark.sql.streaming.readwriter import DataStreamWriter

from streamspec.core.estimator import AnyEstimator
from streamspec.errors import BadSource
from streamspec.pipeline.edits import apply_requests, delete_requests, list_requests
from streamspec.pipeline.field_validation import FieldValidation
from streamspec.pipeline.folder import REJECTED_FILE, Checkpoint
from streamspec.pipeline.positions import Positions
from streamspec.pipeline.sink import RejectedFile
from streamspec_connectors.spark.reading import FrameOptions
from streamspec_connectors.spark.records import learn_rows
from streamspec_connectors.spark.summary import SparkSummary
from streamspec_connectors.spark.tree import MergeTree

MAX_RAW_ROWS = 2048
"""The model itself learns so many of a batch's latest rows.

That is far cheaper than merging a tiny sketch, and it keeps up the history of shares, to which a
merge adds nothing.
"""
LOG_NAME = "spark"
"""Stands for every Spark query where a checkpoint's options name a `Source.log`."""
STREAM_PREFIX = "spark:"
"""Comes before a query's id in a checkpoint's positions."""


class QueryPosition(TypedDict):
    """The last batch that was learnt from a query, as a checkpoint stores it."""

    batch: int  # its number
    rows: int  # its size
    replaced: NotRequired[bool]  # whether another query has taken this one's place


BEFORE_FIRST_BATCH = QueryPosition(batch=-1, rows=0)


@dataclass
class BatchOffsets:
    """Compares one query's batches with those that a state has learnt."""

    positions: dict[str, QueryPosition]  # a checkpoint's, which are updated in place
    query_id: str

    def admit_query(self, replaces: str | None) -> None:
        """Refuse a query other than the state's own, unless it is said to replace that one."""
        followed_ids = [
            stream.removeprefix(STREAM_PREFIX)
            for stream, position in self.positions.items()
            if stream.startswith(STREAM_PREFIX) and not position.get("replaced")
        ]
        if not followed_ids or self.query_id in followed_ids:
            return
        if STREAM_PREFIX + self.query_id in self.positions:
            raise BadSource(f"the query of this Spark checkpoint was replaced by {followed_ids[0]}")
        if replaces not in followed_ids:
            raise BadSource(
                "this state has followed another query, so Spark's checkpoint is new or was "
                "deleted, and records could count twice. Restore it, or use a new state. Or start "
                f"the stream after what has been learnt, and pass replaces={followed_ids[0]!r}"
            )
        old_stream = f"{STREAM_PREFIX}{replaces}"
        self.positions[old_stream] = {**self.positions[old_stream], "replaced": True}
        self.positions[STREAM_PREFIX + self.query_id] = BEFORE_FIRST_BATCH.copy()

    def count_replayed_rows(self, number: int, count_rows: Callable[[], int]) -> int | None:
        """Return a batch's size if it is the last that was learnt, and None if it is the next."""
        last = self.positions.get(STREAM_PREFIX + self.query_id, BEFORE_FIRST_BATCH)
        if number == last["batch"] + 1:
            return None
        if number > last["batch"]:
            raise BadSource(
                f"Spark is at batch {number} and the state needs batch {last['batch'] + 1}, so "
                "records would be lost. Restore the state, or start both it and the checkpoint anew"
            )
        if number < last["batch"] or count_rows() != last["rows"]:
            raise BadSource(
                f"Spark's batch {number} is not the last one that was learnt, so its checkpoint is "
                "older than the state. Restore both from the same moment, or start both anew"
            )
        return last["rows"]

    def advance(self, number: int, n_rows: int) -> None:
        """Note that a batch has been learnt."""
        self.positions[STREAM_PREFIX + self.query_id] = QueryPosition(batch=number, rows=n_rows)


@dataclass
class MicroBatchConsumer:
    """Learns micro-batches on a copy of the model, so that the caller's is always as saved."""

    checkpoint: Checkpoint
    folder: Path
    reading: FrameOptions
    shards: int | None
    skip_lost: bool
    summary: SparkSummary = field(default_factory=SparkSummary)

    def __post_init__(self) -> None:
        self._lock = Lock()  # held while Spark's thread is in a batch
        self._offsets: BatchOffsets | None = None  # None unless batches are being taken
        self._failure: Exception | None = None
        self._validation = FieldValidation(
            self.checkpoint, Positions(self.checkpoint), self.reading.options, LOG_NAME
        )

    @contextmanager
    def running(self, writer: DataStreamWriter, replaces: str | None) -> Iterator[StreamingQuery]:
        """Run a query within a block. Once that has ended, Spark's thread changes nothing."""
        query = None
        try:
            with self._lock:  # the first batch may be ready before the query's id is known
                query = writer.foreachBatch(self._on_batch).start()
                offsets = BatchOffsets(self.checkpoint.positions, str(query.id))
                offsets.admit_query(replaces)
                self._offsets = offsets
            yield query
        except StreamingQueryException:
            if self._failure:  # as it was raised, and not wrapped in a Java stack trace
                raise self._failure from None
            raise
        finally:
            self._offsets = None
            if query:
                query.stop()
            with self._lock:  # wait for a batch that is still being saved
                pass

    def copy_model(self) -> AnyEstimator:
        """Return a copy of the model as it was last saved, while the query runs."""
        with self._lock:
            return copy(self.checkpoint.estimator)

    def take_edits(self) -> bool:
        """Between two batches, apply and save any requests to curate. Say if there were any."""
        requests = list_requests(self.folder)
        if requests:
            with self._lock:
                edited = replace(self.checkpoint, model=copy(self.checkpoint.estimator))
                apply_requests(edited, requests)
                self._save(edited.estimator)
            delete_requests(requests)
        return bool(requests)

    def finish(self) -> None:
        """Refresh and save, after the last batch."""
        model = copy(self.checkpoint.estimator)
        if model.n_unsolved:
            model.refresh()
            self._save(model)

    def _on_batch(self, batch: DataFrame, number: int) -> None:
        """Take a batch in Spark's thread. Spark commits it if this returns."""
        with self._lock:
            offsets = self._offsets
            try:
                if offsets:
                    self._take_batch(batch, number, offsets)
                    return
            except Exception as error:
                self._failure = self._failure or error
        # Spark matches a failure's text with a pattern that overflows its stack on a long one.
        raise InterruptedError("the batch is left for the next run")

    def _take_batch(self, batch: DataFrame, number: int, offsets: BatchOffsets) -> None:
        n_replayed = offsets.count_replayed_rows(number, batch.count)
        if n_replayed is not None:
            self.summary.skipped += n_replayed
            return
        model = copy(self.checkpoint.estimator)
        summary = self._learn(model, batch)
        self._validate_fields(summary)
        model._learner.refresh_if_due_after_merge()
        summary.prefix_positions(f"batch {number}, ")
        self._write_dead_letters(summary)
        offsets.advance(number, summary.learnt + summary.rejected)
        self._save(model)
        self.summary.add(summary)

    def _learn(self, model: AnyEstimator, batch: DataFrame) -> SparkSummary:
        result = MergeTree.for_model(model, self.reading, MAX_RAW_ROWS).reduce(batch, self.shards)
        if result.sketch is not None:
            model.merge(result.sketch)
        if result.rows:
            learn_rows(model, result.rows, self.reading, result.summary)
        return result.summary

    def _validate_fields(self, summary: SparkSummary) -> None:
        """Raise before a batch is committed, if the field options do not seem to fit it.

        Spark cannot go back over a committed batch. So this does not wait for a later one to
        be usable, and it stops as soon as a run of rejections is long.
        """
        validation = self._validation
        n_rejected = summary.rejected - summary.n_tombstones
        if summary.has_usable_row:
            validation.accept()
        validation.update_rejection_run(summary.learnt > 0, n_rejected)
        if self.skip_lost:
            return
        if not validation.has_passed and (summary.learnt or summary.rejected):
            raise BadSource(
                f"no usable row in the first batch: {summary.first_problem()}. "
                "To read on past it, pass skip_lost=True"
            )
        if n_rejected and validation.has_long_rejection_run:
            raise BadSource(
                f"the last {validation.rejected_in_a_row:,} rows were all unusable, such as "
                f"{summary.first_problem()}. The next run starts with this batch: correct the "
                "options, or pass skip_lost=True"
            )

    def _write_dead_letters(self, summary: SparkSummary) -> None:
        file = RejectedFile(self.folder / REJECTED_FILE)
        for letter in summary.dead_letters:
            file.write(letter)
        file.flush()
        summary.log_rejections()

    def _save(self, model: AnyEstimator) -> None:
        replace(self.checkpoint, model=model).write(self.folder)
        self.checkpoint.estimator._resume(model)


def read_query_id(session: SparkSession, location: str) -> str:
    """Return the id in Spark's checkpoint at this location, or "" if there is none yet."""
    try:
        rows = session.read.json(f"{location}/metadata", "id string").collect()
    except AnalysisException:
        return ""
    return "".join(row["id"] or "" for row in rows)
