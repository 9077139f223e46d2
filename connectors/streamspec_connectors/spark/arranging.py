"""Give each partition the columns that a model reads, in an order that it can learn from."""

from collections.abc import Iterator
from functools import partial
from time import time
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, functions, types

from streamspec.errors import BadRecord
from streamspec.records.fields import timestamp
from streamspec.records.preferences import PreferenceFields
from streamspec.records.reading import columns_of
from streamspec.records.rows import RowFields
from streamspec_connectors.spark.reading import KAFKA_PLACE, Reading
from streamspec_connectors.spark.records import CELLS, PLACE, PROBLEM, TIME, stamped
from streamspec_connectors.spark.schemas import is_vector, located

GRACE_SECONDS = 86_400


def arranged(frame: DataFrame, reading: Reading, dated: bool, shards: int | None) -> DataFrame:
    place = functions.monotonically_increasing_id().alias(PLACE)
    cells = functions.struct(*_columns(frame, reading, dated)).alias(CELLS)
    user, order = _user(frame, reading), list[Column]()
    frame = frame.select(cells, place, *[] if user is None else [user.alias("user")])
    if user is not None:
        # A shard's table lets a user go for good, so all their entries must come together.
        key = functions.xxhash64(functions.coalesce(frame["user"], frame[PLACE].cast("string")))
        frame, order = frame.repartition(shards or _cores(frame), key), [key]
    elif shards:
        frame = frame.coalesce(shards)
    if dated:  # the clock follows the latest records, and counts any from its future as new
        more = [(TIME, types.DoubleType()), (PROBLEM, types.StringType())]
        schema = types.StructType([*frame.schema, *(types.StructField(*each) for each in more)])
        frame = frame.mapInArrow(partial(_with_times, reading, time() + GRACE_SECONDS), schema)
        order = [frame[TIME]]
    return frame.sortWithinPartitions(*order, PLACE) if order else frame


def _columns(frame: DataFrame, reading: Reading, dated: bool) -> list[Column]:
    fields, names = reading.fields, frame.columns
    if reading.values:
        extras = (*KAFKA_PLACE, *["timestamp"] * dated)
        value = frame["value"].cast("binary").alias("value")
        return [value, *(frame[name] for name in extras if name in names)]
    if reading.document:
        return [
            located(frame.schema, path)[0].alias(path) for path in dict.fromkeys(fields.columns())
        ]
    if isinstance(fields, PreferenceFields) or (isinstance(fields, RowFields) and fields.features):
        names = [name for name in names if name in columns_of(fields)]
    return [_dense(frame, name).alias(name) for name in names]


def _dense(frame: DataFrame, name: str) -> Column:
    column, kind = located(frame.schema, name)
    if not is_vector(kind):
        return column
    from pyspark.ml.functions import vector_to_array  # which is slow to import

    return functions.when(column.isNotNull(), vector_to_array(column))


def _user(frame: DataFrame, reading: Reading) -> Column | None:
    if not isinstance(reading.fields, PreferenceFields):
        return None
    path = reading.fields.user or "user"
    if reading.values:
        return functions.get_json_object(functions.col("value").cast("string"), f"$.{path}")
    is_there = {path, path.partition(".")[0]} & set(frame.columns)
    return located(frame.schema, path)[0].cast("string") if is_there else None


def _cores(frame: DataFrame) -> int:
    """Spark Connect does not tell, and its setting for shuffles stands in."""
    session = frame.sparkSession
    if hasattr(session, "sparkContext"):
        return int(session.sparkContext.defaultParallelism)
    return int(str(session.conf.get("spark.sql.shuffle.partitions")))


def _with_times(reading: Reading, horizon: float, batches: Iterator[Any]) -> Iterator[Any]:
    """Sorting would line up the dates that stand for "never", and together they move the clock."""
    for batch in batches:
        times, problems = list[float | None](), list[str | None]()
        for record in stamped(batch, reading):
            try:
                if record.problem:
                    raise BadRecord(record.problem)
                if (seconds := timestamp(record, reading.options["time"])) > horizon:
                    raise BadRecord("it is dated more than a day from now")
            except BadRecord as error:
                times.append(None)
                problems.append(str(error))
            else:
                times.append(seconds)
                problems.append(None)
        batch = batch.append_column(TIME, pa.array(times, pa.float64()))
        yield batch.append_column(PROBLEM, pa.array(problems, pa.string()))
