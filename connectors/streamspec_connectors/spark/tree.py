"""Sketch each partition, and merge the sketches a few at a time.

A parcel's number fixes its seed and its place in the tree. So the result does not depend on which
task ends first, or on how often one is tried.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import StorageLevel, TaskContext
from pyspark.sql import DataFrame, functions

from streamspec_connectors.spark.arranging import arranged
from streamspec_connectors.spark.parcel import SCHEMA, Parcel
from streamspec_connectors.spark.reading import Reading
from streamspec_connectors.spark.records import TIME
from streamspec_connectors.spark.summary import Summary
from streamspec_connectors.spark.teaching import teach

FAN_IN = 4
SPARED_BYTES = 1 << 20
NEVER = 1 << 62


@dataclass(frozen=True)
class Tree:
    """The workers get a copy, so it holds the model's settings and none of its learning."""

    blank: Any
    entropy: tuple[int, ...]
    reading: Reading
    spared: int  # so many of the latest rows are passed on as they are

    @classmethod
    def of(cls, model: Any, reading: Reading, spared: int = 0) -> "Tree":
        blank = model.clone({"refresh_every": NEVER, "device": "cpu"})  # a merge drops any solve
        return cls(blank, (model._learner.engine.entropy, model.n_seen), reading, spared)

    def leaves(self, frame: DataFrame, shards: int | None = None) -> DataFrame:
        """A packed parcel for each partition that has rows."""
        rows = arranged(frame, self.reading, bool(self.blank.half_life), shards)
        return rows.mapInArrow(self._sketch, SCHEMA)

    def root(self, frame: DataFrame, shards: int | None = None) -> Parcel:
        # Kept, since only they can tell the tree's height without a second pass over the frame.
        level = leaves = self.leaves(frame, shards).persist(StorageLevel.DISK_ONLY)
        try:
            numbers, height = {row[0] for row in leaves.select("number").collect()}, 1
            while len(numbers) > FAN_IN:
                parent = functions.floor(functions.col("number") / FAN_IN).alias("parent")
                level = level.groupBy(parent).applyInArrow(self._merging(height), SCHEMA)
                numbers, height = {number // FAN_IN for number in numbers}, height + 1
            return self._joined([row.asDict() for row in level.collect()], height, 0)
        finally:
            leaves.unpersist()

    def _sketch(self, batches: Iterator[Any]) -> Iterator[Any]:
        task = TaskContext.get()
        assert task
        number = task.partitionId()
        tables = (pa.Table.from_batches([batch]) for batch in batches)
        parcel = self._learnt(tables, 0, number)
        if parcel != Parcel():
            yield from parcel.packed(number).to_batches()

    def _merging(self, height: int) -> Callable[[Any], Any]:
        def merge(table: pa.Table) -> pa.Table:  # Spark reads these annotations
            number = table["number"][0].as_py() // FAN_IN
            return self._joined(table.to_pylist(), height, number).packed(number)

        return merge

    def _joined(self, packed: list[dict[str, Any]], height: int, number: int) -> Parcel:
        parcels = list(map(Parcel.unpacked, sorted(packed, key=lambda row: row["number"])))
        tables = [parcel.rows for parcel in parcels if parcel.rows]
        if tables and self.blank.half_life:
            tables = [pa.concat_tables(tables).sort_by(TIME)]
        joined, summary = self._learnt(tables, height, number), Summary()
        for parcel in parcels:
            summary.add(parcel.summary)
            if joined.sketch is None:
                joined.sketch = parcel.sketch
            elif parcel.sketch is not None:
                joined.sketch.merge(parcel.sketch)
        summary.add(joined.summary)
        return Parcel(joined.sketch, joined.rows, summary)

    def _learnt(self, tables: Iterable[Any], height: int, number: int) -> Parcel:
        seed = np.random.default_rng([*self.entropy, height, number]).integers(NEVER)
        sketch, summary, held = self.blank.clone({"seed": int(seed)}), Summary(), None

        def teach_all_but(rows: Any, latest: int) -> Any:
            cut = max(len(rows) - latest, 0)
            teach(sketch, rows[:cut], self.reading, summary)
            return rows[cut:] if cut < len(rows) else None

        for table in tables:
            held = teach_all_but(pa.concat_tables([held, table]) if held else table, self.spared)
        while held and held.nbytes > SPARED_BYTES:
            held = teach_all_but(held, len(held) // 2)
        return Parcel(sketch if sketch.n_seen else None, held, summary)
