"""Sketch each partition, and merge the sketches a few at a time.

A node of the tree is known by its height and its number, which fix its seed and its parent. So the
result does not depend on which task ends first, or on how often one is tried.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import pyarrow as pa
from pyspark import StorageLevel, TaskContext
from pyspark.sql import DataFrame, functions

from streamspec.core.estimator import AnyEstimator
from streamspec.core.loading import load
from streamspec.pipeline.shards import ShardTemplate
from streamspec.storage.files import MODEL_FILE
from streamspec_connectors.spark.partitioning import partition_rows
from streamspec_connectors.spark.reading import FrameOptions
from streamspec_connectors.spark.records import TIME, learn_rows
from streamspec_connectors.spark.summary import SparkSummary

FAN_IN = 4
MAX_RAW_BYTES = 1 << 20
"""A node passes on no more than this of rows that it has not learnt."""
NODE_SCHEMA = "number long, sketch binary, rows binary, summary string"
"""The columns of `PartialResult.to_row`."""


@dataclass
class PartialResult:
    """What a node of the tree hands to its parent."""

    sketch: "AnyEstimator | None"  # an estimator that has never been solved
    rows: pa.Table | None  # the latest few, which the sketch has not learnt
    summary: SparkSummary

    @property
    def is_empty(self) -> bool:
        """Whether the node had no rows at all."""
        return self.sketch is None and self.rows is None and not self.summary.rejected

    def to_row(self, number: int) -> pa.Table:
        """Serialize the result of the node with this number, as a table of one row."""
        sketch = None if self.sketch is None else _model_to_bytes(self.sketch)
        rows = None if self.rows is None else _table_to_bytes(self.rows)
        columns = {
            "number": pa.array([number], pa.int64()),
            "sketch": pa.array([sketch], pa.binary()),
            "rows": pa.array([rows], pa.binary()),
            "summary": pa.array([json.dumps(asdict(self.summary))]),
        }
        return pa.table(columns)

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        """Read what `to_row` wrote."""
        sketch = _model_from_bytes(row["sketch"]) if row["sketch"] else None
        rows = pa.ipc.open_stream(row["rows"]).read_all() if row["rows"] else None
        return cls(sketch, rows, SparkSummary(**json.loads(row["summary"])))


@dataclass(frozen=True)
class MergeTree:
    """Reduces a frame to one `PartialResult`.

    The workers get a copy, so it holds the model's settings and nothing that the model has learnt.
    """

    template: ShardTemplate
    reading: FrameOptions
    max_raw_rows: int  # so many of the latest rows are passed on as they are, and not sketched

    @classmethod
    def for_model(cls, model: AnyEstimator, reading: FrameOptions, max_raw_rows: int = 0) -> Self:
        """Make a tree whose result can be merged into this model."""
        return cls(ShardTemplate.for_model(model), reading, max_raw_rows)

    def sketch_partitions(self, frame: DataFrame, shards: int | None = None) -> DataFrame:
        """Return the tree's leaves: a row of `NODE_SCHEMA` for each partition that is not empty."""
        rows = partition_rows(frame, self.reading, bool(self.template.estimator.half_life), shards)
        return rows.mapInArrow(self._sketch_partition, NODE_SCHEMA)

    def reduce(self, frame: DataFrame, shards: int | None = None) -> PartialResult:
        """Run the tree. The driver merges the last `FAN_IN` nodes, and the workers all others."""
        # The leaves are read twice: their numbers give the tree's height, and then they are merged.
        leaves = self.sketch_partitions(frame, shards).persist(StorageLevel.DISK_ONLY)
        try:
            numbers = {row["number"] for row in leaves.select("number").collect()}
            nodes, height = leaves, 1
            while len(numbers) > FAN_IN:
                parent = functions.floor(functions.col("number") / FAN_IN).alias("parent")
                nodes = nodes.groupBy(parent).applyInArrow(self._merge_task(height), NODE_SCHEMA)
                numbers = {number // FAN_IN for number in numbers}
                height += 1
            return self._merge([row.asDict() for row in nodes.collect()], height, number=0)
        finally:
            leaves.unpersist()

    def _sketch_partition(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        task = TaskContext.get()
        assert task
        number = task.partitionId()
        tables = (pa.Table.from_batches([batch]) for batch in batches)
        result = self._sketch(tables, height=0, number=number)
        if not result.is_empty:
            yield from result.to_row(number).to_batches()

    def _merge_task(self, height: int) -> Callable[[pa.Table], pa.Table]:
        def merge(children: pa.Table) -> pa.Table:  # Spark reads these annotations
            number = children["number"][0].as_py() // FAN_IN
            return self._merge(children.to_pylist(), height, number).to_row(number)

        return merge

    def _merge(self, child_rows: list[dict[str, Any]], height: int, number: int) -> PartialResult:
        """Sketch those of the children's raw rows that are too many, and add their sketches."""
        child_rows = sorted(child_rows, key=lambda row: row["number"])
        children = [PartialResult.from_row(row) for row in child_rows]
        tables = [child.rows for child in children if child.rows]
        if tables and self.template.estimator.half_life:
            tables = [pa.concat_tables(tables).sort_by(TIME)]
        own = self._sketch(tables, height, number)
        sketch, summary = own.sketch, SparkSummary()
        for child in children:
            summary.add(child.summary)
            if sketch is None:
                sketch = child.sketch
            elif child.sketch is not None:
                sketch.merge(child.sketch)
        summary.add(own.summary)
        return PartialResult(sketch, own.rows, summary)

    def _sketch(self, tables: Iterable[pa.Table], height: int, number: int) -> PartialResult:
        """Give all rows but the latest few to a new estimator."""
        sketch, summary = self.template.new_sketch(height, number), SparkSummary()

        def learn_all_but(n_latest: int, rows: pa.Table) -> pa.Table | None:
            n_learnt = max(len(rows) - n_latest, 0)
            learn_rows(sketch, rows[:n_learnt], self.reading, summary)
            return rows[n_learnt:] if n_learnt < len(rows) else None

        raw_rows = None
        for table in tables:
            rows = pa.concat_tables([raw_rows, table]) if raw_rows else table
            raw_rows = learn_all_but(self.max_raw_rows, rows)
        while raw_rows and raw_rows.nbytes > MAX_RAW_BYTES:
            raw_rows = learn_all_but(len(raw_rows) // 2, raw_rows)
        return PartialResult(sketch if sketch.n_seen else None, raw_rows, summary)


def _model_to_bytes(model: AnyEstimator) -> bytes:
    with TemporaryDirectory() as folder:
        file = Path(folder, MODEL_FILE)
        model.save(file)
        return file.read_bytes()


def _model_from_bytes(content: bytes) -> AnyEstimator:
    with TemporaryDirectory() as folder:
        Path(folder, MODEL_FILE).write_bytes(content)
        model: AnyEstimator = load(folder)
        return model


def _table_to_bytes(table: pa.Table) -> bytes:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return bytes(stream.getvalue())
